// SPDX-License-Identifier: GPL-2.0

//! Talking to the RDMA firmware, through its queues of requests, replies and events.
//!
//! One request at a time waits for its reply. The firmware has no reset of its own, so one that does not
//! answer, or talks nonsense, is [abandoned](Firmware::abandon): it loses its access to host
//! memory, and every request fails until it restarts. Whoever gets an error from a request may
//! therefore free the memory that it named.

mod event;
mod inbox;
pub(crate) mod message;
mod outcome;
mod session;

pub(crate) use self::{
    event::{Cause, Event},
    outcome::Outcome,
    session::Session,
};

use core::net::Ipv4Addr;

use kernel::{
    io::poll::read_poll_timeout,
    new_mutex, new_spinlock_irq,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full, Relaxed},
        Arc, Mutex, SpinLockIrq,
    },
    time::{Delta, Instant, Monotonic},
};
use rdma::platform::{Completion, Layout};

use self::{
    inbox::Inbox,
    message::{body, AnyReply, Configure, Header, Kind, Properties, Query, Release, Request},
};
use crate::{
    card::Card,
    queue::{IndexPool, IndexWord, Memory, Outbound},
};

/// How long the firmware may take to answer, or to open or close a connection.
pub(crate) fn timeout() -> Delta {
    Delta::from_secs(crate::module_parameters::timeout.value().max(1).into())
}

struct Requests {
    queue: Outbound,
    /// The last cookie used. Zero marks a request that has no reply.
    cookie: u64,
}

/// The host's end of the firmware's queues.
#[pin_data]
pub(crate) struct Firmware {
    #[pin]
    requests: Mutex<Requests>,
    #[pin]
    inbox: SpinLockIrq<Inbox>,
    #[pin]
    replied: Completion,
    /// Where the card counts its hints.
    hint_count: IndexWord,
    /// The longest request, in bytes.
    slot_size: usize,
    /// The handle of the open adapter.
    rnic: Atomic<u32>,
    abandoned: Atomic<bool>,
    indices: Arc<IndexPool>,
    card: Arc<Card>,
}

impl Firmware {
    /// Sets up the queues that the register page describes. [`Session::open`] puts them to use.
    pub(crate) fn new(card: &Arc<Card>) -> Result<Arc<Self>> {
        let indices = IndexPool::new(card.function())?;
        let (queue, inbox) = session::queues(card, &indices)?;
        let hint_count = IndexWord::new(&indices)?;
        let slot_size = queue.shape().slot();
        let firmware = pin_init!(Self {
            requests <- new_mutex!(Requests { queue, cookie: 0 }),
            inbox <- new_spinlock_irq!(inbox),
            replied <- Completion::new(),
            hint_count,
            slot_size,
            rnic: Atomic::new(0),
            abandoned: Atomic::new(false),
            indices,
            card: card.clone(),
        });
        Arc::pin_init(firmware, GFP_KERNEL)
    }

    pub(crate) fn card(&self) -> &Card {
        &self.card
    }

    /// Takes a word for the card's position in a new queue.
    pub(crate) fn index_word(&self) -> Result<IndexWord> {
        IndexWord::new(&self.indices)
    }

    /// The bytes that can follow a request of type `R`.
    pub(crate) fn room_after<R: Request>(&self) -> usize {
        self.slot_size.saturating_sub(R::SIZE)
    }

    /// The number of hints that the card has given, modulo 65536.
    pub(crate) fn hint_count(&self) -> u16 {
        self.hint_count.read16(0)
    }

    /// Gives up on the card until it restarts. On return, any memory that it was given may be freed.
    pub(crate) fn abandon(&self) {
        // Only after this may others see the flag, and free their memory.
        self.card.isolate();
        if !self.abandoned.xchg(true, Full) {
            dev_err!(
                self.card.device(),
                "the card has failed, and is cut off from memory\n"
            );
            self.replied.complete();
            self.card.function().report_failure();
        }
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        self.abandoned.load(Acquire)
    }

    fn give_up(&self, id: u8, error: Error) -> Error {
        if !self.is_abandoned() {
            dev_err!(
                self.card.device(),
                "the firmware does not answer request {id}: {error:?}\n"
            );
            self.abandon();
        }
        error
    }

    /// Adds a request to the queue, once it has room. The card needs no hint for this queue.
    fn submit(&self, queue: &mut Outbound, header: Header, body: &[u8], tail: &[u8]) -> Result {
        const PAUSE: Delta = Delta::from_micros(100);

        let is_full = || match self.is_abandoned() {
            true => Err(EIO),
            false => queue.is_full(),
        };
        read_poll_timeout(is_full, |full| !full, PAUSE, timeout())
            .map_err(|error| self.give_up(header.id(), error))?;
        queue.push(&[header.bytes(), body, tail])
    }

