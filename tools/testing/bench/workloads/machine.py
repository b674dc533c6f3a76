# SPDX-License-Identifier: GPL-2.0 OR MIT
"""The guest's two adapters, and what they need before they carry traffic."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path


def shell(script: str) -> None:
    subprocess.run(["bash", "-ec", script], check=True)


@dataclass
class Adapter:
    address: str
    model: str
    module: str
    driver: str

    @property
    def path(self) -> Path:
        return Path("/sys/bus/pci/devices", self.address)

    @property
    def name(self) -> str:
        return next(self.path.glob("infiniband/*")).name

    def reserve(self, driver: str) -> None:
        (self.path / "driver_override").write_text(driver)

    def bind(self) -> None:
        """Returns once the RDMA device is registered."""
        self.reserve(self.driver)
        Path("/sys/bus/pci/drivers", self.driver, "bind").write_text(self.address)
        deadline = time.monotonic() + 60
        while not any(self.path.glob("infiniband_verbs/*")):
            assert time.monotonic() < deadline, f"{self.driver} registers no device"
            time.sleep(0.05)

    def flush(self) -> None:
        """Waits for posted writes to arrive. A read of configuration space is not MMIO."""
        with (self.path / "config").open("rb", buffering=0) as config:
            config.read(12)

    def unbind(self) -> None:
        (self.path / "driver/unbind").write_text(self.address)


NEAR, FAR = (Adapter(*line.split()) for line in Path("/run/vm/adapters").read_text().splitlines())
IS_IWARP = NEAR.model == "amso1100"


@contextmanager
def subnet_manager() -> Iterator[None]:
    """OpenSM is stopped at all other times, or its sweeps would be counted."""
    activate()
    shell("pkill -CONT -x opensm")
    yield
    shell("pkill -STOP -x opensm")


@cache
def activate() -> None:
    shell("hca address" if IS_IWARP else "hca start-sm; hca wait; pkill -STOP -x opensm")
