// SPDX-License-Identifier: GPL-2.0

//! The routing library on the kernel's allocator.

use kernel::{prelude::*, sync::Arc};
use routing::Error::OutOfMemory;

/// Memory from `kvmalloc`.
pub(crate) struct Kernel;

pub(crate) type Fabric = routing::Fabric<Kernel>;
pub(crate) type Routing = routing::Routing<Kernel>;

impl routing::Memory for Kernel {
    type Vec<T: Send + Sync> = KVVec<T>;
    type Shared<T: Send + Sync> = Arc<T>;

    fn share<T: Send + Sync>(value: T) -> routing::Result<Arc<T>> {
        Arc::new(value, GFP_KERNEL).map_err(|_| OutOfMemory)
    }

    #[inline]
    fn push<T: Send + Sync>(vec: &mut KVVec<T>, value: T) -> routing::Result {
        vec.push(value, GFP_KERNEL).map_err(|_| OutOfMemory)
    }

    fn resize<T: Send + Sync + Clone>(vec: &mut KVVec<T>, len: usize, value: T) -> routing::Result {
        vec.resize(len, value, GFP_KERNEL).map_err(|_| OutOfMemory)
    }

    #[inline]
    fn truncate<T: Send + Sync>(vec: &mut KVVec<T>, len: usize) {
        vec.truncate(len);
    }
}

/// Gathers `items` in a new vector.
pub(crate) fn collect<T>(items: impl IntoIterator<Item = T>) -> Result<KVVec<T>> {
    let mut vec = KVVec::new();
    for item in items {
        vec.push(item, GFP_KERNEL)?;
    }
    Ok(vec)
}

/// Copies `items` to a new vector.
pub(crate) fn copy<T: Clone>(items: &[T]) -> Result<KVVec<T>> {
    let mut vec = KVVec::new();
    vec.extend_from_slice(items, GFP_KERNEL)?;
    Ok(vec)
}
