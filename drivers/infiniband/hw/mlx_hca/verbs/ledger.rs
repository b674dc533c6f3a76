// SPDX-License-Identifier: GPL-2.0

//! The requests that a send or receive queue has outstanding.
//!
//! Posting and polling each hold one end, under their own lock, and never take the other's.

use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Relaxed, Release},
        Arc,
    },
};

use super::Shape;

struct Ledger {
    /// The consumer's identifier for the request in each slot.
    ids: KVVec<Atomic<u64>>,
    posted: Atomic<u32>,
    completed: Atomic<u32>,
}

impl Ledger {
    #[inline]
    fn id(&self, counter: u32) -> Option<&Atomic<u64>> {
        self.ids
            .get(counter as usize & self.ids.len().wrapping_sub(1))
    }
}

/// The end that requests are posted at.
pub(super) struct Producer {
    ledger: Arc<Ledger>,
    head: u32,
    /// The queue is known to have room until `head` gets here.
    limit: u32,
    capacity: u32,
}

/// The end that requests complete at.
pub(super) struct Consumer {
    ledger: Arc<Ledger>,
    tail: u32,
    shape: Shape,
}

/// Returns both ends of an empty queue.
pub(super) fn new(shape: &Shape) -> Result<(Producer, Consumer)> {
    let mut ids = KVVec::with_capacity(shape.entries as usize, GFP_KERNEL)?;
    for _ in 0..shape.entries {
        ids.push(Atomic::new(0), GFP_KERNEL)?;
    }
    let ledger = Ledger {
        ids,
        posted: Atomic::new(0),
        completed: Atomic::new(0),
    };
    let ledger = Arc::new(ledger, GFP_KERNEL)?;
    let producer = Producer {
        ledger: ledger.clone(),
        head: 0,
        limit: shape.requests,
        capacity: shape.requests,
    };
    let consumer = Consumer {
        ledger,
        tail: 0,
        shape: *shape,
    };
    Ok((producer, consumer))
}

impl Producer {
    /// The counter of the next request.
    #[inline]
    pub(super) fn head(&self) -> u32 {
        self.head
    }

    /// Returns [`Self::head`], or fails with `ENOMEM` if the queue is full.
    #[inline]
    pub(super) fn reserve(&mut self) -> Result<u32> {
        if self.head == self.limit {
            // Pairs with the release in `complete`: the identifier has been read before its slot
            // is reused.
            let completed = self.ledger.completed.load(Acquire);
            self.limit = completed.wrapping_add(self.capacity);
            if self.head == self.limit {
                return Err(ENOMEM);
            }
        }
        Ok(self.head)
    }

    /// Fills the reserved slot. The card must not be able to complete the request before this.
    #[inline]
    pub(super) fn push(&mut self, id: u64) {
        if let Some(slot) = self.ledger.id(self.head) {
            slot.store(id, Relaxed);
        }
        self.head = self.head.wrapping_add(1);
        self.ledger.posted.store(self.head, Release);
    }

    /// Starts again from the first slot, as the consumer does too.
    pub(super) fn reset(&mut self) {
        (self.head, self.limit) = (0, self.capacity);
        self.ledger.posted.store(0, Release);
    }
}

impl Consumer {
    /// The queue's ring.
    #[inline]
    pub(super) fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Whether any request is outstanding.
    pub(super) fn is_busy(&self) -> bool {
        self.ledger.posted.load(Relaxed) != self.tail
    }

    /// Retires the request in `slot` and all before it, or else just the oldest.
    ///
    /// Returns its identifier, unless no such request is outstanding.
    #[inline]
    pub(super) fn complete(&mut self, slot: Option<u32>) -> Option<u64> {
        let skipped = slot.map_or(0, |slot| self.shape.slot(slot.wrapping_sub(self.tail)));
        // Pairs with the release in `push`: a request that is counted has its identifier.
        if skipped >= self.ledger.posted.load(Acquire).wrapping_sub(self.tail) {
            return None;
        }
        let counter = self.tail.wrapping_add(skipped);
        let id = self.ledger.id(counter)?.load(Relaxed);
        self.tail = counter.wrapping_add(1);
        self.ledger.completed.store(self.tail, Release);
        Some(id)
    }

    /// Starts again from the first slot, as the producer does too.
    pub(super) fn reset(&mut self) {
        self.tail = 0;
        self.ledger.completed.store(0, Release);
    }
}

#[kunit_tests(mlx_hca_ledger)]
mod tests {
    use super::*;

    fn post(producer: &mut Producer, mut ids: core::ops::Range<u64>) -> Result {
        ids.try_for_each(|id| producer.reserve().map(|_| producer.push(id)))
    }

    #[test]
    fn a_completion_makes_room_for_all_before_it() -> Result {
        let (mut producer, mut consumer) = new(&Shape::with_spare(7, 64))?;
        post(&mut producer, 100..107)?;
        assert_eq!(producer.reserve(), Err(ENOMEM));
        assert_eq!(consumer.complete(Some(2)), Some(102));
        post(&mut producer, 107..110)?;
        assert_eq!(producer.reserve(), Err(ENOMEM));
        assert_eq!(consumer.complete(None), Some(103));
        assert_eq!(consumer.complete(Some(1)), Some(109));
        Ok(())
    }

    #[test]
    fn only_outstanding_requests_complete() -> Result {
        let (mut producer, mut consumer) = new(&Shape::with_spare(7, 64))?;
        assert_eq!(consumer.complete(None), None);
        post(&mut producer, 100..102)?;
        assert_eq!(consumer.complete(Some(2)), None);
        assert_eq!(consumer.complete(Some(u32::MAX)), None);
        assert_eq!(consumer.complete(Some(1)), Some(101));
        assert_eq!(consumer.complete(Some(1)), None);
        Ok(())
    }

    #[test]
    fn counters_wrap() -> Result {
        let (mut producer, mut consumer) = new(&Shape::with_spare(3, 64))?;
        let start = u32::MAX - 1;
        (producer.head, producer.limit, consumer.tail) = (start, start, start);
        consumer.ledger.completed.store(start, Relaxed);
        post(&mut producer, 100..103)?;
        assert_eq!(producer.reserve(), Err(ENOMEM));
        assert_eq!(consumer.complete(Some(0)), Some(102));
        assert_eq!(producer.reserve(), Ok(1));
        Ok(())
    }
}
