# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Usage: checks.py NEAR FAR CHECK [ARGUMENT...]

Checks the subnet administration of the manager on the near adapter, mostly from the far one.
"""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import sa
import umad
from sa import DELETE, EXACTLY, GET_TABLE, GREATER, LESS, MEMBER, NODE, PATH, Client, Status, Value
from umad import GET, SET

KEY = 1  # The manager's default.
near_port, far_port = umad.Port(sys.argv[1]), umad.Port(sys.argv[2])
near, far, trusted = Client(near_port), Client(far_port), Client(far_port, KEY)
across: dict[str, Value] = {"sgid": far_port.gid, "dgid": near_port.gid}


def same(found: object, expected: object) -> None:
    assert found == expected, f"{found!r} is not {expected!r}"


def column(records: list[dict[str, Value]], name: str) -> set[Value]:
    return {record[name] for record in records}


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + sa.PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def simctl(*arguments: str) -> None:
    subprocess.run(["simctl", *arguments], check=True, stdout=subprocess.DEVNULL)


def gid_of(guid: str) -> bytes:
    return far_port.gid[:8] + int(guid, 16).to_bytes(8)


def paths(end_ports: str) -> None:
    path = far.get(PATH, **across)
    same((path["slid"], path["dlid"], path["pkey"]), (far_port.lid, near_port.lid, 0xFFFF))
    same(far.table(PATH, slid=far_port.lid, dlid=near_port.lid), [path])
    same(far.get(PATH, **across, mtu=LESS | 3)["mtu"], EXACTLY | 2)
    same(far.get(PATH, **across, rate=LESS | 3)["rate"], EXACTLY | 5)
    same(far.get(PATH, **across, rate=GREATER | 5), path)
    same(far.status(GET, PATH, **across, mtu=GREATER | 5), Status.NO_RECORDS)
    same(far.table(PATH, **across, pkey=0x8123), [])
    same(far.table(PATH, **across, dlid=far_port.lid), [])
    same(far.status(GET, PATH, sgid=far_port.gid, dgid=b"\1" * 16), Status.INVALID_GID)
    same(far.status(GET, PATH, sgid=far_port.gid), Status.TOO_MANY_RECORDS)
    same(far.get(PATH, sgid=far_port.gid, dgid=sa.broadcast_gid(0xFFFF))["dlid"], 0xC000)
    # The answer has hundreds of segments.
    every = far.table(PATH)
    lids = column(far.table(NODE), "lid")
    same((len(lids), len(every)), (int(end_ports), int(end_ports) ** 2))
    same({(path["slid"], path["dlid"]) for path in every}, {(a, b) for a in lids for b in lids})


def path_mtu(code: str) -> None:
    """Only the links out of the near adapter's leaf are narrow."""
    until(lambda: column(near.table(PATH, **across), "mtu") == {EXACTLY | int(code)})
    same(near.get(PATH, sgid=near_port.gid, dgid=far_port.gid)["mtu"], EXACTLY | int(code))
    same(near.table(PATH, **across, mtu=GREATER | int(code)), [])
    assert near.table(PATH, slid=far_port.lid, mtu=GREATER | int(code))


def several_lids() -> None:
    """Each host has four LIDs."""
    offsets = [(far_port.lid + offset, near_port.lid + offset) for offset in range(4)]
    same([(path["slid"], path["dlid"]) for path in far.table(PATH, **across)], offsets)
    same(len(far.table(PATH, **across, most_paths=2)), 2)
    same(far.get(PATH, **across)["dlid"], near_port.lid)
    same(far.get(PATH, sgid=far_port.gid, dlid=near_port.lid + 3)["dlid"], near_port.lid + 3)
    same(far.get(NODE, lid=near_port.lid + 3)["lid"], near_port.lid)


def keys() -> None:
    same(far.get(sa.MANAGER), {"lid": near_port.lid, "sm_key": 0})
    same(far.table(sa.MANAGER, sm_key=KEY), [])
    same(trusted.get(sa.MANAGER)["sm_key"], KEY)
    same(column(trusted.table(sa.PORT), "m_key"), {0})
    same(far.status(GET_TABLE, sa.PKEY_TABLE), Status.DENIED)
    same(trusted.get(sa.PKEY_TABLE, lid=far_port.lid)["first"], 0xFFFF)
    before = near_port.manager_status()["sa_bad_keys"]
    try:
        Client(far_port, KEY + 1, seconds=0.5).get(sa.MANAGER)
    except TimeoutError:
        until(lambda: near_port.manager_status()["sa_bad_keys"] == before + 1)
    else:
        raise AssertionError("a wrong key was answered")


def multicast() -> None:
    mgid = sa.group_gid(1)
    join = far.membership(mgid)
    same(far.status(SET, MEMBER, **join), Status.TOO_FEW_COMPONENTS)
    mlid = far.join(mgid, mtu=EXACTLY | 3, **sa.NEW_GROUP)["mlid"]
    assert isinstance(mlid, int)
    same(near.status(SET, MEMBER, **near.membership(mgid), qkey=78), Status.INVALID)
    record = near.join(mgid, sa.SEND_ONLY)
    same((record["mlid"], record["qkey"], record["mtu"]), (mlid, 77, EXACTLY | 3))

    same(column(far.table(MEMBER, mgid=mgid), "port_gid"), {bytes(16)})
    same(column(trusted.table(MEMBER, mgid=mgid), "port_gid"), {near_port.gid, far_port.gid})
    same(far.table(MEMBER, mgid=mgid, port_gid=near_port.gid), [])
    same(near.status(DELETE, MEMBER, **join), Status.DENIED)

    def forwarding_switches() -> int:
        command = ["dump_fts", "-C", far_port.device, "-t", "5000", "-M", *[f"{mlid:#x}"] * 2]
        output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        return sum(line.startswith(f"{mlid:#x}") and "x" in line[2:] for line in output.split("\n"))

    until(lambda: forwarding_switches() >= 3)
    far.leave(mgid)
    same(trusted.table(MEMBER, mgid=mgid), [])
    same(far.status(DELETE, MEMBER, **join), Status.INVALID)
    until(lambda: forwarding_switches() == 0)

    unnamed = far.join(bytes(16), **sa.NEW_GROUP)["mgid"]
    assert isinstance(unnamed, bytes) and unnamed.startswith(b"\xff\x12\xa0\x1b")
    far.leave(unnamed)


