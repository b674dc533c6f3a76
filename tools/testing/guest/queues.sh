# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# XRC, extended CQs, path migration and the other features of queues. Each test runs in both
# directions between the C driver and ours, so that each takes every part.
# vm: --hca hermon:c,hermon
# vm: --hca connectx3:c,connectx3
# vm: --hca arbel:c,arbel

# shellcheck source=tools/testing/infiniband.sh
. tools/testing/infiniband.sh
find_devices

watch_cable() {
	local log=/tmp/events.$1 watcher
	timeout "$limit" ibv_asyncwatch -d "$(hca name "$1")" >"$log" &
	watcher=$!
	eventually "$limit" grep -q 'async event FD' "$log"
	simctl cut "hca$1" 2
	eventually "$limit" grep 'IBV_EVENT_PORT_ERR.*port 2' "$log"
	simctl restore "hca$1" 2
	eventually "$limit" grep 'IBV_EVENT_PORT_ACTIVE.*port 2' "$log"
	kill "$watcher"
}

live_objects() {
	{ simctl stats 0 && simctl stats 1; } | jq -sc 'map(.live_objects)'
}

tests=(resources resize drain migration)
[[ $(hca model 0) == arbel ]] ||
	tests+=(xrc moderation time_stamps clock_page blueflame own_multicast)

before=$(live_objects)
verbs queues "${tests[@]}" >/tmp/results 2>/tmp/errors
report "the verbs tests run to their end" $?
while read -r status name; do
	report "$name" "$status"
done </tmp/results
sed 's/^/#   /' /tmp/errors
if [[ $(hca model 0) != arbel ]]; then
	check "ibv_xsrq_pingpong" both_ways pair ibv_xsrq_pingpong -n 20 -e
	check "ibv_rc_pingpong with time stamps" pair ibv_rc_pingpong -c -n 20 -t
fi
check "the programs leave no object on the cards" test "$(live_objects)" = "$before"
check "ibv_asyncwatch shows a cut cable, with the C driver" watch_cable 0
check "ibv_asyncwatch shows a cut cable, with ours" watch_cable 1
finish
