// SPDX-License-Identifier: GPL-2.0 OR MIT

use super::*;
use crate::amso::nic::{POSITION_WORD, RINGS, TRANSMIT_RING};
use std::sync::mpsc::sync_channel;

const READY: [u8; 2] = [0, 1];
const POSITION: u64 = RINGS + POSITION_WORD as u64;

fn frame(to: u8, length: usize) -> Vec<u8> {
    let header = [
        2,
        0x18,
        0xb8,
        0,
        0,
        to,
        2,
        0x18,
        0xb8,
        0,
        0,
        3 - to,
        0x88,
        0xb5,
    ];
    header
        .into_iter()
        .chain((0..=255).cycle())
        .take(length)
        .collect()
}

fn offer(host: &Host, slot: u64, room: u16) -> u64 {
    let address = host.allocate(u32::from(room) + 8);
    host.poke(RINGS + 16 * slot + 6, &message().u16(room).u64(address).0);
    host.poke(RINGS + 16 * slot, &READY);
    address
}

/// Sends a frame, and gives the descriptor's flags afterwards.
fn transmit(host: &Host, slot: u64, frame: &[u8]) -> [u8; 2] {
    let (address, descriptor) = (
        host.allocate(frame.len() as u32),
        RINGS + TRANSMIT_RING as u64 + 12 * slot,
    );
    host.bench().write(address, frame);
    host.poke(
        descriptor + 2,
        &message().u16(frame.len() as u16).u64(address).0,
    );
    host.poke(descriptor, &READY);
    host.peek(descriptor)
}

#[test]
fn a_jumbo_frame_crosses_and_both_sides_report_reception() {
    let [a, b] = hosts();
    let (large, small) = (offer(&b, 0, 9016), offer(&b, 1, 1544));
    b.set_register(NETWORK_MASK, 0);
    assert_eq!(
        [0, 1].map(|slot| transmit(&a, slot, &frame(2, 9014))),
        [[0, 0]; 2]
    );
    assert_eq!(b.bench().read(large, 6), [2, 0, 1, 0, 0x36, 0x23]);
    assert_eq!(b.bench().read(large + 8, 9014), frame(2, 9014));
    assert_eq!(b.bench().read(small, 4), [2, 0, 2, 0]);
    assert_eq!(
        [&a, &b].map(|host| host.register(NETWORK_STATUS)),
        [RECEIVED; 2]
    );
    assert_eq!([&a, &b].map(Host::interrupting), [false, true]);
}

#[test]
fn quiescing_reports_the_position_and_frees_the_buffers() {
    let [a, b] = hosts();
    let [_, unused] = [0, 1].map(|slot| offer(&b, slot, 1544));
    transmit(&a, 0, &frame(2, 60));
    b.poke(POSITION, &[0x80, 0, 0, 0]);
    assert_eq!(
        (b.peek(POSITION), b.peek(WINDOW + 0x6c)),
        ([0, 0, 0, 1], [0xff, 0xff, 0xc0, 0x10])
    );
    transmit(&a, 1, &frame(2, 60));
    assert_eq!(b.bench().read(unused, 2), [0xee; 2]);
}

#[test]
fn descriptors_are_not_given_early_or_taken_back() {
    let [a, _b] = hosts();
    a.poke(RINGS + TRANSMIT_RING as u64, &READY);
    a.expect_violation("before it was filled in");
    offer(&a, 0, 1544);
    a.poke(RINGS, &[0, 0]);
    a.expect_violation("quiesced");
}

#[test]
fn a_visitor_hears_and_is_heard() {
    let [a, _b] = hosts();
    let (inbox, heard) = sync_channel(8);
    let visitor = a.bench().world.segment.join(inbox);
    let buffer = offer(&a, 0, 1544);
    a.bench().world.segment.send(visitor, frame(1, 60));
    transmit(&a, 0, &frame(2, 64));
    assert_eq!(a.bench().read(buffer + 8, 60), frame(1, 60));
    assert!(heard.try_iter().eq([frame(2, 64)]));
}
