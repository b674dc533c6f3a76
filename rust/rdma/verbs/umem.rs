// SPDX-License-Identifier: GPL-2.0

//! A program's memory, pinned and mapped for the adapter.

use super::{
    object::Handle,
    AccessFlags,
    Provider,
    User,
    UserRegion, //
};
use core::marker::PhantomData;
use kernel::{
    error::from_err_ptr,
    page::PAGE_SIZE,
    prelude::*, //
};
use rdma_bindings as bindings;

/// Pinned memory, divided into pages of one size. Dropping it unpins it, and may sleep.
///
/// The device's [`Registration`](super::Registration) waits for it to be dropped.
///
/// # Invariants
///
/// `raw` is a mapped `ib_umem` that this value owns.
pub struct Umem {
    raw: *mut bindings::ib_umem,
    page_shift: u32,
    region: UserRegion,
    _device: Handle<bindings::ib_device>,
}

impl<P: Provider> User<'_, P> {
    /// Pins a region, and chooses the largest of `page_sizes` (each one bit) that describes it.
    pub fn pin_region(&self, region: &UserRegion, page_sizes: u64) -> Result<Umem> {
        // SAFETY: The device is registered, and dropping its registration waits for handles.
        let device = unsafe { Handle::new(self.device.as_raw()) };
        Umem::pin(device, region, page_sizes)
    }

    /// Pins a queue or doorbell page that the library allocated.
    ///
    /// The pages are chosen so that [`Umem::offset`] is that of `address` in the CPU's page.
    pub fn pin_buffer(
        &self,
        address: u64,
        length: u64,
        access: AccessFlags,
        page_sizes: u64,
    ) -> Result<Umem> {
        let region = UserRegion {
            address,
            length,
            iova: address % PAGE_SIZE as u64,
            access,
        };
        self.pin_region(&region, page_sizes)
    }
}

impl Umem {
    fn pin(
        device: Handle<bindings::ib_device>,
        region: &UserRegion,
        page_sizes: u64,
    ) -> Result<Self> {
        // The core counts pinned pages from the address, but unpinned ones from the IOVA.
        let congruent = (region.address ^ region.iova) % PAGE_SIZE as u64 == 0;
        let end = region.iova.checked_add(region.length);
        let end = end.and_then(|end| end.checked_add(PAGE_SIZE as u64));
        if !congruent || end.is_none() {
            return Err(EINVAL);
        }
        // SAFETY: The device is registered, and the current task is in one of its system calls.
        let raw = from_err_ptr(unsafe {
            bindings::ib_umem_get_attr_or_va(
                device.as_raw(),
                core::ptr::null(),
                0,
                region.address,
                region.length.try_into()?,
                u32::from(region.access) as c_int,
            )
        })?;
        // INVARIANT: The core has just mapped `raw`.
        let mut umem = Self {
            raw,
            page_shift: 0,
            region: *region,
            _device: device,
        };
        // The core's search reads every segment, which takes as long as translating them.
        // It also fails for an empty region, which has one page if the core has pinned it.
        let is_small = region.length == 0 || is_scattered(umem.segments());
        let size = match page_sizes & PAGE_SIZE as u64 != 0 && is_small {
            true => PAGE_SIZE,
            // SAFETY: The memory is mapped, and nothing else has it yet.
            false => unsafe {
                bindings::ib_umem_find_best_pgsz(raw, page_sizes as usize, region.iova)
            },
        };
        umem.page_shift = size.trailing_zeros();
        (size != 0).then_some(umem).ok_or(EINVAL)
    }

    #[inline]
    fn segments(&self) -> Segments<'_> {
        // SAFETY: The table is valid and does not change, by the type's invariants.
        let table = unsafe { &(*self.raw).sgt_append.sgt };
        // INVARIANT: These are the mapped entries of the table.
        Segments {
            next: table.sgl,
            left: table.nents,
            _umem: PhantomData,
        }
    }

    /// Returns whether the pages were pinned to be written.
    pub fn is_writable(&self) -> bool {
        self.region.access.writes()
    }

    /// Returns the logarithm of the page size.
    #[inline]
    pub fn page_shift(&self) -> u32 {
        self.page_shift
    }

    /// Returns the offset of the first byte in the first page.
    #[inline]
    pub fn offset(&self) -> u64 {
        self.region.iova % (1 << self.page_shift)
    }

    /// Returns the DMA address of each page, in order.
    #[inline]
    pub fn pages(&self) -> impl ExactSizeIterator<Item = u64> + '_ {
        let skip = self.region.address % PAGE_SIZE as u64;
        Pages::new(self.segments(), skip, self.region.length, self.page_shift)
    }
}

impl Drop for Umem {
    fn drop(&mut self) {
        // SAFETY: We own `raw`, and the handle keeps its device allocated.
        unsafe { bindings::ib_umem_release(self.raw) };
    }
}

// SAFETY: Any task may release pinned memory.
unsafe impl Send for Umem {}
// SAFETY: Shared access only reads what no longer changes.
unsafe impl Sync for Umem {}

