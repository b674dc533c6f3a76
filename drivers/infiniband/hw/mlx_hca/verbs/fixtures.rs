// SPDX-License-Identifier: GPL-2.0

//! Rings in ordinary memory, and requests to put in them, for the unit tests of each chip.

use kernel::prelude::*;
use rdma::{
    ib::{Lid, Port, Rate},
    platform::DmaView,
    verbs::{Route, Segment, SendFlags},
};

use super::{
    wqe::{Message, Options, Packet, Written},
    Formats, QueueLimits, ReceiveSlots, Rules, SendSlots, Shape,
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

/// A send queue like `shape`, prepared.
pub fn sends<C: Formats>(shape: Shape) -> Result<SendSlots> {
    SendSlots::empty(None, shape).inspect(C::prepare_sends)
}

/// A receive queue like `shape`, prepared.
pub fn receives<C: Formats>(shape: Shape) -> Result<ReceiveSlots> {
    ReceiveSlots::empty(None, shape).inspect(C::prepare_receives)
}

/// A request that returns what it has written.
pub type Request<'a> = Message<'a, fn(Written) -> Written>;

/// A request to a QP on which all have a completion.
pub fn message<C: Formats>(flags: SendFlags, segments: &[Segment]) -> Request<'_> {
    Options::new::<C>(true).message(flags, segments, |written| written)
}

/// Writes a packet of QP1 to LID 0x1234 on service level 5, with 68 bytes of 0xaa as its headers.
pub fn write_packet<C: Formats>(slots: &SendSlots, counter: u32) -> Result<Written> {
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
        has_immediate: false,
        route,
        on_lane_15: false,
        ring_key: 0x99,
    };
    message::<C>(SendFlags::empty(), &[ENTRY]).write_packet::<C>(slots, counter, &packet)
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
