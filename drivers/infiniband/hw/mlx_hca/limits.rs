// SPDX-License-Identifier: GPL-2.0

//! What the card can do, and how much of that the driver uses.

use core::ops::Range;

use kernel::{
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
};
use rdma::{
    layout,
    platform::{Field, CACHE_LINE},
};

use crate::{
    card::UAR_BAR,
    command::{Command, Commands, Mailbox},
    mtt::{MTT_ENTRY_SIZE, MTT_SEGMENT},
    Chip, Extensions,
};

/// The most ports that a card has.
pub const MAX_PORTS: usize = 2;

/// The QP numbers set aside for QP0 and QP1 of each port. The block is aligned to its size.
const SPECIAL_QPS: u32 = 8;
/// Twice the number of the C drivers, so that programs get no fewer although the driver keeps one.
const PDS: u32 = 1 << 16;
/// An L_Key that selects this MPT ends a scatter list.
const TERMINATOR_MPT: u32 = 1;
/// The size of the translation table that `ib_mthca` gives every card.
pub const MIN_MTTS: usize = 1 << 23;
/// PortInfo counts GUIDs in one byte.
const MAX_GIDS: u16 = 1 << 8;
/// Cards have 128 at most, and the core makes a file in sysfs for each.
const MAX_PKEYS: u16 = 1 << 10;
const MAX_MTTS: usize = 1 << 31;

const QUERY_DEV_LIM: Command<(), Mailbox<Reported>> = Command::new("QUERY_DEV_LIM", 0x3);

/// A count that the card gives as its logarithm. An absurd one is cut to 2^30.
#[derive(Clone, Copy)]
pub struct PowerOfTwo(pub u32);

impl Field for PowerOfTwo {
    fn from_bits(log: u64) -> Self {
        Self(1 << log.min(30))
    }

    fn into_bits(self) -> u64 {
        self.0.trailing_zeros().into()
    }
}

layout! {
    /// The reply to QUERY_DEV_LIM: the fields that both families have.
    pub struct Reported[0x100] {
        0x10 31:24 srq_wqes: PowerOfTwo;
        0x10 23:16 wqes: PowerOfTwo;
        0x10 11:8 reserved_qps: PowerOfTwo;
        0x10 4:0 qps: PowerOfTwo;
        0x14 31:28 reserved_srqs: PowerOfTwo;
        0x14 20:16 srqs: PowerOfTwo;
        0x18 23:16 cqes: PowerOfTwo;
        0x18 11:8 reserved_cqs: PowerOfTwo;
        0x18 4:0 cqs: PowerOfTwo;
        0x1c 21:16 mpts: PowerOfTwo;
        0x1c 11:8 reserved_eqs: PowerOfTwo;
        0x1c 3:0 eqs: PowerOfTwo;
        0x20 31:28 reserved_mtts: PowerOfTwo;
        0x20 11:8 reserved_mpts: PowerOfTwo;
        0x28 21:16 initiator_rd_atomic: PowerOfTwo;
        0x28 5:0 responder_rd_atomic: PowerOfTwo;
        0x34 20:16 ack_delay: u8;
        0x34 15:12 mtu: u8;
        0x34 11:8 widths: u8;
        0x34 7:4 vls: u8;
        0x34 3:0 ports: u8;
        0x38 3:0 gids: PowerOfTwo;
        0x3c 31:16 static_rates: u16;
        0x3c 3:0 pkeys: PowerOfTwo;
        0x44 20:20 checks_ud_port: bool;
        0x44 18:18 has_atomics: bool;
        0x44 17:17 has_path_migration: bool;
        0x44 9:9 counts_bad_qkeys: bool;
        0x44 8:8 counts_bad_pkeys: bool;
        0x44 7:7 has_checksums: bool;
        0x44 6:6 has_srqs: bool;
        0x48 31:28 reserved_uars: u32;
        0x48 21:16 uar_megabytes: PowerOfTwo;
        0x48 7:0 min_page_size: PowerOfTwo;
        0x50 23:16 send_sges: u32;
        0x50 15:0 send_wqe_size: u32;
        0x54 23:16 recv_sges: u32;
        0x54 15:0 recv_wqe_size: u32;
        0x64 31:28 reserved_pds: u32;
        0x64 21:16 pds: PowerOfTwo;
        0x80 15:0 qp_entry_size: usize;
        0x84 15:0 qp_extension_entry_size: usize;
        0x88 31:16 eq_entry_size: usize;
        0x88 15:0 cq_entry_size: usize;
        0x8c 31:16 srq_entry_size: usize;
        0x90 15:0 mpt_entry_size: usize;
        0xa0 63:0 icm_size: u64;
    }
}

