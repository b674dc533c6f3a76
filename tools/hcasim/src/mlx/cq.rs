// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Completion queues.

use super::checksum::Findings;
use super::chip::{Entry, Generation, Ownership};
use super::command::Request;
use super::counters::Diagnostic;
use super::eq::{Event, Notice};
use super::error::{refusal, require, violation, Error, Result};
use super::field::{bit, bits, byte, compose, number, word, Field, Narrow};
use super::hermon::clock;
use super::memory::{Access, Kind, Ring};
use super::moderation::Moderation;
use super::qp::Slot;
use super::record::Record;
use super::{Card, Hca};
use crate::device::Context;
use crate::packet::Packet;

const CONTEXT_SIZE: usize = 0x40;
const IGNORE_OVERRUN: Field = bit(0, 17);
pub const LOG_SIZE: Field = bits(0x0c, 28, 24);
pub const UAR: Field = number(0x0c);
pub const EQ: Field = byte(0x17);
const CONSUMER: Field = word(0x28);
const PRODUCER: Field = word(0x2c);

const ARM_SEQUENCE: Field = bits(0, 29, 28);
const ARM_COMMAND: Field = bits(0, 27, 24);
const ARM_CQ: Field = number(0);
const ARM_INDEX: Field = word(4);

pub const ENTRY_QP: Field = number(0);
/// The opcode modifier of SW2HW_CQ that says that the driver has filled the ring.
const PREPARED_BY_HOST: u8 = 1;

/// The opcode of the entry that ends the old ring of a resized CQ, on Hermon.
const RESIZE_MARKER: (Field, u64) = (byte(0x1f), 0x16);
/// What an error CQE has in place of a length.
pub const JUNK_LENGTH: u64 = 0xdead_beef;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Syndrome {
    LocalLength = 0x01,
    LocalOperation = 0x02,
    LocalProtection = 0x04,
    Flushed = 0x05,
    Bind = 0x06,
    BadResponse = 0x10,
    RemoteInvalidRequest = 0x12,
    RemoteAccess = 0x13,
    RemoteOperation = 0x14,
    RetriesExceeded = 0x15,
    RnrRetriesExceeded = 0x16,
}

/// A message that has arrived.
pub struct Arrival<'a> {
    /// Its last packet.
    pub packet: &'a Packet,
    pub length: u64,
    pub source_qp: u32,
    pub pkey_index: u16,
    pub path_bits: u8,
    /// Set for an IPv4 datagram, if checksums are enabled.
    pub ip: Option<Findings>,
}

pub enum Outcome<'a> {
    Sent {
        opcode: u8,
        length: u64,
    },
    Received(Arrival<'a>),
    SendFailed(Syndrome),
    /// `last_slot` is the base of the ring, if the WQE is the ring's last.
    ReceiveFailed {
        syndrome: Syndrome,
        last_slot: Option<u32>,
    },
}

pub struct Completion<'a> {
    pub qp: u32,
    /// The SRQ that a receive of XRC came from.
    pub xrc_srq: Option<u32>,
    pub slot: Slot,
    pub outcome: Outcome<'a>,
}

impl Completion<'_> {
    fn is_solicited(&self) -> bool {
        match &self.outcome {
            Outcome::Sent { .. } => false,
            Outcome::Received(arrival) => arrival.packet.bth.solicited,
            _ => true,
        }
    }
}

pub struct CqSetup {
    pub ring: Ring,
    pub uar: u32,
    pub eq: u32,
    pub index_record: Record,
    pub arm_record: Record,
    /// Each CQE carries the time.
    pub stamped: bool,
    pub moderation: Moderation,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Arm {
    No,
    Solicited,
    Any,
}

pub struct Cq {
    pub setup: CqSetup,
    pub context: [u8; CONTEXT_SIZE],
    producer: u32,
    /// The producer index just after the last solicited entry.
    solicited: Option<u32>,
    arm: Arm,
    /// The events sent so far. The next one answers the arm with the next sequence number.
    events: u64,
    broken: bool,
}

impl Card {
    /// A CQ's number may have further bits above its index.
    fn cq_index(&self, number: u32) -> u32 {
        self.memory.tables.index(Kind::Cq, number)
    }

