# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Sends seeded malformed MADs from the far adapter to the ib_fabric manager on the near one.

The manager must count all COUNT of them, and serve afterwards. One in sixteen more are of
kinds that the kernel's MAD layer rejects first, such as bad RMPP; the port's counter shows those.
"""

import argparse
import json
import struct
import subprocess
import time
from random import Random

import sa
import umad
from umad import GET, RESPONSE, SET, TRAP

LID_ROUTED, DIRECTED, PERMISSIVE = 0x01, 0x81, 0xFFFF
NOTICE, SM_INFO = 0x02, 0x20
SA_METHODS = [GET, SET, sa.DELETE, 0x13, 0x14]
SA_ATTRIBUTES = [0x01, 0x03, 0x11, 0x12, 0x14, 0x15, 0x18, 0x20, 0x33, 0x35, 0x38, 0xF3]
TRAPS = [64, 65, 128, 129, 130, 131, 144, 145, 256, 257, 258, 259]
SMP_COUNTERS = ["traps", "sm_info_requests", "dropped_mads"]
RMPP_FLAGS, RMPP_ACTIVE, RMPP_DATA = 26, 1, 1
# Less than the receive queue holds, so that nothing is lost for want of a buffer.
BATCH = 128


class Generator:
    def __init__(self, seed: int, near: umad.Port, far: umad.Port) -> None:
        self.random = Random(seed)
        self.lid = near.lid
        hops = json.loads(subprocess.check_output(["simctl", "path", "1", "0"]))
        self.route = bytes(hop["port"] for hop in hops)
        member: dict[str, sa.Value] = {"port_gid": far.gid, "scope_and_state": sa.FULL_MEMBER}
        self.samples = [
            sa.PATH.request(GET, sgid=far.gid, dgid=near.gid, mtu=sa.LESS | 5, rate=sa.GREATER | 2),
            sa.PATH.request(sa.GET_TABLE, slid=far.lid, dlid=near.lid, pkey=0xFFFF),
            sa.PATH.request(GET, slid=far.lid, dlid=0xC000),
            sa.MEMBER.request(SET, 0, mgid=sa.group_gid(9), **member, **sa.NEW_GROUP),
            sa.MEMBER.request(sa.DELETE, 0, mgid=sa.group_gid(9), **member),
            sa.MEMBER.request(sa.GET_TABLE, 1, mlid=0xC000, port_gid=far.gid),
            sa.INFORM_INFO.request(SET, 0, number=0xFFFF, subscribe=1, **sa.ANY_TRAP),
            sa.NODE.request(GET, lid=near.lid),
            sa.PORT.request(sa.GET_TABLE, lid=near.lid),
            sa.LINK.request(GET, to_lid=near.lid),
            sa.PKEY_TABLE.request(GET, 1, lid=near.lid),
        ]

    def pick(self, usual: list[int], bits: int) -> int:
        if self.random.getrandbits(3):
            return self.random.choice(usual)
        return self.random.getrandbits(bits)

    def noise(self, start: bytes) -> bytes:
        return start + self.random.randbytes(umad.SIZE - len(start))

    def sa_header(self, method: int, version: int = sa.VERSION, status: int = 0) -> bytes:
        attribute, modifier = self.pick(SA_ATTRIBUTES, 16), self.pick([0], 32)
        return umad.header(sa.CLASS, version, method, attribute, modifier, status)

    def damaged_request(self) -> bytes:
        """A good request with some bytes of its mask and record changed."""
        mad = bytearray(self.random.choice(self.samples))
        for _ in range(self.random.randint(1, 4)):
            mad[self.random.randrange(53, 116)] ^= self.pick([0x01, 0x40, 0x80, 0xFF], 8) or 1
        return bytes(mad)

    def random_request(self) -> bytes:
        method = self.random.choice([*SA_METHODS, sa.GET_TABLE])
        return self.noise(self.sa_header(method) + bytes(19) + bytes([self.random.getrandbits(1)]))

    def bad_header(self) -> bytes:
        """With a status, a wrong key or any RMPP header."""
        return self.noise(self.sa_header(self.random.choice(SA_METHODS), status=self.pick([0], 16)))

    def segment(self) -> bytes:
        """RMPP headers that are nearly right, on a request that should have none."""
        return self.rmpp(self.random.choice(SA_METHODS), self.pick([1, 2, 3, 4], 8))

    def rmpp(self, method: int, kind: int) -> bytes:
        version, flags = self.pick([1], 8), self.pick([1, 3, 5, 7], 8) | RMPP_ACTIVE
        numbers = self.pick([0, 1, 2], 32), self.pick([0, 1, 220], 32)
        fields = struct.pack(">4BII", version, kind, flags, self.pick([0], 8), *numbers)
        return self.noise(self.sa_header(method) + fields)

    def smp(self, method: int, attribute: int, data: bytes) -> bytes:
        modifier = self.pick([0, 1, 2, 3, 4, 5], 32)
        if method == TRAP or self.random.getrandbits(1):
            start = umad.header(LID_ROUTED, 1, method, attribute, modifier, self.pick([0], 16))
            return self.noise(start + self.random.randbytes(40) + data)
        start = umad.header(DIRECTED, 1, method, attribute, modifier)
        start = start[:7] + bytes([len(self.route)]) + start[8:]
        return start + struct.pack(">8xHH28x64sx63s", PERMISSIVE, PERMISSIVE, data, self.route)

    def trap(self) -> bytes:
        kind, number = self.pick([0x81, 0x82, 0x84], 8), self.pick(TRAPS, 16)
        issuer = self.pick([0, PERMISSIVE, 0xC000, 0xBFFF, self.random.randrange(64)], 16)
        notice = struct.pack(">B2xBHH", kind, self.pick([1, 2], 8), number, issuer)
        return self.smp(TRAP, self.pick([NOTICE], 16), notice + self.random.randbytes(56))

    def sm_info(self) -> bytes:
        """Other attributes would reach the adapter's own agent. The key is wrong, being random."""
        return self.smp(self.random.choice([GET, SET]), SM_INFO, self.random.randbytes(64))

    def for_manager(self) -> bytes:
        kinds = [self.damaged_request] * 3 + [self.random_request, self.bad_header, self.segment]
        return self.random.choice([*kinds, self.trap, self.sm_info])()

    def for_core(self) -> bytes:
        match self.random.randrange(5):
            case 0:
                return self.noise(self.sa_header(GET, version=self.random.randrange(3, 256)))
            case 1:
                return self.noise(self.sa_header(self.random.randrange(0x20, 0x80)))
            case 2:
                # Agents are numbered from 0, so some of these reach one of the manager's.
                mad = self.noise(umad.header(LID_ROUTED, 1, GET | RESPONSE, SM_INFO))
                agent = self.random.randrange(32).to_bytes(4)
                return mad[:8] + agent + b"\xff" + self.random.randbytes(3) + mad[16:]
            case 3:
                return self.rmpp(sa.GET_TABLE, self.random.randrange(RMPP_DATA + 1, 6))
            case _:
                # A transfer that never ends.
                mad = self.rmpp(sa.GET_TABLE, RMPP_DATA)
                return mad[:RMPP_FLAGS] + bytes([mad[RMPP_FLAGS] & 3]) + mad[RMPP_FLAGS + 1 :]


