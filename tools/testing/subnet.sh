# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# Judges a subnet from outside its manager: by the models, and by infiniband-diags.

# shellcheck source=tools/testing/infiniband.sh
. "${BASH_SOURCE[0]%/*}/infiniband.sh"

# shellcheck disable=SC2034 # Suites use it.
fabric=/run/vm/topology

# holds FILTER COMMAND...: COMMAND prints JSON, for which the jq FILTER is true.
holds() {
	local filter=$1 output
	shift
	output=$("$@") || true
	jq -e "$filter" <<<"${output:-null}" >/dev/null || { echo "not $filter: ${output//$'\n'/}"; return 1; }
}

# between LEAST MOST COUNT
between() {
	echo "$3, where $1 to $2 will do"
	(($1 <= $3 && $3 <= $2))
}

# logged LEAST MOST PATTERN: about the manager's lines since "count_afresh".
logged() {
	dmesg | grep 'ib_fabric: ' || true
	between "$1" "$2" "$(dmesg | grep -c "ib_fabric: .*$3")"
}

# diag PROGRAM ARGUMENT...: runs one of infiniband-diags on the far adapter.
diag() {
	"$1" -C "$far" -P 1 -t 5000 "${@:2}"
}

port_guid() {
	local gid
	gid=$(<"/sys/class/infiniband/$1/ports/1/gids/0")
	gid=${gid:20}
	echo "0x${gid//:/}"
}

# every_port_active [DOWN]: all but DOWN ends of cables.
every_port_active() {
	eventually "$limit" holds ".init + .armed == 0 and .down == ${1:-0}" simctl ports
}

every_route_arrives() {
	eventually "$limit" holds '.routes > 0 and .lost == 0' simctl reach
}

# Waits for "simctl ask-paths". It looks seldom, so as to take little time from the manager.
path_storm_ends() {
	local deadline=$((SECONDS + limit))
	until sleep 1 && [[ $(simctl path-answers) == *'"left":0,'* ]]; do ((SECONDS < deadline)); done
	holds '.right > 0 and .wrong == 0' simctl path-answers
}

# Lists both ends of each cable in a topology file whose nodes are named after their GUIDs.
cables() {
	awk -F '"' '/^(Switch|Ca|Hca|Rt)[ \t]/ { node = $2 } /^\[/ { print node, substr($1, 2) + 0, $2, substr($3, 2) + 0 }' "$1" | sort
}

# hop N: prints NODE PORT, where the present path from the near adapter to the far one enters its Nth cable.
hop() {
	simctl path 0 1 | jq -er ".[$1] | \"\(.node) \(.port)\""
}

# discover [OPTION...]
# shellcheck disable=SC2120
discover() {
	diag ibnetdiscover -o 16 "$@" >/tmp/found
}

# Needs a fresh "discover".
tables_are_safe() {
	diag dump_fts -n >/tmp/tables
	prints '^Verdict: safe' fabricctl check /tmp/found /tmp/tables
}

# is_master DEVICE: as sminfo sees it from the far adapter.
is_master() {
	prints "sm guid $(printf %#x "$(port_guid "$1")"),.* SMINFO_MASTER" diag sminfo
}

traffic() {
	pair ibv_rc_pingpong -c -e -n 20
}

# lid_of GUID: the LID of a port, in the last "discover -p".
lid_of() {
	awk -v guid="$1" '$4 == guid { print $2; exit }' /tmp/found
}

# The rest is for suites that boot with "--sm none", and start the managers themselves.

# manage OPTION...: starts the kernel's manager on the near adapter, and waits for the outcome.
# shellcheck disable=SC2120
manage() {
	fabricctl start "$near" 1 --wait="$limit" "$@"
}

# status_is FILTER [DEVICE]
status_is() {
	holds ".[0] | $1" fabricctl status "${2:-$near}" --json
}

# run_opensm DEVICE OPTION...: with no memory of earlier runs.
run_opensm() {
	OSM_CACHE_DIR=$(mktemp -d) opensm --guid "$(port_guid "$1")" --timeout 1000 \
		--log_file /var/log/opensm.log "${@:2}" </dev/null &>/var/log/opensm.out &
	echo $! >/run/opensm.pid
	disown $!
}

kill_opensm() {
	[[ -e /run/opensm.pid ]] || return 0
	local pid
	pid=$(</run/opensm.pid)
	rm /run/opensm.pid
	kill -KILL "$pid"
	eventually "$limit" fails compgen -G "/proc/$pid/task/*/fd/*" >/dev/null
}

stop_managers() {
	kill_opensm
	local manager
	for manager in /sys/kernel/config/ib_fabric/*:*; do
		[[ ! -e $manager ]] || rmdir "$manager"
	done
}

# A fabric that has just been switched on. Only the adapters remember anything.
fresh() {
	stop_managers
	simctl power-cycle
	count_afresh
}

count_afresh() {
	simctl smps --reset >/dev/null
	dmesg --clear
}

# counted FILTER: about the SMPs since "count_afresh".
counted() {
	holds "$1" simctl smps
}

settled() {
	every_port_active "$@"
	every_route_arrives
	eventually "$limit" status_is '.busy == 0 and .subnet_up == 1'
}

# transfer_across_cut COUNT NODE PORT: rping sends COUNT buffers to and fro by RDMA and compares
# each. The cable is cut while they flow, and the last quarter is held back until it has been.
transfer_across_cut() {
	local size=32768 server arrived
	local options=(-V -a 192.0.2.2 -C "$1" -S "$size") quarter=$(($1 * size / 4))
	in_far timeout "$limit" rping -s "${options[@]}" >&2 &
	server=$!
	eventually "$limit" cm_listens
	arrived=$(timeout "$limit" rping -c -v "${options[@]}" | {
		head -c "$quarter"
		simctl cut "$2" "$3" &
		head -c $((2 * quarter))
		wait $! && cat
	} | grep -c '^ping data: ')
	wait "$server"
	echo "$arrived of $1 buffers of $((size / 1024)) KiB arrived intact"
	((arrived == $1))
}
