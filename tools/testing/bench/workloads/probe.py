# SPDX-License-Identifier: GPL-2.0 OR MIT
"""What it costs to load a driver for one card."""

import mmap
import re
import time
from pathlib import Path

from .machine import NEAR
from .meter import Meter


def free_bytes() -> int:
    """With the pages that the CPUs keep at hand, which MemFree leaves out."""
    Path("/proc/sys/vm/stat_refresh").write_text("1")
    zones = Path("/proc/zoneinfo").read_text()
    pages = re.findall(r"^ +(?:pages free|count:) +(\d+)$", zones, re.MULTILINE)
    return sum(map(int, pages)) * mmap.PAGESIZE


def settled_free_bytes() -> int:
    """Once the kernel has freed what it puts off freeing."""
    time.sleep(0.3)
    for cache in Path("/sys/kernel/slab").glob("*kmalloc-*k/shrink"):
        cache.write_text("1")
    return free_bytes()


def module_sizes() -> dict[str, int]:
    lines = map(str.split, Path("/proc/modules").read_text().splitlines())
    return {name: int(size) for name, size, *_ in lines}


def load(meter: Meter, module_bytes: int) -> None:
    for _ in range(1 if meter.quick else 3):
        free = settled_free_bytes()
        with meter.sample("load", 1) as sample:
            NEAR.bind()
        stats = meter.stats(0)
        taken = free - settled_free_bytes() - stats["firmware_bytes"]
        sample.totals |= {
            "memory_bytes": taken + module_bytes,
            "module_bytes": module_bytes,
            "icm_bytes": stats["icm_bytes"],
            "firmware_bytes": stats["firmware_bytes"],
        }
        NEAR.unbind()
