# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# Every device suspends and resumes, with programs at work.
# vm: --suspend --sm kernel --hca amso1100,amso1100,sinai,hermon,arbel

# shellcheck source=tools/testing/faults/lib.sh
. tools/testing/faults/lib.sh

modprobe ib_ipoib
faults suspend
finish
