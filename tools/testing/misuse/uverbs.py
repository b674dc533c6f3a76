# SPDX-License-Identifier: GPL-2.0 OR MIT
"""The uverbs commands as bytes, with no library to keep them sensible."""

import ctypes
import mmap
import os
import struct
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

PAGE = mmap.PAGESIZE
ARENA = 256 * PAGE
EXTENDED = 1 << 31
UNTOUCHED = b"\xa5"
# The bytes that are offered for the driver's part of a reply: more than any driver has to say.
DRIVER_ROOM = 64

libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = ctypes.c_long


class Command(IntEnum):
    GET_CONTEXT = 0
    QUERY_DEVICE = 1
    QUERY_PORT = 2
    ALLOC_PD = 3
    DEALLOC_PD = 4
    REG_MR = 9
    REREG_MR = 11
    DEREG_MR = 13
    ALLOC_MW = 14
    DEALLOC_MW = 16
    CREATE_CQ = 18
    RESIZE_CQ = 19
    DESTROY_CQ = 20
    POLL_CQ = 21
    REQ_NOTIFY_CQ = 23
    CREATE_QP = 24
    QUERY_QP = 25
    MODIFY_QP = 26
    DESTROY_QP = 27
    POST_SEND = 28
    POST_RECV = 29
    ATTACH_MCAST = 30
    DETACH_MCAST = 31
    CREATE_SRQ = 32
    MODIFY_SRQ = 33
    QUERY_SRQ = 34
    DESTROY_SRQ = 35
    OPEN_XRCD = 37
    CLOSE_XRCD = 38
    CREATE_XSRQ = 39
    OPEN_QP = 40
    EX_QUERY_DEVICE = EXTENDED | 1
    EX_CREATE_CQ = EXTENDED | 18
    EX_CREATE_QP = EXTENDED | 24
    EX_MODIFY_CQ = EXTENDED | 57


@dataclass
class Part:
    """Fields, with a letter of the struct module for each. P is a 64-bit address."""

    letters: str = ""
    values: list[int] = field(default_factory=list)

    def __add__(self, other: "Part") -> "Part":
        return Part(self.letters + other.letters, self.values + other.values)

    def pack(self) -> bytes:
        return struct.pack("=" + self.letters.replace("P", "Q"), *self.values)


def part(letters: str, *values: int) -> Part:
    """Fields that are left out are zero."""
    return Part(letters, [*values] + [0] * (len(letters) - len(values)))


@dataclass
class Call:
    command: Command
    core: Part
    reply: int = 0
    """The size of the core's part of the reply."""
    driver: Part = field(default_factory=Part)
    room: int = DRIVER_ROOM
    """The size of the driver's part."""
    reply_address: int | None = None


def map_pages(size: int, protection: int, flags: int, fd: int = -1, offset: int = 0) -> int:
    size_t, off_t = ctypes.c_size_t, ctypes.c_long
    address: int = libc.mmap(None, size_t(size), protection, flags, fd, off_t(offset))
    if address == -1:
        raise OSError(ctypes.get_errno(), "mmap")
    return address


def protect(address: int, size: int, protection: int) -> None:
    if libc.mprotect(ctypes.c_void_p(address), ctypes.c_size_t(size), protection):
        raise OSError(ctypes.get_errno(), "mprotect")


def unmap(address: int, size: int) -> None:
    libc.munmap(ctypes.c_void_p(address), ctypes.c_size_t(size))


class Memory:
    """A page for replies, a read-only page and an arena, each followed by a hole."""

    def __init__(self) -> None:
        self.map = mmap.mmap(-1, 5 * PAGE + ARENA, flags=mmap.MAP_PRIVATE)
        self.replies = ctypes.addressof(ctypes.c_char.from_buffer(self.map))
        self.hole, self.read_only, self.arena = (self.replies + n * PAGE for n in (1, 2, 4))
        for hole in self.hole, self.read_only + PAGE, self.arena + ARENA:
            protect(hole, PAGE, 0)
        protect(self.read_only, PAGE, mmap.PROT_READ)

    def write(self, address: int, data: bytes) -> None:
        """Does nothing outside the arena."""
        if self.arena <= address <= self.arena + ARENA - len(data):
            start = address - self.replies
            self.map[start : start + len(data)] = data


class Device:
    """An open device file. It has no context until it is sent GET_CONTEXT."""

    def __init__(self, name: str, memory: Memory) -> None:
        (node,) = Path("/sys/class/infiniband", name, "device/infiniband_verbs").iterdir()
        self.fd = os.open(f"/dev/infiniband/{node.name}", os.O_RDWR)
        self.events: int | None = None
        self.memory = memory

    def close(self) -> None:
        os.close(self.fd)
        if self.events is not None:
            os.close(self.events)

    def send(self, call: Call) -> bytes:
        """Returns the reply, after checking that the kernel wrote nothing beyond it."""
        memory = self.memory
        address = memory.replies if call.reply_address is None else call.reply_address
        core, driver = call.core.pack(), call.driver.pack()
        room = call.room if call.reply else 0
        if call.command & EXTENDED:
            driver += bytes(-len(driver) % 8)
            room -= room % 8
            sizes = len(core) // 8, call.reply // 8, address * bool(call.reply)
            header = struct.pack("=IHHQHH4x", call.command, *sizes, len(driver) // 8, room // 8)
        else:
            driver += bytes(-len(driver) % 4)
            core = struct.pack("=Q", address) * bool(call.reply) + core
            words = (8 + len(core) + len(driver)) // 4, (call.reply + room) // 4
            header = struct.pack("=IHH", call.command, *words)
        memory.map[:PAGE] = UNTOUCHED * PAGE
        start = address - memory.replies if memory.replies <= address < memory.hole else PAGE
        end = min(start + call.reply + room, PAGE)
        try:
            os.write(self.fd, header + core + driver)
        finally:
            assert not (memory.map[:start] + memory.map[end:PAGE]).strip(UNTOUCHED), call
        reply = memory.map[start:end]
        if call.command == Command.GET_CONTEXT:
            self.events = word(reply)
        return reply


def word(reply: bytes, index: int = 0) -> int:
    return int.from_bytes(reply[4 * index : 4 * index + 4], "little")
