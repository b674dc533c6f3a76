// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Look-up by GUID.

use crate::{memory::Array, random::scramble, Error, Guid, Memory, Result};

/// A hash table with open addressing, at most half full.
pub(super) struct GuidMap<M: Memory, T: Copy + Send + Sync> {
    slots: Array<M, Option<(Guid, T)>>,
    len: usize,
}

impl<M: Memory, T: Copy + Send + Sync> GuidMap<M, T> {
    pub(super) fn new() -> Self {
        Self {
            slots: Array::new(),
            len: 0,
        }
    }

    pub(super) fn try_clone(&self) -> Result<Self> {
        Ok(Self {
            slots: Array::copy_of(&self.slots)?,
            len: self.len,
        })
    }

    pub(super) fn get(&self, guid: Guid) -> Option<T> {
        let (_, value) = (*self.slots.get(Self::place(&self.slots, guid))?)?;
        Some(value)
    }

    /// Adds `guid`, which must be new. A failure changes nothing.
    pub(super) fn insert(&mut self, guid: Guid, value: T) -> Result {
        if self.len * 2 >= self.slots.len() {
            let mut slots = Array::filled((self.slots.len() * 2).max(16), None)?;
            for &(guid, value) in self.slots.iter().flatten() {
                let place = Self::place(&slots, guid);
                slots[place] = Some((guid, value));
            }
            self.slots = slots;
        }
        let place = Self::place(&self.slots, guid);
        if self.slots[place].is_some() {
            return Err(Error::DuplicateGuid(guid));
        }
        self.slots[place] = Some((guid, value));
        self.len += 1;
        Ok(())
    }

    /// The slot that holds `guid`, or the free one where it belongs.
    fn place(slots: &[Option<(Guid, T)>], guid: Guid) -> usize {
        let mask = slots.len().saturating_sub(1);
        let mut place = scramble(guid.0) as usize & mask;
        while matches!(slots.get(place), Some(Some((other, _))) if *other != guid) {
            place = (place + 1) & mask;
        }
        place
    }
}
