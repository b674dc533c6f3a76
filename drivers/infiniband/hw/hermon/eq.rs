// SPDX-License-Identifier: GPL-2.0

//! Hermon's event queues. Their doorbells are in the first doorbell pages, four to a page.

use kernel::{page::PAGE_SHIFT, prelude::*, sync::Arc};
use mlx_hca::{
    eq::{EqContext, EqSpec, Signal},
    icm::ICM_PAGE_SHIFT,
    limits::Limits,
    Mtt, UAR_BAR,
};
use rdma::{
    layout,
    platform::{pci::Function, Layout, Mmio},
};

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

    struct Ring[4] {
        0x00 31:31 arm: bool;
        0x00 23:0 consumed: u32;
    }
}

/// Keeps the pages of the event queues from programs, and the firmware's pages from the driver.
pub(crate) fn reserve_doorbells(limits: &mut Limits) {
    limits.eqs.start = limits.eqs.start.max(limits.uars.start * EQS_PER_PAGE);
    limits.uars.start = limits.uars.start.max(EQ_PAGES);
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