/// The DMA address and length of each contiguous piece of a [`Umem`].
///
/// # Invariants
///
/// `next` starts a list of at least `left` mapped entries that lives for `'a`.
struct Segments<'a> {
    next: *mut bindings::scatterlist,
    left: u32,
    _umem: PhantomData<&'a Umem>,
}

impl Iterator for Segments<'_> {
    type Item = (u64, u64);

    #[inline]
    fn next(&mut self) -> Option<(u64, u64)> {
        self.left = self.left.checked_sub(1)?;
        // SAFETY: There was an entry left. It is this one, or the one that this is a link to.
        let entry = unsafe {
            let link = (*self.next).page_link;
            if link & bindings::SG_CHAIN as usize != 0 {
                self.next = (link & !(bindings::SG_PAGE_LINK_MASK as usize)) as *mut _;
            }
            &*self.next
        };
        self.next = self.next.wrapping_add(1);
        #[cfg(CONFIG_NEED_SG_DMA_LENGTH)]
        let length = entry.dma_length;
        #[cfg(not(CONFIG_NEED_SG_DMA_LENGTH))]
        let length = entry.length;
        Some((entry.dma_address, length.into()))
    }
}

/// Whether the first few segments show that no page larger than the CPU's can describe them.
///
/// That is so if there is a gap which does not lie between two such pages.
fn is_scattered(segments: impl Iterator<Item = (u64, u64)>) -> bool {
    const LOOK_AT: usize = 16;

    let mut end = None;
    segments.take(LOOK_AT).any(|(address, length)| {
        let before = end.replace(address.wrapping_add(length));
        before.is_some_and(|end| end != address && (end | address) & PAGE_SIZE as u64 != 0)
    })
}

/// Divides segments into aligned pages. Any gap between segments is at a page boundary.
struct Pages<S> {
    segments: S,
    /// The next page, and where the run of pages from the present segment ends.
    next: u64,
    end: u64,
    size: u64,
    left: usize,
}

impl<S: Iterator<Item = (u64, u64)>> Pages<S> {
    /// The pages that hold `length` bytes, which start `skip` bytes into the first segment.
    #[inline]
    fn new(mut segments: S, skip: u64, length: u64, shift: u32) -> Self {
        let size = 1 << shift;
        let (address, first_length) = segments.next().unwrap_or_default();
        let offset = (address + skip) % size;
        Self {
            segments,
            next: address + skip - offset,
            end: address.wrapping_add(first_length),
            size,
            left: (offset + length).div_ceil(size) as usize,
        }
    }
}

impl<S: Iterator<Item = (u64, u64)>> Iterator for Pages<S> {
    type Item = u64;

    #[inline]
    fn next(&mut self) -> Option<u64> {
        self.left = self.left.checked_sub(1)?;
        while self.next >= self.end {
            let (address, length) = self.segments.next()?;
            // A segment that adjoins the last one may continue a page that was already given.
            if address != self.end {
                self.next = address;
            }
            self.end = address.wrapping_add(length);
        }
        let page = self.next;
        self.next = page.wrapping_add(self.size);
        Some(page)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl<S: Iterator<Item = (u64, u64)>> ExactSizeIterator for Pages<S> {}

#[kunit_tests(rdma_umem)]
mod tests {
    use super::*;

    fn gives(segments: &[(u64, u64)], skip: u64, length: u64, shift: u32, pages: &[u64]) -> bool {
        let found = Pages::new(segments.iter().copied(), skip, length, shift);
        found.len() == pages.len() && found.eq(pages.iter().copied())
    }

    #[test]
    fn scattered_small_pages() {
        let segments = [(0x5000, 0x2000), (0x1000, 0x1000)];
        assert!(gives(&segments, 0, 0x3000, 12, &[0x5000, 0x6000, 0x1000]));
        assert!(gives(&segments, 0xfff, 2, 12, &[0x5000, 0x6000]));
    }

    #[test]
    fn only_a_gap_at_an_odd_page_rules_large_pages_out() {
        let scattered = |second| is_scattered([(0x1000, 0x3000), second].into_iter());
        assert!(scattered((0x9000, 0x1000)));
        assert!(!scattered((0x8000, 0x1000)) && !scattered((0x4000, 0x1000)));
        assert!(is_scattered([(0, 0x1000), (0x8000, 0x1000)].into_iter()));
    }

    #[test]
    fn large_page_starts_before_the_region() {
        let segments = [(0x1f000, 0x1000), (0x40000, 0x11000)];
        let pages = [0x10000, 0x40000, 0x50000];
        assert!(gives(&segments, 0x10, 0x11f00, 16, &pages));
    }

    #[test]
    fn large_page_spans_adjoining_segments() {
        let segments = [(0x10000, 0x4000), (0x14000, 0x4000), (0x18000, 0x9000)];
        assert!(gives(&segments, 0, 0x11000, 16, &[0x10000, 0x20000]));
    }

    #[test]
    fn pages_smaller_than_those_of_the_cpu() {
        assert!(gives(
            &[(0x1000, 0x1000)],
            0x900,
            0x400,
            10,
            &[0x1800, 0x1c00]
        ));
    }
}
