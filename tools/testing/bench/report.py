# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Rewrites the tables and the chart of Documentation/performance.rst from build/bench.json."""

import re
import sys
from collections.abc import Iterator
from typing import Any

import chart
import tables
from chart import Bar
from results import CHECKOUT, RESULTS, recorded
from tables import Table, number

PAGE = CHECKOUT / "Documentation/performance.rst"
# A table follows this comment, and ends at the next blank line.
SLOT = re.compile(r"^(\.\. report\.py: (.*)\n\n)(?:.+\n)+", re.MULTILINE)
OURS = "ib_fabric"
CHARTED_FABRICS = ("tree-648", "tree-11664", "repair-11664", "torus-864", "dragonfly-2050")


def rst(table: Table) -> str:
    # An empty first cell would continue the row above.
    rows = tables.aligned([[row[0] or "..", *row[1:]] for row in table])
    rule = " ".join("=" * len(cell) for cell in rows[0])
    # So would an indented one become a quotation.
    head, *body = (" ".join(cell.strip().ljust(len(cell)) for cell in row) for row in rows)
    return "".join(line.rstrip() + "\n" for line in (rule, head, rule, *body, rule))


def routed(routing: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any], dict[str, Any] | None]]:
    """Each fabric, our result, and OpenSM's best: safe, then balanced, then quick."""
    for fabric, row in routing.items():
        ours, *theirs = row["results"]
        ranked = sorted(theirs, key=lambda one: (not one["safe"], one["busiest"], one["seconds"]))
        yield fabric, ours, ranked[0] if ranked else None


def routing_table(routing: dict[str, Any]) -> Table:
    table = [["Fabric", "OpenSM's engine", "CPU s", "Ratio", "MB", "Busiest link"]]
    for fabric, ours, best in routed(routing):
        both = [ours, best] if best else [ours]
        seconds, memory, busiest = (
            " / ".join(number(one[name]) for one in both)
            for name in ("seconds", "peak_mb", "busiest")
        )
        engine = best["router"] + ("" if best["safe"] else " (unsafe)") if best else "not run"
        ratio = number(ours["seconds"] / best["seconds"] if best else None)
        table.append([fabric, engine, seconds, ratio, memory, busiest])
    return table


def contests(section: dict[str, Any]) -> Iterator[tuple[str, str, str, float, float | None]]:
    """Each task, figure and peer, with both values.

    A section maps tasks to managers to figures. With one task, it may leave that level out.
    """
    for task, managers in ({"": section} if OURS in section else section).items():
        if isinstance(managers, dict):
            for figure, ours in managers[OURS].items():
                peers = {
                    peer: theirs[figure]
                    for peer, theirs in managers.items()
                    if peer != OURS and figure in theirs
                }
                for peer, value in peers.items() or [("none", None)]:
                    yield task, figure, peer, ours, value


def manager_table(sections: list[dict[str, Any]]) -> Table:
    table = [["Figure", "Peer", "Ours", "Theirs", "Ratio"]]
    for section in sections:
        for task, figure, peer, ours, theirs in contests(section):
            cells = map(number, (ours, theirs, ours / theirs if theirs else None))
            table.append([f"{task}, {figure}".strip(", ").replace("_", " "), peer, *cells])
    return table


def bars(results: dict[str, Any], managers: list[dict[str, Any]]) -> Iterator[Bar]:
    for row in tables.targets(results["drivers"]):
        for place, (chip, outcome) in enumerate(row.outcomes.items()):
            if outcome.ratio is not None:
                yield Bar("" if place else row.title, chip, outcome.ratio, outcome.most)
    for fabric, ours, best in routed(results.get("routing", {})):
        if best and fabric in CHARTED_FABRICS:
            yield Bar(f"Route {fabric}", "CPU time", ours["seconds"] / best["seconds"])
            yield Bar("", "busiest link", ours["busiest"] / best["busiest"])
    for section in managers:
        costs: dict[tuple[str, str], float] = {}
        for task, figure, _, mine, theirs in contests(section):
            if theirs:
                cost = theirs / mine if figure.endswith("_per_s") else mine / theirs
                costs[task, figure] = max(cost, costs.get((task, figure), 0))
        for (task, figure), cost in costs.items():
            detail = figure.replace("_per_s", ", time for each").replace("_", " ")
            yield Bar(task or OURS, detail, cost)


def main() -> None:
    results = recorded()
    drivers: tables.Drivers = results.get("drivers", {})
    figures = [one for cases in drivers.values() for c in cases.values() for one in c.values()]
    if not figures or any(one["quick"] for one in figures):
        sys.exit(f"report: {RESULTS} lacks a full run of the drivers: run make bench")
    others = results.keys() - {"drivers", "driver targets", "routing"}
    managers = [results[name] for name in sorted(others, reverse=True)]
    made = {
        "targets": tables.target_table(drivers),
        "memory": tables.memory_table(drivers),
        "routing": routing_table(results.get("routing", {})),
        "manager": manager_table(managers),
    } | {chip: tables.case_table(cases) for chip, cases in drivers.items()}

    def fill(slot: re.Match[str]) -> str:
        if len(table := made.get(slot[2], [])) > 1:
            return slot[1] + rst(table)
        print(f"report: nothing was measured for {slot[2]}; its table stays", file=sys.stderr)
        return slot[0]

    PAGE.write_text(SLOT.sub(fill, PAGE.read_text()))
    PAGE.with_suffix(".svg").write_text(chart.svg(list(bars(results, managers))))


if __name__ == "__main__":
    main()
