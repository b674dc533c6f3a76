// SPDX-License-Identifier: GPL-2.0

//! The requests that a send or receive queue has outstanding.
//!
//! Posting and polling each hold one end, under their own lock, and never take the other's.

use kernel::{
    prelude::*,
    sync::{atomic::Atomic, Arc},
};
use rdma::platform::{
    inline::{rarely, Access},
    DmaSlot, DmaSlots,
};

use super::{slots::WorkSlots, wqe, CqeFormat};

/// Each counter is written at one end only, except by a reset.
pub(super) struct Ledger<const MIN: usize> {
    pub(super) slots: WorkSlots<MIN>,
    posted: Atomic<u32>,
    completed: Atomic<u32>,
}

/// The end that requests are posted at.
pub(super) struct Producer<const MIN: usize> {
    ledger: Arc<Ledger<MIN>>,
    /// The queue is known to have room until the count of posted requests gets here.
    limit: u32,
}

/// One call's use of a [`Producer`].
pub(super) struct Posting<'a, const MIN: usize> {
    ledger: &'a Ledger<MIN>,
    slots: DmaSlots<'a, Atomic<u64>, MIN>,
    limit: &'a mut u32,
    head: u32,
}

/// The end that requests complete at. Calls of its methods do not overlap.
pub(super) struct Consumer<const MIN: usize>(Arc<Ledger<MIN>>);

/// The requests of a queue that must each get a completion, whatever the card reports.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Awaits {
    All,
    Signaled,
}

/// Returns both ends of an empty queue.
pub(super) fn new<const MIN: usize>(
    slots: WorkSlots<MIN>,
) -> Result<(Producer<MIN>, Consumer<MIN>)> {
    let limit = slots.shape.requests;
    let ledger = Ledger {
        slots,
        posted: Atomic::new(0),
        completed: Atomic::new(0),
    };
    let ledger = Arc::new(ledger, GFP_KERNEL)?;
    let consumer = Consumer(ledger.clone());
    Ok((Producer { ledger, limit }, consumer))
}

impl<const MIN: usize> Producer<MIN> {
    #[inline(always)]
    pub(super) fn begin(&mut self) -> Posting<'_, MIN> {
        Posting {
            ledger: &self.ledger,
            slots: self.ledger.slots.slots(),
            limit: &mut self.limit,
            head: self.ledger.posted.read_once(),
        }
    }

    /// The queue, for work that is too long to do under a lock.
    pub(super) fn share(&self) -> Arc<Ledger<MIN>> {
        self.ledger.clone()
    }

    /// Follows a reset of the consumer.
    pub(super) fn reset(&mut self) {
        self.limit = self.ledger.slots.shape.requests;
    }
}

impl<'a, const MIN: usize> Posting<'a, MIN> {
    #[inline(always)]
    pub(super) fn slots(&self) -> &'a WorkSlots<MIN> {
        &self.ledger.slots
    }

    /// The counter of the next request.
    #[inline(always)]
    pub(super) fn head(&self) -> u32 {
        self.head
    }

    /// Returns the slot for the request `id`, or fails with `ENOMEM` if the queue is full.
    #[inline(always)]
    pub(super) fn reserve(&mut self, id: u64) -> Result<DmaSlot<'a>> {
        if self.head == *self.limit {
            rarely();
            // Pairs with the release in `retire`: the identifier has been read before its slot
            // is reused.
            let completed = self.ledger.completed.read_acquire();
            *self.limit = completed.wrapping_add(self.slots().shape.requests);
            if self.head == *self.limit {
                return Err(ENOMEM);
            }
        }
        let (wqe, note) = self.slots.get(self.head);
        note.write_once(id);
        Ok(wqe)
    }

    /// Moves on from the reserved slot.
    #[inline(always)]
    pub(super) fn push(&mut self) {
        self.head = self.head.wrapping_add(1);
    }

    /// Lets the pushed requests complete. The card must not be able to complete them before this.
    #[inline(always)]
    pub(super) fn commit(&self) {
        self.ledger.posted.write_release(self.head);
    }
}

impl<const MIN: usize> Consumer<MIN> {
    /// Whether any request is outstanding.
    pub(super) fn is_busy(&self) -> bool {
        self.0.posted.read_once() != self.0.completed.read_once()
    }

    /// The slot of the request that `entry` is for.
    #[inline(always)]
    pub(super) fn named_by(&self, entry: &impl CqeFormat) -> u32 {
        entry.counter(&self.0.slots.shape)
    }

    /// The counter of the oldest request, and how many lie before `slot`, if that is outstanding.
    #[inline(always)]
    fn locate(&self, slot: Option<u32>) -> Option<(u32, u32)> {
        let ledger = &*self.0;
        let tail = ledger.completed.read_once();
        let skipped = slot.map_or(0, |slot| slot.wrapping_sub(tail) & ledger.slots.mask());
        // Pairs with the release in `commit`: a request that is counted has its identifier.
        (skipped < ledger.posted.read_acquire().wrapping_sub(tail)).then_some((tail, skipped))
    }

    /// The first of `count` requests from `tail` whose consumer `awaits` its completion.
    #[inline(always)]
    fn first_awaited(&self, tail: u32, count: u32, awaits: Awaits) -> Option<u32> {
        let slots = self.0.slots.slots();
        let mut counters = (0..count).map(|offset| tail.wrapping_add(offset));
        counters.find(|&counter| awaits == Awaits::All || wqe::is_signaled(slots.get(counter).0))
    }

