# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Usage: churn.py DEVICE...

Makes good verbs calls until it is killed, so that a lying card has objects and commands to lie
about. Any call may fail, and a device may go and come back.
"""

import sys
import time
from contextlib import suppress
from random import Random
from threading import Thread

from generate import make_room
from program import Program
from uverbs import Memory

CALLS_PER_OPEN = 100
PAUSE = 0.02


def churn(name: str) -> None:
    random, memory = Random(1), Memory()
    while True:
        with suppress(OSError, ValueError):
            program = Program(name, memory, random)
            try:
                use(program)
            finally:
                program.device.close()
        time.sleep(10 * PAUSE)


def use(program: Program) -> None:
    program.furnish()
    calls = program.calls()
    for _ in range(CALLS_PER_OPEN):
        with suppress(OSError):
            program.send(make_room(program, program.random.choice(calls)()))
        # Only here does a program's CQ pass through the kernel. This also fails if the card has.
        program.send(program.poll_cq() if program.family == "amso" else program.query())
        time.sleep(PAUSE)


if __name__ == "__main__":
    for device in sys.argv[1:]:
        Thread(target=churn, args=[device]).start()
