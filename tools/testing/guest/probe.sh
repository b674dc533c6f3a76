# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# A card that is silent or talks nonsense fails the probe with one line, and leaves nothing behind.
# vm: --no-load --sm none --hca hermon,arbel --append swiotlb=force

# shellcheck source=tools/testing/infiniband.sh
. tools/testing/infiniband.sh

probe() {
	dmesg --clear
	hca pci "$n" >"/sys/bus/pci/drivers/$(hca driver "$n")/bind"
}

release() {
	hca pci "$n" >"/sys/bus/pci/drivers/$(hca driver "$n")/unbind"
}

# Leaves out the lines of the driver core and the PCI core, and the notice that INTx is tried.
logged() {
	dmesg --notime | grep -F "$(hca driver "$n") $(hca pci "$n"):" |
		grep -Ev 'probe with driver|change power state|trying INTx'
}

# refused PATTERN FAULT...
refused() {
	simctl fault "$n" clear
	simctl fault "$n" "${@:2}"
	fails probe
	prints "$1" logged
	(($(logged | wc -l) == 1))
	holds_nothing
}

# survived PATTERN FAULT...
survived() {
	simctl fault "$n" clear
	simctl fault "$n" "${@:2}"
	probe
	prints "$1" logged
	prints 'phys_port_cnt:\s+2' ibv_devinfo -d "$(hca name "$n")"
	release
	holds_nothing
}

unbound() {
	modprobe mlx_hca command_timeout=2
	hca load
	for n in 0 1; do release; done
}

check "the drivers load and let go" unbound
for n in 0 1; do
	model=$(hca model "$n")
	check "$model: silent from the start" refused 'does not answer QUERY_FW' dead
	check "$model: silent once it has memory" refused 'does not answer INIT_HCA' dead INIT_HCA
	check "$model: silent once it has interrupts" refused 'does not answer MAD_IFC' dead MAD_IFC
	for garbage in ones zeros; do
		check "$model: QUERY_FW gives $garbage" refused nonsense garbage-firmware "$garbage"
		check "$model: its limits are $garbage" refused 'the firmware' garbage-limits "$garbage"
	done
	for command in RUN_FW MAP_ICM SW2HW_EQ CONF_SPECIAL_QP; do
		check "$model: $command fails" refused "$command failed" fail-command "$command"
	done
	check "$model: no interrupt arrives" refused 'no interrupt arrives' no-interrupts
	check "$model: MSI-X does not arrive" survived INTx no-msix
done
n=0
check "hermon: another function owns it" refused 'another function owns' owned
check "hermon: an unknown command interface" refused 'revision 2 or 3 is needed' interface-revision 1
check "hermon: off the bus" refused 'does not answer' gone
finish
