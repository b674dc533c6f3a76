// SPDX-License-Identifier: GPL-2.0

//! Memory that the processor and a device use at the same time.

mod ring;

pub use self::ring::{DmaPlace, DmaRing, DmaSlot, DmaSlots};

use core::{marker::PhantomData, ptr::NonNull};

use kernel::{bindings, page::PAGE_SIZE, prelude::*, sync::Arc};

use super::{fits, is_aligned, pci::Function, Layout};

/// Zeroed coherent memory, contiguous for the device and aligned to its size.
///
/// The owner must stop the device from using it before dropping it.
///
/// # Invariants
///
/// `cpu` and `address` are what `dma_alloc_attrs` returned for `size` bytes on `function`.
pub struct DmaBlock {
    cpu: NonNull<u8>,
    size: usize,
    address: u64,
    function: Arc<Function>,
}

// SAFETY: The memory is reached only through `DmaView`, and can be freed on any thread.
unsafe impl Send for DmaBlock {}
// SAFETY: `DmaView` makes only volatile accesses, and any bit pattern is valid.
unsafe impl Sync for DmaBlock {}

impl DmaBlock {
    /// Allocates `size` bytes.
    pub fn new(function: &Arc<Function>, size: usize) -> Result<Self> {
        Self::allocate(function, size, bindings::GFP_KERNEL)
    }

    /// Allocates the largest power of two up to `limit` that is readily free, at least one page.
    pub fn largest(function: &Arc<Function>, limit: usize) -> Result<Self> {
        const READILY: bindings::gfp_t =
            bindings::GFP_KERNEL | bindings::__GFP_NOWARN | (1 << bindings::___GFP_NORETRY_BIT);

        let mut size = 1 << limit.max(1).ilog2();
        while size > PAGE_SIZE {
            if let Ok(block) = Self::allocate(function, size, READILY) {
                return Ok(block);
            }
            size /= 2;
        }
        Self::new(function, PAGE_SIZE)
    }

    fn allocate(function: &Arc<Function>, size: usize, flags: bindings::gfp_t) -> Result<Self> {
        if size == 0 {
            return Err(EINVAL);
        }
        let mut address = 0;
        // SAFETY: The device is bound while `function` lives.
        let cpu = unsafe {
            bindings::dma_alloc_attrs(function.raw_device(), size, &mut address, flags, 0)
        };
        // INVARIANT: These are the results of the call.
        Ok(Self {
            cpu: NonNull::new(cpu.cast()).ok_or(ENOMEM)?,
            size,
            address,
            function: function.clone(),
        })
    }

    /// The address at which the device finds the block.
    #[inline]
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The size in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// The whole block.
    #[inline]
    pub fn view(&self) -> DmaView<'_> {
        // INVARIANT: The block is page-aligned, and lives as long as the borrow.
        DmaView {
            start: self.cpu,
            size: self.size,
            _block: PhantomData,
        }
    }
}

impl Drop for DmaBlock {
    fn drop(&mut self) {
        let (device, cpu) = (self.function.raw_device(), self.cpu.as_ptr().cast());
        // SAFETY: By the invariant, this is a live allocation of a device that is still bound.
        unsafe { bindings::dma_free_attrs(device, self.size, cpu, self.address, 0) };
    }
}

/// Zeroed coherent memory in separate pages, for a device that translates addresses itself.
///
/// Allocating it does not depend on how fragmented memory is.
pub struct DmaPages(KVVec<DmaBlock>);

impl DmaPages {
    /// Allocates enough pages for `size` bytes.
    pub fn new(function: &Arc<Function>, size: usize) -> Result<Self> {
        let count = size.div_ceil(PAGE_SIZE);
        let mut pages = KVVec::with_capacity(count, GFP_KERNEL)?;
        for _ in 0..count {
            pages.push(DmaBlock::new(function, PAGE_SIZE)?, GFP_KERNEL)?;
        }
        Ok(Self(pages))
    }

    /// The size in bytes: a whole number of pages.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.len() * PAGE_SIZE
    }

    /// The address of each page, as the device sees it.
    pub fn addresses(&self) -> impl ExactSizeIterator<Item = u64> + '_ {
        self.0.iter().map(DmaBlock::address)
    }

    /// The memory from `offset`, a multiple of 4, to the end of its page.
    #[inline]
    pub fn view(&self, offset: usize) -> DmaView<'_> {
        let page = self.0.get(offset / PAGE_SIZE);
        page.map_or(DmaView::EMPTY, DmaBlock::view)
            .at(offset % PAGE_SIZE)
    }
}

/// A range of coherent memory. Numbers in it are big-endian.
///
/// An access that is misaligned or out of range logs a warning; a write is then dropped, and a
/// read gives zeros. Accesses are not ordered for the device: use `dma_mb`.
///
/// # Invariants
///
/// `start` is 4-byte aligned, and `size` bytes there are valid for `'a` and reached only through
/// views.
#[derive(Clone, Copy)]
pub struct DmaView<'a> {
    start: NonNull<u8>,
    size: usize,
    _block: PhantomData<&'a DmaBlock>,
}

impl<'a> DmaView<'a> {
    const EMPTY: Self = Self {
        start: NonNull::<u32>::dangling().cast(),
        size: 0,
        _block: PhantomData,
    };

    /// Views ordinary memory, so that tests of rings need no device.
    pub fn over(memory: &'a mut [u64]) -> Self {
        // INVARIANT: The memory is aligned, and borrowed exclusively for `'a`.
        Self {
            size: size_of_val(memory),
            start: NonNull::from(memory).cast(),
            _block: PhantomData,
        }
    }

