# SPDX-License-Identifier: GPL-2.0 OR MIT
"""A program that knows a right way to make each call, for tests to spoil."""

import struct
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from uverbs import ARENA, PAGE, Call, Device, Memory, Part, part, word
from uverbs import Command as C

RC, UC, UD, XRC_SEND, XRC_RECEIVE = 2, 3, 4, 9, 10
RESET, INIT, RTR, RTS, SQD, ERROR = 0, 1, 2, 3, 4, 6
LOCAL_WRITE, ALL_ACCESS = 1, 15
NONE = 0xFFFFFFFF
NOBODY = 65534
RING = 8 * PAGE
RECORD_PAGES = 4
SLOTS = 8

# The attributes that each transport must be given to reach INIT, RTR and RTS.
MASKS = {
    RC: (0x39, 0x129181, 0x12E01),
    UC: (0x39, 0x101181, 0x10001),
    UD: (0x71, 0x1, 0x10001),
    XRC_SEND: (0x39, 0x101181, 0x12E01),
    XRC_RECEIVE: (0x39, 0x129181, 0x10201),
}
# The kind of object that a command makes, and the word of its reply that has the card's number.
MAKES = {
    C.ALLOC_PD: ("pd", 1),
    C.REG_MR: ("mr", 1),
    C.ALLOC_MW: ("mw", 1),
    C.CREATE_CQ: ("cq", 2),
    C.EX_CREATE_CQ: ("cq", 4),
    C.CREATE_QP: ("qp", 1),
    C.EX_CREATE_QP: ("qp", 1),
    C.OPEN_QP: ("qp", 1),
    C.CREATE_SRQ: ("srq", 4),
    C.CREATE_XSRQ: ("srq", 4),
    C.OPEN_XRCD: ("xrcd", 0),
}
# The command that destroys each kind, and the size of its reply. Users come before what they use.
DESTROYS = {
    "mw": (C.DEALLOC_MW, 0),
    "qp": (C.DESTROY_QP, 4),
    "srq": (C.DESTROY_SRQ, 4),
    "cq": (C.DESTROY_CQ, 8),
    "mr": (C.DEREG_MR, 0),
    "xrcd": (C.CLOSE_XRCD, 0),
    "pd": (C.DEALLOC_PD, 0),
}
KINDS = {command: kind for kind, (command, _) in DESTROYS.items()}
# Where MODIFY_QP has these fields, after its two paths.
QP_HANDLE, QP_MASK, QP_STATE = 26, 27, 35


@dataclass
class Object:
    handle: int
    number: int
    transport: int = RC
    state: int = RESET
    pd: int = NONE
    address: int = 0
    has_receives: bool = False


def greeting() -> Call:
    return Call(C.GET_CONTEXT, part(""), 8)


