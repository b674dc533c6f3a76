// SPDX-License-Identifier: GPL-2.0

//! How a driver's value shares an allocation with the core's structure.

use crate::gate::Gate;
use core::{
    mem::MaybeUninit,
    ptr::NonNull, //
};
use kernel::{
    prelude::*,
    types::Opaque, //
};

/// The part of an object that does not depend on the driver.
#[repr(C)]
pub(super) struct Header<R> {
    raw: Opaque<R>,
    /// Counts the [`Handle`]s. It is never opened.
    handles: Gate,
    /// For a CQ, lets completion events through. For an iWARP QP, lets the connection manager in.
    events: Gate,
}

/// The core's structure `R` followed by the driver's value `T`.
///
/// It is allocated zeroed, which is a valid [`Header`]. An object is *live* while it holds a value.
#[repr(C)]
pub(super) struct Object<R, T> {
    header: Header<R>,
    value: MaybeUninit<T>,
}

impl<R, T> Object<R, T> {
    /// The size to allocate. It is a multiple of the alignment, which `kmalloc` then honours.
    pub(super) const SIZE: usize = size_of::<Self>();

    #[inline]
    fn value(raw: *mut R) -> *mut T {
        raw.wrapping_byte_add(core::mem::offset_of!(Self, value))
            .cast()
    }

    /// Makes an object live that has no handles.
    ///
    /// # Safety
    ///
    /// `raw` starts an allocation of [`Self::SIZE`] bytes that has no value yet.
    pub(super) unsafe fn store<'a>(raw: *mut R, value: T) -> &'a T {
        // SAFETY: The allocation has room for the value, which nothing else uses yet.
        unsafe {
            Self::value(raw).write(value);
            Self::get(raw)
        }
    }

    /// Stores the value that `create` makes. If it fails, no handle is left on return.
    ///
    /// # Safety
    ///
    /// `raw` starts an allocation of [`Self::SIZE`] bytes, zeroed but for `R`. After a success, it
    /// is not freed before [`Object::destroy`].
    pub(super) unsafe fn create<'a>(
        raw: *mut R,
        create: impl FnOnce(Handle<R>) -> Result<T>,
    ) -> Result<&'a T> {
        // SAFETY: The allocation starts with a header. Both here and in `destroy`, it is freed
        // only after waiting for the handles.
        let handle = unsafe { Handle::new(raw) };
        match create(handle) {
            // SAFETY: The requirements are the same.
            Ok(value) => Ok(unsafe { Self::store(raw, value) }),
            Err(error) => {
                // SAFETY: The allocation starts with a header.
                unsafe { Header::of(raw) }.handles.close();
                Err(error)
            }
        }
    }

    /// Returns the driver's value.
    ///
    /// # Safety
    ///
    /// `raw` is an object of this type that stays live for `'a`.
    #[inline]
    pub(super) unsafe fn get<'a>(raw: *mut R) -> &'a T {
        // SAFETY: The value of a live object is initialised, and `get_mut` excludes other uses.
        unsafe { &*Self::value(raw) }
    }

    /// Returns the driver's value, to change it.
    ///
    /// # Safety
    ///
    /// `raw` is a live object of this type, whose value nothing else uses during `'a`.
    pub(super) unsafe fn get_mut<'a>(raw: *mut R) -> &'a mut T {
        // SAFETY: The value is initialised, and the caller has it to itself.
        unsafe { &mut *Self::value(raw) }
    }

    /// Ends the life of an object that has no handles, without sleeping.
    ///
    /// # Safety
    ///
    /// `raw` is a live object of this type, whose value is not used now or later.
    pub(super) unsafe fn drop_value(raw: *mut R) {
        // SAFETY: The value is initialised, and the caller has it to itself.
        unsafe { Self::value(raw).drop_in_place() };
    }

    /// Drops the driver's value, then waits for the handles.
    ///
    /// # Safety
    ///
    /// As for [`Object::drop_value`].
    pub(super) unsafe fn destroy(raw: *mut R) {
        // SAFETY: The requirements are the same.
        unsafe { Self::drop_value(raw) };
        // SAFETY: The allocation starts with a header.
        unsafe { Header::of(raw) }.handles.close();
    }
}

impl<R> Header<R> {
    /// # Safety
    ///
    /// `raw` starts an [`Object`] that stays allocated for `'a`.
    #[inline]
    pub(super) unsafe fn of<'a>(raw: *mut R) -> &'a Self {
        // SAFETY: An object starts with its header, all of which is interior mutable.
        unsafe { &*raw.cast() }
    }

    #[inline]
    pub(super) fn events(&self) -> &Gate {
        &self.events
    }
}

/// Keeps the core's structure allocated, by making its destruction wait.
///
/// # Invariants
///
/// The pointer starts an [`Object`], and is counted in its `handles`.
pub(super) struct Handle<R>(NonNull<R>);

impl<R> Handle<R> {
    /// # Safety
    ///
    /// `raw` starts an [`Object`] that will not be freed without a later or unfinished wait for
    /// its handles.
    #[inline]
    pub(super) unsafe fn new(raw: *mut R) -> Self {
        // SAFETY: The object is allocated, so the pointer is not null.
        unsafe {
            Header::of(raw).handles.enter();
            Self(NonNull::new_unchecked(raw))
        }
    }

    #[inline]
    pub(super) fn header(&self) -> &Header<R> {
        // SAFETY: The object is allocated while this handle is counted.
        unsafe { Header::of(self.as_raw()) }
    }

    #[inline]
    pub(super) fn as_raw(&self) -> *mut R {
        self.0.as_ptr()
    }
}

impl<R> Clone for Handle<R> {
    #[inline]
    fn clone(&self) -> Self {
        // SAFETY: No wait for the handles can finish while `self` exists.
        unsafe { Self::new(self.as_raw()) }
    }
}

impl<R> Drop for Handle<R> {
    #[inline]
    fn drop(&mut self) {
        self.header().handles.leave();
    }
}

// SAFETY: The count is atomic, and the core's objects belong to no thread.
unsafe impl<R> Send for Handle<R> {}
// SAFETY: As for `Send`.
unsafe impl<R> Sync for Handle<R> {}

#[kunit_tests(rdma_object)]
mod tests {
    use super::*;
    use kernel::sync::Arc;

    /// Holds its own handle, as drivers do, and a reference that shows when it is dropped.
    type Value = (Handle<u64>, Arc<()>);

    #[test]
    fn destroy_drops_the_value_before_it_waits() -> Result {
        let mut memory = MaybeUninit::<Object<u64, Value>>::zeroed();
        let raw = memory.as_mut_ptr().cast::<u64>();
        let witness = Arc::new((), GFP_KERNEL)?;

        // SAFETY: `memory` is zeroed, and outlives the `destroy` below.
        let value = unsafe { Object::create(raw, |handle| Ok((handle, witness.clone()))) }?;
        assert_eq!(value.0.clone().as_raw(), raw);
        // SAFETY: The object is live, and `value` is not used again.
        unsafe { Object::<u64, Value>::destroy(raw) };

        assert!(Arc::into_unique_or_drop(witness).is_some());
        Ok(())
    }
}
