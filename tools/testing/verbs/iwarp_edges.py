# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Usage: iwarp_edges.py CASE...

The limits of amso1100 adapters 0 and 1, and connections that end at an awkward time.
Needs iw_amso1100.timeout to be a few seconds.
"""

import errno
import json
import os
import select
import signal
from pathlib import Path

import pyverbs.cm_enums as cm
import pyverbs.enums as e
from endpoint import Region, receive_request, send_request
from integrity import MIB
from iwarp import MOST_PRIVATE_DATA, NAMES, WRONG_KEY, End, call, connected, main, move, run
from pyverbs.cmid import CMEvent, ConnParam
from pyverbs.cq import CQ, CompChannel
from pyverbs.device import Context
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr

DRIVER = Path("/sys/bus/pci/drivers/iw_amso1100")
NOBODY = 65534
STAG_IN_USE = 30
INVALID_STAG_EVENT = 0x92


def refused(code, function, *arguments):
    try:
        function(*arguments)
    except PyverbsRDMAError as error:
        assert abs(error.error_code) == code, error
    else:
        raise AssertionError(f"{function} did not fail")


def set_state(qp, state):
    qp.modify(QPAttr(qp_state=state), e.IBV_QP_STATE)


def queue_pair(end, cq, cap, kind=e.IBV_QPT_RC):
    return QP(end.pd, QPInitAttr(qp_type=kind, scq=cq, rcq=cq, cap=cap))


def async_event(end):
    event = end.context.get_async_event()
    event.ack()
    return event.event_type


def limits():
    end = End(0)
    most = end.context.query_device()
    depth, segments = most.max_qp_wr, most.max_sge
    cq = CQ(end.context, most.max_cqe)
    qp = queue_pair(end, cq, QPCap(depth, depth, segments, segments))
    refused(errno.EINVAL, CQ, end.context, most.max_cqe + 1)
    refused(errno.EINVAL, queue_pair, end, cq, QPCap(depth + 1, 1, 1, 1))
    refused(errno.EINVAL, queue_pair, end, cq, QPCap(1, 1, 1, segments + 1))
    refused(errno.EOPNOTSUPP, queue_pair, end, cq, QPCap(), e.IBV_QPT_UD)
    refused(errno.EINVAL, Region, end.pd, most.max_mr_size + 1)
    refused(errno.EINVAL, qp.post_send, send_request(e.IBV_WR_SEND, []))

    for number in range(depth):
        qp.post_recv(receive_request([], wr_id=number))
    refused(errno.ENOMEM, qp.post_recv, receive_request([]))
    set_state(qp, e.IBV_QPS_ERR)
    found = [(done.wr_id, done.status) for done in cq.poll(depth + 1)[1]]
    assert found == [(number, e.IBV_WC_WR_FLUSH_ERR) for number in range(depth)], found

    client, server = call()
    refused(errno.EINVAL, server.id.accept, server.parameters(bytes(MOST_PRIVATE_DATA + 1)))
    client.expect(cm.RDMA_CM_EVENT_REJECTED)


def large_region():
    """Its page list is longer than the firmware's queue of requests."""
    client, server = connected()
    size = 48 * MIB
    server.region = Region(server.pd, size, skew=5)
    for offset in 0, size // 2, size - 64:
        server.region.bytes[offset : offset + 64] = data = b"%064d" % offset
        request = send_request(e.IBV_WR_RDMA_READ, client.region.sges([(0, 64)]))
        request.set_wr_rdma(server.region.mr.rkey, server.region.address + offset)
        client.qp.post_send(request)
        client.completion()
        assert client.region.bytes[:64] == data


