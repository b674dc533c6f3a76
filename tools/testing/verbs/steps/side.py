# SPDX-License-Identifier: GPL-2.0 OR MIT
"""One device under test: its objects, and all that it has been seen to do."""

import ctypes
import mmap
import os
import random
import select
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import pyverbs.enums as e
from pyverbs.cq import CQ, WC, CompChannel
from pyverbs.device import Context
from pyverbs.mr import MR, MW
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.qp import QP
from pyverbs.srq import SRQ

AREA = 0x6000  # Bytes for each region. The last area is for re-registration.
AREAS = 5
PATIENCE = 5  # Seconds to wait for what must come.
NOISE = random.Random(0).randbytes(AREA * AREAS)
WORKING_STATES = e.IBV_QPS_RTS, e.IBV_QPS_SQE, e.IBV_QPS_ERR

libc = ctypes.CDLL(None)
c_errno = ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_int))(("__errno_location", libc))()


def names(prefix: str) -> dict[int, str]:
    return {int(v): k.removeprefix(prefix) for k, v in vars(e).items() if k.startswith(prefix)}


STATES, EVENTS = names("IBV_QPS_"), names("IBV_EVENT_")
STATUSES = {
    int(value): name.removeprefix("IBV_WC_")
    for name, value in vars(e).items()
    if name.startswith("IBV_WC_") and name.endswith(("_ERR", "_SUCCESS"))
}


