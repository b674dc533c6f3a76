# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# Cycles of load, traffic and unload, under KASAN, lockdep, kmemleak and the DMA checks.
# "make soak" sets ROUNDS to 20.
# vm: --kernel debug --no-load --sm kernel --hca arbel,hermon

# shellcheck source=tools/testing/infiniband.sh
. tools/testing/infiniband.sh

# Starting a process is slow here, so this is leaner than "hca up" and "hca down". The subnet
# manager stays, and carries on each time that its adapter returns.
cycle() {
	modprobe ib_arbel &
	modprobe ib_hermon
	wait $!
	eventually "$limit" both_active
	pair ibv_rc_pingpong -c -e -n 10 -r 16
	if ((round == 2)); then
		ipoib_up
		rmmod ib_ipoib
	fi
	unload
}

both_active() {
	local device state
	for device in "$near" "$far"; do
		read -r state <"/sys/class/infiniband/$device/ports/1/state"
		[[ $state == *ACTIVE ]] || return 1
	done
}

unload() {
	rmmod ib_hermon ib_arbel mlx_hca
	holds_nothing
}

fails_under_traffic() {
	local n flood
	hca load
	eventually "$limit" both_active
	ipoib_up
	ping -q -i 0.2 192.0.2.2 &
	flood=$!
	for n in 0 1; do simctl fault "$n" fatal-error; done
	eventually "$limit" both_restarted
	kill "$flood"
	eventually "$limit" both_active
	pair ibv_rc_pingpong -c -e -n 10 -r 16
	unload
}

both_restarted() {
	(($(dmesg | grep -c 'the card has restarted') == 2))
}

changes_namespace() {
	ip netns add other
	rdma dev set "$far" netns other
	unload
	ip netns delete other
	eventually "$limit" rdma system set netns shared
}

fails_late_in_probe() {
	local n
	for n in 0 1; do simctl fault "$n" fail-command CONF_SPECIAL_QP; done
	modprobe -a ib_arbel ib_hermon
	(($(dmesg | grep -c 'CONF_SPECIAL_QP failed') == 2))
	unload
}

rdma system set netns exclusive
hca up
find_devices
check "a device moves to another network namespace" changes_namespace
check "probes fail at a late step" fails_late_in_probe
for ((round = 1; round <= ${ROUNDS:-6} && failures == 0; round++)); do
	check "load, traffic and unload, round $round" cycle
done
check "after a fatal error under traffic, the cards come back" fails_under_traffic
check "kmemleak finds nothing" hca leaks
finish
