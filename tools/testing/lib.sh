# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# For test suites, which report in TAP and run from the top of the checkout.

set -uo pipefail
checks=0 failures=0

# report NAME STATUS [COMMENT]: the outcome of one test.
report() {
	checks=$((checks + 1))
	if (($2 == 0)); then
		echo "ok $checks - $1${3:+ # $3}"
	else
		failures=$((failures + 1))
		echo "not ok $checks - $1 # status $2${3:+ after $3}"
	fi
}

# check NAME COMMAND...: one test. COMMAND may be a function, whose first failing
# line fails the test. Its output is shown only then.
check() {
	local name=$1 log start=$SECONDS status
	shift
	log=$(mktemp)
	(set -e; "$@") </dev/null >"$log" 2>&1
	status=$?
	report "$name" "$status" "$((SECONDS - start)) s"
	((status == 0)) || tail -n 40 "$log" | sed 's/^/#   /'
	rm -f "$log"
}

# prints PATTERN COMMAND...: COMMAND succeeds, and a line of its output matches.
prints() {
	local pattern=$1 output status=0
	shift
	output=$("$@" 2>&1) || status=$?
	echo "$output"
	((status == 0)) && grep -Eq -- "$pattern" <<<"$output"
}

# fails COMMAND...: unlike "!", this takes effect under "set -e".
fails() {
	! "$@"
}

# eventually SECONDS COMMAND...: retries until COMMAND succeeds.
eventually() {
	local deadline=$((SECONDS + $1))
	shift
	until "$@"; do
		((SECONDS < deadline)) || return 1
		sleep 0.2
	done
}

# The last line of a suite. Without it, the suite counts as cut short.
finish() {
	echo "1..$checks"
	((failures == 0))
}
