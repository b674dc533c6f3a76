// SPDX-License-Identifier: GPL-2.0

//! The send or receive queue of a QP.

use kernel::prelude::*;
use rdma::{
    platform::Layout,
    verbs::{Completion, Status},
};

use super::{
    ledger::{Ledger, Pending},
    request::WorkRequest,
};
use crate::{
    card::{Card, QUEUE_NUMBERS},
    firmware::{message::Placement, Outcome},
    queue::{IndexWord, Memory, Outbound, Queue, Shape, CONTROL_SIZE},
    verbs::cq::Entry,
};

/// Which of a QP's queues. It is the lowest bit of a request's cookie.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    Send = 0,
    Receive = 1,
}

impl Side {
    pub(super) const BOTH: [Self; 2] = [Self::Send, Self::Receive];

    pub(crate) fn from_bit(bits: u64) -> Self {
        match bits % 2 {
            0 => Self::Send,
            _ => Self::Receive,
        }
    }
}

/// What becomes of a request that is posted. A queue only ever moves down this list.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Mode {
    /// It is refused: there is no connection to send on yet.
    Unconnected,
    /// It goes to the card.
    Running,
    /// It waits to be flushed, since the connection is ending.
    Holding,
    /// It is flushed, since the card has let go of all those before it.
    Flushing,
}

/// What the host wants of a queue.
pub(super) struct Demand {
    pub(super) side: Side,
    pub(super) requests: u32,
    pub(super) slot_size: usize,
    /// The QP's context.
    pub(super) context: u64,
}

pub(super) struct WorkQueue {
    queue: Outbound,
    number: u16,
    side: Side,
    context: u64,
    mode: Mode,
    ledger: Ledger,
}

impl WorkQueue {
    /// Checks what the firmware has made of `demand`.
    pub(super) fn new(
        card: &Card,
        demand: Demand,
        index: IndexWord,
        depth: u32,
        place: Placement,
    ) -> Result<Self> {
        let (slot, number) = (place.slot_size(), place.queue());
        let shape = Shape::new(depth, slot, demand.slot_size);
        let Some(shape) = shape.filter(|_| depth > demand.requests) else {
            dev_err!(
                card.device(),
                "bad size of a work queue: {depth} slots of {slot} bytes\n"
            );
            return Err(EPROTO);
        };
        if number as usize >= QUEUE_NUMBERS {
            dev_err!(
                card.device(),
                "bad queue number for a work queue: {number}\n"
            );
            return Err(EPROTO);
        }
        let control = card.region("work queue", place.start(), CONTROL_SIZE)?;
        let slots = card.region(
            "work queue",
            place.start() + CONTROL_SIZE as u32,
            shape.size(),
        )?;
        Ok(Self {
            queue: Queue::new(shape, slots, index, control),
            number: number as u16,
            side: demand.side,
            context: demand.context,
            mode: match demand.side {
                Side::Send => Mode::Unconnected,
                Side::Receive => Mode::Running,
            },
            ledger: Ledger::new(demand.requests)?,
        })
    }

    /// Moves on to `mode`, unless the queue is already past it.
    pub(super) fn enter(&mut self, mode: Mode) {
        if mode > self.mode {
            self.mode = mode;
        }
    }

    pub(super) fn has_flushes(&self) -> bool {
        self.mode == Mode::Flushing && !self.ledger.is_empty()
    }

    pub(super) fn post(&mut self, card: &Card, id: u64, request: &WorkRequest) -> Result {
        // The queue is deeper than the ledger, so it has room too.
        let serial = self.ledger.next_serial()?;
        match self.mode {
            Mode::Unconnected => return Err(EINVAL),
            Mode::Running => {
                let header = request.header.with_cookie(serial << 1 | self.side as u64);
                self.queue.write(&[header.bytes(), request.body()])?;
                card.hint(self.number, (serial + 1) as u16, || self.queue.advance())?;
            }
            Mode::Holding | Mode::Flushing => {}
        }
        self.ledger.push(Pending {
            id,
            opcode: request.opcode,
            length: request.length,
        })
    }

    /// Returns the completion that `entry` stands for, if it is about an open request.
    pub(super) fn complete(&mut self, entry: &Entry) -> Option<Completion> {
        if entry.context() != self.context {
            return None;
        }
        let (serial, outcome) = (entry.header().cookie() >> 1, entry.header().outcome());
        let request = self.ledger.complete(serial)?;
        // For these queues it is the host that keeps the card's position.
        let position = self.queue.shape().position_after(serial + 1);
        self.queue.peer().write16(0, position);

        if outcome != Outcome::OK {
            return Some(failure(request, outcome.status(), outcome.0));
        }
        let length = match self.side {
            Side::Send => request.length,
            Side::Receive => entry.received(),
        };
        Some(match length <= request.length {
            true => Completion::success(request.id, request.opcode, length),
            false => failure(request, Status::LocalLength, 0),
        })
    }

    pub(super) fn flush_one(&mut self) -> Option<Completion> {
        if !self.has_flushes() {
            return None;
        }
        Some(failure(self.ledger.take_oldest()?, Status::Flushed, 0))
    }
}

fn failure(request: Pending, status: Status, code: u8) -> Completion {
    Completion {
        opcode: request.opcode,
        ..Completion::failure(request.id, status, code.into())
    }
}
