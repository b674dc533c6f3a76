// SPDX-License-Identifier: GPL-2.0

//! The send WQEs of UD QPs, QP0 and QP1.

use kernel::prelude::*;
use rdma::{
    ib::Lid,
    layout,
    platform::{inline::dma_wmb, DmaSlot, Layout},
    verbs::{Extra, Operation, Route, Segment, Segmentation},
};

use super::{gather, opcode, Count, Flags, Message, Written, LINE, SEGMENT, UNIT};
use crate::verbs::{Address, Formats, SendSlots};

/// The bytes of a UD QP's WQE between its first segment and its gather list.
pub(super) const DESTINATION_SIZE: u32 = (Address::SIZE + Recipient::SIZE) as u32;
/// Room for the longest packet headers, even as two inline pieces.
pub(super) const HEADER_ROOM: u32 = 5 * SEGMENT;
/// The room in a send WQE for the headers that each segment of a long datagram repeats.
pub(in crate::verbs) const SEGMENTATION_ROOM: u32 = 8 * SEGMENT;

const ICRC_SIZE: usize = 4;
/// Goes with the opcode if the headers for segmentation take more than a line.
const LONG_HEADERS: u8 = 0x40;

layout! {
    /// What follows the [`Address`] of a datagram.
    struct Recipient[0x10] {
        0x00 23:0 qpn: u32;
        0x04 31:0 qkey: u32;
    }

    /// What precedes the headers for segmentation.
    struct Cutting[4] {
        0x00 31:16 segment_size: u16;
        0x00 15:0 header_bytes: u16;
    }
}

/// Where a datagram of a UD QP goes.
pub struct Addressee<'a> {
    /// The route to its port.
    pub address: &'a Address,
    /// Its QP.
    pub qpn: u32,
    /// The Q_Key.
    pub qkey: u32,
}

impl Addressee<'_> {
    #[inline(always)]
    fn write(&self, wqe: DmaSlot<'_>) {
        wqe.store(UNIT, self.address);
        let recipient = Recipient::zeroed().with_qpn(self.qpn).with_qkey(self.qkey);
        wqe.store(UNIT + Address::SIZE, &recipient);
    }
}

/// Where the headers of a packet of QP0 or QP1 come from.
pub struct Packet<'a> {
    /// All that precedes the payload.
    pub headers: &'a [u8],
    /// Whether they include immediate data.
    pub has_immediate: bool,
    /// The route that they describe.
    pub route: &'a Route,
    /// Whether the packet is of QP0.
    pub on_lane_15: bool,
    /// The key of the queue's own memory, if the chip takes headers through a gather entry.
    pub ring_key: u32,
}

/// The immediate data of a datagram, or `EINVAL` if no datagram can do this.
#[inline(always)]
pub(in crate::verbs) fn immediate_of(operation: Operation) -> Result<Option<u32>> {
    match operation {
        Operation::Send(Extra::None) => Ok(None),
        Operation::Send(Extra::Immediate(data)) => Ok(Some(data)),
        _ => Err(EINVAL),
    }
}

impl<R, F: FnOnce(Written) -> R> Message<'_, F> {
    /// Writes the WQE of a UD QP.
    #[inline(always)]
    pub fn write_datagram(
        self,
        wqe: DmaSlot<'_>,
        to: &Addressee<'_>,
        immediate: Option<u32>,
    ) -> Result<R> {
        to.write(wqe);
        match immediate {
            None => self.finish(wqe, opcode::SEND, 0, LINE as usize),
            Some(data) => self.finish(wqe, opcode::SEND_IMMEDIATE, data, LINE as usize),
        }
    }

    /// Writes the WQE of a TCP packet that a UD QP is to send in segments.
    #[inline(always)]
    pub fn write_segmented<C: Formats>(
        self,
        wqe: DmaSlot<'_>,
        to: &Addressee<'_>,
        how: Segmentation<'_>,
    ) -> Result<R> {
        const START: usize = LINE as usize;

        if !C::RULES.is_extended || how.headers.len() > SEGMENTATION_ROOM as usize - Cutting::SIZE {
            return Err(EINVAL);
        }
        let size = (Cutting::SIZE + how.headers.len()).next_multiple_of(UNIT);
        let opcode = opcode::SEND_SEGMENTED | if size > START { LONG_HEADERS } else { 0 };
        let end = gather(wqe, START + size, self.segments)?;
        self.flags.write(wqe, 0);
        to.write(wqe);
        wqe.write_bytes(START + Cutting::SIZE, how.headers);
        // Orders the rest of the line before its first word, as in `gather`.
        dma_wmb();
        let cutting = Cutting::zeroed().with_segment_size(how.segment_size);
        wqe.write(START, &cutting.with_header_bytes(how.headers.len() as u16));
        Ok(self.publish(opcode, end))
    }

    /// Writes the WQE at `counter` of QP0 or QP1, to which the card adds no headers.
    pub fn write_packet<C: Formats>(
        self,
        slots: &SendSlots,
        counter: u32,
        packet: &Packet<'_>,
    ) -> Result<R> {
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
        write_inline(wqe, icrc, &[0; ICRC_SIZE]);
        gather(wqe, list, self.segments)?;
        if C::RULES.inline_headers {
            if !far.is_empty() {
                write_inline(wqe, LINE as usize, far);
            }
            write_inline(wqe, UNIT, near);
        } else {
            let spare = slots.shape.stride() - HEADER_ROOM;
            wqe.write_bytes(spare as usize, headers);
            let entry = Segment {
                address: (slots.shape.offset_of(counter) + spare).into(),
                length: headers.len() as u32,
                key: packet.ring_key,
            };
            gather(wqe, UNIT, &[entry])?;
        }
        let flags = Flags::zeroed()
            .with_completion(self.flags.completion())
            .with_on_lane_15(packet.on_lane_15)
            .with_keeps_source_lid(packet.route.lid == Lid::PERMISSIVE)
            .with_service_level(packet.route.service_level);
        flags.write(wqe, u32::from(packet.route.lid.0) << u16::BITS);
        let opcode = match packet.has_immediate {
            true => opcode::SEND_IMMEDIATE,
            false => opcode::SEND,
        };
        Ok(self.publish(opcode, icrc + UNIT))
    }
}

#[inline]
fn write_inline(wqe: DmaSlot<'_>, offset: usize, bytes: &[u8]) {
    wqe.write_bytes(offset + Count::SIZE, bytes);
    // Orders the rest of the line before its first word, as in `gather`.
    dma_wmb();
    let count = Count::zeroed().with_bytes(bytes.len() as u32);
    wqe.write(offset, &count.with_is_inline(true));
}
