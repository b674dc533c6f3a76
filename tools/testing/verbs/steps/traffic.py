# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Steps for links: two queue pairs of one device that send to each other."""

from itertools import pairwise
from typing import Any

import pyverbs.enums as e
from endpoint import QKEY, receive_request, send_request
from pyverbs.addr import AH
from pyverbs.mr import MWBind, MWBindInfo
from pyverbs.qp import QPCap
from pyverbs.srq import SRQ, SrqAttr, SrqInitAttr, SrqInitAttrEx
from pyverbs.wr import SGE, SendWR

from .memory import locate
from .side import PATIENCE, End, Link, Side, attempt, fields
from .states import NUMBERS, UD, XRC_RECV, XRC_SEND, domain, make_attributes, make_path, make_qp

XRC_SLOT = 2
ATOMICS = e.IBV_WR_ATOMIC_CMP_AND_SWP, e.IBV_WR_ATOMIC_FETCH_AND_ADD
INVALIDATIONS = e.IBV_WR_LOCAL_INV, e.IBV_WR_SEND_WITH_INV
Piece = tuple[str, int, int, str]  # The arguments of `locate`.


def create_srq(side: Side, slot: int, size: int) -> None:
    if slot != XRC_SLOT:
        side.srqs[slot] = SRQ(side.pds[0], SrqInitAttr(SrqAttr(size, 3)))
        return
    asked = SrqInitAttrEx(size, 3)
    asked.srq_type, asked.pd, asked.xrcd = e.IBV_SRQT_XRC, side.pds[0], domain(side)
    asked.cq = side.queues[1].cq
    asked.comp_mask = sum(getattr(e, f"IBV_SRQ_INIT_ATTR_{n}") for n in "TYPE PD XRCD CQ".split())
    side.srqs[slot] = SRQ(side.context, asked)


def limit_srq(side: Side, slot: int, limit: int) -> Any:
    if srq := side.srqs.get(slot):
        before = fields(srq.query(), "max_wr max_sge srq_limit")
        return before | {"result": attempt(srq.modify, SrqAttr(srq_limit=limit), e.IBV_SRQ_LIMIT)}


def ends_of(side: Side, slot: int, end: int = 0) -> list[End]:
    """The chosen end and then its peer. Both are watched until the step is over."""
    ends = side.links[slot].ends if slot in side.links else []
    side.touched = ends
    return ends[::-1] if end else ends


def path(side: Side, settings: dict[str, Any], port: int, to_port: int) -> dict[str, Any]:
    route = {"dgid": side.gids[to_port].gid, "hop_limit": 2, "traffic_class": 5, "flow_label": 9}
    local = {"dlid": side.lids[to_port], "port_num": port, "sl": settings["sl"]}
    return local | {"route": route if settings["routed"] else None}


def create_link(
    side: Side,
    slot: int,
    kind: int,
    pd: int,
    cqs: tuple[int, int],
    srq: int | None,
    capacities: tuple[int, ...],
    signal_all: bool,
    across: bool,
    **settings: Any,
) -> None:
    """With `across`, the second end is on the last port, and packets cross the switch."""
    for end in side.links.pop(slot, Link([])).ends:
        end.qp.close()
    send_cq, receive_cq = (side.queues[number].cq for number in cqs)
    asked = dict(scq=send_cq, rcq=receive_cq, cap=QPCap(*capacities), sq_sig_all=signal_all)
    kinds, srqs = (kind, kind), (None, side.srqs.get(srq))
    if kind == XRC_SEND:
        kinds, srqs = (XRC_SEND, XRC_RECV), (None, side.srqs.get(XRC_SLOT))
    ports = 1, side.ports[-1] if across else 1
    ends = [
        End(f"qp{slot}{letter}", make_qp(side, k, pd, s, **asked), port, side.pds[pd], send_cq, s)
        for letter, k, s, port in zip("ab", kinds, srqs, ports)
    ]
    side.links[slot] = Link(ends, settings)


def connect(side: Side, slot: int, until: str = "rts") -> None:
    """Starts a link afresh, unless it works. The second end stops at the state `until`."""
    ends = side.links[slot].ends if slot in side.links else []
    if until == "rts" and all(end.state == e.IBV_QPS_RTS and not end.refused for end in ends):
        return
    for number, end in enumerate(ends_of(side, slot)):
        peer, settings = ends[1 - number], side.links[slot].settings
        end.qp.modify(make_attributes(qp_state=e.IBV_QPS_RESET), e.IBV_QP_STATE)
        end.awaited, end.refused = None, False
        attributes = make_attributes(
            ah_attr=path(side, settings, end.port, peer.port),
            port_num=end.port,
            dest_qp_num=peer.qp.qp_num,
            qkey=QKEY,
            timeout=12,
            retry_cnt=1,
            min_rnr_timer=1,
            **settings["attributes"],
        )
        getattr(end.qp, f"to_{until if number else 'rts'}")(attributes)


def move(side: Side, slot: int, end: int, to: str) -> None:
    for near in ends_of(side, slot, end)[:1]:
        notify = e.IBV_QP_EN_SQD_ASYNC_NOTIFY if to == "SQD" else 0
        attributes = make_attributes(qp_state=NUMBERS[to], en_sqd_async_notify=1)
        near.qp.modify(attributes, e.IBV_QP_STATE | notify)


