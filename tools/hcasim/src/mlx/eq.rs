// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Event queues and interrupts.

use super::chip::{Entry, Ownership};
use super::command::Request;
use super::error::{require, violation, Result};
use super::field::{bit, bits, byte, compose, half, number, quad, word, Field, Narrow};
use super::memory::{Access, Kind, Ring};
use super::{Card, Hca};
use crate::device::Context;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

const CONTEXT_SIZE: usize = 0x40;
const IGNORE_OVERRUN: Field = bit(0, 17);
const STATE: Field = bits(0, 9, 8);
const STATE_ARMED: u8 = 1;
const CONSUMER: Field = word(0x28);
const PRODUCER: Field = word(0x2c);
const MAX_ENTRIES: u32 = 1 << 22;
/// Drivers leave this many entries spare, and so must report their progress this often.
const SPARE_ENTRIES: u32 = 128;
const UNMAP: u32 = 1 << 31;

/// An event that names one CQ, QP or SRQ.
#[derive(Clone, Copy)]
pub enum Notice {
    Completion = 0x00,
    Migrated = 0x01,
    Established = 0x02,
    Drained = 0x03,
    QpFatal = 0x05,
    MigrationFailed = 0x07,
    InvalidRequest = 0x10,
    AccessError = 0x11,
    LastWqe = 0x13,
    SrqLimit = 0x14,
}

#[derive(Clone, Copy)]
pub enum Event {
    About(Notice, u32),
    CqError { cq: u32, overrun: bool },
    Port { port: u8, active: bool },
    Command { token: u16, status: u8, output: u64 },
    Raw(Entry),
}

pub const EVENT_TYPE: Field = byte(1);

impl Event {
    fn entry(self) -> Entry {
        match self {
            Self::Raw(entry) => entry,
            Self::About(notice, object) => {
                compose(&[(EVENT_TYPE, notice as u64), (number(4), object.into())])
            }
            Self::CqError { cq, overrun } => compose(&[
                (EVENT_TYPE, 0x04),
                (number(4), cq.into()),
                (byte(0x0f), if overrun { 1 } else { 2 }),
            ]),
            Self::Port { port, active } => compose(&[
                (EVENT_TYPE, 0x09),
                (byte(3), if active { 4 } else { 1 }),
                (bits(0x0c, 29, 28), port.into()),
            ]),
            Self::Command {
                token,
                status,
                output,
            } => compose(&[
                (EVENT_TYPE, 0x0a),
                (half(6), token.into()),
                (byte(0x0f), status.into()),
                (quad(0x10), output),
            ]),
        }
    }
}

pub struct EqSetup {
    pub ring: Ring,
    /// The MSI-X vector, which counts only while MSI-X is enabled.
    pub vector: u16,
}

struct Eq {
    ring: Ring,
    vector: u16,
    context: [u8; CONTEXT_SIZE],
    armed: bool,
    producer: u32,
    consumer: u32,
    /// Events that wait for room. The model outruns an emulated CPU as no card outruns a real one.
    backlog: VecDeque<Event>,
}

#[derive(Default)]
pub struct Events {
    queues: BTreeMap<u32, Eq>,
    /// The EQ for each type of event.
    routes: BTreeMap<u8, u32>,
}

impl Events {
    pub fn count(&self) -> usize {
        self.queues.len()
    }

    pub fn first_in(&self, numbers: Range<u32>) -> Option<u32> {
        self.queues.range(numbers).next().map(|(&number, _)| number)
    }

    /// The EQs that their driver has emptied, each with its size.
    pub fn idle(&self) -> Vec<(u32, u32)> {
        let idle = self
            .queues
            .iter()
            .filter(|(_, eq)| eq.producer == eq.consumer);
        idle.map(|(&number, eq)| (number, eq.ring.size())).collect()
    }

    pub fn check_exists(&mut self, number: u32) -> Result {
        self.get(number).map(drop)
    }

    fn get(&mut self, number: u32) -> Result<&mut Eq> {
        let eq = self.queues.get_mut(&number);
        eq.ok_or_else(|| violation!(BadResourceState, "the hardware does not own EQ {number}"))
    }
}

pub fn is_unmap(request: &Request) -> bool {
    request.modifier & UNMAP != 0
}

impl Card {
    /// Reports an event to the EQ that its type is mapped to. False if there is none.
    pub(super) fn raise(&mut self, cx: &mut Context, event: Event) -> bool {
        let route = self
            .events
            .routes
            .get(&EVENT_TYPE.u8(&event.entry()))
            .copied();
        route
            .inspect(|&number| self.raise_on(cx, number, event))
            .is_some()
    }

    pub(super) fn raise_on(&mut self, cx: &mut Context, number: u32, event: Event) {
        let result = self.enqueue(cx, number, event);
        self.settle(cx, format_args!("EQ {number}"), result);
    }

    fn enqueue(&mut self, cx: &mut Context, number: u32, event: Event) -> Result {
        let eq = self.events.get(number)?;
        require!(
            eq.backlog.len() < eq.ring.size() as usize,
            "overflow: the consumer index is not being reported"
        );
        eq.backlog.push_back(event);
        self.drain(cx, number)
    }

