# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# The kernel's subnet manager as an administrator meets it: its commands and its options.
# vm: --sm none --generate "tree --radix 6 --levels 3"

# shellcheck source=tools/testing/subnet.sh
. tools/testing/subnet.sh
find_devices

# A stand-in host, the GUID of its port, and the switch at which the near adapter has port 1.
host=H-0000000000100008 host_port=0x0000000000100009 leaf=S-0000000000200000

# refuses CAUSE ARGUMENT...
refuses() {
	local status=0
	fabricctl "${@:2}" 2>/tmp/error || status=$?
	cat /tmp/error
	((status == 2)) && grep -Eq -- "$1" /tmp/error
}

entries() {
	awk '/^Unicast/ { for (i = 1; $i != "guid"; i++); switch = $(i + 1) } /^0x/ { print switch, $1, $2 }' "$1" | sort
}

never_starts_unasked() {
	refuses 'modprobe ib_fabric' start "$near"
	modprobe ib_fabric
	mkdir "/sys/kernel/config/ib_fabric/$near:1"
	sleep 1
	counted '.sent == 0'
	grep INIT "/sys/class/infiniband/$near/ports/1/state"
	fabricctl stop
}

mistakes() {
	refuses "no RDMA device \"mlx9\" .*$near" start mlx9
	refuses 'has no port 7' start "$near" 7
	printf 'a=1 : ALL;\nb=2 : 0x12=ful1;\n' >/tmp/bad
	refuses '/tmp/bad: line 2: expected full' start "$near" --partitions /tmp/bad
	refuses '/tmp/bad: line 1: expected' start "$near" --guid2lid /tmp/bad
	refuses 'cannot set window' start "$near" --window 0
	refuses 'no manager has been started' status
	counted '.sent == 0'
}

ethernet_port() {
	modprobe rdma_rxe
	rdma link add rxe0 type rxe netdev lo
	refuses 'rxe0 port 1: it is an Ethernet port' start rxe0
	logged 1 1 'rxe0:1: .*Ethernet'
	rdma link delete rxe0
	refuses 'no manager has been started' status
}

dry_run() {
	fresh
	holds '.new_lids == 99 and .moved_lids == 0 and .block_writes >= 90' \
		fabricctl dry-run "$near" --out /tmp/plan --json
	counted '.sent > 0 and .sets == 0'
	(($(lid "$near") == 0 || $(lid "$near") == 0xffff))
	prints '^Verdict: safe' fabricctl check /tmp/plan/fabric.topo /tmp/plan
	manage
	fabricctl dump tables | diff - /tmp/plan/opensm-lfts.dump
}

status() {
	prints "^$near port 1: master at LID $(lid "$near"); the subnet is up" fabricctl status
	prints 'Fabric: 45 switches, 54 hosts, 162 links' fabricctl status "$near" 1
	refuses 'has one already' start "$near"
	refuses 'no such manager' stop "$far"
	logged 1 1 'subnet up'
}

dumps() {
	fabricctl dump topology --out /tmp/topology
	fabricctl dump tables --out /tmp/dumped
	diff <(cables /tmp/topology) <(cables "$fabric")
	discover
	tables_are_safe
	diff <(entries /tmp/dumped) <(entries /tmp/tables)
	diff <(fabricctl check --top 0 /tmp/topology /tmp/dumped) <(fabricctl check --top 0 /tmp/found /tmp/tables)
	prints '</svg>' fabricctl draw /tmp/topology --tables /tmp/dumped
}

nothing_to_change() {
	count_afresh
	fabricctl sweep --wait="$limit"
	counted '.attributes.NodeInfo >= 98 and .set_attributes.PortInfo == null'
	fabricctl dump tables | diff - /tmp/dumped
	fabricctl stop
	prints 'change 0 of the tables' fabricctl dry-run "$near"
	traffic
}

past_a_cap() {
	stop_managers
	count_afresh
	fails manage --max-nodes 50
	status_is '.error | test("50")'
	counted '.last_set_ms == null'
	every_route_arrives
}

lid_map() {
	local guid first
	fresh
	manage
	fabricctl dump lids | while read -r guid first _; do
		[[ ! $guid ]] || printf '%s 0x%04x 0x%04x\n\n' "$guid" $((900 - 3 * first)){,}
	done >/tmp/guid2lid
	fresh
	simctl cut "$host" 1
	manage --guid2lid /tmp/guid2lid
	fabricctl dump lids | diff - /tmp/guid2lid
	simctl restore "$host" 1
	settled
	discover -p
	diff <(awk '{ printf "%s 0x%04x\n", $4, $2 }' /tmp/found | sort -u) <(awk 'NF { print $1, $2 }' /tmp/guid2lid)
	traffic
}

keeps_the_lids_that_it_finds() {
	stop_managers
	count_afresh
	manage
	counted '.lid_changes == 0'
	fabricctl dump lids | diff - /tmp/guid2lid
}

