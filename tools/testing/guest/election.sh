# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# The kernel's subnet manager on the near adapter, and another on the far one.
# vm: --sm none --generate "tree --radix 4 --levels 3"

# shellcheck source=tools/testing/subnet.sh
. tools/testing/subnet.sh
find_devices
modprobe ib_fabric

# state_of DEVICE STATE: as sminfo sees it.
state_of() {
	prints "SMINFO_$2" diag sminfo "$(lid "$1")"
}

knows_master() {
	(($(<"/sys/class/infiniband/$1/ports/1/sm_lid") == $(lid "$2")))
}

# rules MASTER [STANDBY]: and no LID has changed since the fabric first came up.
rules() {
	eventually "$limit" state_of "$1" MASTER
	[[ ! ${2:-} ]] || eventually "$limit" state_of "$2" STANDBY
	eventually "$limit" knows_master "$near" "$1"
	eventually "$limit" knows_master "$far" "$1"
	every_port_active
	every_route_arrives
	counted '.lid_changes == 0'
	# A join and a path query show that the new master's administration is at work.
	ip neighbour flush dev ib_near
	eventually "$limit" ping -c 1 -W 1 192.0.2.2
}

stands_by() {
	run_opensm "$far" --priority 5 --sweep 2
	every_port_active
	ipoib_up
	count_afresh
	manage --priority 1
	status_is ".state == \"standby\" and .master_guid == \"$(port_guid "$far")\""
	# The models' counts will not do here, since our arrival makes OpenSM sweep and write.
	status_is '.sweeps + .last_lids + .last_ports + .last_blocks == 0'
	rules "$far" "$near"
}

priority_rises() {
	fabricctl set --priority 9
	rules "$near" "$far"
}

priority_falls() {
	fabricctl set --priority 1
	rules "$far" "$near"
}

takes_over() {
	kill_opensm
	counted '.lid_changes == 0'
	count_afresh
	eventually "$limit" status_is '.state == "master" and .subnet_up == 1'
	counted '.set_attributes.PortInfo.last_ms < 15000'
	rules "$near"
}

lesser_opensm_arrives() {
	run_opensm "$far" --priority 0 --sweep 2
	rules "$near" "$far"
}

greater_opensm_arrives() {
	kill_opensm
	run_opensm "$far" --priority 9 --sweep 2
	rules "$far" "$near"
}

arrives_as_the_greater() {
	fabricctl stop
	fabricctl start "$near" --priority 12
	rules "$near" "$far"
}

two_of_ours() {
	kill_opensm
	fabricctl start "$far" --priority 15
	rules "$far" "$near"
	fabricctl stop "$far"
	rules "$near"
}

check "it stands by for a running OpenSM, and writes nothing" stands_by
check "OpenSM hands over when our priority rises" priority_rises
check "it hands over to OpenSM when our priority falls" priority_falls
check "it takes over from a dead OpenSM within 15 s" takes_over
check "an OpenSM of lower priority stands by" lesser_opensm_arrives
check "it hands over to a new OpenSM of higher priority" greater_opensm_arrives
check "OpenSM hands over to a new manager of higher priority" arrives_as_the_greater
check "two of ours hand over, and take over" two_of_ours
finish
