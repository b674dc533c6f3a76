// SPDX-License-Identifier: GPL-2.0

//! The numbers by which the card knows its objects.

use core::ops::Range;

use kernel::{
    bitmap::BitmapVec,
    prelude::*,
    sync::{Arc, Mutex},
};
use rdma::new_mutex;

use crate::icm;

/// Hands out indices in a circle, so that a freed one rests for as long as possible.
struct Circle {
    used: BitmapVec,
    first: usize,
    next: usize,
    laps: u32,
}

impl Circle {
    fn new(usable: Range<u32>) -> Result<Self> {
        Ok(Self {
            used: BitmapVec::new(usable.end as usize, GFP_KERNEL)?,
            first: usable.start as usize,
            next: usable.start as usize,
            laps: 0,
        })
    }

    fn free_from(&self, start: usize) -> Option<usize> {
        (start < self.used.len()).then(|| self.used.next_zero_bit(start))?
    }

    /// Returns a free index, with the count of laps in the bits above it.
    fn take(&mut self) -> Option<u32> {
        let index = self.free_from(self.next).or_else(|| {
            self.laps = self.laps.wrapping_add(1);
            self.free_from(self.first)
        })?;
        self.used.set_bit(index);
        self.next = index + 1;
        Some(self.laps.wrapping_mul(self.used.len() as u32) | index as u32)
    }

    fn take_exactly(&mut self, index: usize) -> bool {
        let is_free = self.free_from(index) == Some(index);
        if is_free {
            self.used.set_bit(index);
        }
        is_free
    }
}

/// The numbers of one kind of object, and the context memory that goes with each.
#[pin_data]
pub(crate) struct Pool {
    #[pin]
    circle: Mutex<Circle>,
    index_mask: u32,
    number_mask: u32,
    contexts: Option<Arc<icm::Table>>,
}

impl Pool {
    /// Creates a pool of the indices `usable`, which ends at a power of two.
    ///
    /// The card ignores the bits above the index. Those in `number_mask` change each time an index
    /// comes round again, so that a stale number or key does not reach the new object.
    pub(crate) fn new(
        usable: Range<u32>,
        number_mask: u32,
        contexts: Option<Arc<icm::Table>>,
    ) -> Result<Arc<Self>> {
        let index_mask = usable.end - 1;
        let number_mask = number_mask | index_mask;
        let circle = Circle::new(usable)?;
        Arc::pin_init(
            pin_init!(Self {
                circle <- new_mutex!(circle),
                index_mask,
                number_mask,
                contexts,
            }),
            GFP_KERNEL,
        )
    }

    pub(crate) fn take(self: &Arc<Self>) -> Result<Number> {
        let number = self.circle.lock().take().ok_or(ENOMEM)?;
        self.back(number & self.number_mask)
    }

    /// Takes an index from below the usable ones.
    pub(crate) fn take_exactly(self: &Arc<Self>, index: u32) -> Result<Number> {
        if !self.circle.lock().take_exactly(index as usize) {
            return Err(EBUSY);
        }
        self.back(index)
    }

    fn back(self: &Arc<Self>, value: u32) -> Result<Number> {
        let index = value & self.index_mask;
        if let Some(contexts) = &self.contexts {
            contexts
                .acquire(index..index + 1)
                .inspect_err(|_| self.free(index))?;
        }
        Ok(Number {
            pool: self.clone(),
            value,
        })
    }

    fn free(&self, index: u32) {
        self.circle.lock().used.clear_bit(index as usize);
    }
}

/// The number of an object, with its context memory mapped. Dropping it may sleep.
///
/// The card must have given the object back by then.
pub struct Number {
    pool: Arc<Pool>,
    value: u32,
}

impl Number {
    /// The number in full, as commands and packets carry it.
    #[inline]
    pub fn get(&self) -> u32 {
        self.value
    }

    /// The object's index in its table: the low bits of the number.
    #[inline]
    pub fn index(&self) -> u32 {
        self.value & self.pool.index_mask
    }
}

impl Drop for Number {
    fn drop(&mut self) {
        let index = self.index();
        if let Some(contexts) = &self.pool.contexts {
            contexts.release(index..index + 1);
        }
        self.pool.free(index);
    }
}

#[kunit_tests(mlx_hca_numbers)]
mod tests {
    use super::*;

    #[test]
    fn reserved_numbers_are_never_handed_out() -> Result {
        let pool = Pool::new(6..8, 0, None)?;
        let (first, second) = (pool.take()?, pool.take()?);
        assert_eq!((first.get(), second.get()), (6, 7));
        assert!(matches!(pool.take(), Err(ENOMEM)));
        drop(first);
        assert_eq!(pool.take()?.get(), 6);
        Ok(())
    }

    #[test]
    fn an_index_comes_back_under_a_new_number() -> Result {
        let pool = Pool::new(2..4, 0xf, None)?;
        for expected in [2, 3, 6, 7, 10, 11, 14, 15, 2] {
            let number = pool.take()?;
            assert_eq!((number.get(), number.index()), (expected, expected % 4));
        }
        Ok(())
    }

    #[test]
    fn a_fixed_number_has_one_holder() -> Result {
        let pool = Pool::new(4..8, 0, None)?;
        let held = pool.take_exactly(1)?;
        assert!(matches!(pool.take_exactly(1), Err(EBUSY)));
        drop(held);
        assert_eq!(pool.take_exactly(1)?.get(), 1);
        assert!(pool.take_exactly(8).is_err());
        Ok(())
    }
}
