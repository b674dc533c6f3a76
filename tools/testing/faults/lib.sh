# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# For the suites that make cards fail.

# shellcheck source=tools/testing/amso1100.sh
. tools/testing/amso1100.sh

# faults ARGUMENT...: runs __main__.py, and reports each of its tests.
faults() {
	local status seconds name
	while read -r status seconds name; do
		report "$name" "$status" "$seconds s"
	done < <(PYTHONPATH=tools/testing/verbs python3 tools/testing/faults "$@")
	wait $! || report "faults $*" $?
}

# every_card FILTER: the model's counters of each adapter pass this filter of jq.
every_card() {
	local n count
	count=$(hca count)
	for ((n = 0; n < count; n++)); do simctl stats "$n"; done |
		tee /dev/stderr | jq -se "length == $count and all($1)"
}

all_idle() {
	every_card '.live_objects == 0 and .icm_bytes == 0 and .violations == 0'
}
