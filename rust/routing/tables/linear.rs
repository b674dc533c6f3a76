// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The linear table of one switch.

use super::{routed, BLOCK_LIDS, NO_PORT};
use crate::{memory::Array, Error, Lid, Memory, Result};

/// One port for each LID. Only the blocks up to the highest one written take memory.
pub struct LinearTable<M: Memory> {
    blocks: Array<M, [u8; BLOCK_LIDS]>,
    capacity: u16,
}

impl<M: Memory> LinearTable<M> {
    /// An empty table for the LIDs below `capacity`.
    pub fn new(capacity: u16) -> Self {
        Self {
            blocks: Array::new(),
            capacity,
        }
    }

    /// The most entries that it can hold.
    pub fn capacity(&self) -> u16 {
        self.capacity
    }

    /// The port by which `lid` leaves.
    pub fn get(&self, lid: Lid) -> Option<u8> {
        let block = self.blocks.get(lid.index() / BLOCK_LIDS)?;
        routed(block[lid.index() % BLOCK_LIDS]).filter(|_| lid.get() < self.capacity)
    }

    /// Sends `lid` out of `port`, or nowhere if that is [`NO_PORT`].
    pub fn set(&mut self, lid: Lid, port: u8) -> Result {
        if lid.get() >= self.capacity {
            return Err(Error::TableFull);
        }
        self.block_mut(lid.index() / BLOCK_LIDS)?[lid.index() % BLOCK_LIDS] = port;
        Ok(())
    }

    /// The blocks up to the highest one written.
    pub fn blocks(&self) -> &[[u8; BLOCK_LIDS]] {
        &self.blocks
    }

    /// One block, to be written.
    pub fn block_mut(&mut self, index: usize) -> Result<&mut [u8; BLOCK_LIDS]> {
        if index >= usize::from(self.capacity).div_ceil(BLOCK_LIDS) {
            return Err(Error::TableFull);
        }
        self.blocks.grow(index + 1, [NO_PORT; BLOCK_LIDS])?;
        Ok(&mut self.blocks[index])
    }
}
