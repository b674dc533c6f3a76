// SPDX-License-Identifier: GPL-2.0

//! Memory regions.

use super::{
    object::Object,
    pd::Pd,
    Device,
    DeviceAttributes,
    Provider,
    User, //
};
use crate::{
    macros::c_flags,
    platform::inline::Access as _, //
};
use core::mem::MaybeUninit;
use kernel::{
    error::from_result,
    prelude::*,
    sync::atomic::Atomic, //
};
use rdma_bindings as bindings;

c_flags! {
    /// What may be done to memory, beyond reading it locally.
    pub struct AccessFlags(u32) of Access: ib_access_flags {
        /// The adapter may write to it.
        LocalWrite = IB_ACCESS_LOCAL_WRITE,
        /// Peers may write to it.
        RemoteWrite = IB_ACCESS_REMOTE_WRITE,
        /// Peers may read it.
        RemoteRead = IB_ACCESS_REMOTE_READ,
        /// Peers may do atomic operations on it.
        RemoteAtomic = IB_ACCESS_REMOTE_ATOMIC,
        /// Memory windows may be bound to it.
        BindWindows = IB_ACCESS_MW_BIND,
    }
}

impl AccessFlags {
    /// Returns whether these rights let the memory be changed, if only through a window.
    pub fn writes(self) -> bool {
        self.contains_any(
            Access::LocalWrite | Access::RemoteWrite | Access::RemoteAtomic | Access::BindWindows,
        )
    }
}

/// A range of a program's memory, and how the adapter is to present it.
#[derive(Clone, Copy)]
pub struct UserRegion {
    /// Where it starts in the program's address space.
    pub address: u64,
    /// Its length in bytes.
    pub length: u64,
    /// The address that work requests give for its first byte.
    pub iova: u64,
    /// What may be done to it.
    pub access: AccessFlags,
}

/// A change to a program's region. What is `None` stays as it is.
#[derive(Clone, Copy)]
pub struct RegionChange {
    /// Other memory. Its rights are of no account.
    pub range: Option<UserRegion>,
    /// Other rights.
    pub access: Option<AccessFlags>,
}

/// A memory region: memory that the adapter accesses for whoever has its key.
pub trait MemoryRegion<P: Provider>: Sized + Send + Sync {
    /// Whether [`MemoryRegion::change`] is implemented.
    const CHANGEABLE: bool = false;

    /// Registers the whole DMA address space, for a kernel consumer.
    fn create_dma(device: &Device<P>, pd: &P::Pd, access: AccessFlags) -> Result<Self>;

    /// Registers a program's memory, which the driver pins with [`User::pin_region`].
    fn create_user(
        device: &Device<P>,
        pd: &P::Pd,
        region: &UserRegion,
        user: &User<'_, P>,
    ) -> Result<Self>;

    /// Allocates a region that work requests fill with up to `pages` pages, for a kernel consumer.
    /// That is from 1 to the device's `max_fast_pages`.
    fn create_fast(_device: &Device<P>, _pd: &P::Pd, _pages: u32) -> Result<Self> {
        Err(EOPNOTSUPP)
    }

    /// Returns the key that both local and remote requests name the region by.
    fn key(&self) -> u32;

    /// Returns the DMA address of the list of pages, if this is a region for fast registration.
    fn page_list(&self) -> Option<u64> {
        None
    }

    /// Puts a page into that list, or fails with `ENOMEM` past its end. It must not sleep.
    fn set_page(&self, _index: u32, _address: u64) -> Result {
        Err(ENOMEM)
    }

    /// Changes a program's region and puts it into `pd`, under the same key.
    ///
    /// After an error, the region may be fit only to be destroyed.
    fn change(
        &mut self,
        _device: &Device<P>,
        _pd: &P::Pd,
        _change: &RegionChange,
        _user: &User<'_, P>,
    ) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Prepares to be dropped. It may fail only while a window is bound, and the region then stays.
    fn withdraw(&mut self) -> Result {
        Ok(())
    }
}

