# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# The kernel's siw vouches for the AMSO1100's model, and tshark reads their exchange.

# shellcheck source=tools/testing/lib.sh
. tools/testing/lib.sh

work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

record() {
	scripts/vm --no-build --timeout 600 --kernel debug --hca amso1100 --nic \
		--capture "$work/capture" -- bash tools/testing/siw.sh | tee "$work/output"
}

# Test data is noise, which the guessing dissectors of upper layers would misread.
decode() {
	tshark -r "$work/capture" --disable-protocol rpcordma --disable-protocol smb_direct "$@"
}

# Each end of each connection sends, and the server also reads and writes.
has_operations() {
	local server=$1 client=$2 port=$3 line
	decode -Y "tcp.port == $port && iwarp_rdma" -T fields -E occurrence=f -e ip.src \
		-e iwarp_rdma.opcode >"$work/operations"
	for line in "$server"$'\t'0x0{0,1,3} "$client"$'\t'0x0{2,3}; do
		(($(grep -cxF "$line" "$work/operations") >= 10))
	done
}

has_good_crcs() {
	decode -V >"$work/text"
	(($(grep -c 'Good CRC32' "$work/text") == $(grep -c 'ULPDU length' "$work/text")))
	(($(grep -c 'Good CRC32' "$work/text") >= 140))
	fails grep -iE 'Bad CRC32|Malformed|Terminate' "$work/text"
}

check "the guest ends cleanly" record
check "rping -V with siw as the server" grep -x "siw served" "$work/output"
check "rping -V with the card as the server" grep -x "the card served" "$work/output"
check "tshark finds RDMAP when siw serves" has_operations 192.0.2.100 192.0.2.1 18001
check "tshark finds RDMAP when the card serves" has_operations 192.0.2.1 192.0.2.100 18002
check "every MPA frame has a good CRC" has_good_crcs
finish
