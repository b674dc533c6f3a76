# SPDX-License-Identifier: GPL-2.0 OR MIT
"""What each of OpenSM's engines makes of a fabric, with its tables judged by fabricctl."""

import hashlib
import json
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from opensm import OpenSM, Sweep
from results import CHECKOUT

FABRICCTL = CHECKOUT / "build/bin/fabricctl"
TABLES = "opensm-lfts.dump"


@dataclass
class Result:
    """One router on one fabric."""

    router: str
    seconds: float
    peak_mb: float
    busiest: int
    # Every host reaches every host, with no credit loop on one virtual lane.
    safe: bool
    changed_entries: int | None = None


def roots(fabric: Path) -> list[str]:
    """The top switches of a tree, or else the first switch, for the engines that ask for roots."""
    peers: dict[str, list[str]] = defaultdict(list)
    for record in fabric.read_text().split("\n\n"):
        if names := re.findall(r'"([SH]-[0-9a-f]{16})"', record):
            peers[names[0]] = [name for name in names[1:] if name != names[0]]
    hosts = {
        name: sum(peer[0] == "H" for peer in near) for name, near in peers.items() if name[0] == "S"
    }
    most = max(hosts.values())
    level = {name for name, count in hosts.items() if count * 4 > most}
    seen = set(level)
    while above := {peer for name in level for peer in peers[name] if peer in hosts} - seen:
        seen |= above
        level = above
    return [f"0x{name[2:]}" for name in (sorted(level) if level != seen else [min(seen)])]


def options(fabric: Path, engine: str, work: Path) -> list[str]:
    """An engine is OpenSM's name for it, with "+roots" if it is to be given a root file."""
    if not engine.endswith("+roots"):
        return ["-R", engine]
    (work / "roots").write_text("\n".join(roots(fabric)) + "\n")
    return ["-R", engine.removesuffix("+roots"), "-a", str(work / "roots")]


def judge(engine: str, sweep: Sweep, work: Path) -> Result:
    command: list[str | Path] = [
        FABRICCTL,
        "check",
        "--json",
        "--scope=hosts",
        work / "opensm-subnet.lst",
        work / TABLES,
    ]
    report: dict[str, Any] = json.loads(
        subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout
    )
    used = engine if engine.startswith(sweep.engine) else f"{engine}, fell back to {sweep.engine}"
    return Result(used, sweep.seconds, sweep.peak_mb, report["busiest_link"], report["safe"])


def tables(dump: Path) -> Iterator[set[bytes]]:
    with dump.open("rb") as lines:
        yield from (
            set(group)
            for is_entry, group in groupby(lines, lambda line: line[:2] == b"0x")
            if is_entry
        )


def measure(fabric: Path, engine: str, cut: tuple[str, int] | None) -> Result:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        work = Path(name)
        with ExitStack() as stack:
            opensm = OpenSM(stack, fabric, work, options(fabric, engine, work))
            sweep = opensm.sweep()
            if cut:
                (work / TABLES).rename(work / "before")
                opensm.unlink(*cut)
                sweep = opensm.sweep()
        result = judge(engine, sweep, work)
        if cut:
            pairs = zip(tables(work / "before"), tables(work / TABLES), strict=True)
            result.changed_entries = sum(len(after - before) for before, after in pairs)
        return result


def baseline(fabric: Path, engine: str, cut: tuple[str, int] | None, keep: Path | None) -> Result:
    """Routes the fabric, or repairs it after losing the link `cut`. `keep` holds old results."""
    if not keep:
        return measure(fabric, engine, cut)
    key = hashlib.sha256(fabric.read_bytes() + repr(cut).encode()).hexdigest()[:12]
    kept = keep / f"{fabric.stem}-{engine}-{key}.json"
    if not kept.exists():
        keep.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps(asdict(measure(fabric, engine, cut))) + "\n")
    return Result(**json.loads(kept.read_text()))