    fn wait_for_reply(&self) -> Result<AnyReply> {
        const PRESENCE_PERIOD: Delta = Delta::from_secs(1);

        let start = Instant::<Monotonic>::now();
        // A signal may be left from an earlier reply.
        while !self.is_abandoned() {
            let signalled = self.replied.wait(PRESENCE_PERIOD);
            let mut inbox = self.inbox.lock();
            // If only the interrupt was lost, the card still works.
            inbox.collect_replies()?;
            match inbox.take_reply() {
                Some(reply) => return Ok(reply),
                None if start.elapsed() >= timeout() => return Err(ETIMEDOUT),
                None => drop(inbox),
            }
            if !signalled && !self.card.function().is_present() {
                return Err(ENODEV);
            }
        }
        Err(EIO)
    }

    fn exchange<Reply: Layout>(&self, id: u8, body: &[u8], tail: &[u8]) -> Result<Reply> {
        let mut requests = self.requests.lock();
        requests.cookie += 1;
        let header = Header::zeroed().with_id(id).with_cookie(requests.cookie);
        self.inbox.lock().expect(header.cookie());
        self.submit(&mut requests.queue, header, body, tail)?;
        let reply = self
            .wait_for_reply()
            .map_err(|error| self.give_up(id, error))?;

        let outcome = inbox::prefix::<Header>(&reply).outcome();
        if outcome != Outcome::OK {
            dev_dbg!(
                self.card.device(),
                "request {id} refused with status {}\n",
                outcome.0
            );
        }
        outcome.result().map(|()| inbox::prefix(&reply))
    }

    /// Sends a request, and waits for its reply.
    pub(crate) fn call<R: Request>(&self, request: R) -> Result<R::Reply> {
        self.call_with(request, &[])
    }

    /// As [`Firmware::call`], for a request that `tail` follows.
    pub(crate) fn call_with<R: Request>(&self, request: R, tail: &[u8]) -> Result<R::Reply> {
        let request = request.with_adapter(self.rnic.load(Relaxed));
        self.exchange(R::ID, body(&request), tail)
    }

    /// Sends a request that has no reply.
    pub(crate) fn post<R: Request>(&self, request: R, tail: &[u8]) -> Result {
        let request = request.with_adapter(self.rnic.load(Relaxed));
        let header = Header::zeroed().with_id(R::ID);
        self.submit(
            &mut self.requests.lock().queue,
            header,
            body(&request),
            tail,
        )
    }

    /// Gives an object back. Succeeds if the card can no longer use it, for whatever reason.
    pub(crate) fn release(&self, kind: Kind, handle: u32) -> Result {
        let request = Release::zeroed()
            .with_rnic(self.rnic.load(Relaxed))
            .with_handle(handle);
        match self.exchange::<Header>(kind as u8, body(&request), &[]) {
            Err(error) if !self.is_abandoned() => Err(error),
            _ => Ok(()),
        }
    }

    pub(crate) fn query(&self) -> Result<Properties> {
        self.call(Query::zeroed())
    }

    fn configure(&self, option: u32, address: Ipv4Addr, mask: Ipv4Addr) -> Result {
        let request = Configure::zeroed()
            .with_option(option)
            .with_address(address.octets())
            .with_mask(mask.octets());
        self.call(request).map(drop)
    }

    /// Gives the firmware's TCP stack an address.
    pub(crate) fn add_address(&self, address: Ipv4Addr, mask: Ipv4Addr) -> Result {
        self.configure(Configure::ADD_ADDRESS, address, mask)
    }

    /// Undoes [`Firmware::add_address`].
    pub(crate) fn remove_address(&self, address: Ipv4Addr, mask: Ipv4Addr) -> Result {
        self.configure(Configure::REMOVE_ADDRESS, address, mask)
    }

    /// Empties the queue of replies, and then that of events. It does not sleep.
    ///
    /// A fault in either queue is left for the thread that reads it to find.
    pub(crate) fn collect(&self) {
        let mut inbox = self.inbox.lock();
        if inbox.collect_replies() != Ok(false) {
            self.replied.complete();
        }
        let _ = inbox.collect_events();
    }

    /// Takes the oldest events that the card has reported, or `EAGAIN` if memory is short.
    pub(crate) fn take_events(&self) -> Result<KVec<Event>> {
        self.collect();
        let mut inbox = self.inbox.lock();
        let is_drained = inbox.queues().1.is_empty()?;
        let events = inbox.take_events();
        (is_drained || !events.is_empty())
            .then_some(events)
            .ok_or(EAGAIN)
    }
}

/// An object of the firmware that writes to host memory. Once this is dropped, it does not.
pub(crate) struct Owned {
    kind: Kind,
    handle: u32,
    firmware: Arc<Firmware>,
}

impl Owned {
    pub(crate) fn new(firmware: &Arc<Firmware>, kind: Kind, handle: u32) -> Self {
        Self {
            kind,
            handle,
            firmware: firmware.clone(),
        }
    }

    pub(crate) fn handle(&self) -> u32 {
        self.handle
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        if let Err(error) = self.firmware.release(self.kind, self.handle) {
            let (device, kind) = (self.firmware.card.device(), self.kind);
            dev_err!(
                device,
                "the firmware will not destroy a {kind:?}: {error:?}\n"
            );
            self.firmware.abandon();
        }
    }
}
