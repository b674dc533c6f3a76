# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# Unbinding an AMSO1100 under RDMA and Ethernet traffic, with KASAN, lockdep and kmemleak.
# vm: --kernel debug --hca amso1100,amso1100

# shellcheck source=tools/testing/amso1100.sh
. tools/testing/amso1100.sh

port=18000

flows() {
	grep -q rdma-ping-2 /tmp/pings.1 && grep -q rdma-ping-2 /tmp/pings.2 &&
		(($(<"/sys/class/net/eth_near/statistics/rx_bytes") > 100000))
}

both_listen() {
	(($(rdma resource show cm_id | grep -c LISTEN) == 2))
}

# Each adapter is the server of one rping and the client of another.
unbind_under_traffic() {
	local n programs=()
	ethernet_up
	ip netns exec far socat "TCP-LISTEN:$port" EXEC:cat,nofork &
	programs+=($!)
	for n in 1 2; do
		rping -s -a "192.0.2.$n" -p "$port" &
		programs+=($!)
	done
	eventually "$limit" both_listen
	eventually "$limit" far_tcp_listens "$port"
	for n in 1 2; do
		nice stdbuf -oL rping -c -v -V -I "192.0.2.$((3 - n))" -a "192.0.2.$n" -p "$port" \
			>"/tmp/pings.$n" &
		programs+=($!)
	done
	nice socat - "TCP:198.51.100.2:$port" </dev/zero >/dev/null &
	programs+=($!)
	eventually "$limit" flows
	ip link set eth_near mtu 9000
	for n in "${programs[@]}"; do kill -0 "$n"; done

	unbind 0
	unbind 1
	(($(counter 0 live_objects) == 0 && $(counter 1 live_objects) == 0))
	kill "${programs[@]}" 2>/dev/null || true
	wait
}

works_again() {
	bind 0
	bind 1
	hca address
	rping_between 192.0.2.1 192.0.2.2
	ethernet_up
}

check "the adapters are unbound under traffic" unbind_under_traffic
check "both work when bound again" works_again
check "the driver unloads" hca down
check "kmemleak finds nothing" hca leaks
finish
