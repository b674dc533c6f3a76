# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Shortages and races that have broken drivers for these cards."""

import ctypes
import errno
import mmap
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path

import pyverbs.enums as e
from cards import Card
from endpoint import Endpoint, Region, connect, send_request
from jobs import PATIENCE, Child, on_each, test
from pyverbs.cq import CQ
from pyverbs.mr import MR
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.qp import QP, QPCap, QPInitAttr
from pyverbs.srq import SRQ, SrqAttr, SrqInitAttr
from recovery import prepare
from steps import DEBUGFS, allow_failures
from traffic import data_arrives, victims

MIB = 1 << 20


def overrun(card: Card) -> None:
    """a CQ that overruns raises an event"""
    end = Endpoint(card.name)
    _kept, end.cq = end.cq, CQ(end.context, 1)
    qp, _other = connect(e.IBV_QPT_RC, end, end)
    region = Region(end.pd, 8)
    request = send_request(e.IBV_WR_RDMA_WRITE, region.sges([(0, 8)]))
    request.set_wr_rdma(region.mr.rkey, region.address)
    for _ in range(end.cq.cqe + 8):
        qp.post_send(request)
    signal.alarm(int(PATIENCE))
    while (event := end.context.get_async_event()).event_type != e.IBV_EVENT_CQ_ERR:
        event.ack()
    event.ack()


def exit_race(card: Card) -> None:
    """CQ errors arrive while their owner exits"""

    def owner() -> None:
        end = Endpoint(card.name)
        _queues = [CQ(end.context, 1) for _ in range(8)], connect(e.IBV_QPT_RC, end, end)
        os._exit(0)

    before = card.stats()
    card.fault("late-events")
    for _ in range(3):
        assert Child(owner).succeeds()
    card.fault("clear")
    assert card.stats()["live_objects"] == before["live_objects"]


def srq_race(card: Card) -> None:
    """SRQ events arrive during creation and destruction"""
    end = Endpoint(card.name)
    before = card.stats()
    card.fault("late-events")
    for _ in range(30):
        SRQ(end.pd, SrqInitAttr(SrqAttr(max_wr=4))).close()
    card.fault("clear")
    assert card.stats()["live_objects"] == before["live_objects"]


def exhaustion(card: Card) -> None:
    """the translation table runs out, and is whole again once freed"""
    size, end = 256 * MIB, Endpoint(card.name)
    # Huge pages are quick to pin, and a few small ones make each 4 KiB take an entry.
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    memory.madvise(mmap.MADV_NOHUGEPAGE, 0, 2 * MIB)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))

    def fill() -> int:
        regions: list[MR] = []
        try:
            while len(regions) < 1024:
                regions.append(MR(end.pd, size, e.IBV_ACCESS_LOCAL_WRITE, address=address))
            raise AssertionError("the table never runs out")
        except PyverbsRDMAError as error:
            assert error.error_code == errno.ENOMEM, error
        for region in regions:
            region.close()
        return len(regions)

    first = fill()
    assert first * size > os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE, first
    assert fill() == first


def fragmentation(card: Card) -> None:
    """large QPs are created while no four free pages are adjacent"""
    end = Endpoint(card.name)
    attributes = QPInitAttr(qp_type=e.IBV_QPT_RC, scq=end.cq, rcq=end.cq, cap=QPCap(1024, 1024))
    # With KASAN, even a kmalloc of one page takes two.
    allow_failures(min_order=2)
    for name, value in ("task-filter", 1), ("times", -1), ("probability", 100):
        (DEBUGFS / "fail_page_alloc" / name).write_text(str(value))
    switch = Path("/proc/self/make-it-fail")
    start = time.monotonic()
    switch.write_text("1")
    try:
        _kept = [QP(end.pd, attributes)]
        attributes.cap = QPCap(4, 4)
        # More than fit in one piece of context memory.
        _kept += [QP(end.pd, attributes) for _ in range(260)]
    finally:
        switch.write_text("0")
    assert time.monotonic() - start < PATIENCE


STRAINS: dict[str, Callable[[Card], None]] = {
    strain.__name__: strain for strain in (overrun, exit_race, srq_race, exhaustion, fragmentation)
}


def strains(*keys: str) -> None:
    """Each of the named strains, on each InfiniBand card but the first."""

    def endure(card: Card, strain: Callable[[Card], None]) -> None:
        with test(f"{card}: {strain.__doc__}"):
            assert Child(lambda: strain(card)).succeeds(3 * PATIENCE)

    def job(card: Card) -> None:
        prepare(card)
        for key in keys:
            endure(card, STRAINS[key])
        with test(f"{card}: traffic passes afterwards"):
            assert data_arrives(card)

    on_each([card for card in victims() if not card.is_iwarp], job)