    /// Retires the request `counter` and all before it, once `inspect` has seen its WQE.
    #[inline(always)]
    fn retire<R>(&self, counter: u32, inspect: impl FnOnce(DmaSlot<'_>) -> R) -> (u64, R) {
        let (wqe, note) = self.0.slots.slots().get(counter);
        let found = (note.read_once(), inspect(wqe));
        self.0.completed.write_release(counter.wrapping_add(1));
        found
    }

    /// Retires the request in `slot` and all before it, or else just the oldest.
    ///
    /// Returns its identifier and what `inspect` finds in its WQE. It does nothing if no such
    /// request is outstanding, or if one before it has yet to be [`overtaken`](Self::overtaken).
    #[inline(always)]
    pub(super) fn complete<R>(
        &self,
        slot: Option<u32>,
        awaits: Awaits,
        inspect: impl FnOnce(DmaSlot<'_>) -> R,
    ) -> Option<(u64, R)> {
        let (tail, skipped) = self.locate(slot)?;
        if skipped != 0 && self.first_awaited(tail, skipped, awaits).is_some() {
            return None;
        }
        Some(self.retire(tail.wrapping_add(skipped), inspect))
    }

    /// Retires an awaited request from before the one in `slot`. The card has lost its completion.
    pub(super) fn overtaken(&self, slot: u32, awaits: Awaits) -> Option<u64> {
        let (tail, skipped) = self.locate(Some(slot))?;
        let counter = self.first_awaited(tail, skipped, awaits)?;
        Some(self.retire(counter, |_| ()).0)
    }

    /// Retires the oldest request.
    #[inline(always)]
    pub(super) fn oldest(&self) -> Option<u64> {
        Some(self.complete(None, Awaits::All, |_| ())?.0)
    }

    /// Forgets every request, and starts again from the first slot. Nothing may be posting.
    pub(super) fn reset(&self) {
        // Both change under the CQ's lock, or a poll would find old requests outstanding.
        self.0.posted.write_release(0);
        self.0.completed.write_release(0);
    }
}

#[kunit_tests(mlx_hca_ledger)]
mod tests {
    use super::*;
    use crate::verbs::Shape;

    fn queue(requests: u32) -> Result<(Producer<64>, Consumer<64>)> {
        new(WorkSlots::empty(None, Shape::with_spare(requests, 64))?)
    }

    fn post(producer: &mut Producer<64>, mut ids: core::ops::Range<u64>) -> Result {
        let mut posting = producer.begin();
        let result = ids.try_for_each(|id| posting.reserve(id).map(|_| posting.push()));
        posting.commit();
        result
    }

    fn complete(consumer: &Consumer<64>, slot: u32) -> Option<u64> {
        Some(consumer.complete(Some(slot), Awaits::Signaled, |_| ())?.0)
    }

    #[test]
    fn no_signaled_request_is_passed_over() -> Result {
        let (mut producer, consumer) = queue(7)?;
        post(&mut producer, 100..105)?;
        consumer.0.slots.at(1).write32(8, 0b1100);
        assert_eq!(complete(&consumer, 3), None);
        assert_eq!(consumer.overtaken(3, Awaits::Signaled), Some(101));
        assert_eq!(consumer.overtaken(3, Awaits::Signaled), None);
        assert_eq!(complete(&consumer, 3), Some(103));
        Ok(())
    }

    #[test]
    fn a_completion_makes_room_for_all_before_it() -> Result {
        let (mut producer, consumer) = queue(7)?;
        assert_eq!(post(&mut producer, 100..108), Err(ENOMEM));
        assert_eq!(complete(&consumer, 2), Some(102));
        assert_eq!(post(&mut producer, 107..111), Err(ENOMEM));
        assert_eq!(consumer.oldest(), Some(103));
        assert_eq!(complete(&consumer, 1), Some(109));
        assert!(!consumer.is_busy());
        Ok(())
    }

    #[test]
    fn only_outstanding_requests_complete() -> Result {
        let (mut producer, consumer) = queue(7)?;
        assert_eq!(consumer.oldest(), None);
        post(&mut producer, 100..102)?;
        assert_eq!(complete(&consumer, 2), None);
        assert_eq!(complete(&consumer, u32::MAX), None);
        assert_eq!(complete(&consumer, 1), Some(101));
        assert_eq!(complete(&consumer, 1), None);
        Ok(())
    }

    #[test]
    fn a_reset_leaves_nothing_to_flush() -> Result {
        let (mut producer, consumer) = queue(7)?;
        post(&mut producer, 100..103)?;
        consumer.reset();
        assert!(!consumer.is_busy());
        assert_eq!(consumer.oldest(), None);
        Ok(())
    }

    #[test]
    fn counters_wrap() -> Result {
        let (mut producer, consumer) = queue(3)?;
        producer.limit = u32::MAX - 1;
        consumer.0.posted.write_once(producer.limit);
        consumer.0.completed.write_once(producer.limit);
        assert_eq!(post(&mut producer, 100..104), Err(ENOMEM));
        assert_eq!(complete(&consumer, 0), Some(102));
        assert_eq!(producer.begin().head(), 1);
        Ok(())
    }
}
