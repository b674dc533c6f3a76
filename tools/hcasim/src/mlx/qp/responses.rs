// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The requester's side of RC: acknowledgements, responses and retries.

use super::context::RETRIES;
use super::replies::{Nak, ACK, NAK, RNR_NAK, SYNDROME_CODE, SYNDROME_KIND};
use super::wqe::Action;
use super::{Engine, State, PSN_MASK};
use crate::mlx::counters::Diagnostic;
use crate::mlx::cq::Syndrome;
use crate::mlx::timer::Timer;
use crate::packet::{Operation, Packet};
use std::time::Duration;

/// Limited retries must outlast the stalls of an emulated peer, so no wait is shorter than this.
const SHORTEST_WAIT: Duration = Duration::from_millis(50);
/// Unlimited ones need only spare the CPU.
const SHORTEST_ENDLESS_WAIT: Duration = Duration::from_millis(1);
const ENDLESS_RNR_RETRIES: u32 = 7;
const ACK_TIMEOUT_UNIT_NS: u64 = 4096;

pub fn is_response(packet: &Packet) -> bool {
    (Operation::ReadResponseFirst as u8..=Operation::AtomicAcknowledge as u8)
        .contains(&(packet.bth.operation as u8))
}

/// The wait that the code in an RNR NAK asks for: 10, 20, 30, 40, 60, 80 µs and so on.
fn rnr_wait(code: u8) -> Duration {
    let code = if code == 0 { 32 } else { code };
    Duration::from_micros(match code {
        1 => 10,
        _ => (20 + 10 * u64::from(code % 2)) << (code / 2 - 1),
    })
}

impl Engine<'_, '_> {
    /// Takes all packets before `end` as delivered, and completes the WQEs that this finishes.
    pub(super) fn retire(&mut self, end: u64) {
        let requester = &mut self.qp.requester;
        if end <= requester.acknowledged {
            return;
        }
        (requester.acknowledged, requester.next) = (end, requester.next.max(end));
        (requester.retries, requester.rnr_retries) = (0, 0);
        if !requester.paused {
            Timer::Retry(self.qp.index).cancel(self.cx);
        }
        while self
            .qp
            .requester
            .flights
            .front()
            .is_some_and(|flight| flight.packets.end <= end)
        {
            if let Some(flight) = self.qp.requester.flights.pop_front() {
                self.qp.requester.reads -= u32::from(flight.work.awaits_data());
                self.succeed(&flight.work);
            }
        }
    }

    /// Retires what an acknowledgement of all before `end` covers. That stops at a read or atomic
    /// whose data was lost, which the timer then asks for again. True if it reached `end`.
    fn acknowledge(&mut self, end: u64) -> bool {
        let requester = &self.qp.requester;
        let mut covered = requester
            .flights
            .iter()
            .take_while(|flight| flight.packets.start < end);
        let read = covered.find(|flight| flight.work.awaits_data());
        self.retire(read.map_or(end, |flight| flight.packets.start));
        self.qp.requester.acknowledged == end && !self.qp.requester.flights.is_empty()
    }

    pub(super) fn take_response(&mut self, packet: &Packet) {
        let requester = &self.qp.requester;
        let ahead = packet.bth.psn.wrapping_sub(requester.acknowledged as u32) & PSN_MASK;
        let sequence = requester.acknowledged + u64::from(ahead);
        if sequence >= requester.assigned {
            return;
        }
        let syndrome = packet.aeth.map_or(ACK, |aeth| aeth.syndrome);
        let (kind, code) = (syndrome & SYNDROME_KIND, syndrome & SYNDROME_CODE);
        if packet.bth.operation == Operation::Acknowledge && kind == ACK {
            self.acknowledge(sequence + 1);
        } else if self.acknowledge(sequence) {
            match kind {
                ACK => self.take_data(packet, sequence),
                RNR_NAK => self.wait_for_receiver(code),
                NAK if code == Nak::Sequence as u8 => {
                    self.note(Diagnostic::SequenceNakReceived);
                    self.go_back()
                }
                NAK if code == Nak::InvalidRequest as u8 => {
                    self.fail_send(0, Syndrome::RemoteInvalidRequest)
                }
                NAK if code == Nak::Access as u8 => self.fail_send(0, Syndrome::RemoteAccess),
                _ => self.fail_send(0, Syndrome::RemoteOperation),
            }
        }
        self.transmit();
    }

    /// Takes a response to the oldest WQE.
    fn take_data(&mut self, packet: &Packet, sequence: u64) {
        let flight = &self.qp.requester.flights[0];
        let (buffer, offset) = (
            &flight.work.buffer,
            (sequence - flight.packets.start) * self.mtu(),
        );
        let written = match (&flight.work.action, packet.atomic_ack) {
            (Action::Atomic(..), Some(original)) => {
                self.scatter(buffer, 0, &original.to_le_bytes())
            }
            (Action::Read(_), None)
                if packet.payload.len() as u64 == (buffer.length() - offset).min(self.mtu()) =>
            {
                self.scatter(buffer, offset, &packet.payload)
            }
            _ => return self.fail_send(0, Syndrome::BadResponse),
        };
        match written {
            Ok(()) => self.retire(sequence + 1),
            Err(error) => {
                self.report(&error);
                self.fail_send(0, Syndrome::LocalProtection);
            }
        }
    }

    fn wait_for_receiver(&mut self, code: u8) {
        self.note(Diagnostic::RnrNakReceived);
        let limit = self.get(self.layout().rnr_retries);
        let requester = &mut self.qp.requester;
        if requester.paused {
            return;
        }
        let endless = limit == ENDLESS_RNR_RETRIES;
        if !endless && requester.rnr_retries >= limit {
            return self.fail_send(0, Syndrome::RnrRetriesExceeded);
        }
        requester.rnr_retries = requester.rnr_retries.saturating_add(1);
        (requester.paused, requester.retries) = (true, 0);
        let shortest = if endless {
            SHORTEST_ENDLESS_WAIT.saturating_mul(requester.rnr_retries)
        } else {
            SHORTEST_WAIT
        };
        Timer::Retry(self.qp.index).set(self.cx, rnr_wait(code).max(shortest.min(SHORTEST_WAIT)));
    }

    /// Sends again all that is not acknowledged, if a retry or an alternate path is left.
    fn go_back(&mut self) {
        if self.qp.requester.retries >= self.get(RETRIES) {
            if !(self.is_armed() && self.migrate()) {
                self.fail_send(0, Syndrome::RetriesExceeded);
            }
            return;
        }
        self.qp.requester.retries += 1;
        self.qp.requester.next = self.qp.requester.acknowledged;
    }

    /// Starts the acknowledgement timer, if packets are out and it is not running.
    pub(super) fn await_acknowledgement(&mut self) {
        let (timer, exponent) = (
            Timer::Retry(self.qp.index),
            self.get(self.layout().ack_timeout()),
        );
        let requester = &self.qp.requester;
        if exponent != 0 && requester.next > requester.acknowledged && !timer.is_set(self.cx) {
            timer.set(
                self.cx,
                Duration::from_nanos(ACK_TIMEOUT_UNIT_NS << exponent).max(SHORTEST_WAIT),
            );
        }
    }

    pub fn retry(&mut self) {
        let requester = &mut self.qp.requester;
        if std::mem::take(&mut requester.paused) {
            requester.next = requester.acknowledged;
        } else if !requester.flights.is_empty() && self.qp.state != State::Error {
            self.note(Diagnostic::TimeOut);
            self.go_back();
        }
        self.run();
    }
}
