// SPDX-License-Identifier: GPL-2.0

//! A table from small numbers to objects, which interrupt handlers can read.

use kernel::{
    prelude::*,
    sync::{LockClassKey, Mutex, SetOnce},
};

use super::IrqLock;

const LEAF_SLOTS: usize = 256;

#[pin_data]
struct Slot<T> {
    #[pin]
    value: IrqLock<Option<T>>,
}

type Leaf<T> = Pin<KVBox<[Slot<T>]>>;

/// Maps each index below a fixed capacity to at most one value.
///
/// Every slot has its own lock. Readers of different slots therefore never contend, and once
/// [`Self::remove`] returns, no reader still uses the value: there is no grace period to wait for.
/// Slots are allocated in leaves when first used, and kept. [`new_table!`](crate::new_table)
/// creates one.
pub struct Table<T> {
    leaves: KVVec<SetOnce<Leaf<T>>>,
    growing: Pin<KBox<Mutex<()>>>,
    name: &'static CStr,
    class: Pin<&'static LockClassKey>,
}

/// Creates a [`Table`] of the given capacity, with a lock class of its own.
#[macro_export]
macro_rules! new_table {
    ($capacity:expr) => {
        $crate::platform::Table::new(
            $capacity,
            $crate::lock_name!(),
            ::kernel::static_lock_class!(),
        )
    };
}

impl<T: Unpin> Table<T> {
    #[doc(hidden)]
    pub fn new(
        capacity: usize,
        name: &'static CStr,
        class: Pin<&'static LockClassKey>,
    ) -> Result<Self> {
        let count = capacity.div_ceil(LEAF_SLOTS);
        let mut leaves = KVVec::with_capacity(count, GFP_KERNEL)?;
        for _ in 0..count {
            leaves.push(SetOnce::new(), GFP_KERNEL)?;
        }
        Ok(Self {
            leaves,
            growing: KBox::pin_init(crate::new_mutex!(()), GFP_KERNEL)?,
            name,
            class,
        })
    }

    #[inline]
    fn slot(&self, index: usize) -> Option<&IrqLock<Option<T>>> {
        let leaf = self.leaves.get(index / LEAF_SLOTS)?.as_ref()?;
        Some(&leaf.get(index % LEAF_SLOTS)?.value)
    }

    /// Stores `value`, or fails with `EEXIST` if the slot is taken. May sleep.
    pub fn insert(&self, index: usize, value: T) -> Result {
        let leaf = self.leaves.get(index / LEAF_SLOTS).ok_or(ERANGE)?;
        if leaf.as_ref().is_none() {
            let _growing = self.growing.lock();
            if leaf.as_ref().is_none() {
                let new_slot = |_| {
                    try_pin_init!(Slot {
                        value <- IrqLock::new(None, self.name, self.class),
                    })
                };
                leaf.populate(KVBox::pin_slice(new_slot, LEAF_SLOTS, GFP_KERNEL)?);
            }
        }
        // A value that is refused is dropped only after the lock is released.
        let refused = self.slot(index).ok_or(ERANGE)?.with(|slot| match slot {
            Some(_) => Some(value),
            None => slot.replace(value),
        });
        refused.map_or(Ok(()), |_| Err(EEXIST))
    }

    /// Takes the value out, after any reader has finished with it.
    pub fn remove(&self, index: usize) -> Option<T> {
        self.slot(index)?.with(Option::take)
    }

    /// Calls `reader` on each value, as [`Self::with`] does.
    pub fn for_each(&self, mut reader: impl FnMut(&T)) {
        let leaves = self.leaves.iter().filter_map(SetOnce::as_ref);
        for slot in leaves.flat_map(|leaf| leaf.iter()) {
            slot.value.with(|value| value.as_ref().map(&mut reader));
        }
    }

    /// Calls `reader` on the value, if there is one, with interrupts off and its slot locked.
    #[inline]
    pub fn with<R>(&self, index: usize, reader: impl FnOnce(&T) -> R) -> Option<R> {
        self.slot(index)?.with(|value| value.as_ref().map(reader))
    }
}

#[kunit_tests(rdma_table)]
mod tests {
    use super::*;

    #[test]
    fn values_come_and_go() -> Result {
        let table: Table<u32> = new_table!(1024)?;
        assert_eq!(table.with(700, |value| *value), None);
        table.insert(700, 7)?;
        assert_eq!(table.insert(700, 8), Err(EEXIST));
        assert_eq!(table.with(700, |value| *value), Some(7));
        assert_eq!(table.with(701, |value| *value), None);
        assert_eq!(table.remove(700), Some(7));
        assert_eq!(table.remove(700), None);
        Ok(())
    }

    #[test]
    fn any_index_is_safe() -> Result {
        let table: Table<u32> = new_table!(1024)?;
        assert_eq!(table.insert(1024, 1), Err(ERANGE));
        assert_eq!(table.with(usize::MAX, |value| *value), None);
        assert_eq!(table.remove(usize::MAX), None);
        Ok(())
    }
}