def unsignaled():
    """A completion frees the slots before it, many times around the queue."""
    client, server = call()
    quiet_sends(server)
    establish(client, server)
    move(e.IBV_WR_SEND, 1, client, server)  # The side that called must speak first.
    for number in range(1, 41):
        flags = 0 if number % 8 else e.IBV_SEND_SIGNALED
        sges = server.region.sges([(0, 8), (8, 0), (8, 8)])
        request = send_request(e.IBV_WR_RDMA_WRITE, sges, wr_id=number, send_flags=flags)
        request.set_wr_rdma(client.region.mr.rkey, client.region.address)
        server.qp.post_send(request)
        if flags:
            done = server.completion()
            assert (done.wr_id, done.qp_num) == (number, server.qp.qp_num), done


def quiet_sends(end):
    """Gives `end` a QP whose CQ has a channel, and which signals only what asks for it."""
    end.events = CompChannel(end.context)
    end.cq = CQ(end.context, 32, None, end.events)
    cap = QPCap(8, 8, end.most_sges, end.most_sges)
    end.qp = QP(end.pd, QPInitAttr(e.IBV_QPT_RC, scq=end.cq, rcq=end.cq, cap=cap, sq_sig_all=0))


def wait_for_event(end):
    end.events.get_cq_event(end.cq)
    end.cq.ack_events(1)


def notifications():
    client, server = call()
    quiet_sends(server)
    establish(client, server)
    server.cq.req_notify(True)
    for flags in 0, e.IBV_SEND_SOLICITED:
        assert not has_event(), "an event for a message that did not ask for one"
        server.expect_buffer()
        client.qp.post_send(send_request(e.IBV_WR_SEND, [], send_flags=flags))
        client.completion()
        server.completion()
    wait_for_event(server)

    # What is posted after the end is flushed too, and wakes its owner.
    client.id.disconnect()
    server.expect(cm.RDMA_CM_EVENT_DISCONNECTED)
    server.cq.req_notify()
    server.qp.post_send(send_request(e.IBV_WR_SEND, [], wr_id=7, send_flags=0))
    wait_for_event(server)
    assert server.completion(e.IBV_WC_WR_FLUSH_ERR).wr_id == 7


def has_event():
    """Whether a completion channel, whose descriptor pyverbs hides, becomes readable."""
    links = [link for link in Path("/proc/self/fd").iterdir() if link.exists()]
    channels = [int(link.name) for link in links if "infinibandevent" in os.readlink(link)]
    assert channels
    return bool(select.select(channels, [], [], 0.3)[0])


def establish(client, server):
    server.id.accept(server.parameters(b""))
    server.expect(cm.RDMA_CM_EVENT_ESTABLISHED)
    client.expect(cm.RDMA_CM_EVENT_ESTABLISHED)


def invalidation():
    client, server = connected()
    server.expect_buffer()
    target = Region(server.pd, 64)
    request = send_request(e.IBV_WR_SEND_WITH_INV, [])
    request.imm_data = target.mr.rkey
    client.qp.post_send(request)
    client.completion()
    server.completion()
    server.region = target
    client.post(e.IBV_WR_RDMA_READ, server, target.mr.rkey)
    client.completion(e.IBV_WC_REM_OP_ERR)
    assert async_event(client) == e.IBV_EVENT_QP_REQ_ERR


def reuse():
    """A QP that was reset forgets its requests and completions, and connects again."""
    first, old = connected()
    old.expect_buffer()
    first.post(e.IBV_WR_RDMA_READ, old, old.region.mr.rkey ^ WRONG_KEY)
    old.expect(cm.RDMA_CM_EVENT_DISCONNECTED)
    set_state(old.qp, e.IBV_QPS_RESET)
    assert old.cq.poll()[0] == 0

    client, server = call()
    server.pd, server.cq, server.qp, server.region = old.pd, old.cq, old.qp, old.region
    establish(client, server)
    move(e.IBV_WR_SEND, 100, client, server)
    move(e.IBV_WR_RDMA_READ, 100, server, client)


def destruction():
    """Destroying a QP ends its connection, at any stage."""
    client, server = call()
    client.qp.close()
    client.expect(cm.RDMA_CM_EVENT_CONNECT_ERROR)

    client, server = connected()
    server.expect_buffer()
    client.qp.close()
    client.expect(cm.RDMA_CM_EVENT_DISCONNECTED)
    server.expect_ending()


