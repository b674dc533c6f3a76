# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# The tests of the tools workspace and of rust/routing, each reported as a test here.

# shellcheck source=tools/testing/lib.sh
. tools/testing/lib.sh

results=$(mktemp)
trap 'rm -f "$results"' EXIT

run_tests() {
	scripts/cargo test --locked --no-fail-fast 2>&1 | tee "$results"
}

check "cargo test" run_tests
# shellcheck disable=SC2319 # The status of the comparison is the result.
while read -r verdict name; do
	[[ $verdict == ok ]]
	report "$name" $?
done < <(sed -En 's/^test (.*) \.\.\. (\w+).*/\2 \1/p' "$results")
finish
