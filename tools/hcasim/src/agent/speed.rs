// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Link speeds. PortInfo has those up to QDR in one set of fields and FDR in another, and a vendor's
//! attribute has FDR-10.

use super::port_info::*;
use super::Port;
use crate::bits::Field;
use crate::mad::{Block, Refusal};

/// The bits of a mask of speeds, from the slowest.
pub const SDR: u8 = 1;
pub const DDR: u8 = 2;
pub const QDR: u8 = 4;
pub const FDR10: u8 = 8;
pub const FDR: u8 = 16;

/// The bit of CapabilityMask that says that PortInfo has the extended speeds.
const HAS_EXTENDED_SPEEDS: u64 = 1 << 14;
/// What a Set of the enabled extended speeds may hold, besides the bit for FDR.
const NO_EXTENDED_SPEEDS: u64 = 30;
const ALL_EXTENDED_SPEEDS: u64 = 31;

const FDR10_SUPPORTED: Field = Field::bytes(7, 1);
const FDR10_ENABLED: Field = Field::bytes(11, 1);
const FDR10_ACTIVE: Field = Field::bytes(15, 1);

/// The mask of `fastest` and all slower speeds.
pub const fn up_to(fastest: u8) -> u8 {
    2 * fastest - 1
}

/// The speeds of one port, as masks.
#[derive(Clone, Copy)]
pub struct Speeds {
    supported: u8,
    /// What the cable carries.
    pub possible: u8,
    active: u8,
}

impl Speeds {
    pub(super) fn new(supported: u8) -> Self {
        Self {
            supported,
            possible: supported,
            active: SDR,
        }
    }
}

impl Port {
    pub(super) fn describe_speeds(&mut self) {
        let supported = self.speeds.supported;
        self.put(SPEED_SUPPORTED, supported & up_to(QDR));
        self.put(SPEED_ENABLED, supported & up_to(QDR));
        self.put(EXTENDED_SPEED_SUPPORTED, supported & FDR != 0);
        self.put(EXTENDED_SPEED_ENABLED, supported & FDR != 0);
        self.set_capability_mask(self.capability_mask());
        self.run_at(SDR);
    }

    /// Sets CapabilityMask, but for the bit that follows from the speeds.
    pub(crate) fn set_capability_mask(&mut self, mask: u32) {
        let own = HAS_EXTENDED_SPEEDS * self.get(EXTENDED_SPEED_SUPPORTED);
        self.put(CAPABILITY_MASK, u64::from(mask) | own);
    }

    pub(super) fn enabled_speeds(&self) -> u8 {
        let basic = self.get(SPEED_ENABLED) as u8;
        let fdr10 = if basic & QDR == 0 { 0 } else { FDR10 };
        let fdr = FDR * self.get(EXTENDED_SPEED_ENABLED) as u8;
        (basic | fdr10 | fdr) & self.speeds.supported & self.speeds.possible
    }

    /// Takes the best of some speeds.
    pub(super) fn run_at(&mut self, speeds: u8) {
        let best = 1 << speeds.ilog2();
        self.speeds.active = best;
        self.put(SPEED_ACTIVE, best.min(QDR));
        self.put(EXTENDED_SPEED_ACTIVE, best == FDR);
    }

    /// Applies a Set from a manager that knows the extended speeds.
    pub(super) fn enable_extended_speeds(&mut self, new: &Block) {
        match EXTENDED_SPEED_ENABLED.get(new) {
            NO_EXTENDED_SPEEDS => self.put(EXTENDED_SPEED_ENABLED, false),
            1 | ALL_EXTENDED_SPEEDS => {
                self.put(EXTENDED_SPEED_ENABLED, self.get(EXTENDED_SPEED_SUPPORTED))
            }
            _ => {}
        }
    }

    /// Mellanox's extension of PortInfo. A Set changes nothing in it.
    pub(super) fn vendor_info(&self) -> Result<Block, Refusal> {
        if self.speeds.supported & FDR10 == 0 {
            return Err(Refusal::BadAttribute);
        }
        let mut info = [0; 64];
        FDR10_SUPPORTED.set(&mut info, true);
        FDR10_ENABLED.set(&mut info, true);
        FDR10_ACTIVE.set(&mut info, self.speeds.active == FDR10);
        Ok(info)
    }
}
