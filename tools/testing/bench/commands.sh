# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# The guest's half of commands.py. Prints lines of microseconds, and what took them.

set -e

# timed NAME ARGUMENT...: runs "fabricctl NAME ARGUMENT...".
timed() {
	local start=${EPOCHREALTIME/./} words
	read -ra words <<<"$1"
	fabricctl "${words[@]}" "${@:2}" >/dev/null
	echo "$((${EPOCHREALTIME/./} - start)) $1"
}

modprobe ib_fabric
device=$(hca name 0)
timed dry-run "$device"
timed start "$device" --wait=600 --sweep-interval 0
echo "$(sed -n 's/^last_route_us //p' "/sys/kernel/config/ib_fabric/$device:1/status") routing in the kernel"
timed status
timed "dump topology"
timed "dump lids"
timed "dump tables"
timed set --priority 1
timed sweep --wait=600
timed stop
