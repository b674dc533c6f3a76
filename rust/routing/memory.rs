// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Fallible allocation, supplied by the caller.

use core::ops::{Deref, DerefMut};

use crate::Result;

/// A source of growable arrays. Each failure is [`Error::OutOfMemory`](crate::Error::OutOfMemory).
///
/// Tables are allocated in pieces, so no single array approaches 2 GiB.
pub trait Memory: 'static {
    /// The array type. Its default value is empty and allocates nothing.
    type Vec<T: Send + Sync>: DerefMut<Target = [T]> + Default + Send + Sync;

    /// A counted reference. It lets repaired tables share what has not changed, and keeps large
    /// values off the stack.
    type Shared<T: Send + Sync>: Deref<Target = T> + Clone + Send + Sync;

    /// Puts `value` behind a counted reference.
    fn share<T: Send + Sync>(value: T) -> Result<Self::Shared<T>>;

    /// Appends `value`, in amortised constant time.
    fn push<T: Send + Sync>(vec: &mut Self::Vec<T>, value: T) -> Result;

    /// Truncates `vec` to `len`, or extends it with copies of `value`.
    fn resize<T: Send + Sync + Clone>(vec: &mut Self::Vec<T>, len: usize, value: T) -> Result;

    /// Shortens `vec` to at most `len`, and keeps its capacity.
    fn truncate<T: Send + Sync>(vec: &mut Self::Vec<T>, len: usize);
}

/// The global allocator.
#[cfg(feature = "alloc")]
#[derive(Clone, Copy, Debug)]
pub struct Heap;

#[cfg(feature = "alloc")]
impl Memory for Heap {
    type Vec<T: Send + Sync> = alloc::vec::Vec<T>;
    type Shared<T: Send + Sync> = alloc::sync::Arc<T>;

    fn share<T: Send + Sync>(value: T) -> Result<Self::Shared<T>> {
        Ok(value.into())
    }

    #[inline]
    fn push<T: Send + Sync>(vec: &mut Self::Vec<T>, value: T) -> Result {
        vec.try_reserve(1).map_err(|_| crate::Error::OutOfMemory)?;
        vec.push(value);
        Ok(())
    }

    fn resize<T: Send + Sync + Clone>(vec: &mut Self::Vec<T>, len: usize, value: T) -> Result {
        vec.try_reserve(len.saturating_sub(vec.len()))
            .map_err(|_| crate::Error::OutOfMemory)?;
        vec.resize(len, value);
        Ok(())
    }

    fn truncate<T: Send + Sync>(vec: &mut Self::Vec<T>, len: usize) {
        vec.truncate(len);
    }
}

/// A [`Memory::Vec`] with methods.
pub(crate) struct Array<M: Memory, T: Send + Sync>(M::Vec<T>);

impl<M: Memory, T: Send + Sync> Array<M, T> {
    pub(crate) fn new() -> Self {
        Self(Default::default())
    }

    pub(crate) fn collect(items: impl IntoIterator<Item = T>) -> Result<Self> {
        let mut array = Self::new();
        items.into_iter().try_for_each(|item| array.push(item))?;
        Ok(array)
    }

    #[inline]
    pub(crate) fn push(&mut self, value: T) -> Result {
        M::push(&mut self.0, value)
    }

    pub(crate) fn truncate(&mut self, len: usize) {
        M::truncate(&mut self.0, len);
    }

    pub(crate) fn clear(&mut self) {
        self.truncate(0);
    }
}

impl<M: Memory, T: Send + Sync + Copy> Array<M, T> {
    pub(crate) fn filled(len: usize, value: T) -> Result<Self> {
        let mut array = Self::new();
        array.resize(len, value)?;
        Ok(array)
    }

    pub(crate) fn copy_of(items: &[T]) -> Result<Self> {
        let Some(&first) = items.first() else {
            return Ok(Self::new());
        };
        let mut array = Self::filled(items.len(), first)?;
        array.copy_from_slice(items);
        Ok(array)
    }

    pub(crate) fn resize(&mut self, len: usize, value: T) -> Result {
        M::resize(&mut self.0, len, value)
    }

    /// Extends the array to `len` if it is shorter.
    pub(crate) fn grow(&mut self, len: usize, value: T) -> Result {
        self.resize(len.max(self.len()), value)
    }

    pub(crate) fn pop(&mut self) -> Option<T> {
        let last = *self.last()?;
        self.truncate(self.len() - 1);
        Some(last)
    }
}

impl<M: Memory, T: Send + Sync> Deref for Array<M, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<M: Memory, T: Send + Sync> DerefMut for Array<M, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}
