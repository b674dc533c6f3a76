# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# Neither a careless program nor a lying card harms the kernel, or another program.
# Arguments: the malformed calls, the false entries, and the seed. "make soak" asks for more, on
# the debug kernel.
# vm: --sm kernel --hca amso1100,amso1100,connectx3,arbel --append rdma_rs.restarts=1000000

# shellcheck source=tools/testing/amso1100.sh
. tools/testing/amso1100.sh
calls=${1:-3000} entries=${2:-10000} seed=${3:-1}
limit=$((60 + entries / 1000))
misuse=tools/testing/misuse
targets=(0 2 3)
amso=$(hca name 0) near=$(hca name 2) far=$(hca name 3)

# total COUNTER: its sum over the cards under test.
total() {
	for n in "${targets[@]}"; do simctl stats "$n"; done | jq -s "map(.$1) | add"
}

malformed_calls() {
	local resets objects
	resets=$(total resets) objects=$(total live_objects)
	python3 $misuse/generate.py --calls "$calls" --seed "$seed" "$amso" "$near" "$far"
	(($(total resets) == resets))
	# The event queues of further completion vectors stay, each with a region on Arbel.
	(($(total live_objects) <= objects + 9))
}

isolation() {
	python3 $misuse/isolation.py {doorbells,objects}:{"$amso","$near","$far"} \
		group_members:"$far" pinned_memory:{"$amso","$near"}
}

exhaustion() {
	python3 $misuse/isolation.py contexts:{"$near","$far"} domains:{"$amso","$near","$far"} \
		group_members:"$near" pinned_memory:"$far"
}

impatient_drivers() {
	hca down
	modprobe -r mlx_hca
	modprobe mlx_hca command_timeout=2
	modprobe iw_amso1100 timeout=2
	hca up
}

# IPoIB gives the kernel queues of its own, with requests outstanding. A restart takes them away.
keep_ipoib_busy() {
	local name
	while true; do
		name=$(ipoib_name "$1")
		ip address replace "198.51.$2.1/24" dev "$name"
		ip link set "$name" up
		ping -b -q -i 0.02 -w 3 "198.51.$2.255"
		sleep 0.5
	done
}

has_traffic() {
	local device
	for device in "$near" "$far"; do
		(($(<"/sys/class/net/$(ipoib_name "$device")/statistics/rx_packets") > 5)) || return 1
	done
}

are_spent() {
	prints '^0$' total flood_left
}

# flood SHARE KIND AMSO_SHARE AMSO_KIND: the shares are thousandths of the entries, for each card.
flood() {
	for n in 2 3; do simctl fault "$n" flood "$2" $((entries * $1 / 1000)) $((seed + n)); done
	simctl fault 0 flood "$4" $((entries * $3 / 1000)) "$seed"
	eventually "$limit" are_spent
}

has_lied() {
	simctl stats "$1" | jq -ec "., .corrupted >= $2"
}

# lie COUNT PERCENT KINDS [AMSO_KINDS]: until each card has told so many lies.
lie() {
	local n kinds=([2]=$3 [3]=$3) enough=()
	[[ ! ${4:-} ]] || kinds[0]=$4
	for n in "${!kinds[@]}"; do
		enough[n]=$(($(counter "$n" corrupted) + $1))
		simctl fault "$n" lie "${kinds[n]}" "$2" $((seed + n))
	done
	for n in "${!kinds[@]}"; do
		eventually "$limit" has_lied "$n" "${enough[n]}"
		simctl fault "$n" lie "${kinds[n]}" 0
	done
}

# A false reply often ends in a restart, so they come a few at a time.
false_replies() {
	local round
	for ((round = 0; round <= entries / 20000; round++)); do
		seed=$((seed + 10))
		lie 2 10 replies replies
	done
}

rebind() {
	local path
	path=/sys/bus/pci/drivers/$(hca driver "$1")
	hca pci "$1" >"$path/unbind" || true
	"${@:2}"
	hca pci "$1" >"$path/bind"
}

# A card that has been accepted must bear being used.
false_limits() {
	local n round kind
	for n in "${targets[@]}"; do
		kind=$( ((n == 0)) && echo replies || echo limits)
		for ((round = 0; round <= entries / 10000; round++)); do
			! rebind "$n" simctl fault "$n" lie "$kind" 60 $((1000 * seed + round)) || sleep 0.5
		done &
	done
	wait
}

honest_again() {
	kill "${helpers[@]}"
	for n in "${targets[@]}"; do
		rebind "$n" simctl fault "$n" clear &
	done
	wait
	hca address
	hca wait
	near=$(hca name 2) far=$(hca name 3)
	pair ibv_rc_pingpong -c -e -n 5
	rping_between 192.0.2.1 192.0.2.2
	echo "$(total corrupted) false entries"
	(($(total corrupted) >= entries))
}

nothing_is_left() {
	hca down
	(($(total live_objects) + $(total icm_bytes) == 0))
	[[ ! -e /sys/kernel/debug/kmemleak ]] || hca leaks
}

for n in "${targets[@]}"; do simctl fault "$n" careless; done
check "a program reaches no doorbell or object of another, and pins no more than it may" isolation
check "nor can it use the key of another's memory, or of the kernel's" verbs foreign_keys "$near" "$far"
check "$calls malformed calls" malformed_calls
((calls < 10000)) || check "a program that takes all there is harms no other's work" exhaustion

check "the drivers load with short time-outs" impatient_drivers
modprobe ib_ipoib
python3 $misuse/churn.py "$amso" "$near" "$far" &>/tmp/churn.log &
helpers=($!)
for n in 2 3; do
	keep_ipoib_busy "$(hca name "$n")" "$n" &>/dev/null &
	helpers+=($!)
done
check "IPoIB and programs keep the cards busy" eventually "$limit" has_traffic
check "false completions and events in their traffic" lie 20 20 cqes,eqes
check "floods of completions" flood 300 cqes 20 cqes
check "floods of events" flood 180 eqes 10 events
check "floods of replies that nobody asked for" flood 5 all-eqes 1 replies
check "false replies to commands" false_replies
check "false limits" false_limits
check "the cards work once they are honest, after $entries false entries" honest_again
check "nothing is left behind" nothing_is_left
finish
