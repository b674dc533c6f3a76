# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Tests of completion queues, for queues.py."""

import ctypes
import errno
import mmap
import os
import select
import struct
import time

import pyverbs.enums as e
from link import (
    PATIENCE,
    SIZE,
    Link,
    command,
    refused,
)
from pyverbs.cq import CQ, CQEX, CompChannel, CqInitAttrEx, PollCqAttr

EXTENDED_MODIFY_CQ = 0x80000000 | 57


def moderate(end, count, period):
    header = struct.pack("IHH16x", EXTENDED_MODIFY_CQ, 2, 0)
    command(end, lambda cq: header + struct.pack("IIHH4x", cq, 1, count, period))


def open_channel(end):
    """Returns a completion channel and its file descriptor, which is the lowest free one."""
    os.close(descriptor := os.dup(0))
    channel = CompChannel(end.context)
    assert "infinibandevent" in os.readlink(f"/proc/self/fd/{descriptor}")
    return channel, descriptor


def moderation(one, other):
    """a moderated CQ holds its event back until the count or the period is reached"""
    limits = other.context.query_device_ex().cq_mod_caps
    assert (limits.max_cq_count, limits.max_cq_period) == (0xFFFF, 0xFFFF)
    channel, descriptor = open_channel(other)
    other.cq.close()
    other.cq = CQ(other.context, 15, None, channel)
    link = Link(one, other)

    def delay(messages):
        other.cq.req_notify()
        for _ in range(messages):
            link.expect()
        start = time.monotonic()
        for _ in range(messages):
            link.send()
        assert select.select([descriptor], [], [], PATIENCE)[0]
        taken = time.monotonic() - start
        channel.get_cq_event(other.cq)
        for _ in range(messages):
            link.sent()
            other.completion()
        return taken

    # A stall of the guest can only lengthen a delay, so one short one is proof.
    held = 0.06
    moderate(other, 3, 0xFFFF)
    assert all(delay(2) >= held for _ in range(3))
    assert any(delay(3) < held for _ in range(50))
    moderate(other, 0, 0)
    assert any(delay(1) < held for _ in range(50))


def time_stamps(one, other):
    """time stamps lie between readings of the mapped clock, which runs at its stated rate"""
    device = other.context.query_device_ex()
    assert device.completion_timestamp_mask == (1 << 48) - 1
    flags = e.IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | e.IBV_WC_EX_WITH_BYTE_LEN
    other.cq = CQEX(other.context, CqInitAttrEx(cqe=3, wc_flags=flags))
    link = Link(one, other)

    def clock():
        return other.context.query_rt_values_ex()[1]

    for number in range(10):
        link.expect(number)
        before = clock()
        link.send()
        link.sent()
        while other.cq.start_poll(PollCqAttr()) == errno.ENOENT:
            time.sleep(0.001)
        stamp = other.cq.read_timestamp()
        assert (other.cq.status, other.cq.wr_id, other.cq.read_byte_len()) == (0, number, SIZE)
        other.cq.end_poll()
        assert (stamp - before) & device.completion_timestamp_mask <= clock() - before

    start, first = time.monotonic(), clock()
    time.sleep(0.1)
    seconds = (clock() - first) / (device.hca_core_clock * 1000)
    assert 0.09 <= seconds <= (time.monotonic() - start) * 1.1


def clock_page(one, _other):
    """the page of the clock cannot be written"""
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_long

    def attempt(protection):
        offset = ctypes.c_long(3 * mmap.PAGESIZE)
        return libc.mmap(0, mmap.PAGESIZE, protection, mmap.MAP_SHARED, one.context.cmd_fd, offset)

    both = mmap.PROT_READ | mmap.PROT_WRITE
    assert (attempt(both), ctypes.get_errno()) == (-1, errno.EPERM)
    page = ctypes.c_long(attempt(mmap.PROT_READ))
    assert (libc.mprotect(page, mmap.PAGESIZE, both), ctypes.get_errno()) == (-1, errno.EACCES)
    assert libc.munmap(page, mmap.PAGESIZE) == 0


def resize(one, other):
    """an armed CQ that has wrapped keeps its entries through a resize"""
    channel, _ = open_channel(other)
    other.cq = CQ(other.context, 7, None, channel)
    link = Link(one, other)

    def deliver(numbers):
        for number in numbers:
            link.expect(number)
            link.send()
            link.sent()

    for _ in range(5):
        link.carry()
    deliver(range(6))
    with refused(errno.EINVAL):
        other.cq.resize(other.context.query_device().max_cqe + 1)
    other.cq.resize(200)
    assert other.cq.cqe == 255
    assert [other.completion().wr_id for _ in range(6)] == [*range(6)]
    other.cq.req_notify()
    deliver(range(50))
    channel.get_cq_event(other.cq)
    assert [other.completion().wr_id for _ in range(50)] == [*range(50)]
