# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# A card with an Ethernet port, or a virtual function, gets one line and is left to mlx4_core.
# vm: --no-load --sm none --hca connectx3,connectx2,connectx3-vf

# shellcheck source=tools/testing/infiniband.sh
. tools/testing/infiniband.sh

offer() {
	echo "$2" >"/sys/bus/pci/devices/$(hca pci "$1")/driver_override"
}

# turned_down N PATTERN
turned_down() {
	dmesg --notime | grep "^ib_hermon $(hca pci "$1"):" | grep -v 'enabling device' >/tmp/lines
	prints "$2; use mlx4_core" cat /tmp/lines
	(($(wc -l </tmp/lines) == 1))
	[[ ! -e /sys/bus/pci/devices/$(hca pci "$1")/driver ]]
	holds_nothing
}

untouched() {
	turned_down 2 'this is a virtual function'
	simctl stats 2 | jq -e '.mmio_reads == 0 and .mmio_writes == 0'
}

load() {
	simctl fault 0 ethernet 2
	simctl fault 1 ethernet-cable 1
	for n in 0 1 2; do offer "$n" ib_hermon; done
	modprobe ib_hermon
}

taken_by_mlx4() {
	for n in 0 1; do offer "$n" mlx4_core; done
	modprobe mlx4_core
	grep eth "/sys/bus/pci/devices/$(hca pci 0)/mlx4_port2"
	grep eth "/sys/bus/pci/devices/$(hca pci 1)/mlx4_port1"
}

parameters() {
	modprobe -r mlx4_core ib_hermon
	simctl fault 0 clear
	for n in 0 1; do offer "$n" ib_hermon; done
	modprobe -a ib_uverbs ib_umad
	modprobe ib_hermon always_infiniband=1 large_entries=0
	prints 'Link layer: InfiniBand' ibstat "$(hca name 1)" 1
	prints "DevId:\.+0x1003" smpquery -C "$(hca name 0)" -P 1 -t 5000 -D nodeinfo 0
	eventually "$limit" prints Switch smpquery -C "$(hca name 0)" -P 1 -t 5000 -D nodeinfo 0,1
}

check "the driver loads" load
check "a port that has only Ethernet" turned_down 0 'port 2 cannot do InfiniBand'
check "a port that finds Ethernet on its cable" turned_down 1 'port 1 is cabled to Ethernet'
check "a virtual function is not touched" untouched
check "mlx4_core then binds both cards" taken_by_mlx4
check "always_infiniband takes such a port, and small entries work on ConnectX-3" parameters
finish
