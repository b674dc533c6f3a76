# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# Twenty cycles of load, traffic and unload under KASAN, lockdep, kmemleak and the DMA checks.
# vm: --kernel debug --no-load --hca arbel,hermon

# shellcheck source=tools/testing/infiniband.sh
. tools/testing/infiniband.sh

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
