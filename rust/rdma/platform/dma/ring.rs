// SPDX-License-Identifier: GPL-2.0

//! Places in coherent memory that are checked once, so that using them costs no more than in C.

use core::{marker::PhantomData, ops::Deref, ptr::NonNull};

use kernel::{prelude::*, sync::Arc};

use super::{DmaBlock, DmaPages, DmaView};
use crate::platform::{inline::rarely, Layout};

const WIDE: usize = size_of::<u64>();

/// A [`DmaView`] that can be written 64 bits at a time.
///
/// # Invariants
///
/// The view starts at a multiple of 8.
#[derive(Clone, Copy)]
pub struct DmaSlot<'a>(DmaView<'a>);

impl<'a> DmaSlot<'a> {
    /// # Safety
    ///
    /// `start` is a multiple of 8, and with `size` meets the invariants of a `DmaView<'a>`.
    #[inline(always)]
    unsafe fn new(start: NonNull<u8>, size: usize) -> Self {
        Self(DmaView {
            start,
            size,
            _block: PhantomData,
        })
    }

    /// Returns the start of `view`, if it can be that of a slot of `size` bytes.
    fn check(view: DmaView<'_>, size: usize) -> Result<NonNull<u8>> {
        let is_fit = view.size >= size && view.start.cast::<u64>().is_aligned();
        is_fit.then_some(view.start).ok_or(EINVAL)
    }

    /// Writes a structure at a multiple of 8, in stores of 64 bits from the last to the first.
    #[inline(always)]
    pub fn store<L: Layout>(self, offset: usize, value: &L) {
        const { assert!(L::SIZE % WIDE == 0) };
        let words = value.words();
        let Some(start) = self.0.range(offset, size_of_val(words), WIDE) else {
            return;
        };
        for (index, pair) in words.chunks_exact(2).enumerate().rev() {
            let whole = u64::from(u32::from_be(pair[0])) << 32 | u64::from(u32::from_be(pair[1]));
            // SAFETY: `range` has checked that the bytes are valid and, by the invariant, aligned.
            unsafe { start.cast::<u64>().add(index).write_volatile(whole.to_be()) };
        }
    }

    /// Calls `write` with each of `items`, last to first, and its piece of those that lie side by
    /// side at `offset`. If they do not all fit, it is not called.
    #[inline(always)]
    pub fn fill_pieces<const SIZE: usize, T>(
        self,
        offset: usize,
        items: &[T],
        write: impl Fn(Self, &T),
    ) -> Result {
        const { assert!(SIZE % WIDE == 0 && SIZE <= size_of::<T>()) };
        // This cannot wrap, since the items take at least as much memory.
        let size = items.len().wrapping_mul(SIZE);
        let mut end = offset.saturating_add(size);
        if offset % WIDE != 0 || end > self.0.size {
            rarely();
            return Err(EINVAL);
        }
        for item in items.iter().rev() {
            end = end.wrapping_sub(SIZE);
            // SAFETY: The piece is within the view, and starts at a multiple of 8.
            write(unsafe { Self::new(self.0.start.add(end), SIZE) }, item);
        }
        Ok(())
    }
}

impl<'a> Deref for DmaSlot<'a> {
    type Target = DmaView<'a>;

    #[inline(always)]
    fn deref(&self) -> &DmaView<'a> {
        &self.0
    }
}

/// `SIZE` bytes of a block, which it keeps allocated.
///
/// # Invariants
///
/// `start` is a multiple of 8, and `SIZE` bytes there are in `_block`.
pub struct DmaPlace<const SIZE: usize> {
    start: NonNull<u8>,
    _block: Arc<DmaBlock>,
}

// SAFETY: The pointer stands for a part of the block, which is `Send` and `Sync`.
unsafe impl<const SIZE: usize> Send for DmaPlace<SIZE> {}
// SAFETY: As for `Send`.
unsafe impl<const SIZE: usize> Sync for DmaPlace<SIZE> {}

impl<const SIZE: usize> DmaPlace<SIZE> {
    /// The place at `offset`, a multiple of 8.
    pub fn new(block: &Arc<DmaBlock>, offset: usize) -> Result<Self> {
        // INVARIANT: `check` has seen to it.
        Ok(Self {
            start: DmaSlot::check(block.view().at(offset), SIZE)?,
            _block: block.clone(),
        })
    }

    /// Its memory.
    #[inline(always)]
    pub fn slot(&self) -> DmaSlot<'_> {
        // SAFETY: By the type's invariants.
        unsafe { DmaSlot::new(self.start, SIZE) }
    }
}

/// A ring of equal slots of at least `MIN` bytes, each with a note that the device cannot reach.
///
/// A counter stands at the slot that its low bits name.
///
/// # Invariants
///
/// `slots` has `mask + 1` entries. Each has the start, a multiple of 8, of `size` bytes in `_pages`
/// or `_ordinary`, which are reached only through views. `size` is at least `MIN`.
pub struct DmaRing<T, const MIN: usize> {
    slots: KVVec<(NonNull<u8>, T)>,
    mask: u32,
    size: usize,
    _pages: Option<Arc<DmaPages>>,
    _ordinary: KVVec<u64>,
}

