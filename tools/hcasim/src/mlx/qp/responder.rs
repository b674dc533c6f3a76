// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The responder of RC, UC and XRC: carries out the requests that arrive.

use super::atomic::{self, is_atomic, ATOMIC_SIZE};
use super::context::{ALLOWS_ATOMIC, ALLOWS_READ, ALLOWS_WRITE, RNR_TIMER};
use super::replies::{Body, Nak, Reply, NAK, PLAIN_ACK, RNR_NAK};
use super::{Engine, Receive, ReceiveQueue, State, BURST, PSN_MASK};
use crate::mlx::chip::Generation;
use crate::mlx::counters::Diagnostic;
use crate::mlx::cq::Syndrome;
use crate::mlx::eq::Notice;
use crate::mlx::error::{Error, Result};
use crate::mlx::field::Field;
use crate::mlx::memory::{Access, Extents};
use crate::mlx::srq::XrcTarget;
use crate::packet::{Operation, Packet, Reth};
use std::collections::VecDeque;

/// The results of atomics that are kept for requests that come again.
const ATOMICS_KEPT: usize = 128;

/// A message of which more is to come, and the bytes of it so far.
#[derive(Clone, Copy)]
enum Partial {
    Send(u64),
    Write(Reth, u64),
}

#[derive(Default)]
pub struct Responder {
    pub expected: u32,
    pub messages: u32,
    /// The counter of the QP's own receive queue.
    pub consumed: u32,
    /// The receive of the message in progress.
    pub receive: Option<Receive>,
    pub replies: VecDeque<Reply>,
    /// The receive queue is beyond repair, and is not read again.
    pub jammed: bool,
    /// The SRQ that the last request of XRC named.
    pub xrc: Option<XrcTarget>,
    partial: Option<Partial>,
    /// The expected packet has been asked for, so later ones are dropped in silence.
    nak_sent: bool,
    established: bool,
    atomics: VecDeque<(u32, u64)>,
}

/// Why a request was not carried out.
enum Refusal {
    NotReady,
    /// The request is to blame.
    Request(Nak),
    /// Its receive WQE is, which has completed with an error.
    Receive(Nak),
}

const INVALID: Refusal = Refusal::Request(Nak::InvalidRequest);

type Verdict<T = ()> = std::result::Result<T, Refusal>;

/// Whether a packet begins a message, and whether it ends one.
fn bounds(operation: Operation) -> (bool, bool) {
    use Operation::*;
    match operation {
        SendFirst | WriteFirst => (true, false),
        SendMiddle | WriteMiddle => (false, false),
        SendLast | SendLastImmediate | SendLastInvalidate | WriteLast | WriteLastImmediate => {
            (false, true)
        }
        _ => (true, true),
    }
}

impl Engine<'_, '_> {
    /// The PD that the keys of a request must be in. For XRC, it is that of the SRQ.
    fn request_pd(&self) -> u32 {
        self.qp.responder.xrc.map_or(self.pd(), |target| target.pd)
    }

    fn find_xrc_target(&mut self, packet: &Packet) -> Verdict {
        if let ReceiveQueue::Domain(domain) = self.qp.queues.receive {
            let (srq, domain) = packet.xrc_srq.zip(domain).ok_or(INVALID)?;
            let target = self
                .card
                .xrc_target(srq, domain)
                .inspect_err(|error| self.report(error));
            self.qp.responder.xrc = Some(target.or(Err(INVALID))?);
        }
        Ok(())
    }

    pub(super) fn remote(
        &self,
        key: u32,
        pd: u32,
        access: Access,
        address: u64,
        length: u64,
    ) -> Result<Extents> {
        match length {
            0 => Ok(Extents::default()),
            _ => self
                .card
                .memory
                .resolve(self.cx.dma, key, pd, access, address, length),
        }
    }

    fn denied(&self, error: Error) -> Refusal {
        self.report(&error);
        Refusal::Request(Nak::Access)
    }

    /// Checks a whole RDMA request against the QP and the key. An empty one needs no key.
    fn authorize(
        &self,
        enabled: Field,
        access: Access,
        Reth {
            address,
            rkey,
            length,
        }: Reth,
    ) -> Verdict {
        if self.get(enabled) == 0 {
            return Err(INVALID);
        }
        if length > 0 {
            let memory = &self.card.memory;
            let checked = memory.check(rkey, self.request_pd(), access, address, length.into());
            checked
                .and_then(|_| memory.check_reachable(rkey, self.qp.number))
                .map_err(|error| self.denied(error))?;
        }
        Ok(())
    }

