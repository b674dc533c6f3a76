# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# The whole of malformed.py, for "make soak". Its arguments go to that program.

# shellcheck source=tools/testing/infiniband.sh
. tools/testing/infiniband.sh
find_devices

stop() {
	fabricctl stop
	rmmod ib_fabric
}

flood() {
	python3 tools/testing/mads/malformed.py "$near" "$far" "$@" | sed 's/^/# /' >&3
}

check "the manager counts malformed MADs and still serves" flood "$@" 3>&1
check "IPoIB comes up" ipoib_up
check "rping -V" rping_pair
check "the manager stops with transfers unfinished" stop
check "kmemleak finds nothing" hca leaks
finish
