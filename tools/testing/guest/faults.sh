# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# The kernel's subnet manager in a fabric where things go wrong.
# vm: --sm none --generate "tree --radix 6 --levels 3"

# shellcheck source=tools/testing/subnet.sh
. tools/testing/subnet.sh
find_devices
modprobe ib_fabric

# cut_hop N: cuts the Nth cable of the adapters' path, and waits for the repair.
cut_hop() {
	read -r node port < <(hop "$1")
	simctl cut "$node" "$port"
	settled 2
}

lossy() {
	fresh
	simctl seed "$1"
	simctl lose-smps 1
	manage
	settled
	counted '.lost >= 5'
	simctl lose-smps 0
	discover
	tables_are_safe
	traffic
}

# duplicate NODE ORIGINAL WHERE WHERE: the last two are the switches at which the twins are met.
duplicate() {
	local twin=0x${2#?-} sweeps
	fresh
	simctl duplicate-guid "$1" "$2"
	manage
	status_is '.subnet_up == 1 and .duplicates >= 1'
	dmesg | grep -i "duplicate.*$twin" | grep "$3" | grep "$4"
	every_route_arrives
	holds ".active >= 324 - 2 * $5" simctl ports
	traffic
	sweeps=$(fabricctl status --json | jq '.[0].sweeps')
	sleep 2
	status_is ".sweeps == $sweeps"
	simctl set-guid "$1" "${1#?-}"
	settled
	eventually "$limit" status_is '.duplicates == 0 and .hosts == 54 and .switches == 45'
}

# Whatever a test's outcome, the next needs the file's GUIDs.
check_duplicate() {
	check "$1" duplicate "${@:2}"
	simctl set-guid "$2" "${2#?-}"
}

random_tables() {
	fresh
	simctl random-tables "$@"
	manage
	settled
	counted '.set_attributes.RandomForwardingTable.count > 0'
	traffic
	cut_hop 1
	traffic
}

cut_under_transfer() {
	fresh
	manage
	ipoib_up
	read -r node port < <(hop 2)
	transfer_across_cut 200 "$node" "$port"
	settled 2
	ipoib_ping
}

# The tables have 4,455 entries, and the first sweep takes some 1,600 SMPs.
small_repair() {
	fresh
	manage
	fabricctl dump tables >/tmp/before
	count_afresh
	cut_hop 1
	counted '.sent < 150 and .lid_changes == 0'
	logged 1 1 repaired
	between 1 200 "$(fabricctl dump tables | diff - /tmp/before | grep -c '^<')"
	discover
	tables_are_safe
	holds '.busiest_link <= 2 * .lower_bound' fabricctl check /tmp/found /tmp/tables --json
	simctl restore "$node" "$port"
	settled
}

switch_restarts() {
	count_afresh
	read -r node port < <(hop "$1")
	fabricctl dump lids >/tmp/before
	simctl power-cycle "$node"
	settled
	fabricctl dump lids | diff - /tmp/before
	eventually "$limit" ping -c 1 -W 1 192.0.2.2
}

own_link_returns() {
	simctl cut hca0 1
	eventually "$limit" status_is '.subnet_up == 0'
	simctl restore hca0 1
	settled
	eventually "$limit" ping -c 1 -W 1 192.0.2.2
}

# The model looks for a loop after every write.
multicast_moves() {
	local n
	fresh
	manage
	eventually "$limit" ping -c 1 -W 1 192.0.2.2
	count_afresh
	for n in 4 5 6; do
		simctl cut S-0000000000200000 "$n"
		settled 2
		simctl restore S-0000000000200000 "$n"
		settled
		fabricctl sweep --reroute --wait="$limit"
		ip neighbour flush dev ib_near
		eventually "$limit" ping -c 1 -W 1 192.0.2.2
	done
	counted '.set_attributes.MulticastForwardingTable.count > 0 and .multicast_loops == 0'
}

driver_reloads() {
	hca unload
	status_is '.state == "waiting"'
	hca load
	settled
	traffic
}

flapping() {
	fresh
	manage
	read -r node port < <(hop 2)
	simctl flap "$node" "$port" --count 1000 --interval 300
	eventually "$limit" status_is '.damped > 0 and .busy == 0'
	count_afresh
	traffic
	sleep 2
	counted '.set_attributes.LinearForwardingTable == null'
	logged 0 0 ''
	simctl restore "$node" "$port"
	settled
	status_is '.damped == 0'
}

for seed in 1 2; do
	check "1% of SMPs lost, seed $seed" lossy "$seed"
done
check_duplicate "two hosts with one GUID" H-0000000000100020 H-0000000000100008 200001 200005 1
check_duplicate "two switches with one GUID" S-0000000000200005 S-0000000000200001 '' '' 6
check "random tables on every switch" random_tables
check "random and linear tables together" random_tables S-00000000002000{00,12,13,24}
check "a lost link is mended by a small repair" small_repair
check "a link is cut under an RC transfer, which completes intact" cut_under_transfer
check "multicast trees move without a loop" multicast_moves
check "a switch on the path restarts" switch_restarts 3
check "the manager's own switch restarts" switch_restarts 1
check "the manager's own link goes and returns" own_link_returns
check "a flapping link is left out, and taken back when it is steady" flapping
check "the manager carries on after its adapter's driver is reloaded" driver_reloads
finish
