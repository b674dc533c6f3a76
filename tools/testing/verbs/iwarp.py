# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Usage: iwarp.py CASE...

Connects amso1100 adapter 0 to adapter 1, and checks what both programs' ends see.
"""

import errno
import faulthandler
import itertools
import subprocess
import sys

import pyverbs.cm_enums as cm
import pyverbs.enums as e
from endpoint import Region, receive_request, send_request
from integrity import KIB, MIB, Side, transfer
from pyverbs.cmid import CMID, AddrInfo, CMEvent, CMEventChannel, ConnParam
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE

MOST_PRIVATE_DATA = 200
SIZES = [0, 1, 3, 1436, 1437, 4097, 64 * KIB + 5, MIB - 1]
UNKNOWN_EVENT = 0xEE
WRONG_KEY = 0x5A5A00
ports = itertools.count(19000)


def run(*command):
    return subprocess.check_output([str(word) for word in command], text=True).strip()


class End(Side):
    most_sges, most_read_sges, inlines = 4, 1, False

    def __init__(self, adapter):
        super().__init__(NAMES[adapter], SIZES[-1], skew=1 + 4092 * adapter)
        self.address = f"192.0.2.{adapter + 1}"
        self.channel = CMEventChannel()
        self.id = CMID(creator=self.channel)
        cap = QPCap(8, 8, self.most_sges, self.most_sges)
        self.qp = QP(self.pd, QPInitAttr(qp_type=e.IBV_QPT_RC, scq=self.cq, rcq=self.cq, cap=cap))
        initial = QPAttr(qp_state=e.IBV_QPS_INIT)
        initial.qp_access_flags = e.IBV_ACCESS_REMOTE_READ | e.IBV_ACCESS_REMOTE_WRITE
        self.qp.modify(initial, e.IBV_QP_STATE | e.IBV_QP_ACCESS_FLAGS | e.IBV_QP_PORT)

    def parameters(self, data):
        parameters = ConnParam(resources=4, depth=4, qp_num=self.qp.qp_num, data_len=len(data))
        parameters.set_private_data(data)
        return parameters

    def expect(self, kind):
        """Waits for an event of the connection, and returns its private data."""
        event = CMEvent(self.channel)
        assert event.event_type == kind, event.event_str()
        data = event.private_data
        event.ack_cm_event()
        return data

    def expect_buffer(self):
        self.qp.post_recv(receive_request(self.region.sges([(0, 64)])))

    def expect_ending(self):
        """The connection ends, and the receive that was waiting comes back."""
        self.expect(cm.RDMA_CM_EVENT_DISCONNECTED)
        self.completion(e.IBV_WC_WR_FLUSH_ERR)

    def post(self, opcode, peer, rkey, local=None):
        request = send_request(opcode, local or self.region.sges([(0, 64)]))
        request.set_wr_rdma(rkey, peer.region.address)
        self.qp.post_send(request)


def call(data=b""):
    """Returns a client, and a server that has its request but has not answered."""
    client, server, port = End(0), End(1), str(next(ports))
    server.listener, space = server.id, cm.RDMA_PS_TCP
    here = AddrInfo(src=server.address, src_service=port, port_space=space, flags=cm.RAI_PASSIVE)
    server.listener.bind_addr(here)
    server.listener.listen(1)
    there = AddrInfo(src=client.address, dst=server.address, dst_service=port, port_space=space)
    client.id.resolve_addr(there)
    client.expect(cm.RDMA_CM_EVENT_ADDR_RESOLVED)
    client.id.resolve_route()
    client.expect(cm.RDMA_CM_EVENT_ROUTE_RESOLVED)
    client.id.connect(client.parameters(data))
    request = CMEvent(server.channel)
    assert request.event_type == cm.RDMA_CM_EVENT_CONNECT_REQUEST, request.event_str()
    assert request.private_data == data
    server.id = CMID(creator=request, listen_id=server.listener)
    request.ack_cm_event()
    assert [client.id.dev_name, server.id.dev_name] == NAMES
    return client, server


def connected(question=b"", answer=b""):
    client, server = call(question)
    server.id.accept(server.parameters(answer))
    server.expect(cm.RDMA_CM_EVENT_ESTABLISHED)
    assert client.expect(cm.RDMA_CM_EVENT_ESTABLISHED) == answer
    return client, server


def move(opcode, length, sender, peer):
    transfer(e.IBV_QPT_RC, opcode, length, sender, sender.qp, peer, peer.qp)


def transfers():
    data = bytes(range(MOST_PRIVATE_DATA))
    client, server = connected(data, data[::-1])
    for opcode in e.IBV_WR_SEND, e.IBV_WR_RDMA_WRITE, e.IBV_WR_RDMA_READ:
        for length in SIZES:
            move(opcode, length, client, server)
            move(opcode, length, server, client)
    client.expect_buffer()
    server.expect_buffer()
    client.id.disconnect()
    client.expect_ending()
    server.expect_ending()


def rejection():
    client, server = call(b"no")
    server.id.reject()
    client.expect(cm.RDMA_CM_EVENT_REJECTED)


def bad_stag():
    client, server = connected()
    server.expect_buffer()
    client.post(e.IBV_WR_RDMA_READ, server, server.region.mr.rkey ^ WRONG_KEY)
    client.completion(e.IBV_WC_REM_OP_ERR)
    client.expect(cm.RDMA_CM_EVENT_DISCONNECTED)
    server.expect_ending()

    # TCP may acknowledge a write, and so complete it, before the peer finds fault with it.
    client, server = connected()
    server.expect_buffer()
    server.region = Region(server.pd, 64, access=e.IBV_ACCESS_LOCAL_WRITE)
    client.region.bytes[:64] = b"x" * 64
    client.post(e.IBV_WR_RDMA_WRITE, server, server.region.mr.rkey)
    client.expect(cm.RDMA_CM_EVENT_DISCONNECTED)
    server.expect_ending()
    assert server.region.bytes == bytes(64), "a region without the right was written to"

    client, server = connected()
    wrong = [SGE(client.region.address, 64, client.region.mr.lkey ^ WRONG_KEY)]
    client.post(e.IBV_WR_RDMA_WRITE, server, server.region.mr.rkey, wrong)
    client.completion(e.IBV_WC_LOC_PROT_ERR)


def unknown_event():
    client, server = connected()
    run("simctl", "fault", 0, "event", UNKNOWN_EVENT)
    move(e.IBV_WR_SEND, 100, client, server)
    move(e.IBV_WR_RDMA_READ, 100, client, server)


def vanished_peer():
    client, server = connected()
    client.expect_buffer()
    run("simctl", "fault", 1, "unplug")
    try:
        client.post(e.IBV_WR_RDMA_READ, server, server.region.mr.rkey)
        client.expect_ending()
        client.completion(e.IBV_WC_WR_FLUSH_ERR)
    finally:
        run("simctl", "fault", 1, "unplug", "off")


def silent_firmware():
    client, server = connected()
    client.expect_buffer()
    run("simctl", "fault", 0, "silent")
    try:
        Region(client.pd, 64)
    except PyverbsRDMAError as error:
        # The driver's watchdog may have been the first to ask.
        assert error.error_code in (errno.ETIMEDOUT, errno.EIO), error
    else:
        raise AssertionError("a silent card registered memory")
    client.expect_ending()


def main(cases):
    for case in sys.argv[1:]:
        faulthandler.dump_traceback_later(60, exit=True)  # Waits for events have no limit.
        cases[case]()


NAMES = [run("hca", "name", adapter) for adapter in (0, 1)]
if __name__ == "__main__":
    main(globals())
