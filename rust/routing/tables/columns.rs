// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Storage for the columns of some LIDs.

use super::NO_PORT;
use crate::{memory::Array, Memory, Result};

/// The columns in one allocation.
const PAGE: usize = 64;

pub(super) struct Columns<M: Memory> {
    /// The entries in a column.
    height: usize,
    /// For each LID, the number of its column.
    numbers: Array<M, Option<u16>>,
    pages: Array<M, Array<M, u8>>,
    count: usize,
}

impl<M: Memory> Columns<M> {
    pub(super) fn new(height: usize) -> Self {
        Self {
            height,
            numbers: Array::new(),
            pages: Array::new(),
            count: 0,
        }
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    /// One more than the highest LID that has a column.
    pub(super) fn end(&self) -> usize {
        self.numbers.len()
    }

    #[inline]
    pub(super) fn get(&self, lid: usize) -> Option<&[u8]> {
        let number = usize::from((*self.numbers.get(lid)?)?);
        Some(&self.pages[number / PAGE][number % PAGE * self.height..][..self.height])
    }

    /// The column of `lid`. If it has none yet, it gets a copy of `initial`.
    pub(super) fn get_or_copy(&mut self, lid: usize, initial: &[u8]) -> Result<&mut [u8]> {
        let known = self.numbers.get(lid).copied().flatten().map(usize::from);
        let number = known.unwrap_or(self.count);
        if number == self.pages.len() * PAGE {
            self.pages
                .push(Array::filled(PAGE * self.height, NO_PORT)?)?;
        }
        let column = &mut self.pages[number / PAGE][number % PAGE * self.height..][..self.height];
        if known.is_none() {
            self.numbers.grow(lid + 1, None)?;
            self.numbers[lid] = Some(number as u16);
            self.count += 1;
            column.copy_from_slice(initial);
        }
        Ok(column)
    }
}
