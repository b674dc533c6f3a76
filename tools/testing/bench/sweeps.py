# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Measures ib_fabric beside OpenSM, as Documentation/subnet-manager.rst describes."""

import argparse
import json
import subprocess
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

from baseline import roots
from results import CHECKOUT, record
from routing import ROWS, fabric_file, first_uplink

TREES = {row.name: row for row in ROWS if row.name in ("tree-648", "tree-3456")}
OURS = "ib_fabric"
# OpenSM's default engine, and its best for trees.
ENGINES = {"minhop": "-R minhop", "ftree+roots": "-R ftree -a /share/roots"}


@dataclass
class Cost:
    ms: float
    smps: int


def measure(
    fabric: Path, hca: str, managers: dict[str, str], scratch: Path
) -> dict[str, dict[str, Cost]]:
    """The cost to each manager of each task."""
    (scratch / "roots").write_text("\n".join(roots(fabric)) + "\n")
    node, port = first_uplink(fabric)
    command = [str(CHECKOUT / "scripts/vm"), "--no-build", "--sm=none", "--no-load", f"--hca={hca}"]
    command += [f"--topology={fabric}", f"--share={scratch}", "--"]
    command += ["bash", "tools/testing/bench/sweeps.sh", node, str(port), *managers.values()]
    counts = [json.loads(line) for line in subprocess.check_output(command).splitlines()]

    sweeps, repairs = {}, {}
    for name, sweep, repair in zip(managers, counts[::2], counts[1::2], strict=True):
        mended = repair["set_attributes"]["LinearForwardingTable"]["last_ms"]
        sweeps[name] = Cost(sweep["activation_ms"] - sweep["first_ms"], sweep["sent"])
        repairs[name] = Cost(mended - repair["link_change_ms"], repair["sent"])
    return {"first sweep": sweeps, "one link lost": repairs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trees", nargs="*", choices=TREES, help="(all)")
    parser.add_argument("--hca", default="hermon,hermon", help="as for scripts/vm (%(default)s)")
    parser.add_argument("--engine", action="append", choices=ENGINES, help="of OpenSM (all)")
    options = parser.parse_args()
    managers = {OURS: "kernel"} | {f"OpenSM {e}": ENGINES[e] for e in options.engine or ENGINES}

    print(f"{'Fabric':11}{'Task':15}{'Manager':25}{'ms':>9}{'x ours':>8}{'SMPs':>9}{'x ours':>8}")
    figures: dict[str, object] = {"adapters": options.hca}
    for tree in options.trees or TREES:
        with tempfile.TemporaryDirectory() as scratch:
            fabric = fabric_file(TREES[tree], Path(scratch))
            assert fabric, "each tree has a recipe"
            tasks = measure(fabric, options.hca, managers, Path(scratch))
        for task, costs in tasks.items():
            ours = costs[OURS]
            for name, cost in costs.items():
                print(
                    f"{tree:11}{task:15}{name:25}{cost.ms:9.1f}{cost.ms / ours.ms:8.1f}"
                    f"{cost.smps:9}{cost.smps / ours.smps:8.1f}",
                    flush=True,
                )
            figures[f"{tree}, {task}"] = {name: asdict(cost) for name, cost in costs.items()}
    record("subnet manager", figures)


if __name__ == "__main__":
    main()
