// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The firmware's objects of one kind, by place and by handle.

use super::messages::{Failure, Status};
use std::collections::BTreeMap;

pub struct Table<T> {
    pub entries: BTreeMap<u32, T>,
    kind: &'static str,
    /// The handle of place 0. Kinds differ in it, so that no handle passes for another kind's.
    first_handle: u32,
    capacity: u32,
    next: u32,
}

impl<T> Table<T> {
    pub fn new(kind: &'static str, first_handle: u32, capacity: u32) -> Self {
        Self {
            entries: BTreeMap::new(),
            kind,
            first_handle,
            capacity,
            next: 0,
        }
    }

    /// Finds a free place. Places are used in turn, so that a stale handle stays stale for long.
    pub fn vacancy(&mut self) -> Result<u32, Status> {
        let mut places = (self.next..self.capacity).chain(0..self.next);
        let place = places
            .find(|place| !self.entries.contains_key(place))
            .ok_or(Status::NoResources)?;
        self.next = place + 1;
        Ok(place)
    }

    pub fn is_full(&self) -> bool {
        self.entries.len() == self.capacity as usize
    }

    pub fn handle(&self, place: u32) -> u32 {
        self.first_handle + place
    }

    pub fn place(&self, handle: u32) -> u32 {
        handle.wrapping_sub(self.first_handle)
    }

    fn unknown(&self, handle: u32) -> Failure {
        Failure::Violation(format!(
            "there is no {} with the handle {handle:#x}",
            self.kind
        ))
    }

    pub fn get(&mut self, handle: u32) -> Result<&mut T, Failure> {
        let (place, unknown) = (self.place(handle), self.unknown(handle));
        self.entries.get_mut(&place).ok_or(unknown)
    }

    pub fn remove(&mut self, handle: u32) -> Result<T, Failure> {
        self.entries
            .remove(&self.place(handle))
            .ok_or_else(|| self.unknown(handle))
    }
}
