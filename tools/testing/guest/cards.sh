# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# What an administrator sees of each card under our driver, beside its twin under the C driver.
# vm: --no-load --hca connectx3,connectx3:c,connectx3-pro,connectx3-pro:c,hermon,hermon:c,arbel,arbel:c

# shellcheck source=tools/testing/infiniband.sh
. tools/testing/infiniband.sh
limit=30
class=/sys/class/infiniband
declare -A rates=([connectx3]='56 Gb/sec (4X FDR)' [connectx3-pro]='40 Gb/sec (4X FDR10)')

# The first card is the slowest to start.
names_follow_the_bus() {
	simctl fault 0 slow-commands 20
	for n in 2 3; do simctl fault "$n" speed fdr10; done
	hca load
	simctl fault 0 clear
	prints "$(hca pci 0)" tail -n 1 <(dmesg | grep 'ib_hermon .*: firmware')
	[[ $(hca name 0) < $(hca name 2) && $(hca name 2) < $(hca name 4) ]]
	hca start-sm
	hca wait
}

identity() {
	cd "$class/$1"
	grep . fw_ver hca_type board_id hw_rev node_type ports/*/{link_layer,rate,state,phys_state}
	sed 's/[0-9]*$//' node_desc
	printf '%s\n' ports/*/{counters,gids,pkeys}/*
}

same_identity() {
	diff <(identity "$near") <(identity "$far")
	[[ ! ${rates[$model]:-} ]] || grep -F "${rates[$model]}" "$class/$near/ports/1/rate"
}

attributes() {
	ibv_devinfo -v -d "$1" | grep -Ev 'GID\[|guid|_lid|hca_id|_cap_flags|RAW_IP_CSUM'
}

# Each line of the C driver's is among ours, except that a limit may be higher. ib_mthca forgets
# that an SRQ needs a spare slot, and so claims one request more than its firmware has room for.
no_lower_limits() {
	awk '
		{ name = $1; value = $2; $1 = $1 }
		NR > FNR && name == "max_srq_wr:" && value == ours[name] + 1 && value % 2 == 0 { next }
		NR == FNR { lines[$0]; ours[name] = value; next }
		$0 in lines || name ~ /^(max_|num_comp)/ && ours[name] + 0 > value + 0 { next }
		{ print "the C driver has " $0 ", and ours " ours[name]; bad = 1 }
		END { exit bad || FNR < 50 }
	' <(attributes "$near") <(attributes "$far")
}

vectors_are_spread() {
	local irq cpus=()
	while read -r irq; do
		cpus+=("$(<"/proc/irq/$irq/smp_affinity_list")")
	done < <(awk -F ': *' "/-comp[0-9]+@pci:$(hca pci "$n")/ { print \$1 + 0 }" /proc/interrupts)
	prints "num_comp_vectors:\s+${#cpus[@]}$" ibv_devinfo -v -d "$near"
	[[ ${cpus[*]} == '0 1 0 1' ]]
}

# ConnectX also tells the subnet manager, by a trap.
takes_a_description() {
	echo -n "renamed $near" >"$class/$near/node_desc"
	prints "renamed $near" smpquery -C "$far" -t 5000 nodedesc "$(lid "$near")"
	[[ $near == mthca* ]] ||
		eventually "$limit" prints "renamed $near" saquery -C "$far" NodeRecord "$(lid "$near")"
}

counts_packets() {
	local before remote
	before=$(received_packets "$near")
	pair ibv_rc_pingpong -n 20
	remote=$(perfquery -C "$far" -t 5000 "$(lid "$near")" 1 | sed -n 's/^PortRcvPkts:\.*//p')
	((before + 20 <= remote && remote <= $(received_packets "$near")))
}

# The far adapter gets a message that is too long for its buffer.
overrun_buffer() {
	local port=$((next_port + RANDOM % 10000))
	timeout "$limit" ibv_rc_pingpong -d "$far" -p "$port" -s 64 &
	eventually "$limit" tcp_listens "$port"
	fails timeout "$limit" ibv_rc_pingpong -d "$near" -p "$port" -s 128 127.0.0.1
	fails wait $!
}

hardware_counters() {
	cd "$class/$1"
	grep -r . hw_counters "${@:2}" | grep -v _wrfe: | sort
}

counts_errors() {
	local ports=()
	both_ways overrun_buffer
	prints '[ _]rq_num_lle 1\b' rdma statistic show link "$near/1"
	prints '[ _]sq_num_rire 1\b' rdma statistic show link "$near/1"
	grep -x 1 "$class/$near/hw_counters/rq_num_lle"
	[[ $near == mlx4* ]] || return 0
	[[ $model != connectx3* ]] || ports=(ports/{1,2}/hw_counters)
	diff <(hardware_counters "$near" "${ports[@]}") <(hardware_counters "$far" "${ports[@]}")
}

another_manager() {
	local device
	for device in "$class"/*; do
		ibv_asyncwatch -d "${device##*/}" &>"/tmp/${device##*/}.events" &
		eventually "$limit" grep -q FD "/tmp/${device##*/}.events"
	done
	hca stop-sm
	mkdir -p /etc/opensm
	printf '%s\n' 'subnet_prefix 0xfe80000000000007' 'lmc 2' 'reassign_lids TRUE' \
		>/etc/opensm/opensm.conf
	printf '%s\n' 'Default=0x7fff: ALL=full;' 'Second=0x0123: ALL=full;' >/etc/opensm/partitions.conf
	hca start-sm
}

hears_of_changes() {
	local event
	for event in LID_CHANGE PKEY_CHANGE CLIENT_REREGISTER; do
		eventually "$limit" grep "$event" "/tmp/$near.events"
	done
	eventually "$limit" grep ^fe80:0000:0000:0007 "$class/$near/ports/1/gids/0"
	eventually "$limit" grep 0x8123 "$class/$near/ports/1/pkeys/1"
	eventually "$limit" grep 0x8123 "$class/$far/ports/1/pkeys/1"
	hca wait
	pair ibv_rc_pingpong -c -n 5
}

warns() {
	simctl fault 0 event 0x1b 0 0
	eventually "$limit" prints 'the card is too hot' dmesg
	simctl fault 0 event 0x3e 2 1
	eventually "$limit" prints 'the cable of port 2 is bad' dmesg
}

# each NAME FUNCTION: one test for each pair of cards.
each() {
	for n in 0 2 4 6; do
		model=$(hca model "$n") near=$(hca name "$n") far=$(hca name $((n + 1)))
		check "$model: $1" "$2"
	done
}

check "cards start side by side, and are named in the order of the bus" names_follow_the_bus
each "the same identity, link rate and files in sysfs" same_identity
each "the same attributes, and no lower limit" no_lower_limits
each "completion vectors are spread over the CPUs" vectors_are_spread
each "a new node description is seen from afar" takes_a_description
each "port counters in sysfs and by perfquery" counts_packets
each "hardware counters in sysfs and rdma statistic" counts_errors
check "another subnet manager changes every port" another_manager
each "programs see the new LID, GID and P_Key" hears_of_changes
check "heat and bad cables are logged" warns
finish
