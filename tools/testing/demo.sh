# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# The guest's half of "make demo".

# shellcheck source=tools/testing/infiniband.sh
. tools/testing/infiniband.sh
set -e
find_devices

echo "Linux $(uname -r), with simulated adapters:"
for n in 0 1; do
	driver=$(readlink "/sys/bus/pci/devices/$(hca pci "$n")/driver")
	echo "  $(hca name "$n"): $(hca model "$n"), driver ${driver##*/}, LID $(lid "$(hca name "$n")")"
done

echo "ibv_rc_pingpong from $near to $far:"
pair ibv_rc_pingpong -c -e -n 200 | grep 'bytes in' | tail -n 1 | sed 's/^/  /; s/ in .*/ exchanged/'

echo "Sends, writes and reads over RC, UC and UD:"
integrity $((1 << 20)) | sed 's/^/  /'