def reports(host: str, port_guid: str) -> None:
    listener = umad.Agent(far_port, 1, listens=(sa.CLASS, sa.VERSION, umad.REPORT))
    heard: list[dict[str, Value]] = []

    def expect(number: int, subject: bytes | None = None) -> None:
        while not any(it["number"] == number and subject in (None, it["subject"]) for it in heard):
            mad = listener.receive(sa.PATIENCE)
            response = mad[:3] + bytes([umad.REPORT | umad.RESPONSE]) + mad[4:]
            listener.send([listener.packet(far_port.sm_lid, response)])
            heard.append(sa.NOTICE.parse(mad[sa.DATA :]))

    wanted = {64, 65, 67, 128}
    for number in wanted:
        far.subscribe(number)
    same(column(far.table(sa.SUBSCRIPTION), "number"), wanted)
    same(near.table(sa.SUBSCRIPTION), [])
    far.join(sa.group_gid(2), **sa.NEW_GROUP)
    far.leave(sa.group_gid(2))
    expect(67, sa.group_gid(2))
    simctl("cut", host, "1")
    expect(128)
    expect(65, gid_of(port_guid))
    same(far.table(PATH, sgid=far_port.gid, dgid=gid_of(port_guid)), [])
    simctl("restore", host, "1")
    expect(64, gid_of(port_guid))
    same(column(heard, "number"), wanted)
    for number in wanted:
        far.subscribe(number, False)
    same(far.table(sa.SUBSCRIPTION), [])

    # A subscriber that does not acknowledge loses its subscription.
    far.subscribe(66)
    far.join(sa.group_gid(2), **sa.NEW_GROUP)
    far.leave(sa.group_gid(2))
    until(lambda: not far.table(sa.SUBSCRIPTION))


def serves() -> None:
    same(far.get(PATH, **across)["dlid"], near_port.lid)
    far.join(sa.group_gid(3), **sa.NEW_GROUP)
    far.leave(sa.group_gid(3))


def during_sweep(host: str) -> None:
    """A host that has gone silent makes each sweep wait for it."""

    def sweep() -> tuple[int, int]:
        status = near_port.manager_status()
        return status["busy"], status["sweeps"]

    def served_within_one_sweep() -> bool:
        Path(f"/sys/kernel/config/ib_fabric/{near_port.device}:1/sweep").write_text("full")
        before = sweep()
        serves()
        assert far.table(NODE)
        return before[0] == 1 and sweep() == before

    simctl("lossy", host, "1", "100")
    try:
        until(served_within_one_sweep)
    finally:
        simctl("restore", host, "1")


def storm() -> None:
    """Searches of every pair of ports overflow one port's share, and shut out nothing else."""
    flood, before = umad.Agent(far_port, 1), near_port.manager_status()["sa_overflows"]
    search = PATH.request(GET, mtu=GREATER | 5)

    def overflows() -> bool:
        flood.send(flood.packet(far_port.sm_lid, search) for _ in range(100))
        serves()
        assert near.table(NODE)
        return near_port.manager_status()["sa_overflows"] > before

    until(overflows)
    until(lambda: sa.unaccounted(near_port.manager_status()) == 0)


def partitions(friend: str, stranger: str) -> None:
    """The far port shares partition 0x10 with the friend, who shares 0x20 with the stranger."""
    guids = {int.from_bytes(port.gid[8:]) for port in (near_port, far_port)} | {int(friend, 16)}
    until(lambda: column(far.table(NODE), "port_guid") == guids)
    same(len(far.table(PATH, sgid=far_port.gid)), 3)
    same(far.table(sa.LINK), [])
    path = far.get(PATH, sgid=far_port.gid, dgid=gid_of(friend))
    same((path["pkey"], path["sl"]), (0x8010, 1))
    same(far.table(PATH, sgid=far_port.gid, dgid=gid_of(friend), pkey=0xFFFF), [])
    others: dict[str, Value] = {"sgid": gid_of(friend), "dgid": gid_of(stranger)}
    same(trusted.table(PATH, **others), [])
    same(near.get(PATH, **others)["pkey"], 0x8020)
    same(far.table(PATH, sgid=gid_of(friend), dgid=gid_of(friend), pkey=0x8020), [])

    same(column(far.table(MEMBER), "pkey"), {0xFFFF, 0x8010})
    same(column(near.table(MEMBER), "pkey"), {0xFFFF, 0x8010, 0x8020})
    same(far.status(SET, MEMBER, **far.membership(sa.broadcast_gid(0x20))), Status.INVALID)
    foreign = far.membership(sa.group_gid(4)) | sa.NEW_GROUP | {"pkey": 0x8020}
    same(far.status(SET, MEMBER, **foreign), Status.INVALID)


globals()[sys.argv[3]](*sys.argv[4:])
