# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# A manager has brought up a fabric, and the usual tools work across it. OpenSM vouches for the
# models of switches. "make fabrics" runs this on any other topology.
# vm: --sm opensm --hca hermon:c,hermon:c --generate "tree --radix 4 --levels 3"
# vm: --sm kernel --hca hermon:c,hermon:c --generate "torus 5x5 --hosts 1"
# vm: --sm kernel --hca hermon,hermon --generate "irregular --switches 20 --links 40 --hosts 2"
# vm: --sm kernel --hca hermon,hermon --topology ../shared/fabrics/qdr-145.topo

# shellcheck source=tools/testing/subnet.sh
. tools/testing/subnet.sh
# shellcheck source=/dev/null
. /run/vm/settings
find_devices

same_graph() {
	discover
	cables "$fabric" >/tmp/expected
	[[ -s /tmp/expected ]]
	cables /tmp/found | diff - /tmp/expected
}

administration() {
	local guid
	guid=$(port_guid "$near")
	prints "port_guid\.+$guid" diag saquery NodeRecord "$(lid "$near")"
	prints "dlid\.+$(lid "$near")$" diag saquery --src-to-dst "$(lid "$far"):$(lid "$near")"
}

traced_path_is_the_real_one() {
	diag ibtracert "$(lid "$near")" "$(lid "$far")" | tee /tmp/trace
	diff <(sed -En 's/^\[([0-9]+)\] -> .*/\1/p' /tmp/trace) <(simctl path 0 1 | jq '.[].port')
}

# A group of its own, which the manager must create: ARP has tried the broadcast group.
ipoib_multicast() {
	local group=239.1.2.3
	in_far timeout "$limit" socat -u "UDP4-RECVFROM:5000,ip-add-membership=$group:ib_far" CREATE:/tmp/heard &
	eventually "$limit" multicast_heard "$group"
	wait
	prints 'ff12:401b:ffff::f01:203' diag saquery -g
}

multicast_heard() {
	echo hello | socat -u - "UDP4-DATAGRAM:$1:5000,ip-multicast-if=192.0.2.1"
	grep -s hello /tmp/heard
}

check "every cabled port is active" every_port_active
echo "# $(simctl smps | jq -r '"\(.sent) SMPs in \((.last_set_ms - .first_ms) / 1000 * 100 | round / 100) s"')"
check "every route arrives" every_route_arrives
check "ibnetdiscover sees the graph of the file" same_graph
# OpenSM's default engine may leave credit loops.
[[ ${sm:?} == opensm ]] || check "the tables from dump_fts pass fabricctl check" tables_are_safe
check "sminfo" is_master "$near"
check "saquery" administration
check "ibtracert" traced_path_is_the_real_one
check "IPoIB comes up" ipoib_up
check "IPoIB pings cross the fabric" ipoib_ping
check "IPoIB multicast" ipoib_multicast
check "rping -V" rping_pair
finish
