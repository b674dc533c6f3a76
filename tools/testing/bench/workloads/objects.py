# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Making and destroying a program's objects, with rdma-core's providers."""

import ctypes
import mmap
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pyverbs.enums as e
from pyverbs.addr import AH, AHAttr
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.srq import SRQ, SrqAttr, SrqInitAttr

from .machine import IS_IWARP, NEAR
from .meter import Meter

ACCESS = e.IBV_ACCESS_LOCAL_WRITE | e.IBV_ACCESS_REMOTE_WRITE | e.IBV_ACCESS_REMOTE_READ
DEPTH = 16
# One of Arbel's contexts has doorbell records for 16,384 QPs and CQs in all.
PER_CONTEXT = 5000
MAP_HUGETLB = 0x40000
HUGE_PAGES = Path("/proc/sys/vm/nr_hugepages")


def address_of(memory: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


class Program:
    """A context with a PD. Each method that makes objects returns them in the order to close."""

    def __init__(self) -> None:
        self.context = Context(name=NEAR.name)
        self.pd = PD(self.context)
        self.page = mmap.mmap(-1, mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
        self.cap = QPCap(DEPTH, DEPTH, 1, 1)
        self.path = QPAttr(port_num=1, path_mtu=e.IBV_MTU_2048)
        self.path.ah_attr = AHAttr(dlid=2, port_num=1)
        self.path.max_rd_atomic = self.path.max_dest_rd_atomic = 1
        self.shared_cq: Any = None

    def cq(self) -> list[Any]:
        return [CQ(self.context, 2 * DEPTH)]

    def mr(self) -> list[Any]:
        return [MR(self.pd, mmap.PAGESIZE, ACCESS, address=address_of(self.page))]

    def qp_on(self, cq: Any) -> Any:
        return QP(self.pd, QPInitAttr(qp_type=e.IBV_QPT_RC, scq=cq, rcq=cq, cap=self.cap))

    def qp(self) -> list[Any]:
        """In INIT, because in RESET the firmware does not know of it."""
        self.shared_cq = self.shared_cq or self.cq()[0]
        qp = self.qp_on(self.shared_cq)
        if not IS_IWARP:
            qp.to_init(self.path)
        return [qp]

    def connection(self) -> list[Any]:
        (cq,) = self.cq()
        qp = self.qp_on(cq)
        if not IS_IWARP:
            self.path.dest_qp_num = qp.qp_num
            qp.to_rts(self.path)
        return [qp, cq]


def close(objects: list[Any]) -> None:
    for one in objects:
        one.close()


def at_once(meter: Meter, case: str, count: int, make: Callable[[Program], list[Any]]) -> None:
    programs = [Program() for _ in range(0, count, PER_CONTEXT)]
    with meter.sample(case, count):
        close([one for n in range(count) for one in make(programs[n // PER_CONTEXT])])
    close([program.context for program in programs])


def churn(meter: Meter) -> None:
    program = Program()
    meter.repeat("QP with CQ", lambda: close(program.connection()), 100 if meter.quick else 2000)
    program.context.close()


def many(meter: Meter) -> None:
    at_once(meter, "QPs with CQs at once", 500 if meter.quick else 10_000, Program.connection)


def scale(meter: Meter) -> None:
    for kind, make in ("QP", Program.qp), ("CQ", Program.cq), ("MR", Program.mr):
        at_once(meter, f"few {kind}s", 100 if meter.quick else 1000, make)
        at_once(meter, f"many {kind}s", 2000 if meter.quick else 50_000, make)


def register(meter: Meter) -> None:
    program, size = Program(), 256 << 20

    def measure(pages: str, memory: mmap.mmap, step: int) -> None:
        # Every other page first, so that neighbours are not neighbours in physical memory.
        for first in 0, step:
            memory[first :: 2 * step] = bytes(size // step // 2)
        for _ in meter.rounds:
            with meter.sample(f"register, {pages}", 1):
                region = MR(program.pd, size, ACCESS, address=address_of(memory))
            with meter.sample(f"deregister, {pages}", 1):
                region.close()
        memory.close()

    HUGE_PAGES.write_text(str(size >> 21))
    measure("huge pages", mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | MAP_HUGETLB), 1 << 21)
    HUGE_PAGES.write_text("0")
    small = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    small.madvise(mmap.MADV_NOHUGEPAGE)
    measure("4 KiB pages", small, mmap.PAGESIZE)
    program.context.close()


def verbs(meter: Meter) -> None:
    program = Program()
    context, pd = program.context, program.pd
    makers: dict[str, Callable[[], list[Any]]] = {
        "context": lambda: [Context(name=context.name)],
        "PD": lambda: [PD(context)],
        "MR of 4 KiB": program.mr,
        "CQ of 32": program.cq,
        "CQ of 4,000": lambda: [CQ(context, 4000)],
        "QP": program.qp,
    }
    if not IS_IWARP:
        makers["SRQ"] = lambda: [SRQ(pd, SrqInitAttr(SrqAttr(max_wr=DEPTH)))]
        makers["AH"] = lambda: [AH(pd, attr=AHAttr(dlid=2, port_num=1))]
    for kind, make in makers.items():
        meter.repeat(f"user {kind}", partial(lambda make: close(make()), make))
    qp, _ = program.connection()
    meter.repeat("user query_qp", lambda: qp.query(e.IBV_QP_STATE))
    meter.repeat("user query_port", lambda: context.query_port(1))
    meter.repeat("user query_device", context.query_device)
    context.close()
