# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Fails each allocation and each firmware command of a probe and of the creating verbs.

The kernel's leaks are left for kmemleak to find.
"""

import ctypes
import os
import random
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import pyverbs.enums as e
from cards import Card, run
from endpoint import Region
from jobs import on_each, share, test
from pyverbs.addr import AH, AHAttr
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR, MW
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsError
from pyverbs.qp import QP, QPCap, QPInitAttr
from pyverbs.srq import SRQ, SrqAttr, SrqInitAttr
from pyverbs.xrcd import XRCD, XRCDInitAttr
from traffic import victims

DEBUGFS = Path("/sys/kernel/debug")
NEVER = 10**9
AMSO_NO_BUFFERS = 68


def allow_failures(min_order: int = 0) -> None:
    """Lets allocations that may sleep fail too, and keeps the stack traces out of the log."""
    settings = {
        "failslab": {"verbose": 0, "ignore-gfp-wait": 0},
        "fail_page_alloc": {
            "verbose": 0,
            "ignore-gfp-wait": 0,
            "ignore-gfp-highmem": 0,
            "min-order": min_order,
        },
        "fail_usercopy": {"verbose": 0},
    }
    for kind, values in settings.items():
        for name, value in values.items():
            (DEBUGFS / kind / name).write_text(str(value))


class Allocations:
    """The allocations of this process, and its copies to and from user space."""

    name = "allocation"

    def __init__(self, _card: Card) -> None:
        self.file = os.open("/proc/thread-self/fail-nth", os.O_RDWR)
        self.made = 0

    @contextmanager
    def failing(self, nth: int) -> Iterator[None]:
        """Afterwards, `made` is the number of steps in the block, or `nth` if that is less."""
        os.pwrite(self.file, b"%d" % nth, 0)
        try:
            yield
        finally:
            left = 0
            # The step that fails can be one of this very read.
            with suppress(OSError):
                left = int(os.pread(self.file, 16, 0))
            with suppress(OSError):
                os.pwrite(self.file, b"0", 0)
            self.made = nth - left


class Commands:
    """The firmware commands of a card."""

    name = "command"

    def __init__(self, card: Card) -> None:
        self.card, self.made = card, 0

    @contextmanager
    def failing(self, nth: int) -> Iterator[None]:
        before = self.card.stats()["commands"]
        if self.card.is_iwarp:
            self.card.fault("refuse", AMSO_NO_BUFFERS, nth - 1)
        else:
            self.card.fault("fail-command", nth)
        try:
            yield
        finally:
            self.card.fault("clear")
            self.made = min(nth, self.card.stats()["commands"] - before)


type Steps = Allocations | Commands
KINDS: dict[str, type[Steps]] = {"allocations": Allocations, "commands": Commands}


def set_up(kind: str) -> None:
    """Nothing else may give the cards commands."""
    if Path("/sys/module/ib_ipoib").exists():
        run("rmmod", "ib_ipoib")
    if Path("/sys/module/ib_fabric").exists():
        run("hca", "stop-sm")
    if kind == "allocations":
        allow_failures()


def choose(total: int, count: str, seed: str) -> Sequence[int]:
    """All steps, or a sample. That favours the first ones, since the RDMA core's come last."""
    if count == "all" or int(count) >= total:
        return range(1, total + 1)
    rng, chosen = random.Random(seed), set[int]()
    while len(chosen) < int(count):
        chosen.add(max(1, round(total ** rng.uniform(0.4, 1))))
    return sorted(chosen)


def probe(card: Card, failing: AbstractContextManager[None]) -> bool:
    """Binds and unbinds. Returns whether that made a device, as it may despite a failure."""
    with card.control("bind").open("wb", buffering=0) as file, suppress(OSError), failing:
        file.write(card.address.encode())
    has_device = card.is_bound and card.device.exists()
    card.unbind()
    card.assert_holds_nothing()
    return has_device