lmc() {
	fresh
	holds '.moved_lids > 0' fabricctl dry-run "$near" --lmc 2 --json
	manage --lmc 2
	settled
	discover
	between 54 54 "$(grep -c '^\[.*# lid [0-9]* lmc 2' /tmp/found)"
	tables_are_safe
	prints "port_guid\.+$(port_guid "$near")" diag saquery NodeRecord $(($(lid "$near") + 3))
}

mtu_and_lanes() {
	local port
	fresh
	simctl limit "$host" 1 --mtu 1024 --vls 2
	manage
	discover -p
	# Both ends of that cable, and then another cable.
	for port in "$(lid_of "$host_port") 1" "$(awk -v guid="$host_port" '$4 == guid { print $9, $10 }' /tmp/found)"; do
		# shellcheck disable=SC2086 # a LID and a port
		diag smpquery portinfo $port >/tmp/port
		grep -E '^NeighborMTU:\.+1024$' /tmp/port
		grep -E '^OperVLs:\.+VL0(-1)?$' /tmp/port
	done
	prints '^NeighborMTU:\.+4096$' diag smpquery portinfo "$(lid_of "0x${leaf#S-}")" 4
	prints 'mtu\.+0x83$' diag saquery --src-to-dst "$(lid "$far"):$(lid_of "$host_port")"
}

has_key() {
	grep -qx "$2" "/sys/class/infiniband/$1/ports/1/pkeys/"{0..7}
}

# in_partition KEY NETWORK: an IPoIB interface on each adapter.
in_partition() {
	ip link add link ib_near name "near$2" type ipoib pkey "$1"
	ip -n far link add link ib_far name "far$2" type ipoib pkey "$1"
	ip address add "10.0.$2.1/24" dev "near$2"
	ip -n far address add "10.0.$2.2/24" dev "far$2"
	ip link set "near$2" up
	ip -n far link set "far$2" up
}

partitions() {
	cat >/tmp/partitions <<-END
		Default=0x7fff, ipoib : ALL=full ;
		shared=0x10, ipoib : SELF=full, $(port_guid "$far")=limited, $host_port=full ;
		private=0x20, ipoib, defmember=full : SELF, $host_port,
		$(printf '0x%x,\n' {1..400}) ;
	END
	fresh
	manage --partitions /tmp/partitions
	eventually "$limit" has_key "$near" 0x8020
	eventually "$limit" has_key "$far" 0x0010
	fails has_key "$far" '0x[08]020'
	discover -p
	prints '0x8010.*0x8020|0x8020.*0x8010' diag smpquery pkeys "$(lid_of "$host_port")"
	ipoib_up
	in_partition 0x8010 1
	in_partition 0x8020 2
	eventually "$limit" ping -c 1 -W 1 10.0.1.2
	fails ping -c 2 -i 0.2 -W 1 10.0.2.2
}

partitions_change() {
	echo "private=0x20 : $(port_guid "$far")=full ;" >>/tmp/partitions
	sed -i /^shared/d /tmp/partitions
	fabricctl set --partitions /tmp/partitions
	eventually "$limit" ping -c 1 -W 1 10.0.2.2
	fails has_key "$far" 0x0010
	fails ping -c 2 -i 0.2 -W 1 10.0.1.2
}

m_key() {
	local key=0x1122334455667788 target
	fresh
	echo "$key" >/tmp/key
	manage --m-key @/tmp/key --m-key-protection 2
	settled
	discover -p -y "$key"
	for target in "$(lid_of "$host_port")" "$(lid_of "0x${leaf#S-}")"; do
		prints "^Mkey:\.+$key" diag smpquery -K -y "$key" portinfo "$target"
		fails smpquery -C "$far" -t 100 portinfo "$target"
	done
	fails grep -ri "${key#0x}" <(dmesg; fabricctl status --json)
	simctl cut "$leaf" 4
	settled 2
	fabricctl stop
	simctl restore "$leaf" 4
	manage --m-key "$key" --m-key-protection 2
	settled
	traffic
}

check "loading the module starts nothing" never_starts_unasked
check "mistakes are named, and leave no manager" mistakes
check "an Ethernet port is refused by name" ethernet_port
check "a dry run writes nothing, and plans what a real one does" dry_run
check "status" status
check "dumps agree with ibnetdiscover and dump_fts" dumps
check "a fabric in order is left alone, and outlives its manager" nothing_to_change
check "a fabric past a cap is refused, and keeps its tables" past_a_cap
check "a saved LID map is restored, also for a host that comes later" lid_map
check "a new manager keeps the LIDs that it finds" keeps_the_lids_that_it_finds
check "LMC 2" lmc
check "MTU and lanes follow the lesser end of each link" mtu_and_lanes
check "partitions admit members only" partitions
check "partitions change while the manager runs" partitions_change
# Last, because the adapters keep the key.
check "M_Key" m_key
finish