class Program:
    def __init__(self, name: str, memory: Memory, random: Random) -> None:
        self.name, self.memory, self.random = name, memory, random
        self.family = name.rstrip("_0123456789")
        self.objects: dict[str, dict[int, Object]] = defaultdict(dict)
        self.device = Device(name, memory)
        try:
            self.device.send(greeting())
        except OSError:
            self.device.close()
            raise

    def send(self, call: Call) -> bytes:
        """Makes a call, and keeps track of what it does."""
        reply, values = self.device.send(call), call.core.values
        if call.command in MAKES:
            kind, index = MAKES[call.command]
            made = Object(word(reply), word(reply, index))
            if call.command in (C.CREATE_QP, C.EX_CREATE_QP):
                made.transport, made.has_receives = values[11], bool(values[6])
                made.address = self.ring_address(call.driver)
            elif call.command == C.REG_MR:
                made.address, made.pd = values[0], values[3]
            self.objects[kind][made.handle] = made
        elif call.command in KINDS:
            self.objects[KINDS[call.command]].pop(values[0], None)
        elif call.command == C.MODIFY_QP and values[QP_MASK] & 1:
            self.objects["qp"].get(values[QP_HANDLE], Object(0, 0)).state = values[QP_STATE]
        return reply

    def ring_address(self, driver: Part) -> int:
        named = driver.values[0] if driver.values else 0
        if self.family != "mthca":
            return named
        return next((mr.address for mr in self.objects["mr"].values() if mr.number == named), 0)

    def prepare_ring(self, qp: Object) -> None:
        """Does what a library does before a QP leaves the reset state."""
        ring = b"\xff" * RING
        if self.family == "mthca":
            ring = b""
            for stride in [64] * qp.has_receives + [128 if qp.transport == UD else 64]:
                links = (len(ring) + (slot + 1) % SLOTS * stride for slot in range(SLOTS))
                ring += b"".join([struct.pack(f">II{stride - 8}x", link, 3) for link in links])
        self.memory.write(qp.address, ring)

    def make(self, call: Call) -> Object:
        return self.objects[MAKES[call.command][0]][word(self.send(call))]

    def any(self, kind: str) -> Object:
        return self.random.choice([*self.objects[kind].values()] or [Object(NONE, NONE)])

    def handle(self, kind: str) -> int:
        return self.any(kind).handle

    def ring(self) -> int:
        return self.memory.arena + RING * self.random.randrange(1, ARENA // RING)

    def records(self) -> tuple[list[int], list[int]]:
        """The pages and the indices of two doorbell records: a low one and a high one."""
        half = RECORD_PAGES * PAGE // 16
        indices = [start + self.random.randrange(half) for start in (0, half)]
        return [self.memory.arena + index * 8 // PAGE * PAGE for index in indices], indices

    def queue(self, kind: str, region: Object) -> Part:
        """The driver's part of the request for a CQ, a QP or an SRQ. Arbel's is in `region`."""
        pages, indices = self.records()
        if self.family == "mlx":
            queue = part("PP", self.ring(), self.memory.arena + 8 * indices[0])
            return queue + part("BBBBI", 6, 7) if kind == "qp" else queue
        if self.family != "mthca":
            return Part()
        key, pd = region.number, self.objects["pd"].get(region.pd, Object(NONE, NONE))
        if kind == "srq":
            return part("IIP", key, indices[1], pages[1])
        return part("IIPPII", key, pd.number * (kind == "cq"), *pages, *indices)

    def calls(self) -> list[Callable[[], Call]]:
        """All that the device has, each as often as it deserves."""
        calls = [self.query, self.alloc_pd, self.query_qp] + [self.reg_mr, self.create_cq] * 2
        calls += [self.create_qp] * 3 + [self.modify_qp] * 6 + [self.destroy] * 4
        if self.family == "amso":
            return calls + [self.post_send, self.post_recv] * 3 + [self.poll_cq, self.arm_cq]
        calls += [self.resize_cq, self.create_srq, self.use_srq, self.multicast]
        if self.family == "mlx":
            calls += [self.rereg_mr, self.alloc_mw, self.moderate_cq, self.xrc]
        return calls

    def query(self) -> Call:
        device, port = Call(C.QUERY_DEVICE, part(""), 176), Call(C.QUERY_PORT, part("B" * 8, 1), 40)
        return self.random.choice([device, port, Call(C.EX_QUERY_DEVICE, part("II"), 304)])

    def alloc_pd(self) -> Call:
        return Call(C.ALLOC_PD, part(""), 4)

    def destroy(self, kind: str = "", handle: int | None = None) -> Call:
        kind = kind or self.random.choice(
            [each for each in DESTROYS if self.objects[each]] or ["pd"]
        )
        command, reply = DESTROYS[kind]
        handle = self.handle(kind) if handle is None else handle
        return Call(command, part("II" if reply else "I", handle), reply, room=0)

    def region(self) -> Part:
        start = self.ring()
        # Arbel finds a ring at address 0 of its region.
        known_as = 0 if self.family == "mthca" else start
        return part("PQQII", start, RING - PAGE, known_as, self.handle("pd"), ALL_ACCESS)

    def reg_mr(self) -> Call:
        return Call(C.REG_MR, self.region(), 12, part("II" * (self.family == "mthca")))

    def rereg_mr(self) -> Call:
        what = part("II", self.handle("mr"), self.random.randrange(1, 8))
        return Call(C.REREG_MR, what + self.region(), 8)

    def alloc_mw(self) -> Call:
        return Call(C.ALLOC_MW, part("IBBBB", self.handle("pd"), self.random.choice([1, 2])), 8)

    def create_cq(self) -> Call:
        queue = self.queue("cq", self.any("mr"))
        if self.random.random() < 0.5:
            return Call(C.EX_CREATE_CQ, part("QIIIIII", 0, 63, 0, NONE), 16, queue)
        return Call(C.CREATE_CQ, part("QIIII", 0, 63, 0, NONE), 8, queue)

    def resize_cq(self) -> Call:
        ring = part("P", self.ring()) if self.family == "mlx" else part("II", self.any("mr").number)
        entries = self.random.choice([31, 127])
        return Call(C.RESIZE_CQ, part("II", self.handle("cq"), entries), 8, ring)

    def moderate_cq(self) -> Call:
        return Call(C.EX_MODIFY_CQ, part("IIHHI", self.handle("cq"), 1, 4, 10))

    def poll_cq(self) -> Call:
        return Call(C.POLL_CQ, part("II", self.handle("cq"), 4), 8, room=PAGE - 8)

    def arm_cq(self) -> Call:
        return Call(C.REQ_NOTIFY_CQ, part("II", self.handle("cq")))

    def create_srq(self) -> Call:
        region = self.any("mr")
        return Call(C.CREATE_SRQ, part("QIIII", 0, region.pd, 15, 2), 16, self.queue("srq", region))

    def use_srq(self) -> Call:
        limit = Call(C.MODIFY_SRQ, part("IIII", self.handle("srq"), 2, 0, 4))
        return self.random.choice([limit, Call(C.QUERY_SRQ, part("II", self.handle("srq")), 16)])

    def xrc(self) -> Call:
        pd, xrcd, cq = map(self.handle, ["pd", "xrcd", "cq"])
        srq = part("QIIIIIIII", 0, 1, pd, 15, 2, 0, 0, xrcd, cq)
        calls = [
            Call(C.OPEN_XRCD, part("II", NONE, 0o100), 4),
            Call(C.CREATE_XSRQ, srq, 16, self.queue("srq", self.any("mr"))),
            self.open_qp(self.any("qp").number),
        ]
        return self.random.choice(calls)

    def open_qp(self, number: int) -> Call:
        return Call(C.OPEN_QP, part("QII" + "B" * 8, 0, self.handle("xrcd"), number, 10), 32)

    def create_qp(self, transport: int = 0) -> Call:
        transports = {"mlx": [*MASKS], "mthca": [RC, UC, UD]}.get(self.family, [RC])
        transport = transport or self.random.choice(transports)
        shares = bool(self.objects["srq"]) and self.random.random() < 0.3
        receives = 0 if shares or transport in (XRC_SEND, XRC_RECEIVE) else SLOTS
        region = self.any("mr")
        owner = self.handle("xrcd") if transport == XRC_RECEIVE else region.pd
        handles = owner, self.handle("cq"), self.handle("cq"), self.handle("srq") * shares
        core = part("QIIIIIIIIIBBBB", 0, *handles, SLOTS, receives, 2, 2, 0, 0, transport, shares)
        if self.random.random() < 0.5:
            return Call(C.EX_CREATE_QP, core + part("IIII"), 40, self.queue("qp", region))
        return Call(C.CREATE_QP, core, 32, self.queue("qp", region))

    def query_qp(self) -> Call:
        return Call(C.QUERY_QP, part("II", self.handle("qp"), 0x1FFFFF), 128)

    def modify_qp(self) -> Call:
        """Mostly takes a QP one step further, and otherwise out of service."""
        qp, random = self.any("qp"), self.random
        if qp.state < RTS and random.random() < 0.9:
            state, mask = qp.state + 1, MASKS.get(qp.transport, MASKS[RC])[qp.state]
        else:
            state, mask = random.choice([RESET, RESET, ERROR, SQD, RTS]), 1
        if qp.state == RESET:
            self.prepare_ring(qp)
        if self.family == "amso":
            mask &= 0x29
        elif state >= RTR and qp.transport != UD and random.random() < 0.2:
            mask |= 0x4000  # An alternate path.
        path = part("QQIHHBBBBBBBB", 0, 0, 0, 1, 0, 0, 1, 0, 0, 0, 0, 0, 1)
        numbers = part("IIIIIIIHH", qp.handle, mask, 0x1234, 0, 0, 0xFFFFF0, 14)
        small = part("B" * 16, state, qp.state, 3, 0, 0, 1, 1, 12, 1, 14, 7, 7, 1, 14)
        return Call(C.MODIFY_QP, path + path + numbers + small)

    def multicast(self) -> Call:
        command = self.random.choice([C.ATTACH_MCAST, C.DETACH_MCAST])
        return self.membership(command, self.handle("qp"), self.random.randrange(3))

    def membership(self, command: C, qp: int, group: int) -> Call:
        return Call(command, part("QQIHH", 0x12FF, group, qp, 0xC001))

    def segments(self) -> Part:
        return part("PIIPII", *[self.ring(), 64, self.any("mr").number] * 2)

    def post_send(self) -> Call:
        opcode = self.random.choice([0, 2, 4, 9])
        request = part("QIIIIQIIQQ", 0, 2, opcode, 2, 0, self.ring(), self.any("mr").number)
        core = part("IIII", self.handle("qp"), 1, 2, 56) + request + self.segments()
        return Call(C.POST_SEND, core, 4, room=0)

    def post_recv(self) -> Call:
        core = part("IIIIQII", self.handle("qp"), 1, 2, 16, 0, 2) + self.segments()
        return Call(C.POST_RECV, core, 4, room=0)

    def furnish(self) -> None:
        """Makes what most calls need."""
        for call in self.alloc_pd, self.reg_mr, self.create_cq:
            self.send(call())
        self.send(self.create_qp(RC))
