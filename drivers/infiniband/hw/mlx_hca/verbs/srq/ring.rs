// SPDX-License-Identifier: GPL-2.0

//! The kernel's shared receive queues.
//!
//! Requests complete in any order, so the slots form a linked list, which the card follows. It
//! runs through the posted slots and on through the free ones, and always has a free one last.

use kernel::{prelude::*, sync::Arc};
use rdma::{
    new_irq_lock,
    platform::{DmaPages, IrqLock},
    verbs::ReceiveRequests,
};

use crate::verbs::{
    wqe::{self, SEGMENT, SRQ_HEADER},
    CqeFormat, DataPath, Formats, RecordKind, Records, Shape, Slots, Verbs,
};

#[derive(Clone, Copy)]
enum Slot {
    Free { next: Option<u32> },
    Posted { id: u64 },
}

/// The driver's own copy of the list, which the card cannot spoil.
struct List {
    slots: KVVec<Slot>,
    first_free: u32,
    last_free: u32,
    /// Counts the requests posted.
    posted: u32,
}

impl List {
    fn new(entries: u32) -> Result<Self> {
        let mut slots = KVVec::with_capacity(entries as usize, GFP_KERNEL)?;
        for next in 1..=entries {
            let next = (next < entries).then_some(next);
            slots.push(Slot::Free { next }, GFP_KERNEL)?;
        }
        Ok(Self {
            slots,
            first_free: 0,
            last_free: entries - 1,
            posted: 0,
        })
    }

    /// Posts `id` in the first free slot, if `write` can fill that.
    #[inline(always)]
    fn post(&mut self, id: u64, write: impl FnOnce(u32) -> Result) -> Result {
        let slot = self.slots.get_mut(self.first_free as usize).ok_or(ENOMEM)?;
        let Slot::Free { next: Some(next) } = *slot else {
            return Err(ENOMEM);
        };
        write(self.first_free)?;
        *slot = Slot::Posted { id };
        self.first_free = next;
        self.posted = self.posted.wrapping_add(1);
        Ok(())
    }

    /// Frees `slot` if it is posted. Returns its identifier, and the slot that it now follows.
    #[inline]
    fn complete(&mut self, slot: u32) -> Option<(u64, u32)> {
        let entry = self.slots.get_mut(slot as usize)?;
        let Slot::Posted { id } = *entry else {
            return None;
        };
        *entry = Slot::Free { next: None };
        let previous = core::mem::replace(&mut self.last_free, slot);
        *self.slots.get_mut(previous as usize)? = Slot::Free { next: Some(slot) };
        Some((id, previous))
    }
}

/// A shared receive queue of the kernel.
#[pin_data]
pub(crate) struct SrqRing {
    #[pin]
    list: IrqLock<List>,
    slots: Slots<(), { (SRQ_HEADER + SEGMENT) as usize }>,
    pub(super) pages: Arc<DmaPages>,
    pub(super) records: Records,
}

impl SrqRing {
    pub(super) fn new<C: DataPath>(
        verbs: &Verbs<C>,
        number: u32,
        shape: Shape,
    ) -> Result<Arc<Self>> {
        let list = List::new(shape.entries)?;
        let pages = DmaPages::new(verbs.hca.function(), shape.size())?;
        let pages = Arc::new(pages, GFP_KERNEL)?;
        let slots = Slots::new(Some(&pages), shape, || ())?;
        wqe::terminate_all(&slots, SRQ_HEADER);
        for next in 1..shape.entries {
            C::link(*slots.at(next - 1), next, &shape);
        }
        let ring = try_pin_init!(Self {
            list <- new_irq_lock!(list),
            slots,
            pages,
            records: verbs.records(number, RecordKind::SharedReceive, None)?,
        });
        Arc::pin_init(ring, GFP_KERNEL)
    }

    #[inline(always)]
    pub(super) fn post(&self, requests: &mut ReceiveRequests<'_>) -> Result {
        let slots = &self.slots;
        self.list.with(
            #[inline(always)]
            |list| {
                let result = requests.try_each(
                    #[inline(always)]
                    |request| {
                        list.post(
                            request.id,
                            #[inline(always)]
                            |slot| {
                                wqe::scatter(
                                    slots.at(slot),
                                    SRQ_HEADER,
                                    slots.shape.segments,
                                    request.segments,
                                )
                            },
                        )
                    },
                );
                self.records.count_receives(list.posted);
                result
            },
        )
    }

    /// Frees the slot that `entry` is for, if it was posted. Returns its identifier, and its
    /// room, counted as far as `length`.
    #[inline(always)]
    pub(crate) fn complete<C: Formats>(&self, entry: &C::Cqe, length: u32) -> Option<(u64, u32)> {
        let shape = &self.slots.shape;
        let slot = entry.counter(shape) & self.slots.mask();
        self.list.with(move |list| {
            let (id, previous) = list.complete(slot)?;
            C::link(*self.slots.at(previous), slot, shape);
            Some((id, wqe::room(self.slots.at(slot), SRQ_HEADER, length)))
        })
    }
}

#[kunit_tests(mlx_hca_srq)]
mod tests {
    use super::*;

    fn post(list: &mut List, id: u64) -> Result<u32> {
        let slot = list.first_free;
        list.post(id, |_| Ok(())).map(|()| slot)
    }

    #[test]
    fn slots_return_in_any_order_and_one_stays_free() -> Result {
        let mut list = List::new(4)?;
        assert!((10..13)
            .map(|id| post(&mut list, id))
            .eq([Ok(0), Ok(1), Ok(2)]));
        assert_eq!(post(&mut list, 13), Err(ENOMEM));
        assert_eq!(list.complete(2), Some((12, 3)));
        assert_eq!(list.complete(0), Some((10, 2)));
        assert!((13..16)
            .map(|id| post(&mut list, id))
            .eq([Ok(3), Ok(2), Err(ENOMEM)]));
        assert_eq!(list.posted, 5);
        Ok(())
    }

    #[test]
    fn only_posted_slots_complete() -> Result {
        let mut list = List::new(4)?;
        assert_eq!(list.post(10, |_| Err(EINVAL)), Err(EINVAL));
        assert_eq!(list.complete(0), None);
        post(&mut list, 11)?;
        assert_eq!(list.complete(4), None);
        assert_eq!(list.complete(0), Some((11, 3)));
        assert_eq!(list.complete(0), None);
        Ok(())
    }
}
