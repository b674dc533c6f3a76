// SPDX-License-Identifier: GPL-2.0

//! Rings in ordinary memory, and requests to put in them, for the unit tests of each chip.

use kernel::prelude::*;
use rdma::{
    ib::{Lid, Port, Rate},
    platform::DmaView,
    verbs::{Extra, Operation, Route, Segment},
};

use super::{
    wqe::{Message, Packet, Written},
    Formats, QueueLimits, Rules, Shape, Slots,
};
use crate::limits::{PowerOfTwo, Reported};

/// A gather or scatter entry.
pub const ENTRY: Segment = Segment {
    address: 0x11_2233_4455,
    length: 0x66,
    key: 0x77,
};

/// The limits of a typical card.
pub fn limits(rules: &'static Rules) -> QueueLimits {
    let reported = Reported::zeroed()
        .with_wqes(PowerOfTwo(1 << 14))
        .with_srq_wqes(PowerOfTwo(1 << 14))
        .with_send_sges(62)
        .with_send_wqe_size(1008)
        .with_recv_sges(32)
        .with_recv_wqe_size(512);
    QueueLimits::new(rules, &reported)
}

/// Runs `test` on a ring like `shape` that has been prepared as a send queue.
pub fn with_ring<C: Formats>(
    shape: &Shape,
    test: impl FnOnce(Slots<'_, DmaView<'_>>) -> Result,
) -> Result {
    let words = (shape.offset as usize + shape.size()) / size_of::<u64>();
    let mut memory = KVVec::from_elem(0, words, GFP_KERNEL)?;
    let memory = &DmaView::over(&mut memory);
    C::prepare_sends(Slots { memory, shape });
    test(Slots { memory, shape })
}

/// A request that has a completion.
pub fn message(operation: Operation, segments: &[Segment]) -> Message<'_> {
    Message {
        operation,
        segments,
        signaled: true,
        solicited: false,
        fence: false,
        checksums: false,
    }
}

/// Writes a packet of QP1 to LID 0x1234 on service level 5, with 68 bytes of 0xaa as its headers.
pub fn write_packet<C: Formats>(slots: Slots<'_, DmaView<'_>>, counter: u32) -> Result<Written> {
    let route = &Route {
        port: Port::FIRST,
        lid: Lid(0x1234),
        service_level: 5,
        path_bits: 0,
        rate: Rate::UNLIMITED,
        global: None,
    };
    let packet = Packet {
        headers: &[0xaa; 68],
        route,
        on_lane_15: false,
        ring_key: 0x99,
    };
    message(Operation::Send(Extra::None), &[ENTRY]).write_packet::<C>(slots, counter, &packet)
}

/// Whether `memory` starts with these words.
pub fn holds(memory: DmaView<'_>, words: &[u32]) -> bool {
    (0..)
        .step_by(4)
        .zip(words)
        .all(|(offset, &word)| memory.read32(offset) == word)
}

/// The entry of a completion queue that has these words.
pub fn entry<C: Formats>(words: [u32; 8]) -> C::Cqe {
    rdma::platform::Layout::cast(&words.map(u32::to_be))
}
