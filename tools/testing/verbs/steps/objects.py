# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Steps that query the device, or make an object and destroy it. They leave nothing behind."""

import ctypes
import mmap
from typing import Any

import pyverbs.enums as e
from pyverbs.cq import CQ, CQEX, CqInitAttrEx
from pyverbs.mr import MR
from pyverbs.qp import QP, QPCap, QPInitAttr, QPInitAttrEx
from pyverbs.srq import SRQ, SrqAttr, SrqInitAttr

from .side import Side, attempt, fields, libc

CAPACITIES = "max_send_wr max_recv_wr max_send_sge max_recv_sge max_inline_data"
IS_SUBNET_MANAGER = 2
Seen = dict[str, Any]


def capped(seen: Seen, most_entries: int) -> Seen:
    """Arbel's lists may be longer with our driver. Shorter ones still differ."""
    return {name: min(n, most_entries) if "_sge" in name else n for name, n in seen.items()}


def query_device(side: Side, most_entries: int) -> Seen:
    """Leaves out the GUIDs, and how many objects of each kind there is room for."""
    extended = side.context.query_device_ex()
    seen = fields(
        side.context.query_device(),
        "fw_version vendor_id vendor_part_id hw_ver max_mr_size page_size_cap max_qp_wr max_sge"
        " max_sge_rd max_cqe max_qp_rd_atom max_qp_init_rd_atom atomic_caps max_srq_wr"
        " max_srq_sge max_mcast_qp_attach max_pkeys local_ca_ack_delay phys_port_cnt",
    )
    seen |= fields(extended, "completion_timestamp_mask hca_core_clock")
    seen |= fields(extended.cq_mod_caps, "max_cq_count max_cq_period")
    seen["page_size_cap"] &= -mmap.PAGESIZE  # mlx4 also lists sizes below a page.
    # ib_mthca counts an SRQ's spare entry, and so offers a size that the card refuses.
    seen["max_srq_wr"] -= seen["max_srq_wr"].bit_count() == 1
    flags = extended.device_cap_flags_ex & ~e.IBV_DEVICE_RAW_IP_CSUM  # That is for Ethernet.
    return capped(seen, most_entries) | {f"flag {bit}": flags >> bit & 1 for bit in range(64)}


def query_port(side: Side, port: int) -> Seen:
    found = side.context.query_port(port)
    return {"capabilities": hex(found.port_cap_flags & ~IS_SUBNET_MANAGER)} | fields(
        found,
        "state max_mtu active_mtu gid_tbl_len max_msg_sz pkey_tbl_len sm_lid lmc max_vl_num sm_sl"
        " subnet_timeout init_type_reply active_width active_speed phys_state link_layer",
    )


def query_tables(side: Side, port: int, index: int) -> Seen:
    prefix = attempt(lambda: side.context.query_gid(port, index).gid[:19])
    return {"pkey": attempt(side.context.query_pkey, port, index), "gid": prefix}


def try_cq(side: Side, size: int, vector: int, new_size: int) -> Seen:
    with CQ(side.context, size, None, None, vector) as cq:
        return {"size": cq.cqe, "resize": attempt(cq.resize, new_size), "new size": cq.cqe}


def try_extended_cq(side: Side, wc_flags: int, flags: int) -> None:
    mask = e.IBV_CQ_INIT_ATTR_MASK_FLAGS if flags else 0
    CQEX(side.context, CqInitAttrEx(wc_flags=wc_flags, comp_mask=mask, flags=flags)).close()


def try_qp(
    side: Side, kind: int, capacities: tuple[int, ...], shared: bool, flags: int, most_entries: int
) -> Seen:
    cq, pd = side.queues[0].cq, side.pds[0]
    with SRQ(pd, SrqInitAttr(SrqAttr(4))) as srq:
        common = dict(scq=cq, rcq=cq, srq=srq if shared else None, cap=QPCap(*capacities))
        if flags:
            mask = e.IBV_QP_INIT_ATTR_PD | e.IBV_QP_INIT_ATTR_CREATE_FLAGS
            asked = QPInitAttrEx(kind, pd=pd, comp_mask=mask, create_flags=flags, **common)
        else:
            asked = QPInitAttr(kind, **common)
        with QP(side.context if flags else pd, asked) as qp:
            told = qp.query(e.IBV_QP_CAP)[1]
            seen = fields(asked.cap, CAPACITIES) | fields(told, "sq_sig_all")
            return capped(seen | fields(told.cap, CAPACITIES, "queried "), most_entries)


def try_srq(side: Side, size: int, entries: int, limit: int, mask: int, most_entries: int) -> Seen:
    asked = SrqInitAttr(SrqAttr(size, entries))
    with SRQ(side.pds[0], asked) as srq:
        seen = fields(asked, "max_wr max_sge")
        seen["modify"] = attempt(srq.modify, SrqAttr(2 * size, entries, limit), mask)
        seen |= fields(srq.query(), "max_wr max_sge srq_limit", "queried ")
        return capped(seen, most_entries)


def try_region(side: Side, start: int, length: int, access: int, protection: int) -> None:
    """Registers part of eight pages, of which the last four have the given protection."""
    with mmap.mmap(-1, 8 * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE) as memory:
        base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        half = len(memory) // 2
        assert libc.mprotect(ctypes.c_void_p(base + half), ctypes.c_size_t(half), protection) == 0
        MR(side.pds[0], length, access, address=base + start).close()


STEPS = query_device, query_port, query_tables, try_cq, try_extended_cq, try_qp, try_srq, try_region
