# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# Formatters and linters, on tests as well as source.

# shellcheck source=tools/testing/lib.sh
. tools/testing/lib.sh

ruff_home=$RUST_HCA_CACHE/ruff-0.14.0

# Debian does not package ruff.
ruff() {
	[[ -x $ruff_home/bin/ruff ]] ||
		python3 -m pip install --quiet --upgrade --target "$ruff_home" "ruff==${ruff_home##*-}"
	"$ruff_home/bin/ruff" "$@" --exclude build
}

rust_format() {
	find rust drivers tools -name '*.rs' -exec rustfmt --check {} +
}

# Against the debug kernel, because only there are the KUnit suites compiled.
kernel_clippy() {
	local kernel
	kernel=$(scripts/kernel debug)
	make -j"$(nproc)" modules KDIR="$kernel/build" OUT=build/clippy LLVM=1 CLIPPY=1 KRUSTFLAGS=-Dwarnings
}

shell_scripts() {
	grep -rlE '^(#!/bin/(ba)?sh|# shellcheck shell=)' .ci packaging scripts tools | xargs shellcheck -x
}

check "rustfmt" rust_format
check "clippy, tools" scripts/cargo clippy --locked --all-targets -- -D warnings
check "clippy, kernel" kernel_clippy
check "shellcheck" shell_scripts
check "ruff check" ruff check
check "ruff format" ruff format --diff
check "mypy" mypy
check "the manual builds" sphinx-build -q -W -E Documentation build/manual
finish
