// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The requester: turns send WQEs into packets.

use super::context::LOG_READS_OUT;
use super::wqe::{Action, RawWqe, Work};
use super::{Engine, State, BURST, PSN_MASK};
use crate::mlx::cq::{Outcome, Syndrome};
use crate::mlx::eq::Notice;
use crate::mlx::error::{require, Error, Result};
use crate::mlx::memory::KeyChange;
use crate::mlx::timer::Timer;
use crate::packet::{Operation, Packet, Reth};
use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

/// An RC requester asks for an acknowledgement this often within a message.
const ACK_INTERVAL: u64 = 64;

/// A WQE that has begun, and the sequence numbers of its packets.
pub struct Flight {
    pub work: Work,
    pub packets: Range<u64>,
}

/// Sequence numbers here never wrap. A PSN is the low 24 bits of one.
#[derive(Default)]
pub struct Requester {
    pub flights: VecDeque<Flight>,
    /// A WQE that has been fetched, and waits for those before it.
    pub held: Option<Work>,
    /// The first packet that is not acknowledged.
    pub acknowledged: u64,
    /// The next packet to send, which a retry moves back.
    pub next: u64,
    /// The first number that no WQE has.
    pub assigned: u64,
    /// The reads and atomics among the flights.
    pub reads: u32,
    /// The counter of the WQE after the last that made a CQE.
    pub reported: u32,
    pub retries: u32,
    pub rnr_retries: u32,
    /// Nothing is sent until the wait after an RNR NAK is over.
    pub paused: bool,
    /// The send queue is beyond repair, and is not read again.
    jammed: bool,
}

impl Requester {
    pub fn begin_at(&mut self, psn: u32) {
        (self.acknowledged, self.next, self.assigned) = (psn.into(), psn.into(), psn.into());
    }
}

/// The opcodes of the first, a middle, the last and the only packet of a message.
fn opcodes(action: &Action) -> [Operation; 4] {
    use Operation::*;
    match action {
        Action::Write {
            immediate: None, ..
        } => [WriteFirst, WriteMiddle, WriteLast, WriteOnly],
        Action::Write { .. } => [
            WriteFirst,
            WriteMiddle,
            WriteLastImmediate,
            WriteOnlyImmediate,
        ],
        Action::Send {
            immediate: Some(_), ..
        } => [SendFirst, SendMiddle, SendLastImmediate, SendOnlyImmediate],
        Action::Send {
            invalidate: Some(_),
            ..
        } => [
            SendFirst,
            SendMiddle,
            SendLastInvalidate,
            SendOnlyInvalidate,
        ],
        _ => [SendFirst, SendMiddle, SendLast, SendOnly],
    }
}

/// Picks from opcodes in the order of [`opcodes`].
pub fn choose(opcodes: [Operation; 4], first: bool, last: bool) -> Operation {
    match (first, last) {
        (true, false) => opcodes[0],
        (false, false) => opcodes[1],
        (false, true) => opcodes[2],
        (true, true) => opcodes[3],
    }
}

impl Engine<'_, '_> {
    fn try_fetch(&mut self) -> Result<Option<RawWqe>> {
        let queue = &mut self.qp.queues.send;
        let Some(raw) = queue.fetch(self.cx, self.card)? else {
            return Ok(None);
        };
        let (posted, capacity) = (
            raw.slot.counter.wrapping_sub(self.qp.requester.reported) + 1,
            queue.capacity(),
        );
        require!(
            posted <= capacity,
            "{posted} sends are posted since the last CQE, where only {capacity} may be"
        );
        Ok(Some(raw))
    }

    pub(super) fn fetch(&mut self) -> Option<RawWqe> {
        if self.qp.requester.jammed {
            return None;
        }
        self.try_fetch().unwrap_or_else(|error| {
            self.report(&error);
            self.qp.requester.jammed = true;
            self.break_down(Notice::QpFatal);
            None
        })
    }

    /// The bytes of a WQE's buffer that each of its packets takes.
    fn share(&self, work: &Work) -> u64 {
        work.segmentation()
            .map_or(self.mtu(), |segmentation| segmentation.size)
    }

    /// Starts the next WQE. False if there is none, or it must wait.
    fn start_next(&mut self) -> bool {
        if self.qp.state != State::ReadyToSend {
            return false;
        }
        let Some(work) = self
            .qp
            .requester
            .held
            .take()
            .or_else(|| self.fetch().map(|raw| self.parse(raw)))
        else {
            return false;
        };
        let packets = match work.action {
            Action::Local(_) | Action::Fail(_) => 0,
            Action::Send { .. }
            | Action::Write { .. }
            | Action::Read(_)
            | Action::Datagram {
                segmentation: Some(_),
                ..
            } => work.buffer.length().div_ceil(self.share(&work)).max(1),
            _ => 1,
        };
        let max_reads = 1 << self.get(LOG_READS_OUT);
        let requester = &mut self.qp.requester;
        if packets == 0 && !requester.flights.is_empty()
            || work.fence && requester.reads > 0
            || work.awaits_data() && requester.reads >= max_reads
        {
            requester.held = Some(work);
            return false;
        }
        if packets == 0 {
            self.do_locally(work);
            return true;
        }
        self.cx.tally.lso += u64::from(work.segmentation().is_some());
        requester.reads += u32::from(work.awaits_data());
        let first = requester.assigned;
        requester.assigned += packets;
        requester.flights.push_back(Flight {
            work,
            packets: first..first + packets,
        });
        true
    }

