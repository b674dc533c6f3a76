// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A priority queue.

use crate::{memory::Array, Memory, Result};

/// A binary heap that gives its least item first.
pub(crate) struct MinHeap<M: Memory, T: Send + Sync>(Array<M, T>);

impl<M: Memory, T: Send + Sync + Copy + Ord> MinHeap<M, T> {
    pub(crate) fn new() -> Self {
        Self(Array::new())
    }

    pub(crate) fn push(&mut self, item: T) -> Result {
        let mut hole = self.0.len();
        self.0.push(item)?;
        while hole > 0 && item < self.0[(hole - 1) / 2] {
            self.0[hole] = self.0[(hole - 1) / 2];
            hole = (hole - 1) / 2;
        }
        self.0[hole] = item;
        Ok(())
    }

    pub(crate) fn pop(&mut self) -> Option<T> {
        let last = self.0.pop()?;
        let items = &mut *self.0;
        let Some(&least) = items.first() else {
            return Some(last);
        };
        let mut hole = 0;
        while let Some(left) = items.get(2 * hole + 1) {
            let right_is_less = items.get(2 * hole + 2).is_some_and(|right| right < left);
            let child = 2 * hole + 1 + usize::from(right_is_less);
            if last <= items[child] {
                break;
            }
            items[hole] = items[child];
            hole = child;
        }
        items[hole] = last;
        Some(least)
    }
}
