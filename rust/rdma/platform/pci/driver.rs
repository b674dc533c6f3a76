// SPDX-License-Identifier: GPL-2.0

//! PCI drivers whose state is one value, dropped whenever the card must stop.

use core::marker::PhantomData;

use kernel::{
    bindings,
    device::Core,
    dma::{Device as _, DmaMask},
    driver::{DriverLayout, RegistrationOps},
    pci,
    prelude::*,
    sizes::SZ_1G,
    sync::Arc,
    types::{ForeignOwnable, Opaque},
};

use super::{
    supervisor::{Hold, Running, Supervisor},
    Function,
};

/// A driver for a PCI function. [`module_pci_driver!`](crate::module_pci_driver) registers it.
///
/// Dropping the value must stop the device, and lead to the last reference to the [`Function`]
/// being dropped. That happens when the function is unbound and when the machine shuts down or
/// kexecs. It also happens for a reset, for system sleep, after a PCIe error and after
/// [`Function::report_failure`]; these are followed by another probe.
pub trait Driver: Send + Unpin + Sized + 'static {
    /// What the ID table says about each device.
    type IdInfo: Copy + Send + 'static;

    /// The owner of the BARs in `/proc/iomem`.
    const NAME: &'static CStr;

    /// The devices to bind, from `kernel::pci_device_table!`.
    const ID_TABLE: pci::IdTable<Self::IdInfo>;

    /// Whether probes are slow enough to run side by side. Loading the module still waits for them.
    ///
    /// Such a probe calls [`Function::await_earlier_probes`] before it takes a name.
    const PROBES_IN_PARALLEL: bool = false;

    /// Starts the device. Bus mastering is off, but a boot ROM may have left anything running.
    fn probe(function: Arc<Function>, info: &Self::IdInfo) -> Result<Self>;

    /// Cuts the device off from memory, and ends all work and every wait for it.
    ///
    /// The device may have failed before. `cause` is for the log if it has not.
    fn fail(&self, cause: &str);
}

impl<T: Driver> Running for T {
    fn fail(&self, cause: &str) {
        Driver::fail(self, cause);
    }
}

/// Declares a module that consists of one [`Driver`]. The arguments are those of `module!`.
#[macro_export]
macro_rules! module_pci_driver {
    ($($argument:tt)*) => {
        ::kernel::module_driver!(<T>, $crate::platform::pci::Adapter<T>, { $($argument)* });
    };
}

/// The driver data of a bound function.
#[doc(hidden)]
pub struct Binding(Arc<Supervisor>);

impl Drop for Binding {
    fn drop(&mut self) {
        self.0.end();
    }
}

/// Adds shutdown, error handling and system sleep to the `kernel` crate's PCI adapter.
#[doc(hidden)]
pub struct Adapter<T>(PhantomData<T>);

impl<T: Driver> pci::Driver for Adapter<T> {
    type IdInfo = T::IdInfo;
    type Data<'bound> = Binding;

    const ID_TABLE: pci::IdTable<T::IdInfo> = T::ID_TABLE;

    fn probe<'bound>(
        pci: &'bound pci::Device<Core<'_>>,
        info: Option<&'bound T::IdInfo>,
    ) -> impl PinInit<Binding, Error> + 'bound {
        pin_init::pin_init_scope(move || {
            let info = *info.ok_or(ENODEV)?;
            // SAFETY: The driver has not run yet, so no DMA operation is under way.
            unsafe {
                pci.dma_set_mask_and_coherent(DmaMask::new::<64>())?;
                pci.dma_set_max_seg_size(SZ_1G as u32);
            }
            let probe = move |function| -> Result<KBox<dyn Running>> {
                Ok(KBox::new(T::probe(function, &info)?, GFP_KERNEL)?)
            };
            // SAFETY: This is the probe. The binding is dropped before the device is unbound.
            let supervisor =
                unsafe { Supervisor::begin(pci, T::NAME, KBox::new(probe, GFP_KERNEL)?) };
            Ok(supervisor.map(Binding))
        })
    }

    /// The core gives up the function's interrupt line before it drops the driver data.
    fn unbind<'bound>(_pci: &'bound pci::Device<Core<'_>>, binding: Pin<&Binding>) {
        binding.0.end();
    }
}

/// # Safety
///
/// `device` must be bound to an [`Adapter`], and its lock held for `'a`.
unsafe fn supervisor<'a>(device: *mut bindings::device) -> &'a Arc<Supervisor> {
    // SAFETY: A successful probe stored a `Pin<KBox<Binding>>` as the driver data.
    &unsafe { Pin::<KBox<Binding>>::borrow((*device).driver_data) }
        .get_ref()
        .0
}

