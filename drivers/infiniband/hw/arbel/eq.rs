// SPDX-License-Identifier: GPL-2.0

//! Arbel's event queues. The card reaches each through a memory region.

use kernel::{prelude::*, sync::Arc};
use mlx_hca::{
    eq::{EqContext, EqSpec, Signal},
    region::{Extent, Mr, Regions},
    Card, Chip, FirmwareInfo,
};
use rdma::{
    layout,
    platform::{inline::mb, Layout, Mmio},
    verbs::Access,
};

use crate::chip::Arbel;

/// The number of queues. Their arm bits fit in the low word of the arm register.
pub(crate) const EQS: u32 = 32;

const ARM_LOW_WORD: usize = 4;
const CONSUMER_STRIDE: usize = 8;

/// The interrupt number of the first MSI-X vector. Those below are pins.
const FIRST_VECTOR: u32 = 128;
const ARMED: u8 = 9;

layout! {
    /// Arbel's own fields in the reply to QUERY_FW.
    struct Addresses[0x100] {
        0x40 63:0 arm: u64;
        0x48 63:0 consumer_indices: u64;
    }

    struct Context[0x40] {
        0x00 24:24 owned_by_card: bool;
        0x00 18:18 translated: bool;
        0x00 11:8 state: u8;
        0x0c 28:24 log_entries: u32;
        0x14 7:0 interrupt: u32;
        0x18 23:0 pd: u32;
        0x1c 31:0 key: u32;
    }
}

/// The registers that all queues share.
pub(crate) struct Registers {
    arm: Mmio,
    consumer_indices: Mmio,
}

impl Registers {
    pub(crate) fn new(card: &Card, firmware: &FirmwareInfo) -> Result<Arc<Self>> {
        let addresses: Addresses = firmware.cast();
        let map = |address, size| card.map(Arbel::locate(address, 0), size, "its event registers");
        let registers = Self {
            arm: map(addresses.arm(), 8)?,
            consumer_indices: map(addresses.consumer_indices(), EQS as usize * CONSUMER_STRIDE)?,
        };
        Ok(Arc::new(registers, GFP_KERNEL)?)
    }
}

pub(crate) struct Doorbell {
    registers: Arc<Registers>,
    number: u32,
    _region: Mr,
}

impl Doorbell {
    pub(crate) fn new(
        chip: &Arbel,
        registers: &Arc<Registers>,
        regions: &Regions,
        spec: EqSpec,
    ) -> Result<(Self, EqContext)> {
        let pd = regions.driver_pd().number();
        let extent = Extent::Translated {
            start: 0,
            length: spec.size as u64,
            mtt: spec.mtt,
        };
        let region = regions.register(chip, pd, Access::LocalWrite.into(), extent)?;
        let context = Context::zeroed()
            .with_owned_by_card(true)
            .with_translated(true)
            .with_state(ARMED)
            .with_log_entries(spec.log_entries)
            .with_interrupt(match spec.signal {
                Signal::Pin(pin) => pin.into(),
                Signal::Vector(vector) => FIRST_VECTOR + u32::from(vector),
            })
            .with_pd(pd)
            .with_key(region.key());
        let doorbell = Self {
            registers: registers.clone(),
            number: spec.number,
            _region: region,
        };
        Ok((doorbell, context.cast()))
    }

    #[inline]
    pub(crate) fn ring(&self, consumed: u32, arm: bool) {
        let offset = self.number as usize * CONSUMER_STRIDE;
        self.registers.consumer_indices.write32(offset, consumed);
        // Orders the consumer index before the arm bit and before later reads of the queue. Armed
        // with an old index, the queue would fire for events that are already handled.
        mb();
        if arm {
            self.registers.arm.write32(ARM_LOW_WORD, 1 << self.number);
        }
    }
}