    pub(super) fn cq(&self, number: u32) -> Result<&Cq> {
        let cq = self.cqs.get(&self.cq_index(number));
        cq.ok_or_else(|| violation!(BadResourceState, "the hardware does not own CQ {number:#x}"))
    }

    pub(super) fn cq_mut(&mut self, number: u32) -> &mut Cq {
        self.cqs
            .get_mut(&self.cq_index(number))
            .expect("the CQ was just looked up")
    }

    pub(super) fn check_uar(&self, uar: u32) -> Result<u32> {
        let (first, count) = (self.chip.spec().first_uar, self.memory.tables.uars);
        require!(
            uar >= first,
            BadResource,
            "UAR {uar} is reserved: the first for queues is {first}"
        );
        require!(
            uar < count,
            BadIndex,
            "UAR {uar} is beyond the {count} that INIT_HCA declared"
        );
        Ok(uar)
    }

    /// The entries that the driver has yet to consume.
    fn outstanding(&self, cx: &Context, cq: &Cq) -> Result<u32> {
        let consumer = cq.setup.index_record.counter(cx, self)?;
        let outstanding = cq.producer.wrapping_sub(consumer) & self.chip.spec().index_mask;
        Ok(outstanding)
    }

    /// Checks that CQ `number` holds nothing from an earlier life of QP `qp`.
    pub(super) fn check_cleaned(&self, cx: &Context, number: u32, qp: u32) -> Result {
        let cq = self.cq(number)?;
        let ring = &cq.setup.ring;
        if cq.broken || cq.producer == 0 {
            return Ok(());
        }
        for age in 1..=self.outstanding(cx, cq)?.min(ring.size()) {
            let entry = ring.entry(cx.dma, &self.memory, cq.producer.wrapping_sub(age))?;
            require!(
                ENTRY_QP.u32(&entry[ring.padding()..]) != qp,
                "CQ {number:#x} still holds an entry from before the QP was reset"
            );
        }
        Ok(())
    }

    /// Arbel needs a spare entry to tell a full ring from an empty one.
    fn capacity(&self, ring: &Ring) -> u32 {
        ring.size() - u32::from(self.chip.spec().ownership == Ownership::HandedBack)
    }

    /// Writes a CQE. False if the CQ is broken, which is fatal to the QP.
    pub(super) fn complete(
        &mut self,
        cx: &mut Context,
        number: u32,
        completion: &Completion,
    ) -> bool {
        if !self.cq(number).is_ok_and(|cq| !cq.broken) {
            return false;
        }
        let mut entry = self.chip.cqe(self, completion);
        if self.cq_mut(number).setup.stamped {
            clock::stamp(cx, self, &mut entry);
        }
        self.faults.lies.corrupt(cx, "cqes", &mut entry);
        let result = self.push(cx, number, entry).map_err(Error::by_program);
        let written = self.settle(cx, format_args!("CQ {number:#x}"), result);
        if written != Some(true) {
            self.break_cq(cx, number, written.is_some());
            return false;
        }
        let cq = self.cq_mut(number);
        if completion.is_solicited() {
            cq.solicited = Some(cq.producer);
        }
        if cq.arm == Arm::Any || cq.arm == Arm::Solicited && completion.is_solicited() {
            let moderation = &mut cq.setup.moderation;
            if !moderation.holds(cx, number, moderation.waiting + 1) {
                self.notify(cx, number);
            }
        }
        true
    }

    /// Stops a CQ for good, and says so.
    pub(super) fn break_cq(&mut self, cx: &mut Context, number: u32, overrun: bool) {
        self.cq_mut(number).broken = true;
        if overrun {
            self.counters.note(0, Diagnostic::CqOverrun);
        }
        self.raise(
            cx,
            Event::CqError {
                cq: number,
                overrun,
            },
        );
    }

    pub(super) fn lets_host_prepare_cqs(&self) -> bool {
        self.is_at_least(if self.faults.new_firmware {
            Generation::ConnectX
        } else {
            Generation::ConnectX3
        })
    }

