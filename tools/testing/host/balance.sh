# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# The most routes that the router may put on one link, and what a repair may cost.

# shellcheck source=tools/testing/lib.sh
. tools/testing/lib.sh

PATH=$PWD/build/bin:$PATH
samples=../shared/fabrics

# at_most LIMIT LABEL: the number after LABEL on standard input, in its last place, is within LIMIT.
at_most() {
	awk -v limit="$1" -v label="$2" '
		{ print }
		index($0, label) == 1 { found = 1; value = substr($0, length(label) + 1) + 0 }
		END { exit !(found && value <= limit) }'
}

generated() {
	fabricctl generate "${@:2}" | fabricctl route - | at_most "$1" "Busiest link:"
}

sample() {
	fabricctl route "$samples/$2" | at_most "$1" "Busiest link:"
}

repair() {
	local report
	report=$(fabricctl generate tree --levels 3 | fabricctl what-if - --link 0x200000:36)
	at_most 5000 "Repair:" <<<"$report"
	at_most $((11646 * 21 / 10)) "Busiest link:" <<<"$report"
}

while read -r limit recipe; do
	read -ra arguments <<<"$recipe"
	check "at most $limit routes on a link: $recipe" generated "$limit" "${arguments[@]}"
done <<-EOF
	630 tree
	630 tree --shuffle
	3444 tree --radix 24 --levels 3
	3444 tree --radix 24 --levels 3 --shuffle
	11646 tree --levels 3
	5800 tree --radix 24 --levels 3 --fail 138
	5800 torus 6x6x6
	5700 dragonfly --groups 41 --switches 10 --hosts 5
	4700 irregular --switches 128 --links 768 --hosts 8
EOF
check "losing an uplink of 11,664 hosts changes few entries, and at most doubles the load" repair

if [[ -d $samples ]]; then
	while read -r limit file; do
		check "at most $limit routes on a link: $file" sample "$limit" "$file"
	done <<-EOF
		630 tree-648.net
		3444 tree-3456.net
		11646 tree-11664.net
		5800 tree-3456-damaged.net
		5800 torus-864.net
		5700 dragonfly-2050.net
		4700 irregular-1024.net
		1038 ndr-582.topo
		472 qdr-145.topo
	EOF
fi
finish
