// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Completions, events and replies that are not true.

use super::chip::Entry;
use super::command::Request;
use super::cq::{Arrival, Completion, Outcome, Syndrome};
use super::eq::{Event, EVENT_TYPE};
use super::field::{byte, compose, word, Narrow};
use super::qp::Slot;
use super::timer::Timer;
use super::{Card, Hca};
use crate::device::{number, Context};
use crate::lies::FLOOD_INTERVAL;
use crate::packet::Packet;
use anyhow::{anyhow, bail, ensure, Result};

pub const LIES: &[&str] = &["cqes", "eqes", "replies", "limits"];
pub const FLOODS: &[&str] = &["cqes", "eqes", "all-eqes"];

/// The commands that describe the card.
const LIMITS: &[&str] = &[
    "QUERY_ADAPTER",
    "QUERY_DEV_CAP",
    "QUERY_DEV_LIM",
    "QUERY_FUNC",
    "QUERY_FW",
    "QUERY_HCA",
    "QUERY_PORT",
    "SET_ICM_SIZE",
];
/// The types of event that drivers know, and the two among them that may end in a reset.
const EVENT_TYPES: &[u32] = &[
    0x00, 0x01, 0x02, 0x03, 0x04, 0x05, 0x06, 0x07, 0x08, 0x09, 0x0a, 0x0e, 0x0f, 0x10, 0x11, 0x12,
    0x13, 0x14, 0x1b, 0x1d, 0x3e,
];
const GRAVE_EVENTS: [u8; 2] = [0x08, 0x0a];

fn event(kind: u8, subtype: u8, subject: u32) -> Entry {
    compose(&[
        (EVENT_TYPE, kind.into()),
        (byte(3), subtype.into()),
        (word(4), subject.into()),
    ])
}

impl Card {
    /// The faults `cq-overrun` and `cq-error`.
    pub(super) fn inject_cq_error(
        &mut self,
        cx: &mut Context,
        overrun: bool,
        arguments: &[&str],
    ) -> Result<()> {
        let chosen = match arguments {
            [] => Vec::from_iter(self.newest_cq.filter(|&cq| self.cq(cq).is_ok())),
            ["all"] => self.cqs.keys().copied().collect(),
            [cq] => vec![number(cq)?],
            _ => bail!("name one CQ, or all"),
        };
        ensure!(!chosen.is_empty(), "there is no such CQ");
        for cq in chosen {
            self.cq(cq).map_err(|error| anyhow!(error.reason))?;
            self.break_cq(cx, cq, overrun);
        }
        Ok(())
    }

    /// The fault `event`.
    pub(super) fn inject_event(&mut self, cx: &mut Context, arguments: &[&str]) -> Result<()> {
        let (kind, subject, subtype) = match *arguments {
            [kind, subject] => (kind, subject, "0"),
            [kind, subject, subtype] => (kind, subject, subtype),
            _ => bail!("the arguments are: TYPE NUMBER [SUBTYPE]"),
        };
        let entry = event(number(kind)?, number(subtype)?, number(subject)?);
        ensure!(
            self.raise(cx, Event::Raw(entry)),
            "no EQ takes events of this type"
        );
        Ok(())
    }

    /// May spoil the mailbox, the immediate result or the status of a command that has run.
    pub(super) fn corrupt_reply(
        &mut self,
        cx: &mut Context,
        name: &str,
        request: &mut Request,
        status: &mut u8,
    ) {
        let (lies, is_limit) = (&mut self.faults.lies, LIMITS.contains(&name));
        if !lies.strikes(cx, if is_limit { "limits" } else { "replies" }) {
            return;
        }
        let mut answer = vec![0; request.answered.get()];
        if !is_limit && lies.random.u8(..4) == 0 {
            *status ^= lies.random.u8(1..);
        } else if answer.is_empty() {
            let mut output = request.output.to_be_bytes();
            lies.spoil(&mut output);
            request.output = u64::from_be_bytes(output);
        } else if cx.dma.read(request.output, &mut answer).is_ok() {
            lies.spoil(&mut answer);
            cx.dma.write(request.output, &answer).ok();
        }
    }

    /// A CQE for one of `qps`, about a WQE that it may or may not have.
    fn invent_cqe(&mut self, qps: &[u32]) -> Entry {
        let (lies, packet) = (&mut self.faults.lies, Packet::default());
        let qp = lies.pick(qps);
        let random = &mut lies.random;
        let scale = random.u8(..17);
        let (counter, length) = (random.u32(..1 << scale), random.u64(..1 << scale));
        let outcome = match random.u8(..4) {
            0 => Outcome::Sent {
                opcode: random.u8(..0x20),
                length,
            },
            1 => Outcome::SendFailed(Syndrome::RemoteAccess),
            2 => Outcome::ReceiveFailed {
                syndrome: Syndrome::Flushed,
                last_slot: None,
            },
            _ => Outcome::Received(Arrival {
                packet: &packet,
                length,
                source_qp: qp,
                pkey_index: 0,
                path_bits: 0,
                ip: None,
            }),
        };
        let slot = Slot {
            counter,
            address: counter << 6,
        };
        let mut entry = self.chip.cqe(
            self,
            &Completion {
                qp,
                xrc_srq: None,
                slot,
                outcome,
            },
        );
        self.faults.lies.vary(&mut entry);
        entry
    }

    /// An EQE about one of `subjects`.
    fn invent_eqe(&mut self, subjects: &[u32], may_be_grave: bool) -> Entry {
        let lies = &mut self.faults.lies;
        loop {
            let mut entry = event(
                lies.pick(EVENT_TYPES) as u8,
                lies.random.u8(..0x18),
                lies.pick(subjects),
            );
            lies.vary(&mut entry);
            if may_be_grave || !GRAVE_EVENTS.contains(&EVENT_TYPE.u8(&entry)) {
                return entry;
            }
        }
    }
}

impl Hca {
    pub(super) fn flood(&mut self, cx: &mut Context) {
        if !self.card.faults.is_absent() && cx.pci.config.bus_master() {
            self.flood_cqs(cx);
            self.flood_eqs(cx, "eqes");
            self.flood_eqs(cx, "all-eqes");
        }
        if self.card.faults.lies.flood_left() > 0 {
            Timer::Flood.set(cx, FLOOD_INTERVAL);
        }
    }

    fn flood_cqs(&mut self, cx: &mut Context) {
        let card = &mut self.card;
        for cq in Vec::from_iter(card.cqs.keys().copied()) {
            let size = card.idle_cq_size(cx, cq).unwrap_or(0);
            let qps = Vec::from_iter(self.qps.users_of_cq(cq));
            for _ in 0..card.faults.lies.batch("cqes", size) {
                let entry = card.invent_cqe(&qps);
                if !card.forge_cqe(cx, cq, entry) {
                    break;
                }
                card.faults.lies.note_flooded(cx, "cqes");
            }
        }
    }

    fn flood_eqs(&mut self, cx: &mut Context, kind: &'static str) {
        let card = &mut self.card;
        let queues = card.cqs.keys().chain(card.srqs.keys()).copied();
        let ports = 1..=card.chip.spec().ports.into();
        let subjects = Vec::from_iter(queues.chain(self.qps.numbers()).chain(ports));
        for (eq, size) in card.events.idle() {
            for _ in 0..card.faults.lies.batch(kind, size) {
                let entry = card.invent_eqe(&subjects, kind == "all-eqes");
                card.faults.lies.note_flooded(cx, kind);
                card.raise_on(cx, eq, Event::Raw(entry));
            }
        }
    }
}
