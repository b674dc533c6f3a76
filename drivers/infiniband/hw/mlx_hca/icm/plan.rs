// SPDX-License-Identifier: GPL-2.0

//! Where each table lies in the ICM, and the INIT_HCA parameters that tell the card.

use kernel::{page::PAGE_SIZE, prelude::*};
use rdma::layout;

use crate::{command::Commands, limits::Limits, mtt::MTT_ENTRY_SIZE, multicast, Chip};

/// How many tables of its own a chip can add to the shared ones.
pub const EXTRA_TABLES: usize = 4;

const SHARED_TABLES: usize = 9;

layout! {
    /// The base of a table. It is aligned, which leaves room for the number of entries.
    pub struct TableSpec[8] {
        0x00 63:5 base: u64;
        0x04 4:0 log_entries: u32;
    }

    /// The parameters of INIT_HCA: the fields that both families have.
    pub struct InitHca[0x200] {
        0x14 5:3 checksum_flags: u8;
        0x14 1:1 big_endian_host: bool;
        0x14 0:0 check_ud_port: bool;
        0x30 qps: TableSpec;
        0x48 srqs: TableSpec;
        0x50 cqs: TableSpec;
        /// Arbel's extended QP contexts, and Hermon's alternate paths.
        0x60 63:0 qp_extension_base: u64;
        0x80 eqs: TableSpec;
        /// Where a QP keeps the reads and atomics that it has yet to answer.
        0x90 63:0 responder_base: u64;
        0xc0 63:0 multicast_base: u64;
        0xd8 4:0 log_multicast_entries: u32;
        0xf0 63:0 mpt_base: u64;
        0xf8 5:0 log_mpts: u32;
        0x100 63:0 mtt_base: u64;
    }
}

impl TableSpec {
    fn new(region: Region, entries: u32) -> Self {
        Self::zeroed()
            .with_base(region.base >> 5)
            .with_log_entries(entries.trailing_zeros())
    }
}

/// An array in the ICM.
#[derive(Clone, Copy)]
pub struct Region {
    /// Its address.
    pub base: u64,
    /// The size of an entry: a power of two.
    pub entry_size: usize,
}

/// The layout of the ICM. Each list holds the regions in which one kind of object has an entry.
pub struct Plan {
    /// The regions of a QP.
    pub qp: KVec<Region>,
    /// The regions of an SRQ.
    pub srq: KVec<Region>,
    /// The regions of a CQ.
    pub cq: KVec<Region>,
    /// The regions of an EQ.
    pub eq: KVec<Region>,
    /// The address that contexts give for the first translation entry.
    pub mtt_origin: u64,
    /// What to tell the card.
    pub init: InitHca,
    pub(crate) mpt: Region,
    pub(crate) mtt: Region,
    pub(crate) multicast: Region,
    pub(crate) size: u64,
}

/// Packs tables, each aligned to its size rounded up to a power of two. Returns the total too.
fn place<const N: usize>(sizes: [u64; N]) -> ([u64; N], u64) {
    let sizes = sizes.map(|size| size.next_power_of_two().max(PAGE_SIZE as u64));
    // Going from the largest to the smallest leaves no gaps.
    let base = |table: usize| {
        let is_before = |other: &usize| (sizes[*other], table) > (sizes[table], *other);
        (0..N).filter(is_before).map(|other| sizes[other]).sum()
    };
    (core::array::from_fn(base), sizes.iter().sum())
}

fn list(regions: &[Region]) -> Result<KVec<Region>> {
    let mut list = KVec::new();
    list.extend_from_slice(regions, GFP_KERNEL)?;
    Ok(list)
}

