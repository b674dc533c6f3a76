// SPDX-License-Identifier: GPL-2.0

//! An allocator of ranges of numbers that threads can share.

use core::ops::Range;

use kernel::{maple_tree::MapleTreeAlloc, prelude::*};

/// Hands out ranges, lowest first. Its memory grows with the number of ranges alone.
#[pin_data]
pub struct Ranges {
    #[pin]
    taken: MapleTreeAlloc<()>,
}

// SAFETY: A maple tree is not tied to a thread, and this one holds no values.
unsafe impl Send for Ranges {}
// SAFETY: The two operations that are used take the tree's own lock.
unsafe impl Sync for Ranges {}

impl Ranges {
    /// Creates an allocator with nothing taken.
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self { taken <- MapleTreeAlloc::new() })
    }

    /// Takes `size` numbers in a row from `within`, and returns the first. May sleep.
    pub fn take(&self, size: usize, within: Range<usize>) -> Result<usize> {
        self.taken
            .alloc_range(size, (), within, GFP_KERNEL)
            .or(Err(ENOMEM))
    }

    /// Frees the range that begins at `start`. May sleep.
    pub fn free(&self, start: usize) {
        self.taken.erase(start);
    }
}
