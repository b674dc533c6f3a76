# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Faults under traffic, after which a card must work again. Any driver can be put to them."""

import ctypes
import os
import random
import shlex
import struct
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cards import VM, Card, Log, run
from jobs import PATIENCE, Child, eventually, on_each, share, test
from traffic import REFUSED, TOLD, Program, configure, data_arrives, peer_of, victims

# In the status of uncorrectable errors. The first is fatal.
MALFORMED_PACKET, COMPLETION_TIMEOUT = 1 << 18, 1 << 14
# Seconds for an administrator's command. Any wait for a dead card would take longer.
PROMPTLY = float(os.environ.get("PROMPTLY", 20))
SYS_KEXEC_FILE_LOAD, REBOOT_KEXEC = 320, 0x45584543


def nothing(_card: Card) -> None:
    pass


@dataclass(frozen=True)
class Fault:
    name: str
    strike: Callable[[Card], None]
    mend: Callable[[Card], None] = nothing
    """What the administrator does once the program has been told."""


def fatal_error(card: Card) -> None:
    card.fault("crash" if card.is_iwarp else "fatal-error")


def swallow(card: Card) -> None:
    card.fault("silent" if card.is_iwarp else "swallow")


def report_error(card: Card, status: int) -> None:
    """Makes the card's root port report an error."""
    bus, slot = card.path.resolve().parent.name.split(":")[1:]
    place = [int(part, 16) for part in (bus, *slot.split("."))]
    Path("/dev/aer_inject").write_bytes(struct.pack("3B7I", *place, status, *[0] * 6))


def pcie_error(card: Card) -> None:
    if not card.is_iwarp:
        card.fault("pcie-error")
    report_error(card, MALFORMED_PACKET)


def reset(card: Card) -> None:
    (card.path / "reset").write_text("1")


def unbind(card: Card) -> None:
    if not card.is_iwarp:
        run("simctl", "flap", f"hca{card.number}", 1, "--count=20", "--interval=25")
    card.unbind()
    card.assert_holds_nothing()


def unbind_in_restart(card: Card) -> None:
    before = card.incarnation()
    fatal_error(card)
    eventually(lambda: card.incarnation() != before, PROMPTLY)
    card.unbind()


def bind_afresh(card: Card) -> None:
    if card.is_iwarp:
        card.fault("restart")
    card.bind()


def vanish(card: Card) -> None:
    card.fault("gone")
    card.remove()


def put_back(card: Card) -> None:
    card.fault("back")
    card.rescan()


def keep_failing(card: Card) -> None:
    card.fault("garbage-firmware")
    card.fault("fatal-error")


def revive(card: Card) -> None:
    log = Log()
    limit = int(dict(word.partition("=")[::2] for word in parameters())["rdma_rs.restarts"])
    assert eventually(lambda: log.count(card.address, "no more restarts")), "it never gives up"
    assert log.count(card.address, "did not restart") == limit, log.lines
    card.fault("clear")
    reset(card)


def parameters() -> list[str]:
    return Path("/proc/cmdline").read_text().split()


# In this order, three restarts are enough, whether one card takes all or two take turns.
FAULTS = {
    "fatal": Fault("a fatal firmware error", fatal_error),
    "pcie": Fault("a fatal PCIe error", pcie_error),
    "reset": Fault("a reset through sysfs", reset),
    "unbind": Fault("unbinding while the link flaps", unbind, Card.bind),
    "swallow": Fault("a command that never ends", swallow),
    "pcie-minor": Fault("a PCIe time-out", lambda card: report_error(card, COMPLETION_TIMEOUT)),
    "surprise": Fault("surprise removal", vanish, put_back),
    "remove": Fault("removal through sysfs", Card.remove, Card.rescan),
    "interrupted": Fault("unbinding during a restart", unbind_in_restart, bind_afresh),
    "hopeless": Fault("a card that keeps failing, then a reset", keep_failing, revive),
}


def prepare(card: Card) -> None:
    assert eventually(lambda: card.incarnation() and card.has_interface()), "no device"
    configure(card)
    assert eventually(lambda: card.is_active() and peer_of(card).is_active()), "no active port"