def set_rights(side: Side, slot: int, end: int, access: int) -> None:
    for near in ends_of(side, slot, end)[:1]:
        near.qp.modify(make_attributes(qp_access_flags=access), e.IBV_QP_ACCESS_FLAGS)


def load_alternate(side: Side, slot: int) -> None:
    """The alternate path has each end on its other port."""
    ends = ends_of(side, slot)
    for near, far in zip(ends, ends[::-1]):
        port, to_port = side.ports[-near.port], side.ports[-far.port]
        attributes = make_attributes(
            alt_ah_attr=path(side, side.links[slot].settings, port, to_port),
            alt_port_num=port,
            alt_timeout=12,
            path_mig_state=e.IBV_MIG_REARM,
        )
        near.qp.modify(attributes, e.IBV_QP_ALT_PATH | e.IBV_QP_PATH_MIG_STATE)


def migrate(side: Side, slot: int, end: int) -> None:
    for near in ends_of(side, slot, end)[:1]:
        near.qp.modify(make_attributes(path_mig_state=e.IBV_MIG_MIGRATED), e.IBV_QP_PATH_MIG_STATE)


def arm(side: Side, cq: int, solicited: bool) -> None:
    queue = side.queues[cq]
    if not queue.patience:
        queue.cq.req_notify(solicited)
        queue.patience = 0.02 if solicited else PATIENCE


def gather_list(side: Side, pieces: list[Piece]) -> list[SGE]:
    places = [locate(side, *piece) for piece in pieces]
    return [SGE(address, piece[2], key) for piece, (address, key) in zip(pieces, places)]


def receive(side: Side, slot: int, end: int, requests: list[list[Piece]]) -> None:
    for near in ends_of(side, slot, end)[:1]:
        if not near.srq and near.qp.qp_type in (XRC_SEND, XRC_RECV):
            return
        for pieces in requests:
            request = receive_request(gather_list(side, pieces), wr_id=side.next_id(receive=True))
            (near.srq or near.qp).post_recv(request)


def build(
    side: Side, far: End, opcode: int, flags: int, local: list[Piece], remote: Piece, value: int = 0
) -> SendWR:
    if flags & e.IBV_SEND_INLINE:  # The library itself reads this memory.
        local = [(name, offset, length, "") for name, offset, length, _ in local]
    address, key = locate(side, *remote)
    request = send_request(opcode, gather_list(side, local), wr_id=side.next_id(), send_flags=flags)
    request.imm_data = key if opcode in INVALIDATIONS else value & 0xFFFFFFFF
    if opcode in ATOMICS:
        # Half of the comparisons are to succeed.
        there = side.memory[max(address - side.base, 0) :][:8]
        operand = int.from_bytes(there, "little") if value % 2 else value
        request.set_wr_atomic(key, address, operand, value)
    else:
        request.set_wr_rdma(key, address)
    if far.qp.qp_type == XRC_RECV:
        request.set_qp_type_xrc(far.srq.get_srq_num() if far.srq else 0xFFFF)
    return request


def send(
    side: Side, slot: int, end: int, requests: list[dict[str, Any]], qkey: int = QKEY, size: int = 0
) -> Any:
    """Posts a chain. With `size`, resizes the CQ before anything is polled."""
    near, far = ends_of(side, slot, end) or (None, None)
    if not near or near.refused or near.qp.qp_type == XRC_RECV:
        return None
    chain = [build(side, far, **request) for request in requests]
    if near.qp.qp_type == UD:
        route = make_path(**path(side, side.links[slot].settings, near.port, far.port))
        handle = AH(near.pd, attr=route)
        for request in chain:
            request.set_wr_ud(handle, far.qp.qp_num, qkey)
    for request, following in pairwise(chain):
        request.next_wr = following
    chain[-1].send_flags |= e.IBV_SEND_SIGNALED
    refused = SendWR(opcode=e.IBV_WR_LOCAL_INV)
    seen = {"result": attempt(near.qp.post_send, chain[0], refused), "refused": refused.wr_id}
    near.refused = bool(refused.wr_id)
    for request in chain:
        if request.wr_id == refused.wr_id:
            break
        if request.send_flags & e.IBV_SEND_SIGNALED:
            near.awaited = request.wr_id
    if size:
        seen |= {"resize": attempt(near.cq.resize, size), "size": near.cq.cqe}
    return seen


def bind(side: Side, slot: int, end: int, name: str, to: Piece, access: int) -> None:
    near = (ends_of(side, slot, end) or [None])[0]
    window, region = side.keyed.get(name), side.keyed.get(to[0])
    if not (near and window and region) or near.qp.qp_type in (UD, XRC_RECV):
        return
    address, number = locate(side, *to)[0], side.next_id()
    place = MWBindInfo(region.owner, address, to[2], access)
    if window.owner.type == e.IBV_MW_TYPE_1:
        near.qp.bind_mw(window.owner, MWBind(place, e.IBV_SEND_SIGNALED, number))
        key = window.owner.rkey
    else:
        request = SendWR(number, e.IBV_WR_BIND_MW)
        request.set_bind_wr(window.owner, place)
        near.qp.post_send(request)
        key = request.rkey
    near.awaited = number
    side.old_keys[name] = window.key
    window.key, window.start, window.length = key, address - side.base, to[2]
