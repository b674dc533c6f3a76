# SPDX-License-Identifier: GPL-2.0 OR MIT
"""A client of subnet administration."""

import struct
from enum import IntEnum

import umad
from umad import GET, SET

CLASS, VERSION, DATA = 0x03, 2, 56
GET_TABLE, DELETE = 0x12, 0x15
GREATER, LESS, EXACTLY, BEST = 0x00, 0x40, 0x80, 0xC0
FULL_MEMBER, SEND_ONLY = 1, 4
PATIENCE = 20  # Seconds.

type Value = int | bytes


class Status(IntEnum):
    OK = 0
    UNSUPPORTED = 0x000C
    NO_RESOURCES = 0x0100
    INVALID = 0x0200
    NO_RECORDS = 0x0300
    TOO_MANY_RECORDS = 0x0400
    INVALID_GID = 0x0500
    TOO_FEW_COMPONENTS = 0x0600
    DENIED = 0x0700


class Kind:
    """A kind of record. Each field is its offset, its size and its bits of the component mask."""

    def __init__(self, attribute: int, **fields: tuple[int, int, int]) -> None:
        self.attribute, self.fields = attribute, fields

    def request(self, method: int, key: int = 0, **values: Value) -> bytes:
        data, mask = bytearray(umad.SIZE - DATA), 0
        for name, value in values.items():
            offset, size, bits = self.fields[name]
            data[offset : offset + size] = value.to_bytes(size) if isinstance(value, int) else value
            mask |= bits
        common = umad.header(CLASS, VERSION, method, self.attribute)
        return common + struct.pack(">12xQ4xQ", key, mask) + data

    def parse(self, data: bytes) -> dict[str, Value]:
        """GIDs stay bytes, and shorter fields become numbers."""
        fields = {name: data[at : at + size] for name, (at, size, _) in self.fields.items()}
        return {name: raw if len(raw) > 8 else int.from_bytes(raw) for name, raw in fields.items()}


CLASS_PORT_INFO = Kind(0x01, capabilities=(2, 2, 0))
NOTICE = Kind(0x02, number=(4, 2, 0), issuer=(6, 2, 0), subject=(16, 16, 0))
INFORM_INFO = Kind(
    0x03,
    first_lid=(16, 2, 0),
    generic=(22, 1, 0),
    subscribe=(23, 1, 0),
    kind=(24, 2, 0),
    number=(26, 2, 0),
    producer=(33, 3, 0),
)
NODE = Kind(0x11, lid=(0, 2, 1), node_type=(6, 1, 1 << 4), port_guid=(24, 8, 1 << 8))
PORT = Kind(0x12, lid=(0, 2, 1), m_key=(4, 8, 1 << 3))
MANAGER = Kind(0x18, lid=(0, 2, 1), sm_key=(12, 8, 1 << 3))
LINK = Kind(0x20, lid=(0, 2, 1), from_port=(2, 1, 2), to_port=(3, 1, 4), to_lid=(4, 2, 8))
PKEY_TABLE = Kind(0x33, lid=(0, 2, 1), first=(8, 2, 0))
PATH = Kind(
    0x35,
    dgid=(8, 16, 1 << 2),
    sgid=(24, 16, 1 << 3),
    dlid=(40, 2, 1 << 4),
    slid=(42, 2, 1 << 5),
    most_paths=(49, 1, 1 << 12),
    pkey=(50, 2, 1 << 13),
    sl=(53, 1, 1 << 15),
    mtu=(54, 1, 3 << 16),
    rate=(55, 1, 3 << 18),
)
MEMBER = Kind(
    0x38,
    mgid=(0, 16, 1),
    port_gid=(16, 16, 2),
    qkey=(32, 4, 1 << 2),
    mlid=(36, 2, 1 << 3),
    mtu=(38, 1, 3 << 4),
    traffic_class=(39, 1, 1 << 6),
    pkey=(40, 2, 1 << 7),
    sl_and_flow=(44, 3, 3 << 12),
    scope_and_state=(48, 1, 1 << 16),
)
SUBSCRIPTION = Kind(0xF3, subscriber=(0, 16, 1), number=(50, 2, 1 << 10))

# What a join must add if it is to create the group.
NEW_GROUP: dict[str, Value] = {"qkey": 77, "pkey": 0xFFFF, "traffic_class": 0, "sl_and_flow": 0}
ANY_TRAP: dict[str, Value] = {
    "first_lid": 0xFFFF,
    "generic": 1,
    "kind": 0xFFFF,
    "producer": 0xFFFFFF,
}


def broadcast_gid(pkey: int) -> bytes:
    return bytes.fromhex(f"ff12401b{pkey | 0x8000:04x}000000000000ffffffff")


def group_gid(number: int) -> bytes:
    return b"\xff\x12\x7e\x57" + number.to_bytes(12)


class Refused(Exception):
    pass


class Client:
    def __init__(self, port: umad.Port, key: int = 0, seconds: float = PATIENCE) -> None:
        self.port, self.key, self.seconds = port, key, seconds
        self.agent = umad.Agent(port, 1, rmpp=True)

    def call(self, method: int, kind: Kind, /, **values: Value) -> list[dict[str, Value]]:
        request = kind.request(method, self.key, **values)
        self.agent.send([self.agent.packet(self.port.sm_lid, request, int(self.seconds * 1000))])
        mad = self.agent.receive(self.seconds + PATIENCE)
        if status := int.from_bytes(mad[4:6]):
            raise Refused(Status(status))
        assert not any(mad[36:44]), "the response has a key"
        if method != GET_TABLE:
            return [kind.parse(mad[DATA:])]
        size = 8 * int.from_bytes(mad[44:46]) or umad.SIZE
        return [kind.parse(mad[start : start + size]) for start in range(DATA, len(mad), size)]

    def status(self, method: int, kind: Kind, /, **values: Value) -> Status:
        try:
            self.call(method, kind, **values)
        except Refused as refusal:
            return Status(refusal.args[0])
        return Status.OK

    def get(self, kind: Kind, /, **values: Value) -> dict[str, Value]:
        return self.call(GET, kind, **values)[0]

    def table(self, kind: Kind, /, **values: Value) -> list[dict[str, Value]]:
        return self.call(GET_TABLE, kind, **values)

    def membership(self, mgid: Value, state: int = FULL_MEMBER) -> dict[str, Value]:
        return {"mgid": mgid, "port_gid": self.port.gid, "scope_and_state": state}

    def join(self, mgid: bytes, state: int = FULL_MEMBER, /, **more: Value) -> dict[str, Value]:
        return self.call(SET, MEMBER, **self.membership(mgid, state), **more)[0]

    def leave(self, mgid: Value, state: int = FULL_MEMBER) -> None:
        self.call(DELETE, MEMBER, **self.membership(mgid, state))

    def subscribe(self, number: int, wanted: bool = True) -> None:
        self.call(SET, INFORM_INFO, number=number, subscribe=wanted, **ANY_TRAP)


def unaccounted(status: dict[str, int]) -> int:
    """The requests that ib_fabric has received, and neither answered nor dropped yet."""
    ends = ["answered", "refused", "malformed", "bad_keys", "overflows", "unsent"]
    return status["sa_received"] - sum(status[f"sa_{end}"] for end in ends)
