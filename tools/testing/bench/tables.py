# SPDX-License-Identifier: GPL-2.0 OR MIT
"""The drivers' targets, and their figures as tables."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import filter as matching
from typing import NamedTuple, Self

from counts import Figures

# By chip, case and driver.
Drivers = dict[str, dict[str, dict[str, Figures]]]
Table = list[list[str]]

CHIPS = ("hermon", "arbel")
FLAT = 1.1
STREAM = "Ethernet packet in a TCP stream"
DATA_PATH = "post_*|poll_cq*|req_notify_cq|user message*|IPoIB*|NVMe*"
METRICS = {
    "driver": "Driver",
    "kernel": "Kernel",
    "commands": "Commands",
    "mmio_reads": "Reads",
    "mmio_writes": "Writes",
    "interrupts": "Interrupts",
}


class Target(NamedTuple):
    title: str
    # Patterns. Of the cases that match, the worst counts.
    cases: str
    metric: str
    # For each of CHIPS to which it applies.
    most: tuple[float, ...]


TARGETS = [
    Target("Commands to load", "load", "commands", (0.33, 0.33)),
    Target("Bytes after load", "load", "memory_bytes", (0.33, 0.33)),
    Target("Commands per QP with CQ", "QP with CQ", "commands", (0.75, 0.75)),
    Target("QP with CQ", "QP with CQ", "driver", (0.75, 0.75)),
    Target("QP with CQ, kernel", "QP with CQ", "kernel", (0.75, 0.75)),
    Target("10,000 at once", "QPs with CQs at once", "driver", (0.75, 0.75)),
    Target("10,000 at once, kernel", "QPs with CQs at once", "kernel", (0.75, 0.75)),
    Target("Register 256 MiB, 4 KiB pages", "register, 4 KiB pages", "driver", (0.5, 1)),
    Target("Register 256 MiB, huge pages", "register, huge pages", "driver", (1, 0.1)),
    *(
        Target(f"{verb}, {size}", f"{verb}, *, {batch} at a time", "driver", (1, 1))
        for verb in ("post_send", "post_recv", "poll_cq")
        for batch, size in ((1, "singly"), (32, "batches of 32"))
    ),
    Target("MMIO reads on the data path", DATA_PATH, "mmio_reads", (0, 0)),
    Target("IPoIB packet", "IPoIB packet of *", "driver", (1, 1)),
    Target("IPoIB packet, kernel", "IPoIB packet of *", "kernel", (1, 1)),
    Target("4 KiB NVMe read", "NVMe read of 4 KiB", "driver", (1,)),
    Target("4 KiB NVMe read, kernel", "NVMe read of 4 KiB", "kernel", (1,)),
]


@dataclass
class Outcome:
    ours: float
    # The C driver's figure, or whatever else ours is divided by.
    base: float
    most: float
    # A quick run has fewer objects than the target names.
    quick: bool

    @classmethod
    def of(cls, ours: Figures, base: Figures, metric: str, most: float) -> Self:
        return cls(ours[metric], base[metric], most, bool(ours["quick"] or base["quick"]))

    @property
    def ratio(self) -> float | None:
        return self.ours / self.base if self.base else None

    @property
    def is_met(self) -> bool:
        return self.ours <= self.most * self.base


@dataclass
class Row:
    title: str
    # Those of `chips` that were measured.
    outcomes: dict[str, Outcome]
    chips: tuple[str, ...] = CHIPS

    def summary(self) -> dict[str, object]:
        return {
            chip: vars(outcome) | {"ratio": outcome.ratio, "met": outcome.is_met}
            for chip, outcome in self.outcomes.items()
        }


def compared(target: Target, figures: Drivers) -> Iterator[tuple[str, Outcome]]:
    for chip, most in zip(CHIPS, target.most):
        cases = figures.get(chip, {})
        outcomes = [
            Outcome.of(cases[case]["rust"], cases[case]["c"], target.metric, most)
            for pattern in target.cases.split("|")
            for case in matching(cases, pattern)
            if len(cases[case]) == 2
        ]
        if outcomes:
            yield chip, max(outcomes, key=lambda one: one.ratio if one.ratio else one.ours)


def growth(kind: str, figures: Drivers) -> Iterator[tuple[str, Outcome]]:
    for chip in CHIPS:
        many, few = (figures.get(chip, {}).get(f"{n} {kind}s", {}) for n in ("many", "few"))
        if "rust" in many and "rust" in few:
            yield chip, Outcome.of(many["rust"], few["rust"], "driver", FLAT)


def targets(figures: Drivers) -> list[Row]:
    rows = [
        Row(target.title, dict(compared(target, figures)), CHIPS[: len(target.most)])
        for target in TARGETS
    ]
    rows += [
        Row(f"Per {kind}, 50,000 over 1,000", dict(growth(kind, figures)))
        for kind in ("QP", "CQ", "MR")
    ]
    ethernet = Row("Ethernet interrupts per packet", {}, ("amso1100",))
    if stream := figures.get("amso1100", {}).get(STREAM):
        # Both cards' interrupts, and each card handles each packet.
        ours = stream["rust"]
        ethernet.outcomes["amso1100"] = Outcome(ours["interrupts"], 2, 1 / 16, bool(ours["quick"]))
    return [*rows, ethernet]


def number(value: float | None) -> str:
    if value is None:
        return "n/a"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def target_table(figures: Drivers) -> Table:
    table = [["Measure", "Chip", "Ours", "Base", "Ratio", "At most", "Met"]]
    for row in targets(figures):
        for place, chip in enumerate(row.chips):
            cells = ["", "", "", "", "not measured"]
            if one := row.outcomes.get(chip):
                cells = [*map(number, (one.ours, one.base, one.ratio, one.most))]
                cells.append(("yes" if one.is_met else "NO") + " (quick)" * one.quick)
            table.append(["" if place else row.title, chip, *cells])
    return table


def case_table(cases: dict[str, dict[str, Figures]]) -> Table:
    """Each cell has our figure and then the C driver's."""
    table = [["Operation", "Ratio", *METRICS.values()]]
    for case, drivers in cases.items():
        both = [drivers[name] for name in ("rust", "c") if name in drivers]
        cells = [
            " / ".join(number(one[metric]) for one in both if metric in one) for metric in METRICS
        ]
        case += "" if "rust" in drivers else " (C only)"
        counts = [one.get("driver") for one in both]
        ratio = number(counts[0] / counts[1]) if counts[0] and counts[1:] and counts[1] else ""
        note = " (quick)" if any(one["quick"] for one in both) else ""
        table.append([case + note, ratio, *cells])
    return table


