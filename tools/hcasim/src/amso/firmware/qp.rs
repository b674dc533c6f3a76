// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A queue pair: its queues, its states and its completions.

use super::messages::{event, require, Failure, Header, Report, Resource, Status, Subject};
use super::regions::{Domain, Regions};
use super::stream::Stream;
use super::work::{Work, SIGNALED};
use crate::amso::memory::Memory;
use crate::amso::packed::Writer;
use crate::amso::queues::Inbound;
use crate::amso::wire::ddp::SendKind;
use crate::amso::wire::tcp::{Connection, Tcp};
use crate::dma::Dma;
use std::collections::VecDeque;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Idle = 0x01,
    Connecting = 0x02,
    Ready = 0x04,
    Closing = 0x08,
    Terminate = 0x10,
    Error = 0x20,
}

pub mod flag {
    pub const READ: u32 = 0x01;
    pub const WRITE: u32 = 0x02;
    pub const STAG_ZERO: u32 = 0x08;
    pub const READ_RESPONSE: u32 = 0x20;
}

/// What a QP needs of the rest of the firmware.
pub struct Surroundings<'a> {
    pub tcp: &'a mut Tcp,
    pub regions: &'a mut Regions,
    pub dma: &'a Dma,
    pub reports: &'a mut Vec<Report>,
    pub speaks_mpa2: bool,
}

pub struct WorkQueue {
    pub ring: Inbound,
    pub cq: u32,
    pub max_entries: u32,
    /// Taken from the ring, and not yet complete.
    pub work: VecDeque<Work>,
    /// Complete with no completion. The next completion retires these too.
    pub unreported: u32,
}

impl WorkQueue {
    pub fn new(ring: Inbound, cq: u32, max_entries: u32) -> Self {
        Self {
            ring,
            cq,
            max_entries,
            work: VecDeque::new(),
            unreported: 0,
        }
    }

    /// Takes all that the host has put in the ring.
    pub fn fetch(&mut self, memory: &Memory, is_receive: bool) -> Result<(), Failure> {
        while let Some(slot) = self.ring.take(memory) {
            let in_use = self.work.len() + self.unreported as usize;
            require(
                in_use + 1 < usize::from(self.ring.depth),
                "it overruns the queue",
            )?;
            self.work
                .push_back(Work::parse(&slot, is_receive, self.max_entries)?);
        }
        Ok(())
    }
}

pub enum Link {
    None,
    /// Before the peer's answer. The private data waits here for TCP to connect.
    Dialling(Connection, Option<Vec<u8>>),
    Established(Stream),
}

pub struct Qp {
    pub handle: u32,
    pub context: u64,
    pub state: State,
    pub pd: u32,
    pub flags: u32,
    /// How many reads may be outstanding towards the peer, and from it.
    pub outbound_reads: u32,
    pub inbound_reads: u32,
    pub sends: WorkQueue,
    pub receives: WorkQueue,
    pub link: Link,
}

impl Qp {
    pub fn domain(&self) -> Domain {
        Domain {
            pd: self.pd,
            has_stag_zero: self.flags & flag::STAG_ZERO != 0,
        }
    }

    pub fn event(&self, id: u8, status: Status) -> Writer {
        let Self {
            handle, context, ..
        } = *self;
        Subject {
            resource: Resource::Qp,
            handle,
            context,
            qp_state: self.state as u32,
        }
        .event(id, status)
    }

    pub(super) fn entry(&self, header: Header, length: u32, stag: u32) -> Writer {
        header
            .write()
            .u64(self.context)
            .words(&[self.state as u32, self.handle, length, stag])
    }

    /// Completes the oldest send.
    pub fn complete_send(&mut self, status: Status, reports: &mut Vec<Report>) {
        let Some(work) = self.sends.work.pop_front() else {
            return;
        };
        if status == Status::Ok && work.header.flags & SIGNALED == 0 {
            self.sends.unreported += 1;
            return;
        }
        let header = Header {
            count: std::mem::take(&mut self.sends.unreported),
            result: status as u8,
            ..work.header
        };
        // Only a receive has a length. The junk here catches a driver that believes it.
        let entry = self.entry(header, 0xa5a5_a5a5, 0);
        reports.push(Report::Completion {
            cq: self.sends.cq,
            entry,
            solicited: status != Status::Ok,
        });
    }

    /// Completes the oldest receive, with the kind of Send that filled it or with an error.
    pub fn complete_receive(
        &mut self,
        outcome: Result<SendKind, Status>,
        reports: &mut Vec<Report>,
    ) {
        let Some(work) = self.receives.work.pop_front() else {
            return;
        };
        let header = Header {
            count: 0,
            result: outcome.err().unwrap_or(Status::Ok) as u8,
            ..work.header
        };
        let entry = self.entry(
            header,
            work.progress,
            outcome.ok().and_then(|kind| kind.invalidate).unwrap_or(0),
        );
        let solicited = outcome.map_or(true, |kind| kind.solicited);
        reports.push(Report::Completion {
            cq: self.receives.cq,
            entry,
            solicited,
        });
    }

    fn flush(&mut self, reports: &mut Vec<Report>) {
        while let Some(work) = self.sends.work.front() {
            self.complete_send(work.failure, reports);
        }
        while let Some(work) = self.receives.work.front() {
            self.complete_receive(Err(work.failure), reports);
        }
    }

    /// Resets the connection, if there is one. No event follows.
    pub fn abort(&mut self, tcp: &mut Tcp) {
        self.state = State::Error;
        match std::mem::replace(&mut self.link, Link::None) {
            Link::None => {}
            Link::Dialling(connection, _) => tcp.abort(connection),
            Link::Established(stream) => tcp.abort(stream.connection),
        }
    }

    /// Flushes all work after the connection has ended, and tells the host why it did.
    pub fn disconnected(&mut self, why: u8, reports: &mut Vec<Report>) {
        self.state = if why == event::CLOSE_COMPLETE {
            State::Idle
        } else {
            State::Error
        };
        self.flush(reports);
        reports.push(Report::Event(self.event(why, Status::Ok)));
    }

    /// Does all that can be done now.
    pub fn run(&mut self, around: &mut Surroundings) {
        if matches!(self.link, Link::Dialling(..)) {
            self.dial(around);
        }
        self.link = match std::mem::replace(&mut self.link, Link::None) {
            Link::Established(stream) => stream
                .run(self, around)
                .map_or(Link::None, Link::Established),
            other => other,
        };
        if self.state == State::Error {
            self.flush(around.reports);
        }
    }
}
