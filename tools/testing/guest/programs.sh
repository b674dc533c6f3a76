# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# Programs that people run, as Debian ships them: qperf, mckey and libfabric's fi_pingpong.
# vm: --hca arbel,arbel
# vm: --hca hermon,hermon

# shellcheck source=tools/testing/infiniband.sh
. tools/testing/infiniband.sh
find_devices

# measures TEST [OPTION...]: qperf gives a figure above zero. Its "ver" tests check each result.
measures() {
	prints '^ +(bw|latency|msg_rate) += +[0-9.]*[1-9]' \
		timeout "$limit" qperf 192.0.2.2 --time 1 --timeout "$limit" "${@:2}" "$1"
}

by_lid=(--loc_id "$near" --rem_id "$far")

# The receiver ends only when it has every message.
multicasts() {
	local options=(-m 239.1.2.3 -C 20 -S 1000) receiver
	in_far timeout "$limit" stdbuf -oL mckey "${options[@]}" -b 192.0.2.2 >/tmp/mckey &
	receiver=$!
	eventually "$limit" grep -q 'joined dgid' /tmp/mckey
	timeout "$limit" mckey "${options[@]}" -b 192.0.2.1 -s
	wait "$receiver"
	grep 'data transfers complete' /tmp/mckey
}

# fabric_pingpong ENDPOINT BYTES: with -c, each side checks every byte that it receives.
fabric_pingpong() {
	local port=$((next_port + BASHPID % 10000)) server
	local command=(timeout "$limit" fi_pingpong -p verbs -e "$1" -S "$2" -I 10 -c)
	export FI_PROVIDER=verbs,ofi_rxm FI_OFI_RXM_TX_SIZE=64 FI_OFI_RXM_RX_SIZE=64 FI_OFI_RXM_MSG_RX_SIZE=64
	in_far "${command[@]}" -d "$far" -B "$port" &
	server=$!
	eventually "$limit" far_tcp_listens "$port"
	prints '^[0-9.km]+ +10 +=10 ' "${command[@]}" -d "$near" -P "$port" 192.0.2.2
	wait "$server"
}

check "IPoIB comes up" ipoib_up
ip netns exec far qperf &>/dev/null &
qperf_server=$!
check "qperf listens" eventually "$limit" far_tcp_listens 19765
for test in rc_bi_bw rc_rdma_read_bw uc_rdma_write_lat ud_lat ver_rc_compare_swap ver_rc_fetch_add; do
	check "qperf $test" measures "$test" "${by_lid[@]}"
done
check "qperf rc_lat through the connection manager" measures rc_lat --use_cm 1
kill "$qperf_server"
check "mckey" multicasts
check "fi_pingpong, connected, 100,000 bytes checked" fabric_pingpong msg 100000
# On Arbel, libfabric crashes with reliable datagrams, under ib_mthca too.
[[ $near == mthca* ]] ||
	check "fi_pingpong, reliable datagrams, 300,000 bytes checked" fabric_pingpong rdm 300000
finish
