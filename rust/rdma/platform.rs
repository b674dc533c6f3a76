// SPDX-License-Identifier: GPL-2.0

//! What an adapter driver needs from the machine and the `kernel` crate lacks.
//!
//! Every resource here keeps its [`pci::Function`] alive, and a function stays bound while it
//! is alive. Drivers can therefore keep resources in reference-counted objects, which the RDMA
//! core requires, without lifetimes and without a revocation check on the data path.

mod completion;
mod dma;
pub mod inline;
mod irq;
mod irq_lock;
mod layout;
mod locks;
mod mmio;
pub mod pci;
mod ranges;
mod table;
mod thread;
mod throttle;
mod work;

pub use self::{
    completion::Completion,
    dma::{DmaBlock, DmaPages, DmaPlace, DmaRing, DmaSlot, DmaSlots, DmaView},
    irq::{Irq, IrqHandler, Vectors},
    irq_lock::IrqLock,
    layout::{Field, Layout, Words},
    mmio::Mmio,
    ranges::Ranges,
    table::Table,
    thread::Thread,
    throttle::Throttle,
    work::{Work, WorkHandler},
};

#[doc(hidden)]
pub use self::layout::{get_bits, set_bits};

use kernel::{
    bindings,
    time::{msecs_to_jiffies, Delta, Jiffies},
};

/// Size in bytes of a line of the processor's cache.
pub const CACHE_LINE: usize = bindings::SMP_CACHE_BYTES as usize;

/// Returns the number of pages of RAM in the machine.
pub fn ram_pages() -> usize {
    let mut info = bindings::sysinfo::default();
    // SAFETY: `info` is valid for writing.
    unsafe { bindings::si_meminfo(&mut info) };
    info.totalram
}

fn jiffies(time: Delta) -> Jiffies {
    msecs_to_jiffies(u32::try_from(time.as_millis_ceil().max(0)).unwrap_or(u32::MAX))
}

/// Reports an access outside a mapping. That is a bug in the driver, but no reason to panic.
#[cold]
#[inline(never)]
fn stray_access() {
    kernel::warn_on!(true);
}

/// Whether `size` bytes at `offset` lie within `len` bytes, and `offset` is a multiple of `align`.
#[inline(always)]
fn fits(offset: usize, size: usize, align: usize, len: usize) -> bool {
    is_sound(offset % align == 0 && offset.checked_add(size).is_some_and(|end| end <= len))
}

#[inline(always)]
fn is_aligned<T>(address: *mut T) -> bool {
    is_sound(address.is_aligned())
}

#[inline(always)]
fn is_sound(condition: bool) -> bool {
    if !condition {
        stray_access();
    }
    condition
}
