# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# Error paths and races. With arguments, only those of "faults". "make soak-faults" runs more of
# them on the debug kernel, which can fail allocations and find leaks.
# vm: --sm kernel --hca amso1100,amso1100,sinai,hermon,arbel --append iw_amso1100.timeout=10

# shellcheck source=tools/testing/faults/lib.sh
. tools/testing/faults/lib.sh

unloads() {
	modprobe -r ib_ipoib
	hca down
	all_idle
}

modprobe ib_ipoib
if (($#)); then
	faults "$@"
else
	faults strains exit_race srq_race + verbs commands + probes commands 2
fi
check "the drivers unload, and the cards hold nothing" unloads
[[ ! -e /sys/kernel/debug/kmemleak ]] || check "kmemleak finds nothing" hca leaks
finish
