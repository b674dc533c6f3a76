// SPDX-License-Identifier: GPL-2.0

//! The domains of extended reliable connections (XRC).
//!
//! A request on such a connection names the shared receive queue that it is for. The target QP
//! delivers it to any queue of its own domain, whichever program that belongs to.

use super::{
    object::Object,
    Device,
    Provider,
    Unsupported, //
};
use kernel::{
    error::from_result,
    prelude::*, //
};
use rdma_bindings as bindings;

/// An XRC domain. Programs may share it, so it can outlive the one that opened it.
pub trait XrcDomain<P: Provider>: Sized + Send + Sync {
    /// Allocates a domain. Called only on a device with [`Capability::Xrc`](super::Capability).
    fn create(device: &Device<P>) -> Result<Self>;

    /// Returns what the domain's target QPs are created with, since consumers give them neither.
    fn stand_ins(&self) -> (&P::Pd, &P::Cq);
}

impl<P: Provider> XrcDomain<P> for Unsupported {
    fn create(_device: &Device<P>) -> Result<Self> {
        Err(EOPNOTSUPP)
    }

    fn stand_ins(&self) -> (&P::Pd, &P::Cq) {
        match *self {}
    }
}

pub(super) type Xrcd<P> = Object<bindings::ib_xrcd, <P as Provider>::Xrcd>;

pub(super) fn install<P: Provider>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_xrcd = Xrcd::<P>::SIZE;
    ops.alloc_xrcd = Some(create::<P>);
    ops.dealloc_xrcd = Some(destroy::<P>);
}

/// # Safety
///
/// Only for the core to call, as `alloc_xrcd`.
unsafe extern "C" fn create<P: Provider>(
    raw: *mut bindings::ib_xrcd,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core has set the device, and this is one of its callbacks.
    let device = unsafe { Device::from_raw((*raw).device) };
    from_result(|| {
        let domain = P::Xrcd::create(device)?;
        // SAFETY: The core allocated the size that `install` gave.
        unsafe { Xrcd::<P>::store(raw, domain) };
        Ok(0)
    })
}

/// # Safety
///
/// Only for the core to call, as `dealloc_xrcd`.
unsafe extern "C" fn destroy<P: Provider>(
    raw: *mut bindings::ib_xrcd,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: This is the core's last use of a live domain.
    unsafe { Xrcd::<P>::drop_value(raw) };
    0
}
