# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Measures our drivers beside the C drivers, as Documentation/performance.rst describes.

Figures that this run does not measure stay in build/bench.json. Profiles go to
build/bench/CHIP-DRIVER.profile.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import counts
import tables
from results import CHECKOUT, record, recorded
from workloads.measures import AMMASSO, MEASURES, MELLANOX

BUILD = CHECKOUT / "build/bench"
PYTHONPATH = ":".join(f"tools/testing/{part}" for part in ("bench", "mads", "verbs"))


def measure(
    chip: str, driver: str, measures: list[str], quick: bool
) -> tuple[dict[str, counts.Figures], bool]:
    """Boots a guest with two such adapters. Returns its figures, and whether it ended well."""
    print(f"{chip}, {driver}: {' '.join(measures)}", file=sys.stderr, flush=True)
    with tempfile.TemporaryDirectory() as share:
        command = [str(CHECKOUT / "scripts/vm"), "--no-build", "--no-load", "--timeout=1800"]
        command += [f"--hca={chip}:{driver},{chip}:{driver}", f"--share={share}"]
        # Stopping the tick for each short sleep is slow to emulate.
        command += ["--append=nohz=off"]
        command += [f"--plugin={BUILD / 'counter.so'},dir={share}", "--"]
        command += ["env", f"PYTHONPATH={PYTHONPATH}", "python3", "-m", "workloads"]
        status = subprocess.call([*command, "quick" if quick else "full", *measures])
        cases = counts.read(Path(share))
    profiles = (counts.profile(case, samples) for case, samples in cases.items())
    (BUILD / f"{chip}-{driver}.profile").write_text("".join(profiles))
    figures = {case: counts.medians(samples) | {"quick": quick} for case, samples in cases.items()}
    return figures, status == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("measures", nargs="*", choices=MEASURES, help="(all)")
    add("--chip", action="append", choices=MELLANOX + AMMASSO, help="(all)")
    add("--driver", action="append", choices=["rust", "c"], help="(both)")
    add("--quick", action="store_true", help="fewer objects and rounds")
    options = parser.parse_args()

    figures, shown, is_complete = recorded().get("drivers", {}), set(), True
    for chip in options.chip or MELLANOX + AMMASSO:
        for driver in options.driver or ["rust", "c"]:
            measures = [
                name
                for name, one in MEASURES.items()
                if name in (options.measures or MEASURES)
                and chip in one.chips
                and driver in one.drivers
            ]
            if not measures or (driver == "c" and chip in AMMASSO):
                continue
            cases, ended_well = measure(chip, driver, measures, options.quick)
            is_complete &= ended_well
            for case, figure in cases.items():
                figures.setdefault(chip, {}).setdefault(case, {})[driver] = figure
                shown.add((chip, case))
            record("drivers", figures)
    record("driver targets", {row.title: row.summary() for row in tables.targets(figures)})
    print(tables.as_text(figures, shown))
    return 0 if is_complete else 1


if __name__ == "__main__":
    sys.exit(main())
