# SPDX-License-Identifier: GPL-2.0 OR MIT
"""The guest's adapters, as sysfs, the kernel's log and the models show them."""

import json
import os
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

PCI = Path("/sys/bus/pci")
VM = Path("/run/vm")


def run(*command: object) -> str:
    return subprocess.check_output([str(word) for word in command], text=True)


class Log:
    """What the kernel logs from now on."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.file = open("/dev/kmsg", "rb", buffering=0)
        self.file.seek(0, os.SEEK_END)
        os.set_blocking(self.file.fileno(), False)

    def count(self, *parts: str) -> int:
        """The number of lines that hold all these parts."""
        while record := self.file.read(8192):
            self.lines.append(record.decode(errors="replace"))
        return sum(all(part in line for part in parts) for line in self.lines)


@dataclass(frozen=True)
class Card:
    number: int
    address: str
    model: str
    driver: str

    def __str__(self) -> str:
        return f"{self.driver} on {self.model}"

    @property
    def is_iwarp(self) -> bool:
        return self.model == "amso1100"

    @property
    def path(self) -> Path:
        return PCI / "devices" / self.address

    @property
    def device(self) -> Path:
        for found in (self.path / "infiniband").iterdir():
            return found
        raise FileNotFoundError(f"{self} has no RDMA device")

    @property
    def name(self) -> str:
        return self.device.name

    @property
    def is_bound(self) -> bool:
        return (self.path / "driver").exists()

    def incarnation(self) -> int | None:
        """A number that is new each time that the RDMA device appears for programs."""
        with suppress(OSError):
            for found in (self.path / "infiniband_verbs").iterdir():
                return found.stat().st_ino
        return None

    def is_active(self) -> bool:
        with suppress(OSError):
            return "ACTIVE" in (self.device / "ports/1/state").read_text()
        return False

    def interface(self, port: int) -> str:
        for net in (self.path / "net").iterdir():
            if int((net / "dev_port").read_text()) == port:
                return net.name
        raise FileNotFoundError(f"{self} has no interface {port}")

    def has_interface(self) -> bool:
        with suppress(OSError):
            return bool(self.interface(0))
        return False

    def fault(self, *words: object) -> None:
        run("simctl", "fault", self.number, *words)

    def stats(self) -> dict[str, int]:
        stats: dict[str, int] = json.loads(run("simctl", "stats", self.number))
        return stats

    def assert_holds_nothing(self) -> None:
        stats = self.stats()
        assert stats["live_objects"] == stats["icm_bytes"] == 0, stats

    def control(self, name: str) -> Path:
        return PCI / "drivers" / self.driver / name

    def bind(self) -> None:
        self.control("bind").write_text(self.address)

    def unbind(self) -> None:
        if self.is_bound:
            self.control("unbind").write_text(self.address)

    def remove(self) -> None:
        # Otherwise a rescan gives the card to whichever driver has its id.
        (PCI / "drivers_autoprobe").write_text("0")
        (self.path / "remove").write_text("1")

    def rescan(self) -> None:
        (PCI / "rescan").write_text("1")
        (self.path / "driver_override").write_text(self.driver)
        self.bind()


def all_cards() -> list[Card]:
    rows = (line.split() for line in (VM / "adapters").read_text().splitlines())
    return [Card(number, row[0], row[1], row[3]) for number, row in enumerate(rows)]
