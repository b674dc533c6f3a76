# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# Behind a strict IOMMU, DMA to memory that is not mapped just then is a violation. With bounce
# buffers, a missing sync loses data.
# vm: --no-load --hca hermon,arbel,amso1100,amso1100 --iommu
# vm: --no-load --hca hermon,arbel,amso1100,amso1100 --append swiotlb=force

# shellcheck source=tools/testing/faults/lib.sh
. tools/testing/faults/lib.sh

is_translated() {
	local n
	for n in 0 1 2 3; do
		prints '^DMA$' cat "/sys/bus/pci/devices/$(hca pci "$n")/iommu_group/type"
	done
}

starts_running() {
	local n
	for n in 0 1; do simctl fault "$n" left-running; done
	hca up
}

ethernet_tcp() {
	connect eth 198.51.100 "$(hca eth 2)" "$(hca eth 3)"
	tcp_echo 198.51.100.2 200000
}

ipoib_tcp() {
	# The AMSO1100s have these addresses.
	ip address flush to 192.0.2.0/24
	ipoib_up
	tcp_echo 192.0.2.2 200000
}

bounces() {
	(($(</sys/kernel/debug/swiotlb/io_tlb_used) > 0))
}

unloads() {
	rmmod ib_ipoib
	hca down
	all_idle
}

if grep -q swiotlb=force /proc/cmdline; then
	check "the drivers load" hca up
	find_devices
	check "buffers are bounced" bounces
	# The RDMA core insists on coherent DMA for a program's memory.
	check "a program is refused" complains "Couldn't (register|create)" ibv_rc_pingpong -d "$near"
else
	check "each adapter is behind the IOMMU" is_translated
	check "the drivers take over firmware that is running" starts_running
	find_devices
	check "every byte arrives, by InfiniBand" integrity 70000
	check "rping -V by iWARP" rping_between 192.0.2.3 192.0.2.4
fi
check "TCP over Ethernet" ethernet_tcp
check "TCP over IPoIB" ipoib_tcp
check "the drivers unload, and no DMA has strayed" unloads
finish