def probes(kind: str, count: str = "all", seed: str = "1") -> None:
    """Fails `count` steps of the probe of each model."""
    cards = victims()

    def job(card: Card) -> None:
        steps, refused = KINDS[kind](card), 0
        card.unbind()
        assert probe(card, steps.failing(NEVER))
        total = steps.made
        chosen = share(choose(total, count, f"{seed} {card.model}"), card, cards)
        with test(f"{card}: {len(chosen)} of the probe's {total} {kind} fail in turn"):
            for nth in chosen:
                refused += not probe(card, steps.failing(nth))
                card.bind()
                assert card.incarnation(), f"no device after {steps.name} {nth} failed"
                card.unbind()
            card.assert_holds_nothing()
            assert refused or count != "all", "no probe failed"
        card.bind()

    set_up(kind)
    on_each(cards, job)


class BareContext:
    """A context without the library, whose search for devices takes hundreds of steps."""

    GET_CONTEXT = 0

    def __init__(self, path: Path) -> None:
        self.file = path.open("r+b", buffering=0)
        self.reply = (ctypes.c_uint32 * 16)()
        self.file.write(struct.pack("IHHQ", self.GET_CONTEXT, 4, 16, ctypes.addressof(self.reply)))

    def close(self) -> None:
        os.close(self.reply[0])  # The file of asynchronous events.
        self.file.close()


def creating_verbs(card: Card) -> dict[str, Callable[[], Any]]:
    """Those that the device has. Each result has a `close`."""
    context = Context(name=card.name)
    (node,) = (card.path / "infiniband_verbs").iterdir()
    has = context.query_device()
    pd, cq = PD(context), CQ(context, 4)
    memory = Region(pd, 3 << 12)

    def queue_pair(kind: int) -> Any:
        return QP(pd, QPInitAttr(qp_type=kind, scq=cq, rcq=cq, cap=QPCap(4, 4, 1, 1)))

    verbs: dict[str, Callable[[], Any]] = {
        "context": partial(BareContext, Path("/dev/infiniband", node.name)),
        "PD": partial(PD, context),
        "MR": lambda: MR(pd, 3 << 12, e.IBV_ACCESS_LOCAL_WRITE, address=memory.address),
        "CQ": partial(CQ, context, 200),
        "RC QP": partial(queue_pair, e.IBV_QPT_RC),
    }
    if not card.is_iwarp:
        verbs["UD QP"] = partial(queue_pair, e.IBV_QPT_UD)
        verbs["SRQ"] = partial(SRQ, pd, SrqInitAttr(SrqAttr(max_wr=64)))
        verbs["AH"] = partial(AH, pd, attr=AHAttr(dlid=1))
    if has.device_cap_flags & e.IBV_DEVICE_MEM_WINDOW:
        verbs["MW"] = partial(MW, pd, e.IBV_MW_TYPE_1)
    if has.device_cap_flags & e.IBV_DEVICE_XRC:
        mask = e.IBV_XRCD_INIT_ATTR_FD | e.IBV_XRCD_INIT_ATTR_OFLAGS
        verbs["XRCD"] = partial(XRCD, context, XRCDInitAttr(mask, os.O_CREAT, -1))
    return verbs


def fail_each_step(steps: Steps, create: Callable[[], Any]) -> int:
    """Returns how many of the attempts were refused."""
    nth = refused = 0
    while steps.made >= nth:
        nth, created = nth + 1, None
        try:
            with steps.failing(nth):
                created = create()
        except (PyverbsError, OSError, MemoryError):
            assert steps.made == nth, "refused for no reason"
            refused += 1
        (created or create()).close()
    return refused


def verbs(kind: str) -> None:
    """Fails every step of each creating verb, on one card of each model."""

    def job(card: Card) -> None:
        with test(f"{card}: each of the {kind} of each creating verb fails in turn"):
            steps, refused = KINDS[kind](card), {}
            creators = creating_verbs(card)
            before = card.stats()["live_objects"]
            for name, create in creators.items():
                refused[name] = fail_each_step(steps, create)
                assert card.stats()["live_objects"] == before, f"a failed {name} stays on the card"
            os.write(2, f"# {card}: refusals {refused}\n".encode())
            assert refused["CQ"] and refused["MR"], refused

    set_up(kind)
    on_each({str(card): card for card in victims()}.values(), job)
