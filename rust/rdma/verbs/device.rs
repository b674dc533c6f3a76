// SPDX-License-Identifier: GPL-2.0

//! The device that the core knows an adapter as.

use super::{
    object::Object,
    trap::TrapAgents,
    Config,
    Provider, //
};
use crate::{
    ib::{
        NodeDescription,
        PKey,
        Port, //
    },
    platform::pci::Function,
};
use core::ops::Deref;
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        Arc,
        Mutex, //
    },
    types::Opaque, //
};
use rdma_bindings as bindings;

/// What every device has, whatever its driver.
#[pin_data]
pub(super) struct Common {
    pub(super) config: Config,
    pub(super) parent: Arc<Function>,
    #[pin]
    pub(super) node_description: Mutex<NodeDescription>,
    #[pin]
    pub(super) trap_agents: Mutex<TrapAgents>,
}

impl Common {
    /// # Safety
    ///
    /// `raw` is the device of a `Registration` that is not dropped during `'a`.
    pub(super) unsafe fn from_raw<'a>(raw: *mut bindings::ib_device) -> &'a Self {
        // SAFETY: The object is live, and `Contents` has the same layout for every provider.
        &unsafe { Object::<_, Contents<()>>::get(raw) }.common
    }

    /// Finds the common part of a device, unless its driver is not built on this crate.
    pub(super) fn of(device: &crate::client::Device) -> Option<&Self> {
        let raw = device.as_raw();
        // SAFETY: Only a `Registration` has our sysfs group, and unregistering waits for `device`.
        unsafe { ((*raw).ops.device_group == super::sysfs::group()).then(|| Self::from_raw(raw)) }
    }
}

/// The value in a device's [`Object`].
#[repr(C)]
pub(super) struct Contents<P> {
    /// Both fields are pointers, so this one can be found without knowing `P`.
    pub(super) common: Pin<KBox<Common>>,
    pub(super) provider: KBox<P>,
}

/// A device whose provider is a `P`, which it dereferences to.
///
/// # Invariants
///
/// This is the start of a live `Object<ib_device, Contents<P>>` whose port data the core has
/// allocated.
#[repr(transparent)]
pub struct Device<P>(Opaque<bindings::ib_device>, core::marker::PhantomData<P>);

impl<P: Provider> Device<P> {
    /// # Safety
    ///
    /// `raw` is the device of a `Registration<P>`, and the core does not finish unregistering it
    /// during `'a`. Both hold in any of its callbacks.
    #[inline]
    pub(crate) unsafe fn from_raw<'a>(raw: *mut bindings::ib_device) -> &'a Self {
        // SAFETY: The type is transparent, and the caller vouches for the invariants.
        unsafe { &*raw.cast() }
    }

    #[inline]
    pub(crate) fn as_raw(&self) -> *mut bindings::ib_device {
        self.0.get()
    }

    #[inline]
    fn contents(&self) -> &Contents<P> {
        // SAFETY: The object is live, by the type's invariants.
        unsafe { Object::get(self.as_raw()) }
    }

    #[inline]
    pub(super) fn common(&self) -> &Common {
        &self.contents().common
    }

    /// Returns what the device was registered with.
    #[inline]
    pub fn config(&self) -> &Config {
        &self.common().config
    }

    /// Returns the node description, which the administrator may have changed.
    pub fn node_description(&self) -> NodeDescription {
        *self.common().node_description.lock()
    }

    /// Returns an entry of the core's copy of a port's P_Key table. It does not sleep.
    pub fn cached_pkey(&self, port: Port, index: u16) -> Result<PKey> {
        let mut key = 0;
        // SAFETY: The port data exists. The core checks the port, the table and the index.
        to_result(unsafe {
            bindings::ib_get_cached_pkey(
                self.as_raw(),
                port.number().into(),
                index.into(),
                &mut key,
            )
        })?;
        Ok(PKey(key))
    }
}

impl<P: Provider> Deref for Device<P> {
    type Target = P;

    #[inline]
    fn deref(&self) -> &P {
        &self.contents().provider
    }
}

// SAFETY: The core locks what it changes in a device, and the contents are only shared.
unsafe impl<P: Provider> Sync for Device<P> {}
