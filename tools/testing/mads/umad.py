# SPDX-License-Identifier: GPL-2.0 OR MIT
"""MADs through the kernel's umad device, on port 1 of an adapter."""

import errno
import fcntl
import os
import select
import struct
from collections.abc import Iterable
from pathlib import Path

SIZE = 256
GET, SET, TRAP, REPORT, RESPONSE = 0x01, 0x02, 0x05, 0x06, 0x80

REGISTER_AGENT2 = 0xC0281B04
GSI_QKEY = 0x80010000
# struct ib_user_mad_hdr, whose first fields are in the CPU's byte order.
CONTROL, ADDRESS = struct.Struct("=5I"), struct.Struct(">IIH34x")
ENVELOPE = CONTROL.size + ADDRESS.size


def header(
    kind: int, version: int, method: int, attribute: int, modifier: int = 0, status: int = 0
) -> bytes:
    """The 24 bytes that every MAD starts with, for a class."""
    return struct.pack(">4BH10xH2xI", 1, kind, version, method, status, attribute, modifier)


class Port:
    def __init__(self, device: str) -> None:
        self.device = device
        self.path = Path("/sys/class/infiniband", device, "ports/1")
        self.lid = int((self.path / "lid").read_text(), 16)
        self.sm_lid = int((self.path / "sm_lid").read_text(), 16)
        self.gid = bytes.fromhex((self.path / "gids/0").read_text().replace(":", ""))

    def open(self) -> int:
        for entry in Path("/sys/class/infiniband_mad").glob("umad*"):
            owner = [(entry / name).read_text().strip() for name in ("ibdev", "port")]
            if owner == [self.device, "1"]:
                return os.open(f"/dev/infiniband/{entry.name}", os.O_RDWR)
        raise FileNotFoundError(f"{self.device} has no umad device")

    def manager_status(self) -> dict[str, int]:
        """The numbers in the status of the ib_fabric manager on this port."""
        text = Path(f"/sys/kernel/config/ib_fabric/{self.device}:1/status").read_text()
        pairs = (line.partition(" ") for line in text.splitlines())
        return {key: int(value) for key, _, value in pairs if value.isdigit()}


class Agent:
    """Gets the responses to its requests, and the requests that `listens` names.

    That is a class, its version and a method.
    """

    def __init__(
        self, port: Port, qp: int, rmpp: bool = False, listens: tuple[int, int, int] = (0, 0, 0)
    ) -> None:
        self.fd, self.qp, self.transactions = port.open(), qp, 0
        kind, version, method = listens
        request = bytearray(struct.pack("=IIBB6xQ12xB3x", 0, qp, kind, version, 1 << method, rmpp))
        fcntl.ioctl(self.fd, REGISTER_AGENT2, request)
        self.id: int = struct.unpack_from("=I", request)[0]

    def close(self) -> None:
        os.close(self.fd)

    def packet(self, lid: int, mad: bytes, timeout_ms: int = 0) -> bytes:
        """What to write so as to send a MAD. One without a transaction ID gets a new one."""
        if not any(mad[8:16]):
            self.transactions += 1
            mad = mad[:8] + self.transactions.to_bytes(8) + mad[16:]
        control = CONTROL.pack(self.id, 0, timeout_ms, 0, 0)
        return control + ADDRESS.pack(self.qp, GSI_QKEY * self.qp, lid) + mad.ljust(SIZE, b"\0")

    def send(self, packets: Iterable[bytes]) -> None:
        batch = list(packets)
        assert os.writev(self.fd, batch) == sum(map(len, batch)), "the kernel refused a MAD"

    def receive(self, seconds: float) -> bytes:
        """The next MAD, or all segments of a table."""
        if not select.select([self.fd], [], [], seconds)[0]:
            raise TimeoutError("nothing arrived")
        buffer = bytearray(ENVELOPE + SIZE)
        try:
            os.readv(self.fd, [buffer])
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            buffer = bytearray(CONTROL.unpack_from(buffer)[4])
            os.readv(self.fd, [buffer])
        _, status, _, _, length = CONTROL.unpack_from(buffer)
        if status:
            raise TimeoutError("no response")
        return bytes(buffer[ENVELOPE:length])
