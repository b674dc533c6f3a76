# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# Unmodified rdma-core programs between two adapters. The C drivers vouch for the models.
# vm: --hca hermon:c,hermon:c
# vm: --hca hermon,hermon
# vm: --hca hermon,hermon:c
# vm: --hca connectx3,connectx2:c
# vm: --hca connectx2,connectx3-pro:c
# vm: --hca arbel:c,arbel:c
# vm: --hca arbel,arbel
# vm: --hca arbel,arbel:c
# vm: --hca arbel,hermon
# vm: --hca sinai:c,sinai
# vm: --hca sinai,sinai --append pci=nomsi

# shellcheck source=tools/testing/traffic.sh
. tools/testing/traffic.sh
find_devices

served_by_chosen_drivers() {
	local n driver
	for n in 0 1; do
		driver=$(readlink "/sys/bus/pci/devices/$(hca pci "$n")/driver")
		[[ ${driver##*/} == "$(hca driver "$n")" ]]
	done
	grep -Eq 'mlx4_core|ib_mthca' /run/vm/adapters || fails grep -E '^(mlx4|ib_mthca)' /proc/modules
}

ports_active() {
	local port
	for port in /sys/class/infiniband/{"$near","$far"}/ports/*; do
		grep ACTIVE "$port/state"
	done
}

last_ports() {
	local ports=(/sys/class/infiniband/{"$near","$far"}/ports/*)
	pair ibv_rc_pingpong -c -e -n 20 -i $((${#ports[@]} == 4 ? 2 : 1))
}

check "each adapter has the chosen driver, and no other is loaded" served_by_chosen_drivers
check "the subnet manager brought every port up" ports_active
check_verbs
check "ibv_rc_pingpong on the last port" last_ports
check_ipoib
finish
