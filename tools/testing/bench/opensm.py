# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Runs OpenSM on a fabric that ibsim simulates, and measures its routing."""

import os
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# A directory in the place of a dump spares OpenSM the gigabytes that nobody reads.
UNWANTED_DUMPS = ("opensm-lid-matrix.dump", "opensm.fdbs", "opensm-sl2vl.dump")
LOG_TIME = re.compile(r"(\d\d):(\d\d):(\d\d) (\d{6}) ")


@dataclass
class Sweep:
    """One routing of the fabric. Its dumps are in the working directory."""

    engine: str
    seconds: float
    peak_mb: float


@contextmanager
def process(command: list[str], **options: Any) -> Iterator[subprocess.Popen[str]]:
    # ibsim would spin for ever on its closed console if it outlived this program.
    command = ["setpriv", "--pdeathsig", "KILL", *command]
    with subprocess.Popen(command, text=True, errors="replace", **options) as child:
        try:
            yield child
        finally:
            child.kill()


class OpenSM:
    """A running OpenSM. It starts by itself, so call sweep() at once."""

    def __init__(self, stack: ExitStack, fabric: Path, work: Path, options: list[str]) -> None:
        self.logged_at = 0.0
        name = f"bench{os.getpid()}-{work.name}"
        env = os.environ | {
            "IBSIM_SOCKNAME": name,
            "OSM_CACHE_DIR": str(work),
            "OSM_TMP_DIR": str(work),
        }
        common: dict[str, Any] = {"env": env, "cwd": work, "stderr": subprocess.DEVNULL}
        ibsim = ["ibsim", "-s", "-N", "16000", "-S", "2000", "-P", "100000", str(fabric)]
        self.ibsim = stack.enter_context(
            process(ibsim, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, **common)
        )
        while f"@{name}:ctl" not in Path("/proc/net/unix").read_text(errors="replace"):
            if self.ibsim.poll() is not None:
                raise RuntimeError(f"ibsim cannot load {fabric}")
            time.sleep(0.05)

        for dump in UNWANTED_DUMPS:
            (work / dump).mkdir()
        (work / "levels").write_text("osm_state_mgr.c 0x04\n")
        (work / "conf").write_text(f"per_module_logging_file {work}/levels\nforce_log_flush TRUE\n")
        opensm = ["opensm", "-F", "conf", "-f", "stdout", "-D", "0x43", "-s", "0", "-t", "5000"]
        opensm += ["--dump_files_dir", str(work), *options]
        library = next(Path("/usr/lib").glob("*/umad2sim/libumad2sim.so"))
        opensm = ["env", f"LD_PRELOAD={library}", *opensm]
        self.opensm = stack.enter_context(process(opensm, stdout=subprocess.PIPE, **common))

    def until(self, marker: str) -> str:
        assert self.opensm.stdout
        for line in self.opensm.stdout:
            if stamp := LOG_TIME.search(line):
                hours, minutes, seconds, micros = map(int, stamp.groups())
                self.logged_at = hours * 3600 + minutes * 60 + seconds + micros / 1e6
            if marker in line:
                return line
        raise RuntimeError(f"OpenSM ended before it logged {marker!r}")

    def clocks(self) -> tuple[float, float]:
        """OpenSM's CPU time now, and the time of day of its last message."""
        return time.clock_gettime(
            ~self.opensm.pid << 3 | 2
        ), self.logged_at  # as clock_getcpuclockid(3)

    def sweep(self) -> Sweep:
        """Waits until OpenSM has routed the fabric, brought it up and dumped its tables."""
        self.until("STARTING SWITCH TABLE CONFIG")
        cpu_before, wall_before = self.clocks()
        line = self.until("tables configured")
        cpu, wall = self.clocks()
        self.until("SUBNET UP")
        status = Path(f"/proc/{self.opensm.pid}/status").read_text()
        return Sweep(
            engine=line.split(" tables configured")[0].split()[-1],
            # The CPU clock also counts the threads that send the tables, and is read a little late.
            seconds=min(cpu - cpu_before, (wall - wall_before) % 86400),
            peak_mb=int(status.split("VmHWM:")[1].split()[0]) / 1024,
        )

    def unlink(self, node: str, port: int) -> None:
        assert self.ibsim.stdin
        print(f'Unlink "{node}"[{port}]', file=self.ibsim.stdin, flush=True)
