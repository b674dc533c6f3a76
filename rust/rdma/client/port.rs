// SPDX-License-Identifier: GPL-2.0

//! The state and the events of a local port.

use super::Device;
use crate::{
    ib::{
        Gid,
        Guid,
        PKey,
        Port, //
    },
    verbs::{
        PortAttributes,
        PortEvent, //
    },
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::Arc,
    types::Opaque, //
};
use rdma_bindings as bindings;

/// What a port is cabled to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkLayer {
    /// An InfiniBand subnet, which the port can manage through its QP0.
    InfiniBand,
    /// Ethernet, with RoCE or iWARP.
    Ethernet,
    /// Anything else, such as Omni-Path or a virtual function without QP0.
    Other,
}

/// A port of a [`Device`].
///
/// # Invariants
///
/// The device has this port.
#[derive(Clone, PartialEq)]
pub struct LocalPort {
    device: Device,
    port: Port,
}

impl LocalPort {
    pub(super) fn new(device: &Device, port: Port) -> Option<Self> {
        // INVARIANT: Ports are numbered from 1 to the count.
        (port.number() <= device.port_count()).then(|| Self {
            device: device.clone(),
            port,
        })
    }

    pub(super) fn as_raw(&self) -> (*mut bindings::ib_device, u32) {
        (self.device.as_raw(), self.port.number().into())
    }

    /// Returns the device that has the port.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Returns which of the device's ports this is.
    pub fn number(&self) -> Port {
        self.port
    }

    /// Returns what the port is cabled to.
    pub fn link_layer(&self) -> LinkLayer {
        const ETHERNET: u32 = bindings::RDMA_CORE_CAP_PROT_ROCE
            | bindings::RDMA_CORE_CAP_PROT_ROCE_UDP_ENCAP
            | bindings::RDMA_CORE_CAP_PROT_IWARP;
        const MANAGED: u32 = bindings::RDMA_CORE_CAP_PROT_IB | bindings::RDMA_CORE_CAP_IB_SMI;

        let (device, port) = self.as_raw();
        // SAFETY: The port data is indexed by port number, and these flags never change.
        let flags = unsafe { (*(*device).port_data.add(port as usize)).immutable }.core_cap_flags;
        if flags & ETHERNET != 0 {
            LinkLayer::Ethernet
        } else if flags & (MANAGED | bindings::RDMA_CORE_CAP_OPA_MAD) == MANAGED {
            LinkLayer::InfiniBand
        } else {
            LinkLayer::Other
        }
    }

    /// Asks the driver for the state of the port.
    pub fn query(&self) -> Result<PortAttributes> {
        let (device, port) = self.as_raw();
        let mut raw = bindings::ib_port_attr::default();
        // SAFETY: The device is usable, and `raw` has room for the answer.
        to_result(unsafe { bindings::ib_query_port(device, port, &mut raw) })?;
        Ok(PortAttributes::read(&raw))
    }

    /// Returns the first GID of the port, from the core's copy of its table.
    pub fn gid(&self) -> Result<Gid> {
        let (device, port) = self.as_raw();
        let mut gid = bindings::ib_gid::default();
        // SAFETY: The device is usable, and `gid` has room for the answer.
        to_result(unsafe { bindings::rdma_query_gid(device, port, 0, &mut gid) })?;
        // SAFETY: Any bytes are a GID.
        Ok(Gid(unsafe { gid.raw }))
    }

    /// Returns the port GUID.
    pub fn guid(&self) -> Result<Guid> {
        Ok(Guid(u128::from_be_bytes(self.gid()?.0) as u64))
    }

    /// Returns an entry of the core's copy of the P_Key table.
    pub fn pkey(&self, index: u16) -> Result<PKey> {
        let (device, port) = self.as_raw();
        let mut key = 0;
        // SAFETY: The device is usable, and the core checks the index.
        to_result(unsafe { bindings::ib_get_cached_pkey(device, port, index.into(), &mut key) })?;
        Ok(PKey(key))
    }

