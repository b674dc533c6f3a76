// SPDX-License-Identifier: GPL-2.0

//! The kernel's rings, in their memory.

use core::ops::Deref;

use kernel::{
    prelude::*,
    sync::{atomic::Atomic, Arc},
};
use rdma::platform::{DmaPages, DmaRing};

use super::{
    wqe::{LINE, SEGMENT},
    Shape,
};

/// A ring whose slots have at least `MIN` bytes, and each a note.
pub struct Slots<T, const MIN: usize> {
    ring: DmaRing<T, MIN>,
    /// Its geometry.
    pub shape: Shape,
}

/// A send or receive queue. Each note is the consumer's identifier for the request in the slot.
pub(super) type WorkSlots<const MIN: usize> = Slots<Atomic<u64>, MIN>;
/// A send queue.
pub type SendSlots = WorkSlots<{ LINE as usize }>;
/// A QP's own receive queue.
pub type ReceiveSlots = WorkSlots<{ SEGMENT as usize }>;

impl<T, const MIN: usize> Slots<T, MIN> {
    /// The ring like `shape` in `pages`, or else in ordinary memory.
    ///
    /// A queue that has no slots gets one that the card knows nothing of.
    pub(super) fn new(
        pages: Option<&Arc<DmaPages>>,
        shape: Shape,
        note: fn() -> T,
    ) -> Result<Self> {
        let size = shape.stride() - shape.offset % shape.stride();
        let ring = DmaRing::new(
            pages.filter(|_| shape.entries != 0),
            shape.entries.max(1),
            size as usize,
            |slot| (shape.offset_of(slot) as usize, note()),
        )?;
        Ok(Self { ring, shape })
    }
}

impl<const MIN: usize> WorkSlots<MIN> {
    /// An empty queue, placed as by [`Slots::new`].
    pub(super) fn empty(pages: Option<&Arc<DmaPages>>, shape: Shape) -> Result<Self> {
        Self::new(pages, shape, || Atomic::new(0))
    }
}

impl<T, const MIN: usize> Deref for Slots<T, MIN> {
    type Target = DmaRing<T, MIN>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.ring
    }
}