    fn take_send(&mut self, packet: &Packet, offset: u64, last: bool) -> Verdict {
        let receive = self.take_receive().ok_or(Refusal::NotReady)?;
        if let Err(syndrome) = self.fill(&receive, offset, &packet.payload) {
            self.fail_receive(receive, syndrome);
            return Err(Refusal::Receive(if syndrome == Syndrome::LocalLength {
                Nak::InvalidRequest
            } else {
                Nak::Operation
            }));
        }
        let (length, pd) = (offset + packet.payload.len() as u64, self.request_pd());
        let invalidated = packet
            .invalidate
            .map_or(Ok(()), |key| self.card.memory.invalidate(key, pd));
        if last && invalidated.is_ok() {
            self.complete_receive(receive, packet, length);
        } else {
            self.qp.responder.receive = Some(receive);
        }
        self.qp.responder.partial = (!last).then_some(Partial::Send(length));
        invalidated.map_err(|error| self.denied(error))
    }

    fn take_write(&mut self, packet: &Packet, target: Reth, offset: u64, last: bool) -> Verdict {
        let length = packet.payload.len() as u64;
        let end = offset + length;
        if end > target.length.into() || last != (end == u64::from(target.length)) {
            return Err(INVALID);
        }
        if packet.immediate.is_some() {
            self.qp.responder.receive = Some(self.take_receive().ok_or(Refusal::NotReady)?);
        }
        let extents = self.remote(
            target.rkey,
            self.request_pd(),
            Access::RemoteWrite,
            target.address.wrapping_add(offset),
            length,
        );
        extents
            .and_then(|extents| extents.write(self.cx.dma, &packet.payload))
            .map_err(|error| self.denied(error))?;
        self.qp.responder.partial = (!last).then_some(Partial::Write(target, end));
        if let Some(receive) = self
            .qp
            .responder
            .receive
            .take_if(|_| packet.immediate.is_some())
        {
            self.complete_receive(receive, packet, end);
        }
        Ok(())
    }

    /// Returns the packets of the response.
    fn take_read(&mut self, packet: &Packet) -> Verdict<u32> {
        let rest = packet.reth.ok_or(INVALID)?;
        self.authorize(ALLOWS_READ, Access::RemoteRead, rest)?;
        self.reply(
            packet.bth.psn,
            Body::Data {
                rest,
                pd: self.request_pd(),
                first: true,
            },
        );
        Ok(rest.length.div_ceil(self.mtu() as u32).max(1))
    }

    fn take_atomic(&mut self, packet: &Packet) -> Verdict {
        let request = packet
            .atomic
            .filter(|request| request.address % ATOMIC_SIZE == 0)
            .ok_or(INVALID)?;
        let target = Reth {
            address: request.address,
            rkey: request.rkey,
            length: ATOMIC_SIZE as u32,
        };
        self.authorize(ALLOWS_ATOMIC, Access::Atomic, target)?;
        let update = || -> Result<u64> {
            let extents = self.remote(
                target.rkey,
                self.request_pd(),
                Access::Atomic,
                target.address,
                ATOMIC_SIZE,
            )?;
            let original =
                u64::from_le_bytes(extents.read(self.cx.dma)?.try_into().unwrap_or_default());
            let Some(value) = atomic::apply(packet.bth.operation, &request, original) else {
                return Ok(original);
            };
            extents
                .write(self.cx.dma, &value.to_le_bytes())
                .map(|()| original)
        };
        let original = update().map_err(|error| self.denied(error))?;
        self.qp.responder.atomics.truncate(ATOMICS_KEPT - 1);
        self.qp
            .responder
            .atomics
            .push_front((packet.bth.psn, original));
        self.reply(packet.bth.psn, Body::Original(original));
        Ok(())
    }

    /// Carries out the expected request, and returns how many sequence numbers it takes.
    fn execute(&mut self, packet: &Packet) -> Verdict<u32> {
        use Operation::*;
        let (first, last) = bounds(packet.bth.operation);
        let length = packet.payload.len() as u64;
        let partial = self.qp.responder.partial;
        if first != partial.is_none() || length > self.mtu() || !last && length < self.mtu() {
            return Err(INVALID);
        }
        let reliable = self.qp.service.is_reliable();
        match (packet.bth.operation, partial) {
            (ReadRequest, _) if reliable => return self.take_read(packet),
            (CompareSwap | FetchAdd, _) if reliable => return self.take_atomic(packet).map(|()| 1),
            (MaskedCompareSwap | MaskedFetchAdd, _)
                if reliable && self.card.is_at_least(Generation::ConnectX) =>
            {
                return self.take_atomic(packet).map(|()| 1)
            }
            (WriteFirst | WriteOnly | WriteOnlyImmediate, _) => {
                let target = packet.reth.ok_or(INVALID)?;
                self.authorize(ALLOWS_WRITE, Access::RemoteWrite, target)?;
                self.take_write(packet, target, 0, last)?;
            }
            (
                WriteMiddle | WriteLast | WriteLastImmediate,
                Some(Partial::Write(target, offset)),
            ) => {
                self.take_write(packet, target, offset, last)?;
            }
            (SendFirst | SendOnly | SendOnlyImmediate | SendOnlyInvalidate, _) => {
                self.take_send(packet, 0, last)?
            }
            (
                SendMiddle | SendLast | SendLastImmediate | SendLastInvalidate,
                Some(Partial::Send(offset)),
            ) => {
                self.take_send(packet, offset, last)?;
            }
            _ => return Err(INVALID),
        }
        if packet.bth.ack_request && reliable {
            self.reply(packet.bth.psn, Body::Syndrome(PLAIN_ACK));
        }
        Ok(1)
    }

