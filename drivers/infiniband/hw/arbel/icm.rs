// SPDX-License-Identifier: GPL-2.0

//! The context tables and the INIT_HCA parameters that only Arbel has.

use kernel::{page::PAGE_SHIFT, prelude::*, sizes::SZ_256K, sync::Arc};
use mlx_hca::{
    command::{Commands, Undo},
    icm::{map_page, Plan, EXTRA_TABLES, ICM_PAGE_SHIFT, ICM_PAGE_SIZE},
    limits::{Limits, PowerOfTwo, MIN_MTTS},
    multicast, Uar,
};
use rdma::{layout, platform::Layout};

use crate::chip::Model;

/// The room for doorbell records that goes with each doorbell page.
pub(crate) const UAR_CONTEXT_SIZE: usize = SZ_256K;
/// The most doorbell pages that INIT_HCA can declare.
pub(crate) const MAX_UARS: u32 = 1 << 15;
/// A larger translation table would push that of the responders past the 32 bits that QPs have for it.
const MAX_MTTS: u32 = 1 << 27;

layout! {
    /// Arbel's own fields in the reply to QUERY_DEV_LIM.
    struct Reported[0x100] {
        0x20 5:0 mtts: PowerOfTwo;
        0x8c 15:0 uar_scratch_entry_size: u64;
    }

    /// The UAR parameters of INIT_HCA.
    struct UarParameters[0x20] {
        0x00 31:0 uar_base_addr_h: u32;
        0x04 31:20 uar_base_addr_l: u32;
        /// As a logarithm, in units of 4 KiB.
        0x08 7:0 uar_page_sz: u32;
        0x08 11:8 log_max_uars: u32;
        /// In units of 4 KiB.
        0x08 21:16 log_uar_entry_sz: u32;
        0x10 31:0 uar_scratch_base_addr_h: u64;
        0x14 31:0 uar_scratch_base_addr_l: u64;
        0x18 31:0 uar_context_base_addr_h: u64;
        0x1c 31:0 uar_context_base_addr_l: u64;
    }

    /// Arbel's own parameters of INIT_HCA.
    struct InitHca[0x200] {
        0x0c 0:0 fast_keys: bool;
        /// The driver has no use for end-to-end contexts, but their tables need a place.
        0x40 63:0 eec_base: u64;
        0x70 63:0 eec_extension_base: u64;
        0xd0 15:0 log_multicast_entry_size: u32;
        0xd4 16:0 multicast_buckets: u32;
        0x120 uars: UarParameters;
    }
}

/// The addresses in the ICM that the data path needs.
#[derive(Default)]
pub(crate) struct Bases {
    /// The table of the reads and atomics that QPs have yet to answer.
    pub(crate) responder: u64,
    uar_contexts: u64,
}

impl Bases {
    /// Puts the memory at `bus_address` in as page `page` of the doorbell records of `uar`.
    pub(crate) fn map_uar_context(
        &self,
        commands: &Arc<Commands>,
        uar: &Uar,
        page: usize,
        bus_address: u64,
    ) -> Result<Undo> {
        if page >= UAR_CONTEXT_SIZE / ICM_PAGE_SIZE {
            return Err(EINVAL);
        }
        let offset = uar.index() as usize * UAR_CONTEXT_SIZE + page * ICM_PAGE_SIZE;
        map_page(commands, self.uar_contexts + offset as u64, bus_address)
    }
}

pub(crate) fn most_mtts(limits: &Limits) -> u32 {
    let reported = limits.reported.cast::<Reported>().mtts().0;
    reported.clamp(MIN_MTTS as u32, MAX_MTTS)
}

pub(crate) fn sizes(limits: &Limits) -> [u64; EXTRA_TABLES] {
    let uars = u64::from(limits.uars.end);
    let scratch = limits.reported.cast::<Reported>().uar_scratch_entry_size();
    [uars * UAR_CONTEXT_SIZE as u64, uars * scratch, 0, 0]
}

fn uar_parameters(uars: u32, scratch_base: u64, context_base: u64) -> UarParameters {
    UarParameters::zeroed()
        .with_uar_page_sz(PAGE_SHIFT as u32 - ICM_PAGE_SHIFT)
        .with_log_max_uars(uars.trailing_zeros())
        .with_log_uar_entry_sz((UAR_CONTEXT_SIZE / ICM_PAGE_SIZE).trailing_zeros())
        .with_uar_scratch_base_addr_h(scratch_base >> 32)
        .with_uar_scratch_base_addr_l(scratch_base)
        .with_uar_context_base_addr_h(context_base >> 32)
        .with_uar_context_base_addr_l(context_base)
}

pub(crate) fn finish(
    model: Model,
    limits: &Limits,
    bases: [u64; EXTRA_TABLES],
    plan: &mut Plan,
) -> Bases {
    let [uar_contexts, uar_scratch, eec, eec_extension] = bases;
    plan.mtt_origin = plan.init.mtt_base();
    plan.init = plan
        .init
        .cast::<InitHca>()
        .with_fast_keys(model == Model::Sinai)
        .with_eec_base(eec)
        .with_eec_extension_base(eec_extension)
        .with_log_multicast_entry_size(limits.multicast_entry_size.trailing_zeros())
        .with_multicast_buckets(multicast::BUCKETS)
        .with_uars(uar_parameters(limits.uars.end, uar_scratch, uar_contexts))
        .cast();
    Bases {
        responder: plan.init.responder_base(),
        uar_contexts,
    }
}

#[kunit_tests(arbel_init)]
mod tests {
    use super::*;

    #[test]
    fn uar_parameters_are_in_place() {
        let uars = uar_parameters(2048, 0x1_0000_2000, 0x3_4000_0000).with_uar_base_addr_l(0xabc);
        let init = InitHca::zeroed().with_uars(uars);
        let words = init.words()[0x120 / 4..0x140 / 4]
            .iter()
            .map(|&word| u32::from_be(word));
        let page = PAGE_SHIFT as u32 - 12;
        assert!(words.eq([
            0,
            0xabc0_0000,
            0x0006_0b00 | page,
            0,
            1,
            0x2000,
            3,
            0x4000_0000
        ]));
    }
}
