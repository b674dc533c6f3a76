// SPDX-License-Identifier: GPL-2.0

//! The RDMA core's objects, each destroyed when it is dropped.

use core::ptr::null_mut;
use kernel::{error::from_err_ptr, prelude::*};
use rdma_bindings as c;

pub(crate) trait Object {
    /// # Safety
    ///
    /// `raw` is a live object of the kernel's, on a device that is still usable.
    unsafe fn destroy(raw: *mut Self) -> c_int;
}

macro_rules! objects {
    ($($type:ident: $destroy:ident($($flags:expr)?);)*) => {$(
        impl Object for c::$type {
            unsafe fn destroy(raw: *mut Self) -> c_int {
                // SAFETY: The caller vouches for the object, which has no user data.
                unsafe { c::$destroy(raw, $($flags,)? null_mut()) }
            }
        }
    )*};
}

objects! {
    ib_pd: ib_dealloc_pd_user();
    ib_mr: ib_dereg_mr_user();
    ib_cq: ib_destroy_cq_user();
    ib_qp: ib_destroy_qp_user();
    ib_ah: rdma_destroy_ah_user(c::rdma_destroy_ah_flags_RDMA_DESTROY_AH_SLEEPABLE);
}

pub(crate) struct Owned<T: Object>(*mut T);

impl<T: Object> Owned<T> {
    /// # Safety
    ///
    /// `raw` is an error, or a new object whose device stays usable until this is dropped.
    pub(crate) unsafe fn new(raw: *mut T) -> Result<Self> {
        from_err_ptr(raw).map(Self)
    }

    pub(crate) fn raw(&self) -> *mut T {
        self.0
    }
}

impl<T: Object> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: The caller of `new` promised it.
        if unsafe { T::destroy(self.0) } != 0 {
            pr_err!("cannot destroy {}\n", core::any::type_name::<T>());
        }
    }
}
