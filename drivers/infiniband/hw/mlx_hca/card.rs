// SPDX-License-Identifier: GPL-2.0

//! The card as a PCI device: its ownership, its reset and its registers.

use kernel::{
    interrupt::local_interrupt_disable,
    io::poll::read_poll_timeout,
    prelude::*,
    sizes::SZ_1M,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
    time::{delay::fsleep, Delta},
};
use rdma::platform::{inline::Access, pci::Function, Mmio};

use crate::Family;

/// The BAR of the configuration registers.
pub const REGISTER_BAR: u32 = 0;
/// Its size.
pub const REGISTER_BAR_SIZE: usize = SZ_1M;
/// The BAR of the doorbell pages.
pub const UAR_BAR: u32 = 2;

/// Reading zero takes the card for this function; writing zero gives it back.
const OWNERSHIP: usize = 0x8069c;
const RESET: usize = 0xf0010;
/// Reading zero locks out tools that write the flash, until the reset.
const FLASH_SEMAPHORE: usize = 0xf03fc;

/// How long the card must be left alone after a reset, and after a change of owner.
const SETTLE_TIME: Delta = Delta::from_secs(1);
const PATIENCE: Delta = Delta::from_secs(10);
const POLL_INTERVAL: Delta = Delta::from_millis(1);

/// Where the firmware says that a register is.
#[derive(Clone, Copy)]
pub struct Location {
    /// The index of the BAR.
    pub bar: u32,
    /// The offset in it.
    pub offset: u64,
}

/// A card that this driver owns.
pub struct Card {
    function: Arc<Function>,
    registers: Mmio,
    has_semaphores: bool,
    is_reset: Atomic<bool>,
}

impl Card {
    /// Takes the card and resets it, because a boot ROM may have left anything running.
    pub(crate) fn claim(function: Arc<Function>, family: &Family) -> Result<Self> {
        let device = function.device();
        let registers = match Mmio::new(&function, REGISTER_BAR, 0, REGISTER_BAR_SIZE) {
            Err(ERANGE) => refuse!(device, "BAR 0 is missing or too small"),
            result => result?,
        };
        if function.bar(UAR_BAR).is_none() {
            refuse!(device, "BAR 2 is missing, or has no address");
        }
        if family.has_semaphores {
            match registers.read32(OWNERSHIP) {
                0 => {}
                u32::MAX => refuse!(device, "the card does not answer"),
                // The write that gave the card back can be lost with the link.
                _ if function.is_restart() => dev_info!(device, "the card is still taken\n"),
                _ => refuse!(device, "another function owns the card"),
            }
        }
        let card = Self {
            function,
            registers,
            has_semaphores: family.has_semaphores,
            is_reset: Atomic::new(false),
        };
        if let Err(cause) = card.reset() {
            refuse!(card.function.device(), "cannot reset the card: {}", cause);
        }
        card.is_reset.store(false, Relaxed);
        card.function.set_bus_master(true);
        Ok(card)
    }

    /// Stops everything that the card does. Its DMA stays off, whether or not the reset works.
    pub(crate) fn reset(&self) -> Result<(), &'static str> {
        const SILENT: &str = "it does not answer";

        self.function.set_bus_master(false);
        if !self.function.is_reachable() {
            return Err(SILENT);
        }
        let config = self.function.save_config().or(Err(SILENT))?;
        if self.has_semaphores {
            let read = || Ok(self.registers.read32(FLASH_SEMAPHORE));
            let is_settled = |word: &u32| matches!(*word, 0 | u32::MAX);
            match read_poll_timeout(read, is_settled, POLL_INTERVAL, PATIENCE) {
                Ok(0) => {}
                Ok(_) => return Err(SILENT),
                Err(_) => return Err("its flash semaphore stays taken"),
            }
        }
        {
            // The handler stops lowering INTx at the flag, and the reset lowers it for good. An
            // interrupt between the two would never let this processor go on.
            let _interrupts_off = local_interrupt_disable();
            self.is_reset.store(true, Relaxed);
            self.registers.write32(RESET, 1);
        }
        // The write is posted, so the card can still look alive. Only time tells that it is over.
        fsleep(SETTLE_TIME);
        let is_back = || Ok(self.function.is_present());
        read_poll_timeout(is_back, |&back| back, POLL_INTERVAL, PATIENCE)
            .or(Err("it did not come back"))?;
        config.restore().or(Err(SILENT))
    }

    /// Whether a reset has begun since the card was claimed. Its BARs must then be left alone.
    #[inline]
    pub(crate) fn is_reset(&self) -> bool {
        self.is_reset.read_once()
    }

    /// The PCI function.
    pub fn function(&self) -> &Arc<Function> {
        &self.function
    }

    pub(crate) fn registers(&self) -> &Mmio {
        &self.registers
    }

    /// Maps `size` bytes at `location`. If they do not exist, logs that with the name `what`.
    pub fn map(&self, location: Location, size: usize, what: &str) -> Result<Mmio> {
        let Location { bar, offset } = location;
        match Mmio::new(&self.function, bar, offset, size) {
            Err(ERANGE) => refuse!(
                self.function.device(),
                "the firmware puts {} outside the card: {} bytes at {:#x} in BAR {}",
                what,
                size,
                offset,
                bar
            ),
            result => result,
        }
    }
}

impl Drop for Card {
    fn drop(&mut self) {
        if self.has_semaphores && self.function.is_reachable() {
            self.registers.write32(OWNERSHIP, 0);
            fsleep(SETTLE_TIME);
        }
    }
}