    /// Returns where that table has the partition of `key`, with full membership if possible.
    pub fn pkey_index(&self, key: PKey) -> Result<u16> {
        let (device, port) = self.as_raw();
        let mut index = 0;
        // SAFETY: The device is usable, and `index` has room for the answer.
        to_result(unsafe { bindings::ib_find_cached_pkey(device, port, key.0, &mut index) })?;
        Ok(index)
    }

    fn change_capabilities(&self, set: u32, clear: u32) -> Result {
        let (device, port) = self.as_raw();
        let mut change = bindings::ib_port_modify {
            set_port_cap_mask: set,
            clr_port_cap_mask: clear,
            init_type: 0,
        };
        // SAFETY: The device is usable.
        to_result(unsafe { bindings::ib_modify_port(device, port, 0, &mut change) })
    }
}

/// Keeps the IsSM capability of a port set, which tells other subnet managers that one is here.
pub struct ManagerFlag(LocalPort);

impl ManagerFlag {
    const IS_SM: u32 = bindings::ib_port_capability_mask_bits_IB_PORT_SM;

    /// Sets the capability.
    pub fn set(port: &LocalPort) -> Result<Self> {
        port.change_capabilities(Self::IS_SM, 0)?;
        Ok(Self(port.clone()))
    }
}

impl Drop for ManagerFlag {
    fn drop(&mut self) {
        // This fails only on a device that has stopped working.
        let _ = self.0.change_capabilities(0, Self::IS_SM);
    }
}

/// Hears of the events of a port.
pub trait PortHandler: Send + Sync + 'static {
    /// Takes an event. A fatal error of the device comes as [`PortEvent::Down`].
    fn event(&self, event: PortEvent);
}

impl<H: PortHandler> PortHandler for Arc<H> {
    fn event(&self, event: PortEvent) {
        H::event(self, event);
    }
}

#[repr(C)]
struct Watcher<H> {
    raw: Opaque<bindings::ib_event_handler>,
    port: LocalPort,
    handler: H,
}

/// Passes the events of a port to a handler. Dropping it waits for a call in progress.
///
/// # Invariants
///
/// The watcher's `raw` is registered.
pub struct PortWatch<H: PortHandler>(Pin<KBox<Watcher<H>>>);

// SAFETY: An event handler belongs to no thread, and `H` is `Send`.
unsafe impl<H: PortHandler> Send for PortWatch<H> {}
// SAFETY: A shared watch gives access to nothing.
unsafe impl<H: PortHandler> Sync for PortWatch<H> {}

impl<H: PortHandler> PortWatch<H> {
    /// Starts passing events.
    pub fn new(port: &LocalPort, handler: H) -> Result<Self> {
        let raw = Opaque::new(bindings::ib_event_handler {
            device: port.device.as_raw(),
            handler: Some(report::<H>),
            ..Default::default()
        });
        let port = port.clone();
        let watcher = KBox::pin(Watcher { raw, port, handler }, GFP_KERNEL)?;
        // SAFETY: The structure is pinned and starts with `raw`. It keeps the device usable until
        // `drop` has unregistered it.
        unsafe {
            bindings::ib_register_event_handler(core::ptr::from_ref(&*watcher).cast_mut().cast())
        };
        // INVARIANT: It was registered just above.
        Ok(Self(watcher))
    }
}

impl<H: PortHandler> Drop for PortWatch<H> {
    fn drop(&mut self) {
        // SAFETY: The handler is registered. This waits for its calls.
        unsafe { bindings::ib_unregister_event_handler(self.0.raw.get()) };
    }
}

/// # Safety
///
/// Only for the core to call, as the handler of a `PortWatch<H>`.
unsafe extern "C" fn report<H: PortHandler>(
    raw: *mut bindings::ib_event_handler,
    event: *mut bindings::ib_event,
) {
    // SAFETY: `raw` starts a live watcher, and the core lends the event.
    let (watcher, event) = unsafe { (&*raw.cast::<Watcher<H>>(), &*event) };
    if event.event == bindings::ib_event_type_IB_EVENT_DEVICE_FATAL {
        watcher.handler.event(PortEvent::Down);
    } else if let Ok(kind) = PortEvent::try_from(event.event) {
        // SAFETY: The element of a port's event is its number.
        if unsafe { event.element.port_num } == watcher.port.as_raw().1 {
            watcher.handler.event(kind);
        }
    }
}
