# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# Two AMSO1100s under Debian's kernel: RDMA, Ethernet, and what programs see when things fail.
# vm: --hca amso1100,amso1100 --append "iw_amso1100.timeout=5 rdma_rs.restarts=0"

# shellcheck source=tools/testing/amso1100.sh
. tools/testing/amso1100.sh
find_devices

listed() {
	local n
	for n in 0 1; do
		prints "inet 192.0.2.$((n + 1))/24" ip address show dev "$(hca iw "$n")"
		prints 'transport:\s+iWARP' ibv_devinfo -v -d "amso$n"
		prints 'state:\s+PORT_ACTIVE' ibv_devinfo -d "amso$n"
	done
	fails pgrep opensm
}

# crossing COMMAND...: COMMAND succeeds, and gives both cards' firmware work.
crossing() {
	local before=("$(counter 0 commands)" "$(counter 1 commands)")
	"$@"
	(($(counter 0 commands) > before[0] + 5 && $(counter 1 commands) > before[1] + 5))
}

ucmatose_pair() {
	local options=(-c 4 -C 5 -S 1000)
	serve_and_call ucmatose -b 192.0.2.2 "${options[@]}" -- \
		ucmatose -b 192.0.2.1 -s 192.0.2.2 "${options[@]}"
}

perftest_pair() {
	local options=(-R -F -p $((next_port + BASHPID % 10000)) "${@:2}")
	serve_and_call "$1" "${options[@]}" -d "$far" -- \
		"$1" "${options[@]}" -d "$near" --bind_source_ip 192.0.2.1 192.0.2.2
}

follows_addresses() {
	local iw
	iw=$(hca iw 0)
	ip address add 192.0.2.22/24 dev "$iw"
	rping_between 192.0.2.2 192.0.2.22
	ip link set "$iw" down
	prints 'state:\s+PORT_DOWN' ibv_devinfo -d "$near"
	ip link set "$iw" up
	rping_between 192.0.2.2 192.0.2.22
	ip address del 192.0.2.22/24 dev "$iw"
}

# Only a card answers ARP for an RDMA address, and only while it has the address.
answers_arp() {
	local rdma_mac
	rdma_mac=$(<"/sys/class/net/$(hca iw 0)/address")
	ip -n far address add 192.0.2.200/24 dev eth_far
	in_far ping -c 1 -W 1 192.0.2.1 || true
	prints "lladdr $rdma_mac" ip -n far neighbour show 192.0.2.1
	fails in_far ping -c 1 -W 1 192.0.2.22
	fails prints lladdr ip -n far neighbour show 192.0.2.22
	ip -n far address del 192.0.2.200/24 dev eth_far
}

near_statistic() {
	echo "$(<"/sys/class/net/eth_near/statistics/$1")"
}

near_packets() {
	echo $(($(near_statistic rx_packets) + $(near_statistic tx_packets)))
}

pings_at() {
	ip link set eth_near mtu "$1"
	ip -n far link set eth_far mtu "$1"
	prints ' 0% packet loss' ping -c 10 -i 0.02 -W 20 -M 'do' -s $(($1 - 28)) -p 5aa5c3 198.51.100.2
}

carries_tcp_at() {
	local size=$((8 << 20)) packets interrupts
	packets=$(near_packets) interrupts=$(counter 0 interrupts)
	tcp_echo 198.51.100.2 "$size"
	packets=$(($(near_packets) - packets)) interrupts=$(($(counter 0 interrupts) - interrupts))
	echo "# MTU $1: $packets packets, $interrupts interrupts" | tee -a /tmp/figures
	# The frames were as large as the MTU allows: there are at most two acknowledgements for each.
	((packets >= 2 * size / $1 && packets < 7 * size / $1))
	((interrupts * 16 <= packets && $(near_statistic rx_errors) == 0))
}

