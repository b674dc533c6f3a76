// SPDX-License-Identifier: GPL-2.0

//! The PCI function: its registers, its hint FIFOs and its memory.

mod page;
mod region;

pub(crate) use self::{
    page::{QueueFields, RegisterPage},
    region::Region,
};

use kernel::{
    device::{Bound, Device},
    io::poll::read_poll_timeout_atomic,
    prelude::*,
    sizes::{SZ_16K, SZ_256M, SZ_2M, SZ_64K},
    sync::{Arc, SpinLockIrq},
    time::Delta,
};
use rdma::platform::{pci::Function, Layout, Mmio, Vectors};

const REGISTER_BAR: u32 = 0;
/// The BAR that shows the card's RAM.
pub(crate) const MEMORY_BAR: u32 = 4;
const BAR_SIZES: [(u32, usize); 3] = [(REGISTER_BAR, SZ_16K), (2, SZ_2M), (MEMORY_BAR, SZ_256M)];

/// Where the register page is in the card's RAM. The firmware counts all its offsets from there.
const PAGE_OFFSET: usize = SZ_64K;

/// A register of BAR 0.
#[derive(Clone, Copy)]
pub(crate) enum Register {
    /// Why the RDMA firmware interrupts. Writing a bit clears it.
    RnicStatus = 0x04,
    /// Why the Ethernet function interrupts. Writing a bit clears it.
    NetworkStatus = 0x10,
    /// The causes in [`Register::NetworkStatus`] that are masked.
    NetworkMask = 0x18,
    /// 1 silences the whole card.
    InterruptDisable = 0x20,
    /// The FIFO of queues that the card has added to.
    HintsToHost = 0x100,
    /// The FIFO of queues that the host has added to.
    HintsToCard = 0x2000,
}

/// Set in a hint FIFO's register when it is empty for its reader, or full for its writer.
const FIFO_BLOCKED: u32 = 1 << 31;
/// The queue numbers that fit in a hint.
pub(crate) const QUEUE_NUMBERS: usize = 1 << 15;

/// A card whose firmware speaks the interface that this driver knows.
#[pin_data]
pub(crate) struct Card {
    registers: Mmio,
    memory: Region,
    /// Keeps others from filling the FIFO between the check for room and the write.
    /// It holds whether the FIFO stayed full the last time.
    #[pin]
    hinting: SpinLockIrq<bool>,
    vectors: Arc<Vectors>,
    function: Arc<Function>,
}

impl Card {
    /// Maps and identifies the card. Its interrupt and its DMA are left off.
    pub(crate) fn new(function: Arc<Function>) -> Result<Arc<Self>> {
        let device = function.device();
        function.set_bus_master(false);
        for (bar, size) in BAR_SIZES {
            let found = function.bar(bar).map_or(0, |bar| bar.end - bar.start);
            if found < size as u64 {
                dev_err!(
                    device,
                    "BAR {bar} has {found} bytes of memory, not {size}\n"
                );
                return Err(ENODEV);
            }
        }
        let registers = Mmio::new(&function, REGISTER_BAR, 0, SZ_16K)?;
        let size = SZ_256M - PAGE_OFFSET;
        let memory = Region::new(Mmio::new(&function, MEMORY_BAR, PAGE_OFFSET as u64, size)?)?;
        if let Err(mismatch) = memory.read::<RegisterPage>().identify() {
            dev_err!(device, "{}\n", mismatch);
            return Err(ENODEV);
        }
        let vectors = Vectors::intx(&function)?;
        let card = Arc::pin_init(
            pin_init!(Self {
                registers,
                memory,
                hinting <- kernel::new_spinlock_irq!(false),
                vectors,
                function,
            }),
            GFP_KERNEL,
        )?;
        card.write(Register::InterruptDisable, 1);
        // These have a handler only while the Ethernet interface is up.
        card.write(Register::NetworkMask, u32::MAX);
        Ok(card)
    }

    pub(crate) fn function(&self) -> &Arc<Function> {
        &self.function
    }

    pub(crate) fn device(&self) -> &Device<Bound> {
        self.function.device()
    }

    /// The INTx line, which the RDMA and Ethernet functions share.
    pub(crate) fn vectors(&self) -> &Arc<Vectors> {
        &self.vectors
    }

    /// Reads a register. These, unlike everything in the card's RAM, are little-endian.
    pub(crate) fn read(&self, register: Register) -> u32 {
        self.registers.read32(register as usize).swap_bytes()
    }

    pub(crate) fn write(&self, register: Register, value: u32) {
        self.registers
            .write32(register as usize, value.swap_bytes());
    }

    /// Reads the register page as it is now.
    pub(crate) fn page(&self) -> RegisterPage {
        self.memory.read()
    }

    /// Checks a place in the card's RAM that the firmware has named for `what`.
    pub(crate) fn region(&self, what: &str, offset: u32, size: usize) -> Result<Region> {
        self.find_region(offset, size).ok_or_else(|| {
            dev_err!(
                self.device(),
                "bad offset of the {what}: {size} bytes at {offset:#x}\n"
            );
            EPROTO
        })
    }

    /// Returns a place in the card's RAM, if it is aligned and lies beyond the register page.
    pub(crate) fn find_region(&self, offset: u32, size: usize) -> Option<Region> {
        let offset = offset as usize;
        self.memory
            .part(offset, size)
            .filter(|_| offset >= RegisterPage::SIZE)
    }

    /// Stops the card's interrupt and its DMA. On return, it can no longer reach host memory.
    pub(crate) fn isolate(&self) {
        self.write(Register::InterruptDisable, 1);
        self.function.set_bus_master(false);
        // The answer cannot overtake writes that the card had already begun.
        self.read(Register::RnicStatus);
    }

    /// Takes the number of a queue that the card has added to.
    pub(crate) fn take_hint(&self) -> Option<u32> {
        Some(self.read(Register::HintsToHost)).filter(|hint| hint & FIFO_BLOCKED == 0)
    }

    /// Runs `publish`, and tells the card that `queue` has had `count` messages in all.
    ///
    /// Writing to a full FIFO can lock up the bus. If it stays full, this does neither.
    pub(crate) fn hint(&self, queue: u16, count: u16, publish: impl FnOnce()) -> Result {
        const PAUSE: Delta = Delta::from_micros(10);
        const TRIES: usize = 10_000;

        let mut is_stuck = self.hinting.lock();
        // Interrupts are off, so the long wait is not repeated.
        let tries = if *is_stuck { 1 } else { TRIES };
        let read = || Ok(self.read(Register::HintsToCard));
        let room = read_poll_timeout_atomic(read, |fifo| fifo & FIFO_BLOCKED == 0, PAUSE, tries);
        *is_stuck = room.is_err();
        room?;
        publish();
        let hint = u32::from(queue) << 16 | u32::from(count);
        self.write(Register::HintsToCard, hint);
        Ok(())
    }
}