    /// A pointer to `size` valid bytes at `offset`, which must be a multiple of `align`.
    #[inline(always)]
    fn range(self, offset: usize, size: usize, align: usize) -> Option<NonNull<u8>> {
        // SAFETY: `fits` has checked that `offset` is inside the view.
        fits(offset, size, align, self.size).then(|| unsafe { self.start.add(offset) })
    }

    /// The size in bytes.
    #[inline]
    pub fn size(self) -> usize {
        self.size
    }

    /// The part from `offset`, a multiple of 4, to the end.
    #[inline(always)]
    pub fn at(self, offset: usize) -> Self {
        // INVARIANT: `range` has checked the alignment, and that `offset` is inside the view.
        self.range(offset, 0, 4).map_or(Self::EMPTY, |start| Self {
            start,
            size: self.size - offset,
            _block: PhantomData,
        })
    }

    /// Reads a structure, word by word from the first.
    #[inline(always)]
    pub fn read<L: Layout>(self, offset: usize) -> L {
        let mut value = L::ZERO;
        let words = value.words_mut();
        if let Some(start) = self.range(offset, size_of_val(words), 4) {
            for (index, word) in words.iter_mut().enumerate() {
                // SAFETY: `range` has checked that all the words are valid and aligned.
                *word = unsafe { start.cast::<u32>().add(index).read_volatile() };
            }
        }
        value
    }

    /// Writes a structure, word by word from the first.
    #[inline(always)]
    pub fn write<L: Layout>(self, offset: usize, value: &L) {
        let words = value.words();
        if let Some(start) = self.range(offset, size_of_val(words), 4) {
            for (index, word) in words.iter().enumerate() {
                // SAFETY: `range` has checked that all the words are valid and aligned.
                unsafe { start.cast::<u32>().add(index).write_volatile(*word) };
            }
        }
    }

    /// Reads 16 bits, in one load.
    #[inline(always)]
    pub fn read16(self, offset: usize) -> u16 {
        self.range(offset, 2, 2).map_or(0, |start| {
            // SAFETY: `range` has checked that the bytes are valid and aligned.
            u16::from_be(unsafe { start.cast::<u16>().read_volatile() })
        })
    }

    /// Writes 16 bits, in one store.
    #[inline(always)]
    pub fn write16(self, offset: usize, value: u16) {
        if let Some(start) = self.range(offset, 2, 2) {
            // SAFETY: `range` has checked that the bytes are valid and aligned.
            unsafe { start.cast::<u16>().write_volatile(value.to_be()) };
        }
    }

    /// Reads one word.
    #[inline(always)]
    pub fn read32(self, offset: usize) -> u32 {
        u32::from_be(self.read::<[u32; 1]>(offset)[0])
    }

    /// Writes one word.
    #[inline(always)]
    pub fn write32(self, offset: usize, value: u32) {
        self.write(offset, &[value.to_be()]);
    }

    /// Writes 64 bits at an 8-byte aligned address, in one store.
    #[inline(always)]
    pub fn write64(self, offset: usize, value: u64) {
        self.write64_each(offset, 1, &mut core::iter::once(value));
    }

    /// Writes up to `limit` of `values` side by side, as [`Self::write64`]. Returns how many.
    #[inline(always)]
    pub fn write64_each(
        self,
        offset: usize,
        limit: usize,
        values: &mut impl Iterator<Item = u64>,
    ) -> usize {
        let Some(start) = self.range(offset, limit.saturating_mul(8), 4) else {
            return 0;
        };
        let start = start.cast::<u64>();
        if !is_aligned(start.as_ptr()) {
            return 0;
        }
        for index in 0..limit {
            let Some(value) = values.next() else {
                return index;
            };
            // SAFETY: `range` has checked that `limit` values fit, and they are aligned.
            unsafe { start.add(index).write_volatile(value.to_be()) };
        }
        limit
    }

    /// Copies bytes out, from any offset.
    #[inline]
    pub fn read_bytes(self, offset: usize, bytes: &mut [u8]) {
        match self.range(offset, bytes.len(), 1) {
            // SAFETY: Both ranges are valid. No reference to viewed memory can be in use, so they
            // do not overlap. The kernel's `memcpy` tolerates the device writing meanwhile.
            Some(start) => unsafe {
                bindings::memcpy(
                    bytes.as_mut_ptr().cast(),
                    start.as_ptr().cast(),
                    bytes.len(),
                );
            },
            None => bytes.fill(0),
        }
    }

    /// Copies bytes in, at any offset.
    #[inline]
    pub fn write_bytes(self, offset: usize, bytes: &[u8]) {
        if let Some(start) = self.range(offset, bytes.len(), 1) {
            // SAFETY: As in `read_bytes`.
            unsafe { bindings::memcpy(start.as_ptr().cast(), bytes.as_ptr().cast(), bytes.len()) };
        }
    }

    /// Sets `size` bytes, at any offset, to `byte`.
    #[inline]
    pub fn fill(self, offset: usize, size: usize, byte: u8) {
        if let Some(start) = self.range(offset, size, 1) {
            // SAFETY: `range` has checked that the bytes are valid.
            unsafe { bindings::memset(start.as_ptr().cast(), byte.into(), size) };
        }
    }
}

#[kunit_tests(rdma_dma)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_big_endian() {
        let mut memory = [0; 3];
        let view = DmaView::over(&mut memory);
        view.write32(0, 0x0102_0304);
        view.at(4).write_bytes(1, b"ab");
        assert_eq!(view.write64_each(8, 2, &mut (5..)), 2);
        assert_eq!(view.read32(4), 0x0061_6200);
        assert!(memory.as_bytes()[..16] == *b"\x01\x02\x03\x04\0ab\0\0\0\0\0\0\0\0\x05");
    }
}
