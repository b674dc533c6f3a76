# SPDX-License-Identifier: GPL-2.0 OR MIT
"""How fast ib_fabric and OpenSM answer path queries, in the same guest on 648 hosts."""

import json
import subprocess

from results import CHECKOUT, record

COMMAND = 'python3 tools/testing/mads/rate.py "$(hca name 1)"'


def measure(manager: str) -> dict[str, int]:
    options = ["--sm", manager, "--hca", "hermon:c,hermon:c", "--generate", "tree --radix 36"]
    guest = [str(CHECKOUT / "scripts/vm"), "--no-build", "--timeout", "600", *options]
    figures: dict[str, int] = json.loads(
        subprocess.check_output([*guest, "--", "sh", "-c", COMMAND])
    )
    return figures


ours, theirs = measure("kernel"), measure("opensm")
print(f"{'In an emulated guest':24}{'ib_fabric':>10}{'OpenSM':>10}{'Ratio':>8}")
for name in ours:
    print(f"{name:24}{ours[name]:10}{theirs[name]:10}{ours[name] / theirs[name]:8.1f}")
record("path_queries", {"ib_fabric": ours, "opensm": theirs})
