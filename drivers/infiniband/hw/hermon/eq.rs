// SPDX-License-Identifier: GPL-2.0

//! Hermon's event queues. Their doorbells are in the first doorbell pages, four to a page.

use kernel::{cpu::nr_cpu_ids, page::PAGE_SHIFT, prelude::*, sync::Arc};
use mlx_hca::{
    command::{Command, Commands, Mailbox},
    eq::{most_vectors, EqContext, EqSpec, Signal, QUEUES_PER_VECTOR},
    icm::ICM_PAGE_SHIFT,
    limits::Limits,
    refuse, Mtt, UAR_BAR,
};
use rdma::{
    layout,
    platform::{pci::Function, Layout, Mmio},
};

use crate::chip::Capabilities;

const QUERY_FUNC: Command<(), Mailbox<Share>> = Command::new("QUERY_FUNC", 0x56);

/// A CQ names its queue in one byte.
pub(crate) const EQS: u32 = 256;
/// The size of the table that `mlx4_core` asks for.
const USUAL_EQS: u32 = 128;
const EQ_PAGES: u32 = 128;
const EQS_PER_PAGE: u32 = 4;
const FIRST_DOORBELL: u64 = 0x800;
const DOORBELL_STRIDE: u64 = 8;

const ARMED: u8 = 9;

layout! {
    struct Context[0x40] {
        0x00 11:8 state: u8;
        0x0c 28:24 log_entries: u32;
        0x14 9:0 vector: u16;
        0x18 29:24 log_page_size: u32;
        0x18 39:0 mtt_address: u64;
    }

    /// The queues that the firmware has given to a function.
    struct Share[0x100] {
        0x04 31:16 reserved_eqs: u32;
        0x04 15:0 eqs: u32;
    }

    struct Ring[4] {
        0x00 31:31 arm: bool;
        0x00 23:0 consumed: u32;
    }
}

/// Sizes the table. Keeps the pages of the queues from programs, and the firmware's from the driver.
pub(crate) fn refine_limits(own: &Capabilities, limits: &mut Limits) {
    match own.system_eqs() {
        0 => {
            let first = limits.eqs.start.max(limits.uars.start * EQS_PER_PAGE);
            let queues = 1 + QUEUES_PER_VECTOR * nr_cpu_ids() * u32::from(limits.ports);
            let wanted = (first + queues).next_power_of_two().max(USUAL_EQS);
            limits.eq_contexts = limits.eqs.end.min(wanted);
            limits.eqs = first..limits.eq_contexts;
        }
        // One table serves all functions, and the firmware divides it during INIT_HCA.
        count => (limits.eq_contexts, limits.eqs) = (count, 0..count.min(EQS)),
    }
    limits.uars.start = limits.uars.start.max(EQ_PAGES);
}

/// Narrows the queues to this function's share, once the firmware has divided them.
pub(crate) fn query_share(commands: &Commands, limits: &mut Limits) -> Result {
    let share = commands.run(QUERY_FUNC, 0, &())?;
    limits.eqs = share.reserved_eqs()..share.eqs().min(limits.eqs.end);
    if most_vectors(&limits.eqs) == 0 {
        refuse!(
            commands.device(),
            "the firmware reports unusable limits for EQs"
        );
    }
    Ok(())
}

pub(crate) struct Doorbell {
    register: Mmio,
    _mtt: Mtt,
}

impl Doorbell {
    pub(crate) fn new(function: &Arc<Function>, spec: EqSpec) -> Result<(Self, EqContext)> {
        let (page, slot) = (spec.number / EQS_PER_PAGE, spec.number % EQS_PER_PAGE);
        let offset =
            (u64::from(page) << PAGE_SHIFT) + FIRST_DOORBELL + u64::from(slot) * DOORBELL_STRIDE;
        let context = Context::zeroed()
            .with_state(ARMED)
            .with_log_entries(spec.log_entries)
            .with_vector(match spec.signal {
                Signal::Pin(_) => 0,
                Signal::Vector(vector) => vector.into(),
            })
            .with_log_page_size(spec.mtt.page_shift() - ICM_PAGE_SHIFT)
            .with_mtt_address(spec.mtt.address());
        let doorbell = Self {
            register: Mmio::new(function, UAR_BAR, offset, Ring::SIZE)?,
            _mtt: spec.mtt,
        };
        Ok((doorbell, context.cast()))
    }

    #[inline]
    pub(crate) fn ring(&self, consumed: u32, arm: bool) {
        let ring = Ring::zeroed().with_consumed(consumed).with_arm(arm);
        self.register.write32(0, ring.value());
    }
}
