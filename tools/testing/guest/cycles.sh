# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# Cycles of load, traffic and unload, under KASAN, lockdep, kmemleak and the DMA checks.
# vm: --kernel debug --no-load --sm kernel --hca arbel,hermon

# shellcheck source=tools/testing/infiniband.sh
. tools/testing/infiniband.sh

cycle() {
	hca up
	find_devices
	pair ibv_rc_pingpong -c -e -n 10 -r 16
	if ((round % 5 == 1)); then
		ipoib_up
		modprobe -r ib_ipoib # With no manager to answer it, leaving its groups takes half a minute.
	fi
	hca down
	holds_nothing
}

# fails_under_traffic FAULT...: both cards fail while IPoIB floods them.
fails_under_traffic() {
	local n flood
	hca up
	find_devices
	ipoib_up
	ping -q -i 0.1 192.0.2.2 &
	flood=$!
	dmesg --clear
	for n in 0 1; do simctl fault "$n" "$@"; done
	for n in 0 1; do eventually "$limit" prints "$(hca pci "$n"): .*card is stopped" dmesg; done
	kill "$flood"
	timeout "$limit" hca down
	for n in 0 1; do simctl fault "$n" clear; done
	holds_nothing
}

changes_namespace() {
	rdma system set netns exclusive
	hca load
	ip netns add other
	rdma dev set "$(hca name 1)" netns other
	hca unload
	ip netns delete other
	eventually "$limit" rdma system set netns shared
}

check "a device moves to another network namespace" changes_namespace
check "after a fatal error under traffic, the drivers unload" fails_under_traffic fatal-error
for ((round = 1; round <= 20; round++)); do
	check "load, traffic and unload, round $round" cycle
	((failures == 0)) || break
done
check "kmemleak finds nothing" hca leaks
finish
