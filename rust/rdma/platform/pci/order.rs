// SPDX-License-Identifier: GPL-2.0

//! Keeps the names of devices in the order of the bus while their probes run side by side.

use core::ptr::null_mut;

use kernel::{
    bindings,
    time::{delay::fsleep, Delta},
};

use super::Function;

const ANY_ID: u32 = u32::MAX;
const POLL_INTERVAL: Delta = Delta::from_millis(2);

impl Function {
    /// Waits until the driver's probes of earlier functions have ended, well or badly.
    ///
    /// A device that takes the lowest free name next gets the one that it would get if functions
    /// were probed one by one.
    pub fn await_earlier_probes(&self) {
        let mut other = null_mut();
        loop {
            // SAFETY: `other` is null or holds a reference, which this trades for the next one.
            other = unsafe { bindings::pci_get_device(ANY_ID, ANY_ID, other) };
            if other.is_null() || other == self.raw() {
                break;
            }
            // SAFETY: The reference keeps `other` allocated.
            while unsafe { self.is_being_probed(other) } {
                fsleep(POLL_INTERVAL);
            }
        }
        // SAFETY: `other` is null or holds a reference.
        unsafe { bindings::pci_dev_put(other) };
    }

    /// Whether this function's driver is probing `other`, whose lock the probe would be holding.
    ///
    /// # Safety
    ///
    /// `other` is allocated.
    unsafe fn is_being_probed(&self, other: *mut bindings::pci_dev) -> bool {
        // SAFETY: Both devices are allocated. The driver core changes these words with single
        // stores, and nothing that they point to is followed.
        unsafe {
            let other = &raw mut (*other).dev;
            (&raw const (*other).driver).read_volatile() == (*self.raw_device()).driver
                && !bindings::device_is_bound(other)
        }
    }
}
