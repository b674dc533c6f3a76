# SPDX-License-Identifier: GPL-2.0 OR MIT
"""A second machine on the guest's fabric, which runs Debian's iPXE."""

import subprocess
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import TOP, Failure
from .qemu import Qemu, escaped

IMAGE = Path("/usr/lib/ipxe/ipxe.lkrn")
MEMORY_MIB = 128


@contextmanager
def ipxe_machine(options: Namespace, run: Path) -> Iterator[None]:
    """Runs iPXE on the adapters that follow the guest's. Its console is ipxe.log in `run`."""
    if not IMAGE.exists():
        raise Failure("iPXE is not installed: run scripts/bootstrap test")
    qemu = Qemu(MEMORY_MIB, options.kvm)
    qemu.add("-kernel", IMAGE, "-initrd", escaped(options.ipxe_script))
    # With no display, the BIOS copies the screen to the serial port.
    qemu.add("-machine", "graphics=off", "-serial", f"file:{run / 'ipxe.log'}")
    simctl = [str(TOP / "build/bin/simctl"), f"--control={run / 'control.sock'}"]
    for number, _ in enumerate(options.ipxe, len(options.hca)):
        subprocess.run([*simctl, "fault", str(number), "client", "ipxe"], check=True)
        qemu.add_adapter(run / f"hca{number}.sock")
    with subprocess.Popen(qemu.command, stdin=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()