/// The driver's region, with the state of its list of pages.
struct Stored<M> {
    mr: M,
    page_list: Option<u64>,
    /// The pages that the present call of `map_mr_sg` has listed.
    listed: Atomic<u32>,
}

type Mr<P> = Object<bindings::ib_mr, Stored<<P as Provider>::Mr>>;

pub(super) fn install<P: Provider>(raw: &mut bindings::ib_device, attributes: &DeviceAttributes) {
    raw.local_dma_lkey = attributes.local_dma_key.unwrap_or(0);
    let ops = &mut raw.ops;
    ops.get_dma_mr = Some(create_dma::<P>);
    ops.reg_user_mr = Some(create_user::<P>);
    ops.dereg_mr = Some(destroy::<P>);
    if P::Mr::CHANGEABLE {
        ops.rereg_user_mr = Some(change::<P>);
    }
    if attributes.max_fast_pages != 0 {
        ops.alloc_mr = Some(create_fast::<P>);
        ops.map_mr_sg = Some(map::<P>);
    }
}

/// Returns the [`MemoryRegion::page_list`] of a region.
///
/// # Safety
///
/// `raw` is a kernel consumer's live region of a `P`.
#[inline(always)]
pub(super) unsafe fn page_list<P: Provider>(raw: *mut bindings::ib_mr) -> Option<u64> {
    // SAFETY: The region is live.
    unsafe { Mr::<P>::get(raw) }.page_list
}

/// Unlike other objects, a region is allocated by its provider.
fn allocate<P: Provider>(create: impl FnOnce() -> Result<P::Mr>) -> Result<*mut bindings::ib_mr> {
    let mut memory = KBox::<Mr<P>>::new_uninit(GFP_KERNEL | __GFP_ZERO)?;
    let mr = create()?;
    let key = mr.key();
    let stored = Stored {
        page_list: mr.page_list(),
        listed: Atomic::new(0),
        mr,
    };
    // SAFETY: The memory is new, and of the object's size.
    unsafe { Mr::<P>::store(memory.as_mut_ptr().cast(), stored) };
    let raw = KBox::into_raw(memory).cast::<bindings::ib_mr>();
    // SAFETY: The object starts with an `ib_mr`, which the core does not have yet.
    unsafe { ((*raw).lkey, (*raw).rkey) = (key, key) };
    Ok(raw)
}

/// # Safety
///
/// Only for the core to call, as `get_dma_mr`.
unsafe extern "C" fn create_dma<P: Provider>(
    pd: *mut bindings::ib_pd,
    access: c_int,
) -> *mut bindings::ib_mr {
    // SAFETY: The domain is live during its callback.
    let (device, pd) = unsafe { (Device::from_raw((*pd).device), Pd::<P>::get(pd)) };
    let access = AccessFlags::from_bits_truncate(access as u32);
    allocate::<P>(|| P::Mr::create_dma(device, pd, access)).unwrap_or_else(Error::to_ptr)
}

