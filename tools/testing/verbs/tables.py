# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Usage: tables.py DEVICE multicast|members|events|memory|churn

Fills the tables that a driver keeps for the card, and checks that the card still finds things.
"""

import errno
import ipaddress
import mmap
import os
import struct
import sys

import pyverbs.enums as e
from endpoint import QKEY, Endpoint, Region, connect, receive_request, send_request
from pyverbs.addr import AH, GID, AHAttr, GlobalRoute
from pyverbs.cq import CQ, CompChannel
from pyverbs.pd import PD

ATTACH, DETACH = 30, 31
MLID, MULTICAST_QPN = 0xC123, 0xFFFFFF
GRH = 40
MIB = 1 << 20


def mgid(group):
    return ipaddress.IPv6Address("ff12:4321::") + group


class Member:
    """A UD queue pair. pyverbs has no multicast verbs, so they go straight to the kernel."""

    def __init__(self, end):
        self.end = end
        self.qp = end.queue_pair(e.IBV_QPT_UD)
        with PD(end.context) as following:
            self.handle = following.handle - 1  # They are consecutive while none is freed.
        end.make_ready(self.qp, end, self.qp)
        self.region = Region(end.pd, GRH + 4)
        self.post()

    def post(self):
        self.qp.post_recv(receive_request(self.region.sges([(0, GRH + 4)])))

    def change(self, verb, group, lid=MLID):
        request = struct.pack("IHH16sIHH", verb, 8, 0, mgid(group).packed, self.handle, lid, 0)
        os.write(self.end.context.cmd_fd, request)

    def receivers(self, group, members):
        """Sends to a group, and returns those of `members` that the card loops the packet to."""
        route = GlobalRoute(dgid=GID(mgid(group).exploded))
        path = AH(self.end.pd, attr=AHAttr(dlid=MLID, is_global=1, gr=route))
        home = AH(self.end.pd, attr=self.end.path_to(self.end))
        # The second packet, to itself, marks the end of what the first one causes.
        for ah, qpn in (path, MULTICAST_QPN), (home, self.qp.qp_num):
            request = send_request(e.IBV_WR_SEND, self.region.sges([(0, 4)]))
            request.set_wr_ud(ah, qpn, QKEY)
            self.qp.post_send(request)
        by_number = {member.qp.qp_num: member for member in [self, *members]}
        found, sends = [], 0
        while self not in found or sends < 2:
            done = self.end.completion()
            if done.opcode == e.IBV_WC_SEND:
                sends += 1
            else:
                found.append(by_number[done.qp_num])
                found[-1].post()
        return [member for member in members if member in found]


def multicast(end):
    """With three times as many groups as buckets, any hash makes long chains."""
    sender, *members = (Member(end) for _ in range(4))
    groups = {group: members[group % 3] for group in range(1536)}
    for group, member in groups.items():
        member.change(ATTACH, group)
    for group in range(0, len(groups), 2):
        groups[group].change(DETACH, group)
    for group, member in groups.items():
        assert sender.receivers(group, members) == [member] * (group % 2), group
    for group in range(1, len(groups), 2):
        groups[group].change(DETACH, group)
    assert sender.receivers(1, members) == []
    # The core counts these as two attachments.
    for verb in ATTACH, DETACH:
        for lid in MLID, MLID + 1:
            members[0].change(verb, 1, lid)
    assert sender.receivers(1, members) == []


def members(end):
    most = end.context.query_device().max_mcast_qp_attach
    _kept, end.cq = end.cq, CQ(end.context, 2 * most + 8)
    sender, extra, *group = (Member(end) for _ in range(most + 2))
    for member in group:
        member.change(ATTACH, 1)
    try:
        extra.change(ATTACH, 1)
        raise AssertionError("a full group took another member")
    except OSError as error:
        assert error.errno == errno.ENOMEM, error
    group.pop(most // 2).change(DETACH, 1)
    extra.change(ATTACH, 1)
    group.append(extra)
    assert sender.receivers(1, group) == group
    for member in group:
        member.change(DETACH, 1)
    print(f"{most} members")


def write_to(end, target, offset, value):
    sender, _receiver = connect(e.IBV_QPT_RC, end, end)
    source = Region(end.pd, len(value))
    source.bytes[:] = value
    request = send_request(e.IBV_WR_RDMA_WRITE, source.sges([(0, len(value))]))
    request.set_wr_rdma(target.mr.rkey, target.address + offset)
    sender.post_send(request)
    end.completion()
    assert target.bytes[offset : offset + len(value)] == value


def events(end):
    """The first event queue of a vector takes 384 CQs, so the last CQ here is on a second one."""
    channel, target = CompChannel(end.context), Region(end.pd, 8)
    for vector in range(end.context.num_comp_vectors):
        queues = [CQ(end.context, 1, None, channel, vector) for _ in range(400)]
        for end.cq in queues[0], queues[-1]:
            end.cq.req_notify()
            write_to(end, target, 0, b"event")
            channel.get_cq_event(end.cq)
            end.cq.ack_events(1)


def memory(end):
    size = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE * 2 // 3
    for _ in range(2):
        region = Region(end.pd, size, skew=123)
        for offset in 0, 128 * MIB - 127, size - 8:
            write_to(end, region, offset, offset.to_bytes(8))
        region.mr.close()
        del region
    print(f"registered {size // MIB} MiB")


def churn(end):
    for _ in range(300):
        with CQ(end.context, 1) as end.cq, end.queue_pair(e.IBV_QPT_RC) as qp:
            end.make_ready(qp, end, qp)


TESTS = {test.__name__: test for test in (multicast, members, events, memory, churn)}
TESTS[sys.argv[2]](Endpoint(sys.argv[1]))
