# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# fabricctl's tables and verdicts, held against ibdmchk, and against OpenSM on ibsim.

# shellcheck source=tools/testing/lib.sh
. tools/testing/lib.sh

PATH=$PWD/build/bin:$PATH
samples=$PWD/../shared/fabrics
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# fabric ARGUMENT...: enters a new directory, with a generated fabric or a copy of a file.
fabric() {
	cd "$(mktemp -dp "$scratch")" || return
	if [[ -f $1 ]]; then cp "$1" fabric; else fabricctl generate "$@" >fabric; fi
}

# Four switches, with port 1 to a host, port 2 clockwise and port 3 the other way.
ring() {
	for n in 0 1 2 3; do
		printf 'Switch 3 "s%d"\n[1] "h%d"[1]\n' $n $n
		printf '[2] "s%d"[3]\n[3] "s%d"[2]\n\n' $(((n + 1) % 4)) $(((n + 3) % 4))
		printf 'Hca 1 "h%d"\n[1] "s%d"[1]\n\n' $n $n
	done >"$scratch/ring"
	fabric "$scratch/ring"
}

# ibdmchk_says PATTERN [OPTION...]. It crashes after its verdict, so its status means nothing.
ibdmchk_says() {
	(ulimit -c 0; ibdmchk -s opensm-subnet.lst -f opensm.fdbs -m opensm.mcfdbs "${@:2}") >verdict 2>&1 || true
	grep -E '^-[EIW]-' verdict | tail
	grep -Eq -- "$1" verdict
}

# we_say PATTERN: fabricctl check finds fault, and prints PATTERN.
we_say() {
	local status=0
	fabricctl check --scope hosts opensm-subnet.lst . >ours || status=$?
	cat ours
	((status == 1)) && grep -Eq -- "$1" ours
}

# With -a, ibdmchk also follows the routes from and to switches.
good_tables() {
	fabric "$@"
	prints '^Verdict: safe' fabricctl route fabric --out .
	ibdmchk_says 'no credit loops found' -a
	fails grep -- '^-E-' verdict
	prints '^Verdict: safe' fabricctl check --scope all fabric .
}

repaired_tables() {
	fabric tree --radix 6 --levels 3
	fabricctl what-if fabric --link 0x200000:4 --switch 0x20002a --out .
	ibdmchk_says 'no credit loops found' -a
	fails grep -- '^-E-' verdict
}

all_clockwise() {
	ring
	fabricctl route fabric --out .
	sed -Ei 's/^(0x.{4} (: )?)003/\1002/' opensm-lfts.dump opensm.fdbs
	ibdmchk_says '^-E- credit loops in routing'
	we_say '^Credit loop'
	test "$(grep -c '^  S-.*:2 .* -> S-.*:3 ' ours)" = 4
}

lost_routes() {
	ring
	fabricctl route fabric --out .
	sed -Ei '/^0x0001 /{/ 001 /d}' opensm-lfts.dump opensm.fdbs
	ibdmchk_says '^-E- Found 3 missing paths out of:12'
	we_say '^Unreachable: 3 routes'
}

# simulate OPTION...: starts ibsim on the fabric for the rest of the test, and has OpenSM bring it up.
simulate() {
	export IBSIM_SOCKNAME=test$BASHPID OSM_CACHE_DIR=$PWD OSM_TMP_DIR=$PWD
	ibsim -s -n fabric >ibsim.log 2>&1 &
	# shellcheck disable=SC2064 # the process is known now
	trap "kill $!" EXIT
	eventually 20 grep -aq "@$IBSIM_SOCKNAME:ctl" /proc/net/unix
	timeout 120 ibsim-run opensm -o -t 5000 -D 0x43 -f "$PWD/log" --dump_files_dir "$PWD" "$@"
	grep 'SUBNET UP' log
}

opensm_loops() {
	fabric torus 5x5 --hosts 2
	simulate -R minhop
	ibdmchk_says '^-E- credit loops in routing'
	we_say '^Credit loop'
}

opensm_does_not_loop() {
	fabric tree --radix 8 --levels 3
	simulate -R ftree
	ibdmchk_says 'no credit loops found'
	prints '^Verdict: safe' fabricctl check --scope hosts fabric .
}

# opensm_loads LMC ARGUMENT...: what the switches then hold must give the report that routing gave.
opensm_loads() {
	fabric "${@:2}"
	fabricctl route fabric --lmc "$1" --top 0 --out ours >expected
	cp ours/guid2lid .
	simulate -R file -U ours/opensm-lfts.dump --lmc "$1"
	grep 'file tables configured on all switches' log
	ibsim-run dump_fts >programmed
	diff <(grep -o '^0x.... ...' programmed | sort) <(grep -o '^0x.... ...' ours/opensm-lfts.dump | sort)
	for format in --show --grouping --ports; do
		ibsim-run ibnetdiscover "$format" >found
		fabricctl check --scope all --top 0 found programmed | diff - expected
	done
}

busiest() {
	fabricctl "$@" | sed -n 's/^Busiest link: \([0-9]*\).*/\1/p'
}

# no_worse ENGINE ARGUMENT...: OpenSM's best loop-free engine for the fabric does not beat us.
no_worse() {
	fabric "${@:2}"
	simulate -R "$1"
	prints '^Verdict: safe' fabricctl check --scope hosts fabric .
	test "$(busiest route fabric)" -le "$(busiest check --scope hosts fabric .)"
}

families=(
	"tree --radix 8 --levels 3"
	"tree --radix 8 --levels 3 --shuffle --fail 12"
	"tree --hosts 8 --level 6:2:3"
	"torus 4x4x3 --hosts 2"
	"dragonfly --groups 7 --switches 4 --hosts 2"
	"irregular --switches 30 --links 70 --hosts 3"
)
for family in "${families[@]}"; do
	read -ra arguments <<<"$family"
	check "ibdmchk accepts our tables: $family" good_tables "${arguments[@]}"
	check "OpenSM loads our tables: $family" opensm_loads 0 "${arguments[@]}"
done
check "OpenSM loads our tables with LMC 2" opensm_loads 2 tree --radix 8
check "ibdmchk accepts repaired tables" repaired_tables
check "both find the credit loop in a ring routed clockwise" all_clockwise
check "both count the routes that a missing entry loses" lost_routes
check "both find the credit loop in OpenSM's minhop on a torus" opensm_loops
check "both accept OpenSM's ftree on a tree" opensm_does_not_loop
while read -ra arguments; do
	check "no worse than OpenSM's ${arguments[*]}" no_worse "${arguments[@]}"
done <<-EOF
	dor mesh 5x4
	dor torus 3x3x3 --hosts 1
	ftree tree --hosts 5 --level 7:3:1 --shuffle
	dfsssp tree --radix 6 --levels 3 --fail 3 --shuffle
	nue irregular --switches 20 --links 40 --shuffle
EOF
for sample in "$samples"/*.{topo,ports}; do
	[[ ! -e $sample ]] || check "ibdmchk accepts our tables: ${sample##*/}" good_tables "$sample"
done
finish
