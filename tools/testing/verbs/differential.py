# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Takes two devices through the same random verbs, valid and invalid, and compares them.

After each step the two must agree in its result or errno, in what the queries tell,
in completions and events, and in every byte of memory. Left out are only the numbers
of objects, keys, addresses, LIDs and GUIDs, which are compared by what they name; the
order of completions between work queues; and how many objects a device has room for.
steps/objects.py and steps/script.py note the few requests on which our drivers differ
on purpose. A script that differs is cut down to the steps that matter.
"""

import argparse
import gc
import re
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import pyverbs.enums as e
from pyverbs.device import Context
from steps import objects, traffic
from steps.script import Script, Step
from steps.side import PATIENCE, Side

BLOCK = 256
ENUM = re.compile(r"<\w+\.([\w|]+): \d+>")
# A run that has not met all of these has proved too little.
EXPECTED = (
    "SUCCESS LOC_LEN_ERR LOC_PROT_ERR WR_FLUSH_ERR REM_ACCESS_ERR REM_INV_REQ_ERR RETRY_EXC_ERR"
    " RNR_RETRY_EXC_ERR QP_ACCESS_ERR SQ_DRAINED"
)


@dataclass
class Difference:
    steps: list[Step]
    values: dict[str, tuple[Any, Any]]
    asked: str

    def kind(self) -> tuple[str, ...]:
        return self.steps[-1].func.__name__, *sorted(k.split()[-1] for k in self.values)


def changed_bytes(one: Side, other: Side) -> list[int]:
    first, second = one.memory[:], other.memory[:]
    blocks = range(0, len(first), BLOCK) if first != second else []
    blocks = [at for at in blocks if first[at : at + BLOCK] != second[at : at + BLOCK]]
    return [at for block in blocks for at in range(block, block + BLOCK) if first[at] != second[at]]


def forgive_guids(one: Side, other: Side) -> None:
    """A datagram's routing header lands in memory, and holds the GIDs of its own ports."""
    gids = [
        bytes.fromhex("".join(gid.gid for gid in side.gids.values()).replace(":", ""))
        for side in (one, other)
    ]
    for at in changed_bytes(one, other):
        if (one.memory[at], other.memory[at]) in zip(*gids):
            other.memory[at] = one.memory[at]


def compare(one: Side, other: Side) -> dict[str, tuple[Any, Any]]:
    pairs = {key: (one.seen.get(key), other.seen.get(key)) for key in one.seen | other.seen}
    values = {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}
    if any(end.qp.qp_type == e.IBV_QPT_UD for end in one.touched):
        forgive_guids(one, other)
    if changed := changed_bytes(one, other):
        values[f"{len(changed)} bytes from {changed[0]:#x} of memory"] = tuple(
            side.memory[changed[0] : changed[0] + 16].hex() for side in (one, other)
        )
    if "never completed" in pairs:
        values["never completed"] = pairs["never completed"]
    return values


def count(step: Step, seen: dict[str, Any], tally: Counter[str]) -> None:
    tally["steps"] += 1
    tally["refusals"] += isinstance(seen.get("result"), str)
    tally.update(seen.get("events", []))
    for key, completions in seen.items():
        if " on cq" in key:
            tally.update(completion["status"] for completion in completions)
            if step.func is traffic.bind and completions[0]["status"] == "SUCCESS":
                tally["binds"] += 1


def play(
    devices: list[str], steps: list[Step], tally: Counter[str], patience: float = PATIENCE
) -> Iterator[Difference]:
    """Goes on after a difference only if the step has left nothing behind."""
    with closing(Side(devices[0])) as one, closing(Side(devices[1])) as other:
        for number, step in enumerate(steps):
            alone = step.func in objects.STEPS
            for side in one, other:
                side.perform(step)
            for side in one, other:
                side.settle()
            deadline = time.monotonic() + patience
            while (values := compare(one, other)) and not alone and time.monotonic() < deadline:
                time.sleep(0.01)  # One of them may only be late.
                for side in one, other:
                    side.observe()
            count(step, one.seen, tally)
            if values:
                cause = [step] if alone else steps[: number + 1]
                yield Difference(cause, values, one.seen.get("asked", ""))
                if not alone:
                    return


def shrink(devices: list[str], found: Difference, seconds: float) -> Difference:
    """Drops ever smaller runs of steps, for as long as the same kind of difference remains."""

    def retry(steps: list[Step]) -> Difference:
        with closing(play(devices, steps, Counter(), patience=0.05)) as differences:
            return next((new for new in differences if new.kind() == found.kind()), found)

    deadline = time.monotonic() + seconds
    last = found.steps[-1]
    slot = last.keywords.get("slot")
    found = retry(
        [
            step
            for step in found.steps
            if step.func not in objects.STEPS
            and (step.func is traffic.create_srq or step.keywords.get("slot", slot) == slot)
        ]
        or [last]
    )
    run = len(found.steps)
    while run > 1:
        run = (run + 1) // 2
        for end in range(len(found.steps) - 1, 0, -run):
            if time.monotonic() < deadline and end < len(found.steps):
                found = retry(found.steps[: max(end - run, 0)] + found.steps[end:])
    return found


def report(seed: int, devices: list[str], found: Difference) -> None:
    print(f"Seed {seed} differs after:")
    for step in found.steps:
        arguments = ", ".join(f"{name}={value!r}" for name, value in step.keywords.items())
        print(f"  {step.func.__name__}({ENUM.sub(r'\1', arguments)})")
    if found.asked:
        print(f"  which is {found.asked}")
    for key, pair in found.values.items():
        print(
            f"    {key}:", *(f"{value} on {name}" for name, value in zip(devices, pair)), sep="  "
        )
    sys.stdout.flush()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("devices", nargs=2, metavar="device", help="the first is the reference")
    add("--seed", type=int, default=1, help="of the first script (%(default)s)")
    add("--scripts", type=int, default=10, help="how many to run (%(default)s)")
    add("--steps", type=int, default=150, help="in each script (%(default)s)")
    add("--shrink", type=float, default=20, help="seconds to spend on a difference (%(default)s)")
    add("--reports", type=int, default=3, help="stop after so many differences (%(default)s)")
    options = parser.parse_args()
    gc.disable()  # pyverbs frees memory that is not its own if the collector meets a region.
    with Context(name=options.devices[0]) as context:
        reference = context.query_device()
    extended = bool(reference.device_cap_flags & e.IBV_DEVICE_MEM_WINDOW)
    tally: Counter[str] = Counter()
    kinds = set()
    for seed in range(options.seed, options.seed + options.scripts):
        script = Script(seed, options.steps, extended, reference.max_sge)
        for found in list(play(options.devices, script.steps, tally)):
            if found.kind() not in kinds:
                kinds.add(found.kind())
                report(seed, options.devices, shrink(options.devices, found, options.shrink))
            if len(kinds) == options.reports:
                sys.exit(1)
    print(", ".join(f"{number} {name}" for name, number in tally.most_common()))
    if kinds:
        sys.exit(1)
    if missing := [name for name in EXPECTED.split() + ["binds"] * extended if not tally[name]]:
        sys.exit(f"No difference, but too few scripts to meet {', '.join(missing)}")


if __name__ == "__main__":
    main()
