# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Steps that take idle queue pairs through their states, with any attributes."""

import os
from typing import Any

import pyverbs.enums as e
from pyverbs.addr import GID, AHAttr, GlobalRoute
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr, QPInitAttrEx
from pyverbs.srq import SRQ
from pyverbs.xrcd import XRCD, XRCDInitAttr

from .side import STATES, Side, attempt, fields

RC, UC, UD = e.IBV_QPT_RC, e.IBV_QPT_UC, e.IBV_QPT_UD
XRC_SEND, XRC_RECV = e.IBV_QPT_XRC_SEND, e.IBV_QPT_XRC_RECV
NUMBERS = {name: number for number, name in STATES.items()}
ONWARD = {"RESET": "INIT", "INIT": "RTR", "RTR": "RTS", "RTS": "SQD", "SQD": "RTS", "ERR": "RESET"}


def mask(words: str) -> int:
    return sum(getattr(e, f"IBV_QP_{word}") for word in words.split())


CONNECTED = mask("PKEY_INDEX PORT ACCESS_FLAGS AV PATH_MTU DEST_QPN RQ_PSN SQ_PSN ALT_PATH")
CONNECTED |= mask("PATH_MIG_STATE CUR_STATE EN_SQD_ASYNC_NOTIFY")
REQUESTER = mask("TIMEOUT RETRY_CNT RNR_RETRY MAX_QP_RD_ATOMIC")
RESPONDER = mask("MAX_DEST_RD_ATOMIC MIN_RNR_TIMER")
# The attributes that each kind of queue pair has.
KNOWN = {
    UD: mask("PKEY_INDEX PORT QKEY SQ_PSN CUR_STATE EN_SQD_ASYNC_NOTIFY"),
    UC: CONNECTED,
    RC: CONNECTED | REQUESTER | RESPONDER,
    XRC_SEND: CONNECTED | REQUESTER,
    XRC_RECV: CONNECTED | RESPONDER | mask("TIMEOUT"),
}
# Those that a transition needs, and those that it may have.
FIRST = mask("PKEY_INDEX PORT ACCESS_FLAGS QKEY")
RUNNING = mask("CUR_STATE ACCESS_FLAGS QKEY ALT_PATH PATH_MIG_STATE MIN_RNR_TIMER")
TRANSITIONS = {
    ("RESET", "INIT"): (FIRST, 0),
    ("INIT", "INIT"): (0, FIRST),
    ("INIT", "RTR"): (
        mask("AV PATH_MTU DEST_QPN RQ_PSN") | RESPONDER,
        mask("ALT_PATH ACCESS_FLAGS PKEY_INDEX QKEY"),
    ),
    ("RTR", "RTS"): (mask("SQ_PSN") | REQUESTER, RUNNING),
    ("RTS", "RTS"): (0, RUNNING),
    ("RTS", "SQD"): (0, mask("EN_SQD_ASYNC_NOTIFY")),
    ("SQD", "RTS"): (0, RUNNING),
    ("SQD", "SQD"): (0, FIRST | REQUESTER | RESPONDER | mask("AV ALT_PATH PATH_MIG_STATE")),
}
QUERIED = (
    "qp_state cur_qp_state path_mtu path_mig_state qkey rq_psn sq_psn dest_qp_num qp_access_flags"
    " pkey_index alt_pkey_index max_rd_atomic max_dest_rd_atomic min_rnr_timer port_num timeout"
    " retry_cnt rnr_retry alt_port_num alt_timeout"
)
PATH = (
    "dlid sl src_path_bits static_rate is_global port_num dgid flow_label sgid_index hop_limit"
    " traffic_class"
)


def domain(side: Side) -> XRCD:
    if not side.xrcd:
        wanted = e.IBV_XRCD_INIT_ATTR_FD | e.IBV_XRCD_INIT_ATTR_OFLAGS
        side.xrcd = XRCD(side.context, XRCDInitAttr(wanted, os.O_CREAT, -1))
    return side.xrcd


def make_qp(side: Side, kind: int, pd: int = 0, srq: SRQ | None = None, **asked: Any) -> QP:
    if kind == XRC_RECV:
        wanted = QPInitAttrEx(kind, comp_mask=e.IBV_QP_INIT_ATTR_XRCD, xrcd=domain(side))
        return QP(side.context, wanted)
    return QP(side.pds[pd], QPInitAttr(kind, srq=srq, **asked))


def make_path(route: dict[str, Any] | None = None, **local: int) -> AHAttr:
    if route is None:
        return AHAttr(**local)
    return AHAttr(is_global=1, gr=GlobalRoute(**route | {"dgid": GID(route["dgid"])}), **local)


def make_attributes(**values: Any) -> QPAttr:
    attributes = QPAttr()
    for name, value in values.items():
        setattr(attributes, name, make_path(**value) if isinstance(value, dict) else value)
    return attributes


def create_idle(side: Side, slot: int, kind: int) -> None:
    if slot in side.idle:
        side.idle.pop(slot).close()
    cq = side.queues[0].cq
    side.idle[slot] = make_qp(side, kind, scq=cq, rcq=cq, cap=QPCap(4, 4))


def modify(side: Side, slot: int, to: str, options: int, flip: int, **values: Any) -> Any:
    """Goes `to` a state, "onward" or to the "same". `flip` makes the mask wrong."""
    if not (qp := side.idle.get(slot)):
        return None
    now = STATES[qp.query(e.IBV_QP_STATE)[0].qp_state]
    to = {"onward": ONWARD.get(now, "ERR"), "same": now}.get(to, to)
    needed, allowed = TRANSITIONS.get((now, to), (0, 0))
    given = (e.IBV_QP_STATE | (needed | allowed & options) & KNOWN[qp.qp_type]) ^ flip
    attributes = make_attributes(**{"qp_state": NUMBERS[to], "cur_qp_state": NUMBERS[now]} | values)
    seen = {"asked": f"{now} to {to}, mask {given:#x}"}
    seen["result"] = attempt(qp.modify, attributes, given)
    found = qp.query(KNOWN[RC] | e.IBV_QP_STATE | e.IBV_QP_QKEY)[0]
    seen |= fields(found, QUERIED) | fields(found.ah_attr, PATH, "path ")
    return seen | fields(found.alt_ah_attr, PATH, "alternate ")