    /// Writes the events that have room, and interrupts if the EQ is armed and not empty.
    fn drain(&mut self, cx: &mut Context, number: u32) -> Result {
        if self.faults.is_absent() {
            return Ok(());
        }
        let eq = self.events.get(number)?;
        while eq.producer.wrapping_sub(eq.consumer) < eq.ring.size()
            || IGNORE_OVERRUN.is_set(&eq.context)
        {
            let Some(event) = eq.backlog.pop_front() else {
                break;
            };
            let mut entry = event.entry();
            if !matches!(event, Event::Command { .. } | Event::Raw(_)) {
                self.faults.lies.corrupt(cx, "eqes", &mut entry);
            }
            eq.ring.publish(
                cx.dma,
                &self.memory,
                self.chip.spec().ownership,
                eq.producer,
                entry,
            )?;
            eq.producer = eq.producer.wrapping_add(1);
        }
        if eq.armed && eq.producer != eq.consumer {
            eq.armed = false;
            if !cx.pci.config.msix_enabled() {
                cx.pci.set_intx(!self.faults.no_intx);
            } else if !self.faults.no_msix {
                cx.pci.signal_msix(eq.vector);
            }
        }
        Ok(())
    }

    pub(super) fn arm_eq(&mut self, cx: &mut Context, number: u32) -> Result {
        self.events.get(number)?.armed = true;
        self.drain(cx, number)
    }

    pub(super) fn set_eq_index(&mut self, cx: &mut Context, number: u32, index: u32) -> Result {
        let spec = self.chip.spec();
        let eq = self.events.get(number)?;
        let (first, consumed) = (
            eq.consumer,
            index.wrapping_sub(eq.consumer) & spec.index_mask,
        );
        require!(
            consumed <= eq.producer.wrapping_sub(first),
            "the consumer index {index} of EQ {number} is outside {first} to {}",
            eq.producer
        );
        eq.consumer = first.wrapping_add(consumed);
        if spec.ownership == Ownership::HandedBack {
            (0..consumed).try_for_each(|n| {
                eq.ring
                    .check_handed_back(cx.dma, &self.memory, first.wrapping_add(n))
            })?;
        }
        self.drain(cx, number)?;
        require!(
            consumed <= SPARE_ENTRIES,
            "the consumer index of EQ {number} moves by {consumed}: it must be reported every {SPARE_ENTRIES} events"
        );
        Ok(())
    }
}

impl Hca {
    pub(super) fn sw2hw_eq(&mut self, cx: &mut Context, request: &mut Request) -> Result {
        let (number, context, card) = (request.modifier, request.inbox(cx)?, &mut self.card);
        let context: [u8; CONTEXT_SIZE] = context;
        card.memory.admit(Kind::Eq, number)?;
        require!(
            !card.events.queues.contains_key(&number),
            BadResourceState,
            "the hardware owns this EQ already"
        );
        let EqSetup { ring, vector } = card.chip.eq(cx, card, number, &context)?;
        let spec = card.chip.spec();
        require!(
            vector < spec.msix_vectors,
            "the card has no MSI-X vector {vector}"
        );
        ring.check(cx.dma, &card.memory, "EQ", MAX_ENTRIES, Access::LocalWrite)?;
        ring.prepare(cx.dma, &card.memory, spec.ownership, 0)?;
        card.memory.store(cx.dma, Kind::Eq, number, &context)?;
        let armed = STATE.u8(&context) == STATE_ARMED;
        let eq = Eq {
            ring,
            vector,
            context,
            armed,
            producer: 0,
            consumer: 0,
            backlog: VecDeque::new(),
        };
        card.events.queues.insert(number, eq);
        Ok(())
    }

    fn eq_context(&mut self, number: u32) -> Result<[u8; CONTEXT_SIZE]> {
        let eq = self.card.events.get(number)?;
        CONSUMER.set(&mut eq.context, eq.consumer);
        PRODUCER.set(&mut eq.context, eq.producer);
        Ok(eq.context)
    }

    pub(super) fn query_eq(&mut self, cx: &mut Context, request: &mut Request) -> Result {
        request.outbox(cx, &self.eq_context(request.modifier)?)
    }

    pub(super) fn hw2sw_eq(&mut self, cx: &mut Context, request: &mut Request) -> Result {
        let number = request.modifier;
        let context = self.eq_context(number)?;
        // iPXE's Arbel driver maps all events, and unmaps only those of the ports.
        if self.card.events.routes.values().any(|&eq| eq == number) && !self.card.faults.ipxe {
            self.untidy(
                cx,
                format_args!("HW2SW_EQ {number:#x}: events are still mapped to it"),
            );
        }
        if let Some((cq, _)) = self.card.cqs.iter().find(|(_, cq)| cq.setup.eq == number) {
            self.untidy(
                cx,
                format_args!("HW2SW_EQ {number:#x}: CQ {cq:#x} still reports to it"),
            );
        }
        self.card.events.routes.retain(|_, eq| *eq != number);
        self.card.events.queues.remove(&number);
        // mlx4 passes neither a mailbox nor the modifier that declines one.
        if request.output == 0 {
            return Ok(());
        }
        request.return_context(cx, &context)
    }

    pub(super) fn map_eq(&mut self, _: &mut Context, request: &mut Request) -> Result {
        let (number, events) = (request.modifier & !UNMAP, &mut self.card.events);
        events.check_exists(number)?;
        for kind in (0..64).filter(|kind| (request.input >> kind) & 1 != 0) {
            if !is_unmap(request) {
                events.routes.insert(kind, number);
            } else if events.routes.get(&kind) == Some(&number) {
                events.routes.remove(&kind);
            }
        }
        Ok(())
    }
}
