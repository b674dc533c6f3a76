// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The counters of transport errors, and Hermon's of the traffic of sets of QPs.

use super::chip::Generation;
use super::command::{Request, REPORT_SIZE};
use super::cq::{Outcome, Syndrome};
use super::error::{require, Result};
use super::field::{compose, quad, word, Narrow};
use super::{Card, Hca};
use crate::agent::CounterSet;
use crate::device::Context;
use crate::packet::Packet;
use std::collections::BTreeMap;

pub const INTERFACE_COUNTERS: usize = 256;
const DIAGNOSTICS_SIZE: usize = 0x200;
/// The opcode modifier of DIAG_RPRT that asks for the transport's counters.
const TRANSPORT: u8 = 2;
const CLEAR: u32 = 1 << 31;

/// Each counter, as its offset in the answer to DIAG_RPRT.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Diagnostic {
    ReceiveLength = 0x00,
    SendLength = 0x04,
    ReceiveOperation = 0x08,
    SendOperation = 0x0c,
    ReceiveProtection = 0x18,
    SendProtection = 0x1c,
    ReceiveFlushed = 0x20,
    SendFlushed = 0x24,
    Bind = 0x2c,
    BadResponse = 0x34,
    InvalidRequestSent = 0x44,
    InvalidRequestReceived = 0x48,
    AccessDeniedByPeer = 0x4c,
    AccessDeniedToPeer = 0x50,
    RemoteOperation = 0x54,
    OperationFailedForPeer = 0x58,
    RetriesExceeded = 0x5c,
    RnrRetriesExceeded = 0x64,
    RnrNakSent = 0x68,
    RnrNakReceived = 0x6c,
    OutOfSequence = 0x100,
    SequenceNakReceived = 0x104,
    DatagramDropped = 0x118,
    UnreliableDropped = 0x120,
    Duplicate = 0x130,
    TimeOut = 0x134,
    CqOverrun = 0x1a0,
}

impl Diagnostic {
    fn since(self) -> Generation {
        match self {
            Self::RnrNakSent | Self::RnrNakReceived | Self::Duplicate | Self::TimeOut => {
                Generation::ConnectX
            }
            _ => Generation::InfiniHost,
        }
    }

    /// The counter that a completion adds to.
    pub fn of(outcome: &Outcome) -> Option<Self> {
        Some(match *outcome {
            Outcome::Sent { .. } | Outcome::Received(_) => return None,
            Outcome::ReceiveFailed { syndrome, .. } => match syndrome {
                Syndrome::LocalLength => Self::ReceiveLength,
                Syndrome::LocalProtection => Self::ReceiveProtection,
                Syndrome::Flushed => Self::ReceiveFlushed,
                _ => Self::ReceiveOperation,
            },
            Outcome::SendFailed(syndrome) => match syndrome {
                Syndrome::LocalLength => Self::SendLength,
                Syndrome::LocalOperation => Self::SendOperation,
                Syndrome::LocalProtection => Self::SendProtection,
                Syndrome::Flushed => Self::SendFlushed,
                Syndrome::Bind => Self::Bind,
                Syndrome::BadResponse => Self::BadResponse,
                Syndrome::RemoteInvalidRequest => Self::InvalidRequestSent,
                Syndrome::RemoteAccess => Self::AccessDeniedByPeer,
                Syndrome::RemoteOperation => Self::RemoteOperation,
                Syndrome::RetriesExceeded => Self::RetriesExceeded,
                Syndrome::RnrRetriesExceeded => Self::RnrRetriesExceeded,
            },
        })
    }
}

/// A direction of traffic, as the offset of its count of packets. That of bytes follows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    In = 0x10,
    Out = 0x20,
}

#[derive(Default)]
pub struct Counters {
    /// By port, where 0 stands for none.
    diagnostics: BTreeMap<(u8, Diagnostic), u32>,
    /// Packets and bytes, by the index of the counter.
    interfaces: BTreeMap<(u8, Direction), (u64, u64)>,
}

impl Counters {
    pub fn note(&mut self, port: u8, diagnostic: Diagnostic) {
        let count = self.diagnostics.entry((port, diagnostic)).or_default();
        *count = count.wrapping_add(1);
    }

    pub fn note_packet(&mut self, index: u8, direction: Direction, packet: &Packet) {
        let (packets, bytes) = self.interfaces.entry((index, direction)).or_default();
        *packets += 1;
        *bytes += 4 * packet.words();
    }
}

impl Card {
    /// What the performance management agent offers.
    pub(super) fn port_counters(&self) -> CounterSet {
        if self.faults.old_firmware {
            CounterSet::Basic
        } else if self.is_at_least(Generation::ConnectX3) {
            CounterSet::Full
        } else {
            CounterSet::Extended
        }
    }
}

impl Hca {
    pub(super) fn diag_rprt(&mut self, cx: &mut Context, request: &mut Request) -> Result {
        require!(
            request.variant == TRANSPORT,
            BadOpcode,
            "the model has only the transport's counters"
        );
        let wanted = (request.modifier != 0)
            .then(|| self.port(request))
            .transpose()?;
        require!(
            wanted.is_none() || self.card.is_at_least(Generation::ConnectX3),
            "this firmware has no counters for each port"
        );
        let mut report = [0; DIAGNOSTICS_SIZE];
        for (&(port, diagnostic), &count) in &self.card.counters.diagnostics {
            let field = word(diagnostic as usize);
            if self.card.is_at_least(diagnostic.since())
                && wanted.is_none_or(|wanted| wanted == port)
            {
                let sum = field.u32(&report).wrapping_add(count);
                field.set(&mut report, sum);
            }
        }
        request.outbox(cx, &report)
    }

    pub(super) fn query_if_stat(&mut self, cx: &mut Context, request: &mut Request) -> Result {
        require!(
            self.card.memory.tables.interface_counters,
            BadOpcode,
            "INIT_HCA has not enabled the interface counters"
        );
        let index = request.modifier & !CLEAR;
        require!(
            (index as usize) < INTERFACE_COUNTERS,
            BadIndex,
            "there is no such counter"
        );
        let mut fields = Vec::new();
        for direction in [Direction::In, Direction::Out] {
            let counts = self
                .card
                .counters
                .interfaces
                .entry((index as u8, direction))
                .or_default();
            let field = quad(direction as usize);
            fields.extend([(field, counts.0), (field.nth(1), counts.1)]);
            if request.modifier & CLEAR != 0 {
                *counts = (0, 0);
            }
        }
        request.outbox(cx, &compose::<REPORT_SIZE>(&fields))
    }
}
