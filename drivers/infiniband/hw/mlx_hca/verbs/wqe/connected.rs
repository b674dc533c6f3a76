// SPDX-License-Identifier: GPL-2.0

//! The send WQEs of RC and UC QPs.

use kernel::prelude::*;
use rdma::{
    layout,
    platform::{DmaSlot, Layout},
    verbs::{Access, Extra, FastRegistration, Operation, Remote},
};

use super::{opcode, Message, Written, UNIT};
use crate::verbs::Formats;

layout! {
    struct RemoteSegment[0x10] {
        0x00 63:0 address: u64;
        0x08 31:0 key: u32;
    }

    /// The operands of an atomic operation, or their masks.
    struct AtomicSegment[0x10] {
        0x00 63:0 operand: u64;
        0x08 63:0 compare: u64;
    }

    struct RegisterSegment[0x30] {
        0x00 31:31 atomic: bool;
        0x00 30:30 remote_write: bool;
        0x00 29:29 remote_read: bool;
        0x00 28:28 local_write: bool;
        0x00 27:27 local_read: bool;
        0x04 31:0 key: u32;
        0x08 63:0 page_list: u64;
        0x10 63:0 start: u64;
        0x18 63:0 length: u64;
        0x24 31:0 page_shift: u32;
    }

    struct InvalidateSegment[0x20] {
        0x08 31:0 key: u32;
    }
}

impl RemoteSegment {
    #[inline(always)]
    fn of(Remote { address, key }: Remote) -> Self {
        Self::zeroed().with_address(address).with_key(key)
    }
}

impl AtomicSegment {
    #[inline(always)]
    fn of(operand: u64, compare: u64) -> Self {
        Self::zeroed().with_operand(operand).with_compare(compare)
    }
}

impl RegisterSegment {
    #[inline(always)]
    fn of(region: &FastRegistration) -> Self {
        Self::zeroed()
            .with_atomic(region.access.contains(Access::RemoteAtomic))
            .with_remote_write(region.access.contains(Access::RemoteWrite))
            .with_remote_read(region.access.contains(Access::RemoteRead))
            .with_local_write(region.access.contains(Access::LocalWrite))
            .with_local_read(true)
            .with_key(region.key)
            .with_page_list(region.page_list)
            .with_start(region.iova)
            .with_length(region.length)
            .with_page_shift(region.page_shift)
    }
}

#[inline(always)]
fn write_atomic(wqe: DmaSlot<'_>, remote: Remote, operand: u64, compare: u64) {
    wqe.store(UNIT, &RemoteSegment::of(remote));
    wqe.store(2 * UNIT, &AtomicSegment::of(operand, compare));
}

impl<R, F: FnOnce(Written) -> R> Message<'_, F> {
    /// Writes the WQE of a connected QP, which may be `reliable`.
    #[inline(always)]
    pub fn write_connected<C: Formats>(
        self,
        wqe: DmaSlot<'_>,
        operation: Operation,
        reliable: bool,
    ) -> Result<R> {
        let extended = C::RULES.is_extended;
        let atomic = reliable && self.segments.len() == 1;
        let (opcode, word, list) = match operation {
            Operation::Send(Extra::None) => (opcode::SEND, 0, UNIT),
            Operation::Send(Extra::Immediate(data)) => (opcode::SEND_IMMEDIATE, data, UNIT),
            Operation::Send(Extra::Invalidate(key)) if extended => {
                (opcode::SEND_INVALIDATE, key, UNIT)
            }
            Operation::Write { remote, immediate } => {
                wqe.store(UNIT, &RemoteSegment::of(remote));
                match immediate {
                    None => (opcode::WRITE, 0, 2 * UNIT),
                    Some(data) => (opcode::WRITE_IMMEDIATE, data, 2 * UNIT),
                }
            }
            Operation::Read(remote) if reliable => {
                wqe.store(UNIT, &RemoteSegment::of(remote));
                (opcode::READ, 0, 2 * UNIT)
            }
            Operation::CompareSwap {
                remote,
                compare,
                swap,
            } if atomic => {
                write_atomic(wqe, remote, swap, compare);
                (opcode::COMPARE_SWAP, 0, 3 * UNIT)
            }
            Operation::FetchAdd { remote, add } if atomic => {
                write_atomic(wqe, remote, add, 0);
                (opcode::FETCH_ADD, 0, 3 * UNIT)
            }
            Operation::MaskedCompareSwap {
                remote,
                compare,
                swap,
            } if extended && atomic => {
                write_atomic(wqe, remote, swap.value, compare.value);
                wqe.store(3 * UNIT, &AtomicSegment::of(swap.mask, compare.mask));
                (opcode::MASKED_COMPARE_SWAP, 0, 4 * UNIT)
            }
            Operation::MaskedFetchAdd {
                remote,
                add,
                boundaries,
            } if extended && atomic => {
                write_atomic(wqe, remote, add, boundaries);
                (opcode::MASKED_FETCH_ADD, 0, 3 * UNIT)
            }
            Operation::Register(region) if extended => {
                return Ok(self.write_local(wqe, opcode::REGISTER, &RegisterSegment::of(&region)));
            }
            Operation::Invalidate(key) if extended => {
                let segment = InvalidateSegment::zeroed().with_key(key);
                return Ok(self.write_local(wqe, opcode::INVALIDATE, &segment));
            }
            _ => return Err(EINVAL),
        };
        self.finish(wqe, opcode, word, list)
    }

    /// Writes a WQE that changes a region. It waits for all before it, which may still use that.
    #[inline(always)]
    fn write_local<L: Layout>(self, wqe: DmaSlot<'_>, opcode: u8, segment: &L) -> R {
        wqe.store(UNIT, segment);
        self.flags.with_strong_order(true).write(wqe, 0);
        self.publish(opcode, UNIT + L::SIZE)
    }
}
