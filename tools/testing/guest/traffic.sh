# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# Unmodified rdma-core programs between two adapters. The C drivers vouch for the models.
# vm: --hca hermon:c,hermon:c
# vm: --hca hermon,hermon
# vm: --hca hermon,hermon:c
# vm: --hca arbel:c,arbel:c
# vm: --hca arbel,arbel
# vm: --hca arbel,arbel:c
# vm: --hca arbel,hermon
# vm: --hca sinai:c,sinai
# vm: --hca sinai,sinai --append pci=nomsi

# shellcheck source=tools/testing/infiniband.sh
. tools/testing/infiniband.sh
find_devices

served_by_chosen_drivers() {
	local n driver
	for n in 0 1; do
		driver=$(readlink "/sys/bus/pci/devices/$(hca pci "$n")/driver")
		[[ ${driver##*/} == "$(hca driver "$n")" ]]
	done
	grep -Eq 'mlx4_core|ib_mthca' /run/vm/adapters || fails grep -E '^(mlx4|ib_mthca)' /proc/modules
}

ports_active() {
	local port
	for port in /sys/class/infiniband/{"$near","$far"}/ports/*; do
		grep ACTIVE "$port/state"
	done
}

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

last_ports() {
	local ports=(/sys/class/infiniband/{"$near","$far"}/ports/*)
	pair ibv_rc_pingpong -c -e -n 20 -i $((${#ports[@]} == 4 ? 2 : 1))
}

check "each adapter has the chosen driver, and no other is loaded" served_by_chosen_drivers
check "the subnet manager brought every port up" ports_active
check "ibv_devinfo and ibstat" both_ways describes_itself
check "ibnetdiscover" both_ways discovers_peer
for transport in rc uc ud; do
	check "ibv_${transport}_pingpong, polling" pair "ibv_${transport}_pingpong" -c -n 50
	check "ibv_${transport}_pingpong, by event" pair "ibv_${transport}_pingpong" -c -n 50 -e
done
check "ibv_srq_pingpong" pair ibv_srq_pingpong -c -n 50 -e
check "ibv_rc_pingpong on the last port" last_ports
for program in ib_write_bw ib_read_lat ib_send_bw ib_atomic_lat; do
	check "$program" pair "$program" -F -n 50
done
check "perfquery" both_ways reads_counters
check "IPoIB comes up" ipoib_up
check "IPoIB pings cross the wire" ipoib_ping
check "TCP over IPoIB" tcp_echo 192.0.2.2 500000
check "rping -V" rping_pair
check "atomics, CQ resize, SRQ limit and access errors" verbs features "$near" "$far"
check "every byte arrives, 0 to 16 MiB" integrity
finish