impl Plan {
    /// Lays out the ICM. If it is short of room, the translation table in `limits` shrinks.
    #[inline(never)]
    pub(crate) fn new<C: Chip>(
        commands: &Commands,
        chip: &mut C,
        limits: &mut Limits,
    ) -> Result<Self> {
        let extra = chip.extra_tables(limits);
        let (shared, bases, size) = loop {
            let shared = Self::shared_tables(limits);
            let sizes = core::array::from_fn(|table| match shared.get(table) {
                Some(&(entry_size, entries)) => entry_size as u64 * u64::from(entries),
                None => extra[table - SHARED_TABLES],
            });
            let (bases, size) = place::<{ SHARED_TABLES + EXTRA_TABLES }>(sizes);
            if size <= limits.reported.icm_size() {
                break (shared, bases, size);
            }
            limits.mtts.end /= 2;
            if limits.mtts.is_empty() {
                refuse!(
                    commands.device(),
                    "the contexts need {:#x} bytes, but the card addresses only {:#x}",
                    size,
                    limits.reported.icm_size()
                );
            }
        };
        let [qp, qp_extension, responder, srq, cq, eq, mpt, mtt, multicast] =
            core::array::from_fn(|table| Region {
                base: bases[table],
                entry_size: shared[table].0,
            });
        let init = InitHca::zeroed()
            .with_big_endian_host(cfg!(target_endian = "big"))
            .with_check_ud_port(true)
            .with_checksum_flags(
                u8::from(limits.reported.has_checksums()) * C::FAMILY.checksum_flags,
            )
            .with_qps(TableSpec::new(qp, limits.qps.end))
            .with_srqs(TableSpec::new(srq, limits.srqs.end))
            .with_cqs(TableSpec::new(cq, limits.cqs.end))
            .with_eqs(TableSpec::new(eq, limits.eq_contexts.next_power_of_two()))
            .with_qp_extension_base(qp_extension.base)
            .with_responder_base(responder.base)
            .with_multicast_base(multicast.base)
            .with_log_multicast_entries(multicast::ENTRIES.trailing_zeros())
            .with_mpt_base(mpt.base)
            .with_log_mpts(limits.mpts.end.trailing_zeros())
            .with_mtt_base(mtt.base);
        let mut plan = Self {
            qp: list(&[qp, qp_extension, responder])?,
            srq: list(&[srq])?,
            cq: list(&[cq])?,
            eq: list(&[eq])?,
            mtt_origin: 0,
            init,
            mpt,
            mtt,
            multicast,
            size,
        };
        let extra_bases = core::array::from_fn(|table| bases[SHARED_TABLES + table]);
        chip.finish_plan(limits, extra_bases, &mut plan)?;
        let reserved = plan.reserved_bytes(limits);
        if reserved / PAGE_SIZE as u64 > rdma::platform::ram_pages() as u64 / 8 {
            refuse!(
                commands.device(),
                "the firmware asks for {} bytes of contexts: over an eighth of RAM",
                reserved
            );
        }
        Ok(plan)
    }

    /// The memory for the objects that the firmware keeps for itself.
    fn reserved_bytes(&self, limits: &Limits) -> u64 {
        let tables = [
            (&self.qp[..], limits.qps.start),
            (&self.srq, limits.srqs.start),
            (&self.cq, limits.cqs.start),
            (&self.eq, limits.eq_contexts),
            (&[self.mpt], limits.mpts.start),
        ];
        let bytes = |(regions, count): (&[Region], u32)| {
            let each: usize = regions.iter().map(|region| region.entry_size).sum();
            each as u64 * u64::from(count)
        };
        tables.into_iter().map(bytes).sum()
    }

    /// The entry size and the number of entries of each table that both families have.
    fn shared_tables(limits: &Limits) -> [(usize, u32); SHARED_TABLES] {
        let reported = &limits.reported;
        let responder_size = limits.responder_entry_size * limits.max_responder_rd_atomic as usize;
        [
            (reported.qp_entry_size(), limits.qps.end),
            (reported.qp_extension_entry_size(), limits.qps.end),
            (responder_size, limits.qps.end),
            (reported.srq_entry_size(), limits.srqs.end),
            (reported.cq_entry_size(), limits.cqs.end),
            (reported.eq_entry_size(), limits.eq_contexts),
            (reported.mpt_entry_size(), limits.mpts.end),
            (MTT_ENTRY_SIZE, limits.mtts.end),
            (limits.multicast_entry_size, multicast::ENTRIES),
        ]
    }
}

#[kunit_tests(mlx_hca_plan)]
mod tests {
    use super::*;

    #[test]
    fn tables_are_aligned_and_leave_no_gaps() {
        const PAGE: u64 = PAGE_SIZE as u64;

        let (bases, total) = place([0, 4 * PAGE, 3 * PAGE, 1 << 32, 2 * PAGE]);
        let first = 1 << 32;
        assert_eq!(
            bases,
            [
                first + 10 * PAGE,
                first,
                first + 4 * PAGE,
                0,
                first + 8 * PAGE
            ]
        );
        assert_eq!(total, first + 11 * PAGE);
    }
}
