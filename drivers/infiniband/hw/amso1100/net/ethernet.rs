// SPDX-License-Identifier: GPL-2.0

//! The gigabit NIC. Its descriptors are in the card's memory, and have no doorbell.

use kernel::{
    bits::bit_u32,
    prelude::*,
    sizes::{SZ_128M, SZ_4K},
    str::CString,
    sync::{
        aref::ARef,
        atomic::{Atomic, Relaxed},
        new_spinlock_irq, Arc, SpinLockIrq,
    },
    time::Delta,
};
use rdma::{
    net::{Config, Driver, Link, Napi, NetDevice, Packet, Poll, Poller, Rtnl, Traffic},
    platform::Mmio,
};

use super::{
    receive::{self, ReceiveRing},
    transmit::TransmitRing,
};
use crate::{
    card::{Card, Register, MEMORY_BAR},
    firmware::Firmware,
};

/// The receive and the transmit interrupt. The firmware raises the first for both.
const INTERRUPTS: u32 = bit_u32(8) | bit_u32(17);

/// What the rings need of the card, and keep while the interface is down.
pub(super) struct Port {
    pub(super) card: Arc<Card>,
    firmware: Arc<Firmware>,
    pub(super) receive_page: Mmio,
    pub(super) transmit_page: Mmio,
    /// The descriptors at which the card goes on. No reset takes it back to the first.
    pub(super) next_receive: Atomic<usize>,
    pub(super) next_transmit: Atomic<usize>,
}

impl Port {
    /// Cuts the card off from memory that it does not let go of.
    pub(super) fn abandon(&self, part: &str) {
        if self.check().is_ok() {
            dev_err!(self.card.device(), "the Ethernet {part} does not stop\n");
            self.firmware.abandon();
        }
    }

    /// How long the card may take to let go of the host's buffers. One that is cut off need not.
    pub(super) fn patience(&self) -> Delta {
        Delta::from_millis(if self.check().is_ok() { 2000 } else { 100 })
    }

    /// A card that has been cut off can neither fetch nor store a frame.
    fn check(&self) -> Result {
        (!self.firmware.is_abandoned()).then_some(()).ok_or(EIO)
    }
}

pub(super) struct Ethernet(Arc<Port>);

impl Ethernet {
    /// `position` is the card's address of its next receive descriptor.
    pub(super) fn new(card: &Arc<Card>, firmware: &Arc<Firmware>, position: u32) -> Result<Self> {
        let Some(next_receive) = receive::index_at(position) else {
            dev_err!(
                card.device(),
                "the receive position {position:#x} is not in the ring\n"
            );
            return Err(EIO);
        };
        let page = |offset: usize| Mmio::new(card.function(), MEMORY_BAR, offset as u64, SZ_4K);
        let port = Port {
            card: card.clone(),
            firmware: firmware.clone(),
            receive_page: page(SZ_128M)?,
            transmit_page: page(SZ_128M + SZ_4K)?,
            next_receive: Atomic::new(next_receive),
            next_transmit: Atomic::new(0),
        };
        receive::publish_position(&port, port.next_receive.load(Relaxed));
        Ok(Self(Arc::new(port, GFP_KERNEL)?))
    }

    pub(super) fn config(mac: [u8; 6]) -> Config {
        Config {
            name: "eth",
            port: 0,
            mac,
            mtus: 68..=9000,
            // The card has no moderation of its own. 16 full frames take this long on the wire.
            traffic: Traffic::Frames {
                poll_interval: Delta::from_micros(200),
                idle_polls: 8,
            },
        }
    }
}

impl Driver for Ethernet {
    type Link = Running;

    fn open(&self, device: &NetDevice, rtnl: &Rtnl) -> Result<Running> {
        let port = &self.0;
        port.check()?;
        // The firmware answers for the RDMA addresses, and must be the only one to.
        device.restrict_arp(rtnl);
        let transmit = new_spinlock_irq!(TransmitRing::new(port)?);
        let rings = Rings {
            port: port.clone(),
            device: device.into(),
            transmit: KBox::pin_init(transmit, GFP_KERNEL)?,
        };
        let receive = ReceiveRing::new(port, device.mtu())?;
        let name = CString::try_from_fmt(fmt!("amso1100-eth@{}", port.card.device().name()))?;
        Napi::new(device, port.card.vectors(), 0, name, rings, receive).map(Running)
    }
}

/// The interface while it is up.
pub(super) struct Running(Napi<Rings>);

impl Link for Running {
    fn transmit(&self, packet: Packet) -> Result {
        let rings = self.0.poller();
        rings.port.check()?;
        let size = packet.size().try_into()?;
        let packet = packet.map(rings.port.card.function())?;
        let mut ring = rings.transmit.lock();
        ring.post(packet, size)?;
        if ring.is_full() {
            rings.device.stop_queue();
        }
        Ok(())
    }

    /// The card cannot be reset, so all that can be mended is a lost interrupt.
    fn stalled(&self) {
        self.0.schedule();
    }
}

struct Rings {
    port: Arc<Port>,
    device: ARef<NetDevice>,
    transmit: Pin<KBox<SpinLockIrq<TransmitRing>>>,
}

impl Poller for Rings {
    type Receiver = ReceiveRing;

    fn acknowledge(&self) -> bool {
        let card = &self.port.card;
        let status = card.read(Register::NetworkStatus);
        // A card that is gone reads as all ones.
        if status == 0 || status == u32::MAX {
            return false;
        }
        card.write(Register::NetworkStatus, status);
        // The write is posted. It must not arrive after a frame that this poll has missed.
        card.read(Register::NetworkStatus);
        true
    }

    fn set_masked(&self, masked: bool) {
        let mask = if masked { u32::MAX } else { !INTERRUPTS };
        self.port.card.write(Register::NetworkMask, mask);
    }

    fn reap(&self) -> bool {
        // Each frame is freed outside the lock.
        let sent = core::iter::from_fn(|| self.transmit.lock().take_sent());
        let any = sent.take(TransmitRing::SIZE).count() > 0;
        if any {
            let ring = self.transmit.lock();
            if !ring.is_full() {
                self.device.wake_queue();
            }
        }
        any
    }

    fn receive(&self, ring: &mut ReceiveRing, poll: &mut Poll<'_>) {
        ring.poll(poll);
    }
}
