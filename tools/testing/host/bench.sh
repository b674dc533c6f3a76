# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# The drivers' benchmark still runs, through scripts/vm, and its counts are exact.

# shellcheck source=tools/testing/lib.sh
. tools/testing/lib.sh

work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
export BENCH_JSON=$work/bench.json

# holds CASE CONDITION
holds() {
	jq -e --arg case "$1" ".drivers.hermon[\$case].rust | debug | $2" "$BENCH_JSON"
}

check "the counter and the consumer pass clippy, and their tests" \
	make -C tools/testing/bench all test CLIPPY=1
check "a quick run ends well" \
	python3 tools/testing/bench/drivers.py --quick --chip hermon --driver rust post
check "every empty poll takes the same number of instructions" \
	holds "poll_cq, empty" '.driver > 10 and .driver == (.driver | floor) and .kernel > .driver'
check "a request rings one doorbell and reads nothing" \
	holds "post_send, RC, 1 at a time" '.mmio_writes == 1 and .mmio_reads == 0'
finish
