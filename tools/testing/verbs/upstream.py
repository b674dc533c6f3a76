# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Runs rdma-core's own Python tests, unmodified, on several devices at once.

Writes DIRECTORY/DEVICE, with a line for each test: its name, "pass", "fail" or
"skip", the seconds that it took, and the reason. What a failed test printed goes
to DIRECTORY/DEVICE.log.
"""

import argparse
import gc
import gzip
import importlib
import os
import random
import re
import signal
import sys
import tempfile
import time
import unittest
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from pyverbs.device import get_device_list

INSTALLED = Path("/usr/share/doc/rdma-core/tests")
TIME_LIMIT = 120  # Seconds for one test.
# Some tests skip if they draw a flag that libmthca lacks. With this seed they draw none.
SEED = 0
# These only find that the device is not theirs, which takes as long as all the rest.
FOREIGN = "tests.test_mlx5", "tests.test_efa", "tests.test_cuda"


def unpack(into: Path) -> None:
    """Debian compresses the larger files."""
    into.mkdir()
    for file in INSTALLED.glob("*.py*"):
        text = file.read_bytes()
        text = gzip.decompress(text) if file.suffix == ".gz" else text
        (into / file.name.removesuffix(".gz")).write_bytes(text)


def flatten(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for item in suite:
        yield from flatten(item) if isinstance(item, unittest.TestSuite) else [item]


def load(device: str) -> list[unittest.TestCase]:
    """The tests take their device from the command line, as they are made."""
    sys.argv[1:] = ["--dev", device]
    importlib.import_module("args_parser").parser.parse_args()
    return list(flatten(unittest.defaultTestLoader.loadTestsFromModule(sys.modules["tests"])))


def judge(test: unittest.TestCase) -> str:
    """Runs the test here. Gives the outcome and its reason."""
    random.seed(SEED)
    result = unittest.TestResult()
    unittest.TestSuite([test]).run(result)
    for _, trace in result.errors + result.failures:
        print(trace)
        return f"fail {trace.strip().splitlines()[-1]}"
    if result.skipped:
        return f"skip {result.skipped[0][1]}"
    return "pass " if result.wasSuccessful() and result.testsRun == 1 else "fail did not run"


def judge_apart(test: unittest.TestCase) -> tuple[str, str]:
    """Runs it in a process of its own, since pyverbs can crash. Also gives what it printed."""
    with tempfile.TemporaryFile("w+") as verdict, tempfile.TemporaryFile("w+") as output:
        if (child := os.fork()) == 0:
            try:
                os.setpgid(0, 0)
                os.dup2(output.fileno(), 1)
                os.dup2(output.fileno(), 2)
                signal.alarm(TIME_LIMIT)
                print(judge(test), end="", file=verdict, flush=True)
                sys.stdout.flush()
            finally:
                os._exit(0)
        # Until the child is reaped, its group cannot be anyone else's.
        end = os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
        os.killpg(child, signal.SIGKILL)
        os.waitpid(child, 0)
        verdict.seek(0)
        output.seek(0)
        return verdict.read() or f"fail ended by signal {end.si_status}", output.read()


def run(device: str, options: argparse.Namespace) -> None:
    tests = [test for test in load(device) if re.search(options.only, test.id())]
    tests = [test for test in tests if options.foreign or not test.id().startswith(FOREIGN)]
    gc.freeze()  # Else each child copies every page that the collector visits.
    path = options.directory / device
    with path.open("w", buffering=1) as results, open(f"{path}.log", "w", buffering=1) as log:
        for test in tests:
            start = time.monotonic()
            verdict, output = judge_apart(test)
            outcome, reason = verdict.split(" ", 1)
            name, seconds = test.id().removeprefix("tests."), time.monotonic() - start
            print(name, outcome, f"{seconds:.2f}", *reason.split(), file=results)
            if outcome == "fail":
                print("===", name, output, sep="\n", file=log)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("devices", nargs="+", metavar="device")
    parser.add_argument("--only", default="", help="a pattern for the names of the tests")
    parser.add_argument("--foreign", action="store_true", help="also other hardware's own tests")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        unpack(Path(scratch, "tests"))
        sys.path[:0] = scratch, f"{scratch}/tests"
        importlib.import_module("tests")
        get_device_list()  # Loads the providers once, and not for each test.
        with ProcessPoolExecutor(os.cpu_count(), get_context("fork")) as pool:
            for job in [pool.submit(run, device, options) for device in options.devices]:
                job.result()


if __name__ == "__main__":
    main()
