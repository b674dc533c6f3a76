// SPDX-License-Identifier: GPL-2.0

//! Following the IPv4 addresses of an interface.

use core::net::Ipv4Addr;

use kernel::{
    container_of,
    error::to_result,
    prelude::*,
    sync::aref::ARef,
    types::Opaque, //
};
use rdma_bindings as bindings;

use super::{NetDevice, Rtnl};

/// An address of an interface.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Ipv4Address {
    /// The interface's own address.
    pub address: Ipv4Addr,
    /// The mask of its subnet.
    pub mask: Ipv4Addr,
}

impl Ipv4Address {
    /// # Safety
    ///
    /// `raw` must be live, and the RTNL held.
    unsafe fn read(raw: *const bindings::in_ifaddr) -> Self {
        // SAFETY: The caller promises it.
        let (address, mask) = unsafe { ((*raw).ifa_local, (*raw).ifa_mask) };
        Self {
            address: address.to_ne_bytes().into(),
            mask: mask.to_ne_bytes().into(),
        }
    }
}

/// Hears of addresses. The methods run under the RTNL, and may sleep.
pub trait AddressHandler: Send + Sync + 'static {
    /// The interface has `address`. This comes again when a secondary address is promoted.
    ///
    /// An error fails [`AddressWatch::new`]. Later it is too late to refuse, and errors are ignored.
    fn added(&self, address: Ipv4Address) -> Result;

    /// The interface no longer has `address`.
    fn removed(&self, address: Ipv4Address);
}

struct Watcher<H> {
    block: Opaque<bindings::notifier_block>,
    device: ARef<NetDevice>,
    handler: H,
}

/// Tells a handler of the addresses of an interface, until it is dropped.
///
/// # Invariants
///
/// The watcher's block is on the chain of IPv4 address notifiers.
pub struct AddressWatch<H: AddressHandler>(Pin<KBox<Watcher<H>>>);

// SAFETY: Any thread may unregister a notifier, and `H` is `Send`.
unsafe impl<H: AddressHandler> Send for AddressWatch<H> {}
// SAFETY: A shared watch gives access to nothing.
unsafe impl<H: AddressHandler> Sync for AddressWatch<H> {}

impl<H: AddressHandler> AddressWatch<H> {
    /// Reports the addresses that `device` has now, and then every change.
    pub fn new(device: &NetDevice, _rtnl: &Rtnl, handler: H) -> Result<Self> {
        let mut raw = core::ptr::null();
        loop {
            // SAFETY: The RTNL keeps the list as it is, and `raw` is null or on it.
            raw = unsafe { bindings::rdma_rs_netdev_next_address(device.as_raw(), raw) };
            if raw.is_null() {
                break;
            }
            // SAFETY: As above.
            handler.added(unsafe { Ipv4Address::read(raw) })?;
        }
        let block = Opaque::new(bindings::notifier_block {
            notifier_call: Some(Self::notify),
            ..Default::default()
        });
        let watcher = Watcher {
            block,
            device: device.into(),
            handler,
        };
        let watcher = KBox::pin(watcher, GFP_KERNEL)?;
        // SAFETY: The block is pinned, and `drop` unregisters it.
        to_result(unsafe { bindings::register_inetaddr_notifier(watcher.block.get()) })?;
        // INVARIANT: It was registered just above.
        Ok(Self(watcher))
    }

    /// # Safety
    ///
    /// Only for the chain to call, with the block of a `Watcher<H>`.
    unsafe extern "C" fn notify(
        block: *mut bindings::notifier_block,
        event: c_ulong,
        data: *mut c_void,
    ) -> c_int {
        let raw = data.cast::<bindings::in_ifaddr>();
        // SAFETY: The watcher lives while it is on the chain. The chain passes an address, which
        // belongs to an interface, and holds the RTNL.
        let (watcher, device, address) = unsafe {
            (
                &*container_of!(Opaque::cast_from(block), Watcher<H>, block),
                (*(*raw).ifa_dev).dev,
                Ipv4Address::read(raw),
            )
        };
        if device == watcher.device.as_raw() {
            match event.try_into() {
                Ok(bindings::netdev_cmd_NETDEV_UP) => _ = watcher.handler.added(address),
                Ok(bindings::netdev_cmd_NETDEV_DOWN) => watcher.handler.removed(address),
                _ => {}
            }
        }
        bindings::NOTIFY_DONE as c_int
    }
}

impl<H: AddressHandler> Drop for AddressWatch<H> {
    fn drop(&mut self) {
        // SAFETY: By the invariant, the block is registered. The call waits for the chain's users.
        unsafe { bindings::unregister_inetaddr_notifier(self.0.block.get()) };
    }
}
