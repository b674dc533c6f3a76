// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The two kinds of message queue. A ring always keeps one slot empty.

use super::memory::{Memory, Queue, CONTROL_SIZE};
use crate::dma::Dma;

/// Writes one of the host's copies of an index. A failure is already a violation.
pub fn write_index(dma: &Dma, address: u64, index: u16) {
    dma.write(address, &index.to_be_bytes()).ok();
}

/// A queue whose slots are on the card, and which the host fills.
pub struct Inbound {
    queue: Queue,
    pub depth: u16,
    slot: usize,
    pub next: u16,
    /// The messages ever taken.
    pub taken: u16,
}

impl Inbound {
    pub fn new(memory: &mut Memory, queue: Queue, depth: u16, slot: usize) -> Self {
        memory.clear_control(queue);
        Self {
            queue,
            depth,
            slot,
            next: 0,
            taken: 0,
        }
    }

    /// The size of its control block and slots.
    pub fn size(&self) -> usize {
        CONTROL_SIZE + usize::from(self.depth) * self.slot
    }

    pub fn waiting(&self, memory: &Memory) -> u16 {
        let index = memory.host_index(self.queue);
        if index < self.depth {
            (index + self.depth - self.next) % self.depth
        } else {
            0
        }
    }

    pub fn take(&mut self, memory: &Memory) -> Option<Vec<u8>> {
        if self.waiting(memory) == 0 {
            return None;
        }
        let start = self.queue.control() + CONTROL_SIZE + usize::from(self.next) * self.slot;
        self.next = (self.next + 1) % self.depth;
        self.taken = self.taken.wrapping_add(1);
        Some(memory.bytes[start..][..self.slot].to_vec())
    }
}

/// Where the host keeps a queue that the card fills.
#[derive(Clone, Copy)]
pub struct Placement {
    pub index: u64,
    pub slots: u64,
    pub depth: u16,
    pub slot: usize,
}

/// A queue whose slots are in the host's memory.
pub struct Outbound {
    pub queue: Queue,
    pub placement: Placement,
    next: u16,
}

impl Outbound {
    pub fn new(dma: &Dma, memory: &mut Memory, queue: Queue, placement: Placement) -> Self {
        memory.clear_control(queue);
        // The original driver leaves junk in a new index word.
        write_index(dma, placement.index, 0);
        Self {
            queue,
            placement,
            next: 0,
        }
    }

    pub fn is_empty(&self, memory: &Memory) -> bool {
        memory.host_index(self.queue) == self.next
    }

    /// Adds a message, unless the queue is full. The rest of its slot gets junk.
    pub fn push(&mut self, dma: &Dma, memory: &Memory, message: &[u8]) -> bool {
        let Placement {
            index,
            slots,
            depth,
            slot,
        } = self.placement;
        let following = (self.next + 1) % depth;
        if following == memory.host_index(self.queue) {
            return false;
        }
        let mut contents = message.to_vec();
        contents.resize(slot, 0xa5);
        dma.write(
            slots.wrapping_add(u64::from(self.next) * slot as u64),
            &contents,
        )
        .ok();
        self.next = following;
        write_index(dma, index, following);
        true
    }
}
