# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# The traffic tests between the devices $near and $far, for models and real cards alike.

# shellcheck source=tools/testing/infiniband.sh
. "${BASH_SOURCE[0]%/*}/infiniband.sh"

describes_itself() {
	prints 'state:\s+PORT_ACTIVE' ibv_devinfo -v -d "$near"
	prints UD_IP_CSUM ibv_devinfo -v -d "$near"
	prints "Base lid: $(lid "$near")$" ibstat "$near"
}

discovers_peer() {
	local guid
	guid=$(<"/sys/class/infiniband/$far/node_guid")
	prints "^Ca.*H-${guid//:/}" ibnetdiscover -C "$near" -t 5000
}

reads_counters() {
	prints '^PortRcvPkts:\.+[1-9]' perfquery -C "$near" -t 5000 "$(lid "$far")" 1
}

check_verbs() {
	local transport program
	check "ibv_devinfo and ibstat" both_ways describes_itself
	check "ibnetdiscover" both_ways discovers_peer
	for transport in rc uc ud; do
		check "ibv_${transport}_pingpong, polling" pair "ibv_${transport}_pingpong" -c -n 50
		check "ibv_${transport}_pingpong, by event" pair "ibv_${transport}_pingpong" -c -n 50 -e
	done
	check "ibv_srq_pingpong" pair ibv_srq_pingpong -c -n 50 -e
	for program in ib_write_bw ib_read_lat ib_send_bw ib_atomic_lat; do
		check "$program" pair "$program" -F -n 50
	done
	check "perfquery" both_ways reads_counters
	check "atomics, CQ resize, SRQ limit and access errors" verbs features "$near" "$far"
	check "every byte arrives, 0 to 16 MiB" integrity
}

check_ipoib() {
	check "IPoIB comes up" ipoib_up
	check "IPoIB pings cross the wire" ipoib_ping
	check "TCP over IPoIB" tcp_echo 192.0.2.2 500000
	check "rping -V" rping_pair
}
