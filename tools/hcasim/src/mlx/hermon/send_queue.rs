// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Hermon's send queue, where an owner bit says that a WQE is valid.

use super::SPEC;
use crate::device::Context;
use crate::mlx::error::{require, violation, Result};
use crate::mlx::field::{bit, bits, Field, Narrow};
use crate::mlx::memory::{Access, Ring};
use crate::mlx::qp::{RawWqe, SendQueue};
use crate::mlx::Card;

/// The card fetches a WQE in lines of this size.
pub const LINE: usize = 64;
const PREFETCH: u64 = 2048;
const STAMP: [u8; 4] = [0xff; 4];
/// The words of a WQE that hold the fields below.
const HEADER: usize = 8;
const OWNER: Field = bit(0, 31);
const OPCODE: Field = bits(0, 4, 0);
const FENCE: Field = bit(4, 6);
pub const UNITS: Field = bits(4, 5, 0);
/// A BlueFlame copy also says which WQE it is, and of which QP.
const COUNTER: Field = bits(0, 23, 8);
pub const QP: Field = bits(4, 31, 8);

pub struct OwnedQueue {
    ring: Ring,
    /// The slots that must stay unused, because the card reads ahead.
    spare: u32,
    next: u32,
}

/// The offset of the first line of a free slot, within `size` bytes, that lacks its stamp.
fn unstamped(slot: &[u8], size: usize) -> Option<usize> {
    (LINE..size.min(slot.len()))
        .step_by(LINE)
        .find(|&at| slot[at..][..STAMP.len()] != STAMP)
}

impl OwnedQueue {
    pub fn new(cx: &Context, card: &Card, ring: Ring, prefetches: bool) -> Result<Self> {
        let (size, stride) = (ring.size(), ring.stride());
        let spare = if prefetches {
            (PREFETCH / stride) as u32 + 1
        } else {
            0
        };
        require!(
            (LINE as u64..=1024).contains(&stride),
            "send WQEs have a stride of {stride} bytes"
        );
        require!(
            size >= spare,
            "a send queue of {size} WQEs has no room for 2 KiB and one WQE of prefetch"
        );
        ring.check(
            cx.dma,
            &card.memory,
            "send queue",
            SPEC.max_wqes,
            Access::Fetch,
        )?;
        for index in 0..size {
            let slot = ring.entry(cx.dma, &card.memory, index)?;
            require!(
                OWNER.is_set(&slot),
                "the owner bit of send slot {index} is not set"
            );
            // The C drivers cannot express the size of the largest slots, and leave them unstamped.
            let expressible = stride <= SPEC.max_send_wqe.into();
            if let Some(at) = unstamped(&slot, slot.len()).filter(|_| prefetches && expressible) {
                return Err(violation!("send slot {index} is not stamped at byte {at}"));
            }
        }
        Ok(Self {
            ring,
            spare,
            next: 0,
        })
    }

    /// The header of the WQE at `counter`, if the driver has handed it over.
    fn header(&self, cx: &Context, card: &Card, counter: u32) -> Result<Option<Vec<u8>>> {
        // The owner bit is read before anything that it vouches for.
        if OWNER.is_set(&self.ring.read(cx.dma, &card.memory, counter, 4)?)
            != self.ring.lap(counter)
        {
            return Ok(None);
        }
        self.ring
            .read(cx.dma, &card.memory, counter, HEADER as u64)
            .map(Some)
    }

    /// Checks the farthest slot that had to be stamped before the WQE at `counter` was posted.
    fn check_stamps(&self, cx: &Context, card: &Card, counter: u32) -> Result {
        if self.spare == 0 || self.ring.stride() == LINE as u64 || card.faults.ipxe {
            return Ok(());
        }
        let far = counter.wrapping_add(self.spare - 1);
        let slot = self.ring.entry(cx.dma, &card.memory, far)?;
        let Some(at) = unstamped(&slot, UNITS.get(&slot) as usize * 16) else {
            return Ok(());
        };
        // The driver may be filling that slot, but only if it has posted the one before.
        require!(
            self.header(cx, card, far.wrapping_sub(1))?.is_some(),
            "send slot {} is within the prefetch of WQE {counter}, and is not stamped at byte {at}",
            far % self.ring.size()
        );
        Ok(())
    }
}

impl SendQueue for OwnedQueue {
    fn capacity(&self) -> u32 {
        self.ring.size() - self.spare
    }

    /// Compares a BlueFlame copy with the WQE in memory, unless that has run already.
    fn announce(&mut self, cx: &Context, card: &Card, copy: &[u8]) -> Result {
        let ahead = COUNTER.u16(copy).wrapping_sub(self.next as u16);
        if u32::from(ahead) >= self.ring.size() {
            return Ok(());
        }
        let counter = self.next.wrapping_add(ahead.into());
        let size = (UNITS.get(copy) as usize * 16).max(HEADER);
        let in_memory = self.ring.entry(cx.dma, &card.memory, counter)?;
        require!(
            self.header(cx, card, counter)?.is_some()
                && in_memory.get(HEADER..size) == copy.get(HEADER..size),
            "WQE {counter} is copied to BlueFlame before it is in memory"
        );
        Ok(())
    }

    fn fetch(&mut self, cx: &Context, card: &Card) -> Result<Option<RawWqe>> {
        let counter = self.next;
        let Some(header) = self.header(cx, card, counter)? else {
            return Ok(None);
        };
        self.check_stamps(cx, card, counter)?;
        self.next = counter.wrapping_add(1);
        let (opcode, units) = (OPCODE.u8(&header), UNITS.u8(&header));
        RawWqe::read(
            cx,
            card,
            &self.ring,
            counter,
            opcode,
            units,
            FENCE.is_set(&header),
        )
        .map(Some)
    }

    fn inline_boundary(&self) -> usize {
        LINE
    }
}

/// The target of XRC sends nothing. mlx4 gives it a ring all the same, which it does not prepare.
pub struct NoQueue;

impl SendQueue for NoQueue {
    fn capacity(&self) -> u32 {
        0
    }

    fn announce(&mut self, _: &Context, _: &Card, _: &[u8]) -> Result {
        Ok(())
    }

    fn fetch(&mut self, _: &Context, _: &Card) -> Result<Option<RawWqe>> {
        Ok(None)
    }
}
