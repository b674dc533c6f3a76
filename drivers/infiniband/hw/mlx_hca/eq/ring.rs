// SPDX-License-Identifier: GPL-2.0

//! The ring of an event queue.

use kernel::{prelude::*, sync::atomic::Atomic};
use rdma::platform::{
    inline::{dma_rmb, wmb, Access},
    DmaView, Layout,
};

use super::event::Eqe;

/// Entries that a queue has beyond those that can be pending. The card is told of progress at
/// least this often, or it would take the queue for full.
pub(super) const SPARE_ENTRIES: u32 = 128;

const OWNER_WORD: usize = Eqe::SIZE - 4;
const OWNER_BIT: u32 = 0x80;

/// How the owner bit of an entry tells that the card has written it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ownership {
    /// The card clears the bit, and the driver sets it again.
    HandedBack,
    /// The card writes zero on the first lap, one on the second, and so on.
    Alternating,
}

/// The consumer's state. Only the queue's interrupt handler advances it.
pub(super) struct Ring {
    entries: u32,
    ownership: Ownership,
    consumed: Atomic<u32>,
}

impl Ring {
    /// Gives every entry to the card. `memory` finds an entry by its index.
    pub(super) fn new<'a>(
        entries: u32,
        ownership: Ownership,
        memory: impl Fn(u32) -> DmaView<'a>,
    ) -> Self {
        for index in 0..entries {
            memory(index).write32(OWNER_WORD, OWNER_BIT);
        }
        Self {
            entries,
            ownership,
            consumed: Atomic::new(0),
        }
    }

    /// Handles new entries, at most a lap of them whatever the card does. Returns whether it found
    /// any. `report` gets the consumer index, and whether to arm the queue.
    #[inline(always)]
    pub(super) fn drain<'a>(
        &self,
        memory: impl Fn(u32) -> DmaView<'a>,
        mut handle: impl FnMut(&Eqe),
        mut report: impl FnMut(u32, bool),
    ) -> bool {
        let is_handed_back = self.ownership == Ownership::HandedBack;
        let mut report = |consumed, arm| {
            if is_handed_back {
                // Orders the owner bits that were handed back before the consumer index, which lets
                // the card write those entries again.
                wmb();
            }
            report(consumed, arm);
        };
        let first = self.consumed.read_once();
        let mut consumed = first;
        let entries = self.entries;
        while consumed.wrapping_sub(first) < entries {
            let entry = memory(consumed & entries.wrapping_sub(1));
            let bit_when_new = !is_handed_back && consumed & entries != 0;
            if (entry.read32(OWNER_WORD) & OWNER_BIT != 0) != bit_when_new {
                break;
            }
            // Orders the read of the owner bit, which the card writes last, before the reads of the
            // rest of the entry.
            dma_rmb();
            handle(&entry.read(0));
            if is_handed_back {
                entry.write32(OWNER_WORD, OWNER_BIT);
            }
            consumed = consumed.wrapping_add(1);
            if consumed.wrapping_sub(first) % SPARE_ENTRIES == 0 {
                report(consumed, false);
            }
        }
        self.consumed.write_once(consumed);
        report(consumed, true);
        consumed != first
    }
}

#[kunit_tests(mlx_hca_event_ring)]
mod tests {
    use super::*;

    const ENTRIES: u32 = 256;

    fn memory() -> Result<KVec<u64>> {
        Ok(KVec::from_elem(
            0,
            ENTRIES as usize * Eqe::SIZE / 8,
            GFP_KERNEL,
        )?)
    }

    fn entries<'a>(view: DmaView<'a>) -> impl Fn(u32) -> DmaView<'a> {
        move |index| view.at(index as usize * Eqe::SIZE)
    }

    /// Writes event number `index`, as the card does.
    fn produce(view: DmaView<'_>, ownership: Ownership, index: u32) {
        let entry = entries(view)(index % ENTRIES);
        let is_odd_lap = ownership == Ownership::Alternating && index & ENTRIES != 0;
        entry.write(0, &Eqe::zeroed().with_object(index));
        entry.write32(OWNER_WORD, if is_odd_lap { OWNER_BIT } else { 0 });
    }

    #[test]
    fn events_come_once_and_in_order_across_laps() -> Result {
        for ownership in [Ownership::HandedBack, Ownership::Alternating] {
            let mut memory = memory()?;
            let view = DmaView::over(&mut memory);
            let ring = Ring::new(ENTRIES, ownership, entries(view));
            // This is an even lap, and the index wraps during the test.
            let mut next = 0u32.wrapping_sub(2 * ENTRIES);
            ring.consumed.write_once(next);
            for batch in [0, 1, 200, 0, 256, 100, 200] {
                (0..batch).for_each(|i| produce(view, ownership, next.wrapping_add(i)));
                let end = next.wrapping_add(batch);
                let mut is_ordered = true;
                let handle = |event: &Eqe| {
                    is_ordered &= event.object() == next & 0xff_ffff;
                    next = next.wrapping_add(1);
                };
                let found = ring.drain(entries(view), handle, |_, _| {});
                assert_eq!((found, is_ordered, next), (batch > 0, true, end));
            }
        }
        Ok(())
    }

    #[test]
    fn entries_go_back_before_each_report() -> Result {
        let mut memory = memory()?;
        let view = DmaView::over(&mut memory);
        let ring = Ring::new(ENTRIES, Ownership::HandedBack, entries(view));
        (0..130).for_each(|index| produce(view, Ownership::HandedBack, index));
        let mut reports = KVec::with_capacity(3, GFP_KERNEL)?;
        let report = |consumed: u32, arm| {
            let last = view.read32((consumed as usize - 1) * Eqe::SIZE + OWNER_WORD);
            let _ = reports.push_within_capacity((consumed, arm, last));
        };
        ring.drain(entries(view), |_| {}, report);
        assert!(reports[..] == [(128, false, OWNER_BIT), (130, true, OWNER_BIT)]);
        Ok(())
    }

    #[test]
    fn an_endless_card_gets_one_lap() -> Result {
        let mut memory = memory()?;
        let view = DmaView::over(&mut memory);
        let ring = Ring::new(ENTRIES, Ownership::Alternating, entries(view));
        let mut handled = 0;
        produce(view, Ownership::Alternating, 0);
        let handle = |_: &Eqe| {
            handled += 1;
            produce(view, Ownership::Alternating, handled);
        };
        ring.drain(entries(view), handle, |_, _| {});
        assert_eq!(handled, ENTRIES);
        Ok(())
    }
}