/// # Safety
///
/// Only for the core to call, as `reg_user_mr`.
unsafe extern "C" fn create_user<P: Provider>(
    pd: *mut bindings::ib_pd,
    address: u64,
    length: u64,
    iova: u64,
    access: c_int,
    dma_handle: *mut bindings::ib_dmah,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_mr {
    // SAFETY: The domain is live during its callback.
    let (device, pd) = unsafe { (Device::from_raw((*pd).device), Pd::<P>::get(pd)) };
    // SAFETY: `udata` is the core's argument.
    let user = unsafe { User::from_raw(device, udata) };
    let region = UserRegion {
        address,
        length,
        iova,
        access: AccessFlags::from_bits_truncate(access as u32),
    };
    allocate::<P>(|| match user {
        Some(user) if dma_handle.is_null() => P::Mr::create_user(device, pd, &region, &user),
        _ => Err(EOPNOTSUPP),
    })
    .unwrap_or_else(Error::to_ptr)
}

/// # Safety
///
/// Only for the core to call, as `alloc_mr`.
unsafe extern "C" fn create_fast<P: Provider>(
    pd: *mut bindings::ib_pd,
    kind: bindings::ib_mr_type,
    pages: u32,
) -> *mut bindings::ib_mr {
    // SAFETY: The domain is live during its callback.
    let (device, pd) = unsafe { (Device::<P>::from_raw((*pd).device), Pd::<P>::get(pd)) };
    let allowed = 1..=device.config().attributes.max_fast_pages;
    if kind != bindings::ib_mr_type::IB_MR_TYPE_MEM_REG || !allowed.contains(&pages) {
        return EINVAL.to_ptr();
    }
    allocate::<P>(|| P::Mr::create_fast(device, pd, pages)).unwrap_or_else(Error::to_ptr)
}

/// # Safety
///
/// Only for the core to call, as `map_mr_sg`.
unsafe extern "C" fn map<P: Provider>(
    raw: *mut bindings::ib_mr,
    list: *mut bindings::scatterlist,
    entries: c_int,
    offset: *mut c_uint,
) -> c_int {
    // SAFETY: The region is live during its callback, and the arguments are the consumer's.
    unsafe {
        Mr::<P>::get(raw).listed.write_once(0);
        bindings::ib_sg_to_pages(raw, list, entries, offset, Some(add_page::<P>))
    }
}

/// # Safety
///
/// Only for `ib_sg_to_pages` to call, on behalf of [`map`].
unsafe extern "C" fn add_page<P: Provider>(raw: *mut bindings::ib_mr, address: u64) -> c_int {
    // SAFETY: The region is live during `map`.
    let Stored { mr, listed, .. } = unsafe { Mr::<P>::get(raw) };
    let index = listed.read_once();
    listed.write_once(index.wrapping_add(1));
    from_result(|| mr.set_page(index, address).map(|()| 0))
}

/// Returns null on success, which tells the core that the region is still the same object.
///
/// # Safety
///
/// Only for the core to call, as `rereg_user_mr`.
unsafe extern "C" fn change<P: Provider>(
    raw: *mut bindings::ib_mr,
    what: c_int,
    address: u64,
    length: u64,
    iova: u64,
    access: c_int,
    pd: *mut bindings::ib_pd,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_mr {
    // SAFETY: The core holds the domain, which is the old one unless that is to change.
    let (device, pd) = unsafe { (Device::from_raw((*pd).device), Pd::<P>::get(pd)) };
    // SAFETY: `udata` is the core's argument.
    let user = unsafe { User::from_raw(device, udata) };
    // SAFETY: Only its program's system calls use the value, and the core has locked others out.
    let mr = &mut unsafe { Mr::<P>::get_mut(raw) }.mr;
    let asks = |flag: bindings::ib_mr_rereg_flags| what as u32 & flag != 0;
    let access = AccessFlags::from_bits_truncate(access as u32);
    let change = RegionChange {
        range: asks(bindings::ib_mr_rereg_flags_IB_MR_REREG_TRANS).then_some(UserRegion {
            address,
            length,
            iova,
            access,
        }),
        access: asks(bindings::ib_mr_rereg_flags_IB_MR_REREG_ACCESS).then_some(access),
    };
    user.ok_or(EINVAL)
        .and_then(|user| mr.change(device, pd, &change, &user))
        .map_or_else(Error::to_ptr, |()| core::ptr::null_mut())
}

/// # Safety
///
/// Only for the core to call, as `dereg_mr`.
unsafe extern "C" fn destroy<P: Provider>(
    raw: *mut bindings::ib_mr,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: Nothing else uses a region while it is being destroyed.
    if let Err(error) = unsafe { Mr::<P>::get_mut(raw) }.mr.withdraw() {
        return error.to_errno();
    }
    // SAFETY: This is the core's last use of a region from `allocate`.
    unsafe {
        Mr::<P>::drop_value(raw);
        drop(KBox::<MaybeUninit<Mr<P>>>::from_raw(raw.cast()));
    }
    0
}
