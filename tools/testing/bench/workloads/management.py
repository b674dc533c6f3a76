# SPDX-License-Identifier: GPL-2.0 OR MIT
"""MADs, each with its response."""

from functools import partial

import umad

from .machine import FAR, NEAR, activate
from .meter import Meter

SUBNET, PERFORMANCE = 0x01, 0x04
PORT_INFO, PORT_COUNTERS = 0x15, 0x12


def exchange(agent: umad.Agent, lid: int, request: bytes) -> None:
    agent.send([agent.packet(lid, request, 30_000)])
    assert agent.receive(30)[4:6] == bytes(2), "the response has a bad status"


def mads(meter: Meter) -> None:
    activate()
    near, far = umad.Port(NEAR.name), umad.Port(FAR.name)
    qp0, qp1 = umad.Agent(near, 0), umad.Agent(near, 1)
    port_info = umad.header(SUBNET, 1, umad.GET, PORT_INFO, modifier=1)
    counters = umad.header(PERFORMANCE, 1, umad.GET, PORT_COUNTERS).ljust(65, b"\0") + b"\x01"
    meter.repeat("SMP to its own port", partial(exchange, qp0, near.lid, port_info))
    meter.repeat("SMP to another card", partial(exchange, qp0, far.lid, port_info))
    meter.repeat("GMP to another card", partial(exchange, qp1, far.lid, counters))
    qp0.close()
    qp1.close()
