# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# Huge pages, most of RAM, re-registration, windows, fast registration and masked atomics, with
# the C drivers and with ours. It needs the module of tools/testing/bench/consumer.
# vm: --hca hermon:c,hermon,arbel:c,arbel --memory 1024

# shellcheck source=tools/testing/infiniband.sh
. tools/testing/infiniband.sh

no_regions_left() {
	! rdma resource show mr | grep pid
}

# kernel_requests ADAPTER
kernel_requests() {
	local command=/sys/kernel/debug/rdma_bench/command
	echo "open $(hca name "$1") rc" >"$command"
	echo extensions >"$command" || { dmesg | tail -n 5; return 1; }
	echo close >"$command"
}

insmod build/bench/consumer/rdma_bench.ko
for n in 0 1; do
	check "$(hca driver "$n"): fast registration, invalidation and masked atomics" kernel_requests "$n"
done

verbs regions 0 1 2 3 >/tmp/results
report "the program ran to its end" $?
while read -r status name; do
	report "$name" "$status"
done </tmp/results
check "its regions went with it" eventually "$limit" no_regions_left
finish
