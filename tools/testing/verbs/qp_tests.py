# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Tests of queue pairs, for queues.py."""

import json
import os
import struct
import tempfile
import time
from ipaddress import IPv6Address

import pyverbs.enums as e
from endpoint import QKEY, Endpoint, Region, receive_request, send_request
from link import SIZE, Link, adapter, attributes, await_event, change, command, counter, output
from pyverbs.addr import AH, GID, AHAttr, GlobalRoute
from pyverbs.qp import QP, QPCap, QPInitAttrEx
from pyverbs.srq import SRQ, SrqAttr, SrqInitAttr, SrqInitAttrEx
from pyverbs.xrcd import XRCD, XRCDInitAttr

ATTACH_MCAST, DETACH_MCAST = 30, 31


def open_domain(end, file):
    mask = e.IBV_XRCD_INIT_ATTR_FD | e.IBV_XRCD_INIT_ATTR_OFLAGS
    return XRCD(end.context, XRCDInitAttr(mask, os.O_CREAT, file.fileno()))


class XrcInbox:
    """An XRC SRQ in a context of its own, in the domain that `file` stands for."""

    def __init__(self, name, file):
        self.end = Endpoint(name)
        init = SrqInitAttrEx(max_wr=4)
        init.srq_type, init.pd, init.cq = e.IBV_SRQT_XRC, self.end.pd, self.end.cq
        init.xrcd = self.domain = open_domain(self.end, file)
        init.comp_mask = (
            e.IBV_SRQ_INIT_ATTR_TYPE
            | e.IBV_SRQ_INIT_ATTR_PD
            | e.IBV_SRQ_INIT_ATTR_CQ
            | e.IBV_SRQ_INIT_ATTR_XRCD
        )
        self.srq = SRQ(self.end.context, init)
        self.region = Region(self.end.pd, SIZE)

    def expect(self, wr_id):
        self.srq.post_recv(receive_request(self.region.sges([(0, SIZE)]), wr_id=wr_id))

    def request(self, opcode, outbox):
        request = send_request(opcode, outbox.sges([(0, SIZE)]))
        request.set_qp_type_xrc(self.srq.get_srq_num())
        request.set_wr_rdma(self.region.mr.rkey, self.region.address)
        return request


def xrc(one, other):
    """XRC reaches each SRQ of its domain, and no other"""
    with tempfile.TemporaryFile() as ours, tempfile.TemporaryFile() as theirs:
        domain = open_domain(other, ours)
        *inboxes, stranger = (XrcInbox(other.context.name, file) for file in (ours, ours, theirs))
    target = QP(
        other.context,
        QPInitAttrEx(qp_type=e.IBV_QPT_XRC_RECV, comp_mask=e.IBV_QP_INIT_ATTR_XRCD, xrcd=domain),
    )
    init = QPInitAttrEx(
        qp_type=e.IBV_QPT_XRC_SEND,
        comp_mask=e.IBV_QP_INIT_ATTR_PD,
        pd=one.pd,
        scq=one.cq,
        cap=QPCap(8, 0, 1, 0),
    )
    qp = QP(one.context, init)
    one.make_ready(qp, other, target)
    other.make_ready(target, one, qp)
    assert attributes(target).dest_qp_num == qp.qp_num
    assert attributes(qp).ah_attr.dlid == other.lid

    outbox = Region(one.pd, SIZE)
    for number, inbox in enumerate(inboxes * 6):
        inbox.expect(number)
        for opcode in e.IBV_WR_SEND, e.IBV_WR_RDMA_WRITE, e.IBV_WR_RDMA_READ:
            outbox.bytes[:] = os.urandom(SIZE)
            qp.post_send(inbox.request(opcode, outbox))
            one.completion()
            assert inbox.region.bytes == outbox.bytes
        received = inbox.end.completion()
        assert (received.wr_id, received.qp_num) == (number, target.qp_num)

    stranger.expect(0)
    qp.post_send(stranger.request(e.IBV_WR_SEND, outbox))
    one.completion(e.IBV_WC_REM_INV_REQ_ERR)
    await_event(other, e.IBV_EVENT_QP_REQ_ERR)
    assert stranger.region.bytes == bytes(SIZE)


def blueflame(one, other):
    """inline sends go through BlueFlame"""
    link, before = Link(one, other), counter(one, "blueflame")
    for _ in range(10):
        link.carry(e.IBV_SEND_INLINE)
        link.carry()
    assert counter(one, "blueflame") == before + 10


