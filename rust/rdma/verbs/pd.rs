// SPDX-License-Identifier: GPL-2.0

//! Protection domains.

use super::{
    object::Object,
    Device,
    Provider,
    User, //
};
use kernel::{
    error::from_result,
    prelude::*, //
};
use rdma_bindings as bindings;

/// A protection domain: the QPs in it can use the memory regions in it.
pub trait ProtectionDomain<P: Provider>: Sized + Send + Sync {
    /// Allocates a domain, for `user` or for the kernel.
    fn create(device: &Device<P>, user: Option<&User<'_, P>>) -> Result<Self>;
}

pub(super) type Pd<P> = Object<bindings::ib_pd, <P as Provider>::Pd>;

pub(super) fn install<P: Provider>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_pd = Pd::<P>::SIZE;
    ops.alloc_pd = Some(create::<P>);
    ops.dealloc_pd = Some(destroy::<P>);
}

/// # Safety
///
/// Only for the core to call, as `alloc_pd`.
unsafe extern "C" fn create<P: Provider>(
    raw: *mut bindings::ib_pd,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core has set the device, and this is one of its callbacks.
    let device = unsafe { Device::from_raw((*raw).device) };
    // SAFETY: `udata` is the core's argument.
    let user = unsafe { User::from_raw(device, udata) };
    from_result(|| {
        let pd = P::Pd::create(device, user.as_ref())?;
        // SAFETY: The core allocated the size that `install` gave.
        unsafe { Pd::<P>::store(raw, pd) };
        Ok(0)
    })
}

/// # Safety
///
/// Only for the core to call, as `dealloc_pd`.
unsafe extern "C" fn destroy<P: Provider>(
    raw: *mut bindings::ib_pd,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: This is the core's last use of a live domain.
    unsafe { Pd::<P>::drop_value(raw) };
    0
}
