// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Queue pairs, and the transport that serves them.

mod atomic;
mod buffer;
mod context;
mod datagram;
mod flush;
mod migration;
mod modify;
mod receive;
mod replies;
mod requester;
mod responder;
mod responses;
mod wqe;

pub use context::{
    is_xrc, QpLayout, RECEIVE_RING, SEND_RING, SRQ, UAR, USES_SRQ, VECTOR_IS_GLOBAL,
};
pub use receive::{Receive, ReceiveQueue};
pub use wqe::{RawWqe, SendQueue, Slot};

use super::counters::{Diagnostic, Direction};
use super::cq::{Completion, Outcome};
use super::eq::{Event, Notice};
use super::error::{require, violation, Error, Result};
use super::field::Narrow;
use super::memory::Kind;
use super::record::Record;
use super::srq::XrcTarget;
use super::timer::Timer;
use super::{Card, Hca};
use crate::device::Context;
use crate::packet::Packet;
use context::{Service, CONTEXT_SIZE, RECEIVE_CQ, SEND_CQ};
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

/// The packets that a QP sends before it lets others work.
const BURST: u64 = 256;
const PSN_MASK: u32 = 0xff_ffff;
/// How often a send queue is read under the `early-fetch` fault.
const EARLY_FETCH_INTERVAL: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Init = 1,
    ReadyToReceive = 2,
    ReadyToSend = 3,
    SendError = 4,
    Drained = 5,
    Error = 6,
    Draining = 7,
}

/// The queues of a QP, as a chip lays them out.
pub struct Queues {
    pub send: Box<dyn SendQueue>,
    pub receive: ReceiveQueue,
    pub records: Vec<Record>,
    /// Every send makes a CQE.
    pub signals_all: bool,
    /// The reserved L_Key and fast registration are allowed.
    pub privileged: bool,
}

/// A QP that is not in RESET.
pub struct Qp {
    /// The whole number, with any bits above the index.
    number: u32,
    index: u32,
    state: State,
    service: Service,
    context: [u8; CONTEXT_SIZE],
    queues: Queues,
    requester: requester::Requester,
    responder: responder::Responder,
    /// The driver wants an event when the send queue has drained.
    reports_drained: bool,
    /// The wait before the next look for WQEs to flush.
    flush_delay: Duration,
}

#[derive(Default)]
pub struct Qps {
    by_index: BTreeMap<u32, Qp>,
    /// Where QP0 and QP1 of port 1 are. Those of port 2 follow.
    pub special: [Option<u32>; 2],
}

impl Qps {
    pub fn count(&self) -> usize {
        self.by_index.len()
    }

    pub fn first_in(&self, indices: Range<u32>) -> Option<u32> {
        self.by_index.range(indices).next().map(|(&index, _)| index)
    }

    pub fn wake_all(&self, cx: &mut Context) {
        for &index in self.by_index.keys() {
            Timer::Work(index).set(cx, Duration::ZERO);
        }
    }

    pub fn numbers(&self) -> impl Iterator<Item = u32> + '_ {
        self.by_index.values().map(|qp| qp.number)
    }

    pub fn users_of_cq(&self, cq: u32) -> impl Iterator<Item = u32> + '_ {
        let uses = move |qp: &&Qp| {
            [SEND_CQ, RECEIVE_CQ]
                .iter()
                .any(|field| field.u32(&qp.context) == cq)
        };
        self.by_index.values().filter(uses).map(|qp| qp.number)
    }

    pub fn user_of_srq(&self, srq: u32) -> Option<u32> {
        let uses =
            |qp: &&Qp| matches!(qp.queues.receive, ReceiveQueue::Shared(number) if number == srq);
        self.by_index.values().find(uses).map(|qp| qp.number)
    }

    /// Which special QP an index is, 0 or 1, and of which port.
    fn special_role(&self, index: u32) -> Option<(u32, u8)> {
        (0..).zip(self.special).find_map(|(qp, base)| {
            let offset = index.checked_sub(base?).filter(|&offset| offset < 2)?;
            Some((qp, offset as u8 + 1))
        })
    }
}

/// One QP at work.
pub struct Engine<'a, 'c> {
    cx: &'a mut Context<'c>,
    card: &'a mut Card,
    qp: &'a mut Qp,
    /// Multicast packets that other QPs of this card may also want, each with its port.
    looped: Vec<(u8, Packet)>,
}

impl Engine<'_, '_> {
    /// Does whatever the QP's state allows.
    pub fn run(&mut self) {
        if self.qp.state != State::Error {
            self.send_replies(BURST);
        }
        match self.qp.state {
            State::ReadyToSend | State::Draining => self.transmit(),
            State::SendError => self.flush_sends(None),
            State::Error => self.flush(),
            State::Init | State::ReadyToReceive | State::Drained => {}
        }
        let timer = Timer::Work(self.qp.index);
        if self.card.faults.early_fetch
            && self.qp.state == State::ReadyToSend
            && !timer.is_set(self.cx)
        {
            timer.set(self.cx, EARLY_FETCH_INTERVAL);
        }
    }

