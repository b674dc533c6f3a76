# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Measures fabricctl beside OpenSM, as Documentation/routing.rst describes."""

import argparse
import json
import resource
import subprocess
import tempfile
from dataclasses import asdict, dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from baseline import FABRICCTL, Result, baseline
from results import CHECKOUT, record

SAMPLES = CHECKOUT.parent / "shared/fabrics"
GENERAL = "minhop updn+roots dnup dor dfsssp nue"
TREE = f"ftree+roots {GENERAL}"


@dataclass
class Row:
    name: str
    engines: str
    # The arguments of "fabricctl generate".
    recipe: str = ""
    # A file in SAMPLES that is used instead, if it is there.
    sample: str = ""
    # Measure the repair after an uplink of the first leaf fails.
    repair: bool = False


ROWS = [
    Row("tree-648", "ftree", "tree", "tree-648.net"),
    Row("tree-3456", "ftree", "tree --radix 24 --levels 3", "tree-3456.net"),
    Row("tree-11664", "ftree", "tree --levels 3", "tree-11664.net"),
    Row(
        "tree-3456-damaged",
        "ftree+roots updn+roots dfsssp",
        "tree --radix 24 --levels 3 --fail 138",
        "tree-3456-damaged.net",
    ),
    Row("torus-864", GENERAL, "torus 6x6x6", "torus-864.net"),
    Row(
        "dragonfly-2050",
        GENERAL,
        "dragonfly --groups 41 --switches 10 --hosts 5",
        "dragonfly-2050.net",
    ),
    Row(
        "irregular-1024",
        GENERAL,
        "irregular --switches 128 --links 768 --hosts 8",
        "irregular-1024.net",
    ),
    Row("ndr-582", GENERAL, sample="ndr-582.topo"),
    Row("qdr-145", GENERAL, sample="qdr-145.topo"),
    # Cabled in order, which suits OpenSM's dor.
    Row("mesh-256", GENERAL, "mesh 8x8"),
    Row("hypercube-256", GENERAL, "torus 2x2x2x2x2x2"),
    # 47,824 of the 49,151 LIDs, for fabricctl alone.
    Row("tree-43904", "", "tree --radix 56 --levels 3"),
    Row("repair-11664", "ftree+roots", "tree --levels 3", "tree-11664.net", repair=True),
]

# Fabrics that change with --seed, so that the router cannot have been tuned to them.
RANDOM = {
    "tree-1024": "tree --radix 16 --levels 3",
    "tree-1024-damaged": "tree --radix 16 --levels 3 --fail 60",
    "tree-288-damaged": "tree --radix 24 --fail 9",
    "tree-512-4-levels": "tree --radix 8 --levels 4 --fail 12",
    "tree-480-tapered": "tree --hosts 24 --level 20:4:3 --fail 5",
    "torus-360": "torus 12x10 --hosts 3",
    "torus-560-damaged": "torus 7x5x4 --fail 15",
    "mesh-256": "mesh 8x8",
    "hypercube-256": "torus 2x2x2x2x2x2",
    "dragonfly-456": "dragonfly --groups 19 --switches 6 --fail 6",
    "irregular-240": "irregular --switches 60 --links 120",
    "irregular-1500": "irregular --switches 250 --links 1000 --hosts 6",
}


def fabric_file(row: Row, scratch: Path) -> Path | None:
    if row.sample and (SAMPLES / row.sample).exists():
        return (SAMPLES / row.sample).resolve()
    if not row.recipe:
        return None
    path = scratch / f"{row.name}.net"
    path.write_bytes(subprocess.check_output([FABRICCTL, "generate", *row.recipe.split()]))
    return path


def first_uplink(fabric: Path) -> tuple[str, int]:
    """The first leaf of a tree that is cabled in order, and its last port."""
    record = "\nSwitch" + fabric.read_text().split("\nSwitch", 2)[1].split("\n\n")[0]
    return record.split('"')[1], int(record.strip().splitlines()[-1][1:].split("]")[0])


def run(arguments: list[str], scratch: Path) -> tuple[dict[str, Any], float, float]:
    """Returns fabricctl's report, and the CPU seconds and peak megabytes of its whole process."""
    # A child of this interpreter would start with its peak memory.
    peak = scratch / "peak"
    command = ["time", "-f", "%M", "-o", str(peak), str(FABRICCTL), "--json", *arguments]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    report = json.loads(subprocess.check_output(command))
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return report, seconds, int(peak.read_text()) / 1024


def measure(row: Row, fabric: Path, scratch: Path, keep: Path | None) -> dict[str, Any]:
    cut = first_uplink(fabric) if row.repair else None
    if cut:
        effect, _, peak = run(["what-if", str(fabric), "--link", f"{cut[0]}:{cut[1]}"], scratch)
        report, bound = effect["after"], effect["before"]["lower_bound"]
        seconds, changed = effect["repair_seconds"], effect["changed_entries"]
    else:
        report, seconds, peak = run(["route", str(fabric)], scratch)
        bound, changed = report["lower_bound"], None
    ours = Result("fabricctl", seconds, peak, report["busiest_link"], report["safe"], changed)
    theirs = [baseline(fabric, engine, cut, keep) for engine in row.engines.split()]

    for result in [ours, *theirs]:
        notes = [] if result.safe else ["credit loop or lost routes"]
        notes += [f"{result.changed_entries} entries changed"] if cut else []
        notes += (
            ["better balanced than ours"] if result.safe and result.busiest < ours.busiest else []
        )
        print(
            f"{row.name if result is ours else '':26}{result.router:34}{result.seconds:9.4f}"
            f"{result.seconds / ours.seconds:9.1f}{result.peak_mb:7.0f}{result.busiest:9}"
            f"{bound if result is ours else '':>8}  {', '.join(notes)}".rstrip(),
            flush=True,
        )
    source = row.sample if fabric.parent != scratch else f"generate {row.recipe}"
    return {
        "fabric": source,
        "lower_bound": bound,
        "results": [asdict(result) for result in [ours, *theirs]],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=["*"], help="shell patterns that select rows")
    parser.add_argument("--seed", type=int, default=1, help="for the random-* rows")
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="keep OpenSM's results here, and reuse them"
    )
    options = parser.parse_args()

    rows = ROWS + [
        Row(
            f"random-{name}",
            TREE if name.startswith("tree") else GENERAL,
            f"{recipe} --shuffle --seed {options.seed}",
        )
        for name, recipe in RANDOM.items()
    ]
    chosen = [row for row in rows if any(fnmatch(row.name, pattern) for pattern in options.rows)]
    if not chosen:
        parser.error(f"no such row; there are {', '.join(row.name for row in rows)}")

    print(f"{'Fabric':26}{'Router':34}{'CPU s':>9}{'x ours':>9}{'MB':>7}{'Busiest':>9}{'Bound':>8}")
    figures = {}
    with tempfile.TemporaryDirectory() as scratch:
        for row in chosen:
            if fabric := fabric_file(row, Path(scratch)):
                figures[row.name] = measure(row, fabric, Path(scratch), options.keep)
            else:
                print(f"{row.name:26}not measured: there is no {row.sample}")
    record("routing", figures)


if __name__ == "__main__":
    main()
