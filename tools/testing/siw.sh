# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# For a guest with --kernel debug --hca amso1100 --nic: rping against siw, each way.

# shellcheck source=tools/testing/amso1100.sh
. "${BASH_SOURCE[0]%/*}/amso1100.sh"
set -e

# In siw's namespace, the card's address would be local and TCP would take the loopback.
iw=$(hca iw 0) nic=$(hca nic)
ip netns add far
ip link set "$iw" netns far
ip -n far address add 192.0.2.1/24 dev "$iw"
ip -n far link set "$iw" up
ip address add 192.0.2.100/24 dev "$nic"
ip link set "$nic" up
modprobe siw
rdma link add siw0 type siw netdev "$nic"

on_card=(ip netns exec far rping -V -C 10 -S 4000)
on_siw=(rping -V -C 10 -S 4000)

# siw sends its MPA reply before it gives the socket to the QP, and never reads what arrives in
# between. On one CPU, below the server's priority, the client cannot be that quick.
serve_and_call taskset 1 chrt -f 1 "${on_siw[@]}" -s -a 192.0.2.100 -p 18001 -- \
	taskset 1 "${on_card[@]}" -c -a 192.0.2.100 -p 18001
echo "siw served"
serve_and_call "${on_card[@]}" -s -a 192.0.2.1 -p 18002 -- "${on_siw[@]}" -c -a 192.0.2.1 -p 18002
echo "the card served"
