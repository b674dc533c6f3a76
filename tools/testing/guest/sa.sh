# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# Subnet administration, asked from the far side of a tree with 32 hosts and 12 switches.
# vm: --sm kernel --hca hermon,hermon --generate "tree --radix 8"

# shellcheck source=tools/testing/subnet.sh
. tools/testing/subnet.sh
find_devices

# Two stand-in hosts, and the GUIDs of their ports.
friend=H-0000000000100002 friend_port=0x100003
stranger=H-0000000000100004 stranger_port=0x100005

asked() {
	timeout "$limit" python3 tools/testing/mads/checks.py "$near" "$far" "$@"
}

# counts NUMBER PATTERN ARGUMENT...: so many lines from saquery match.
counts() {
	local found
	found=$(diag saquery "${@:3}" | grep -Ec -- "$2") || true
	((found == $1)) || { echo "saquery ${*:3}: $found of '$2', not $1"; return 1; }
}

records() {
	local leaf
	prints 'Capability mask\.+0x2200' diag saquery -c
	counts 44 'NodeRecord dump' NodeRecord
	counts 1 "port_guid\.+$(port_guid "$near")" NodeRecord "$(lid "$near")"
	counts $((32 + 12 * 9)) 'PortInfoRecord dump' PortInfoRecord
	counts 1 "EndPortLid\.+$(lid "$near")$" -s
	counts 128 'LinkRecord dump' LinkRecord
	counts 12 'SwitchInfoRecord dump' SwitchInfoRecord
	counts 1 'SMState\.+3' SMInfoRecord
	counts 1 'MGID\.+ff12:401b:ffff::ffff:ffff' -g
	leaf=$(diag saquery LinkRecord "$(lid "$near")" | sed -n 's/.*ToLID\.*//p')
	diff <(diag saquery LFTRecord "$leaf/0" | awk '/^\t\t[0-9]/ && $2 != 255 { print $1, $2 }') \
		<(diag ibroute -n "$leaf" | while read -r lid port; do
			[[ $lid != 0x* ]] || echo $((lid)) $((10#$port))
		done)
}

# The manager and the far port are full members of partition 0x10.
partitioned() {
	cat >"/sys/kernel/config/ib_fabric/$near:1/partitions" <<-END
		begin
		partition 0x10 1 4 3 1
		member self full
		member $(port_guid "$far") full
		member $friend_port limited
		partition 0x20 1 4 3 0
		member $friend_port full
		member $stranger_port full
		commit
	END
	asked partitions "$friend_port" "$stranger_port"
}

ipoib_in_partition() {
	ip link add link ib_near name child type ipoib pkey 0x8010
	ip -n far link add link ib_far name child type ipoib pkey 0x8010
	ip address add 198.51.100.1/24 dev child
	ip -n far address add 198.51.100.2/24 dev child
	ip link set child up
	ip -n far link set child up
	eventually "$limit" ping -c 1 -W 1 198.51.100.2
}

narrow_uplinks() {
	local leaf port
	read -r leaf _ < <(hop 1)
	for port in 5 6 7 8; do simctl limit "$leaf" "$port" --mtu 1024; done
	asked path_mtu 3
}

restarted_with_keys_and_lmc() {
	fresh
	manage --lmc 2 --m-key 0x5ec2e7
	hca wait
}

all_hosts_ask() {
	simctl ask-paths 2000
	path_storm_ends
}

check "saquery finds each kind of record" records
check "paths follow masks and selectors, and long tables arrive by RMPP" asked paths 44
check "2,000 queries from all hosts get the right paths" all_hosts_ask
check "join, leave and create" asked multicast
check "subscribers get reports" asked reports "$friend" "$friend_port"
check "it answers during a sweep" asked during_sweep "$stranger"
check "a storm of searches holds up no path and no join" asked storm
check "IPoIB comes up" ipoib_up
check "rping -V" rping_pair
check "partitions hide ports, paths and groups" partitioned
check "IPoIB works in a partition" ipoib_in_partition
check "a path has the MTU of its narrowest link" narrow_uplinks
check "the manager starts again, with an M_Key and an LMC" restarted_with_keys_and_lmc
check "keys are hidden" asked keys
check "ports with several LIDs have several paths" asked several_lids
finish
