# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# The kernel's subnet manager is taken away in mid-sweep, under KASAN, lockdep and kmemleak.
# vm: --kernel debug --sm none --generate "tree --radix 8 --levels 3"

# shellcheck source=tools/testing/subnet.sh
. tools/testing/subnet.sh
find_devices

# start_until SMPS: lets a first sweep send that many, with too few in flight to end soon after.
start_until() {
	local manager=/sys/kernel/config/ib_fabric/$near:1 name value sent=0
	fresh
	modprobe ib_fabric
	fabricctl start "$near" --window 4
	while ((sent < $1)); do
		while read -r name value; do
			[[ $name != smps ]] || sent=$value
			[[ "$name $value" != "subnet_up 1" ]] || return 1
		done <"$manager/status"
	done
}

was_cut_short() {
	holds '.init + .armed > 0' simctl ports
}

unload_after() {
	start_until "$1"
	rmdir "/sys/kernel/config/ib_fabric/$near:1"
	rmmod ib_fabric
	was_cut_short
}

unload_with_no_answers() {
	start_until 100
	simctl lose-smps 100
	fabricctl stop
	rmmod ib_fabric
	was_cut_short
}

unload_in_a_repair() {
	fresh
	modprobe ib_fabric
	manage
	ipoib_up
	read -r node port < <(hop 2)
	simctl flap "$node" "$port" --interval 20
	simctl power-cycle "$node"
	fabricctl stop
	rmmod ib_fabric
}

malformed_mads() {
	fresh
	modprobe ib_fabric
	manage
	python3 tools/testing/mads/malformed.py "$near" "$far" --count 2000
	fabricctl stop
	rmmod ib_fabric
}

adapter_goes() {
	start_until 300
	hca pci 0 >"/sys/bus/pci/drivers/$(hca driver 0)/unbind"
	fails fabricctl status
	fabricctl stop
	rmmod ib_fabric
	was_cut_short
}

for smps in 1 600 1800 3000; do
	check "unloading after $smps SMPs" unload_after "$smps"
done
check "unloading while no SMP is answered" unload_with_no_answers
check "unloading during a repair" unload_in_a_repair
check "unloading after 2,000 malformed MADs" malformed_mads
check "the adapter goes in mid-sweep" adapter_goes
check "kmemleak finds nothing" hca leaks
finish
