// SPDX-License-Identifier: GPL-2.0

//! Polling an interface, with its interrupt masked for as long as there is work.

use core::cell::UnsafeCell;

use kernel::{
    container_of,
    prelude::*,
    str::CString,
    sync::{aref::ARef, Arc},
    types::Opaque,
};
use rdma_bindings as bindings;

use super::{NetDevice, ReceiveBuffer, HEADER_SIZE};
use crate::platform::{Irq, IrqHandler, Vectors};

/// The device's side of a [`Napi`]. No method may sleep.
pub trait Poller: Send + Sync + 'static {
    /// What only the poll uses, and so needs no lock.
    type Receiver: Send + 'static;

    /// Clears the cause of the interrupt, and returns whether there was any.
    ///
    /// Whatever happens after this returns must interrupt once the interrupt is unmasked.
    fn acknowledge(&self) -> bool;

    /// Masks or unmasks the interrupt.
    fn set_masked(&self, masked: bool);

    /// Frees the frames that were sent, and returns whether there were any.
    fn reap(&self) -> bool;

    /// Takes in frames for as long as there are some and [`Poll::has_room`].
    fn receive(&self, receiver: &mut Self::Receiver, poll: &mut Poll<'_>);
}

/// One round of receiving.
///
/// # Invariants
///
/// `napi` is being polled on this thread.
pub struct Poll<'a> {
    napi: &'a Opaque<bindings::napi_struct>,
    device: &'a NetDevice,
    room: c_int,
}

impl Poll<'_> {
    /// Whether this round takes another frame.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.room > 0
    }

    /// Passes on the frame of `size` bytes in `buffer`. An impossible size counts as damage.
    pub fn deliver<const N: usize>(&mut self, buffer: ReceiveBuffer<N>, size: usize) {
        if !(HEADER_SIZE..=buffer.capacity()).contains(&size) {
            return self.count_damaged();
        }
        self.spend();
        let raw = buffer.unmap().into_raw();
        // SAFETY: By the invariant, this is the poll. The buffer is empty, ours to hand over, and
        // has room for the prefix and the frame, which has a whole header.
        unsafe {
            bindings::rdma_rs_napi_receive(self.napi.get(), raw, N as c_uint, size as c_uint)
        };
    }

    /// Counts a frame that arrived in error.
    pub fn count_damaged(&mut self) {
        self.count_lost(true);
    }

    /// Counts a frame for which there was no memory.
    pub fn count_dropped(&mut self) {
        self.count_lost(false);
    }

    fn count_lost(&mut self, damaged: bool) {
        self.spend();
        // SAFETY: The interface is live.
        unsafe { bindings::rdma_rs_netdev_count_lost(self.device.as_raw(), damaged) };
    }

    fn spend(&mut self) {
        self.room = (self.room - 1).max(0);
    }
}

/// # Invariants
///
/// Only the owner of the poll uses `receiver`.
#[pin_data]
struct Shared<P: Poller> {
    #[pin]
    napi: Opaque<bindings::napi_struct>,
    receiver: UnsafeCell<P::Receiver>,
    poller: P,
    device: ARef<NetDevice>,
}

// SAFETY: A `struct napi_struct` is not tied to a thread, and the other fields are `Send`.
unsafe impl<P: Poller> Send for Shared<P> {}
// SAFETY: Scheduling is atomic, and one thread at a time owns the poll and so the receiver.
unsafe impl<P: Poller> Sync for Shared<P> {}

impl<P: Poller> Shared<P> {
    /// # Safety
    ///
    /// Only for the stack to call, as the poll function of a `Shared<P>`.
    unsafe extern "C" fn poll(raw: *mut bindings::napi_struct, budget: c_int) -> c_int {
        // SAFETY: `raw` is embedded in a `Shared<P>`, which `Napi::drop` keeps until polls end.
        let this = unsafe { &*container_of!(Opaque::cast_from(raw), Self, napi) };
        this.poller.acknowledge();
        let sent = this.poller.reap();
        // INVARIANT: This is the poll.
        let mut poll = Poll {
            napi: &this.napi,
            device: &this.device,
            room: budget,
        };
        // SAFETY: This thread owns the poll until it completes it, below.
        let receiver = unsafe { &mut *this.receiver.get() };
        this.poller.receive(receiver, &mut poll);
        if !poll.has_room() {
            return budget;
        }
        let received = budget - poll.room;
        // Reporting work keeps the interrupt masked, which an interface that only sends needs too.
        // SAFETY: This thread owns the poll, and has not used up the budget.
        if unsafe { bindings::napi_complete_done(raw, received.max(sent.into())) } {
            this.poller.set_masked(false);
        }
        received
    }

    fn schedule(&self) {
        // SAFETY: The structure is live and was started. Once it is stopped, its state says that
        // it is scheduled already, so that this does nothing.
        unsafe { bindings::rdma_rs_napi_schedule(self.napi.get()) };
    }
}

struct Interrupt<P: Poller>(Arc<Shared<P>>);

impl<P: Poller> IrqHandler for Interrupt<P> {
    fn handle(&self) -> bool {
        let ours = self.0.poller.acknowledge();
        if ours {
            self.0.poller.set_masked(true);
            self.0.schedule();
        }
        ours
    }
}

/// Stops the polling when dropped.
///
/// # Invariants
///
/// The `struct napi_struct` is added and enabled.
struct Started<P: Poller>(Arc<Shared<P>>);

impl<P: Poller> Drop for Started<P> {
    fn drop(&mut self) {
        // SAFETY: By the invariant, it is enabled. The call waits until no poll is running.
        unsafe { bindings::rdma_rs_napi_stop(self.0.napi.get()) };
        self.0.poller.set_masked(true);
    }
}

/// A [`Poller`] at work. Dropping it leaves the interrupt masked, and drops the receiver.
pub struct Napi<P: Poller> {
    started: Started<P>,
    // After `started`, because a poll can unmask the interrupt.
    _irq: Irq<Interrupt<P>>,
}

impl<P: Poller> Napi<P> {
    /// Starts polling on vector `index`. The interrupt must be masked.
    pub fn new(
        device: &NetDevice,
        vectors: &Arc<Vectors>,
        index: u32,
        name: CString,
        poller: P,
        receiver: P::Receiver,
    ) -> Result<Self> {
        let shared = pin_init!(Shared {
            napi: Opaque::zeroed(),
            receiver: UnsafeCell::new(receiver),
            poller,
            device: device.into(),
        });
        let shared = Arc::pin_init(shared, GFP_KERNEL)?;
        let poll = Shared::<P>::poll;
        // SAFETY: The structure is zeroed and pinned. It holds the interface, and `Started` stops
        // it before it is freed.
        unsafe { bindings::rdma_rs_napi_start(device.as_raw(), shared.napi.get(), Some(poll)) };
        // INVARIANT: It was started just above.
        let started = Started(shared.clone());
        let irq = Irq::new(vectors, index, name, Interrupt(shared))?;
        let this = Self { started, _irq: irq };
        // The first poll unmasks the interrupt.
        this.schedule();
        Ok(this)
    }

    /// The device's side.
    #[inline]
    pub fn poller(&self) -> &P {
        &self.started.0.poller
    }

    /// Polls soon, as after an interrupt.
    pub fn schedule(&self) {
        self.started.0.schedule();
    }
}
