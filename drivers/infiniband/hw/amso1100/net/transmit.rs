// SPDX-License-Identifier: GPL-2.0

//! The ring of frames that the card is to send.

use kernel::{
    io::poll::read_poll_timeout,
    prelude::*,
    sync::{atomic::Relaxed, Arc},
    time::Delta,
};
use rdma::net::MappedPacket;

use super::ethernet::Port;

// A descriptor.
const FLAGS: usize = 0;
const LENGTH: usize = 2;
const ADDRESS: usize = 4;
const STRIDE: usize = 12;

// Its flags.
const DONE: u16 = 0;
const READY: u16 = 1;
const UNUSED: u16 = 2;

/// The card owns `pending` descriptors from `oldest` on. Dropping the ring takes them back.
pub(super) struct TransmitRing {
    port: Arc<Port>,
    packets: KVec<Option<MappedPacket>>,
    oldest: usize,
    pending: usize,
}

impl TransmitRing {
    pub(super) const SIZE: usize = 341;

    pub(super) fn new(port: &Arc<Port>) -> Result<Self> {
        let mut packets = KVec::with_capacity(Self::SIZE, GFP_KERNEL)?;
        for _ in 0..Self::SIZE {
            packets.push(None, GFP_KERNEL)?;
        }
        let ring = Self {
            port: port.clone(),
            packets,
            oldest: port.next_transmit.load(Relaxed),
            pending: 0,
        };
        ring.withdraw_all();
        Ok(ring)
    }

    /// One descriptor stays free, so that the card never meets a ready one that it has sent.
    pub(super) fn is_full(&self) -> bool {
        self.pending == Self::SIZE - 1
    }

    pub(super) fn post(&mut self, packet: MappedPacket, size: u16) -> Result {
        if self.is_full() {
            return Err(ENOBUFS);
        }
        let index = (self.oldest + self.pending) % Self::SIZE;
        let address = packet.address();
        *self.packets.get_mut(index).ok_or(ENOBUFS)? = Some(packet);
        self.pending += 1;

        let (page, at) = (&self.port.transmit_page, index * STRIDE);
        // Only every other address is aligned for a single write.
        page.write32(at + ADDRESS, (address >> 32) as u32);
        page.write32(at + ADDRESS + 4, address as u32);
        page.write16(at + LENGTH, size);
        // This starts the card.
        page.write16(at + FLAGS, READY);
        Ok(())
    }

    /// Returns the oldest frame, if the card has sent it.
    pub(super) fn take_sent(&mut self) -> Option<MappedPacket> {
        let index = self.oldest;
        if self.pending == 0 || self.port.transmit_page.read16(index * STRIDE + FLAGS) != DONE {
            return None;
        }
        self.oldest = (index + 1) % Self::SIZE;
        self.pending -= 1;
        self.packets.get_mut(index)?.take()
    }

    fn withdraw_all(&self) {
        for index in 0..Self::SIZE {
            self.port
                .transmit_page
                .write16(index * STRIDE + FLAGS, UNUSED);
        }
    }
}

impl Drop for TransmitRing {
    fn drop(&mut self) {
        let patience = self.port.patience();
        let drain = || {
            while self.take_sent().is_some() {}
            Ok(self.pending)
        };
        let pause = Delta::from_millis(1);
        if read_poll_timeout(drain, |left| *left == 0, pause, patience).is_err() {
            self.port.abandon("transmitter");
        }
        self.withdraw_all();
        self.port.next_transmit.store(self.oldest, Relaxed);
    }
}
