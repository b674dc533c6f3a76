// SPDX-License-Identifier: GPL-2.0

//! Who owns which entry of a completion queue.

use kernel::prelude::*;
use rdma::{
    layout,
    platform::{inline::dma_rmb, DmaSlot, Layout},
};

use super::Cqe;
use crate::{eq::Ownership, verbs::Slots};

layout! {
    /// The last word of a [`Cqe`], which the card writes after the others.
    struct LastWord[4] {
        0x00 7:7 owner: bool;
    }
}

const LAST_WORD: usize = Cqe::SIZE - LastWord::SIZE;

pub(super) type CqSlots = Slots<(), { Cqe::SIZE }>;

/// An entry that the card has written. Most of it is read only on demand.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    slot: DmaSlot<'a>,
    /// The first word and the last two, which say what it completes and whether that failed.
    pub(super) brief: Cqe,
}

impl Entry<'_> {
    /// The entry with the words at these indices too.
    #[inline(always)]
    fn with(&self, indices: &[usize]) -> Cqe {
        let mut entry = self.brief;
        for &index in indices {
            [entry.words_mut()[index]] = self.slot.read(index * size_of::<u32>());
        }
        entry
    }

    #[inline(always)]
    pub(super) fn length(&self) -> u32 {
        self.with(&[5]).length()
    }

    #[inline(always)]
    pub(super) fn whole(&self) -> Cqe {
        self.with(&[1, 2, 3, 4, 5])
    }
}

/// The ring of a completion queue.
pub(super) struct Entries<'a> {
    pub(super) slots: &'a CqSlots,
    pub(super) ownership: Ownership,
}

impl<'a> Entries<'a> {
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
    pub(super) fn get(&self, counter: u32) -> Option<Entry<'a>> {
        let slot = self.slots.at(counter);
        let last: LastWord = slot.read(LAST_WORD);
        if last.owner() != self.written_mark(counter) {
            return None;
        }
        // Orders the owner bit before the rest of the entry, which was stale until the bit changed.
        dma_rmb();
        let brief = [0, 0, 0, 0, 0, 0, 0, last.words()[0]].cast();
        let brief = Entry { slot, brief }.with(&[0, 6]);
        Some(Entry { slot, brief })
    }

    /// Finishes with the entry in `slot`.
    #[inline(always)]
    pub(super) fn hand_back(&self, slot: DmaSlot<'_>) {
        if matches!(self.ownership, Ownership::HandedBack) {
            slot.write(LAST_WORD, &LastWord::zeroed().with_owner(true));
        }
    }

    /// Finishes with `entry`.
    #[inline(always)]
    pub(super) fn release(&self, entry: Entry<'_>) {
        self.hand_back(entry.slot);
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
        (0..removed).for_each(|age| self.hand_back(self.slots.at(counter(age))));
        counter(removed)
    }
}

#[kunit_tests(mlx_hca_cq)]
mod tests {
    use super::*;
    use crate::verbs::Shape;

    /// Runs `test` on a ring of 8 entries, whose first `consumed` have come and gone.
    fn with_ring(ownership: Ownership, consumed: u32, test: fn(&Entries<'_>) -> bool) -> bool {
        let Ok(slots) = &CqSlots::new(None, Shape::with_spare(7, 32), || ()) else {
            return false;
        };
        let entries = Entries { slots, ownership };
        entries.prepare();
        for counter in 0..consumed {
            produce(&entries, counter, &[99]);
            entries.hand_back(slots.at(counter));
        }
        test(&entries)
    }

    fn produce(entries: &Entries<'_>, first: u32, qpns: &[u32]) {
        for (counter, &qpn) in (first..).zip(qpns) {
            let owner = matches!(entries.ownership, Ownership::Alternating) && counter / 8 % 2 == 1;
            let entry = Cqe::zeroed().with_qpn(qpn).with_owner(owner);
            entries.slots.at(counter).write(0, &entry);
        }
    }

    fn holds(entries: &Entries<'_>, first: u32, qpns: &[u32]) -> bool {
        let found = (first..first + 8).map_while(|counter| entries.get(counter));
        found
            .map(|entry| entry.brief.qpn())
            .eq(qpns.iter().copied())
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
