// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Doorbell records: the counters in host memory through which a driver talks to a queue.

use super::error::{require, violation, Error, Result};
use super::field::{bits, word, Field, Narrow};
use super::Card;
use crate::device::Context;
use std::collections::BTreeMap;

const SLOT_SIZE: u64 = 8;
const COUNTER: Field = word(0);
const TAG_QUEUE: Field = bits(4, 31, 8);
const TAG_KIND: Field = bits(4, 7, 5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RecordKind {
    CqIndex = 1,
    CqArm = 2,
    Send = 3,
    Receive = 4,
    Srq = 5,
}

impl RecordKind {
    fn fills_from_bottom(self) -> bool {
        matches!(self, Self::CqArm | Self::Send)
    }
}

#[derive(Clone, Copy)]
pub enum Record {
    /// Hermon's: a word at a bus address.
    Word(u64),
    /// Arbel's: a slot in a UAR's context, with a counter and a tag that names its queue.
    Slot {
        uar: u32,
        index: u32,
        kind: RecordKind,
        queue: u32,
    },
}

impl Record {
    pub fn word(address: u64, alignment: u64) -> Result<Self> {
        require!(address != 0, "the doorbell record has no address");
        if address % alignment != 0 {
            return Err(violation!(
                "the doorbell record at {address:#x} is not aligned to {alignment} bytes"
            )
            .by_program());
        }
        Ok(Self::Word(address))
    }

    fn address(self, card: &Card) -> Result<u64> {
        match self {
            Self::Word(address) => Ok(address),
            Self::Slot { uar, index, .. } => {
                let (base, size) = card.memory.tables.uar_contexts;
                let offset = u64::from(index) * SLOT_SIZE;
                require!(
                    offset < size,
                    "doorbell record {index} is beyond the UAR's context"
                );
                let slot = card
                    .memory
                    .icm
                    .translate(base + u64::from(uar) * size + offset);
                slot.map_err(|error| {
                    error.blame(format_args!("doorbell record {index} of UAR {uar}"))
                })
            }
        }
    }

    pub fn read(self, cx: &Context, card: &Card) -> Result<[u8; 8]> {
        let address = self.address(card)?;
        let mut record = [0; 8];
        let Self::Slot {
            index, kind, queue, ..
        } = self
        else {
            cx.dma.read(address, &mut record[..4])?;
            return Ok(record);
        };
        cx.dma.read(address, &mut record)?;
        let found = (TAG_KIND.u8(&record), TAG_QUEUE.u32(&record));
        require!(
            found == (kind as u8, queue),
            "doorbell record {index} is tagged with type {} and queue {:#x}, not {} and {queue:#x}",
            found.0,
            found.1,
            kind as u8
        );
        Ok(record)
    }

    pub fn counter(self, cx: &Context, card: &Card) -> Result<u32> {
        Ok(COUNTER.u32(&self.read(cx, card)?))
    }
}

/// The slots that live queues use, by UAR and index.
#[derive(Default)]
pub struct Records(BTreeMap<(u32, u32), RecordKind>);

impl Records {
    fn insert(&mut self, uar: u32, index: u32, kind: RecordKind) -> Result {
        require!(
            !self.0.contains_key(&(uar, index)),
            "doorbell record {index} is already in use"
        );
        let neighbour = if kind.fills_from_bottom() {
            self.0.range((uar, 0)..(uar, index)).next_back()
        } else {
            self.0.range((uar, index)..=(uar, u32::MAX)).next()
        };
        if let Some(((_, other), _)) =
            neighbour.filter(|(_, other)| other.fills_from_bottom() != kind.fills_from_bottom())
        {
            return Err(violation!(
                "doorbell records {index} and {other} are out of order: send and arm records lie \
                 below all the others"
            ));
        }
        self.0.insert((uar, index), kind);
        Ok(())
    }

    pub fn release(&mut self, records: &[Record]) {
        for record in records {
            if let Record::Slot { uar, index, .. } = *record {
                self.0.remove(&(uar, index));
            }
        }
    }
}

impl Card {
    /// Takes all the records of a new queue, or none.
    pub(super) fn claim_records(&mut self, records: &[Record]) -> Result {
        for (taken, record) in records.iter().enumerate() {
            if let Record::Slot {
                uar, index, kind, ..
            } = *record
            {
                (record
                    .address(self)
                    .and_then(|_| self.records.insert(uar, index, kind)))
                .inspect_err(|_| self.records.release(&records[..taken]))
                .map_err(Error::by_program)?;
            }
        }
        Ok(())
    }
}
