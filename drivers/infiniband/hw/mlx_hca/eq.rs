// SPDX-License-Identifier: GPL-2.0

//! Event queues, through which the card reports completions, errors and the ends of commands.

mod event;
mod interrupts;
mod ring;

pub(crate) use self::interrupts::{Interrupts, Wiring};
pub use self::{
    event::EventSink,
    interrupts::{most_vectors, EqShare, QUEUES_PER_VECTOR},
    ring::Ownership,
};

use kernel::{prelude::*, sync::Arc};
use rdma::platform::{DmaPages, DmaRing, Layout};

use self::{event::Eqe, ring::Ring};
use crate::{
    command::{Command, Commands, Mailbox, Undo},
    mtt::Mtt,
    region::Regions,
    Chip,
};

/// The context of an event queue. Each family has its own layout for it.
pub type EqContext = [u32; 16];

const SW2HW_EQ: Command<Mailbox<EqContext>, ()> = Command::new("SW2HW_EQ", 0x13);
const HW2SW_EQ: Command<u64, Mailbox<EqContext>> = Command::new("HW2SW_EQ", 0x14);

/// How an event queue interrupts the processor.
#[derive(Clone, Copy)]
pub enum Signal {
    /// By INTx, which has this bit in the clear-interrupt register.
    Pin(u8),
    /// By this MSI-X vector.
    Vector(u8),
}

/// What a chip needs to know to describe an event queue.
pub struct EqSpec {
    /// Its number.
    pub number: u32,
    /// The logarithm of its number of entries.
    pub log_entries: u32,
    /// Its size in bytes.
    pub size: usize,
    /// Its interrupt.
    pub signal: Signal,
    /// Its pages. They must stay translated while the queue exists.
    pub mtt: Mtt,
}

/// What it takes to create an event queue.
pub(crate) struct EqFactory<'a, C> {
    pub(crate) chip: &'a C,
    pub(crate) commands: &'a Arc<Commands>,
    pub(crate) regions: &'a Regions,
}

/// An event queue that the card owns.
struct Eq<C: Chip> {
    _take_back: Undo,
    hardware: C::Eq,
    ring: Ring,
    entries: DmaRing<(), { Eqe::SIZE }>,
}

impl<C: Chip> EqFactory<'_, C> {
    /// Creates an armed queue of `count` entries, a power of two, of `size` bytes each.
    fn create(&self, number: u32, count: u32, size: usize, signal: Signal) -> Result<Eq<C>> {
        let pages = DmaPages::new(self.commands.card().function(), count as usize * size)?;
        let pages = Arc::new(pages, GFP_KERNEL)?;
        // Of a large entry, the card uses the end.
        let place = |index: u32| ((index as usize + 1) * size - Eqe::SIZE, ());
        let entries = DmaRing::new(Some(&pages), count, Eqe::SIZE, place)?;
        let ring = Ring::new(count, C::FAMILY.event_ownership, |index| *entries.at(index));
        let spec = EqSpec {
            number,
            log_entries: count.trailing_zeros(),
            size: pages.size(),
            signal,
            mtt: self.regions.translate_pages(&pages)?,
        };
        let (hardware, context) = self.chip.new_eq(self.regions, spec)?;
        self.commands.run(SW2HW_EQ, number, &context)?;
        C::ring_eq(&hardware, 0, true);
        Ok(Eq {
            _take_back: self.commands.undo(HW2SW_EQ, number, 0),
            hardware,
            ring,
            entries,
        })
    }
}

impl<C: Chip> Eq<C> {
    /// Passes on each new event and arms the queue again. Returns whether there was any.
    fn drain(&self, handle: impl FnMut(&Eqe)) -> bool {
        self.ring.drain(
            |index| *self.entries.at(index),
            handle,
            |consumed, arm| C::ring_eq(&self.hardware, consumed, arm),
        )
    }
}
