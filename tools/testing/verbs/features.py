# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Usage: features.py DEVICE DEVICE

Checks the results of the verbs that the stock programs use blindly, or not at all.
"""

import sys

import pyverbs.enums as e
from endpoint import Endpoint, Region, connect, receive_request, send_request
from pyverbs.cq import CQ
from pyverbs.srq import SRQ, SrqAttr, SrqInitAttr


def send(end, qp, region, wr_id=0):
    qp.post_send(send_request(e.IBV_WR_SEND, region.sges([(0, 8)]), wr_id=wr_id))
    end.completion()


def next_event(end):
    event = end.context.get_async_event()
    event.ack()
    return event.event_type


def atomics(one, other):
    qp, _peer = connect(e.IBV_QPT_RC, one, other)
    result, target = Region(one.pd, 8), Region(other.pd, 8)

    def fetch(opcode, *operands):
        request = send_request(opcode, result.sges([(0, 8)]))
        request.set_wr_atomic(target.mr.rkey, target.address, *operands)
        qp.post_send(request)
        one.completion()
        return int.from_bytes(result.bytes, sys.byteorder)

    assert fetch(e.IBV_WR_ATOMIC_FETCH_AND_ADD, 0xFFFFFFFF) == 0
    assert fetch(e.IBV_WR_ATOMIC_FETCH_AND_ADD, 2) == 0xFFFFFFFF
    assert fetch(e.IBV_WR_ATOMIC_CMP_AND_SWP, 1, 7) == 0x100000001
    assert fetch(e.IBV_WR_ATOMIC_CMP_AND_SWP, 0x100000001, 9) == 0x100000001
    assert int.from_bytes(target.bytes, sys.byteorder) == 9


def resize(one, other):
    """Completions that wait in a CQ survive a resize, in order."""
    one.cq = CQ(one.context, 7)
    receiver, sender = connect(e.IBV_QPT_RC, one, other)
    inbox, outbox = Region(one.pd, 8), Region(other.pd, 8)
    for size, before, after in (500, 5, 40), (15, 9, 3):
        for number in range(before + after):
            if number == before:
                one.cq.resize(size)
            receiver.post_recv(receive_request(inbox.sges([(0, 8)]), wr_id=number))
            send(other, sender, outbox)
        assert [one.completion().wr_id for _ in range(before + after)] == [*range(before + after)]
        assert one.cq.poll()[0] == 0


def shared_receive_limit(one, other):
    srq = SRQ(one.pd, SrqInitAttr(SrqAttr(max_wr=16)))
    receiver, sender = one.queue_pair(e.IBV_QPT_RC, srq), other.queue_pair(e.IBV_QPT_RC)
    one.make_ready(receiver, other, sender)
    other.make_ready(sender, one, receiver)
    inbox, outbox = Region(one.pd, 8), Region(other.pd, 8)
    for number in range(8):
        srq.post_recv(receive_request(inbox.sges([(0, 8)]), wr_id=number))
    srq.modify(SrqAttr(srq_limit=4), e.IBV_SRQ_LIMIT)
    assert srq.query().srq_limit == 4
    for number in range(6):
        send(other, sender, outbox)
        assert one.completion().wr_id == number
    assert next_event(one) == e.IBV_EVENT_SRQ_LIMIT_REACHED


def bad_key(one, other):
    """A write with a wrong key changes nothing, fails at both ends and flushes what follows."""
    qp, peer = connect(e.IBV_QPT_RC, one, other)
    source, target = Region(one.pd, 8), Region(other.pd, 8)
    source.bytes[:] = b"trespass"
    peer.post_recv(receive_request(target.sges([(0, 8)])))
    request = send_request(e.IBV_WR_RDMA_WRITE, source.sges([(0, 8)]))
    request.set_wr_rdma(target.mr.rkey ^ 1, target.address)
    qp.post_send(request)
    one.completion(e.IBV_WC_REM_ACCESS_ERR)
    other.completion(e.IBV_WC_WR_FLUSH_ERR)
    assert next_event(other) == e.IBV_EVENT_QP_ACCESS_ERR
    assert peer.query(e.IBV_QP_STATE)[0].qp_state == e.IBV_QPS_ERR
    assert target.bytes == bytes(8)


for test in atomics, resize, shared_receive_limit, bad_key:
    for names in sys.argv[1:3], sys.argv[2:0:-1]:
        print(test.__name__, *names, flush=True)
        test(*map(Endpoint, names))