    fn do_locally(&mut self, work: Work) {
        let pd = self.pd();
        let failure = match &work.action {
            Action::Fail(syndrome) => Some(*syndrome),
            Action::Local(Some(change)) => self
                .card
                .memory
                .change_key(self.cx.dma, pd, self.qp.number, change)
                .err()
                .map(|error| {
                    self.report(&error);
                    if matches!(change, KeyChange::Invalidate(_)) {
                        Syndrome::LocalProtection
                    } else {
                        Syndrome::Bind
                    }
                }),
            _ => None,
        };
        let Some(syndrome) = failure else {
            return self.succeed(&work);
        };
        self.qp.requester.held = Some(work);
        self.fail_send(0, syndrome);
    }

    pub(super) fn succeed(&mut self, work: &Work) {
        if work.signalled {
            self.complete(
                work.slot,
                Outcome::Sent {
                    opcode: work.opcode,
                    length: work.buffer.length(),
                },
            );
        }
    }

    /// Builds the packet with the number `sequence`.
    fn build(
        &self,
        flight: &Flight,
        sequence: u64,
    ) -> std::result::Result<Packet, (Syndrome, Error)> {
        let Flight { work, packets } = flight;
        let (first, last) = (sequence == packets.start, sequence + 1 == packets.end);
        let (psn, offset) = (
            sequence as u32 & PSN_MASK,
            (sequence - packets.start) * self.share(work),
        );
        let rest = work.buffer.length() - offset;
        let payload = match work.awaits_data() {
            true => Ok(Vec::new()),
            false => self.gather(
                &work.buffer,
                offset,
                if last { rest } else { self.share(work) },
            ),
        };
        let payload = payload.map_err(|error| (Syndrome::LocalProtection, error))?;
        if !self.qp.service.is_connected() {
            let payload = match work.segmentation() {
                Some(segmentation) => segmentation.frame(sequence - packets.start, last, &payload),
                None => payload,
            };
            return self
                .datagram(work, psn, payload)
                .map_err(|error| (Syndrome::LocalOperation, error));
        }
        let mut packet = Packet {
            payload,
            xrc_srq: work.xrc_srq,
            ..self.to_peer()
        };
        packet.bth.psn = psn;
        packet.bth.operation = choose(opcodes(&work.action), first, last);
        packet.bth.ack_request =
            self.qp.service.is_reliable() && (last || sequence % ACK_INTERVAL == 0);
        let reth = |address: u64, rkey| Reth {
            address: address.wrapping_add(offset),
            rkey,
            length: rest as u32,
        };
        match work.action {
            Action::Send {
                immediate,
                invalidate,
            } if last => {
                (packet.immediate, packet.invalidate, packet.bth.solicited) =
                    (immediate, invalidate, work.solicited);
            }
            Action::Write { remote, immediate } => {
                packet.reth = first.then(|| reth(remote.address, remote.key));
                packet.immediate = immediate.filter(|_| last);
                packet.bth.solicited = work.solicited && packet.immediate.is_some();
            }
            Action::Read(remote) => {
                packet.bth.operation = Operation::ReadRequest;
                packet.reth = Some(reth(remote.address, remote.key));
            }
            Action::Atomic(operation, header) => {
                (packet.bth.operation, packet.atomic) = (operation, Some(header))
            }
            _ => {}
        }
        Ok(packet)
    }

    fn send_next(&mut self) {
        let requester = &self.qp.requester;
        let position = requester
            .flights
            .partition_point(|flight| flight.packets.end <= requester.next);
        let flight = &requester.flights[position];
        // One request stands for all the packets of a read's response.
        let after = if flight.work.awaits_data() {
            flight.packets.end
        } else {
            requester.next + 1
        };
        let packet = match self.build(flight, requester.next) {
            Ok(packet) => packet,
            Err((syndrome, error)) => {
                self.report(&error);
                return self.fail_send(position, syndrome);
            }
        };
        let port = self.port();
        if packet.lrh.dlid.is_multicast() {
            self.looped.push((port, packet.clone()));
        }
        self.send(packet);
        self.qp.requester.next = after;
        if !self.qp.service.is_reliable() {
            self.retire(after);
        }
    }

    pub(super) fn transmit(&mut self) {
        for sent in 0.. {
            let Requester {
                acknowledged,
                next,
                assigned,
                paused,
                ..
            } = self.qp.requester;
            if !matches!(self.qp.state, State::ReadyToSend | State::Draining)
                || paused
                || next - acknowledged >= BURST
            {
                break;
            }
            if sent == BURST {
                Timer::Work(self.qp.index).set(self.cx, Duration::ZERO);
                break;
            }
            if next < assigned {
                self.send_next();
            } else if !self.start_next() {
                break;
            }
        }
        self.await_acknowledgement();
        if self.qp.state == State::Draining && self.qp.requester.flights.is_empty() {
            self.qp.state = State::Drained;
            if self.qp.reports_drained {
                self.notify(Notice::Drained);
            }
        }
    }
}
