// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The ordinary Ethernet function: two rings of big-endian descriptors in the card's memory.

use super::packed::Writer;
use crate::bits::Field;
use crate::device::Context;
use std::ops::Range;

/// Where the rings are in BAR4.
pub const RINGS: u64 = 128 << 20;
pub const SIZE: usize = 8192;

const RECEIVE_SIZE: usize = 16;
const RECEIVE_COUNT: usize = 256;
pub const TRANSMIT_RING: usize = 4096;
const TRANSMIT_SIZE: usize = 12;
const TRANSMIT_COUNT: usize = 341;
pub const POSITION_WORD: usize = SIZE - 4;

const FLAGS: Field = Field::bytes(0, 2);
const READY: u64 = 1;
const RECEIVE_UNUSED: u8 = 0;
const RECEIVE_DONE: u16 = 2;
const RECEIVE_LENGTH: Field = Field::bytes(6, 2);
const RECEIVE_ADDRESS: Field = Field::bytes(8, 8);
const TRANSMIT_DONE: u8 = 0;
const TRANSMIT_LENGTH: Field = Field::bytes(2, 2);
const TRANSMIT_ADDRESS: Field = Field::bytes(4, 8);
const TRANSMIT_LENGTH_OFFSET: usize = 2;
const QUIESCE: Field = Field::bits(POSITION_WORD * 8, 1);
const POSITION: Field = Field::bytes(POSITION_WORD, 4);

/// A received frame follows a header of flags, status and length, in the host's byte order.
const HEADER_SIZE: u64 = 8;
const STATUS_OK: u16 = 1;
const STATUS_OVERFLOW: u16 = 2;
/// From a bare Ethernet header to a tagged frame at an MTU of 9000.
const FRAME_SIZES: Range<usize> = 14..9019;

pub struct Nic {
    pub rings: Vec<u8>,
    receiving: usize,
    transmitting: usize,
    /// The transmit descriptors that have been given a length since they were last sent.
    prepared: [bool; TRANSMIT_COUNT],
}

impl Default for Nic {
    fn default() -> Self {
        Self {
            rings: vec![0; SIZE],
            receiving: 0,
            transmitting: 0,
            prepared: [false; TRANSMIT_COUNT],
        }
    }
}

impl Nic {
    /// The offset of the next receive descriptor.
    pub fn receive_position(&self) -> usize {
        self.receiving * RECEIVE_SIZE
    }

    /// A driver that has just loaded starts at the first transmit descriptor.
    pub fn rewind(&mut self) {
        self.transmitting = 0;
    }

    /// Whether a write would change a receive descriptor that the card owns.
    pub fn takes_back_a_buffer(&self, offset: usize, data: &[u8]) -> bool {
        let changed = (offset..TRANSMIT_RING)
            .zip(data)
            .filter(|&(at, byte)| self.rings[at] != *byte);
        changed
            .into_iter()
            .any(|(at, _)| FLAGS.get(&self.rings[at - at % RECEIVE_SIZE..]) == READY)
    }

    pub fn write(&mut self, offset: usize, data: &[u8]) {
        self.rings[offset..][..data.len()].copy_from_slice(data);
        for at in (offset.max(TRANSMIT_RING)..POSITION_WORD.min(offset + data.len()))
            .map(|at| at - TRANSMIT_RING)
        {
            self.prepared[at / TRANSMIT_SIZE] |= at % TRANSMIT_SIZE == TRANSMIT_LENGTH_OFFSET;
        }
    }

    /// If the host has asked for it, gives up every receive buffer and says where reception stands.
    pub fn quiesce(&mut self) {
        if QUIESCE.is_set(&self.rings) {
            for descriptor in self.rings[..TRANSMIT_RING].chunks_mut(RECEIVE_SIZE) {
                FLAGS.set(descriptor, RECEIVE_UNUSED);
            }
            POSITION.set(&mut self.rings, self.receiving as u64);
        }
    }

    /// Fetches the frame of the next descriptor, if that is ready. A bad one gives an empty frame.
    pub fn transmit(&mut self, cx: &Context) -> Option<Vec<u8>> {
        let number = self.transmitting;
        let descriptor = &mut self.rings[TRANSMIT_RING + number * TRANSMIT_SIZE..];
        if FLAGS.get(descriptor) != READY {
            return None;
        }
        FLAGS.set(descriptor, TRANSMIT_DONE);
        self.transmitting = (number + 1) % TRANSMIT_COUNT;
        let mut frame = vec![0; TRANSMIT_LENGTH.get(descriptor) as usize];
        if !std::mem::take(&mut self.prepared[number]) {
            cx.violation(format_args!(
                "transmit descriptor {number} was made ready before it was filled in"
            ));
        } else if !FRAME_SIZES.contains(&frame.len()) {
            cx.violation(format_args!(
                "transmit descriptor {number} has the length {}",
                frame.len()
            ));
        } else if cx
            .dma
            .read(TRANSMIT_ADDRESS.get(descriptor), &mut frame)
            .is_ok()
        {
            return Some(frame);
        }
        Some(Vec::new())
    }

    /// Gives the host a frame, if it has a buffer waiting.
    pub fn receive(&mut self, cx: &Context, frame: &[u8]) -> bool {
        let position = self.receive_position();
        let descriptor = &mut self.rings[position..];
        if FLAGS.get(descriptor) != READY {
            return false;
        }
        FLAGS.set(descriptor, RECEIVE_DONE);
        self.receiving = (self.receiving + 1) % RECEIVE_COUNT;
        let (address, room) = (
            RECEIVE_ADDRESS.get(descriptor),
            RECEIVE_LENGTH.get(descriptor) as usize,
        );
        let status = if frame.len() <= room {
            STATUS_OK
        } else {
            STATUS_OVERFLOW
        };
        let frame = &frame[..frame.len().min(room)];
        let details = Writer::default()
            .bytes(&status.to_le_bytes())
            .bytes(&(frame.len() as u16).to_le_bytes());
        // The host polls the flags, so they go last.
        (cx.dma.write(address.wrapping_add(HEADER_SIZE), frame))
            .and_then(|()| cx.dma.write(address.wrapping_add(2), &details.0))
            .and_then(|()| cx.dma.write(address, &RECEIVE_DONE.to_le_bytes()))
            .is_ok()
    }
}