def suffer(card: Card, fault: Fault) -> None:
    """Goes on after a disappointment, so as to tell all that a driver does."""
    prepare(card)
    name, interface, before, log = card.name, card.interface(0), card.incarnation(), Log()
    program, problems = Program(card), []

    def is_back() -> bool:
        return card.incarnation() not in (None, before)

    action = Child(lambda: fault.strike(card))
    if not action.ends(PROMPTLY):
        problems.append("the command blocks while the program runs")
    elif not program.says(REFUSED):
        problems.append("verbs still succeed")
    if not program.says(TOLD, 0 if problems else PROMPTLY):
        problems.append("the program gets no fatal event")
    if not action.ends(0):
        program.kill()
    try:
        assert action.succeeds(), "the command fails"
        fault.mend(card)
        if not eventually(is_back, PROMPTLY if problems else PATIENCE):
            program.kill()
            assert eventually(is_back, PROMPTLY), "the device does not come back"
            problems.append("the device comes back only once the program has exited")
        prepare(card)
        assert data_arrives(card), "no traffic afterwards"
        assert not log.count(f"{interface}: timing out"), "IPoIB's requests are not flushed"
        assert fault.mend != nothing or card.name == name, f"{name} comes back as {card.name}"
    except AssertionError as error:
        problems.append(str(error))
    finally:
        program.kill()
    assert not problems, "; ".join(problems)


def rename(card: Card) -> None:
    """As udev does on most systems. The driver would not choose this name by itself."""
    if card.driver.startswith(("ib_hermon", "ib_arbel")) and not card.name.startswith("ibp"):
        run("rdma", "dev", "set", card.name, "name", f"ibp{card.number}")


def applies(key: str, card: Card) -> bool:
    # Each reset ends all of an AMSO1100's faults.
    return key != "hopeless" or not card.is_iwarp


def recovery(*keys: str) -> None:
    """Each of the named faults, or all, once for each model and driver."""
    cards = victims()

    def job(card: Card) -> None:
        for key in share([key for key in keys or FAULTS if applies(key, card)], card, cards):
            with test(f"{card}: {FAULTS[key].name}"):
                if not card.incarnation():  # The last fault was the end of it.
                    card.unbind()
                    bind_afresh(card)
                rename(card)
                suffer(card, FAULTS[key])

    on_each(cards, job)


def mixed(seconds: str, seed: str = "1") -> None:
    """Faults in a random order on all cards at once, until the time is up."""
    deadline = time.monotonic() + float(seconds)
    has_aer = os.path.exists("/dev/aer_inject")
    keys = [key for key in FAULTS if key != "hopeless" and (has_aer or "pcie" not in key)]

    def job(card: Card) -> None:
        rng, count = random.Random(f"{seed} {card.number}"), 0
        with test(f"{card}: {seconds} s of traffic and faults, seed {seed}"):
            while not count or time.monotonic() < deadline:
                key, count = rng.choice(keys), count + 1
                os.write(2, f"# {card}: fault {count}, {key}\n".encode())
                suffer(card, FAULTS[key])

    on_each(victims(), job)


def suspend() -> None:
    """Suspends every device with programs at work. The kernel then wakes up by itself."""
    cards = victims()
    for card in cards:
        prepare(card)
    before = {card: (card.name, card.incarnation(), Program(card)) for card in cards}
    with test("the machine suspends and resumes"):
        Path("/sys/power/pm_test").write_text("platform")
        Path("/sys/module/suspend/parameters/pm_test_delay").write_text("1")
        Path("/sys/power/state").write_text("freeze")
        assert int(Path("/sys/power/suspend_stats/success").read_text()) == 1
    for peer in {peer_of(card) for card in cards}:
        prepare(peer)

    def job(card: Card) -> None:
        name, incarnation, program = before[card]
        with test(f"{card}: suspend and resume"):
            assert program.says(TOLD, PROMPTLY), "the program gets no fatal event"
            assert card.incarnation() != incarnation and card.name == name
            prepare(card)
            assert data_arrives(card), "no traffic afterwards"

    on_each(cards, job)
    for _, _, program in before.values():
        program.kill()


def kexec(parameter: str) -> None:
    """Starts the same kernel again, with one more parameter and with programs at work."""
    cards = victims()
    for card in cards:
        prepare(card)
    _programs = [Program(card) for card in cards]
    settings = dict(word.split("=", 1) for word in shlex.split((VM / "settings").read_text()))
    files = [
        os.open(name, os.O_RDONLY) for name in (f"{settings['kernel']}/vmlinuz", VM / "initramfs")
    ]
    line = " ".join([*parameters(), parameter]).encode()
    libc = ctypes.CDLL(None, use_errno=True)
    size, flags = ctypes.c_ulong(len(line) + 1), ctypes.c_ulong(0)
    if libc.syscall(SYS_KEXEC_FILE_LOAD, *files, size, line, flags) == 0:
        libc.reboot(REBOOT_KEXEC)
    raise OSError(ctypes.get_errno(), "kexec failed")
