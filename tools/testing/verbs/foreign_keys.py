# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Usage: foreign_keys.py DEVICE...

A program gets nothing with the key of another program's region, or with any of the kernel's.
"""

import sys

import pyverbs.enums as e
from endpoint import Endpoint, Region, connect, send_request
from pyverbs.qp import QPAttr
from pyverbs.wr import SGE

SECRET = b"a secret"
LOW_MEMORY = 0x100000


def write(end, qps, source, target, status):
    """Copies eight bytes between two QPs of one endpoint. Places are (address, key)."""
    qp, peer = qps
    qp.modify(QPAttr(qp_state=e.IBV_QPS_RESET), e.IBV_QP_STATE)
    end.make_ready(qp, end, peer)
    request = send_request(e.IBV_WR_RDMA_WRITE, [SGE(source[0], 8, source[1])])
    request.set_wr_rdma(target[1], target[0])
    qp.post_send(request)
    end.completion(status)


def check(name):
    owner, stranger = Endpoint(name), Endpoint(name)
    theirs, own, inbox = Region(owner.pd, 8), Region(stranger.pd, 8), Region(stranger.pd, 8)
    theirs.bytes[:] = SECRET
    foreign, source, target = [(each.address, each.mr.lkey) for each in (theirs, own, inbox)]
    first_pair, qps = (connect(e.IBV_QPT_RC, stranger, stranger) for _ in range(2))
    write(stranger, first_pair, source, target, e.IBV_WC_SUCCESS)
    write(stranger, qps, source, foreign, e.IBV_WC_REM_ACCESS_ERR)
    write(stranger, qps, foreign, target, e.IBV_WC_LOC_PROT_ERR)
    # The card was loaded just now, so the keys before these are the kernel's and the firmware's.
    # Index 1 is the one that ends a list.
    first = theirs.mr.lkey >> 8 & 0xFFFF
    for index in {*range(8), *range(max(0, first - 24), first)} - {1}:
        write(stranger, qps, (LOW_MEMORY, index << 8), target, e.IBV_WC_LOC_PROT_ERR)
    assert inbox.bytes == bytes(8) and theirs.bytes == SECRET


for name in sys.argv[1:]:
    check(name)
