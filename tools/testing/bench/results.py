# SPDX-License-Identifier: GPL-2.0 OR MIT
"""build/bench.json, in which each benchmark has a section."""

import json
from collections.abc import Mapping
from pathlib import Path

CHECKOUT = Path(__file__).parents[3]


def record(section: str, figures: Mapping[str, object]) -> None:
    path = CHECKOUT / "build/bench.json"
    sections = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(sections | {section: figures}, indent=2) + "\n")
