# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Small conveniences over pyverbs, for tests that drive two adapters from one process."""

import ctypes
import mmap
import time

import pyverbs.enums as e
from pyverbs.addr import AHAttr
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, RecvWR, SendWR

ACCESS = (
    e.IBV_ACCESS_LOCAL_WRITE
    | e.IBV_ACCESS_REMOTE_WRITE
    | e.IBV_ACCESS_REMOTE_READ
    | e.IBV_ACCESS_REMOTE_ATOMIC
)
QKEY = 0x11223344
MOST_SGES = 8
# pyverbs builds no request with an empty list, so that gets an entry which is not counted.
UNUSED = [SGE(0, 0, 0)]


def send_request(opcode, sges, **fields):
    request = SendWR(opcode=opcode, num_sge=len(sges or UNUSED), sg=sges or UNUSED, **fields)
    request.num_sge = len(sges)
    return request


def receive_request(sges, **fields):
    request = RecvWR(num_sge=len(sges or UNUSED), sg=sges or UNUSED, **fields)
    request.num_sge = len(sges)
    return request


class Region:
    """Registered memory that starts `skew` bytes into a page."""

    def __init__(self, pd, length, skew=0, access=ACCESS):
        self.map = mmap.mmap(-1, length + skew, flags=mmap.MAP_PRIVATE)
        self.bytes = memoryview(self.map)[skew:]
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.map)) + skew
        self.mr = MR(pd, length, access, address=self.address)

    def sges(self, pieces):
        return [SGE(self.address + start, length, self.mr.lkey) for start, length in pieces]


class Endpoint:
    """One port of an adapter, with a protection domain and a completion queue."""

    def __init__(self, name, port=1):
        self.context = Context(name=name)
        self.port = port
        self.lid = self.context.query_port(port).lid
        self.pd = PD(self.context)
        self.cq = CQ(self.context, 256)

    def queue_pair(self, kind, srq=None):
        cap = QPCap(64, 64, MOST_SGES, MOST_SGES, max_inline_data=64)
        return QP(self.pd, QPInitAttr(qp_type=kind, scq=self.cq, rcq=self.cq, srq=srq, cap=cap))

    def path_to(self, peer):
        return AHAttr(dlid=peer.lid, port_num=self.port)

    def make_ready(self, qp, peer, peer_qp):
        attr = QPAttr(port_num=self.port, path_mtu=e.IBV_MTU_2048)
        attr.ah_attr = self.path_to(peer)
        attr.dest_qp_num = peer_qp.qp_num
        attr.qp_access_flags = ACCESS
        attr.qkey = QKEY
        attr.sq_psn = attr.rq_psn = 0xFFFFF0  # Wraps almost at once.
        attr.max_rd_atomic = attr.max_dest_rd_atomic = 4
        attr.timeout, attr.retry_cnt, attr.rnr_retry, attr.min_rnr_timer = 18, 7, 7, 12
        qp.to_rts(attr)

    def completion(self, status=e.IBV_WC_SUCCESS, seconds=60):
        deadline = time.monotonic() + seconds
        while not (found := self.cq.poll()[1]):
            assert time.monotonic() < deadline, "no completion"
            time.sleep(0.0005)
        assert found[0].status == status, found[0]
        return found[0]


def connect(kind, one, other):
    """Returns a queue pair on each endpoint, ready to send to the other."""
    first, second = one.queue_pair(kind), other.queue_pair(kind)
    one.make_ready(first, other, second)
    other.make_ready(second, one, first)
    return first, second
