// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Completions, events and replies that are not true.

use super::messages::{Header, Report, Resource, Status, Subject};
use super::{Firmware, Memory, Registers, VERBS_DEPTH};
use crate::device::Context;
use crate::lies::Lies;
use std::ops::RangeInclusive;

const EVENT_IDS: RangeInclusive<u8> = 0x81..=0xaf;
const REQUEST_IDS: RangeInclusive<u8> = 0..=50;
const MESSAGE_SIZE: usize = 64;

fn any_header(lies: &mut Lies) -> Header {
    let random = &mut lies.random;
    Header {
        count: random.u32(..4),
        id: random.u8(REQUEST_IDS),
        result: if random.bool() { 0 } else { random.u8(..) },
        cookie: random.u64(..) >> random.u8(..64),
        ..Header::default()
    }
}

impl Firmware {
    /// May spoil the completions and events that are about to be delivered.
    pub fn corrupt_reports(&mut self, cx: &mut Context, lies: &mut Lies) {
        for report in &mut self.reports {
            match report {
                Report::Completion { entry, .. } => lies.corrupt(cx, "cqes", &mut entry.0),
                Report::Event(message) => lies.corrupt(cx, "events", &mut message.0),
            }
        }
    }

    /// Fills the queues that the host has emptied.
    pub fn flood(
        &mut self,
        cx: &mut Context,
        memory: &mut Memory,
        registers: &mut Registers,
        lies: &mut Lies,
    ) {
        self.flood_cqs(cx, memory, lies);
        for (kind, is_reply) in [("replies", true), ("events", false)] {
            let outbox = if is_reply {
                &self.replies
            } else {
                &self.events
            };
            if !outbox.ring.is_empty(memory) {
                continue;
            }
            for _ in 0..lies.batch(kind, VERBS_DEPTH.into()) {
                let mut message = if is_reply {
                    any_header(lies).write().0
                } else {
                    self.invent_event(lies)
                };
                message.resize(MESSAGE_SIZE, 0);
                lies.vary(&mut message);
                lies.note_flooded(cx, kind);
                if is_reply {
                    &mut self.replies
                } else {
                    &mut self.events
                }
                .backlog
                .push_back(message);
            }
        }
        self.deliver(cx.dma, memory, registers);
    }

    fn flood_cqs(&mut self, cx: &mut Context, memory: &Memory, lies: &mut Lies) {
        let qps = Vec::from_iter(self.qps.entries.values());
        let idle = self
            .cqs
            .entries
            .iter()
            .filter(|(_, cq)| !cq.overflowed && cq.ring.is_empty(memory));
        for (&place, cq) in idle {
            for _ in 0..lies.batch("cqes", cq.ring.placement.depth.into()) {
                let header = any_header(lies);
                let mut entry = match lies.random.choice(&qps) {
                    Some(qp) => qp.entry(header, lies.random.u32(..), 0),
                    None => header.write(),
                };
                lies.vary(&mut entry.0);
                lies.note_flooded(cx, "cqes");
                self.reports.push(Report::Completion {
                    cq: place,
                    entry,
                    solicited: true,
                });
            }
        }
    }

    fn invent_event(&self, lies: &mut Lies) -> Vec<u8> {
        let random = &mut lies.random;
        let id = random.u8(EVENT_IDS);
        if let Some(qp) = random
            .choice(self.qps.entries.values())
            .filter(|_| random.bool())
        {
            return qp.event(id, Status::Ok).0;
        }
        let subject = Subject {
            resource: [Resource::Qp, Resource::Listener, Resource::Cq][random.usize(..3)],
            handle: random.u32(..),
            context: random.u64(..) >> random.u8(..64),
            qp_state: random.u32(..0x40),
        };
        subject.event(id, Status::Ok).0
    }
}
