# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Draws the steps of a script from a seed. Most are valid, so that the flaws meet live objects."""

import mmap
from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any

import pyverbs.enums as e
from endpoint import ACCESS, QKEY

from . import memory, objects, states, traffic
from .side import AREA, AREAS
from .states import RC, UC, UD, XRC_RECV, XRC_SEND

Step = partial[Any]
SENDS = [e.IBV_WR_SEND, e.IBV_WR_SEND_WITH_IMM]
WRITES = [e.IBV_WR_RDMA_WRITE, e.IBV_WR_RDMA_WRITE_WITH_IMM]
FETCHES = [e.IBV_WR_RDMA_READ, e.IBV_WR_RDMA_READ, *traffic.ATOMICS]
OPCODES = {UD: SENDS, UC: SENDS + WRITES, RC: SENDS + WRITES + FETCHES}
OPCODES[XRC_SEND] = OPCODES[RC]
CONSUMERS = [*SENDS, e.IBV_WR_RDMA_WRITE_WITH_IMM, e.IBV_WR_SEND_WITH_INV]
SIZES = 0, 1, 2, 3, 7, 8, 15, 16, 63, 64, 100, 255, 256, 1000
ENTRIES = 0, 1, 1, 2, 3, 4, 7, 8, 15, 16, 27, 28, 29, 30, 31, 32, 33, 59, 63, 64