def own_multicast(one, _other):
    """a QP can be created not to hear its own multicast packets"""
    group, lid = IPv6Address("ff12:601b:ffff::77"), 0xC077
    route = AHAttr(dlid=lid, is_global=1, gr=GlobalRoute(dgid=GID(group.exploded)))
    to_group, to_port = AH(one.pd, attr=route), AH(one.pd, attr=one.path_to(one))
    region = Region(one.pd, 128)

    def membership(verb):
        command(one, lambda qp: struct.pack("IHH16sIH2x", verb, 8, 0, group.packed, qp, lid))

    for flags in 0, e.IBV_QP_CREATE_BLOCK_SELF_MCAST_LB:
        init = QPInitAttrEx(
            qp_type=e.IBV_QPT_UD,
            comp_mask=e.IBV_QP_INIT_ATTR_PD | e.IBV_QP_INIT_ATTR_CREATE_FLAGS,
            create_flags=flags,
            pd=one.pd,
            scq=one.cq,
            rcq=one.cq,
            cap=QPCap(4, 4, 1, 1),
        )
        qp = QP(one.context, init)
        one.make_ready(qp, one, qp)
        membership(ATTACH_MCAST)
        qp.post_recv(receive_request(region.sges([(0, 128)])))
        # The second packet, which is not multicast, fills the buffer if the first has not.
        for length, to, qpn in (8, to_group, 0xFFFFFF), (16, to_port, qp.qp_num):
            request = send_request(e.IBV_WR_SEND, region.sges([(64, length)]))
            request.set_wr_ud(to, qpn, QKEY)
            qp.post_send(request)
        done = [one.completion() for _ in range(3)]
        (received,) = (each.byte_len - 40 for each in done if each.opcode == e.IBV_WC_RECV)
        membership(DETACH_MCAST)
        qp.close()
        assert received == (16 if flags else 8), (flags, received)


def drain(one, other):
    """a send queue drains with an event, can then be changed, and resumes"""
    link = Link(one, other)
    link.carry()
    # This send cannot end before the peer has a buffer for it.
    link.send()
    time.sleep(0.1)
    mask = e.IBV_QP_STATE | e.IBV_QP_EN_SQD_ASYNC_NOTIFY
    change(link.qp, mask, qp_state=e.IBV_QPS_SQD, en_sqd_async_notify=1)
    assert attributes(link.qp).sq_draining
    link.expect()
    await_event(one, e.IBV_EVENT_SQ_DRAINED)
    link.arrived()

    link.expect()
    link.send()
    change(link.qp, e.IBV_QP_TIMEOUT | e.IBV_QP_RETRY_CNT, timeout=19, retry_cnt=5)
    now = attributes(link.qp)
    assert (now.qp_state, now.sq_draining, now.timeout, now.retry_cnt) == (e.IBV_QPS_SQD, 0, 19, 5)
    assert other.cq.poll()[0] == 0
    change(link.qp, e.IBV_QP_STATE, qp_state=e.IBV_QPS_RTS)
    link.arrived()


def resources(one, other):
    """rdma resource shows each kind of object, until it is destroyed"""
    link, srq = Link(one, other), SRQ(one.pd, SrqInitAttr(SrqAttr(max_wr=4)))

    def ours(kind):
        where = ["link", f"{one.context.name}/1"] if kind == "qp" else ["dev", one.context.name]
        listed = json.loads(output("rdma", "-j", "resource", "show", kind, *where) or "[]")
        return [each for each in listed if each.get("pid") == os.getpid()]

    # libmthca has regions and a domain of its own.
    (qp,), (cq,) = ours("qp"), ours("cq")
    (mr,) = (each for each in ours("mr") if each["mrlen"] == SIZE)
    assert mr["pdn"] in [each["pdn"] for each in ours("pd")]
    assert (qp["lqpn"], qp["rqpn"]) == (link.qp.qp_num, link.peer.qp_num)
    assert (qp["type"], qp["state"], qp["pdn"]) == ("RC", "RTS", mr["pdn"])
    assert cq["cqe"] == one.cq.cqe
    assert [each["pdn"] for each in ours("srq")] == [mr["pdn"]]
    srq.close()
    link.qp.close()
    assert ours("srq") == ours("qp") == []


def migration(one, other):
    """a connection migrates on request, and by itself when its cable is cut"""
    link = Link(one, other)
    ends = (one, link.qp, other), (other, link.peer, one)

    def lid(end, port):
        return end.context.query_port(port).lid

    def arm(port):
        for _, qp, far in ends:
            change(
                qp,
                e.IBV_QP_ALT_PATH | e.IBV_QP_PATH_MIG_STATE,
                alt_ah_attr=AHAttr(dlid=lid(far, port), port_num=port),
                alt_port_num=port,
                alt_timeout=14,
                path_mig_state=e.IBV_MIG_REARM,
            )
        # Each end learns from the other's packets that it has a path too.
        link.carry()
        link.carry()
        assert all(attributes(qp).path_mig_state == e.IBV_MIG_ARMED for _, qp, _ in ends)

    def has_moved(port):
        for _, qp, far in ends:
            now = attributes(qp)
            assert (now.path_mig_state, now.port_num) == (e.IBV_MIG_MIGRATED, port)
            assert (now.ah_attr.dlid, now.timeout) == (lid(far, port), 14)

    # The subnet manager is on a first port, so the cable to cut is a second one.
    arm(2)
    change(link.qp, e.IBV_QP_PATH_MIG_STATE, path_mig_state=e.IBV_MIG_MIGRATED)
    link.carry()
    await_event(other, e.IBV_EVENT_PATH_MIG)
    has_moved(2)

    arm(1)
    cable = f"hca{adapter(other)}", "2"
    output("simctl", "cut", *cable)
    try:
        link.carry()
    finally:
        output("simctl", "restore", *cable)
    await_event(one, e.IBV_EVENT_PATH_MIG)
    await_event(other, e.IBV_EVENT_PATH_MIG)
    has_moved(1)
    output("hca", "wait")
