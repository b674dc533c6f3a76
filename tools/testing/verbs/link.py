# SPDX-License-Identifier: GPL-2.0 OR MIT
"""What the tests of QPs and CQs between adapters 0 and 1 share."""

import json
import os
import subprocess
from contextlib import contextmanager, suppress

import pyverbs.enums as e
from endpoint import Region, connect, receive_request, send_request
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.qp import QPAttr

SIZE = 32
PATIENCE = int(os.environ.get("LIMIT", 120))


def output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


NAMES = [output("hca", "name", number) for number in "01"]


def adapter(end):
    return str(NAMES.index(end.context.name))


def counter(end, name):
    return json.loads(output("simctl", "stats", adapter(end)))[name]


def await_event(end, wanted):
    """Skips the events of ports, which the subnet manager causes when it likes."""
    of_ports = (e.IBV_EVENT_PORT_ERR, e.IBV_EVENT_PORT_ACTIVE, e.IBV_EVENT_CLIENT_REREGISTER)
    while (event := end.context.get_async_event()).event_type in of_ports:
        event.ack()
    event.ack()
    assert event.event_type == wanted, event.event_type


def change(qp, mask, **values):
    attr = QPAttr()
    for name, value in values.items():
        setattr(attr, name, value)
    qp.modify(attr, mask)


def attributes(qp):
    return qp.query(0)[0]


@contextmanager
def refused(code):
    try:
        yield
    except PyverbsRDMAError as error:
        assert abs(error.error_code) == code, error
    else:
        raise AssertionError("it was not refused")


class Link:
    """An RC connection that carries noise from `one` to `other`."""

    def __init__(self, one, other):
        self.one, self.other = one, other
        self.qp, self.peer = connect(e.IBV_QPT_RC, one, other)
        self.outbox, self.inbox = Region(one.pd, SIZE), Region(other.pd, SIZE)

    def expect(self, wr_id=0):
        self.peer.post_recv(receive_request(self.inbox.sges([(0, SIZE)]), wr_id=wr_id))

    def send(self, flags=0):
        self.outbox.bytes[:] = os.urandom(SIZE)
        sges = self.outbox.sges([(0, SIZE)])
        self.qp.post_send(send_request(e.IBV_WR_SEND, sges, send_flags=e.IBV_SEND_SIGNALED | flags))

    def sent(self):
        self.one.completion()

    def arrived(self):
        self.sent()
        self.other.completion()
        assert self.inbox.bytes == self.outbox.bytes

    def carry(self, flags=0):
        self.expect()
        self.send(flags)
        self.arrived()


def command(end, pack):
    """Gives the kernel a command that pyverbs lacks, for the one object of a context that it fits.

    `pack` makes the command from a handle, which pyverbs does not show either.
    """
    for handle in range(16):
        with suppress(OSError):
            os.write(end.context.cmd_fd, pack(handle))
            return
    raise AssertionError("no object takes the command")