/// What a port can do. The MTU, widths and lanes are encoded as in PortInfo.
#[derive(Clone, Copy)]
pub struct PortLimits {
    /// The length of the GID table.
    pub gids: u16,
    /// The length of the P_Key table.
    pub pkeys: u16,
    /// The largest MTU.
    pub mtu: u8,
    /// The link widths.
    pub widths: u8,
    /// The virtual lanes.
    pub vls: u8,
}

/// What only some firmware does.
#[derive(Clone, Copy, Default)]
pub struct Features {
    /// It reports the changes that a subnet manager makes to a port, and may hide the MADs.
    pub reports_port_changes: bool,
    /// Those reports include the map of service levels to virtual lanes.
    pub reports_lane_changes: bool,
    /// It reports that the card is too hot.
    pub reports_heat: bool,
    /// It reports cables that it cannot use.
    pub reports_cables: bool,
    /// It counts transport errors for each port.
    pub counts_by_port: bool,
}

/// The limits of one card, checked for sense.
///
/// A range holds the indices that the driver hands out. Its end is the size of the table.
pub struct Limits {
    /// What the firmware said. The fields below take precedence.
    pub reported: Reported,
    /// The number of ports.
    pub ports: u8,
    /// The limits of each port.
    pub port: [PortLimits; MAX_PORTS],
    /// The first number of the block of special QPs.
    pub special_qps: u32,
    /// Ordinary QPs.
    pub qps: Range<u32>,
    /// SRQs.
    pub srqs: Range<u32>,
    /// CQs.
    pub cqs: Range<u32>,
    /// EQs. Their table has a size of its own.
    pub eqs: Range<u32>,
    /// The number of EQ contexts, all of which stay mapped.
    pub eq_contexts: u32,
    /// Memory regions.
    pub mpts: Range<u32>,
    /// Translation entries.
    pub mtts: Range<u32>,
    /// PDs.
    pub pds: Range<u32>,
    /// Doorbell pages, of the kernel's page size.
    pub uars: Range<u32>,
    /// The most reads and atomics that a QP can have in flight.
    pub max_initiator_rd_atomic: u32,
    /// The most that it can be answering.
    pub max_responder_rd_atomic: u32,
    /// The bytes of context for each of those.
    pub responder_entry_size: usize,
    /// The size of a multicast entry.
    pub multicast_entry_size: usize,
    /// The size of a CQ's entries: 32 or 64.
    pub cqe_size: usize,
    /// The static rates that an address can ask for, one bit each.
    pub static_rates: u16,
    /// The size of the largest message.
    pub max_message_size: u32,
    /// What the card can do with memory beyond the base verbs.
    pub extensions: Extensions,
    /// The size of an EQ's entries: 32, or 64 of which the card uses the second half.
    pub eqe_size: usize,
    /// The optional features.
    pub features: Features,
}

impl Limits {
    pub(crate) fn query<C: Chip>(commands: &Commands, chip: &mut C) -> Result<KBox<Self>> {
        let mut limits = KBox::new(
            Self::new::<C>(commands.run(QUERY_DEV_LIM, 0, &())?),
            GFP_KERNEL,
        )?;
        if !(1..=MAX_PORTS).contains(&limits.ports.into()) {
            refuse!(
                commands.device(),
                "the firmware reports {} ports",
                limits.ports
            );
        }
        chip.refine_limits(commands, &mut limits)?;
        let uar_bar = commands.card().function().bar(UAR_BAR).unwrap_or(0..0);
        if let Some(what) = limits.find_nonsense(uar_bar.end - uar_bar.start) {
            refuse!(
                commands.device(),
                "the firmware reports unusable limits for {}",
                what
            );
        }
        Ok(limits)
    }