def memory_table(figures: Drivers) -> Table:
    parts = ("memory_bytes", "module_bytes", "icm_bytes", "firmware_bytes")
    table = [["Chip", "Driver", "KiB after load", "Modules", "Contexts", "Firmware's, left out"]]
    for chip, cases in figures.items():
        for driver, one in cases.get("load", {}).items():
            table.append([chip, driver, *(number(one[part] / 1024) for part in parts)])
    return table


def aligned(table: Sequence[Sequence[str]]) -> list[list[str]]:
    widths = [max(map(len, column)) for column in zip(*table)]
    return [
        [row[0].ljust(widths[0]), *(c.rjust(width) for c, width in zip(row[1:], widths[1:]))]
        for row in table
    ]


def as_text(figures: Drivers, shown: Collection[tuple[str, str]]) -> str:
    """The chosen chips and cases, and then every target."""
    tables = {}
    for chip, cases in figures.items():
        if chosen := {case: cases[case] for case in cases if (chip, case) in shown}:
            tables[f"{chip}, for one operation (ours / C)"] = case_table(chosen)
    if any(case == "load" for _, case in shown):
        tables["Memory"] = memory_table(figures)
    tables["Targets"] = target_table(figures)
    return "\n\n".join(
        "\n".join([title, *("  ".join(row) for row in aligned(table))])
        for title, table in tables.items()
    )
