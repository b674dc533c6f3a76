// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The firmware's RDMA side, from INIT to TERM.

mod connections;
mod lying;
pub mod messages;
pub mod qp;
pub mod regions;
mod stream;
mod table;
pub mod verbs;
pub mod work;

use super::memory::{
    Memory, Queue, ARMED, CONTROL_SIZE, MAX_CQS, MAX_QPS, NOTIFICATION, VERBS_DEPTH, VERBS_SLOT,
};
use super::packed::Reader;
use super::queues::{write_index, Outbound, Placement};
use super::registers::{Hint, Registers};
use super::wire::tcp::Tcp;
use crate::dma::Dma;
use connections::{Caller, Listener};
use messages::{event, require, Failure, Report, Resource, Status, Subject};
use qp::{Link, Qp, Surroundings};
use regions::Regions;
use std::collections::VecDeque;
use table::Table;

const IS_ARMED: u8 = 0x01;
const NOTIFY_NEXT: u8 = 2;
const NOTIFY_SOLICITED: u8 = 3;
/// So many processors cannot all be between arming one CQ and reading it back.
const MAX_UNFLUSHED_ARMS: u32 = 16;

struct Cq {
    ring: Outbound,
    context: u64,
    overflowed: bool,
    /// Writes of the arm byte that no read has followed.
    unflushed_arms: u32,
}

/// The reply or event queue, and the messages that wait for room in it.
struct Outbox {
    ring: Outbound,
    backlog: VecDeque<Vec<u8>>,
}

pub struct Firmware {
    /// Where the host keeps its copies of the hint count and of the request queue's index.
    hint_count_address: u64,
    pub request_index_address: u64,
    hint_count: u16,
    replies: Outbox,
    events: Outbox,
    reports: Vec<Report>,
    /// Set while the RNIC is open.
    rnic_context: Option<u64>,
    cqs: Table<Cq>,
    qps: Table<Qp>,
    regions: Regions,
    listeners: Table<Listener>,
    callers: Table<Caller>,
    pub tcp: Tcp,
}

impl Firmware {
    /// Starts up from the body of an INIT request.
    pub fn new(dma: &Dma, memory: &mut Memory, init: &mut Reader, tcp: Tcp) -> Self {
        let (hint_count_address, request_index_address) = (init.u64(), init.u64());
        write_index(dma, hint_count_address, 0);
        let [replies, events] = [Queue::Replies, Queue::Events].map(|queue| {
            let placement = Placement {
                index: init.u64(),
                slots: init.u64(),
                depth: VERBS_DEPTH,
                slot: VERBS_SLOT,
            };
            Outbox {
                ring: Outbound::new(dma, memory, queue, placement),
                backlog: VecDeque::new(),
            }
        });
        Self {
            hint_count_address,
            request_index_address,
            hint_count: 0,
            replies,
            events,
            reports: Vec::new(),
            rnic_context: None,
            cqs: Table::new("CQ", 0x0c00_0000, MAX_CQS),
            qps: Table::new("QP", 0x0900_0000, MAX_QPS),
            regions: Regions::new(),
            listeners: Table::new("listener", 0x0e00_0000, 1024),
            callers: Table::new("connection request", 0x0d00_0000, 1024),
            tcp,
        }
    }

    pub fn live_objects(&self) -> usize {
        let endpoints = self.listeners.entries.len() + self.callers.entries.len();
        self.cqs.entries.len() + self.qps.entries.len() + self.regions.count() + endpoints
    }

    /// Closes the RNIC, with all that is left in it.
    pub fn close(&mut self) {
        self.rnic_context = None;
        std::mem::take(&mut self.qps.entries)
            .into_values()
            .for_each(|mut qp| qp.abort(&mut self.tcp));
        std::mem::take(&mut self.callers.entries)
            .into_values()
            .for_each(|caller| self.tcp.abort(caller.connection));
        self.cqs.entries.clear();
        self.listeners.entries.clear();
        self.regions = Regions::new();
    }

    pub fn reply(&mut self, message: Vec<u8>) {
        self.replies.backlog.push_back(message);
    }

    /// Raises an event on every QP, and says how many there are.
    pub fn raise(&mut self, id: u8) -> usize {
        self.reports.extend(
            self.qps
                .entries
                .values()
                .map(|qp| Report::Event(qp.event(id, Status::Ok))),
        );
        self.qps.entries.len()
    }

    /// The depth of a queue other than that of requests, and how much card memory is its own.
    pub fn extent(&self, queue: Queue) -> Option<(u16, usize)> {
        let ring = match queue {
            Queue::Requests | Queue::Replies | Queue::Events => {
                return Some((VERBS_DEPTH, CONTROL_SIZE))
            }
            Queue::Completions(cq) => {
                return Some((
                    self.cqs.entries.get(&cq)?.ring.placement.depth,
                    CONTROL_SIZE,
                ))
            }
            Queue::Sends(qp) => &self.qps.entries.get(&qp)?.sends.ring,
            Queue::Receives(qp) => &self.qps.entries.get(&qp)?.receives.ring,
        };
        Some((ring.depth, ring.size()))
    }