    fn new<C: Chip>(reported: Reported) -> Self {
        let family = &C::FAMILY;
        let span = |reserved: PowerOfTwo, most: PowerOfTwo, wanted| reserved.0..most.0.min(wanted);
        let special_qps = reported.reserved_qps().0.next_multiple_of(SPECIAL_QPS);
        let mpts = span(reported.reserved_mpts(), reported.mpts(), family.mpts);
        // The firmware writes its own translation entries, so they share no cache line with ours.
        let mtt_alignment = MTT_SEGMENT.max((CACHE_LINE / MTT_ENTRY_SIZE) as u32);
        // Entries cost memory only while in use. Twice RAM leaves room for overlapping regions.
        let mtts = (2 * rdma::platform::ram_pages()).clamp(MIN_MTTS, MAX_MTTS);
        let uars = reported
            .uar_megabytes()
            .0
            .saturating_mul(1 << (20 - PAGE_SHIFT));
        let port = PortLimits {
            gids: reported.gids().0 as u16,
            pkeys: reported.pkeys().0 as u16,
            mtu: reported.mtu(),
            widths: reported.widths(),
            vls: reported.vls(),
        };
        let eqs = span(reported.reserved_eqs(), reported.eqs(), family.eqs);
        Self {
            ports: reported.ports(),
            port: [port; MAX_PORTS],
            special_qps,
            qps: special_qps + SPECIAL_QPS..reported.qps().0.min(family.qps),
            srqs: match reported.has_srqs() {
                true => span(reported.reserved_srqs(), reported.srqs(), family.srqs),
                false => 1..1,
            },
            cqs: span(reported.reserved_cqs(), reported.cqs(), family.cqs),
            eq_contexts: eqs.end,
            eqs,
            mpts: mpts.start.max(TERMINATOR_MPT + 1)..mpts.end,
            mtts: reported.reserved_mtts().0.next_multiple_of(mtt_alignment)
                ..mtts.next_power_of_two() as u32,
            pds: reported.reserved_pds()..reported.pds().0.min(PDS),
            uars: reported.reserved_uars()..uars,
            max_initiator_rd_atomic: reported.initiator_rd_atomic().0.min(128),
            max_responder_rd_atomic: reported.responder_rd_atomic().0.min(family.rd_atomic),
            responder_entry_size: 0,
            multicast_entry_size: 0,
            cqe_size: 32,
            static_rates: reported.static_rates(),
            max_message_size: 1 << 31,
            extensions: Extensions::default(),
            eqe_size: 32,
            features: Features::default(),
            reported,
        }
    }

    fn find_nonsense(&self, uar_bar_size: u64) -> Option<&'static str> {
        let reported = &self.reported;
        let entry_sizes = [
            reported.qp_entry_size(),
            reported.qp_extension_entry_size(),
            reported.srq_entry_size(),
            reported.cq_entry_size(),
            reported.eq_entry_size(),
            reported.mpt_entry_size(),
            self.responder_entry_size,
        ];
        let queue_sizes = [reported.wqes(), reported.cqes(), reported.srq_wqes()];
        let wqe_sizes = [reported.send_wqe_size(), reported.recv_wqe_size()];
        let uars_fit = u64::from(self.uars.end) << PAGE_SHIFT <= uar_bar_size;
        let has_sane_tables = |port: &PortLimits| port.gids <= MAX_GIDS && port.pkeys <= MAX_PKEYS;
        let mut ports = self.port.iter().take(self.ports.into());
        let checks = [
            ("port tables", ports.all(has_sane_tables)),
            ("QPs", !self.qps.is_empty()),
            ("SRQs", self.srqs.start <= self.srqs.end),
            ("CQs", !self.cqs.is_empty()),
            ("EQs", crate::eq::most_vectors(&self.eqs) > 0),
            ("memory regions", !self.mpts.is_empty()),
            ("PDs", !self.pds.is_empty()),
            ("doorbell pages", !self.uars.is_empty() && uars_fit),
            (
                "the page size",
                reported.min_page_size().0 as usize <= PAGE_SIZE,
            ),
            ("context sizes", entry_sizes.into_iter().all(is_entry_size)),
            (
                "queue sizes",
                queue_sizes
                    .iter()
                    .all(|size| (1 << 8..=1 << 24).contains(&size.0)),
            ),
            (
                "WQE sizes",
                wqe_sizes.iter().all(|size| (128..=4096).contains(size)),
            ),
            (
                "scatter lists",
                reported.send_sges().min(reported.recv_sges()) >= 2,
            ),
        ];
        checks
            .into_iter()
            .find_map(|(what, is_sane)| (!is_sane).then_some(what))
    }
}

/// Whether the entries of a context table can plausibly have this size.
pub fn is_entry_size(size: usize) -> bool {
    size.is_power_of_two() && size <= crate::icm::ICM_PAGE_SIZE
}
