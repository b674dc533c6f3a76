# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Takes samples of the models' counters, and steers the instruction counter."""

import ctypes
import json
import mmap
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .machine import FAR, NEAR

SHARE = Path("/share")
COUNTERS = ("commands", "mmio_reads", "mmio_writes", "interrupts")


@dataclass
class Sample:
    case: str
    operations: int
    # For all of the operations together.
    totals: dict[str, int] = field(default_factory=dict)
    # The number of the instruction counter's file.
    counts: int | None = None


class Meter:
    def __init__(self, quick: bool) -> None:
        self.quick = quick
        self.rounds = range(3 if quick else 5)
        self.samples: list[Sample] = []
        # As simctl would, but without starting a program for each sample.
        self.models = open("/dev/simctl", "r+b", buffering=0)
        self.code = mmap.mmap(-1, mmap.PAGESIZE, prot=mmap.PROT_WRITE | mmap.PROT_EXEC)
        self.signals = {word: self.signal(word) for word in "ABE"}
        self.files: int | None = None

    def signal(self, word: str) -> Callable[[], None]:
        """A function that is a nopl, which counter/lib.rs watches for, and a ret."""
        address = ctypes.addressof(ctypes.c_char.from_buffer(self.code, self.code.tell()))
        self.code.write(b"\x0f\x1f\x80hca" + word.encode() + b"\xc3")
        return ctypes.CFUNCTYPE(None)(address)

    def attach(self) -> None:
        """Counts instructions from now on. No module may be loaded after this."""
        with open("/proc/kallsyms", "rb") as source, (SHARE / "kallsyms").open("wb") as copy:
            shutil.copyfileobj(source, copy)
        self.signals["A"]()
        self.files = 0

    def stats(self, adapter: int) -> dict[str, int]:
        self.models.write(b'{"id":0,"command":{"Stats":{"adapter":%d}}}\n' % adapter)
        reply = b""
        while not reply.endswith(b"\n"):
            reply += self.models.read(4096)
        stats: dict[str, int] = json.loads(reply)["outcome"]["Ok"]
        return stats

    def counters(self) -> dict[str, int]:
        NEAR.flush()
        FAR.flush()
        near, far = self.stats(0), self.stats(1)
        return {name: near[name] + far[name] for name in COUNTERS}

    @contextmanager
    def sample(self, case: str, operations: int) -> Iterator[Sample]:
        """Measures the body. An exception leaves no sample."""
        sample = Sample(case, operations, counts=self.files)
        before = self.counters()
        if self.files is not None:
            self.signals["B"]()
        try:
            yield sample
        finally:
            if self.files is not None:
                self.signals["E"]()
                self.files += 1
        sample.totals |= {name: now - before[name] for name, now in self.counters().items()}
        self.samples.append(sample)

    def repeat(self, case: str, operation: Callable[[], object], times: int = 0) -> None:
        """Samples an operation in each round, after a first one that fills the caches."""
        times = times or (20 if self.quick else 50)
        operation()
        for _ in self.rounds:
            with self.sample(case, times):
                for _ in range(times):
                    operation()

    def save(self) -> None:
        (SHARE / "samples").write_text(json.dumps([asdict(sample) for sample in self.samples]))