    /// Takes the work that the host has posted to a queue. Sends then wait for their hint.
    pub fn fetch(&mut self, memory: &Memory, queue: Queue) -> Result<(), Failure> {
        let (Queue::Sends(place) | Queue::Receives(place)) = queue else {
            return Ok(());
        };
        let qp = self.qps.get(self.qps.handle(place))?;
        if queue == Queue::Receives(place) {
            return qp.receives.fetch(memory, true);
        }
        if let Link::Established(stream) = &mut qp.link {
            stream.unannounced += usize::from(qp.sends.ring.waiting(memory));
        }
        qp.sends.fetch(memory, false)
    }

    pub fn take_hint(&mut self, Hint { queue, count }: Hint) -> Result<(), Failure> {
        let Some(queue @ (Queue::Sends(place) | Queue::Receives(place))) = Queue::of_qp(queue)
        else {
            return require(false, "only send and receive queues take hints");
        };
        let qp = self.qps.get(self.qps.handle(place))?;
        let is_send = queue == Queue::Sends(place);
        if let (Link::Established(stream), true) = (&mut qp.link, is_send) {
            stream.unannounced = 0;
        }
        let posted = if is_send {
            qp.sends.ring.taken
        } else {
            qp.receives.ring.taken
        };
        require(
            count == posted,
            "its count is not the number of requests posted to the queue",
        )
    }

    pub fn note_arming(&mut self, memory: &Memory, place: u32) -> Result<(), Failure> {
        let cq = self.cqs.get(self.cqs.handle(place))?;
        cq.unflushed_arms += 1;
        require(
            cq.unflushed_arms != MAX_UNFLUSHED_ARMS,
            "the arm byte is not being read back",
        )?;
        let kind = memory.bytes[cq.ring.queue.control() + NOTIFICATION];
        require(
            matches!(kind, NOTIFY_NEXT | NOTIFY_SOLICITED),
            "the kind of notification must be written first",
        )
    }

    pub fn note_read_back(&mut self, place: u32) {
        self.cqs
            .entries
            .entry(place)
            .and_modify(|cq| cq.unflushed_arms = cq.unflushed_arms.saturating_sub(1));
    }

    /// Moves every connection along.
    pub fn run(&mut self, dma: &Dma, speaks_mpa2: bool) {
        self.tcp.poll();
        self.greet_callers(speaks_mpa2);
        let around = &mut Surroundings {
            tcp: &mut self.tcp,
            regions: &mut self.regions,
            dma,
            reports: &mut self.reports,
            speaks_mpa2,
        };
        self.qps.entries.values_mut().for_each(|qp| qp.run(around));
        self.tcp.poll();
    }

    /// Gives the host its replies, completions and events, with one hint for each reply or event.
    pub fn deliver(&mut self, dma: &Dma, memory: &mut Memory, registers: &mut Registers) {
        let mut hints = Vec::new();
        for report in std::mem::take(&mut self.reports) {
            match report {
                Report::Completion {
                    cq,
                    entry,
                    solicited,
                } => hints.extend(self.complete(dma, memory, cq, &entry.0, solicited)),
                Report::Event(message) => self.events.backlog.push_back(message.0),
            }
        }
        for outbox in [&mut self.replies, &mut self.events] {
            while outbox
                .backlog
                .front()
                .is_some_and(|message| outbox.ring.push(dma, memory, message))
            {
                outbox.backlog.pop_front();
                hints.push(outbox.ring.queue);
            }
        }
        hints
            .into_iter()
            .for_each(|queue| self.hint(dma, registers, queue.number()));
    }

    pub fn hint(&mut self, dma: &Dma, registers: &mut Registers, queue: u32) {
        registers.hint_host(queue);
        self.hint_count = self.hint_count.wrapping_add(1);
        write_index(dma, self.hint_count_address, self.hint_count);
    }

    /// Adds a completion, and names its queue if the host is to be notified.
    fn complete(
        &mut self,
        dma: &Dma,
        memory: &mut Memory,
        place: u32,
        entry: &[u8],
        solicited: bool,
    ) -> Option<Queue> {
        let handle = self.cqs.handle(place);
        let cq = self
            .cqs
            .entries
            .get_mut(&place)
            .filter(|cq| !cq.overflowed)?;
        if !cq.ring.push(dma, memory, entry) {
            cq.overflowed = true;
            let subject = Subject {
                resource: Resource::Cq,
                handle,
                context: cq.context,
                qp_state: 0,
            };
            self.events
                .backlog
                .push_back(subject.event(event::CQ_OVERFLOW, Status::Ok).0);
            return None;
        }
        let control = &mut memory.bytes[cq.ring.queue.control()..];
        let notifies =
            control[ARMED] & IS_ARMED != 0 && (solicited || control[NOTIFICATION] == NOTIFY_NEXT);
        notifies.then(|| {
            control[ARMED] = 0;
            cq.ring.queue
        })
    }
}