def attempt(action: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Gives the result of a verb, or its error."""
    c_errno[0] = 0  # libmthca refuses some requests without setting it.
    try:
        return action(*arguments, **keywords)
    except PyverbsRDMAError as error:
        return f"errno {error.error_code}"


def fields(thing: object, wanted: str, prefix: str = "") -> dict[str, Any]:
    return {prefix + name: getattr(thing, name) for name in wanted.split()}


def with_descriptor(make: Callable[[], Any]) -> tuple[Any, int]:
    """Makes an object and finds its file of events, which pyverbs does not tell."""

    def event_files() -> set[int]:
        found = set()
        for entry in os.scandir("/proc/self/fd"):
            if os.readlink(entry).endswith("[infinibandevent]"):
                found.add(int(entry.name))
        return found

    before = event_files()
    made = make()
    (descriptor,) = event_files() - before
    return made, descriptor


def readable(descriptor: int, seconds: float = 0) -> bool:
    return bool(select.select([descriptor], [], [], seconds)[0])


@dataclass
class Queue:
    """A completion queue with a channel of its own."""

    cq: CQ
    channel: CompChannel
    descriptor: int
    patience: float = 0  # How long to wait for an event after a completion.


@dataclass
class End:
    """A queue pair that carries traffic."""

    name: str
    qp: QP
    port: int
    pd: PD
    cq: CQ
    srq: SRQ | None
    state: int = e.IBV_QPS_RESET
    awaited: int | None = None  # The last send that is yet to complete.
    refused: bool = False  # After refusing a send, libmthca links the next one to itself.


@dataclass
class Keyed:
    """A region or a window, and the memory that it was last meant to cover."""

    owner: MR | MW
    key: int
    start: int = 0
    length: int = 0


@dataclass
class Link:
    ends: list[End]
    settings: dict[str, Any] = field(default_factory=dict)


class Side:
    def __init__(self, device: str) -> None:
        self.context, self.events = with_descriptor(lambda: Context(name=device))
        self.ports = range(1, self.context.query_device().phys_port_cnt + 1)
        self.lids = {port: self.context.query_port(port).lid for port in self.ports}
        self.gids = {port: self.context.query_gid(port, 0) for port in self.ports}
        self.memory = mmap.mmap(-1, len(NOISE), flags=mmap.MAP_PRIVATE)
        self.memory[:] = NOISE
        self.base = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
        self.pds = [PD(self.context) for _ in range(2)]
        self.queues = [self.make_queue() for _ in range(2)]
        self.xrcd = None
        self.srqs: dict[int, SRQ] = {}
        self.keyed: dict[str, Keyed] = {}
        self.old_keys: dict[str, int] = {}
        self.spoilt: list[MR] = []
        self.links: dict[int, Link] = {}
        self.idle: dict[int, QP] = {}
        self.requests = 0
        self.touched: list[End] = []
        self.seen: dict[str, Any] = {}

    def make_queue(self) -> Queue:
        channel, descriptor = with_descriptor(lambda: CompChannel(self.context))
        return Queue(CQ(self.context, 255, None, channel), channel, descriptor)

    def ends(self) -> list[End]:
        return [end for link in self.links.values() for end in link.ends]

    def next_id(self, receive: bool = False) -> int:
        """Those of receives are odd, since a failed completion has no opcode."""
        self.requests += 2
        return self.requests + receive

    def perform(self, step: Callable[["Side"], Any]) -> None:
        self.touched = []
        result = attempt(step, self)
        self.seen = result if isinstance(result, dict) else {"result": result}

    def settle(self) -> None:
        """Waits for the work of the last step to end."""
        deadline = time.monotonic() + PATIENCE
        self.observe()
        while any(end.awaited and end.state in WORKING_STATES for end in self.touched):
            if time.monotonic() > deadline:
                self.seen["never completed"] = [end.awaited for end in self.touched]
                for end in self.touched:
                    end.awaited = None
                return
            time.sleep(0.005)
            if self.poll():
                self.observe()

    def observe(self) -> None:
        """Each query is a command, which the card takes after the doorbells before it."""
        self.poll()
        while True:
            for end in self.touched:
                found = end.qp.query(e.IBV_QP_STATE | e.IBV_QP_PATH_MIG_STATE | e.IBV_QP_PORT)[0]
                end.state = found.qp_state
                self.seen[f"{end.name} state"] = STATES[end.state]
                self.seen |= fields(found, "path_mig_state port_num", f"{end.name} ")
            if not self.poll():
                break
        while readable(self.events):
            event = self.context.get_async_event()
            event.ack()
            self.seen["events"] = sorted([*self.seen.get("events", []), EVENTS[event.event_type]])

    def poll(self) -> bool:
        """Completions keep their order within each work queue, and only there."""
        any_found = False
        for number, queue in enumerate(self.queues):
            found = queue.cq.poll(256)[1]
            for completion in found:
                end = next(end for end in self.ends() if end.qp.qp_num == completion.qp_num)
                if completion.wr_id == end.awaited:
                    end.awaited = None
                kind = "receives" if completion.wr_id % 2 else "sends"
                record = self.seen.setdefault(f"{end.name} {kind} on cq{number}", [])
                record.append(self.describe(completion, end))
            any_found |= bool(found)
            if queue.patience and readable(queue.descriptor, queue.patience if found else 0):
                queue.channel.get_cq_event(queue.cq)
                queue.patience = 0
                self.seen[f"cq{number} notified"] = True
        return any_found

    def describe(self, completion: WC, end: End) -> dict[str, Any]:
        """The fields that are valid, with names in place of numbers."""
        told = {"id": completion.wr_id, "status": STATUSES[completion.status]}
        if completion.status != e.IBV_WC_SUCCESS:
            return told | fields(completion, "vendor_err")
        told |= fields(completion, "opcode")
        if not completion.opcode & e.IBV_WC_RECV:
            fetches = e.IBV_WC_RDMA_READ, e.IBV_WC_COMP_SWAP, e.IBV_WC_FETCH_ADD
            length = " byte_len" if completion.opcode in fetches else ""
            return told | fields(completion, "wc_flags" + length)
        told |= fields(completion, "byte_len")
        if completion.wc_flags & e.IBV_WC_WITH_INV:  # libmlx4 leaves the other flags unset.
            keys = self.keyed.items()
            return told | {"invalidated": [n for n, k in keys if k.key == completion.imm_data]}
        immediate = " imm_data" if completion.wc_flags & e.IBV_WC_WITH_IMM else ""
        told |= fields(completion, "wc_flags" + immediate)
        if end.qp.qp_type == e.IBV_QPT_UD:
            told |= fields(completion, "sl dlid_path_bits pkey_index")
            told["from"] = [one.name for one in self.ends() if one.qp.qp_num == completion.src_qp]
            told["from port"] = [port for port in self.ports if self.lids[port] == completion.slid]
        return told

    def close(self) -> None:
        """Windows go before the regions that they hold."""
        keyed = sorted((k.owner for k in self.keyed.values()), key=lambda o: isinstance(o, MR))
        for thing in [*(end.qp for end in self.ends()), *self.idle.values(), *keyed, *self.spoilt]:
            with suppress(PyverbsRDMAError):
                thing.close()
        self.context.close()
