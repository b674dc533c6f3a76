// SPDX-License-Identifier: GPL-2.0

//! Work queue entries, apart from the first two words, which each chip uses in its own way.
//!
//! A function that fails has written nothing.

use kernel::{
    prelude::*,
    sync::barrier::{dma_mb, Write},
};
use rdma::{
    ib::Lid,
    layout,
    platform::{DmaView, Layout},
    verbs::{Extra, Operation, QpType, Remote, Route, Segment},
};

use super::{Address, Formats, Memory, Rules, Shape, Slots};

/// The unit of a WQE, and the size of a gather or scatter entry.
pub const SEGMENT: u32 = 16;
/// The unit in which the card fetches a send queue, and the size of its smallest WQE.
pub const LINE: u32 = 64;
/// The bytes before the scatter list in an SRQ's WQE.
pub(super) const SRQ_HEADER: u32 = SEGMENT;

const UNIT: usize = SEGMENT as usize;
/// Where [`Control`] is in the first segment.
const CONTROL: usize = 8;
/// Room for the longest packet headers, even as two inline pieces.
const HEADER_ROOM: u32 = 5 * SEGMENT;
const ICRC_SIZE: u32 = 4;
/// The key that ends a scatter list early.
const TERMINATOR: Segment = Segment {
    address: 0,
    length: 0,
    key: 0x100,
};

/// The operations of send WQEs, which their CQEs repeat.
pub(super) mod opcode {
    pub(crate) const WRITE: u8 = 0x08;
    pub(crate) const WRITE_IMMEDIATE: u8 = 0x09;
    pub(crate) const SEND: u8 = 0x0a;
    pub(crate) const SEND_IMMEDIATE: u8 = 0x0b;
    pub(crate) const READ: u8 = 0x10;
    pub(crate) const COMPARE_SWAP: u8 = 0x11;
    pub(crate) const FETCH_ADD: u8 = 0x12;
}

layout! {
    /// The second half of a send WQE's first segment.
    struct Control[8] {
        /// On QP0 and QP1, as are the next two fields and `lid`.
        0x00 17:17 on_lane_15: bool;
        0x00 16:16 keeps_source_lid: bool;
        0x00 11:8 service_level: u8;
        0x00 5:5 transport_checksum: bool;
        0x00 4:4 ip_checksum: bool;
        0x00 3:2 completion: u8;
        0x00 1:1 solicited: bool;
        0x00 0:0 lowest_flag: bool;
        0x04 31:0 immediate: u32;
        0x04 31:16 lid: u16;
    }

    struct RemoteSegment[0x10] {
        0x00 63:0 address: u64;
        0x08 31:0 key: u32;
    }

    struct AtomicSegment[0x10] {
        0x00 63:0 operand: u64;
        0x08 63:0 compare: u64;
    }

    /// What follows the [`Address`] of a datagram.
    struct Recipient[0x10] {
        0x00 23:0 qpn: u32;
        0x04 31:0 qkey: u32;
    }

    /// The first word of a gather entry, a scatter entry or an inline piece.
    struct Count[4] {
        0x00 31:31 is_inline: bool;
        0x00 30:0 bytes: u32;
    }

    /// The rest of a gather or scatter entry.
    struct Pointer[0xc] {
        0x00 31:0 key: u32;
        0x04 63:0 address: u64;
    }
}

/// The bytes of a send WQE that are not for the consumer's gather list.
pub(super) fn overhead(rules: &Rules, kind: QpType) -> u32 {
    SEGMENT
        + match kind {
            // An atomic operation has a single gather entry, so it fits the smallest WQE.
            QpType::Rc | QpType::Uc | QpType::XrcInitiator => RemoteSegment::SIZE as u32,
            QpType::XrcTarget => 0,
            QpType::Ud => (Address::SIZE + Recipient::SIZE) as u32,
            QpType::Smi | QpType::Gsi if rules.inline_headers => HEADER_ROOM + SEGMENT,
            QpType::Smi | QpType::Gsi => SEGMENT + HEADER_ROOM + SEGMENT,
        }
}

