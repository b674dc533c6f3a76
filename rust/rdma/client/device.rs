// SPDX-License-Identifier: GPL-2.0

//! A device as its consumers see it.

use super::LocalPort;
use crate::{
    gate::Gate,
    ib::{
        Guid,
        Port, //
    },
};
use kernel::{
    device,
    fmt,
    prelude::*,
    str::BStr,
    sync::Arc, //
};
use rdma_bindings as bindings;

struct Shared {
    raw: *mut bindings::ib_device,
    /// Counts the [`Device`]s. It is never opened.
    users: Gate,
}

// SAFETY: The core lets any thread use a device.
unsafe impl Send for Shared {}
// SAFETY: The core locks what it changes in a device.
unsafe impl Sync for Shared {}

/// The time from `add` to `remove`. Dropping it waits until no [`Device`] is left.
pub(super) struct Lease(Arc<Shared>);

impl Lease {
    /// # Safety
    ///
    /// The core lets a client use `raw` until the lease has been dropped.
    pub(super) unsafe fn new(raw: *mut bindings::ib_device) -> Result<KBox<Self>> {
        let users = Gate::closed();
        let shared = Arc::new(Shared { raw, users }, GFP_KERNEL)?;
        Ok(KBox::new(Self(shared), GFP_KERNEL)?)
    }

    pub(super) fn device(&self) -> Device {
        Device::enter(&self.0)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.users.close();
    }
}

/// An RDMA device. Its removal waits until every clone is gone.
///
/// # Invariants
///
/// This is counted in `users`, so the lease has not ended and `raw` is usable.
pub struct Device(Arc<Shared>);

impl Device {
    /// Takes the `shared` of a lease or of another device.
    fn enter(shared: &Arc<Shared>) -> Self {
        shared.users.enter();
        // INVARIANT: It was counted just above.
        Self(shared.clone())
    }

    pub(crate) fn as_raw(&self) -> *mut bindings::ib_device {
        self.0.raw
    }

    /// Returns the present name, such as `mlx4_0`.
    pub fn name(&self) -> Name {
        // SAFETY: The device is live. Like C consumers we take no lock, so a copy made during a
        // rename may mix the two names.
        Name(unsafe { (&raw const (*self.as_raw()).name).read_volatile() })
    }

    /// Returns the node GUID.
    pub fn guid(&self) -> Guid {
        // SAFETY: The device is live, and this was set before it was registered.
        Guid(u64::from_be(unsafe { (*self.as_raw()).node_guid }))
    }

    /// Returns the number of ports. A switch has none that a client here can use.
    pub fn port_count(&self) -> u8 {
        // SAFETY: The device is live, and the count was set before it was registered.
        let (count, is_switch) = unsafe {
            (
                (*self.as_raw()).phys_port_cnt,
                bindings::rdma_rs_is_switch(self.as_raw()),
            )
        };
        match is_switch {
            true => 0,
            false => count.try_into().unwrap_or(u8::MAX),
        }
    }

    /// Returns a port, or `ENODEV` if the device lacks it.
    pub fn port(&self, port: Port) -> Result<LocalPort> {
        LocalPort::new(self, port).ok_or(ENODEV)
    }
}

impl Clone for Device {
    fn clone(&self) -> Self {
        Self::enter(&self.0)
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        self.0.users.leave();
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.as_raw() == other.as_raw()
    }
}

impl AsRef<device::Device> for Device {
    fn as_ref(&self) -> &device::Device {
        // SAFETY: The `struct device` is part of the RDMA device, which outlives `self`.
        unsafe { device::Device::from_raw(bindings::rdma_rs_ibdev_to_device(self.as_raw()).cast()) }
    }
}

/// A copy of the name of a device.
#[derive(Clone, Copy)]
pub struct Name([u8; bindings::IB_DEVICE_NAME_MAX as usize]);

impl Name {
    /// Returns the name without its padding.
    pub fn as_bytes(&self) -> &[u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(BStr::from_bytes(self.as_bytes()), f)
    }
}
