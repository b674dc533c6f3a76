// SPDX-License-Identifier: GPL-2.0

//! The context tables and the INIT_HCA parameters that only Hermon has.

use kernel::{page::PAGE_SHIFT, prelude::*};
use mlx_hca::{
    icm::{Plan, Region, EXTRA_TABLES, ICM_PAGE_SHIFT},
    limits::Limits,
    multicast,
};
use rdma::{
    layout,
    platform::{Layout, CACHE_LINE},
};

use crate::chip::{Capabilities, LARGE_ENTRY};

/// Each queue has a control MPT for its ring. There is room for this many of each kind of queue.
const CONTROL_MPTS: u64 = 1 << 24;
const QUEUE_KINDS: u64 = 4;

const INIT_VERSION: u8 = 2;
/// In place of a logarithm, this says that the number of EQs has a field of its own.
const SEE_SYSTEM_EQS: u32 = 0x1f;

layout! {
    /// Hermon's own parameters of INIT_HCA.
    struct InitHca[0x200] {
        0x00 31:24 version: u8;
        /// In units of 16 bytes.
        0x0c 15:13 log_cache_line: u32;
        0x0c 12:12 has_cache_line: bool;
        0x18 31:31 reports_cables: bool;
        0x58 30:30 large_cqes: bool;
        0x58 29:29 large_eqes: bool;
        0x70 63:0 auxiliary_base: u64;
        0x84 4:0 log_eqs: u32;
        0x88 15:0 system_eqs: u32;
        0x94 2:0 log_rd_atomic: u32;
        0xd0 4:0 log_multicast_entry_size: u32;
        0xd4 4:0 log_multicast_buckets: u32;
        /// Steering mode B0. It changes nothing for InfiniBand groups.
        0xd8 27:27 steers_unicast: bool;
        0xf8 31:31 has_windows: bool;
        0x108 63:0 control_mpt_base: u64;
        0x128 15:8 log_uars: u32;
        /// In units of 4 KiB.
        0x128 7:0 log_uar_size: u32;
    }
}

pub(crate) fn sizes(own: &Capabilities, limits: &Limits) -> [u64; EXTRA_TABLES] {
    let control_mpts = own.control_mpt_entry_size() as u64 * CONTROL_MPTS * QUEUE_KINDS;
    let auxiliary = own.auxiliary_entry_size() as u64 * u64::from(limits.qps.end);
    [control_mpts, auxiliary, 0, 0]
}

pub(crate) fn finish(
    own: &Capabilities,
    limits: &Limits,
    bases: [u64; EXTRA_TABLES],
    plan: &mut Plan,
) -> Result {
    let [control_mpt_base, auxiliary_base, ..] = bases;
    let auxiliary = Region {
        base: auxiliary_base,
        entry_size: own.auxiliary_entry_size(),
    };
    plan.qp.push(auxiliary, GFP_KERNEL)?;

    let entry_size = own.control_mpt_entry_size();
    let queues = [&mut plan.qp, &mut plan.srq, &mut plan.cq, &mut plan.eq];
    for (kind, regions) in (0..).zip(queues) {
        let base = control_mpt_base + kind * CONTROL_MPTS * entry_size as u64;
        regions.push(Region { base, entry_size }, GFP_KERNEL)?;
    }

    let mut init: InitHca = plan.init.cast();
    if own.system_eqs() != 0 {
        init.set_log_eqs(SEE_SYSTEM_EQS);
        init.set_system_eqs(own.system_eqs());
    }
    plan.init = init
        .with_version(INIT_VERSION)
        .with_has_cache_line(true)
        .with_log_cache_line((CACHE_LINE / 16).trailing_zeros())
        .with_reports_cables(limits.features.reports_cables)
        .with_large_cqes(limits.cqe_size == LARGE_ENTRY)
        .with_large_eqes(limits.eqe_size == LARGE_ENTRY)
        .with_steers_unicast(own.steers_unicast() && own.steers_multicast())
        .with_auxiliary_base(auxiliary_base)
        .with_log_rd_atomic(limits.max_responder_rd_atomic.trailing_zeros())
        .with_log_multicast_entry_size(limits.multicast_entry_size.trailing_zeros())
        .with_log_multicast_buckets(multicast::BUCKETS.trailing_zeros())
        .with_has_windows(limits.extensions.has_windows())
        .with_control_mpt_base(control_mpt_base)
        .with_log_uars(limits.uars.end.trailing_zeros())
        .with_log_uar_size(PAGE_SHIFT as u32 - ICM_PAGE_SHIFT)
        .cast();
    Ok(())
}
