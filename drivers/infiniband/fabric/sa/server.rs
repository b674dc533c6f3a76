// SPDX-License-Identifier: GPL-2.0

//! Where each request is served.
//!
//! A path between two ports takes less to find than to queue, and is answered as it arrives.
//! Other requests wait in one of two bounded queues, so that a long table delays no join, and
//! neither delays the port's other MADs. A request that finds its queue full is dropped, which
//! makes its sender try again.

use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
    task::might_sleep,
    time::Delta,
};
use rdma::{
    client::{Handler, Peer, Sender},
    ib::Mad,
    platform::{Work, WorkHandler},
};

use super::{
    counters::Counter,
    message::{Attribute, Message, Method},
    path::PathQuery,
    service::{Letter, Service},
};

const MAX_CHANGES: Capacity = Capacity {
    total: 4096,
    share: 128,
};
const MAX_SEARCHES: Capacity = Capacity {
    total: 256,
    share: 16,
};
/// The longest that a join waits for the switches, as it would during a sweep.
const LONGEST_HOLD: Delta = Delta::from_millis(100);

/// How many requests may wait.
#[derive(Clone, Copy)]
struct Capacity {
    total: usize,
    /// From one LID, so that no host shuts out the others.
    share: u8,
}

/// Requests count until they have been served, also once the worker has taken them.
struct Waiting {
    letters: KVVec<Letter>,
    total: usize,
    by_lid: KVVec<u8>,
}

/// Requests that wait for a worker.
#[pin_data]
struct Queue {
    #[pin]
    waiting: Mutex<Waiting>,
    capacity: Capacity,
    is_stopped: Atomic<bool>,
}

impl Queue {
    fn new(capacity: Capacity) -> Result<Arc<Self>> {
        let waiting = Waiting {
            letters: KVVec::new(),
            total: 0,
            by_lid: KVVec::from_elem(0, routing::Lid::MAX.index() + 1, GFP_KERNEL)?,
        };
        let queue = pin_init!(Self {
            waiting <- new_mutex!(waiting),
            capacity,
            is_stopped: Atomic::new(false),
        });
        Arc::pin_init(queue, GFP_KERNEL)
    }

    fn push(&self, letter: Letter) -> bool {
        let waiting = &mut *self.waiting.lock();
        let Some(own) = waiting.by_lid.get_mut(usize::from(letter.peer.lid.0)) else {
            return false;
        };
        let is_queued = *own < self.capacity.share
            && waiting.total < self.capacity.total
            && waiting.letters.push(letter, GFP_KERNEL).is_ok();
        *own += u8::from(is_queued);
        waiting.total += usize::from(is_queued);
        is_queued
    }

    fn drain(&self, mut serve: impl FnMut(Letter)) {
        let letters = core::mem::take(&mut self.waiting.lock().letters);
        for letter in letters {
            let lid = usize::from(letter.peer.lid.0);
            if !self.is_stopped.load(Relaxed) {
                serve(letter);
            }
            might_sleep();
            let waiting = &mut *self.waiting.lock();
            waiting.total -= 1;
            if let Some(own) = waiting.by_lid.get_mut(lid) {
                *own -= 1;
            }
        }
    }
}

struct Searcher(Arc<Service>, Arc<Queue>);

impl WorkHandler for Searcher {
    fn run(&self) -> Option<Delta> {
        let Self(service, queue) = self;
        queue.drain(|letter| service.answer(&letter.sender, &letter.peer, &letter.message));
        None
    }
}

struct Changer(Arc<Service>, Arc<Queue>, Work<Releaser>);

impl WorkHandler for Changer {
    fn run(&self) -> Option<Delta> {
        let Self(service, queue, releaser) = self;
        queue.drain(|letter| {
            if service.change(letter) {
                releaser.schedule(LONGEST_HOLD);
            }
        });
        None
    }
}

struct Releaser(Arc<Service>);

impl WorkHandler for Releaser {
    fn run(&self) -> Option<Delta> {
        self.0.release_all();
        None
    }
}

/// A queue, and the work that empties it.
struct Lane<H: WorkHandler> {
    queue: Arc<Queue>,
    work: Work<H>,
}

impl<H: WorkHandler> Lane<H> {
    fn new(capacity: Capacity, worker: impl FnOnce(Arc<Queue>) -> H) -> Result<Self> {
        let queue = Queue::new(capacity)?;
        let work = Work::new(worker(queue.clone()))?;
        Ok(Self { queue, work })
    }

    fn push(&self, letter: Letter) -> bool {
        let is_queued = self.queue.push(letter);
        if is_queued {
            self.work.schedule(Delta::ZERO);
        }
        is_queued
    }
}

pub(super) struct Server {
    service: Arc<Service>,
    searches: Lane<Searcher>,
    changes: Lane<Changer>,
}

impl Server {
    pub(super) fn new(service: &Arc<Service>) -> Result<Arc<Self>> {
        let releaser = Work::new(Releaser(service.clone()))?;
        let server = Self {
            service: service.clone(),
            searches: Lane::new(MAX_SEARCHES, |queue| Searcher(service.clone(), queue))?,
            changes: Lane::new(MAX_CHANGES, |queue| {
                Changer(service.clone(), queue, releaser)
            })?,
        };
        Ok(Arc::new(server, GFP_KERNEL)?)
    }

    /// Makes the workers skip what is still queued.
    pub(super) fn stop(&self) {
        self.searches.queue.is_stopped.store(true, Relaxed);
        self.changes.queue.is_stopped.store(true, Relaxed);
    }
}

impl Handler for Server {
    fn receive(&self, sender: &Sender, from: &Peer, mad: &Mad) {
        let (counters, message) = (&self.service.counters, Message::from_mad(mad));
        counters.count(Counter::Received);
        // No request that we serve needs more than one MAD.
        if message.uses_rmpp() || message.status() != 0 || from.qpn == 0 {
            return counters.count(Counter::Malformed);
        }
        let letter = || Letter {
            sender: sender.clone(),
            peer: *from,
            message,
        };
        let is_taken = match message.method() {
            Method::SET | Method::DELETE => self.changes.push(letter()),
            _ if is_quick(&message) => {
                self.service.answer(sender, from, &message);
                true
            }
            _ => self.searches.push(letter()),
        };
        if !is_taken {
            counters.count(Counter::Overflow);
        }
    }

    /// Ends the subscription of a port that does not acknowledge a report.
    fn complete(&self, _: &Sender, subscription: usize, response: Result<&Mad>) {
        if let Err(error) = response {
            self.service.counters.count(Counter::ReportLost);
            if error == ETIMEDOUT {
                self.service.subscriptions.lock().remove(subscription);
            }
        }
    }
}

fn is_quick(request: &Message) -> bool {
    match request.attribute() {
        Attribute::CLASS_PORT_INFO => true,
        Attribute::PATH => PathQuery::new(request).is_quick(),
        _ => false,
    }
}
