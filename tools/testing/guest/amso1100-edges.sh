# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# The AMSO1100 at its limits, with a firmware that misbehaves, and with connections cut short.
# vm: --hca amso1100,amso1100 --append "iw_amso1100.timeout=5 rdma_rs.restarts=0"

# shellcheck source=tools/testing/amso1100.sh
. tools/testing/amso1100.sh

many_connections() {
	local options=(-c 40 -C 2)
	serve_and_call ucmatose -b 192.0.2.2 "${options[@]}" -- \
		ucmatose -b 192.0.2.1 -s 192.0.2.2 "${options[@]}"
}

unbound_while_connecting() {
	verbs iwarp_edges unbound_while_connecting
	(($(counter 0 live_objects) == 0))
	bind 0
	hca address
}

# Until it restarts, the firmware has the addresses of memory that was freed.
bound_only_after_restart() {
	fails bind 0
	prints 'the firmware has not shut down' dmesg
	simctl fault 0 restart
	bind 0
	hca address
	rping_between 192.0.2.1 192.0.2.2
}

check "limits, a large region, unsignaled sends, CQ events, invalidation and reuse of a QP" \
	verbs iwarp_edges limits large_region unsignaled notifications invalidation reuse
check "40 connections at once" many_connections
check "a kept region, bad replies, stray hints and an error event" \
	verbs iwarp_edges kept_region bad_replies stray_hints access_event
check "a QP that is destroyed, and a call that is not answered" verbs iwarp_edges destruction unanswered
check "another user's QP cannot be connected" verbs iwarp_edges foreign_qp
check "unbinding does not wait for a call to be answered" unbound_while_connecting
check "programs that only wait learn of a silent firmware" verbs iwarp_edges silent_while_waiting
check "that card is bound again only after a restart" bound_only_after_restart
finish