    /// The size of a CQ that works, and that its driver has emptied.
    pub(super) fn idle_cq_size(&self, cx: &Context, number: u32) -> Option<u32> {
        let cq = self.cq(number).ok()?;
        (!cq.broken && self.outstanding(cx, cq).ok()? == 0).then(|| cq.setup.ring.size())
    }

    /// Writes an entry that no work has caused. False if there is no room for it.
    pub(super) fn forge_cqe(&mut self, cx: &mut Context, number: u32, entry: Entry) -> bool {
        let written = matches!(self.push(cx, number, entry), Ok(true));
        if written && self.cq_mut(number).arm != Arm::No {
            self.notify(cx, number);
        }
        written
    }

    /// False if the ring is full.
    fn push(&mut self, cx: &Context, number: u32, entry: Entry) -> Result<bool> {
        let cq = self.cq(number)?;
        let ring = &cq.setup.ring;
        if self.outstanding(cx, cq)? >= self.capacity(ring) && !IGNORE_OVERRUN.is_set(&cq.context) {
            return Ok(false);
        }
        ring.publish(
            cx.dma,
            &self.memory,
            self.chip.spec().ownership,
            cq.producer,
            entry,
        )?;
        let cq = self.cq_mut(number);
        cq.producer = cq.producer.wrapping_add(1);
        Ok(true)
    }

    pub(super) fn notify(&mut self, cx: &mut Context, number: u32) {
        let cq = self.cq_mut(number);
        cq.arm = Arm::No;
        cq.setup.moderation.waiting = 0;
        cq.events += 1;
        let eq = cq.setup.eq;
        self.raise_on(cx, eq, Event::About(Notice::Completion, number));
    }

    pub(super) fn arm_cq(&mut self, cx: &mut Context, uar: u32, doorbell: &[u8]) -> Result {
        let (number, sequence) = (ARM_CQ.u32(doorbell), ARM_SEQUENCE.u8(doorbell));
        let cq = self.cq(number)?;
        require!(
            cq.setup.uar == uar,
            "CQ {number:#x} belongs to UAR {}, not {uar}",
            cq.setup.uar
        );
        let arm = match ARM_COMMAND.u8(doorbell) {
            1 => Arm::Solicited,
            2 => Arm::Any,
            command => return Err(violation!("CQ {number:#x} is armed with command {command}")),
        };
        // False events upset the driver's count, so the card that has lied takes any number.
        if cx.has_lied() {
            self.cq_mut(number).events = u64::from(sequence) + 3;
        }
        let cq = self.cq(number)?;
        let (answered, current) = ((cq.events % 4) as u8, ((cq.events + 1) % 4) as u8);
        // The driver has yet to see the event that answered this number, so the arm is spent.
        if sequence == answered && cq.events > 0 {
            return Ok(());
        }
        require!(
            sequence == current,
            "CQ {number:#x} is armed with sequence number {sequence}, not {current}"
        );
        require!(
            self.chip
                .armed_sequence(&cq.setup.arm_record.read(cx, self)?)
                == Some(sequence),
            "the arm doorbell of CQ {number:#x} comes before its arm record is written"
        );
        let unseen =
            cq.producer.wrapping_sub(ARM_INDEX.u32(doorbell)) & self.chip.spec().index_mask;
        let solicited = cq
            .solicited
            .is_some_and(|index| cq.producer.wrapping_sub(index) < unseen);
        let cq = self.cq_mut(number);
        cq.arm = cq.arm.max(arm);
        if (solicited || arm == Arm::Any && unseen > 0)
            && !cq.setup.moderation.holds(cx, number, unseen)
        {
            self.notify(cx, number);
        }
        Ok(())
    }

    fn check_cq_ring(&self, cx: &Context, ring: &Ring) -> Result {
        ring.check(
            cx.dma,
            &self.memory,
            "CQ",
            self.chip.spec().max_cqes,
            Access::LocalWrite,
        )
    }