/// Defines callbacks whose first argument is a `pci_dev` or a `device`. Each body gets the
/// device's supervisor in its place.
macro_rules! callbacks {
    ($(
        $(#[$meta:meta])*
        fn $name:ident($this:ident: $kind:ident $(, $more:ident: $type:ty)?) $(-> $result:ty)?
            $body:block
    )*) => {$(
        $(#[$meta])*
        /// # Safety
        ///
        /// Only for the core to call, as the callback of this name.
        unsafe extern "C" fn $name(raw: *mut bindings::$kind $(, $more: $type)?) $(-> $result)? {
            // SAFETY: The core calls a driver only for a device that it is bound to, and locks it.
            let $this = unsafe { supervisor(callbacks!(@$kind raw)) };
            $body
        }
    )*};
    (@pci_dev $raw:ident) => { &raw mut (*$raw).dev };
    (@device $raw:ident) => { $raw };
}

callbacks! {
    fn shutdown(this: pci_dev) {
        this.end();
    }

    /// Even an error that leaves the link working has lost a transaction of unknown purpose.
    fn error_detected(this: pci_dev, state: c_uint) -> bindings::pci_ers_result_t {
        this.hold(Hold::Error);
        match state {
            bindings::pci_channel_io_perm_failure => {
                this.give_up();
                bindings::pci_ers_result_PCI_ERS_RESULT_DISCONNECT
            }
            _ => bindings::pci_ers_result_PCI_ERS_RESULT_NEED_RESET,
        }
    }

    fn slot_reset(this: pci_dev) -> bindings::pci_ers_result_t {
        // SAFETY: The device is live, and its state was saved at the probe.
        unsafe { bindings::pci_restore_state(this.raw()) };
        match this.is_present() {
            true => bindings::pci_ers_result_PCI_ERS_RESULT_RECOVERED,
            false => bindings::pci_ers_result_PCI_ERS_RESULT_DISCONNECT,
        }
    }

    fn resume(this: pci_dev) {
        Supervisor::release(this, Hold::Error);
    }

    fn reset_prepare(this: pci_dev) {
        this.hold(Hold::Reset);
    }

    fn reset_done(this: pci_dev) {
        Supervisor::release(this, Hold::Reset);
    }

    /// This comes before every kind of system sleep, and no device may be added after it.
    fn prepare(this: device) -> c_int {
        this.hold(Hold::Sleep);
        0
    }

    fn complete(this: device) {
        Supervisor::release(this, Hold::Sleep);
    }
}

static ERROR_HANDLERS: bindings::pci_error_handlers = bindings::pci_error_handlers {
    error_detected: Some(error_detected),
    slot_reset: Some(slot_reset),
    resume: Some(resume),
    reset_prepare: Some(reset_prepare),
    reset_done: Some(reset_done),
    ..pin_init::zeroed()
};

static POWER_OPERATIONS: bindings::dev_pm_ops = bindings::dev_pm_ops {
    prepare: Some(prepare),
    complete: Some(complete),
    ..pin_init::zeroed()
};

// SAFETY: The layout is that of the adapter that does the registration.
unsafe impl<T: Driver> DriverLayout for Adapter<T> {
    type DriverType = bindings::pci_driver;
    type DriverData<'bound> = Binding;

    const DEVICE_DRIVER_OFFSET: usize = pci::Adapter::<Self>::DEVICE_DRIVER_OFFSET;
}

// SAFETY: Both operations are those of `pci::Adapter`.
unsafe impl<T: Driver> RegistrationOps for Adapter<T> {
    unsafe fn register(
        driver: &Opaque<bindings::pci_driver>,
        name: &'static CStr,
        module: &'static ThisModule,
    ) -> Result {
        // SAFETY: `driver` is initialised and not yet registered. The caller promises the rest.
        unsafe {
            (*driver.get()).shutdown = Some(shutdown);
            (*driver.get()).err_handler = &ERROR_HANDLERS;
            (*driver.get()).driver.pm = &POWER_OPERATIONS;
            if T::PROBES_IN_PARALLEL {
                (*driver.get()).driver.probe_type = bindings::probe_type_PROBE_PREFER_ASYNCHRONOUS;
            }
            pci::Adapter::<Self>::register(driver, name, module)
        }
    }

    unsafe fn unregister(driver: &Opaque<bindings::pci_driver>) {
        // SAFETY: The caller promises that `register` succeeded.
        unsafe { pci::Adapter::<Self>::unregister(driver) };
    }
}