// SAFETY: The pointers stand for parts of memory that the ring keeps, and any thread may view.
unsafe impl<T: Send, const MIN: usize> Send for DmaRing<T, MIN> {}
// SAFETY: As for `Send`.
unsafe impl<T: Sync, const MIN: usize> Sync for DmaRing<T, MIN> {}

impl<T, const MIN: usize> DmaRing<T, MIN> {
    /// Makes a ring of `count` slots, a power of two, of `size` bytes. None may cross a page.
    ///
    /// `slot` gives the offset in `pages` and the note of each. Without pages, the slots are in
    /// ordinary memory, where their offsets are of no account.
    pub fn new(
        pages: Option<&Arc<DmaPages>>,
        count: u32,
        size: usize,
        slot: impl Fn(u32) -> (usize, T),
    ) -> Result<Self> {
        if !count.is_power_of_two() || size < MIN {
            return Err(EINVAL);
        }
        let words = pages.map_or(size.div_ceil(WIDE), |_| 0);
        let total = words.checked_mul(count as usize).ok_or(ENOMEM)?;
        let mut ordinary = KVVec::from_elem(0, total, GFP_KERNEL)?;
        let whole = DmaView::over(&mut ordinary);
        let mut slots = KVVec::with_capacity(count as usize, GFP_KERNEL)?;
        for index in 0..count {
            let (offset, note) = slot(index);
            let view = match pages {
                Some(pages) => pages.view(offset),
                None => whole.at(index as usize * words * WIDE),
            };
            slots.push((DmaSlot::check(view, size)?, note), GFP_KERNEL)?;
        }
        // INVARIANT: Each slot was checked. Moving a vector leaves its elements in place.
        Ok(Self {
            slots,
            mask: count - 1,
            size,
            _pages: pages.cloned(),
            _ordinary: ordinary,
        })
    }

    /// The number of slots, less one.
    #[inline(always)]
    pub fn mask(&self) -> u32 {
        self.mask
    }

    /// The slots, in a form that a loop can keep in registers.
    #[inline(always)]
    pub fn slots(&self) -> DmaSlots<'_, T, MIN> {
        // INVARIANT: The fields are those of a ring.
        DmaSlots {
            slots: &self.slots,
            mask: self.mask,
            size: self.size,
        }
    }

    /// The slot that `counter` stands at.
    #[inline(always)]
    pub fn at(&self, counter: u32) -> DmaSlot<'_> {
        self.slots().get(counter).0
    }

    /// Each slot, with its number.
    pub fn iter(&self) -> impl Iterator<Item = (u32, DmaSlot<'_>)> {
        (0..=self.mask).map(|number| (number, self.at(number)))
    }
}

/// The slots of a [`DmaRing`].
///
/// # Invariants
///
/// The fields are those of a ring that lives for `'a`.
pub struct DmaSlots<'a, T, const MIN: usize> {
    slots: &'a [(NonNull<u8>, T)],
    mask: u32,
    size: usize,
}

impl<'a, T, const MIN: usize> DmaSlots<'a, T, MIN> {
    /// The slot that `counter` stands at, and its note.
    #[inline(always)]
    pub fn get(&self, counter: u32) -> (DmaSlot<'a>, &'a T) {
        // SAFETY: All of this holds by the invariants of the ring.
        unsafe {
            let (start, note) = self.slots.get_unchecked((counter & self.mask) as usize);
            // This lets the compiler drop the checks of accesses to the first `MIN` bytes.
            core::hint::assert_unchecked(self.size >= MIN);
            (DmaSlot::new(*start, self.size), note)
        }
    }
}

#[kunit_tests(rdma_dma_ring)]
mod tests {
    use super::*;

    #[test]
    fn counters_wrap_and_stores_keep_the_byte_order() -> Result {
        let ring = DmaRing::<u32, 16>::new(None, 4, 32, |index| (0, index))?;
        ring.at(u32::MAX).store(8, &[1u32, 2, 3, 4].map(u32::to_be));
        let (slot, &note) = ring.slots().get(7);
        assert_eq!((slot.read32(8), slot.read32(20), note), (1, 4, 3));
        let fill = |items| slot.fill_pieces::<8, u64>(16, items, |it, &item| it.write64(0, item));
        assert_eq!((fill(&[5, 6]), fill(&[7, 8, 9])), (Ok(()), Err(EINVAL)));
        assert_eq!((slot.read32(20), slot.read32(28)), (5, 6));
        assert!(DmaRing::<(), 16>::new(None, 3, 32, |_| (0, ())).is_err());
        assert!(DmaRing::<(), 16>::new(None, 4, 8, |_| (0, ())).is_err());
        Ok(())
    }
}
