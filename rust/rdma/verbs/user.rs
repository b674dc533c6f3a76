// SPDX-License-Identifier: GPL-2.0

//! What a program's provider library exchanges with the driver during a verb.

use super::{
    object::Object,
    Device,
    Provider, //
};
use core::{
    mem::MaybeUninit,
    ops::Deref, //
};
use kernel::{
    error::to_result,
    prelude::*,
    types::Opaque, //
};
use rdma_bindings as bindings;

/// The driver's own part of a system call's request and reply.
///
/// # Invariants
///
/// The current task is making that call. The type is not `Sync`, so no other can reach it.
#[repr(transparent)]
pub struct UserData(Opaque<bindings::ib_udata>);

impl UserData {
    /// # Safety
    ///
    /// `raw` is null, or belongs to a system call that the current task is in during `'a`.
    pub(super) unsafe fn from_raw<'a>(raw: *mut bindings::ib_udata) -> Option<&'a Self> {
        // SAFETY: The type is transparent, and the pointer is null or valid.
        unsafe { raw.cast::<Self>().as_ref() }
    }

    /// Returns the length of the request, in bytes.
    pub fn request_len(&self) -> usize {
        // SAFETY: The structure is valid, and only this task uses it.
        unsafe { (*self.0.get()).inlen }
    }

    /// Returns the room for the reply, in bytes.
    pub fn reply_len(&self) -> usize {
        // SAFETY: The structure is valid, and only this task uses it.
        unsafe { (*self.0.get()).outlen }
    }

    /// Returns the request. If it is longer than a `T`, the rest must be zero.
    pub fn read<T: FromBytes>(&self) -> Result<T> {
        self.read_at_least(size_of::<T>())
    }

    /// Like [`UserData::read`], for a request of which older libraries send only `minimum` bytes.
    /// The missing fields are zero.
    pub fn read_at_least<T: FromBytes>(&self, minimum: usize) -> Result<T> {
        let mut request = MaybeUninit::<T>::zeroed();
        // SAFETY: This task is in the system call, and `request` has the size given.
        to_result(unsafe {
            bindings::_ib_copy_validate_udata_in(
                self.0.get(),
                request.as_mut_ptr().cast(),
                size_of::<T>(),
                minimum,
            )
        })?;
        // SAFETY: Every byte is initialised, and any bytes are a valid `T`.
        Ok(unsafe { request.assume_init() })
    }

    /// Sends the reply, cut or padded with zeros to the length that the library expects.
    pub fn write<T: IntoBytes>(&self, reply: T) -> Result {
        let bytes = core::ptr::from_ref(&reply).cast();
        // SAFETY: This task is in the system call, and a `T` has no uninitialised byte.
        to_result(unsafe { bindings::_ib_respond_udata(self.0.get(), bytes, size_of::<T>()) })
    }
}

/// The program on whose behalf a verb runs. It dereferences to the call's [`UserData`].
pub struct User<'a, P: Provider> {
    pub(super) device: &'a Device<P>,
    context: &'a P::Context,
    data: &'a UserData,
}

impl<'a, P: Provider> User<'a, P> {
    /// Returns `None` for a kernel consumer.
    ///
    /// # Safety
    ///
    /// `udata` is what the core passed to a callback of `device` that acts on an object of a
    /// context, and the callback lasts for `'a`.
    pub(super) unsafe fn from_raw(
        device: &'a Device<P>,
        udata: *mut bindings::ib_udata,
    ) -> Option<Self> {
        // SAFETY: The core passes null or the data of this system call.
        let data = unsafe { UserData::from_raw(udata) }?;
        // SAFETY: Looking up or allocating the object recorded its context, which is live.
        let context = unsafe { Object::get(bindings::rdma_rs_udata_context(udata)) };
        Some(Self {
            device,
            context,
            data,
        })
    }

    /// Returns what the driver keeps for this program.
    pub fn context(&self) -> &'a P::Context {
        self.context
    }
}

impl<P: Provider> Deref for User<'_, P> {
    type Target = UserData;

    fn deref(&self) -> &UserData {
        self.data
    }
}
