# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Traffic between a card and a peer that is left in peace."""

import itertools
import os
import select
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pyverbs.enums as e
from cards import Card, all_cards, run
from endpoint import Region, connect, send_request
from integrity import Side, transfer
from jobs import PATIENCE, Child
from pyverbs.pyverbs_error import PyverbsError

LENGTH = 20000
ACTIVE, TOLD, REFUSED = b"a", b"t", b"r"


def peer_of(card: Card) -> Card:
    """The first InfiniBand adapter, which has the subnet manager. AMSO1100 0 calls AMSO1100 1."""
    cards = all_cards()
    return cards[1] if card.is_iwarp else next(peer for peer in cards if not peer.is_iwarp)


def victims() -> list[Card]:
    return [card for card in all_cards() if card != peer_of(card)]


def configure(card: Card) -> None:
    """Does what a network manager does when interfaces appear."""
    steps = [f"link set {card.interface(0)} up"]
    if card.is_iwarp:
        name = card.interface(1)
        steps += [f"address replace 192.0.2.{card.number + 1}/24 dev {name}", f"link set {name} up"]
    for step in steps:
        run("ip", *step.split())


def connection(card: Card) -> tuple[Any, Any, Any, Any]:
    """An endpoint on the card and its QP, then those of the peer."""
    if card.is_iwarp:
        import iwarp  # It asks for the names of the devices, which must exist by then.

        iwarp.ports = itertools.count(20000 + os.getpid() % 20000)
        near, far = iwarp.connected()
        return near, near.qp, far, far.qp
    near, far = Side(card.name, LENGTH, 1), Side(peer_of(card).name, LENGTH, 4093)
    near_qp, far_qp = connect(e.IBV_QPT_RC, near, far)
    return near, near_qp, far, far_qp


def data_arrives(card: Card) -> bool:
    def exchange() -> None:
        ends = connection(card)
        for opcode in e.IBV_WR_SEND, e.IBV_WR_RDMA_WRITE, e.IBV_WR_RDMA_READ:
            transfer(e.IBV_QPT_RC, opcode, LENGTH, *ends)

    return Child(exchange).succeeds()


def is_refused(verb: Callable[[], object]) -> bool:
    try:
        verb()
    except PyverbsError:
        return True
    return False


class Program:
    """Keeps a card busy, through verbs and through its network interface.

    It is careless: whatever it is told, it keeps the device open and goes on ringing doorbells.
    """

    def __init__(self, card: Card) -> None:
        self.news = b""
        self.reader, self.writer = os.pipe()
        self.child = Child(lambda: self.work(card))
        os.close(self.writer)
        assert self.says(ACTIVE), "no traffic before the fault"

    def says(self, word: bytes, seconds: float = PATIENCE) -> bool:
        while word not in self.news and select.select([self.reader], [], [], seconds)[0]:
            if not (more := os.read(self.reader, 8)):
                break
            self.news += more
        return word in self.news

    def kill(self) -> None:
        self.child.kill()

    def __del__(self) -> None:
        os.close(self.reader)

    def work(self, card: Card) -> None:
        said = set()

        def say(word: bytes) -> None:
            if word not in said:
                said.add(word)
                os.write(self.writer, word)

        near, qp, far, _far_qp = connection(card)
        request = send_request(e.IBV_WR_RDMA_WRITE, near.region.sges([(0, 4096)]))
        request.set_wr_rdma(far.region.mr.rkey, far.region.address)
        noise = socket.socket(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        noise.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        noise.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, card.interface(0).encode())
        # pyverbs does not show the file of asynchronous events, so that it could be polled.
        signal.signal(signal.SIGALRM, lambda *_: None)
        kept = []
        for turn in itertools.count():
            with suppress(OSError):
                noise.sendto(bytes(1000), ("255.255.255.255", 9))
            is_refused(lambda: qp.post_send(request))
            is_refused(near.cq.req_notify)
            with suppress(PyverbsError):
                if any(done.status == e.IBV_WC_SUCCESS for done in near.cq.poll(8)[1]):
                    say(ACTIVE)
            if turn % 8 == 0 and REFUSED not in said:
                try:
                    kept.append(Region(near.pd, 8))
                    kept[-1].mr.close()
                    kept.pop()
                except PyverbsError:
                    say(REFUSED)
            signal.setitimer(signal.ITIMER_REAL, 0.03, 0.03)
            try:
                event = near.context.get_async_event()
            except PyverbsError:
                time.sleep(0.02)
                continue
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
            if event.event_type == e.IBV_EVENT_DEVICE_FATAL:
                say(TOLD)
            event.ack()
