# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Usage: rate.py DEVICE

Prints, as JSON, how fast the subnet's manager answers this adapter's path queries.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable

import sa
import umad

WINDOW, QUERIES, RUNS = 64, 2048, 3

port = umad.Port(sys.argv[1])
client, agent = sa.Client(port, seconds=60), umad.Agent(port, 1)
hosts = [node["lid"] for node in client.table(sa.NODE, node_type=1)]


def exchange(requests: list[bytes]) -> tuple[float, list[bytes]]:
    """Returns the rate, and the answers. Whole windows are moved, to keep Python out of it."""
    packets = [agent.packet(port.sm_lid, request, 20_000) for request in requests]
    answers = [bytearray(umad.ENVELOPE + umad.SIZE) for _ in packets]
    start = time.monotonic()
    for first in range(0, len(packets), WINDOW):
        os.writev(agent.fd, packets[first : first + WINDOW])
        os.readv(agent.fd, answers[first : first + WINDOW])
    rate = len(packets) / (time.monotonic() - start)
    return rate, [bytes(answer[umad.ENVELOPE :]) for answer in answers]


def one_by_one() -> float:
    """As IPoIB and rdma_cm ask."""
    lids = [hosts[number % len(hosts)] for number in range(QUERIES)]
    rate, answers = exchange([sa.PATH.request(umad.GET, sgid=port.gid, dlid=lid) for lid in lids])
    found = [sa.PATH.parse(answer[sa.DATA :])["dlid"] for answer in answers]
    assert sorted(found) == sorted(lids), "an answer is wrong or missing"
    return rate


def with_no_manager() -> float:
    """What the client and the adapters allow: the kernel itself refuses an unknown version."""
    rate, answers = exchange([umad.header(sa.CLASS, 7, umad.GET, sa.PATH.attribute)] * QUERIES)
    assert all(int.from_bytes(answer[4:6]) == sa.Status.UNSUPPORTED for answer in answers)
    return rate


def as_a_table() -> float:
    """Every path from one port, as a path cache asks."""
    request = sa.PATH.request(sa.GET_TABLE, sgid=port.gid)
    start = time.monotonic()
    client.agent.send([client.agent.packet(port.sm_lid, request, 60_000)])
    paths = (len(client.agent.receive(60)) - sa.DATA) // 64
    assert paths >= len(hosts), "paths are missing"
    return paths / (time.monotonic() - start)


measures: dict[str, Callable[[], float]] = {
    "local_queries_per_s": one_by_one,
    "table_paths_per_s": as_a_table,
    "bare_round_trips_per_s": with_no_manager,
}
runs = [{name: measure() for name, measure in measures.items()} for _ in range(RUNS)]
print(json.dumps({name: round(statistics.median(run[name] for run in runs)) for name in measures}))