/// What a chip needs to know of a send WQE to publish it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Written {
    /// Its operation.
    pub opcode: u8,
    /// Its size in units of [`SEGMENT`].
    pub size: u32,
    /// Whether it waits for earlier reads and atomic operations.
    pub fence: bool,
}

/// The send WQEs that one doorbell announces.
#[derive(Clone, Copy, Default)]
pub struct Batch {
    /// The counter of the first.
    pub start: u32,
    /// How many there are.
    pub count: u32,
    /// The first.
    pub first: Written,
}

impl Batch {
    #[inline(always)]
    pub(super) fn add(&mut self, counter: u32, wqe: Written) {
        if self.count == 0 {
            (self.start, self.first) = (counter, wqe);
        }
        self.count = self.count.wrapping_add(1);
    }
}

/// A send request.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    /// What it does.
    pub operation: Operation,
    /// Its gather list, which fits the queue's WQEs.
    pub segments: &'a [Segment],
    /// Whether it has a completion even if it succeeds.
    pub signaled: bool,
    /// Whether it asks for an event at the receiver.
    pub solicited: bool,
    /// Whether it waits for earlier reads and atomic operations.
    pub fence: bool,
    /// Whether the card fills in the checksums of the IP packet that it holds.
    pub checksums: bool,
}

/// Where the headers of a packet of QP0 or QP1 come from.
pub struct Packet<'a> {
    /// All that precedes the payload.
    pub headers: &'a [u8],
    /// The route that they describe.
    pub route: &'a Route,
    /// Whether the packet is of QP0.
    pub on_lane_15: bool,
    /// The key of the queue's own memory, if the chip takes headers through a gather entry.
    pub ring_key: u32,
}