counts_oversized_frames() {
	ip link set eth_near mtu 1500
	fails in_far ping -c 3 -i 0.02 -W 1 -M 'do' -s 8000 198.51.100.1
	(($(near_statistic rx_errors) == 3))
	prints ' 0% packet loss' ping -c 300 -f -W 20 198.51.100.2
}

survives_down_and_up() {
	ip link set eth_near down
	ping -c 1 -W 1 198.51.100.2 && return 1
	ip link set eth_near up
	fails ip link set eth_near mtu 9001
	eventually "$limit" ping -c 1 -W 1 198.51.100.2
	pings_at 1500
}

logs_unknown_event() {
	verbs iwarp unknown_event
	prints 'unknown event 0xee' dmesg
}

shows_log_and_crash() {
	local files
	files=/sys/kernel/debug/iw_amso1100-$(hca pci 0)
	prints '^hcasim firmware started$' cat "$files/log"
	simctl fault 0 crash
	prints '^hcasim firmware crashed$' cat "$files/log"
	prints 'crash_entry.* 0x0*1$' cat "$files/crash"
}

# Also gets rid of a card that has failed.
restart_card() {
	[[ ! -e $driver/$(hca pci 0) ]] || unbind 0
	simctl fault 0 restart
}

# refuses OFFSET VALUE PATTERN: with VALUE in the register page, the probe fails and logs PATTERN.
refuses() {
	restart_card
	simctl fault 0 register "$1" "$2"
	dmesg --clear
	fails bind 0
	prints "$3" dmesg
}

works_again() {
	restart_card
	bind 0
	hca address
	rping_between 192.0.2.1 192.0.2.2
}

holds_nothing() {
	hca down
	(($(counter 0 live_objects) == 0 && $(counter 1 live_objects) == 0))
}

check "the adapters have their addresses, and ibv_devinfo lists them" listed
check "rping -V" crossing rping_between 192.0.2.1 192.0.2.2
check "rping -V the other way" crossing rping_between 192.0.2.2 192.0.2.1
check "rping -V from an adapter to itself" rping_between 192.0.2.2 192.0.2.2
check "ucmatose" crossing ucmatose_pair
for program in ib_{send,write,read}_{bw,lat}; do
	check "$program -R" crossing perftest_pair "$program" -n 20
done
check "ib_send_bw -R with its default depths" perftest_pair ib_send_bw -s 64
check "private data and every byte arrive; a rejection is reported" verbs iwarp transfers rejection
check "the firmware follows the interface's addresses" follows_addresses

check "Ethernet comes up" ethernet_up
check "only the card answers ARP for an RDMA address" answers_arp
for mtu in 1500 9000; do
	check "ping at MTU $mtu" pings_at "$mtu"
	check "bulk TCP at MTU $mtu arrives intact" carries_tcp_at "$mtu"
done
cat /tmp/figures
check "a frame that overflows its buffer is counted, and the buffer used again" counts_oversized_frames
check "Ethernet goes down and up" survives_down_and_up

check "a refused connection" complains 'REJECTED, error -111' rping -c -I 192.0.2.1 -a 192.0.2.2
check "bad STags" verbs iwarp bad_stag
check "an unknown event is logged and survived" logs_unknown_event
check "a peer that vanishes" verbs iwarp vanished_peer
check "a firmware that stops answering" verbs iwarp silent_firmware
check "debugfs shows the firmware's log and crash fields" shows_log_and_crash
check "a wrong magic is named" refuses 0x00 0x58585858 'wrong.* magic'
check "a wrong version is named" refuses 0x08 5 'wrong.* version 5'
check "a wrong interface number is named" refuses 0x0c 17 'wrong.* interface number 17'
check "a queue outside the window is refused" refuses 0x1c 0x7ffff000 'bad offset'
check "a receive position outside the ring is refused" refuses 0x6c 0xffffd000 'receive position'
check "a card that was restarted works again" works_again
check "unloading leaves nothing on the cards" holds_nothing
finish
