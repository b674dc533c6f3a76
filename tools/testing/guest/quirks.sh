# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# All the traffic again, on cards with every quirk that a model can provoke.
# vm: --no-load --hca hermon,arbel

set -e
for n in 0 1; do
	for quirk in old-firmware late-reset "flash-busy 50" "slow-commands 1" no-msix early-fetch late-events; do
		# shellcheck disable=SC2086 # Some have an argument.
		simctl fault "$n" $quirk
	done
done
hca up
exec bash tools/testing/guest/traffic.sh
