# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# Traffic through amso1100 adapters 0 and 1 of a guest, for suites to check.

# shellcheck source=tools/testing/infiniband.sh
. "${BASH_SOURCE[0]%/*}/infiniband.sh"

driver=/sys/bus/pci/drivers/iw_amso1100

bind() {
	hca pci "$1" >"$driver/bind"
}

unbind() {
	hca pci "$1" >"$driver/unbind"
}

# counter N NAME: one of the model's counters.
counter() {
	simctl stats "$1" | jq ".$2"
}

# complains PATTERN COMMAND...: COMMAND fails without hanging, and says why.
complains() {
	local output status=0
	output=$(timeout "$limit" "${@:2}" 2>&1) || status=$?
	echo "$output"
	((status != 0 && status != 124)) && grep -Eq -- "$1" <<<"$output"
}

# Succeeds if a program listens, in this namespace or in "far".
listens() {
	rdma resource show cm_id | grep -q LISTEN || { [[ -e /run/netns/far ]] && cm_listens; }
}

# serve_and_call SERVER... -- CLIENT...: both programs must succeed.
serve_and_call() {
	local command=() server
	while [[ $1 != -- ]]; do command+=("$1") && shift; done
	timeout "$limit" "${command[@]}" &
	server=$!
	if ! eventually "$limit" listens || ! timeout "$limit" "${@:2}"; then
		kill "$server"
		return 1
	fi
	wait "$server"
}

# rping_between CLIENT SERVER: by address. Without -I, the server's adapter would call itself.
rping_between() {
	local options=(-V -a "$2" -p $((next_port + BASHPID % 10000)) -C 10 -S 4000)
	serve_and_call rping -s "${options[@]}" -- rping -c -I "$1" "${options[@]}"
}

ethernet_up() {
	connect eth 198.51.100 "$(hca eth 0)" "$(hca eth 1)"
}
