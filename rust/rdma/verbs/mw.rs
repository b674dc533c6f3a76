// SPDX-License-Identifier: GPL-2.0

//! Memory windows.

use super::{
    object::Object,
    pd::Pd,
    Device,
    InfiniBand,
    Provider, //
};
use crate::macros::c_enum;
use kernel::{
    error::from_result,
    prelude::*, //
};
use rdma_bindings as bindings;

c_enum! {
    /// Who may use a memory window.
    pub enum WindowType: ib_mw_type {
        /// Type 1: the peer of any QP in its protection domain.
        Domain = IB_MW_TYPE_1,
        /// Type 2: only the peer of the QP that bound it, who may also invalidate it.
        QueuePair = IB_MW_TYPE_2,
    }
}

/// A memory window: a key that a program binds to a part of a region, with a work request.
pub trait MemoryWindow<P: Provider>: Sized + Send + Sync {
    /// Allocates a window that is bound to nothing.
    fn create(device: &Device<P>, pd: &P::Pd, kind: WindowType) -> Result<Self>;

    /// Returns its first remote key.
    fn key(&self) -> u32;
}

type Mw<P> = Object<bindings::ib_mw, <P as InfiniBand>::Mw>;

pub(super) fn install<P: InfiniBand>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_mw = Mw::<P>::SIZE;
    ops.alloc_mw = Some(create::<P>);
    ops.dealloc_mw = Some(destroy::<P>);
}

/// # Safety
///
/// Only for the core to call, as `alloc_mw`.
unsafe extern "C" fn create<P: InfiniBand>(
    raw: *mut bindings::ib_mw,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core has set these fields, and holds the domain during the callback.
    let (device, pd, kind) = unsafe {
        let device = Device::from_raw((*raw).device);
        (device, Pd::<P>::get((*raw).pd), (*raw).type_)
    };
    from_result(|| {
        let window = P::Mw::create(device, pd, kind.try_into()?)?;
        // SAFETY: The core allocated the size that `install` gave, and expects the key now.
        unsafe { (*raw).rkey = Mw::<P>::store(raw, window).key() };
        Ok(0)
    })
}

/// # Safety
///
/// Only for the core to call, as `dealloc_mw`.
unsafe extern "C" fn destroy<P: InfiniBand>(raw: *mut bindings::ib_mw) -> c_int {
    // SAFETY: This is the core's last use of a live window.
    unsafe { Mw::<P>::drop_value(raw) };
    0
}
