# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# Fills the tables that the Mellanox drivers keep for their cards.
# vm: --hca hermon,arbel

# shellcheck source=tools/testing/infiniband.sh
. tools/testing/infiniband.sh

for n in 0 1; do
	model=$(hca model "$n") device=$(hca name "$n")
	check "$model: multicast chains survive collisions and removal" verbs tables "$device" multicast
	check "$model: a full multicast group" verbs tables "$device" members
	check "$model: events of many CQs on every vector" verbs tables "$device" events
	check "$model: most of RAM registers" verbs tables "$device" memory
	check "$model: QPs and CQs come and go" verbs tables "$device" churn
done

smallest_entries() {
	hca down
	holds_nothing
	modprobe ib_hermon log_multicast_entry_size=6
	hca up
	prints '^8 members' verbs tables "$(hca name 0)" members
}

check "hermon: 64-byte multicast entries hold 8 members" smallest_entries
finish
