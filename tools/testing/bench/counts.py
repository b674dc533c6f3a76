# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Turns a guest's samples and the instruction counter's files into figures and profiles."""

import json
import re
import statistics
import subprocess
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

# The columns of the counter's files, before the name of the function.
COLUMNS = ("driver", "core", "waiting", "entries", "below")
PROFILE_LINES = 40

Figures = dict[str, float]


class Sample:
    def __init__(self, record: dict[str, Any], directory: Path) -> None:
        self.operations: int = record["operations"]
        self.totals: dict[str, int] = record["totals"]
        self.functions: dict[str, Counter[str]] = {column: Counter() for column in COLUMNS}
        if record["counts"] is None:
            return
        for line in (directory / f"{record['counts']}.counts").read_text().splitlines():
            *counts, name = line.split()
            for column, count in zip(COLUMNS, counts, strict=True):
                self.functions[column][name] += int(count)
        driver, core, waiting = (self.functions[column].total() for column in COLUMNS[:3])
        self.totals |= {"driver": driver, "kernel": driver + core, "waiting": waiting}


def read(directory: Path) -> dict[str, list[Sample]]:
    cases = defaultdict(list)
    if (path := directory / "samples").exists():
        for record in json.loads(path.read_text()):
            cases[record["case"]].append(Sample(record, directory))
    return cases


def medians(samples: list[Sample]) -> Figures:
    """Each figure is for one operation."""
    return {
        name: round(statistics.median(one.totals[name] / one.operations for one in samples), 4)
        for name in samples[0].totals
    } | {"operations": sum(one.operations for one in samples), "samples": len(samples)}


def profile(case: str, samples: list[Sample]) -> str:
    """Where the median sample spent the instructions of one operation."""
    if "driver" not in samples[0].totals:
        return ""
    sample = sorted(samples, key=lambda one: one.totals["driver"])[len(samples) // 2]
    lines = [f"=== {case}"]
    for column, title in (
        ("below", "Entries into the driver, with their callees"),
        ("driver", "In the driver's account"),
        ("core", "In the rest of the kernel"),
    ):
        functions = sample.functions[column]
        lines.append(f"{functions.total() / sample.operations:12.1f}  {title}")
        for name, count in functions.most_common(PROFILE_LINES):
            calls = sample.functions["entries"][name] / sample.operations
            note = f" ({calls:.2f} calls)" if column == "below" else ""
            if count * 500 > functions.total():
                lines.append(f"{count / sample.operations:12.1f}      {name}{note}")
    text = subprocess.check_output("c++filt", input="\n".join(lines) + "\n\n", text=True)
    return re.sub(r"\[[0-9a-f]{12,16}\]", "", text)
