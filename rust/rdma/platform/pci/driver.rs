// SPDX-License-Identifier: GPL-2.0

//! PCI drivers whose state is one value, dropped at removal and at shutdown.

use core::marker::PhantomData;

use crate::new_mutex;
use kernel::{
    bindings,
    device::Core,
    driver::{DriverLayout, RegistrationOps},
    pci,
    prelude::*,
    sync::{Arc, Completion, Mutex},
    types::{ForeignOwnable, Opaque},
};

use super::Function;

/// A driver for a PCI function. [`module_pci_driver!`](crate::module_pci_driver) registers it.
///
/// The value is dropped when the function is unbound, and when the machine shuts down or kexecs.
/// That must stop the device. Unbinding then waits until the last reference to the [`Function`] is
/// gone.
pub trait Driver: Send + Unpin + Sized + 'static {
    /// What the ID table says about each device.
    type IdInfo: 'static;

    /// The owner of the BARs in `/proc/iomem`.
    const NAME: &'static CStr;

    /// The devices to bind, from `kernel::pci_device_table!`.
    const ID_TABLE: pci::IdTable<Self::IdInfo>;

    /// Starts the device. Bus mastering is as the firmware of the machine left it.
    fn probe(function: Arc<Function>, info: &Self::IdInfo) -> Result<Self>;
}

/// Declares a module that consists of one [`Driver`]. The arguments are those of `module!`.
#[macro_export]
macro_rules! module_pci_driver {
    ($($argument:tt)*) => {
        ::kernel::module_driver!(<T>, $crate::platform::pci::Adapter<T>, { $($argument)* });
    };
}

/// Waits, when dropped, until a [`Function`] is gone.
struct Unbind(Arc<Completion>);

impl Drop for Unbind {
    fn drop(&mut self) {
        self.0.wait_for_completion();
    }
}

/// The driver data of a bound function.
#[doc(hidden)]
#[pin_data]
pub struct Binding<T> {
    #[pin]
    driver: Mutex<Option<T>>,
    unbind: Unbind,
}

/// Adds shutdown to the `kernel` crate's PCI adapter.
#[doc(hidden)]
pub struct Adapter<T>(PhantomData<T>);

impl<T: Driver> pci::Driver for Adapter<T> {
    type IdInfo = T::IdInfo;
    type Data<'bound> = Binding<T>;

    const ID_TABLE: pci::IdTable<T::IdInfo> = T::ID_TABLE;

    fn probe<'bound>(
        pci: &'bound pci::Device<Core<'_>>,
        info: Option<&'bound T::IdInfo>,
    ) -> impl PinInit<Binding<T>, Error> + 'bound {
        pin_init::pin_init_scope(move || {
            let info = info.ok_or(ENODEV)?;
            let released = Arc::pin_init(Completion::new(), GFP_KERNEL)?;
            // SAFETY: The driver has not run yet. `unbind` is dropped before the probe fails, or
            // with the driver data, which is before the device is unbound.
            let function = unsafe { Function::new(pci, T::NAME, released.clone()) }?;
            let unbind = Unbind(released);
            let driver = T::probe(Arc::new(function, GFP_KERNEL)?, info)?;
            Ok(try_pin_init!(Binding {
                driver <- new_mutex!(Some(driver)),
                unbind,
            }))
        })
    }
}

impl<T: Driver> Adapter<T> {
    /// # Safety
    ///
    /// `pci` must be bound to this driver, and stay so during the call.
    unsafe extern "C" fn shutdown(pci: *mut bindings::pci_dev) {
        // SAFETY: A successful probe stored a `Pin<KBox<Binding<T>>>` as the driver data.
        let binding = unsafe { Pin::<KBox<Binding<T>>>::borrow((*pci).dev.driver_data) };
        let driver = binding.driver.lock().take();
        drop(driver);
    }
}

// SAFETY: The layout is that of the adapter that does the registration.
unsafe impl<T: Driver> DriverLayout for Adapter<T> {
    type DriverType = bindings::pci_driver;
    type DriverData<'bound> = Binding<T>;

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
            (*driver.get()).shutdown = Some(Self::shutdown);
            pci::Adapter::<Self>::register(driver, name, module)
        }
    }

    unsafe fn unregister(driver: &Opaque<bindings::pci_driver>) {
        // SAFETY: The caller promises that `register` succeeded.
        unsafe { pci::Adapter::<Self>::unregister(driver) };
    }
}
