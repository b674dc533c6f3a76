// SPDX-License-Identifier: GPL-2.0

//! Memory regions.

use super::{
    object::Object,
    pd::Pd,
    Device,
    Provider,
    User, //
};
use crate::macros::c_flags;
use core::mem::MaybeUninit;
use kernel::prelude::*;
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

/// A memory region: memory that the adapter accesses for whoever has its key.
pub trait MemoryRegion<P: Provider>: Sized + Send + Sync {
    /// Registers the whole DMA address space, for a kernel consumer.
    fn create_dma(device: &Device<P>, pd: &P::Pd, access: AccessFlags) -> Result<Self>;

    /// Registers a program's memory, which the driver pins with [`User::pin_region`].
    fn create_user(
        device: &Device<P>,
        pd: &P::Pd,
        region: &UserRegion,
        user: &User<'_, P>,
    ) -> Result<Self>;

    /// Returns the key that both local and remote requests name the region by.
    fn key(&self) -> u32;
}

type Mr<P> = Object<bindings::ib_mr, <P as Provider>::Mr>;

pub(super) fn install<P: Provider>(ops: &mut bindings::ib_device_ops) {
    ops.get_dma_mr = Some(create_dma::<P>);
    ops.reg_user_mr = Some(create_user::<P>);
    ops.dereg_mr = Some(destroy::<P>);
}

/// Unlike other objects, a region is allocated by its provider.
fn allocate<P: Provider>(create: impl FnOnce() -> Result<P::Mr>) -> Result<*mut bindings::ib_mr> {
    let mut memory = KBox::<Mr<P>>::new_uninit(GFP_KERNEL | __GFP_ZERO)?;
    // SAFETY: The memory is new, and of the object's size.
    let key = unsafe { Mr::<P>::store(memory.as_mut_ptr().cast(), create()?) }.key();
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
    const UNSUPPORTED: u32 =
        bindings::ib_access_flags_IB_ZERO_BASED | bindings::ib_access_flags_IB_ACCESS_ON_DEMAND;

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
        Some(user) if dma_handle.is_null() && access as u32 & UNSUPPORTED == 0 => {
            P::Mr::create_user(device, pd, &region, &user)
        }
        _ => Err(EOPNOTSUPP),
    })
    .unwrap_or_else(Error::to_ptr)
}

/// # Safety
///
/// Only for the core to call, as `dereg_mr`.
unsafe extern "C" fn destroy<P: Provider>(
    raw: *mut bindings::ib_mr,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: This is the core's last use of a region from `allocate`.
    unsafe {
        Mr::<P>::drop_value(raw);
        drop(KBox::<MaybeUninit<Mr<P>>>::from_raw(raw.cast()));
    }
    0
}
