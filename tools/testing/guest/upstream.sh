# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# rdma-core's own Python tests: each that passes with the C driver must pass with ours.
# Adapters come in pairs, the C driver's first. Arguments go to verbs/upstream.py.
# With --share, the lists are kept there.
# vm: --hca arbel:c,arbel,sinai:c,sinai
# vm: --hca hermon:c,hermon,connectx2:c,connectx2,connectx3:c,connectx3

# shellcheck source=tools/testing/infiniband.sh
. tools/testing/infiniband.sh

results=/share
mountpoint -q "$results" || results=$(mktemp -d)
devices=()
for ((n = 0; n < $(hca count); n++)); do devices+=("$(hca name "$n")"); done

# The tests of the connection manager skip on a device that has no address.
addresses() {
	local n name
	modprobe ib_ipoib
	for n in "${!devices[@]}"; do
		name=$(ipoib_name "${devices[n]}")
		ip address add "198.18.$n.1/24" dev "$name"
		ip link set "$name" up
		eventually "$limit" grep -qx 1 "/sys/class/net/$name/carrier"
	done
}

# having OUTCOME N: the names of the tests that had it on adapter N.
having() {
	awk -v outcome="$1" '$2 == outcome { print $1 }' "$results/${devices[$2]}" | sort
}

counts() {
	local outcome
	for outcome in pass fail skip; do printf ' %s %s' "$(having "$outcome" "$1" | wc -l)" "$outcome"; done
}

# Two lists would also agree if the tests skipped, or if the model failed them. One failure is
# the C drivers' own: they say ENOMEM, not EINVAL, when a CQ is resized below its contents.
# libmlx4 hides that if the completions have already arrived.
reference_is_sound() {
	local least=88
	[[ $(hca driver "$1") != ib_mthca ]] || least=69
	cat "$results/${devices[$1]}.log"
	having fail "$1" >/tmp/failed
	fails grep -vx test_cq.CQTest.test_resize_cq /tmp/failed
	(($(having pass "$1" | wc -l) >= least))
}

nothing_lost() {
	cat "$results/${devices[$2]}.log"
	comm -23 <(having pass "$1") <(having pass "$2") >/tmp/lost
	having fail "$2" >>/tmp/lost
	fails grep -wFf /tmp/lost "$results/${devices[$2]}"
	[[ ! -s /tmp/lost ]]
}

check "each adapter has an IPoIB address" addresses
limit=300 check "the tests run" verbs upstream "$results" "${devices[@]}" "$@"
for ((n = 0; n < ${#devices[@]}; n += 2)); do
	model=$(hca model "$n")
	check "$model, C driver:$(counts "$n")" reference_is_sound "$n"
	check "$model, ours:$(counts $((n + 1))), and all that passed with C" nothing_lost "$n" $((n + 1))
done
finish
