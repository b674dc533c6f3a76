# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Runs hcasim for as long as a guest needs it."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import TOP, Failure


@contextmanager
def simulator(
    run: Path, models: list[str], topology: Path | None, capture: Path | None
) -> Iterator[None]:
    """Serves the adapters on sockets in `run`, and fails at the end if any saw a violation."""
    command = [str(TOP / "build/bin/hcasim"), "serve", f"--dir={run}"]
    command += [f"--adapter={model}" for model in models]
    if topology:
        command.append(f"--topology={topology}")
    if capture:
        command.append(f"--capture={capture}")
    # Leaving this block closes hcasim's input, which tells it to finish.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        if not process.stdout or process.stdout.readline() != b"ready\n":
            raise Failure("hcasim did not start")
        yield
    if process.returncode:
        raise Failure("hcasim reported a violation or an error")
