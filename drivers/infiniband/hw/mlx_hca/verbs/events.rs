// SPDX-License-Identifier: GPL-2.0

//! Finds the object that an event is about.

use kernel::{prelude::*, sync::Arc};
use rdma::{
    new_table,
    platform::Table,
    verbs::{CqHandle, QpEvent, QpHandle, SrqEvent, SrqHandle},
};

use super::{cq::CqRing, xrcd::TARGET_MARK};
use crate::{eq::EventSink, limits::Limits};

/// The objects of one kind, by number.
pub(super) struct Listeners<T> {
    table: Table<(u32, T)>,
    /// The bits of a number that are its index.
    mask: u32,
}

impl<T: Unpin> Listeners<T> {
    /// `count` is a power of two.
    fn new(count: u32) -> Result<Arc<Self>> {
        let table = new_table!(count as usize)?;
        let mask = count - 1;
        Ok(Arc::new(Self { table, mask }, GFP_KERNEL)?)
    }

    /// Gives the events for `number` to `listener`, until the result is dropped.
    pub(super) fn add(this: &Arc<Self>, number: u32, listener: T) -> Result<Listening<T>> {
        let index = (number & this.mask) as usize;
        this.table.insert(index, (number, listener))?;
        Ok(Listening {
            listeners: this.clone(),
            index,
        })
    }

    /// Calls `report`, unless the object is gone or its index has passed to another number.
    #[inline]
    fn tell(&self, number: u32, report: impl FnOnce(&T)) {
        self.table.with((number & self.mask) as usize, |entry| {
            if entry.0 == number {
                report(&entry.1);
            }
        });
    }
}

/// Once this is dropped, no event is being or will be reported to its listener.
pub(super) struct Listening<T: Unpin> {
    listeners: Arc<Listeners<T>>,
    index: usize,
}

impl<T: Unpin> Drop for Listening<T> {
    fn drop(&mut self) {
        self.listeners.table.remove(self.index);
    }
}

pub(super) struct CqListener {
    pub(super) handle: CqHandle,
    /// A program's library counts the events itself.
    pub(super) ring: Option<Arc<CqRing>>,
}

/// All the objects of one card that have events.
pub(super) struct Events {
    pub(super) cqs: Arc<Listeners<CqListener>>,
    pub(super) qps: Arc<Listeners<QpHandle>>,
    pub(super) srqs: Arc<Listeners<SrqHandle>>,
}

impl Events {
    pub(super) fn new(limits: &Limits) -> Result<Arc<Self>> {
        let events = Self {
            cqs: Listeners::new(limits.cqs.end)?,
            qps: Listeners::new(limits.qps.end)?,
            srqs: Listeners::new(limits.srqs.end)?,
        };
        Ok(Arc::new(events, GFP_KERNEL)?)
    }
}

impl EventSink for Events {
    fn completion(&self, cqn: u32) {
        self.cqs.tell(cqn, |cq| {
            if let Some(ring) = &cq.ring {
                ring.count_event();
            }
            cq.handle.completion();
        });
    }

    fn flush(&self) {
        self.cqs.table.for_each(|(_, cq)| {
            if cq.ring.as_ref().is_some_and(|ring| ring.is_awaited()) {
                cq.handle.completion();
            }
        });
    }

    fn cq_error(&self, cqn: u32) {
        self.cqs.tell(cqn, |cq| cq.handle.error());
    }

    fn qp_event(&self, qpn: u32, event: QpEvent) {
        self.qps.tell(qpn & !TARGET_MARK, |qp| qp.report(event));
    }

    fn srq_event(&self, srqn: u32, event: SrqEvent) {
        self.srqs.tell(srqn, |srq| srq.report(event));
    }
}

#[kunit_tests(mlx_hca_listeners)]
mod tests {
    use super::*;

    #[test]
    fn only_the_present_owner_of_an_index_hears() -> Result {
        let listeners = Listeners::new(256)?;
        let heard = |number| {
            let mut heard = None;
            listeners.tell(number, |&name| heard = Some(name));
            heard
        };
        let listening = Listeners::add(&listeners, 0x305, 'a')?;
        assert_eq!(heard(0x305), Some('a'));
        assert_eq!(heard(0x205), None);
        assert_eq!(heard(u32::MAX), None);
        drop(listening);
        assert_eq!(heard(0x305), None);
        Ok(())
    }
}
