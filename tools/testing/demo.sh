# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# The guest's half of "make demo". Any step that fails ends it with a status other than 0.

# shellcheck source=tools/testing/subnet.sh
. tools/testing/subnet.sh
set -e
find_devices

indent() {
	sed 's/^/     /'
}

# Switches are shown by the end of their GUIDs.
show_path() {
	simctl path 0 1 | jq -r --arg near "$near" --arg far "$far" \
		'[$near, (.[1:][] | "switch \(.guid[-2:])"), $far] | join(" > ")' | indent
}

echo "1. Linux $(uname -r) has loaded the Rust drivers for two simulated adapters:"
for n in 0 1; do
	driver=$(readlink "/sys/bus/pci/devices/$(hca pci "$n")/driver")
	echo "$(hca name "$n"): $(hca model "$n"), driver ${driver##*/}" | indent
done

echo "2. The kernel's subnet manager brings up a fat tree, with no OpenSM:"
modprobe ib_fabric
manage | head -n 3 | indent

echo "3. Unmodified rdma-core programs move data across it:"
ipoib_up >/dev/null 2>&1
show_path
pair ibv_rc_pingpong -c -e -n 100 | sed -n 's/ bytes in .*/ bytes exchanged/p' | tail -n 1 |
	sed 's/^/ibv_rc_pingpong: /' | indent

read -r node port < <(hop 2)
echo "4. While rping checks each byte of a transfer, port $port of switch ${node: -2} loses its cable:"
outcome=$(transfer_across_cut 200 "$node" "$port" 2>/tmp/errors) || { cat /tmp/errors; echo "$outcome"; exit 1; } >&2
dmesg --notime | grep 'ib_fabric.*repaired' | tail -n 1 | indent
show_path
echo "rping: $outcome" | indent