impl Message<'_> {
    /// Writes the WQE of a connected QP.
    #[inline(always)]
    pub fn write_connected<C: Formats>(&self, wqe: DmaView<'_>, kind: QpType) -> Result<Written> {
        let reliable = kind == QpType::Rc;
        let atomic = reliable && self.segments.len() == 1;
        let write_remote = |Remote { address, key }| {
            wqe.write(
                UNIT,
                &RemoteSegment::zeroed().with_address(address).with_key(key),
            );
        };
        let write_atomic = |remote, operand, compare| {
            write_remote(remote);
            let operands = AtomicSegment::zeroed().with_operand(operand);
            wqe.write(2 * UNIT, &operands.with_compare(compare));
        };
        let (opcode, immediate, list) = match self.operation {
            Operation::Send(_) => {
                let (opcode, immediate) = self.send_opcode()?;
                (opcode, immediate, UNIT)
            }
            Operation::Write { remote, immediate } => {
                write_remote(remote);
                let opcode = immediate.map_or(opcode::WRITE, |_| opcode::WRITE_IMMEDIATE);
                (opcode, immediate, 2 * UNIT)
            }
            Operation::Read(remote) if reliable => {
                write_remote(remote);
                (opcode::READ, None, 2 * UNIT)
            }
            Operation::CompareSwap {
                remote,
                compare,
                swap,
            } if atomic => {
                write_atomic(remote, swap, compare);
                (opcode::COMPARE_SWAP, None, 3 * UNIT)
            }
            Operation::FetchAdd { remote, add } if atomic => {
                write_atomic(remote, add, 0);
                (opcode::FETCH_ADD, None, 3 * UNIT)
            }
            _ => return Err(EINVAL),
        };
        Ok(self.finish::<C>(wqe, opcode, immediate, list))
    }

    /// Writes the WQE of a UD QP.
    #[inline(always)]
    pub fn write_datagram<C: Formats>(
        &self,
        wqe: DmaView<'_>,
        address: &Address,
        qpn: u32,
        qkey: u32,
    ) -> Result<Written> {
        let (opcode, immediate) = self.send_opcode()?;
        wqe.write(UNIT, address);
        let recipient = Recipient::zeroed().with_qpn(qpn).with_qkey(qkey);
        wqe.write(UNIT + Address::SIZE, &recipient);
        Ok(self.finish::<C>(wqe, opcode, immediate, LINE as usize))
    }

    /// Writes the WQE at `counter` of QP0 or QP1, to which the card adds no headers.
    pub fn write_packet<C: Formats>(
        &self,
        slots: Slots<'_, impl Memory>,
        counter: u32,
        packet: &Packet<'_>,
    ) -> Result<Written> {
        let (opcode, _) = self.send_opcode()?;
        let (wqe, headers) = (slots.at(counter), packet.headers);
        // An inline piece must not cross a line, so long headers are two.
        let (near, far) = headers.split_at(headers.len().min(LINE as usize - UNIT - Count::SIZE));
        let piece_end = |start: usize, piece: &[u8]| start + Count::SIZE + piece.len();
        let list = match (C::RULES.inline_headers, far.is_empty()) {
            (true, true) => piece_end(UNIT, near).next_multiple_of(UNIT),
            (true, false) => piece_end(LINE as usize, far).next_multiple_of(UNIT),
            (false, _) => 2 * UNIT,
        };

        // The card overwrites these bytes with the invariant CRC.
        let icrc = list + self.segments.len() * UNIT;
        write_inline::<C>(wqe, icrc, &[0; ICRC_SIZE as usize]);
        gather::<C>(wqe, list, self.segments);
        if C::RULES.inline_headers {
            if !far.is_empty() {
                write_inline::<C>(wqe, LINE as usize, far);
            }
            write_inline::<C>(wqe, UNIT, near);
        } else {
            let spare = slots.shape.stride() - HEADER_ROOM;
            wqe.write_bytes(spare as usize, headers);
            let entry = Segment {
                address: (slots.shape.offset_of(counter) + spare).into(),
                length: headers.len() as u32,
                key: packet.ring_key,
            };
            gather::<C>(wqe, UNIT, &[entry]);
        }
        let control = Control::zeroed()
            .with_completion(self.completion::<C>())
            .with_on_lane_15(packet.on_lane_15)
            .with_keeps_source_lid(packet.route.lid == Lid::PERMISSIVE)
            .with_service_level(packet.route.service_level)
            .with_lid(packet.route.lid.0);
        wqe.write(CONTROL, &control);
        Ok(self.written(opcode, icrc + UNIT))
    }

    /// The opcode and the immediate data, if this is a send of a kind that the driver offers.
    #[inline(always)]
    pub(super) fn send_opcode(&self) -> Result<(u8, Option<u32>)> {
        match self.operation {
            Operation::Send(Extra::None) => Ok((opcode::SEND, None)),
            Operation::Send(Extra::Immediate(data)) => Ok((opcode::SEND_IMMEDIATE, Some(data))),
            _ => Err(EINVAL),
        }
    }

    #[inline(always)]
    fn completion<C: Formats>(&self) -> u8 {
        match self.signaled {
            true => C::RULES.signaled,
            false => 0,
        }
    }

    /// Writes the gather list at the offset `list`, and the flags.
    #[inline(always)]
    fn finish<C: Formats>(
        &self,
        wqe: DmaView<'_>,
        opcode: u8,
        immediate: Option<u32>,
        list: usize,
    ) -> Written {
        let control = Control::zeroed()
            .with_completion(self.completion::<C>())
            .with_solicited(self.solicited)
            .with_ip_checksum(self.checksums)
            .with_transport_checksum(self.checksums)
            .with_lowest_flag(C::RULES.sets_lowest_flag)
            .with_immediate(immediate.unwrap_or(0));
        wqe.write(CONTROL, &control);
        gather::<C>(wqe, list, self.segments);
        self.written(opcode, list + self.segments.len() * UNIT)
    }

    #[inline(always)]
    fn written(&self, opcode: u8, bytes: usize) -> Written {
        Written {
            opcode,
            size: (bytes / UNIT) as u32,
            fence: self.fence,
        }
    }
}

