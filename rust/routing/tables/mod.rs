// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Unicast forwarding tables: those of a whole fabric, and those of one switch.

mod columns;
mod linear;
mod random;
mod set;

pub use linear::LinearTable;
pub use random::{RandomEntry, RandomTable};
pub(crate) use set::differences;
pub use set::{BlockReader, Tables};

use crate::{Lid, Memory, Result, SwitchInfo, TableKind};

/// The LIDs in one block of a linear table.
pub const BLOCK_LIDS: usize = 64;

/// The entry for a LID that has no route.
pub const NO_PORT: u8 = 0xff;

fn routed(port: u8) -> Option<u8> {
    (port != NO_PORT).then_some(port)
}

/// The unicast table of one switch, of either kind.
pub enum ForwardingTable<M: Memory> {
    /// A linear table.
    Linear(LinearTable<M>),
    /// A random table.
    Random(RandomTable<M>),
}

impl<M: Memory> ForwardingTable<M> {
    /// An empty table of the kind and size that a switch reports.
    pub fn new(info: SwitchInfo) -> Self {
        match info.table {
            TableKind::Linear => Self::Linear(LinearTable::new(info.capacity)),
            TableKind::Random => Self::Random(RandomTable::new(info.capacity)),
        }
    }

    /// The port by which `lid` leaves.
    pub fn get(&self, lid: Lid) -> Option<u8> {
        match self {
            Self::Linear(table) => table.get(lid),
            Self::Random(table) => table.get(lid),
        }
    }

    /// Sends `lid` out of `port`.
    pub fn set(&mut self, lid: Lid, port: u8) -> Result {
        match self {
            Self::Linear(table) => table.set(lid, port),
            Self::Random(table) => table.set(lid.into(), port),
        }
    }

    /// The most entries that it can hold.
    pub fn capacity(&self) -> u16 {
        match self {
            Self::Linear(table) => table.capacity(),
            Self::Random(table) => table.capacity(),
        }
    }

    /// The entries that one management packet carries.
    pub fn entries_per_block(&self) -> usize {
        match self {
            Self::Linear(_) => BLOCK_LIDS,
            Self::Random(_) => RandomEntry::PER_BLOCK,
        }
    }
}
