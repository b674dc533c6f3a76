// SPDX-License-Identifier: GPL-2.0

//! Part of a PCI memory BAR, mapped uncached.

use core::ptr::NonNull;

use kernel::{bindings, prelude::*, sync::Arc};

use super::{fits, inline, is_aligned, pci::Function, Layout};

/// Big-endian registers of a device.
///
/// As with `writel`, the device sees earlier stores to coherent memory before a write. An access
/// that is misaligned or out of range logs a warning; a write is then dropped, and a read gives
/// all ones, as from a device that is gone.
///
/// # Invariants
///
/// `start` is what `ioremap` returned for `size` bytes of a BAR of `_function`.
pub struct Mmio {
    start: NonNull<u8>,
    size: usize,
    _function: Arc<Function>,
}

// SAFETY: The mapping can be used and removed on any thread.
unsafe impl Send for Mmio {}
// SAFETY: Concurrent register accesses do not affect memory safety.
unsafe impl Sync for Mmio {}

impl Mmio {
    /// Maps `size` bytes at `offset` in BAR `bar`.
    ///
    /// Fails with `ERANGE` if the BAR lacks them, or `offset` is not a multiple of 4.
    pub fn new(function: &Arc<Function>, bar: u32, offset: u64, size: usize) -> Result<Self> {
        let range = function.bar(bar).ok_or(ERANGE)?;
        let room = (range.end - range.start).checked_sub(offset);
        if size == 0 || offset % 4 != 0 || room.is_none_or(|room| size as u64 > room) {
            return Err(ERANGE);
        }
        // SAFETY: The range lies in a memory BAR, which `function` has reserved.
        let start = unsafe { bindings::ioremap(range.start + offset, size) };
        // INVARIANT: This is the result of the call.
        Ok(Self {
            start: NonNull::new(start.cast()).ok_or(ENOMEM)?,
            size,
            _function: function.clone(),
        })
    }

    /// The size in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    #[inline(always)]
    fn register<T>(&self, offset: usize) -> Option<*mut c_void> {
        let address = self.start.as_ptr().wrapping_add(offset).cast::<T>();
        (fits(offset, size_of::<T>(), 1, self.size) && is_aligned(address))
            .then_some(address.cast())
    }

    /// Reads 8 bits.
    #[inline]
    pub fn read8(&self, offset: usize) -> u8 {
        let Some(address) = self.register::<u8>(offset) else {
            return u8::MAX;
        };
        // SAFETY: `register` has checked that the address is mapped and aligned.
        unsafe { bindings::readb(address) }
    }

    /// Writes 8 bits.
    #[inline]
    pub fn write8(&self, offset: usize, value: u8) {
        if let Some(address) = self.register::<u8>(offset) {
            // SAFETY: `register` has checked that the address is mapped and aligned.
            unsafe { bindings::writeb(value, address) };
        }
    }

    /// Reads 16 bits.
    #[inline]
    pub fn read16(&self, offset: usize) -> u16 {
        let Some(address) = self.register::<u16>(offset) else {
            return u16::MAX;
        };
        // SAFETY: `register` has checked that the address is mapped and aligned.
        unsafe { bindings::readw(address) }.swap_bytes()
    }

    /// Writes 16 bits.
    #[inline]
    pub fn write16(&self, offset: usize, value: u16) {
        if let Some(address) = self.register::<u16>(offset) {
            // SAFETY: `register` has checked that the address is mapped and aligned.
            unsafe { bindings::writew(value.swap_bytes(), address) };
        }
    }

    /// Reads 32 bits.
    #[inline]
    pub fn read32(&self, offset: usize) -> u32 {
        let Some(address) = self.register::<u32>(offset) else {
            return u32::MAX;
        };
        // SAFETY: `register` has checked that the address is mapped and aligned.
        unsafe { bindings::readl(address) }.swap_bytes()
    }

    /// Writes 32 bits.
    #[inline]
    pub fn write32(&self, offset: usize, value: u32) {
        if let Some(address) = self.register::<u32>(offset) {
            // SAFETY: `register` has checked that the address is mapped and aligned.
            unsafe { inline::writel(value.swap_bytes(), address) };
        }
    }

    /// Writes a structure, 32 bits at a time from the first.
    #[inline(always)]
    pub fn write<L: Layout>(&self, offset: usize, value: &L) {
        let words = value.words();
        if fits(offset, size_of_val(words), 4, self.size) {
            let start = self.start.as_ptr().wrapping_add(offset).cast::<u32>();
            for (index, word) in words.iter().enumerate() {
                // SAFETY: `fits` has checked that all the words are mapped. They are aligned,
                // because `new` saw to it that the mapping is.
                unsafe { inline::writel(u32::from_le(*word), start.wrapping_add(index).cast()) };
            }
        }
    }

    /// Writes 64 bits in one access.
    #[inline]
    pub fn write64(&self, offset: usize, value: u64) {
        if let Some(address) = self.register::<u64>(offset) {
            // SAFETY: `register` has checked that the address is mapped and aligned.
            unsafe { inline::writeq(value.swap_bytes(), address) };
        }
    }
}

impl Drop for Mmio {
    fn drop(&mut self) {
        // SAFETY: By the invariant, this is a live mapping.
        unsafe { bindings::iounmap(self.start.as_ptr().cast()) };
    }
}
