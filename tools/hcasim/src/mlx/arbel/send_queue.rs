// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Arbel's send queue: a chain of WQEs, each described by the one before it or by a doorbell.

use crate::device::Context;
use crate::mlx::error::{require, Result};
use crate::mlx::field::{bit, bits, Field, Narrow};
use crate::mlx::memory::Ring;
use crate::mlx::qp::{RawWqe, SendQueue};
use crate::mlx::record::Record;
use crate::mlx::Card;
use std::collections::VecDeque;

/// Links leave out the low bits of an address, so WQEs are at least this large.
const LOG_MIN_STRIDE: u8 = 6;
const LINK_WORDS: u64 = 8;
const LINK_ADDRESS: Field = bits(0, 31, 6);
const LINK_OPCODE: Field = bits(0, 4, 0);
const LINK_FENCE: Field = bit(4, 6);
const LINK_UNITS: Field = bits(4, 5, 0);

const DOORBELL_COUNT: Field = bits(0, 31, 24);
const DOORBELL_COUNTER: Field = bits(0, 23, 8);
const DOORBELL_FENCE: Field = bit(0, 5);
const DOORBELL_OPCODE: Field = bits(0, 4, 0);
pub const DOORBELL_QP: Field = bits(4, 31, 8);
const DOORBELL_UNITS: Field = bits(4, 5, 0);

/// The low 32 bits of the address of the WQE that follows `wqe`.
pub fn linked_address(wqe: &[u8]) -> u32 {
    LINK_ADDRESS.u32(wqe) << LOG_MIN_STRIDE
}

pub fn check_stride(ring: &Ring, name: &str) -> Result {
    require!(
        ring.log_stride >= LOG_MIN_STRIDE,
        "the {name} has WQEs of {} bytes, less than 64",
        ring.stride()
    );
    Ok(())
}

/// Reads the link in the WQE at `counter`, and checks that it points to the next slot.
fn link(cx: &Context, card: &Card, ring: &Ring, counter: u32, name: &str) -> Result<Vec<u8>> {
    let link = ring.read(cx.dma, &card.memory, counter, LINK_WORDS)?;
    let (found, next) = (
        linked_address(&link),
        ring.address(counter.wrapping_add(1)) as u32,
    );
    require!(
        found == next,
        "slot {} of the {name} links to {found:#x}, not to the next at {next:#x}",
        counter % ring.size()
    );
    Ok(link)
}

pub fn check_links(cx: &Context, card: &Card, ring: &Ring, name: &str) -> Result {
    check_stride(ring, name)?;
    (0..ring.size()).try_for_each(|slot| link(cx, card, ring, slot, name).map(drop))
}

pub struct LinkedQueue {
    ring: Ring,
    record: Record,
    next: u32,
    /// The counter after the last WQE that a doorbell has announced.
    announced: u32,
    /// The doorbells whose first WQE is yet to be fetched.
    doorbells: VecDeque<Vec<u8>>,
}

impl LinkedQueue {
    pub fn new(ring: Ring, record: Record) -> Self {
        Self {
            ring,
            record,
            next: 0,
            announced: 0,
            doorbells: VecDeque::new(),
        }
    }
}

impl SendQueue for LinkedQueue {
    fn capacity(&self) -> u32 {
        self.ring.size()
    }

    fn announce(&mut self, cx: &Context, card: &Card, doorbell: &[u8]) -> Result {
        let (count, counter, expected) = (
            DOORBELL_COUNT.u32(doorbell),
            DOORBELL_COUNTER.u16(doorbell),
            self.announced as u16,
        );
        require!(
            count > 0,
            "a send doorbell counts no WQEs: it can announce from 1 to 255"
        );
        require!(
            counter == expected,
            "a send doorbell begins at WQE {counter}, but the last one ended at {expected}"
        );
        self.announced = self.announced.wrapping_add(count);
        self.doorbells.push_back(doorbell.to_vec());
        let recorded = self.record.counter(cx, card)? as u16;
        require!(
            recorded.wrapping_sub(self.announced as u16) as i16 >= 0,
            "the send doorbell comes before its record, which says {recorded} and not {}",
            self.announced as u16
        );
        Ok(())
    }

    fn fetch(&mut self, cx: &Context, card: &Card) -> Result<Option<RawWqe>> {
        let counter = self.next;
        if counter == self.announced {
            return Ok(None);
        }
        let begins_here = self
            .doorbells
            .front()
            .is_some_and(|doorbell| DOORBELL_COUNTER.u16(doorbell) == counter as u16);
        let (opcode, units, fence) = match begins_here.then(|| self.doorbells.pop_front()).flatten()
        {
            Some(doorbell) => (
                DOORBELL_OPCODE.u8(&doorbell),
                DOORBELL_UNITS.u8(&doorbell),
                DOORBELL_FENCE.is_set(&doorbell),
            ),
            None => {
                let link = link(cx, card, &self.ring, counter.wrapping_sub(1), "send queue")?;
                (
                    LINK_OPCODE.u8(&link),
                    LINK_UNITS.u8(&link),
                    LINK_FENCE.is_set(&link),
                )
            }
        };
        self.next = counter.wrapping_add(1);
        RawWqe::read(cx, card, &self.ring, counter, opcode, units, fence).map(Some)
    }
}
