# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# Usage: sweeps.sh NODE PORT MANAGER...
# The guest's half of sweeps.py. Each manager, which is "kernel" or OpenSM's options, brings up a
# new fabric and then loses one link. Prints the models' counts of both, as a line of JSON each.

# shellcheck source=tools/testing/subnet.sh
. tools/testing/subnet.sh
set -e

# Looks seldom, so as to take little time from the manager.
await() {
	local deadline=$((SECONDS + 1800))
	until sleep 1 && "$@" >/dev/null; do ((SECONDS < deadline)); done
}

fell_quiet() {
	counted '.set_attributes.LinearForwardingTable and .now_ms - .last_ms > 2000' &&
		holds '.lost == 0' simctl reach
}

modprobe ib_fabric
for manager in "${@:3}"; do
	hca load
	find_devices
	fresh
	# Periodic sweeps would add to the counts by chance.
	if [[ $manager == kernel ]]; then
		fabricctl start "$near" --sweep-interval 0
	else
		read -ra options <<<"$manager"
		run_opensm "$near" --sweep 0 "${options[@]}"
	fi
	await holds '.down + .init + .armed == 0' simctl ports
	await fell_quiet
	simctl smps --reset
	simctl cut "$1" "$2"
	await fell_quiet
	simctl smps
	stop_managers
	hca unload
done