    fn cq_context(&self, cx: &Context, number: u32) -> Result<[u8; CONTEXT_SIZE]> {
        let cq = self.cq(number)?;
        let mut context = cq.context;
        LOG_SIZE.set(&mut context, cq.setup.ring.log_size);
        CONSUMER.set(
            &mut context,
            cq.setup.index_record.counter(cx, self).unwrap_or(0),
        );
        PRODUCER.set(&mut context, cq.producer);
        Ok(context)
    }
}

impl Hca {
    pub(super) fn sw2hw_cq(&mut self, cx: &mut Context, request: &mut Request) -> Result {
        let (number, card) = (request.modifier, &mut self.card);
        let context: [u8; CONTEXT_SIZE] = request.inbox(cx)?;
        let ownership = card.chip.spec().ownership;
        let prepared = request.variant == PREPARED_BY_HOST && card.lets_host_prepare_cqs();
        require!(
            request.variant == 0 || prepared,
            BadOpcode,
            "this firmware does not let the host prepare a CQ"
        );
        let index = card.cq_index(number);
        card.memory.admit(Kind::Cq, index)?;
        require!(
            !card.cqs.contains_key(&index),
            BadResourceState,
            "the hardware owns this CQ already"
        );
        let setup = card.chip.cq(card, number, &context)?;
        card.events.check_exists(setup.eq)?;
        card.check_cq_ring(cx, &setup.ring)?;
        if prepared {
            setup
                .ring
                .check_blank(cx.dma, &card.memory)
                .map_err(Error::by_program)?;
        } else {
            setup.ring.prepare(cx.dma, &card.memory, ownership, 0)?;
        }
        card.memory.store(cx.dma, Kind::Cq, index, &context)?;
        card.claim_records(&[setup.index_record, setup.arm_record])?;
        let cq = Cq {
            setup,
            context,
            producer: 0,
            solicited: None,
            arm: Arm::No,
            events: 0,
            broken: false,
        };
        card.cqs.insert(index, cq);
        card.newest_cq = Some(number);
        Ok(())
    }

    pub(super) fn query_cq(&mut self, cx: &mut Context, request: &mut Request) -> Result {
        request.outbox(cx, &self.card.cq_context(cx, request.modifier)?)
    }

    pub(super) fn hw2sw_cq(&mut self, cx: &mut Context, request: &mut Request) -> Result {
        let number = request.modifier;
        let context = self.card.cq_context(cx, number)?;
        if let Some(qp) = self.qps.users_of_cq(number).next() {
            self.untidy(
                cx,
                format_args!("HW2SW_CQ {number:#x}: QP {qp:#x} still uses it"),
            );
        }
        if let Some(srq) = self.card.srq_of_cq(number) {
            self.untidy(
                cx,
                format_args!("HW2SW_CQ {number:#x}: SRQ {srq:#x} still uses it"),
            );
        }
        if self.card.faults.late_events {
            // Only a CQ with entries left can have a completion event under way.
            if (CONSUMER.u32(&context) ^ PRODUCER.u32(&context)) & self.card.chip.spec().index_mask
                != 0
            {
                self.card.notify(cx, number);
            }
            self.card.raise(
                cx,
                Event::CqError {
                    cq: number,
                    overrun: false,
                },
            );
        }
        if let Some(Cq { setup, .. }) = self.card.cqs.remove(&self.card.cq_index(number)) {
            self.card
                .records
                .release(&[setup.index_record, setup.arm_record]);
        }
        request.return_context(cx, &context)
    }

    pub(super) fn resize_cq(&mut self, cx: &mut Context, request: &mut Request) -> Result {
        let (number, card) = (request.modifier, &mut self.card);
        let cq = card.cq(number)?;
        let ring =
            card.chip
                .resized_cq(card, &cq.setup.ring, &request.inbox::<CONTEXT_SIZE>(cx)?)?;
        card.check_cq_ring(cx, &ring)?;
        let outstanding = card.outstanding(cx, cq).map_err(Error::by_program)?;
        if outstanding >= ring.size().min(cq.setup.ring.size()) {
            return Err(refusal!(
                BadSize,
                "{outstanding} entries leave no room to resize"
            ));
        }
        let ownership = card.chip.spec().ownership;
        ring.prepare(cx.dma, &card.memory, ownership, cq.producer.wrapping_add(1))?;
        if ownership == Ownership::Laps {
            card.push(cx, number, compose(&[RESIZE_MARKER]))
                .map_err(Error::by_program)?;
        }
        card.cq_mut(number).setup.ring = ring;
        Ok(())
    }
}
