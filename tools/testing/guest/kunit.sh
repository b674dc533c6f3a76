# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# Each module runs its KUnit suites as it loads. This reports every case as a test.
# vm: --kernel debug --hca none --append kunit.enable=1

# shellcheck source=tools/testing/lib.sh
. tools/testing/lib.sh

modules=("/lib/modules/$(uname -r)"/kernel/drivers/infiniband/rust-hca/*.ko)
modules=("${modules[@]##*/}")
dmesg --clear # The kernel has run suites of its own.
check "every module loads" modprobe -a "${modules[@]%.ko}"

dmesg --notime | grep -E 'Subtest|ok [0-9]' >/tmp/log
cases=0
while IFS= read -r line; do
	if [[ $line =~ \#\ Subtest:\ (.*) ]]; then
		group=${BASH_REMATCH[1]}
	elif [[ $line =~ ^\ {4}(not\ ok|ok)\ [0-9]+\ (.*) ]]; then
		cases=$((cases + 1))
		verdict=${BASH_REMATCH[1]} name=${BASH_REMATCH[2]}
		[[ $name != *"# SKIP"* ]] || verdict=skipped
		test "$verdict" = ok
		report "$group: $name" $?
	fi
done </tmp/log
check "KUnit ran" test "$cases" -gt 0
finish
