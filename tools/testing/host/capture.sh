# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# tshark reads what the models put on the wire.

# shellcheck source=tools/testing/lib.sh
. tools/testing/lib.sh

work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

record() {
	# shellcheck disable=SC2016 # The guest expands these.
	scripts/vm --no-build --timeout 300 --hca hermon,hermon:c --capture "$work/capture" -- bash -ec '
		. tools/testing/infiniband.sh
		find_devices
		pair ib_atomic_lat -F -n 5
		perfquery -C "$near" -t 5000 "$(lid "$far")" 1
		ipoib_up
		rping_pair
		integrity 4097'
	# Test data is noise, which the guessing dissectors of upper layers would misread.
	tshark -r "$work/capture" --disable-protocol rpcordma --disable-protocol smb_direct \
		--disable-protocol infiniband.eoib -T fields \
		-e infiniband.bth.opcode -e infiniband.mad.mgmtclass -e frame.protocols -e _ws.malformed \
		>"$work/fields"
}

has_opcodes() {
	local opcode
	for opcode in "$@"; do grep -m 1 -P "^$opcode\t" "$work/fields"; done
}

has_classes() {
	local class
	for class in "$@"; do grep -m 1 -P "^100\t$class\t" "$work/fields"; done
}

check "traffic is recorded" record
check "every frame is InfiniBand" fails grep -v infiniband "$work/fields"
check "no packet is malformed" fails grep -in malformed "$work/fields"
check "RC sends, writes, reads, atomics and acknowledgements" has_opcodes 0 1 2 4 6 10 12 13 16 17 18 20
check "UC and UD" has_opcodes 32 36 38 100
check "subnet, administration, counter and connection MADs" has_classes 0x81 0x03 0x04 0x07
check "IP over InfiniBand" grep -m 1 icmp "$work/fields"
finish
