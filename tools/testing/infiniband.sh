# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# Traffic between adapters 0 and 1 of a guest, for suites to check.

# shellcheck source=tools/testing/lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

limit=${LIMIT:-120} # Seconds for one program.
next_port=18000

# Sets $near and $far to the device names, which may change at each load.
find_devices() {
	near=$(hca name 0) far=$(hca name 1)
}

lid() {
	echo $(($(<"/sys/class/infiniband/$1/ports/${2:-1}/lid")))
}

tcp_listens() {
	grep -Eqs ":$(printf %04X "$1") 0+:0000 0A" /proc/net/tcp /proc/net/tcp6
}

# pair PROGRAM OPTION...: runs a pingpong or perftest program as the server on
# the far adapter and as its client on the near one. Both must succeed.
pair() {
	local port=$((next_port + BASHPID % 10000)) server
	timeout "$limit" "$@" -d "$far" -p "$port" &
	server=$!
	eventually "$limit" tcp_listens "$port"
	timeout "$limit" "$@" -d "$near" -p "$port" 127.0.0.1 || { kill "$server"; return 1; }
	wait "$server"
}

# both_ways FUNCTION ARGUMENT...: once as it is, and once with the adapters swapped.
both_ways() {
	"$@"
	local first=$near
	local near=$far far=$first
	"$@"
}

ipoib_name() {
	local net
	for net in "/sys/class/infiniband/$1"/device/net/*; do
		[[ $(<"$net/dev_port") != 0 ]] || echo "${net##*/}"
	done
}

in_far() {
	ip netns exec far "$@"
}

# connect KIND NETWORK NEAR FAR: renames two interfaces KIND_near and KIND_far, and gives them
# NETWORK.1 and NETWORK.2. The far one is in a namespace of its own, so that packets cannot take
# the loopback.
connect() {
	[[ -e /run/netns/far ]] || ip netns add far
	ip link set "$4" netns far name "$1_far"
	ip link set "$3" name "$1_near"
	ip address add "$2.1/24" dev "$1_near"
	ip -n far address add "$2.2/24" dev "$1_far"
	ip link set "$1_near" up
	ip -n far link set "$1_far" up
	eventually "$limit" ping -c 1 -W 1 "$2.2"
}

ipoib_up() {
	modprobe ib_ipoib
	connect ib 192.0.2 "$(ipoib_name "$near")" "$(ipoib_name "$far")"
}

received_packets() {
	echo "$(<"/sys/class/infiniband/$1/ports/1/counters/port_rcv_packets")"
}

ipoib_ping() {
	local before
	before=$(received_packets "$far")
	prints ' 0% packet loss' ping -c 10 -i 0.02 -W 20 -s 6000 -p 5aa5c3 192.0.2.2
	(($(received_packets "$far") >= before + 30))
}

far_tcp_listens() {
	in_far ss -Hltn "sport = $1" | grep -q .
}

checksum_errors() {
	nstat -asz TcpInCsumErrors | awk '/Errors/ { print $2 }'
}

# [socket_options=,OPTION] tcp_echo ADDRESS BYTES
# Noise goes to the far namespace and comes back, with no bad checksum.
tcp_echo() {
	local port=$((next_port + BASHPID % 10000)) server socat=(timeout "$limit" socat -b 65536 -t "$limit")
	local work errors
	work=$(mktemp -d) errors=$(checksum_errors)
	head -c "$2" /dev/urandom >"$work/sent"
	in_far "${socat[@]}" "TCP-LISTEN:$port${socket_options:-}" EXEC:cat,nofork &
	server=$!
	eventually "$limit" far_tcp_listens "$port"
	"${socat[@]}" - "TCP:$1:$port${socket_options:-}" <"$work/sent" >"$work/received"
	cmp "$work/sent" "$work/received"
	rm -r "$work"
	wait "$server"
	(($(checksum_errors) == errors))
	prints 'Errors +0 ' in_far nstat -asz TcpInCsumErrors
}

cm_listens() {
	in_far rdma resource show cm_id | grep -q LISTEN
}

rping_pair() {
	local options=(-V -a 192.0.2.2 -C 10 -S 4000) server
	in_far timeout "$limit" rping -s "${options[@]}" &
	server=$!
	eventually "$limit" cm_listens
	timeout "$limit" rping -c "${options[@]}"
	wait "$server"
}

# verbs PROGRAM ARGUMENT...: runs one of our own.
verbs() {
	timeout $((5 * limit)) python3 "${BASH_SOURCE[0]%/*}/verbs/$1.py" "${@:2}"
}

# integrity [LARGEST]
integrity() {
	verbs integrity "$near" "$far" "$@"
}

holds_nothing() {
	{ simctl stats 0 && simctl stats 1; } |
		jq -se 'length == 2 and all(.live_objects == 0 and .icm_bytes == 0 and .violations == 0)'
}
