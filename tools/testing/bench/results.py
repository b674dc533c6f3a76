# SPDX-License-Identifier: GPL-2.0 OR MIT
"""build/bench.json, or $BENCH_JSON, in which each benchmark has a section."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).parents[3]
RESULTS = Path(os.environ.get("BENCH_JSON", CHECKOUT / "build/bench.json"))


def recorded() -> dict[str, Any]:
    return json.loads(RESULTS.read_text()) if RESULTS.exists() else {}


def record(section: str, figures: Mapping[str, object]) -> None:
    RESULTS.write_text(json.dumps(recorded() | {section: figures}, indent=2) + "\n")
