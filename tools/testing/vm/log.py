# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Finds trouble in a kernel log."""

import re
from pathlib import Path

from . import Failure

TROUBLE = re.compile(
    r"WARNING:|\bBUG[: ]|\bOops\b|Kernel panic|rust_kernel: panicked|CFI failure|UBSAN:|Call Trace:"
    r"|blocked for more than|INFO: (rcu_|trying to)|DMAR: .*fault reason|kmemleak: \d+ new"
    r"|DMA-API: .*(device driver|exceeded)|\] +not ok \d"
)
CONTEXT_LINES = 60


def read(log: Path) -> list[str]:
    return log.read_text(errors="replace").splitlines()


def check(log: Path) -> None:
    lines = read(log)
    for number, line in enumerate(lines):
        if TROUBLE.search(line):
            report = "\n".join(lines[max(number - 3, 0) : number + CONTEXT_LINES])
            raise Failure(f"the kernel complained; all of its log is in {log}\n{report}")
