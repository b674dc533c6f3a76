# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# TCP over IPoIB in both modes, each way between one of our drivers and the C driver.
# The model "hermon" is of the first silicon, which cannot segment.
# vm: --hca connectx2:c,connectx3,arbel:c,arbel

# shellcheck source=tools/testing/infiniband.sh
. tools/testing/infiniband.sh

bytes=1000000

# Prints how many packets adapters 0 and 1 have cut into segments.
segmented() {
	{ simctl stats 0 && simctl stats 1; } | jq -sr 'map(.lso) | join(" ")'
}

# segments COMMAND...: both Hermons cut packets up during COMMAND.
segments() {
	local before after
	read -ra before < <(segmented)
	"$@"
	read -ra after < <(segmented)
	echo "from ${before[*]} to ${after[*]}"
	((after[0] > before[0] && after[1] > before[1]))
}

# With these IP options, the headers take more than a line of the WQE.
long_headers() {
	local socket_options=,ipoptions=x0101010101010100
	tcp_echo "$@"
}

# set_mode KIND MODE MTU
set_mode() {
	ip link set "$1_near" type ipoib mode "$2"
	ip -n far link set "$1_far" type ipoib mode "$2"
	ip link set "$1_near" mtu "$3"
	ip -n far link set "$1_far" mtu "$3"
	# The hardware address says whether an interface takes connections.
	ip neighbour flush dev "$1_near"
	ip -n far neighbour flush dev "$1_far"
}

# connected KIND NETWORK
connected() {
	local device
	set_mode "$1" connected 65520
	eventually "$limit" ping -c 1 -W 2 -M "do" -s 65000 "$2.2"
	tcp_echo "$2.2" "$bytes"
	for device in "$near" "$far"; do
		prints 'type RC state RTS .*ib_ipoib' rdma resource show qp link "$device/1"
	done
}

modprobe ib_ipoib
for pair in 0:hermon:192.0.2 2:arbel:198.51.100; do
	IFS=: read -r first chip network <<<"$pair"
	near=$(hca name "$first") far=$(hca name $((first + 1)))
	check "$chip: IPoIB comes up" \
		connect "$chip" "$network" "$(ipoib_name "$near")" "$(ipoib_name "$far")"
	if [[ $chip == hermon ]]; then
		check "$chip: datagram mode, in segments" segments tcp_echo "$network.2" "$bytes"
		check "$chip: segments with long headers" segments long_headers "$network.2" "$bytes"
	else
		check "$chip: datagram mode" tcp_echo "$network.2" "$bytes"
	fi
	check "$chip: connected mode" connected "$chip" "$network"
done
finish
