// SPDX-License-Identifier: GPL-2.0

//! Arbel's part of the control path.

use kernel::{prelude::*, sync::Arc};
use mlx_hca::{
    command::{Command, Commands, Mailbox, Status, Undo},
    counters::Counter,
    eq::{EqContext, EqSpec, Ownership},
    icm::{Plan, EXTRA_TABLES, ICM_PAGE_SHIFT},
    limits::{Limits, PortLimits},
    multicast::Membership,
    port::PortParameters,
    region::{Mpt, Regions},
    Chip, Family, FirmwareInfo, Location, REGISTER_BAR, REGISTER_BAR_SIZE,
};
use rdma::{layout, platform::Layout, verbs::FirmwareVersion};

use crate::{eq, icm};

const ENABLE_LAM: Command<(), Mailbox<[u32; 64]>> =
    Command::new("ENABLE_LAM", 0xff8).tolerating(Status::NO_LOCAL_MEMORY);
const DISABLE_LAM: Command<u64, ()> = Command::new("DISABLE_LAM", 0xff7);

const MULTICAST_ENTRY_SIZE: usize = 256;
const RESPONDER_ENTRY_SIZE: usize = 32;

/// The counters that only this family has, but for those of end-to-end contexts.
const COUNTERS: &[Counter] = &[
    ("rq_num_lae", 0x38),
    ("rq_num_roe", 0x58),
    ("rq_num_mce", 0x108),
    ("rq_num_ucsdprd", 0x120),
    ("num_eqovf", 0x1a4),
    ("num_baddb", 0x1a8),
];

layout! {
    /// Arbel's own fields in the entry of a region.
    struct ArbelMpt[0x40] {
        /// In units of 4 KiB.
        0x04 4:0 log_page_size: u32;
        0x08 31:24 key_top: u8;
        /// Sinai finds a region faster when this bit of its number repeats `key_bit_3`.
        0x08 23:23 key_bit_23: bool;
        0x08 3:3 key_bit_3: bool;
    }

    /// Arbel's own field in the input of INIT_IB.
    struct ArbelPort[0x100] {
        0x00 15:12 mtu: u8;
    }
}

/// The members of the family.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Model {
    Arbel,
    Sinai,
}

impl Model {
    fn last_firmware(self) -> FirmwareVersion {
        let (major, minor) = match self {
            Self::Arbel => (5, 3),
            Self::Sinai => (1, 2),
        };
        FirmwareVersion {
            major,
            minor,
            patch: 0,
        }
    }

    /// The static rates that work when the firmware is too old to say.
    fn basic_static_rates(self) -> u16 {
        match self {
            Self::Arbel => 0b11,
            Self::Sinai => 0b1111,
        }
    }

    fn finish_mpt(self, mpt: Mpt, page_shift: u32) -> Mpt {
        let mut mpt = mpt
            .cast::<ArbelMpt>()
            .with_log_page_size(page_shift - ICM_PAGE_SHIFT);
        if self == Self::Sinai {
            mpt.set_key_bit_23(mpt.key_bit_3());
            mpt.set_key_top(0);
        }
        mpt.cast()
    }
}

/// One Arbel or Sinai card.
pub(crate) struct Arbel {
    model: Model,
    eq_registers: Arc<eq::Registers>,
    bases: icm::Bases,
    /// Some boards have memory of their own. It has to be switched on, though nothing is put there.
    _local_memory: Option<Undo>,
}

impl Arbel {
    /// Where the tables are that the data path refers to.
    pub(crate) fn bases(&self) -> &icm::Bases {
        &self.bases
    }
}

impl Chip for Arbel {
    type Variant = Model;
    type Eq = eq::Doorbell;

