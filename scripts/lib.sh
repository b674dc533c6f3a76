# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# What every script needs: where things are, and how to run a long step once.

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${RUST_HCA_CACHE:-${XDG_CACHE_HOME:-${HOME:-/root}/.cache}/rust-hca}
suite=trixie
series=7.3
root=$cache/root-$suite
export top cache suite series root

die() {
	echo "${0##*/}: $*" >&2
	exit 1
}

# A short digest of standard input, to name a cached result after its inputs.
digest() {
	sha256sum | cut -c1-12
}

as_root() {
	if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# administer TREE COMMAND...: runs COMMAND as root in a root tree, which it may change.
administer() {
	as_root bwrap --bind "$1" / --dev /dev --proc /proc --perms 1777 --tmpfs /tmp \
		--ro-bind-try /etc/resolv.conf /etc/resolv.conf --ro-bind-try /etc/hosts /etc/hosts \
		--setenv DEBIAN_FRONTEND noninteractive --setenv LC_ALL C.UTF-8 --die-with-parent \
		--setenv PATH /usr/sbin:/usr/bin --unsetenv TMPDIR --chdir / "${@:2}"
}

# step TITLE COMMAND...: runs COMMAND quietly, with a line of progress every
# half minute, and shows the end of its output if it fails.
step() {
	local title=$1 log pid start=$SECONDS shown=$SECONDS status=0
	shift
	log=$(mktemp)
	echo "==> $title" >&2
	(set -e; "$@") </dev/null >"$log" 2>&1 &
	pid=$!
	while kill -0 "$pid" 2>/dev/null; do
		sleep 0.2
		if ((SECONDS - shown >= 30)); then
			shown=$SECONDS
			echo "    $((shown - start)) s: $(tail -n 1 "$log" | cut -c1-100)" >&2
		fi
	done
	wait "$pid" || status=$?
	((status == 0)) || tail -n 60 "$log" >&2
	rm -f "$log"
	((status == 0)) || die "failed: $title"
}

# once STAMP TITLE COMMAND...: a step that is skipped if STAMP exists. Callers
# that share a lock in STAMP's directory take turns.
once() {
	local stamp=$1 lock
	shift
	[[ -e $stamp ]] && return
	mkdir -p "${stamp%/*}"
	exec {lock}>"${stamp%/*}/.lock"
	flock "$lock"
	if [[ ! -e $stamp ]]; then
		step "$@"
		touch "$stamp"
	fi
	exec {lock}>&-
}
