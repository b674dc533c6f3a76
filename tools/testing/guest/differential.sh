# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# The same random verbs through the C driver and ours. Adapters come in pairs, the C driver's first.
# SEED and SCRIPTS choose other scripts, or more.
# vm: --hca arbel:c,arbel,hermon:c,hermon,connectx3:c,connectx3

# shellcheck source=tools/testing/infiniband.sh
. tools/testing/infiniband.sh

scripts=${SCRIPTS:-12}
limit=$((10 * scripts))

chips_differ() {
	local chips=("$(hca name 0)" "$(hca name 2)")
	fails verbs differential "${chips[@]}" --reports 2 --shrink 2 >/tmp/differences
	cat /tmp/differences
	grep -Eq '^ +vendor_part_id: ' /tmp/differences
	(($(grep -c '^Seed . differs' /tmp/differences) == 2))
}

runs=()
for ((n = 0; n < $(hca count); n += 2)); do
	verbs differential "$(hca name "$n")" "$(hca name $((n + 1)))" \
		--seed "${SEED:-1}" --scripts "$scripts" &>"/tmp/run$n" &
	runs[n]=$!
done
for n in "${!runs[@]}"; do
	wait "${runs[n]}"
	status=$?
	report "$(hca model "$n"): the same results, completions, events and memory" "$status"
	# The providers print each completion that has a bad opcode.
	grep -Ev '^  \[|local QP operation err' "/tmp/run$n" | sed 's/^/#   /'
done
check "two different chips are told apart" chips_differ
finish
