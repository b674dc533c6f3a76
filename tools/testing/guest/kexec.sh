# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# The cards are stopped before another kernel starts, though programs are using them. That kernel
# runs this file again.
# vm: --no-load --hca amso1100,amso1100,sinai,hermon,arbel

# shellcheck source=tools/testing/faults/lib.sh
. tools/testing/faults/lib.sh

if ! grep -qw second_kernel /proc/cmdline; then
	hca up && modprobe ib_ipoib && faults kexec second_kernel
	exit 1
fi

check "after kexec, no firmware runs or holds memory" \
	every_card '.live_objects == 0 and .icm_bytes == 0 and (.running // 0) == 0'
masters_nothing() {
	local n
	for n in 0 1 2 3 4; do prints 'BusMaster-' lspci -vvs "$(hca pci "$n")"; done
}
check "no card is a bus master" masters_nothing
check "the drivers load in the new kernel" hca up
check "rping -V by iWARP" rping_between 192.0.2.1 192.0.2.2
near=$(hca name 3) far=$(hca name 4)
check "ibv_rc_pingpong" pair ibv_rc_pingpong -c -e -n 10
finish