def foreign_qp():
    """A QP's number is of no use to another user."""
    reader, writer = os.pipe()
    if not (owner := os.fork()):
        end = End(1)
        os.setuid(NOBODY)
        os.write(writer, b"%d" % end.qp.qp_num)
        signal.pause()
    try:
        os.close(writer)
        number = int(os.read(reader, 16))
        client, server = call()
        refused(errno.EINVAL, server.id.accept, ConnParam(qp_num=number))
    finally:
        os.kill(owner, signal.SIGKILL)
        os.waitpid(owner, 0)
    client.expect(cm.RDMA_CM_EVENT_REJECTED)


def unanswered():
    client, _server = call()
    client.expect_buffer()
    client.expect(cm.RDMA_CM_EVENT_UNREACHABLE)
    client.completion(e.IBV_WC_WR_FLUSH_ERR)


def fault(*words):
    run("simctl", "fault", 0, *words)


def kept_region():
    """Must come first: with a CQ about, the driver's watchdog could take the refusal."""
    pd = PD(Context(name=NAMES[0]))
    region = Region(pd, 64)
    fault("refuse", STAG_IN_USE)
    region.mr.close()
    assert "its pages stay pinned" in run("dmesg")
    held = live_objects()
    end = End(0)
    end.qp.close()
    assert live_objects() == held + 1, "End leaves a CQ and a region, and the kept one has gone"


def live_objects():
    return json.loads(run("simctl", "stats", 0))["live_objects"]


def bad_replies():
    end = End(0)
    cq, qp = (CQ, end.context, 1), (queue_pair, end, end.cq, QPCap())
    for create, offset, value in [
        (cq, 0x10, 1),  # The queue's number.
        (cq, 0x14, 0x7FFFF000),  # The offset of its control block.
        (qp, 0x10, 1),  # The send queue's depth,
        (qp, 0x2C, 16),  # slot size,
        (qp, 0x30, 0x8000),  # number
        (qp, 0x34, 2),  # and offset.
    ]:
        # The watchdog's query may get the spoiled reply instead.
        for tries_left in reversed(range(10)):
            fault("reply", offset, value)
            try:
                refused(errno.EPROTO, *create)
                break
            except AssertionError:
                assert tries_left, (offset, value)


def stray_hints():
    client, server = connected()
    for queue in 0, 1, 2, 0x7FFF:
        fault("hint", queue)
    fault("hint-fifo-full", 50)
    move(e.IBV_WR_SEND, 100, client, server)


def access_event():
    """The old driver stopped the kernel on this one."""
    client, server = connected()
    client.expect_buffer()
    fault("event", INVALID_STAG_EVENT)
    assert async_event(client) == e.IBV_EVENT_QP_ACCESS_ERR
    client.expect_ending()
    server.expect(cm.RDMA_CM_EVENT_DISCONNECTED)


def leave(client):
    """Unbinds adapter 0, and exits without the clean-up that pyverbs would fail at."""
    (DRIVER / "unbind").write_text(run("hca", "pci", 0))
    while CMEvent(client.channel).event_type != cm.RDMA_CM_EVENT_DEVICE_REMOVAL:
        pass
    os._exit(0)


def unbound_while_connecting():
    client, _server = call()
    leave(client)


def silent_while_waiting():
    """Nobody asks the card anything, and still everyone learns that it has stopped."""
    waiting, _server = connected()
    waiting.expect_buffer()
    client, _other = call()
    fault("silent")
    client.expect(cm.RDMA_CM_EVENT_CONNECT_ERROR)
    waiting.expect_ending()
    events = {async_event(waiting), async_event(waiting)}
    assert events == {e.IBV_EVENT_DEVICE_FATAL, e.IBV_EVENT_QP_FATAL}, events
    assert waiting.context.query_port(1).state == e.IBV_PORT_DOWN
    refused(errno.EIO, CQ, waiting.context, 1)
    leave(client)


main(globals())