def counted(near: umad.Port) -> tuple[int, int, int]:
    """The requests and the SMPs that the manager has seen, and the packets that its port has."""
    status = near.manager_status()
    packets = int((near.path / "counters/port_rcv_packets").read_text())
    return status["sa_received"], sum(status[name] for name in SMP_COUNTERS), packets


def send(generator: Generator, client: sa.Client, count: int) -> tuple[int, int, int]:
    """Returns the least that `counted` must have grown by."""
    smi, gsi = umad.Agent(client.port, 0), umad.Agent(client.port, 1)
    requests = smps = packets = 0
    for start in range(0, count, BATCH):
        mads = [generator.for_manager() for _ in range(min(BATCH, count - start))]
        for_sa = sum(mad[1] == sa.CLASS for mad in mads)
        requests, smps = requests + for_sa + 1, smps + len(mads) - for_sa
        mads += [generator.for_core() for _ in range(len(mads) // 16)]
        packets += len(mads)
        gsi.send(gsi.packet(generator.lid, mad) for mad in mads if mad[1] == sa.CLASS)
        smi.send(
            smi.packet(PERMISSIVE if mad[1] == DIRECTED else generator.lid, mad)
            for mad in mads
            if mad[1] != sa.CLASS
        )
        client.get(sa.CLASS_PORT_INFO)
    return requests, smps, packets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("near", type=umad.Port)
    parser.add_argument("far", type=umad.Port)
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    near, far, client = options.near, options.far, sa.Client(options.far)

    def memberships() -> dict[sa.Value, dict[str, sa.Value]]:
        return {record["mgid"]: record for record in client.table(sa.MEMBER, port_gid=far.gid)}

    joined, lids = memberships(), client.table(sa.NODE)
    before = counted(near)
    sent = send(Generator(options.seed, near, far), client, options.count)
    deadline = time.monotonic() + sa.PATIENCE
    while True:
        seen = [now - then for now, then in zip(counted(near), before)]
        if all(map(int.__ge__, seen, sent)) and not sa.unaccounted(near.manager_status()):
            break
        assert time.monotonic() < deadline, f"sent {sent}, counted {seen}: {near.manager_status()}"
        time.sleep(0.2)
    print(f"requests, SMPs and packets: sent {sent}, counted {seen}")
    print(near.manager_status())

    for mgid in memberships().keys() - joined.keys():
        client.leave(mgid, 0xF)
    assert client.table(sa.NODE) == lids, "the subnet has changed"
    assert client.get(sa.PATH, sgid=far.gid, dgid=near.gid)["dlid"] == near.lid
    client.join(sa.group_gid(9), **sa.NEW_GROUP)
    client.leave(sa.group_gid(9))


main()