class Script:
    """`extended` adds what only ConnectX has. `most_entries` is the C driver's longest list."""

    def __init__(self, seed: int, length: int, extended: bool, most_entries: int) -> None:
        self.random, self.extended = Random(seed), extended
        self.cap = {"most_entries": most_entries}
        # On Arbel, our driver takes larger WQEs than ib_mthca, so nothing between is asked for.
        self.entries = [n for n in ENTRIES if extended or not most_entries < n < 64]
        self.inline = 0, 0, 1, 28, 64, 200, 400, 1024, *[900] * extended
        self.steps: list[Step] = []
        self.kinds: dict[int, int] = {}
        self.add(objects.query_device, **self.cap)
        for number in range(4):
            self.register(number)
        for slot in range(2 + extended):
            self.add(traffic.create_srq, slot=slot, size=self.pick(4, 7, 30))
        for slot in range(2):
            self.create_link(slot)
            self.create_idle(slot)
        themes = {self.transfer: 10, self.disturb: 3, self.walk: 4, self.probe: 3, self.remap: 1}
        themes[self.use_window] = 2 * extended
        while len(self.steps) < length:
            self.random.choices(list(themes), list(themes.values()))[0]()

    def add(self, step: Callable[..., Any], **arguments: Any) -> None:
        self.steps.append(partial(step, **arguments))

    def pick(self, *choices: Any) -> Any:
        return self.random.choice(choices)

    def chance(self, percent: int) -> bool:
        return self.random.randrange(100) < percent

    def mostly(self, usual: Any, *others: Any, percent: int = 92) -> Any:
        return usual if self.chance(percent) else self.pick(*others)

    def bits(self, count: int) -> int:
        return self.random.getrandbits(count)

    def probe(self) -> None:
        def size() -> int:
            return self.mostly(self.pick(*SIZES), 16351, 16383, 16385, 65536, 1 << 23, percent=97)

        def entries() -> int:
            return self.mostly(self.pick(1, 2, 3), *self.entries, percent=40)

        match self.random.randrange(12):
            case 0:
                self.add(objects.query_port, port=self.pick(0, 1, 1, 2, 3))
                index = self.pick(0, 1, 31, 32, 63, 64, 127, 128)
                self.add(objects.query_tables, port=self.pick(1, 2, 3), index=index)
            case 1 | 2:
                self.add(objects.try_cq, size=size(), vector=self.mostly(0, 999), new_size=size())
            case 3:
                wanted = self.pick(0, e.IBV_WC_EX_WITH_COMPLETION_TIMESTAMP, self.bits(8))
                self.add(objects.try_extended_cq, wc_flags=wanted, flags=self.pick(0, 0, 1, 2))
            case 4 | 5:
                limit, mask = self.pick(*SIZES), self.mostly(e.IBV_SRQ_LIMIT, 0, 1, 3, percent=70)
                asked = dict(size=size(), entries=entries(), limit=limit, mask=mask)
                self.add(objects.try_srq, **asked, **self.cap)
            case 6 | 7:
                protection = self.pick(0, mmap.PROT_READ, mmap.PROT_READ | mmap.PROT_WRITE)
                # mlx4 refuses read-only memory that spans mappings, and ours does not.
                start = 16384 if protection == mmap.PROT_READ else self.pick(0, 12288)
                length = self.mostly(self.pick(1, 4096, 8193, 12000), 0, 1 << 46, (1 << 64) - 1)
                skew = self.pick(0, 1, 4095)
                if self.extended and not length:  # Within a page, ours and ib_mthca take that.
                    skew = 0
                self.add(
                    objects.try_region,
                    start=start + skew,
                    length=length,
                    access=self.mostly(self.bits(5), 0x21, 0x41, 0x101, 1 << 20 | 1, percent=80),
                    protection=protection,
                )
            case _:
                inline = self.pick(*self.inline)
                self.add(
                    objects.try_qp,
                    kind=self.mostly(self.pick(RC, UC, UD), 1, 5, XRC_SEND),
                    capacities=(size(), size(), entries(), entries(), inline),
                    shared=self.chance(20),
                    flags=self.mostly(0, e.IBV_QP_CREATE_BLOCK_SELF_MCAST_LB, 1 << 8, percent=85),
                    **self.cap,
                )

    def create_idle(self, slot: int) -> None:
        kind = self.pick(RC, RC, UC, UD, *[XRC_SEND, XRC_RECV] * self.extended)
        self.add(states.create_idle, slot=slot, kind=kind)

    def path(self, port: int) -> dict[str, Any]:
        route = {
            "dgid": f"fe80:0000:0000:0000:0002:c903:0000:{self.bits(16):04x}",
            "flow_label": self.bits(20),
            "sgid_index": self.mostly(0, 1, 200),
            "hop_limit": self.bits(8),
            "traffic_class": self.bits(8),
        }
        return {
            "dlid": 1 + self.bits(15),
            "sl": self.bits(4),
            "src_path_bits": self.bits(7),
            "static_rate": self.pick(0, self.random.randrange(2, 19)),
            "port_num": port,
            "route": self.pick(None, route),
        }

    def walk(self) -> None:
        """No value is wider than its field: the C drivers let those spill into the next."""
        slot = self.bits(1)
        if self.chance(10):
            self.create_idle(slot)
        port, other_port = (self.mostly(self.pick(1, 1, 2), 0, 3, percent=96) for _ in range(2))
        for _ in range(self.pick(1, 2, 3)):
            self.add(
                states.modify,
                slot=slot,
                to=self.mostly(self.pick("onward", "onward", "same"), *states.ONWARD, "SQE"),
                options=self.bits(21),
                flip=self.mostly(0, 1 << self.random.randrange(21)),
                path_mtu=self.mostly(self.pick(1, 2, 3, 4), 0, 5, 6),
                path_mig_state=self.pick(0, 1, 2),
                qkey=self.bits(31),
                rq_psn=self.bits(24),
                sq_psn=self.bits(24),
                dest_qp_num=self.bits(24),
                qp_access_flags=self.bits(4),
                ah_attr=self.path(port),
                alt_ah_attr=self.path(other_port),
                pkey_index=self.mostly(self.pick(0, 1, 63), 64, 127, 128),
                alt_pkey_index=self.mostly(self.pick(0, 1, 63), 64, 127, 128),
                en_sqd_async_notify=self.bits(1),
                max_rd_atomic=self.mostly(self.pick(0, 1, 2, 3, 4), 16, 128, 129),
                max_dest_rd_atomic=self.mostly(self.pick(0, 1, 2, 3, 4), 5, 16, 17),
                min_rnr_timer=self.bits(5),
                port_num=port,
                alt_port_num=other_port,
                timeout=self.bits(5),
                alt_timeout=self.bits(5),
                retry_cnt=self.bits(3),
                rnr_retry=self.bits(3),
            )

    def extent(self, area: int) -> dict[str, int]:
        skew = self.pick(8, 2048, 4088, 4096)
        return {"start": area * AREA + skew, "length": self.pick(9000, 16384)}

    def register(self, number: int) -> None:
        """The first two regions serve for valid requests, and the others have any rights."""
        access, pd = ACCESS | e.IBV_ACCESS_MW_BIND * self.extended, 0
        if number >= 2:
            access, pd = self.pick(self.bits(5) | 1, 0, 4), self.mostly(0, 1, percent=70)
        self.add(memory.register, name=f"mr{number}", pd=pd, access=access, **self.extent(number))

    def remap(self) -> None:
        number = self.bits(2)
        if self.extended and self.chance(60):
            self.add(
                memory.reregister,
                name=f"mr{number}",
                flags=self.pick(1, 2, 3, 4, 5, 6, 7),
                pd=self.mostly(0, 1, percent=80),
                access=self.pick(ACCESS, ACCESS | e.IBV_ACCESS_MW_BIND, self.bits(5)),
                **self.extent(self.pick(number, AREAS - 1)),
            )
        elif self.chance(30):
            self.add(memory.release, name=f"mr{number}")
        else:
            self.register(number)
        self.transfer(target=f"mr{number}")
        if number < 2:
            self.register(number)

    def create_link(self, slot: int) -> None:
        kind = self.kinds[slot] = self.pick(RC, RC, RC, UC, UD, *[XRC_SEND] * self.extended)
        number = self.pick(0, 0xFFFFFE, self.bits(24))
        self.add(
            traffic.create_link,
            slot=slot,
            kind=kind,
            pd=self.mostly(0, 1, percent=97),
            cqs=(self.bits(1), self.bits(1)),
            srq=self.pick(None, None, 0, 1) if kind != UC else None,
            capacities=(self.pick(4, 16), self.pick(4, 16), 3, 3, self.pick(0, 64, 200)),
            signal_all=self.chance(30),
            across=self.chance(50),
            sl=self.pick(0, 0, 3),
            routed=self.chance(30),
            attributes={
                "path_mtu": self.pick(1, 2, 3, 4),
                "qp_access_flags": self.mostly(ACCESS, self.bits(4), percent=85),
                "sq_psn": number,
                "rq_psn": number,
                "max_rd_atomic": self.mostly(self.pick(1, 4), 0),
                "max_dest_rd_atomic": self.mostly(4, 0),
                "rnr_retry": self.bits(1),
            },
        )
        self.add(traffic.connect, slot=slot)

    def piece(self, name: str, length: int, percent: int = 97) -> traffic.Piece:
        name = self.mostly(name, "mr2", "mr3", percent=percent)
        flaws = "key", "stale", "before", "beyond", "odd"
        flaw = self.mostly(self.pick("", "", "", "last"), *flaws, percent=percent)
        return name, self.bits(14), length, flaw

    def pieces(self, name: str, length: int) -> list[traffic.Piece]:
        count = self.mostly(self.pick(1, 1, 2, 3), 40, percent=99)
        cuts = sorted({0, length, *(self.random.randint(0, length) for _ in range(count - 1))})
        return [self.piece(name, end - start) for start, end in zip(cuts, cuts[1:])]

    def request(self, kind: int, target: str) -> dict[str, Any]:
        opcode = self.mostly(self.pick(*OPCODES[kind]), *OPCODES[RC], percent=98)
        length = self.pick(
            0, 1, 8, 60, 255, 256, 257, 1024, 2048, self.bits(11 if kind == UD else 13)
        )
        length = min(length, 512) if target.startswith("mw") else length
        local = self.pieces("mr0", length)
        if opcode in traffic.ATOMICS:
            length, local = 8, [self.piece("mr0", 8)]
        flags = self.bits(3)  # Fenced, signalled and solicited.
        if opcode not in FETCHES and length < 300 and self.chance(30):
            flags |= e.IBV_SEND_INLINE
        remote = self.piece(target, length, percent=88)
        return dict(opcode=opcode, flags=flags, local=local, remote=remote, value=self.bits(64))

    def post(self, slot: int, end: int, requests: list[dict[str, Any]]) -> None:
        """Posts sends, and mostly the receives that they need."""
        header = 40 if self.kinds[slot] == UD else 0
        lengths = [header + r["remote"][2] for r in requests if r["opcode"] in CONSUMERS]
        lengths = [self.mostly(n + self.pick(0, 100), n // 2, max(n - 1, 0)) for n in lengths]
        lengths += [8000] * self.mostly(0, 1, 5)
        if lengths and self.chance(94):
            lists = [self.pieces("mr1", length) for length in lengths]
            self.add(traffic.receive, slot=slot, end=1 - end, requests=lists)
        if self.chance(15):
            self.add(traffic.arm, cq=self.bits(1), solicited=self.chance(30))
        extras = self.mostly({}, {"qkey": QKEY + 1}, {"size": self.pick(100, 255, 600)}, percent=85)
        self.add(traffic.send, slot=slot, end=end, requests=requests, **extras)

    def sender(self, slot: int) -> int:
        return 0 if self.kinds[slot] == XRC_SEND else self.pick(0, 0, 1)

    def transfer(
        self, slot: int | None = None, end: int | None = None, target: str = "mr1"
    ) -> None:
        if slot is None:
            slot = self.bits(1)
            if self.chance(90):
                self.add(traffic.connect, slot=slot)
        count = self.mostly(self.pick(1, 1, 2, 3), 6, percent=97)
        requests = [self.request(self.kinds[slot], target) for _ in range(count)]
        self.post(slot, self.sender(slot) if end is None else end, requests)

    def disturb(self) -> None:
        """Changes a link, and then uses it."""
        slot = self.bits(1)
        end = self.sender(slot)
        self.add(traffic.connect, slot=slot)
        match self.random.randrange(10):
            case 0:
                self.add(traffic.move, slot=slot, end=self.bits(1), to="ERR")
            case 1 | 2:
                self.add(traffic.move, slot=slot, end=end, to="SQD")
                self.transfer(slot, end)
                self.add(traffic.move, slot=slot, end=end, to=self.pick("RTS", "RTS", "ERR"))
            case 3:
                self.add(traffic.connect, slot=slot, until=self.pick("init", "rtr", "rtr"))
            case 4:
                self.add(traffic.set_rights, slot=slot, end=1 - end, access=self.bits(4))
            case 5:
                self.add(traffic.load_alternate, slot=slot)
                self.transfer(slot, end)
                self.add(traffic.migrate, slot=slot, end=end)
            case 6:
                for number in range(2 + self.extended):
                    self.add(traffic.limit_srq, slot=number, limit=self.pick(1, 2, 3, 40))
            case _:
                self.create_link(slot)
        self.transfer(slot)
        if self.chance(30):  # This revives a send queue that has failed alone.
            self.add(traffic.move, slot=slot, end=end, to="RTS")

    def use_window(self) -> None:
        slot, kind = self.bits(1), self.pick(e.IBV_MW_TYPE_1, e.IBV_MW_TYPE_2)
        name = f"mw{kind}"
        self.add(traffic.connect, slot=slot)
        if self.chance(80):
            self.add(memory.allocate_window, name=name, pd=self.mostly(0, 1), kind=kind)
        to = self.piece("mr1", self.mostly(self.pick(512, 5000), 0, 8), percent=92)
        access = self.mostly(ACCESS & ~1, self.bits(4) & ~1, percent=70)
        self.add(traffic.bind, slot=slot, end=self.mostly(1, 0), name=name, to=to, access=access)
        self.transfer(slot, 0, name)
        if self.chance(50):
            opcode = self.pick(*traffic.INVALIDATIONS)
            remote = self.piece(name, 0, percent=85)
            request = dict(opcode=opcode, flags=0, local=[], remote=remote)
            self.post(slot, int(opcode == e.IBV_WR_LOCAL_INV), [request])
            self.transfer(slot, 0, name)
        if self.chance(50):
            self.add(memory.release, name=self.mostly(name, "mr1", percent=80))
