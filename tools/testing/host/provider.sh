# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# libamso1100 builds and installs for Debian's libibverbs, and refuses another private ABI.

# shellcheck source=tools/testing/lib.sh
. tools/testing/lib.sh

work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

build() {
	make -C tools/libamso1100 CFLAGS='-O2 -Werror' "$@"
}

installs() {
	build install OUT="$work/lib" DESTDIR="$work/root"
	ls "$work"/root/usr/lib/*/libibverbs/libamso1100-rdmav34.so
	grep -x 'driver amso1100' "$work/root/etc/libibverbs.d/amso1100.driver"
}

# Stands in for a later libibverbs.
make_other_library() {
	mkdir "$work/other"
	echo 'IBVERBS_PRIVATE_57 { global: *; };' >"$work/versions"
	cc -shared -o "$work/other/libibverbs.so.1" -Wl,--version-script="$work/versions" -xc - \
		<<<'void verbs_register_driver_57(void) {}'
}

refuses_to_build() {
	make_other_library
	fails build OUT="$work/other" LIBIBVERBS="$work/other/libibverbs.so.1" 2>"$work/errors"
	grep 'is for IBVERBS_PRIVATE_34, but .* has IBVERBS_PRIVATE_57' "$work/errors"
}

refuses_to_load() {
	fails env LD_LIBRARY_PATH="$work/other" LD_PRELOAD="$work/lib/libamso1100-rdmav34.so" true \
		2>"$work/errors"
	grep 'IBVERBS_PRIVATE_34. not found' "$work/errors"
}

check "it builds without warnings, and installs" installs
check "the build names another private ABI" refuses_to_build
check "so does the loader" refuses_to_load
finish
