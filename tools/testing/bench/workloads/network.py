# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Packets from one adapter to the other, which is in a namespace of its own."""

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from threading import Thread

from .machine import shell, subnet_manager
from .meter import Meter

PORT = 18000
SO_RCVBUFFORCE = 33


@contextmanager
def far_namespace() -> Iterator[None]:
    with open("/proc/self/ns/net") as near, open("/run/netns/far") as far:
        os.setns(far)
        yield
        os.setns(near)


def endpoints(kind: socket.SocketKind, address: str) -> tuple[socket.socket, socket.socket]:
    """A near socket that is connected to a far one."""
    near = socket.socket(type=kind)
    with far_namespace():
        far = socket.socket(type=kind)
    # A lost packet is an error and not a hang. Python's own time-outs would add system calls.
    far.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("qq", 20, 0))
    far.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 4 << 20)
    far.bind((address, PORT))
    if kind == socket.SOCK_STREAM:
        far.listen()
    near.connect((address, PORT))
    return near, far.accept()[0] if kind == socket.SOCK_STREAM else far


def datagrams(meter: Meter, name: str, address: str, largest: int) -> None:
    near, far = endpoints(socket.SOCK_DGRAM, address)

    def burst(size: int, count: int) -> None:
        for _ in range(count):
            near.send(bytes(size))
        for _ in range(count):
            assert len(far.recv(size)) == size

    for size in 64, largest:
        meter.repeat(f"{name} packet of {size} bytes", partial(burst, size, 1), 100)
    for _ in meter.rounds:
        with meter.sample(f"{name} packets, 32 at a time", 10 * 32):
            for _ in range(10):
                burst(64, 32)
    near.close()
    far.close()


@cache
def ipoib_up() -> None:
    with subnet_manager():
        shell(". tools/testing/infiniband.sh; find_devices; ipoib_up >/dev/null")


def ipoib(meter: Meter) -> None:
    ipoib_up()
    datagrams(meter, "IPoIB", "192.0.2.2", 2000)


def ethernet(meter: Meter) -> None:
    shell(". tools/testing/amso1100.sh; ethernet_up >/dev/null")
    datagrams(meter, "Ethernet", "198.51.100.2", 1400)

    def frames() -> int:
        statistics = Path("/sys/class/net/eth_near/statistics")
        return sum(int((statistics / f"{way}_packets").read_text()) for way in ("rx", "tx"))

    near, far = endpoints(socket.SOCK_STREAM, "198.51.100.2")
    data = bytes((1 if meter.quick else 4) << 20)
    for _ in meter.rounds:
        sender, before = Thread(target=near.sendall, args=[data]), frames()
        with meter.sample("Ethernet packet in a TCP stream", 0) as sample:
            sender.start()
            assert len(far.recv(len(data), socket.MSG_WAITALL)) == len(data)
            sender.join()
        sample.operations = frames() - before
