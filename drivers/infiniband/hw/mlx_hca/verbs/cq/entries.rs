// SPDX-License-Identifier: GPL-2.0

//! Who owns which entry of a completion queue.

use kernel::{
    prelude::*,
    sync::barrier::{dma_mb, Read},
};
use rdma::{layout, platform::Layout};

use super::Cqe;
use crate::{
    eq::Ownership,
    verbs::{Memory, Slots},
};

layout! {
    /// The last word of a [`Cqe`], which the card writes after the others.
    struct LastWord[4] {
        0x00 7:7 owner: bool;
    }
}

const LAST_WORD: usize = Cqe::SIZE - LastWord::SIZE;

/// The ring of a completion queue.
pub(super) struct Entries<'a, M> {
    pub(super) slots: Slots<'a, M>,
    pub(super) ownership: Ownership,
}

impl<M: Memory> Entries<'_, M> {
    /// Gives the whole of a new ring to the card.
    pub(super) fn prepare(&self) {
        for (_, slot) in self.slots.iter() {
            slot.write(LAST_WORD, &LastWord::zeroed().with_owner(true));
        }
    }

    /// What the owner bit is once the card has written the entry at `counter`.
    #[inline]
    fn written_mark(&self, counter: u32) -> bool {
        match self.ownership {
            Ownership::Alternating => self.slots.shape.is_odd_lap(counter),
            Ownership::HandedBack => false,
        }
    }

    /// The entry at `counter`, if the card has written it.
    #[inline(always)]
    pub(super) fn get(&self, counter: u32) -> Option<Cqe> {
        let slot = self.slots.at(counter);
        if slot.read::<LastWord>(LAST_WORD).owner() != self.written_mark(counter) {
            return None;
        }
        // Orders the owner bit before the rest of the entry, which was stale until the bit changed.
        dma_mb(Read);
        Some(slot.read(0))
    }

    /// Finishes with the entry at `counter`.
    #[inline(always)]
    pub(super) fn release(&self, counter: u32) {
        if matches!(self.ownership, Ownership::HandedBack) {
            let last = LastWord::zeroed().with_owner(true);
            self.slots.at(counter).write(LAST_WORD, &last);
        }
    }

    /// Removes the entries from `consumer` on that are `unwanted`, and returns the new `consumer`.
    ///
    /// The others keep their order, and move up to where the card will write next.
    pub(super) fn remove(&self, consumer: u32, mut unwanted: impl FnMut(&Cqe) -> bool) -> u32 {
        let counter = |age: u32| consumer.wrapping_add(age);
        let written = (0..self.slots.shape.entries)
            .take_while(|&age| self.get(counter(age)).is_some())
            .count();
        let mut removed = 0;
        for age in (0..written as u32).rev() {
            let entry: Cqe = self.slots.at(counter(age)).read(0);
            if unwanted(&entry) {
                removed += 1;
            } else if removed > 0 {
                let to = counter(age + removed);
                self.slots
                    .at(to)
                    .write(0, &entry.with_owner(self.written_mark(to)));
            }
        }
        (0..removed).for_each(|age| self.release(counter(age)));
        counter(removed)
    }
}

#[kunit_tests(mlx_hca_cq)]
mod tests {
    use super::*;
    use crate::verbs::Shape;
    use rdma::platform::DmaView;

    /// Runs `test` on a ring of 8 entries, whose first `consumed` have come and gone.
    fn with_ring(
        ownership: Ownership,
        consumed: u32,
        test: fn(&Entries<'_, DmaView<'_>>) -> bool,
    ) -> bool {
        let mut memory = [0; 32];
        let slots = Slots {
            memory: &DmaView::over(&mut memory),
            shape: &Shape::with_spare(7, 32),
        };
        let entries = Entries { slots, ownership };
        entries.prepare();
        for counter in 0..consumed {
            produce(&entries, counter, &[99]);
            entries.release(counter);
        }
        test(&entries)
    }

    fn produce(entries: &Entries<'_, DmaView<'_>>, first: u32, qpns: &[u32]) {
        for (counter, &qpn) in (first..).zip(qpns) {
            let owner = matches!(entries.ownership, Ownership::Alternating) && counter / 8 % 2 == 1;
            let entry = Cqe::zeroed().with_qpn(qpn).with_owner(owner);
            entries.slots.at(counter).write(0, &entry);
        }
    }

    fn holds(entries: &Entries<'_, DmaView<'_>>, first: u32, qpns: &[u32]) -> bool {
        let found = (first..first + 8).map_while(|counter| entries.get(counter));
        found.map(|entry| entry.qpn()).eq(qpns.iter().copied())
    }

    #[test]
    fn old_entries_are_not_seen_again() {
        for ownership in [Ownership::Alternating, Ownership::HandedBack] {
            assert!(with_ring(ownership, 0, |entries| holds(entries, 0, &[])));
            assert!(with_ring(ownership, 8, |entries| holds(entries, 8, &[])));
            assert!(with_ring(ownership, 19, |entries| holds(entries, 19, &[])));
        }
    }

    #[test]
    fn removal_keeps_the_order_across_the_end_of_the_ring() {
        for ownership in [Ownership::Alternating, Ownership::HandedBack] {
            assert!(with_ring(ownership, 5, |entries| {
                produce(entries, 5, &[1, 7, 2, 7, 7, 3]);
                let consumer = entries.remove(5, |entry| entry.qpn() == 7);
                produce(entries, 11, &[4]);
                consumer == 8 && holds(entries, 8, &[1, 2, 3, 4])
            }));
        }
    }

    #[test]
    fn removal_ends_though_every_entry_seems_new() {
        assert!(with_ring(Ownership::HandedBack, 0, |entries| {
            produce(entries, 0, &[7; 8]);
            entries.remove(0, |_| true) == 8 && holds(entries, 8, &[])
        }));
    }
}
