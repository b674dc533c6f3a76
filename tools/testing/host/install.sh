# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# "make install" into a staging directory, the refusals of "make", and the packages' contents.

# shellcheck source=tools/testing/lib.sh
. tools/testing/lib.sh

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
kernel=$(scripts/kernel debian)/build
release=$(cut -d'"' -f2 "$kernel/include/generated/utsrelease.h")
modules=$work/root/lib/modules/$release/updates/rust-hca

# refuses PATTERN ARGUMENT...: make fails, with one line of ours and its own last one.
refuses() {
	fails make -s "${@:2}" &>"$work/errors"
	cat "$work/errors"
	grep -Eq "$1" "$work/errors"
	(($(grep -cv '^make.*\*\*\*' "$work/errors") == 1))
}

# refuses_kernel PATTERN SED_SCRIPT: for the stock kernel, so altered.
refuses_kernel() {
	local file
	for file in config/auto.conf generated/utsrelease.h; do
		sed "$2" "$kernel/include/$file" | install -D /dev/stdin "$work/kernel/include/$file"
	done
	refuses "$1" KDIR="$work/kernel" OUT="$work/out"
}

# Installing writes to the directory of the modules, which guests are using.
stage() {
	[[ -d $work/modules ]] || { mkdir "$work/modules" && cp build/modules/{*.ko,modules.order} "$work/modules"; }
	make -s "$@" KDIR="$kernel" OUT="$work/modules" DESTDIR="$work/root" CONFIG_MODULE_COMPRESS_ALL=
}

installs() {
	stage install
	ls "$modules"/{rdma_rs,mlx_hca,ib_hermon,ib_arbel,iw_amso1100,ib_fabric}.ko
}

nothing_loads_by_itself() {
	local module
	for module in "$modules"/*.ko; do
		[[ $(modinfo -F alias "$module") == *pci:* ]] || continue
		grep -x "blacklist $(modinfo -F name "$module")" "$work/root/etc/modprobe.d/rust-hca.conf"
	done | wc -l | grep -x 3
}

signs() {
	openssl req -x509 -newkey rsa:2048 -nodes -subj '/CN=Test key' -keyout "$work/my key" \
		-outform DER -out "$work/cert"
	stage install SIGN_KEY="$work/my key" SIGN_CERT="$work/cert"
	prints '^Test key$' modinfo -F signer "$modules/ib_hermon.ko"
	fails stage install SIGN_KEY="$work/cert" SIGN_CERT="$work/cert"
}

uninstalls() {
	stage uninstall
	[[ -z $(find "$work/root" -type f) ]]
}

packages() {
	local deb source
	make -s man
	make -s -f packaging/Makefile debs
	for deb in build/deb/*.deb; do dpkg-deb -x "$deb" "$work/packages"; done
	cd "$work/packages"
	prints 'route' usr/bin/fabricctl --help
	prints 'usage' usr/sbin/rust-hca-report --help
	source=$(echo usr/src/rust-hca-*)
	fails "$source/scripts/modules" build "$work/none" "$work/out" 2>"$work/errors"
	grep 'no kernel headers' "$work/errors"
	fails grep -rE '@(VERSION|LIBEXEC)@' "$source/dkms.conf" usr/lib/systemd
}

check "a directory that is no kernel is refused" refuses 'no kernel headers' KDIR="$work"
check "so is another series" refuses_kernel 'for Linux 7.3, and .* is Linux 6.12' 's/"7\.3/"6.12/'
check "a kernel without Rust" refuses_kernel 'without CONFIG_RUST,' '/^CONFIG_RUST=/d'
check "and another rustc" refuses_kernel "needs .*'rustc 1.0.* is 'rustc 1" 's/=rustc 1[.0-9]*/=rustc 1.0/'
check "install asks for a build first" refuses 'run make first' install KDIR="$kernel" OUT="$work/out" DESTDIR="$work/root"
check "make install" installs
check "no driver loads by its alias" nothing_loads_by_itself
check "SIGN_KEY signs, and a bad key fails" signs
check "make uninstall leaves no file" uninstalls
check "the packages build, and their programs start" packages
finish