    fn report(&self, error: &Error) {
        self.card.report(
            self.cx,
            format_args!("QP {:#x}", self.qp.number),
            &error.clone().by_program(),
        );
    }

    fn notify(&mut self, notice: Notice) {
        self.card
            .raise(self.cx, Event::About(notice, self.qp.number));
    }

    fn note(&mut self, diagnostic: Diagnostic) {
        let port = self.port();
        self.card.counters.note(port, diagnostic);
    }

    fn note_packet(&mut self, direction: Direction, packet: &Packet) {
        if let Some(counter) = self
            .layout()
            .counter
            .filter(|_| self.card.memory.tables.interface_counters)
        {
            let index = counter.u8(&self.qp.context);
            self.card.counters.note_packet(index, direction, packet);
        }
    }

    fn send(&mut self, packet: Packet) {
        self.note_packet(Direction::Out, &packet);
        self.cx.send(self.port(), packet);
    }

    fn complete(&mut self, slot: Slot, outcome: Outcome) {
        self.complete_for(None, slot, outcome);
    }

    /// A receive of XRC completes in the CQ of its SRQ.
    fn complete_for(&mut self, xrc: Option<XrcTarget>, slot: Slot, outcome: Outcome) {
        if let Some(diagnostic) = Diagnostic::of(&outcome) {
            self.note(diagnostic);
        }
        let sent = matches!(outcome, Outcome::Sent { .. } | Outcome::SendFailed(_));
        let own = self.get(if sent { SEND_CQ } else { RECEIVE_CQ });
        let cq = xrc.map_or(own, |target| target.cq);
        if sent {
            self.qp.requester.reported = slot.counter.wrapping_add(1);
        }
        let completion = Completion {
            qp: self.qp.number,
            xrc_srq: xrc.map(|target| target.srq),
            slot,
            outcome,
        };
        if !self.card.complete(self.cx, cq, &completion) {
            self.break_down(Notice::QpFatal);
        }
    }
}

impl Hca {
    /// Lets the QP at `index` work, if it is not in RESET.
    pub(super) fn with_qp<'c>(
        &mut self,
        cx: &mut Context<'c>,
        index: u32,
        work: impl FnOnce(&mut Engine<'_, 'c>),
    ) {
        let Some(qp) = self
            .qps
            .by_index
            .get_mut(&index)
            .filter(|_| !self.card.faults.is_absent())
        else {
            return;
        };
        let mut engine = Engine {
            cx,
            card: &mut self.card,
            qp,
            looped: Vec::new(),
        };
        work(&mut engine);
        let (source, looped) = (engine.qp.number, engine.looped);
        for (port, packet) in looped {
            self.deliver(cx, port, &packet, Some(source));
        }
    }

    /// Hands a packet to its QPs. `source` is the sender, if it is on this card.
    pub(super) fn deliver(
        &mut self,
        cx: &mut Context,
        port: u8,
        packet: &Packet,
        source: Option<u32>,
    ) {
        let targets = if packet.lrh.dlid.is_multicast() {
            let members = packet
                .grh
                .map(|grh| self.card.members(&grh.dgid))
                .unwrap_or_default();
            let wanted = members
                .iter()
                .filter(|member| !member.blocks_loopback || Some(member.qp) != source);
            wanted.map(|member| member.qp).collect()
        } else if let Some(base) = self.qps.special.get(packet.bth.dest_qp as usize) {
            Vec::from_iter(base.map(|base| base + u32::from(port) - 1))
        } else {
            Vec::from_iter(
                Some(packet.bth.dest_qp).filter(|&qp| self.qps.special_role(qp).is_none()),
            )
        };
        for number in targets {
            self.with_qp(
                cx,
                self.card.memory.tables.index(Kind::Qp, number),
                |engine| {
                    if engine.qp.number == number {
                        engine.receive(port, packet);
                    }
                },
            );
        }
    }

    /// A send doorbell for QP `number` in `uar`. `ring` passes what it says to the send queue.
    pub(super) fn ring_send(
        &mut self,
        cx: &mut Context,
        uar: u32,
        number: u32,
        ring: impl FnOnce(&mut dyn SendQueue, &Context, &Card) -> Result,
    ) -> Result {
        let index = self.card.memory.tables.index(Kind::Qp, number);
        // A user may post to a QP in RESET, which the card ignores.
        let Some(qp) = self.qps.by_index.get_mut(&index) else {
            self.card
                .trace(format_args!("QP {number:#x}: a send doorbell in RESET"));
            return Ok(());
        };
        require!(
            qp.number == number,
            "the doorbell names QP {number:#x}, whose full number is {:#x}",
            qp.number
        );
        if UAR.u32(&qp.context) != uar {
            return Err(violation!(
                "QP {number:#x} belongs to UAR {}, not {uar}",
                UAR.u32(&qp.context)
            ));
        }
        let rung = ring(qp.queues.send.as_mut(), cx, &self.card);
        self.with_qp(cx, index, |engine| engine.run());
        rung.map_err(|error| Error {
            reason: format!("QP {number:#x}: {}", error.reason),
            ..error
        })
    }
}
