// SPDX-License-Identifier: GPL-2.0

//! Finding the object that a hint, an event or a completion is about.

use core::ops::Range;

use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
};
use rdma::{
    new_table,
    platform::{Ranges, Table},
    verbs::{CqHandle, DeviceEvents},
};

use super::{cq::Signal, listener::Doorway, qp::QueuePair};
use crate::{
    card::QUEUE_NUMBERS,
    firmware::{message::Kind, Cause, Event, Firmware},
};

/// The host numbers the QPs. Consumers give 0 and 1 a meaning of their own.
pub(super) const QP_NUMBERS: Range<usize> = 2..1 << 14;

/// What a context that is not a QP's stands for.
pub(super) enum Owner {
    Cq(CqHandle),
    Listener(Doorway),
}

/// The objects of one card.
#[pin_data]
pub(crate) struct Objects {
    pub(crate) firmware: Arc<Firmware>,
    pub(super) events: DeviceEvents,
    /// By QP number.
    pub(super) qps: Table<Arc<QueuePair>>,
    #[pin]
    pub(super) qp_numbers: Ranges,
    /// By the firmware's queue number.
    pub(super) cqs: Table<Arc<Signal>>,
    /// By context.
    #[pin]
    owners: Mutex<RBTree<u64, Owner>>,
    contexts: Atomic<u64>,
    removing: Atomic<bool>,
    failure_reported: Atomic<bool>,
}

/// Keeps an [`Owner`] under a context.
pub(super) struct Claim {
    context: u64,
    objects: Arc<Objects>,
}

impl Claim {
    pub(super) fn new(objects: &Arc<Objects>, owner: Owner) -> Result<Self> {
        let context = objects.new_context(0);
        objects
            .owners
            .lock()
            .try_create_and_insert(context, owner, GFP_KERNEL)?;
        Ok(Self {
            context,
            objects: objects.clone(),
        })
    }

    pub(super) fn context(&self) -> u64 {
        self.context
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.objects.owners.lock().remove(&self.context);
    }
}

/// The number of the QP that `context` would belong to.
pub(super) fn qp_number(context: u64) -> usize {
    (context % QP_NUMBERS.end as u64) as usize
}

impl Objects {
    pub(crate) fn new(firmware: &Arc<Firmware>) -> Result<Arc<Self>> {
        let objects = try_pin_init!(Self {
            firmware: firmware.clone(),
            events: DeviceEvents::new()?,
            qps: new_table!(QP_NUMBERS.end)?,
            qp_numbers <- Ranges::new(),
            cqs: new_table!(QUEUE_NUMBERS)?,
            owners <- new_mutex!(RBTree::new()),
            contexts: Atomic::new(1),
            removing: Atomic::new(false),
            failure_reported: Atomic::new(false),
        });
        Arc::pin_init(objects, GFP_KERNEL)
    }

    /// Returns a context that was never used, and whose [`qp_number`] is `number`.
    pub(super) fn new_context(&self, number: usize) -> u64 {
        let serial = self.contexts.fetch_add(1, Relaxed);
        serial.wrapping_mul(QP_NUMBERS.end as u64) | number as u64
    }

    /// Whether anyone could be waiting for the card. Every QP has a CQ.
    pub(crate) fn is_in_use(&self) -> bool {
        !self.owners.lock().is_empty()
    }

    pub(super) fn is_being_removed(&self) -> bool {
        self.removing.load(Relaxed)
    }

    /// Tells a CQ's consumer of a completion, if it has asked. It does not sleep.
    pub(crate) fn signal_cq(&self, queue: u32) {
        // The slot's lock keeps the calls for one CQ apart.
        self.cqs.with(queue as usize, |signal| signal.fire());
    }

    fn qp(&self, number: usize) -> Option<Arc<QueuePair>> {
        self.qps.with(number, Arc::clone)
    }

    fn all_qps(&self) -> impl Iterator<Item = Arc<QueuePair>> + '_ {
        QP_NUMBERS.filter_map(|number| self.qp(number))
    }

    /// Acts on an event, unless its object has gone. Returns false if it has no known meaning.
    pub(crate) fn dispatch(&self, event: &Event) -> bool {
        match (event.resource(), event.cause()) {
            (Event::LISTENER, Cause::ConnectionRequest) => self.connection_request(event),
            (_, Cause::Unknown | Cause::ConnectionRequest) => return false,
            (Event::QP, _) => {
                if let Some(qp) = self.qp(qp_number(event.context())) {
                    qp.handle_event(event);
                }
            }
            (Event::CQ, _) => {
                if let Some(Owner::Cq(cq)) = self.owners.lock().get(&event.context()) {
                    cq.error();
                }
            }
            _ => return false,
        }
        true
    }

    fn connection_request(&self, event: &Event) {
        let reported = match self.owners.lock().get(&event.context()) {
            Some(Owner::Listener(doorway)) => doorway.report(event),
            _ => Err(ENOENT),
        };
        if reported.is_err() {
            // It fails if the request went with its listener.
            let _ = self
                .firmware
                .release(Kind::ConnectionRequest, event.request());
        }
    }

    /// Ends the connections that have been opening or closing for too long.
    pub(crate) fn end_overdue_connections(&self) {
        self.all_qps().for_each(|qp| qp.end_if_overdue());
    }

    /// Tells every consumer that the card has been abandoned.
    pub(crate) fn report_failure(&self) {
        if !self.failure_reported.xchg(true, Relaxed) {
            self.events.fatal();
            self.all_qps().for_each(|qp| qp.fail());
        }
    }

    /// Ends the attempts to connect, which removing the device would wait for, and allows no more.
    pub(crate) fn prepare_removal(&self) {
        // A QP reads this under the lock that is taken below.
        self.removing.store(true, Relaxed);
        self.all_qps().for_each(|qp| qp.cancel_attempt());
    }
}
