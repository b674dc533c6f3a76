# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# Twenty cycles of load, traffic and unload under KASAN, lockdep, kmemleak and the DMA checks.

# shellcheck source=tools/testing/infiniband.sh
. tools/testing/infiniband.sh

holds_nothing() {
	local n
	for ((n = 0; n < $(hca count); n++)); do
		simctl stats "$n" | jq -e '.live_objects == 0 and .icm_bytes == 0 and .violations == 0'
	done
}

cycle() {
	hca up
	find_devices
	pair ibv_rc_pingpong -c -e -n 10 -r 16
	ipoib_up
	hca down
	holds_nothing
}

for round in {1..20}; do
	check "load, traffic and unload, round $round" cycle
	((failures == 0)) || break
done
check "kmemleak finds nothing" hca leaks
finish
