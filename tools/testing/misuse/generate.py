# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Makes malformed verbs calls, between good ones that give them objects to work on.

A call may succeed or fail. It must not write beyond its reply, show the kernel's memory, stop the
card or harm a bystander's objects. The kernel's own checks do the rest.
"""

import argparse
import errno
import mmap
import os
import re
import resource
from collections import Counter
from random import Random

from program import DESTROYS, MAKES, NOBODY, Program, greeting
from uverbs import ARENA, PAGE, Call, Device, Memory, Part, map_pages, part, unmap
from uverbs import Command as C

CALLS_PER_OPEN = 1000
MOST_OF_A_KIND = 8
KERNEL_ADDRESSES = [0xFFFF888000001000, 0xFFFFFFFF81000000]
# A pointer to the kernel's heap or image on x86-64, in little-endian order.
KERNEL_POINTER = re.compile(rb"(?s)(.{8})*?(.{5}[\x80-\xfe]\xff\xff|...[\x80-\xc1]\xff{4})")
# The most that any driver says after the core's reply, and which must be followed by zeros.
LONGEST_DRIVER_REPLY = 16
BITS = {"B": 8, "H": 16, "I": 32, "Q": 64, "P": 64}


class Spoiler:
    def __init__(self, memory: Memory, random: Random, foreign: list[int]) -> None:
        self.memory, self.random, self.foreign = memory, random, foreign

    def number(self, good: int, bits: int) -> int:
        random, power = self.random, 1 << self.random.randrange(bits)
        choices = [0, -1, good + 1, good - 1, good ^ power, power, power - 1, power + 1, -power]
        choices += [random.randrange(32), random.getrandbits(bits), random.choice(self.foreign)]
        return random.choice(choices) % (1 << bits)

    def address(self, good: int) -> int:
        """Never one of the interpreter's own, which the card could then write to."""
        memory = self.memory
        choices = [0, good + 1, good + 4, good + PAGE - 8, memory.hole, memory.read_only]
        choices += [memory.arena + ARENA - PAGE, (1 << 47) - PAGE, 1 << 63, (1 << 64) - PAGE]
        return self.random.choice(choices + KERNEL_ADDRESSES) % (1 << 64)

    def field(self, fields: Part) -> None:
        index = self.random.randrange(len(fields.values))
        letter, good = fields.letters[index], fields.values[index]
        bad = self.address(good) if letter == "P" else self.number(good, BITS[letter])
        fields.values[index] = bad

    def spoil(self, call: Call) -> None:
        random, memory = self.random, self.memory
        way = random.random()
        if way < 0.3 and call.driver.values:
            self.field(call.driver)
        elif way < 0.8 and call.core.values:
            self.field(call.core)
        elif way < 0.88 and call.reply:
            # Also replies of which only the start can be written.
            near_the_end = memory.hole - 4 * random.randrange(1, 2 + call.reply // 4)
            bad = [0, memory.read_only, KERNEL_ADDRESSES[0], near_the_end, near_the_end]
            call.reply_address = random.choice(bad)
        elif way < 0.92 and call.reply and call.command != C.POLL_CQ:
            call.room = random.choice([0, 4, 8, 12, 1024])
        elif call.driver.values and random.random() < 0.5:
            keep = random.randrange(len(call.driver.values))
            call.driver = Part(call.driver.letters[:keep], call.driver.values[:keep])
        else:
            call.driver += part("Q" * random.choice([1, 2, 64]), random.getrandbits(64))


def check_reply(call: Call, reply: bytes) -> None:
    if call.command in (C.QUERY_DEVICE, C.EX_QUERY_DEVICE, C.QUERY_QP, C.POLL_CQ):
        # These have masks, and what the program itself gave.
        reply = bytes(call.reply) + reply[call.reply :] * (call.command != C.POLL_CQ)
    assert not KERNEL_POINTER.match(reply), (call, reply)
    assert not reply[call.reply + LONGEST_DRIVER_REPLY :].strip(b"\0\xa5"), (call, reply)


def map_badly(program: Program, spoiler: Spoiler) -> None:
    random = program.random
    size = random.choice([PAGE, PAGE, PAGE, 2 * PAGE, 1 << 30])
    page = random.choice([random.randrange(6), spoiler.number(1, 51)])
    flags = random.choice([mmap.MAP_SHARED, mmap.MAP_SHARED, mmap.MAP_PRIVATE])
    unmap(map_pages(size, random.randrange(8), flags, program.device.fd, page * PAGE), size)
    assert size == PAGE and page in (0, 1, 3), f"mapped {size} bytes at page {page}"


def greet_badly(program: Program, spoiler: Spoiler) -> None:
    device, call = Device(program.name, program.memory), greeting()
    spoiler.spoil(call)
    try:
        check_reply(call, device.send(call))
    finally:
        device.close()


def make_room(program: Program, call: Call) -> Call:
    kind = MAKES.get(call.command, ("",))[0]
    return program.destroy(kind) if len(program.objects[kind]) >= MOST_OF_A_KIND else call


def misbehave(program: Program, spoiler: Spoiler, count: int, outcomes: Counter[str]) -> None:
    """Makes `count` malformed calls."""
    random, calls = program.random, program.calls()
    while count:
        call, is_spoiled = make_room(program, random.choice(calls)()), random.random() < 0.7
        name, way = call.command.name, random.random()
        try:
            if is_spoiled and way < 0.04:
                name = "mmap" if way < 0.03 else C.GET_CONTEXT.name
                (map_badly if way < 0.03 else greet_badly)(program, spoiler)
            else:
                for _ in range(is_spoiled * random.choice([1, 1, 1, 2, 3])):
                    spoiler.spoil(call)
                check_reply(call, program.send(call))
            outcome = "done"
        except OSError as error:
            assert error.errno not in (errno.EIO, errno.ENODEV), (call, error)
            outcome = "refused"
        count -= is_spoiled
        outcomes[f"{name} {outcome}"] += 1


def run(name: str, count: int, seed: int) -> None:
    random, outcomes = Random(seed), Counter[str]()
    bystander = Program(name, Memory(), random)
    bystander.furnish()
    secret = random.randbytes(ARENA // 2)
    place = slice(-PAGE - len(secret), -PAGE)
    bystander.memory.map[place] = secret
    foreign = [each.number for kind in bystander.objects.values() for each in kind.values()]
    for done in range(0, count, CALLS_PER_OPEN):
        program = Program(name, Memory(), random)
        program.furnish()
        spoiler = Spoiler(program.memory, random, foreign)
        misbehave(program, spoiler, min(CALLS_PER_OPEN, count - done), outcomes)
        program.device.close()
    assert bystander.memory.map[place] == secret
    for kind in DESTROYS:
        for handle in [*bystander.objects[kind]]:
            bystander.send(bystander.destroy(kind, handle))
    bystander.device.close()

    print(f"{name}: {count} malformed calls;", *(f"{n} {o}," for o, n in sorted(outcomes.items())))
    # A generator whose calls are all turned down at the door would show nothing.
    for command in C.REG_MR, C.CREATE_CQ, C.CREATE_QP, C.MODIFY_QP, C.DESTROY_QP:
        assert outcomes[f"{command.name} done"] and outcomes[f"{command.name} refused"], command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devices", nargs="+")
    parser.add_argument("--calls", type=int, required=True, help="the malformed ones, in all")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (64 * ARENA, 64 * ARENA))
    os.setuid(NOBODY)
    for name in options.devices:
        run(name, -(-options.calls // len(options.devices)), options.seed)


if __name__ == "__main__":
    main()
