# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Work requests and completions: the kernel's through consumer/, and a program's."""

import time
from functools import partial
from pathlib import Path

import pyverbs.enums as e
from endpoint import Endpoint, Region, connect, receive_request, send_request
from pyverbs.cq import CQ, CompChannel

from .machine import FAR, NEAR, activate
from .meter import Meter

CONSUMER = Path("/sys/kernel/debug/rdma_bench/command")
DEPTH = 256


def post(meter: Meter) -> None:
    activate()

    def command(case: str, text: str) -> None:
        try:
            with meter.sample(case, DEPTH):
                CONSUMER.write_text(text)
        except BlockingIOError:
            pass  # It polled before the model was done, so this is no sample.

    for transport in "RC", "UD":
        CONSUMER.write_text(f"open {NEAR.name} {transport.lower()}")
        for batch in 1, 32:
            size = f"{batch} at a time"
            for _ in meter.rounds:
                command(f"post_recv, {transport}, {size}", f"receive {batch}")
                command(f"post_send, {transport}, {size}", f"send {batch}")
                time.sleep(0.02)
                command(f"poll_cq, {transport} send, {size}", f"poll-sends {batch}")
                command(f"poll_cq, {transport} receive, {size}", f"poll-receives {batch}")
                if transport == "RC":
                    command(f"post_send, RDMA write, {size}", f"write {batch}")
                    time.sleep(0.05)
                    command(f"poll_cq, RDMA write, {size}", f"poll-sends {batch}")
    for _ in meter.rounds:
        command("poll_cq, empty", "poll-nothing")
        command("req_notify_cq", "arm")
    CONSUMER.write_text("close")


def events(meter: Meter) -> None:
    """A program's message passes the driver by, unless it asks to be woken."""
    activate()
    near, far = Endpoint(NEAR.name), Endpoint(FAR.name)
    channel = CompChannel(far.context)
    far.cq = CQ(far.context, DEPTH, None, channel)
    sender, receiver = connect(e.IBV_QPT_RC, near, far)
    source, target = Region(near.pd, 64), Region(far.pd, 64)
    send = send_request(e.IBV_WR_SEND, source.sges([(0, 64)]))
    receive = receive_request(target.sges([(0, 64)]))

    def message() -> None:
        far.cq.req_notify()
        receiver.post_recv(receive)
        sender.post_send(send)
        channel.get_cq_event(far.cq)
        far.cq.ack_events(1)
        far.completion()
        near.completion()

    meter.repeat("user message with an event", message)
    near.context.close()
    far.context.close()


def iwarp(meter: Meter) -> None:
    """A program's requests of 64 bytes, each with its completions."""
    from iwarp import connected  # This looks for the devices.

    activate()
    client, server = connected()

    def transfer(opcode: int) -> None:
        ends = [client]
        if opcode == e.IBV_WR_SEND:
            server.expect_buffer()
            ends.append(server)
        client.post(opcode, server, server.region.mr.rkey)
        time.sleep(0.003)  # An empty poll would be counted.
        for end in ends:
            end.completion()

    for name in "SEND", "RDMA_WRITE", "RDMA_READ":
        opcode = getattr(e, f"IBV_WR_{name}")
        meter.repeat(f"user {name.lower().replace('_', ' ')}", partial(transfer, opcode))
    client.id.disconnect()