/// Writes the first word of a send segment, once all that follows it in the WQE is written.
#[inline(always)]
fn write_count<C: Formats>(wqe: DmaView<'_>, offset: usize, count: Count) {
    if C::RULES.prefetch != 0 {
        // Orders the rest of the line before its first word. That word may replace a stamp, and
        // from then on a line that the card has prefetched counts as valid.
        dma_mb(Write);
    }
    wqe.write(offset, &count);
}

fn write_inline<C: Formats>(wqe: DmaView<'_>, offset: usize, bytes: &[u8]) {
    wqe.write_bytes(offset + Count::SIZE, bytes);
    let count = Count::zeroed().with_bytes(bytes.len() as u32);
    write_count::<C>(wqe, offset, count.with_is_inline(true));
}

/// Writes all of an entry but its first word, which it returns.
#[inline(always)]
fn write_pointer(wqe: DmaView<'_>, offset: usize, segment: &Segment) -> Count {
    let pointer = Pointer::zeroed().with_key(segment.key);
    wqe.write(offset + Count::SIZE, &pointer.with_address(segment.address));
    Count::zeroed().with_bytes(segment.length)
}

/// Writes a gather list from its last entry to its first, as [`write_count`] requires.
#[inline(always)]
fn gather<C: Formats>(wqe: DmaView<'_>, list: usize, segments: &[Segment]) {
    for (index, segment) in segments.iter().enumerate().rev() {
        let offset = list + index * UNIT;
        write_count::<C>(wqe, offset, write_pointer(wqe, offset, segment));
    }
}

/// Writes a scatter list after the `header` bytes of a receive WQE of a queue like `shape`.
#[inline(always)]
pub(super) fn scatter(wqe: DmaView<'_>, header: u32, shape: &Shape, list: &[Segment]) -> Result {
    if list.len() > shape.segments as usize {
        return Err(EINVAL);
    }
    let write = |index: usize, segment| {
        let offset = header as usize + index * UNIT;
        wqe.write(offset, &write_pointer(wqe, offset, segment));
    };
    for (index, segment) in list.iter().enumerate() {
        write(index, segment);
    }
    if list.len() < shape.segments as usize {
        write(list.len(), &TERMINATOR);
    }
    Ok(())
}

/// Makes every scatter entry of a new ring a terminator, for the sake of those never written.
pub(super) fn terminate_all(slots: Slots<'_, impl Memory>, header: u32) {
    for (_, wqe) in slots.iter() {
        for offset in (header..slots.shape.stride()).step_by(UNIT) {
            write_pointer(wqe, offset as usize, &TERMINATOR);
        }
    }
}

#[kunit_tests(mlx_hca_wqe)]
mod tests {
    use super::*;
    use crate::verbs::fixtures::{holds, ENTRY};

    #[test]
    fn only_a_short_scatter_list_is_terminated() -> Result {
        let shape = Shape {
            segments: 2,
            ..Shape::default()
        };
        let mut memory = [u64::MAX; 6];
        let wqe = DmaView::over(&mut memory);
        scatter(wqe, 0, &shape, &[ENTRY])?;
        assert!(holds(wqe, &[0x66, 0x77, 0x11, 0x2233_4455, 0, 0x100, 0, 0]));
        scatter(wqe, 0, &shape, &[ENTRY; 2])?;
        assert!(holds(
            wqe.at(16),
            &[0x66, 0x77, 0x11, 0x2233_4455, u32::MAX]
        ));
        assert_eq!(scatter(wqe, 0, &shape, &[ENTRY; 3]), Err(EINVAL));
        Ok(())
    }
}