    const FAMILY: Family = Family {
        name: "arbel",
        has_semaphores: false,
        has_toggle: false,
        telling_error_words: usize::MAX,
        event_ownership: Ownership::HandedBack,
        membership: Membership::Flagged,
        special_qp_commands: 2,
        has_vendor_smps: false,
        has_congestion_agent: false,
        needs_lane: false,
        checksum_flags: 0b111,
        // With half as many, programs would get fewer than `ib_mthca` advertises.
        qps: 1 << 17,
        srqs: 1 << 16,
        cqs: 1 << 16,
        eqs: eq::EQS,
        mpts: 1 << 17,
        rd_atomic: 4,
    };

    fn locate(address: u64, _bar_field: u8) -> Location {
        // The address is as the card sees it, which need not be as the host does.
        Location {
            bar: REGISTER_BAR,
            offset: address % REGISTER_BAR_SIZE as u64,
        }
    }

    fn new(model: Model, commands: &Arc<Commands>, firmware: &FirmwareInfo) -> Result<Self> {
        let (version, last) = (firmware.version(), model.last_firmware());
        if version < last {
            dev_warn!(
                commands.device(),
                "firmware {} is old; {} has fewer faults\n",
                version,
                last
            );
        }
        let eq_registers = eq::Registers::new(commands.card(), firmware)?;
        let local_memory = match commands.run(ENABLE_LAM, 0, &()) {
            Err(EAGAIN) => None,
            result => Some(result.map(|_| commands.undo(DISABLE_LAM, 0, 0))?),
        };
        Ok(Self {
            model,
            eq_registers,
            bases: icm::Bases::default(),
            _local_memory: local_memory,
        })
    }

    fn refine_limits(&mut self, _commands: &Commands, limits: &mut Limits) -> Result {
        limits.multicast_entry_size = MULTICAST_ENTRY_SIZE;
        limits.responder_entry_size = RESPONDER_ENTRY_SIZE;
        // The firmware's count of reserved pages leaves out the first, which takes commands.
        limits.uars = limits.uars.start + 1..limits.uars.end.min(icm::MAX_UARS);
        limits.mtts.end = limits.mtts.end.min(icm::most_mtts(limits));
        if limits.static_rates == 0 {
            limits.static_rates = self.model.basic_static_rates();
        }
        Ok(())
    }

    fn extra_tables(&self, limits: &Limits) -> [u64; EXTRA_TABLES] {
        icm::sizes(limits)
    }

    fn finish_plan(
        &mut self,
        limits: &Limits,
        bases: [u64; EXTRA_TABLES],
        plan: &mut Plan,
    ) -> Result {
        self.bases = icm::finish(self.model, limits, bases, plan);
        Ok(())
    }

    fn finish_mpt(&self, mpt: Mpt, page_shift: u32) -> Mpt {
        self.model.finish_mpt(mpt, page_shift)
    }

    fn new_eq(&self, regions: &Regions, spec: EqSpec) -> Result<(eq::Doorbell, EqContext)> {
        eq::Doorbell::new(self, &self.eq_registers, regions, spec)
    }

    #[inline]
    fn ring_eq(eq: &eq::Doorbell, consumed: u32, arm: bool) {
        eq.ring(consumed, arm);
    }

    fn finish_port_parameters(
        &self,
        shared: PortParameters,
        limits: &PortLimits,
    ) -> Option<PortParameters> {
        Some(shared.cast::<ArbelPort>().with_mtu(limits.mtu).cast())
    }

    fn counters(&self) -> &'static [Counter] {
        COUNTERS
    }
}

#[kunit_tests(arbel_keys)]
mod tests {
    use super::*;

    #[test]
    fn only_sinai_copies_a_key_bit() {
        let number = |model: Model, number| {
            model
                .finish_mpt(Mpt::zeroed().with_number(number), 12)
                .number()
        };
        assert_eq!(number(Model::Sinai, 0x0100_0018), 0x0080_0018);
        assert_eq!(number(Model::Sinai, 0x0180_0010), 0x0000_0010);
        assert_eq!(number(Model::Arbel, 0x0100_0018), 0x0100_0018);
    }
}
