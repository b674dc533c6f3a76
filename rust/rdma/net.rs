// SPDX-License-Identifier: GPL-2.0

//! Ethernet interfaces, as far as an RDMA adapter needs them.
//!
//! A [`Driver`] makes a [`Link`] when its interface goes up, and the link is dropped when it goes
//! down. The link owns whatever only a running interface has: rings of [`ReceiveBuffer`]s and
//! [`MappedPacket`]s, a [`Napi`], an [`AddressWatch`].

mod address;
mod napi;
mod packet;
mod registration;

pub use self::{
    address::{AddressHandler, AddressWatch, Ipv4Address},
    napi::{Napi, Poll, Poller},
    packet::{MappedPacket, Packet, ReceiveBuffer},
    registration::{Config, Driver, Link, Registration, Traffic},
};

use core::ptr::NonNull;

use kernel::{
    sync::aref::AlwaysRefCounted,
    types::{NotThreadSafe, Opaque},
};
use rdma_bindings as bindings;

/// The bytes in a frame before its payload, without a VLAN tag.
pub const HEADER_SIZE: usize = bindings::ETH_HLEN as usize;

/// Proof that this thread holds the lock over the configuration of all interfaces.
pub struct Rtnl(NotThreadSafe);

/// A network interface. Unregistering it waits until the last reference is gone.
///
/// # Invariants
///
/// The interface was set up by a [`Registration`], and has been registered.
#[repr(transparent)]
pub struct NetDevice(Opaque<bindings::net_device>);

// SAFETY: Any thread may drop a reference.
unsafe impl Send for NetDevice {}
// SAFETY: Each method is atomic, or demands the lock that it needs.
unsafe impl Sync for NetDevice {}

// SAFETY: An interface is not freed while it is held.
unsafe impl AlwaysRefCounted for NetDevice {
    fn inc_ref(&self) {
        // SAFETY: The interface is live.
        unsafe { bindings::rdma_rs_netdev_hold(self.as_raw()) };
    }

    unsafe fn dec_ref(this: NonNull<Self>) {
        // SAFETY: The caller gives up a reference.
        unsafe { bindings::rdma_rs_netdev_put(this.as_ptr().cast()) };
    }
}

impl NetDevice {
    /// # Safety
    ///
    /// `raw` must meet the type's invariants, and stay registered or held for `'a`.
    unsafe fn from_raw<'a>(raw: *mut bindings::net_device) -> &'a Self {
        // SAFETY: The type is transparent, and the caller promises the rest.
        unsafe { &*raw.cast() }
    }

    pub(crate) fn as_raw(&self) -> *mut bindings::net_device {
        self.0.get()
    }

    /// The largest payload of a frame.
    pub fn mtu(&self) -> usize {
        // SAFETY: The interface is live.
        unsafe { bindings::rdma_rs_netdev_mtu(self.as_raw()) as usize }
    }

    /// Asks the stack to hold its packets back.
    #[inline]
    pub fn stop_queue(&self) {
        // SAFETY: The interface is registered, so it has its queue.
        unsafe { bindings::rdma_rs_netdev_stop_queue(self.as_raw()) };
    }

    /// Undoes [`NetDevice::stop_queue`].
    #[inline]
    pub fn wake_queue(&self) {
        // SAFETY: The interface is registered, so it has its queue.
        unsafe { bindings::rdma_rs_netdev_wake_queue(self.as_raw()) };
    }

    /// Stops the interface from answering ARP requests for the addresses of other interfaces.
    ///
    /// An `arp_ignore` that the administrator has set stays as it is.
    pub fn restrict_arp(&self, _rtnl: &Rtnl) {
        // SAFETY: The interface is live, and the lock is held.
        unsafe { bindings::rdma_rs_netdev_restrict_arp(self.as_raw()) };
    }
}
