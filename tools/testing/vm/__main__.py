# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Builds what is out of date, starts the models and boots the guest."""

import signal
import subprocess
import sys
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from . import TOP, Failure, options
from .guest import Guest
from .ipxe import ipxe_machine
from .kernel import Kernel
from .simulator import simulator

FAILED = 125


def build(kernel: str) -> None:
    targets = ["tools", "modules"] if kernel == "debian" else ["tools"]
    subprocess.run(
        ["make", "-s", "-C", str(TOP), *targets],
        stdin=subprocess.DEVNULL,
        stdout=sys.stderr,
        check=True,
    )


def run(chosen: Namespace) -> int:
    if not chosen.no_build:
        build(chosen.kernel)
    kernel = Kernel(chosen.kernel)
    with ExitStack() as stack:
        # Under /tmp, because the path of a socket must be short.
        directory = Path(stack.enter_context(TemporaryDirectory(prefix="rust-hca-", dir="/tmp")))
        if chosen.generate:
            chosen.topology = directory / "generated"
            command = [str(TOP / "build/bin/fabricctl"), "generate", *chosen.generate.split()]
            chosen.topology.write_bytes(subprocess.check_output(command))
        if chosen.hca:
            models = [adapter.model for adapter in chosen.hca] + chosen.ipxe
            stack.enter_context(simulator(directory, models, chosen.topology, chosen.capture))
        if chosen.ipxe:
            stack.enter_context(ipxe_machine(chosen, directory))
        return Guest(chosen, kernel, directory).boot()


def main() -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return run(options.parse())
    except subprocess.CalledProcessError as error:
        print(f"vm: {error.cmd[0]} failed with status {error.returncode}", file=sys.stderr)
    except (Failure, OSError) as error:
        print(f"vm: {error}", file=sys.stderr)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return FAILED


if __name__ == "__main__":
    sys.exit(main())
