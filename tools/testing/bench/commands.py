# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Times each command of fabricctl on a small tree and a large one, and routing in the kernel."""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from baseline import FABRICCTL
from results import CHECKOUT, record
from routing import ROWS, fabric_file, first_uplink

TREES = {row.name: row for row in ROWS if row.name in ("tree-648", "tree-11664")}


def on_the_host(recipe: str, fabric: Path, scratch: Path) -> Iterator[tuple[str, float]]:
    leaf, port = first_uplink(fabric)
    commands: dict[str, list[str | Path]] = {
        "generate": ["generate", *recipe.split()],
        "route": ["route", fabric],
        "route --out": ["route", fabric, "--out", scratch],
        "check": ["check", fabric, scratch / "opensm-lfts.dump"],
        "what-if": ["what-if", fabric, f"--link={leaf}:{port}"],
        "trace": ["trace", fabric, "1", "600"],
        "draw": ["draw", fabric],
    }
    for name, arguments in commands.items():
        start = time.monotonic()
        subprocess.run([FABRICCTL, *arguments], check=True, stdout=subprocess.DEVNULL)
        yield f"host: {name}", 1000 * (time.monotonic() - start)


def in_a_guest(fabric: Path) -> Iterator[tuple[str, float]]:
    command = [str(CHECKOUT / "scripts/vm"), "--no-build", "--sm=none", "--memory=4096"]
    command += [f"--topology={fabric}", "--", "bash", "tools/testing/bench/commands.sh"]
    for line in subprocess.check_output(command, text=True).splitlines():
        microseconds, name = line.split(maxsplit=1)
        yield f"guest: {name}", int(microseconds) / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trees", nargs="*", choices=TREES, help="(all)")
    figures = {}
    for tree in parser.parse_args().trees or TREES:
        with tempfile.TemporaryDirectory() as scratch:
            fabric = fabric_file(TREES[tree], Path(scratch))
            assert fabric, "each tree has a recipe"
            times = [*on_the_host(TREES[tree].recipe, fabric, Path(scratch)), *in_a_guest(fabric)]
        for name, ms in times:
            print(f"{tree:12}{name:32}{ms:10.1f} ms")
        figures[tree] = {"ib_fabric": {f"{name}, ms": round(ms, 1) for name, ms in times}}
    record("commands", figures)


if __name__ == "__main__":
    main()
