// SPDX-License-Identifier: GPL-2.0

//! The ring of buffers that the card receives frames into.

use kernel::{
    bits::bit_u32,
    io::poll::read_poll_timeout,
    prelude::*,
    sync::{
        atomic::Relaxed,
        barrier::{dma_mb, Read},
        Arc,
    },
    time::Delta,
};
use rdma::net::{Poll, ReceiveBuffer, HEADER_SIZE};

use super::ethernet::Port;

const RING_SIZE: usize = 256;
/// Where the ring is in the card's own address space.
const RING_ADDRESS: u32 = 0xffff_c000;

// A descriptor.
const FLAGS: usize = 0;
const STATUS_AND_COUNT: [usize; 2] = [2, 4];
const LENGTH: usize = 6;
const ADDRESS: usize = 8;
const STRIDE: usize = 16;

// The flags of a descriptor and of a report, and the status of a good frame.
const UNUSED: u16 = 0;
const READY: u16 = 1;
const DONE: u16 = 2;
const GOOD: u16 = 1;

/// The last word of the transmit page: the index of the next descriptor to look at.
const POSITION: usize = 0xffc;
/// The host sets this there. The card clears it once it is idle, and leaves its own position.
const QUIESCE: u32 = bit_u32(31);

const VLAN_TAG_SIZE: usize = 4;
const SMALLEST_BUFFER: usize = 1544;

type Buffer = ReceiveBuffer<8>;

/// What the card writes before a frame. Unlike everything else in memory, it is little-endian.
#[derive(Debug, PartialEq)]
enum Report {
    Pending,
    Damaged,
    Frame(usize),
}

impl Report {
    fn parse(bytes: [u8; 8], capacity: usize) -> Self {
        let [flags, status, size] =
            [0, 2, 4].map(|at| u16::from_le_bytes([bytes[at], bytes[at + 1]]));
        match (flags, status, usize::from(size)) {
            (DONE, GOOD, size) if (HEADER_SIZE..=capacity).contains(&size) => Self::Frame(size),
            (DONE, ..) => Self::Damaged,
            _ => Self::Pending,
        }
    }

    fn of(buffer: &Buffer) -> Self {
        let read = || Self::parse(buffer.prefix(), buffer.capacity());
        if read() == Self::Pending {
            return Self::Pending;
        }
        // The flags vouch only for what is read after them.
        dma_mb(Read);
        read()
    }
}

/// The index of the descriptor at `address` in the card's address space.
pub(super) fn index_at(address: u32) -> Option<usize> {
    let index = address.checked_sub(RING_ADDRESS)? as usize / STRIDE;
    (index < RING_SIZE).then_some(index)
}

pub(super) fn publish_position(port: &Port, index: usize) {
    port.transmit_page.write32(POSITION, index as u32);
}

/// Every descriptor has a buffer. Dropping the ring takes them back from the card.
pub(super) struct ReceiveRing {
    port: Arc<Port>,
    buffers: KVec<Buffer>,
    next: usize,
}

impl ReceiveRing {
    pub(super) fn new(port: &Arc<Port>, mtu: usize) -> Result<Self> {
        let capacity = (mtu + HEADER_SIZE + VLAN_TAG_SIZE).max(SMALLEST_BUFFER);
        let mut buffers = KVec::with_capacity(RING_SIZE, GFP_KERNEL)?;
        for _ in 0..RING_SIZE {
            buffers.push(Buffer::new(port.card.function(), capacity)?, GFP_KERNEL)?;
        }
        let mut ring = Self {
            port: port.clone(),
            buffers,
            next: port.next_receive.load(Relaxed),
        };
        for (index, buffer) in ring.buffers.iter().enumerate() {
            offer(port, index, buffer);
        }
        // Only quiescing tells where the card is. It may use up descriptors on the way.
        ring.quiesce()?;
        for (index, buffer) in ring.buffers.iter_mut().enumerate() {
            buffer.recycle();
            port.receive_page.write16(index * STRIDE + FLAGS, READY);
        }
        Ok(ring)
    }

    fn quiesce(&mut self) -> Result {
        let page = &self.port.transmit_page;
        page.write32(POSITION, self.next as u32 | QUIESCE);
        let position = read_poll_timeout(
            || Ok(page.read32(POSITION)),
            |position| position & QUIESCE == 0,
            Delta::from_millis(1),
            self.port.patience(),
        )? as usize;
        self.next = (position < RING_SIZE).then_some(position).ok_or(EIO)?;
        Ok(())
    }

    /// Takes in what has arrived. A frame is dropped rather than leave its descriptor empty.
    pub(super) fn poll(&mut self, poll: &mut Poll<'_>) {
        let first = self.next;
        while let Some(buffer) = self.buffers.get_mut(self.next).filter(|_| poll.has_room()) {
            match Report::of(buffer) {
                Report::Pending => break,
                Report::Damaged => {
                    poll.count_damaged();
                    buffer.recycle();
                }
                Report::Frame(size) => match buffer.another() {
                    Ok(fresh) => poll.deliver(core::mem::replace(buffer, fresh), size),
                    Err(_) => {
                        poll.count_dropped();
                        buffer.recycle();
                    }
                },
            }
            offer(&self.port, self.next, buffer);
            self.next = (self.next + 1) % RING_SIZE;
        }
        if self.next != first {
            publish_position(&self.port, self.next);
        }
    }
}

/// Hands descriptor `index` to the card.
fn offer(port: &Port, index: usize, buffer: &Buffer) {
    let (page, at) = (&port.receive_page, index * STRIDE);
    for field in STATUS_AND_COUNT {
        page.write16(at + field, 0);
    }
    page.write16(at + LENGTH, buffer.capacity() as u16);
    page.write64(at + ADDRESS, buffer.address());
    // The card may use the descriptor as soon as it sees this.
    page.write16(at + FLAGS, READY);
}

impl Drop for ReceiveRing {
    fn drop(&mut self) {
        if self.quiesce().is_err() {
            self.port.abandon("receiver");
        }
        let page = &self.port.receive_page;
        for index in 0..RING_SIZE {
            page.write16(index * STRIDE + FLAGS, UNUSED);
        }
        // The writes must have arrived before the buffers are freed.
        page.read16(FLAGS);
        self.port.next_receive.store(self.next, Relaxed);
    }
}

#[kunit_tests(amso1100_receive)]
mod tests {
    use super::*;

    #[test]
    fn a_report_is_checked() {
        let parse = |flags, status, size: u16| {
            let [low, high] = size.to_le_bytes();
            Report::parse([flags, 0, status, 0, low, high, 0xff, 0xff], 1544)
        };
        assert_eq!(parse(0, 1, 60), Report::Pending);
        assert_eq!(parse(2, 1, 14), Report::Frame(14));
        assert_eq!(parse(2, 1, 1544), Report::Frame(1544));
        assert_eq!(parse(2, 1, 13), Report::Damaged);
        assert_eq!(parse(2, 1, 1545), Report::Damaged);
        assert_eq!(parse(2, 2, 60), Report::Damaged);
    }

    #[test]
    fn a_position_is_checked() {
        assert_eq!(index_at(0xffff_c000), Some(0));
        assert_eq!(index_at(0xffff_cff0), Some(255));
        assert_eq!(index_at(0xffff_d000), None);
        assert_eq!(index_at(0), None);
    }
}
