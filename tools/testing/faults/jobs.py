# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Runs tests in processes of their own, on all cards at once."""

import os
import select
import signal
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from cards import Card

PATIENCE = float(os.environ.get("PATIENCE", 60))  # Seconds for anything that must happen.


def eventually(condition: Callable[[], object], seconds: float = PATIENCE) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


class Child:
    """Runs a function in a forked process. Its files close when that ends, with no clean-up."""

    def __init__(self, function: Callable[[], object]) -> None:
        self.status: int | None = None
        self.pid = os.fork()
        if not self.pid:
            try:
                function()
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        self.handle = os.pidfd_open(self.pid)

    def ends(self, seconds: float | None = PATIENCE) -> bool:
        if self.status is None and select.select([self.handle], [], [], seconds)[0]:
            self.status = os.waitpid(self.pid, 0)[1]
            os.close(self.handle)
        return self.status is not None

    def kill(self) -> None:
        if self.status is None:
            os.kill(self.pid, signal.SIGKILL)
        assert self.ends(), "a process cannot be killed"

    def succeeds(self, seconds: float | None = PATIENCE) -> bool:
        self.ends(seconds)
        self.kill()
        return self.status == 0


def report(name: str, status: int, seconds: float) -> None:
    """To `faults` in lib.sh."""
    os.write(1, f"{status} {seconds:.0f} {name}\n".encode())


@contextmanager
def test(name: str) -> Iterator[None]:
    """Reports the outcome of its block."""
    start, status, reason = time.monotonic(), 0, ""
    try:
        yield
    except Exception as error:
        if not isinstance(error, AssertionError) or not error.args:
            traceback.print_exc()
        status, reason = 1, f": {error}".replace("\n", " ")
    report(name + reason, status, time.monotonic() - start)


def share[T](work: Sequence[T], card: Card, cards: Iterable[Card]) -> Sequence[T]:
    """The part of `work` for `card`, when cards with the same model and driver divide it."""
    team = [other for other in cards if str(other) == str(card)]
    return work[team.index(card) :: len(team)]


def on_each(cards: Iterable[Card], job: Callable[[Card], object]) -> None:
    def start(card: Card) -> Child:
        return Child(lambda: job(card))

    for card, child in [(card, start(card)) for card in cards]:
        if not child.succeeds(None):
            report(f"{card}: its tests were cut short", 1, 0)
