# SPDX-License-Identifier: GPL-2.0 OR MIT
"""How fast ib_fabric and OpenSM answer path queries, in the same guest on 648 hosts."""

import json
import statistics
import subprocess

from results import CHECKOUT, record


def measure(manager: str) -> dict[str, int]:
    command = [str(CHECKOUT / "scripts/vm"), "--no-build", "--timeout=600", f"--sm={manager}"]
    command += ["--generate=tree --radix 36", "--", "bash", "tools/testing/bench/paths.sh"]
    *storms, local = map(json.loads, subprocess.check_output(command).splitlines())
    rate = statistics.median(1000 * storm["right"] / storm["ms"] for storm in storms)
    return {"queries_per_s": round(rate), **local}


ours, theirs = measure("kernel"), measure("opensm")
print(f"{'In an emulated guest':24}{'ib_fabric':>10}{'OpenSM':>10}{'Ratio':>8}")
for name in ours:
    print(f"{name:24}{ours[name]:10}{theirs[name]:10}{ours[name] / theirs[name]:8.1f}")
record("path_queries", {"ib_fabric": ours, "opensm": theirs})
