// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One-shot timers, each known by a key.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::time::Duration;

/// A deadline, and a serial number that orders equal deadlines by age.
type Slot = (Duration, u64);

pub struct Timers<K> {
    queue: BTreeMap<Slot, K>,
    slots: HashMap<K, Slot>,
    serial: u64,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self {
            queue: BTreeMap::new(),
            slots: HashMap::new(),
            serial: 0,
        }
    }
}

impl<K: Copy + Eq + Hash> Timers<K> {
    /// Sets the timer `key`, in place of any deadline that it had.
    pub fn set(&mut self, key: K, deadline: Duration) {
        self.serial += 1;
        let slot = (deadline, self.serial);
        if let Some(old) = self.slots.insert(key, slot) {
            self.queue.remove(&old);
        }
        self.queue.insert(slot, key);
    }

    pub fn cancel(&mut self, key: K) {
        if let Some(slot) = self.slots.remove(&key) {
            self.queue.remove(&slot);
        }
    }

    pub fn is_set(&self, key: K) -> bool {
        self.slots.contains_key(&key)
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.queue.first_key_value().map(|(slot, _)| slot.0)
    }

    /// Removes the earliest timer, if it is due.
    pub fn pop_due(&mut self, now: Duration) -> Option<K> {
        let first = self
            .queue
            .first_entry()
            .filter(|entry| entry.key().0 <= now)?;
        let key = first.remove();
        self.slots.remove(&key);
        Some(key)
    }
}
