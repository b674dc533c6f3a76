# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# The guest's half of paths.py. Prints a line of JSON for each storm of queries from the fabric's
# other hosts, and then one for the queries of a program in this guest.

# shellcheck source=tools/testing/subnet.sh
. tools/testing/subnet.sh
set -e

for _ in 1 2 3 4 5; do
	simctl ask-paths 8192
	path_storm_ends >&2
	simctl path-answers
done
python3 tools/testing/mads/rate.py "$(hca name 1)"
