// SPDX-License-Identifier: GPL-2.0

//! A program's use of a device, and its mappings of the device's registers.

use super::{
    object::Object,
    Device,
    Provider,
    UserData, //
};
use crate::platform::pci::Function;
use kernel::{
    error::{
        from_result,
        to_result, //
    },
    page::PAGE_SIZE,
    prelude::*,
};
use rdma_bindings as bindings;

/// What a driver keeps for one open of its device.
///
/// When it is dropped, the program's objects are gone and its mappings no longer reach the device.
pub trait UserContext<P: Provider>: Sized + Send + Sync {
    /// Opens the device.
    fn create(device: &Device<P>, data: &UserData) -> Result<Self>;

    /// Answers an `mmap` of the device file.
    fn mmap(&self, _device: &Device<P>, _mapping: Mapping<'_>) -> Result<Mapped> {
        Err(EINVAL)
    }
}

/// How the CPU treats stores to mapped registers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caching {
    /// Each goes out by itself, in order.
    Uncached,
    /// Neighbouring ones may be merged into a burst.
    WriteCombining,
}

/// A program's request to map part of the device.
///
/// # Invariants
///
/// `context` and `area` are the arguments of an `mmap` callback that lasts for `'a`.
pub struct Mapping<'a> {
    context: *mut bindings::ib_ucontext,
    area: *mut bindings::vm_area_struct,
    parent: &'a Function,
}

/// Shows that a [`Mapping`] has been made.
pub struct Mapped(());

impl Mapping<'_> {
    /// Returns the offset that the program asked for, in pages.
    pub fn page_offset(&self) -> usize {
        // SAFETY: The area is valid, by the type's invariants.
        unsafe { bindings::rdma_rs_vma_pgoff(self.area) }
    }

    /// Fails with `EPERM` unless the program asks only to read, and keeps it to that for good.
    pub fn read_only(self) -> Result<Self> {
        // SAFETY: The area is valid and still being set up, by the type's invariants.
        to_result(unsafe { bindings::rdma_rs_vma_keep_read_only(self.area) })?;
        Ok(self)
    }

    /// Maps the page at `offset` bytes into a BAR of the parent device.
    ///
    /// The program must have asked for exactly one page. When the card fails or the device is
    /// unregistered, ordinary memory takes its place.
    pub fn map_bar_page(self, bar: u32, offset: u64, caching: Caching) -> Result<Mapped> {
        const PAGE: u64 = PAGE_SIZE as u64;

        let bar = self.parent.bar(bar).ok_or(EINVAL)?;
        // SAFETY: The area is valid, by the type's invariants.
        let size = unsafe { bindings::rdma_rs_vma_size(self.area) };
        if size != PAGE_SIZE || offset / PAGE >= (bar.end - bar.start) / PAGE {
            return Err(EINVAL);
        }
        let address = bar.start + offset;
        if address % PAGE != 0 {
            return Err(EINVAL);
        }
        // This comes first, because the core would keep its record of an area whose `mmap` fails.
        // SAFETY: The area is one of the context's file, which is closed only after `destroy`.
        unsafe {
            let file = (*self.area.cast::<kernel::bindings::vm_area_struct>()).vm_file;
            self.parent
                .note_mapping(self.context.addr(), (*file).f_mapping)?;
        }
        let combine = caching == Caching::WriteCombining;
        // SAFETY: This is the `mmap` callback, and the page lies within the device's own BAR.
        to_result(unsafe { bindings::rdma_rs_mmap_io(self.context, self.area, address, combine) })?;
        Ok(Mapped(()))
    }
}

type Context<P> = Object<bindings::ib_ucontext, <P as Provider>::Context>;

pub(super) fn install<P: Provider>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_ucontext = Context::<P>::SIZE;
    ops.alloc_ucontext = Some(create::<P>);
    ops.dealloc_ucontext = Some(destroy::<P>);
    ops.mmap = Some(mmap::<P>);
    ops.disassociate_ucontext = Some(disassociate);
}

/// # Safety
///
/// Only for the core to call, as `alloc_ucontext`.
unsafe extern "C" fn create<P: Provider>(
    raw: *mut bindings::ib_ucontext,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core has set the device, and passes the data of this system call.
    let (device, data) = unsafe {
        (
            Device::<P>::from_raw((*raw).device),
            UserData::from_raw(udata),
        )
    };
    from_result(|| {
        let context = P::Context::create(device, data.ok_or(EINVAL)?)?;
        // SAFETY: The core allocated the size that `install` gave.
        unsafe { Context::<P>::store(raw, context) };
        Ok(0)
    })
}

/// # Safety
///
/// Only for the core to call, as `dealloc_ucontext`.
unsafe extern "C" fn destroy<P: Provider>(raw: *mut bindings::ib_ucontext) {
    // SAFETY: The context is live, and this is a callback of its device.
    let device = unsafe { Device::<P>::from_raw((*raw).device) };
    device.common().parent.forget_mappings(raw.addr());
    // SAFETY: This is the core's last use of a live context.
    unsafe { Context::<P>::drop_value(raw) };
}

/// # Safety
///
/// Only for the core to call, as `mmap`.
unsafe extern "C" fn mmap<P: Provider>(
    raw: *mut bindings::ib_ucontext,
    area: *mut bindings::vm_area_struct,
) -> c_int {
    // SAFETY: The context is live during its callback.
    let (device, context) =
        unsafe { (Device::<P>::from_raw((*raw).device), Context::<P>::get(raw)) };
    let mapping = Mapping {
        context: raw,
        area,
        parent: &device.common().parent,
    };
    from_result(|| context.mmap(device, mapping).map(|_| 0))
}

/// By existing, lets the core remove a device that programs have open. The core does the work.
extern "C" fn disassociate(_context: *mut bindings::ib_ucontext) {}
