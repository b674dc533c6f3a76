# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# A third driver vouches for the models: iPXE talks IPoIB to a Linux guest over each of them.

# shellcheck source=tools/testing/lib.sh
. tools/testing/lib.sh

work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

models=(arbel sinai hermon)
chips=(mt25218 mt25204 mt25408)
server=192.0.2.1
mapfile -t terms < <(shuf -r -n 2000 -i 1-999999)

# iPXE makes two interfaces for each adapter, and uses the first. It fetches a long
# sum and works it out. Linux notes the answer, and pings iPXE before it replies.
boot_script() {
	local n net fetch="chain --autofree http://$server/sum.ipxe"
	echo '#!ipxe'
	for n in "${!models[@]}"; do
		net=net$((2 * n))
		cat <<-END
			set $net/ip 192.0.2.1$n
			set $net/netmask 255.255.255.0
			clear total
			iflinkwait $net
			$fetch || $fetch ||
			imgfetch http://$server/cgi-bin/answer?\${$net/chip}=\${total} ||
			ifclose $net
		END
	done
	printf '%s\n' 'echo The script has ended.' 'sleep 600'
}

# Debian's iPXE has no digest command, so the file that it fetches is a script.
sum_script() {
	printf '%s\n' '#!ipxe' 'set total:int32 0'
	printf 'inc total %s\n' "${terms[@]}"
}

exchange() {
	mkdir "$work/cgi-bin"
	sum_script >"$work/sum.ipxe"
	boot_script >"$work/boot.ipxe"
	cat >"$work/cgi-bin/answer" <<-'END'
		#!/bin/busybox sh
		chip=${QUERY_STRING%=*}
		echo "${QUERY_STRING#*=}" >"/share/$chip.total"
		/usr/bin/ping -c 5 -i 0.05 -W 20 -s 1200 -p 5aa5c3 "$REMOTE_ADDR" >"/share/$chip.ping"
		printf 'Content-Type: text/plain\r\n\r\npinged\n'
	END
	chmod +x "$work/cgi-bin/answer"
	# shellcheck disable=SC2016 # The guest expands these.
	scripts/vm --no-build --no-load --timeout 300 --hca hermon:c --share "$work" \
		--ipxe "$(IFS=,; echo "${models[*]}")" --ipxe-script "$work/boot.ipxe" -- bash -ec '
		. tools/testing/infiniband.sh
		trap "tr -d \\\\r </run/vm/ipxe.log >/share/console" EXIT
		hca load
		modprobe ib_ipoib
		net=$(ipoib_name "$(hca name 0)")
		ip address add "$0/24" dev "$net"
		ip link set "$net" up
		busybox httpd -p "$0:80" -h /share
		hca start-sm
		eventually 240 grep -q "script has ended" /run/vm/ipxe.log
		for n in 1 2 3; do simctl stats "$n" >"/share/stats$n"; done' "$server"
}

fetched_intact() {
	local IFS=+
	tail -n 30 "$work/console"
	prints "^$((${terms[*]}))\$" cat "$work/$1.total"
}

answered_pings() {
	prints ' 5 received, 0% packet loss' cat "$work/$1.ping"
	fails grep -E 'wrong data|BAD CHECKSUM' "$work/$1.ping"
}

let_go() {
	jq -e '.commands > 0 and .icm_bytes == 0 and .live_objects == 0' "$work/stats$1"
}

check "iPXE runs its script beside Linux, and breaks no rule" exchange
for n in "${!models[@]}"; do
	check "${models[n]}: iPXE fetches a file intact" fetched_intact "${chips[n]}"
	check "${models[n]}: iPXE answers Linux's pings" answered_pings "${chips[n]}"
	check "${models[n]}: iPXE stops the card" let_go $((n + 1))
done
finish
