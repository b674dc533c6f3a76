// SPDX-License-Identifier: GPL-2.0

//! Checked parts of the card's RAM.

use kernel::{prelude::*, sync::Arc};
use rdma::platform::{Layout, Mmio};

use crate::queue::Memory;

/// A word-aligned range of the card's RAM.
pub(crate) struct Region {
    mapping: Arc<Mmio>,
    start: usize,
    size: usize,
}

impl Region {
    pub(super) fn new(mapping: Mmio) -> Result<Self> {
        Ok(Self {
            start: 0,
            size: mapping.size(),
            mapping: Arc::new(mapping, GFP_KERNEL)?,
        })
    }

    /// Returns `size` bytes at `offset`, if they are aligned and inside the region.
    pub(super) fn part(&self, offset: usize, size: usize) -> Option<Self> {
        (offset % 4 == 0 && size <= self.size.checked_sub(offset)?).then(|| Self {
            mapping: self.mapping.clone(),
            start: self.start + offset,
            size,
        })
    }

    /// Reads the structure at the start of the region.
    pub(super) fn read<L: Layout>(&self) -> L {
        self.load(0, L::SIZE)
    }

    pub(crate) fn read8(&self, offset: usize) -> u8 {
        self.mapping.read8(self.start + offset)
    }

    pub(crate) fn write8(&self, offset: usize, value: u8) {
        self.mapping.write8(self.start + offset, value);
    }
}

impl Memory for Region {
    fn read16(&self, offset: usize) -> u16 {
        self.mapping.read16(self.start + offset)
    }

    fn write16(&self, offset: usize, value: u16) {
        self.mapping.write16(self.start + offset, value);
    }

    fn read32(&self, offset: usize) -> u32 {
        self.mapping.read32(self.start + offset)
    }

    fn write32(&self, offset: usize, value: u32) {
        self.mapping.write32(self.start + offset, value);
    }
}