    /// Answers a request that has come before, without doing it again unless it is a read.
    fn repeat(&mut self, packet: &Packet) -> Verdict {
        let (psn, responder) = (packet.bth.psn, &self.qp.responder);
        match packet.bth.operation {
            Operation::ReadRequest => drop(self.take_read(packet)?),
            operation if is_atomic(operation) => {
                let &(_, original) = responder
                    .atomics
                    .iter()
                    .find(|(kept, _)| *kept == psn)
                    .ok_or(INVALID)?;
                self.reply(psn, Body::Original(original));
            }
            _ if packet.bth.ack_request => self.reply(psn, Body::Syndrome(PLAIN_ACK)),
            _ => {}
        }
        Ok(())
    }

    fn take_in_order(&mut self, packet: &Packet) -> Verdict {
        // An acknowledgement counts the message that it ends.
        let before = self.qp.responder.messages;
        self.qp.responder.messages = before.wrapping_add(bounds(packet.bth.operation).1.into());
        let taken = self
            .execute(packet)
            .inspect_err(|_| self.qp.responder.messages = before)?;
        self.qp.responder.expected = (packet.bth.psn + taken) & PSN_MASK;
        self.qp.responder.nak_sent = false;
        Ok(())
    }

    fn take_reliable(&mut self, packet: &Packet) {
        let (psn, expected) = (packet.bth.psn, self.qp.responder.expected);
        let verdict = match psn.wrapping_sub(expected) & PSN_MASK {
            0 => self
                .find_xrc_target(packet)
                .and_then(|()| self.take_in_order(packet)),
            ahead if ahead > PSN_MASK / 2 => {
                self.note(Diagnostic::Duplicate);
                self.find_xrc_target(packet)
                    .and_then(|()| self.repeat(packet))
            }
            _ => {
                self.note(Diagnostic::OutOfSequence);
                if !std::mem::replace(&mut self.qp.responder.nak_sent, true) {
                    self.reply(expected, Body::Syndrome(NAK | Nak::Sequence as u8));
                }
                Ok(())
            }
        };
        let (nak, notice) = match verdict {
            Ok(()) => return self.send_replies(BURST),
            Err(Refusal::NotReady) => {
                self.note(Diagnostic::RnrNakSent);
                self.qp.responder.nak_sent = true;
                self.reply(psn, Body::Syndrome(RNR_NAK | self.get(RNR_TIMER) as u8));
                return self.send_replies(BURST);
            }
            Err(Refusal::Request(Nak::Access)) => (Nak::Access, Some(Notice::AccessError)),
            Err(Refusal::Request(nak)) => (nak, Some(Notice::InvalidRequest)),
            Err(Refusal::Receive(nak)) => (nak, None),
        };
        match nak {
            Nak::Access => self.note(Diagnostic::AccessDeniedToPeer),
            Nak::InvalidRequest => self.note(Diagnostic::InvalidRequestReceived),
            Nak::Operation => self.note(Diagnostic::OperationFailedForPeer),
            Nak::Sequence => {}
        }
        self.reply(psn, Body::Syndrome(NAK | nak as u8));
        self.send_replies(u64::MAX);
        match notice {
            Some(notice) => self.break_down(notice),
            None => self.enter_error(),
        }
    }

    /// UC drops a message that loses a packet or is refused, and begins again with the next.
    fn take_unreliable(&mut self, packet: &Packet) {
        let responder = &mut self.qp.responder;
        if packet.bth.psn != responder.expected || bounds(packet.bth.operation).0 {
            responder.partial = None;
        }
        match self.take_in_order(packet) {
            Ok(()) => {}
            Err(Refusal::Receive(_)) => self.enter_error(),
            Err(Refusal::NotReady) => {
                self.note(Diagnostic::UnreliableDropped);
                self.qp.responder.partial = None;
            }
            Err(_) => self.qp.responder.partial = None,
        }
    }

    pub(super) fn take_request(&mut self, packet: &Packet) {
        if !std::mem::replace(&mut self.qp.responder.established, true)
            && self.qp.state == State::ReadyToReceive
        {
            self.notify(Notice::Established);
        }
        if self.qp.service.is_reliable() {
            self.take_reliable(packet)
        } else {
            self.take_unreliable(packet)
        }
    }
}
