# SPDX-License-Identifier: GPL-2.0 OR MIT
"""What one program can take from another: no doorbell, no object, and nothing that it has."""

import argparse
import errno
import mmap
import os
import re
import resource
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from random import Random

from program import DESTROYS, LOCAL_WRITE, NOBODY, RC, UD, XRC_RECEIVE, Program
from uverbs import PAGE, Call, Memory, map_pages, part, protect, unmap
from uverbs import Command as C

READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE
CLOCK_PAGE = 3


def start(name: str) -> Program:
    program = Program(name, Memory(), Random(1))
    program.furnish()
    return program


def refused(action: Callable[[], object], *codes: int) -> None:
    try:
        action()
    except OSError as error:
        assert error.errno in codes, error
    else:
        raise AssertionError("it was allowed")


def turned_down(program: Program, call: Call, *codes: int) -> None:
    refused(lambda: program.send(call), *codes or (errno.EINVAL, errno.ENOENT))


def mapped_registers() -> list[int]:
    """The start of each mapping of device memory in the machine, the kernel's too."""
    listing = Path("/sys/kernel/debug/x86/pat_memtype_list").read_text()
    return [int(start, 16) for start in re.findall(r"\[mem 0x(\w+)-", listing)]


def map_everything(program: Program) -> tuple[set[int], list[int]]:
    """Returns the physical pages that a program can write to, and where it has them."""
    before, addresses = mapped_registers(), []
    for page in [*range(8), *(n << shift for shift in range(3, 51) for n in (1, 3))]:
        with suppress(OSError):
            offset = page * PAGE % (1 << 63)
            addresses += [map_pages(PAGE, READ_WRITE, mmap.MAP_SHARED, program.device.fd, offset)]
    pages = set(mapped_registers()) - set(before)
    assert len(pages) == len(addresses), "a page is someone else's as well"
    return pages, addresses


def doorbells(name: str) -> None:
    one, other = start(name), start(name)
    (pages, addresses), (others, more) = map_everything(one), map_everything(other)
    assert len(pages) == len(others) == {"mlx": 2, "mthca": 1, "amso": 0}[one.family]
    assert not pages & others
    fd = one.device.fd
    refused(lambda: map_pages(2 * PAGE, READ_WRITE, mmap.MAP_SHARED, fd), errno.EINVAL)
    with suppress(OSError):
        addresses += [map_pages(PAGE, mmap.PROT_READ, mmap.MAP_SHARED, fd, CLOCK_PAGE * PAGE)]
        refused(lambda: protect(addresses[-1], PAGE, READ_WRITE), errno.EACCES)

    # While a program has its pages, even with the file closed, nobody else is given them.
    one.device.close()
    third = start(name)
    addresses += map_everything(third)[1]
    for address in addresses + more:
        unmap(address, PAGE)
    other.device.close()
    third.device.close()


def objects(name: str) -> None:
    owner, stranger = start(name), Program(name, Memory(), Random(1))
    for kind, made in owner.objects.items():
        for handle in made:
            turned_down(stranger, stranger.destroy(kind, handle))
    stranger.furnish()
    if owner.family == "mthca":
        # The library names the domain of a CQ's ring by the card's number for it.
        own = stranger.any("pd").number
        for number in {*range(16), *range(max(0, own - 16), own), own | 1 << 24} - {own}:
            call = stranger.create_cq()
            call.driver.values[1] = number
            turned_down(stranger, call)
    if owner.family == "mlx":
        # An XRC target is named by its number, but only within its domain.
        for program in owner, stranger:
            program.send(Call(C.OPEN_XRCD, part("II", 0xFFFFFFFF, 0o100), 4))
        target = owner.make(owner.create_qp(XRC_RECEIVE))
        turned_down(stranger, stranger.open_qp(target.number))
        owner.send(owner.open_qp(target.number))
    stranger.device.close()
    finish(owner)


def finish(program: Program) -> None:
    """The program's objects all still work, and it can make more."""
    program.send(program.query_qp())
    program.send(program.create_qp(RC))
    for kind in DESTROYS:
        for handle in sorted(program.objects[kind], reverse=True):
            program.send(program.destroy(kind, handle))
    program.device.close()


def until_refused(action: Callable[[], object]) -> int:
    for count in range(1 << 20):
        try:
            action()
        except OSError as error:
            assert error.errno in (errno.ENOMEM, errno.ENOSPC), error
            return count
    raise AssertionError("there is no limit")


def contexts(name: str) -> None:
    """Programs that have the device open do not notice that nobody else can open it."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (1 << 15, 1 << 15))
    bystander, hoard = start(name), []
    memory, random = bystander.memory, bystander.random
    assert until_refused(lambda: hoard.append(Program(name, memory, random))) > 100
    finish(bystander)
    for program in hoard:
        program.device.close()
    finish(start(name))


def domains(name: str) -> None:
    bystander, hoarder = start(name), start(name)
    assert until_refused(lambda: hoarder.send(hoarder.alloc_pd())) > 100
    finish(bystander)
    hoarder.device.close()
    finish(start(name))


def group_members(name: str) -> None:
    bystander, hoarder = start(name), start(name)

    def join(program: Program, group: int) -> Call:
        qp = program.make(program.create_qp(UD))
        program.send(program.membership(C.ATTACH_MCAST, qp.handle, group))
        return program.membership(C.DETACH_MCAST, qp.handle, group)

    leave = join(bystander, 1)
    assert until_refused(lambda: join(hoarder, 1)) >= 7
    bystander.send(join(bystander, 2))
    bystander.send(leave)
    hoarder.device.close()
    bystander.send(join(bystander, 1))
    finish(bystander)


def pinned_memory(name: str) -> None:
    """Rings and doorbell records count as locked memory, as regions do, and all of it returns."""
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (128 * PAGE, 128 * PAGE))
    os.seteuid(NOBODY)
    program = start(name)
    call = program.reg_mr()
    call.core.values[:] = program.memory.read_only, PAGE, 0, program.handle("pd"), LOCAL_WRITE
    turned_down(program, call, errno.EFAULT)
    assert 0 < until_refused(lambda: program.send(program.reg_mr())) < 128
    assert program.family == "amso" or until_refused(lambda: fill_with_cqs(program)) < 128
    program.device.close()
    assert re.search(r"VmPin:\s+0 kB", Path("/proc/self/status").read_text())
    os.seteuid(0)


def fill_with_cqs(program: Program) -> None:
    call = program.create_cq()
    if program.family == "mthca":
        # Its library registers the rings itself, so only new pages of records are pinned here.
        page = 8 + len(program.objects["cq"])
        call.driver.values[3::2] = program.memory.arena + page * PAGE, page * PAGE // 8
    program.send(call)


TESTS = {
    test.__name__: test
    for test in (doorbells, objects, contexts, domains, group_members, pinned_memory)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", metavar="TEST:DEVICE", help=", ".join(TESTS))
    for case in parser.parse_args().cases:
        test, name = case.split(":")
        print(case, flush=True)
        TESTS[test](name)


if __name__ == "__main__":
    main()
