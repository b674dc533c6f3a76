# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# "make test-in-tree": the configurations that "make test" does not build. Its debug
# kernel has LLVM=1, =m, CFI and CLIPPY=1. Name some of the functions to run only those.

# shellcheck source=tools/testing/lib.sh
. tools/testing/lib.sh
ours=drivers/infiniband/rust-hca

# kunit.py tries KVM first, which hangs on some nested hosts, so it gets a /dev without.
kunit_py() {
	local kernel=$1
	bwrap --dev-bind / / --dev /dev --chdir "$kernel/source" --die-with-parent \
		tools/testing/kunit/kunit.py "$2" --arch=x86_64 --kunitconfig="$ours" "${@:3}"
}

footprint() {
	local kernel stock
	kernel=$(scripts/kernel builtin) stock=${kernel%-builtin}-debian
	diff -r {"$stock","$kernel"}/source/drivers/infiniband | grep -E '^(Only|[<>])' | tee /dev/stderr |
		wc -l | grep -x 3
}

kunit_config() {
	local kernel
	kernel=$(scripts/kernel builtin)
	kunit_py "$kernel" config --build_dir="$kernel/defaults"
}

# The second file keeps the kernel as it is built, without the defaults that kunit.py would add.
kunit() {
	local kernel
	kernel=$(scripts/kernel builtin)
	cp "$kernel/build/.config" "$kernel/whole.config"
	kunit_py "$kernel" run --build_dir="$kernel/build" --kunitconfig="$kernel/whole.config" \
		>build/kunit.log || { tail -n 40 build/kunit.log; return 1; }
	for crate in rdma mlx_hca hermon arbel amso1100 fabric; do
		grep "\[PASSED\] ${crate}_" build/kunit.log
	done
}

traffic() {
	scripts/vm --no-build --timeout 1800 --kernel builtin --hca arbel,hermon --sm kernel -- \
		bash tools/testing/guest/traffic.sh
}

arm64() {
	local objects module exports
	objects=$(scripts/kernel arm64)/build/$ours
	prints AArch64 readelf -h "$objects/ib_hermon.o"
	for module in rdma_rs mlx_hca; do
		exports=$(grep -c EXPORT_SYMBOL "$objects/${module}_exports.c")
		prints "^$exports$" grep -Ec '^#SYMVER .* 0x0*[1-9a-f]' "$objects/.${module}_exports.o.cmd"
	done
}

declare -A titles=(
	[footprint]="gcc, =y: the kernel builds, with one directory and two lines added"
	[kunit_config]="Kconfig accepts .kunitconfig by itself"
	[kunit]="kunit.py passes the suites of every crate"
	[traffic]="the built-in drivers and subnet manager pass traffic"
	[arm64]="arm64, LLVM=1, =y and =m, MODVERSIONS: every export has a version"
)
(($#)) || set -- footprint kunit_config kunit traffic arm64
for name in "$@"; do
	check "${titles[$name]}" "$name"
done
finish
