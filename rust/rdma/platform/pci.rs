// SPDX-License-Identifier: GPL-2.0

//! A PCI function that stays bound for as long as anything uses it.

mod config;
mod driver;
mod mappings;
mod names;
mod order;
mod supervisor;

pub use self::{
    config::SavedConfig,
    driver::{Adapter, Driver},
};

pub(crate) use self::names::Role;

use core::ops::Range;

use kernel::{
    bindings,
    device::{self, Bound},
    error::to_result,
    pci,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
};

use self::{mappings::Mappings, supervisor::Supervisor};
use crate::new_mutex;

/// The entry of an ID table for a device whose vendor `pci::Vendor` has no name for.
pub const fn device_id(vendor: u16, device: u16) -> pci::DeviceId {
    // SAFETY: `Vendor` is a transparent wrapper of a `u16`, and the PCI core makes one of any.
    let vendor = unsafe { core::mem::transmute::<u16, pci::Vendor>(vendor) };
    pci::DeviceId::from_id(vendor, device as u32)
}

/// An enabled PCI function with its BARs reserved, set up for 64-bit DMA.
///
/// # Invariants
///
/// The function is enabled and its regions are requested. It is bound to the driver, because
/// unbinding waits until this is dropped.
pub struct Function {
    supervisor: Arc<Supervisor>,
    mappings: Pin<KBox<Mutex<Mappings>>>,
    pub(super) has_vectors: Atomic<bool>,
}

impl Function {
    /// # Safety
    ///
    /// If this succeeds, the device must stay bound until the supervisor's `released` is signalled.
    unsafe fn new(supervisor: &Arc<Supervisor>, owner: &'static CStr) -> Result<Self> {
        let mappings = KBox::pin_init(new_mutex!(Mappings::new()), GFP_KERNEL)?;
        let raw = supervisor.raw();
        // SAFETY: `raw` is a valid device.
        to_result(unsafe { bindings::pci_enable_device_mem(raw) })?;
        // SAFETY: `raw` is a valid device, and `owner` is static.
        let status = unsafe { bindings::pci_request_regions(raw, owner.as_char_ptr()) };
        if let Err(error) = to_result(status) {
            dev_err!(supervisor.pci(), "cannot reserve the BARs\n");
            // SAFETY: The device was enabled just above.
            unsafe { bindings::pci_disable_device(raw) };
            return Err(error);
        }
        // INVARIANT: Enabled and requested just above; the caller promises the rest.
        Ok(Self {
            supervisor: supervisor.clone(),
            mappings,
            has_vectors: Atomic::new(false),
        })
    }

    /// Asks for the driver to be dropped and probed again, soon. Does not sleep.
    pub fn report_failure(&self) {
        self.supervisor.report_failure();
    }

    /// Whether the card has run before, since the function was bound.
    pub fn is_restart(&self) -> bool {
        self.supervisor.has_run.load(Relaxed)
    }

    /// Whether the function answers configuration reads. One that is in reset or gone does not.
    pub fn is_present(&self) -> bool {
        self.supervisor.is_present()
    }

    /// Whether the BARs may be used. After a fatal PCIe error they may not, until the link's reset.
    pub fn is_reachable(&self) -> bool {
        // SAFETY: The device is live, and the core changes this word with single stores.
        let state = unsafe { (&raw const (*self.raw()).error_state).read_volatile() };
        state == bindings::pci_channel_io_normal && self.is_present()
    }

    pub(super) fn raw(&self) -> *mut bindings::pci_dev {
        self.supervisor.raw()
    }

    pub(crate) fn raw_device(&self) -> *mut bindings::device {
        // SAFETY: `raw` points to a live `struct pci_dev`.
        unsafe { &raw mut (*self.raw()).dev }
    }

    /// The PCI device, for its identifiers.
    pub fn pci(&self) -> &pci::Device {
        self.supervisor.pci()
    }

    /// The generic device, for logging and as the parent of class devices.
    pub fn device(&self) -> &device::Device<Bound> {
        // SAFETY: By the invariant, the device is bound while `self` lives.
        unsafe { self.pci().as_ref().as_bound() }
    }

    /// The physical addresses of BAR `index`, if it is an assigned memory BAR.
    pub fn bar(&self, index: u32) -> Option<Range<u64>> {
        if index >= bindings::PCI_STD_NUM_BARS {
            return None;
        }
        // SAFETY: `raw` points to a live device, whose resources do not change while it is bound.
        let flags = unsafe { (*self.raw()).resource[index as usize].flags };
        let start = self.pci().resource_start(index).ok()?;
        let size = self.pci().resource_len(index).ok()?;
        (flags & bindings::IORESOURCE_MEM as c_ulong != 0 && size != 0).then(|| start..start + size)
    }

    /// Allows or forbids DMA by the function.
    pub fn set_bus_master(&self, allowed: bool) {
        // SAFETY: By the invariant, the function is enabled.
        unsafe {
            match allowed {
                true => bindings::pci_set_master(self.raw()),
                false => bindings::pci_clear_master(self.raw()),
            }
        }
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        // SAFETY: By the invariant, the function is enabled and its regions are requested.
        unsafe {
            bindings::pci_release_regions(self.raw());
            bindings::pci_disable_device(self.raw());
        }
        self.supervisor.released.complete();
    }
}
