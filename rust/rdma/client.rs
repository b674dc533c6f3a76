// SPDX-License-Identifier: GPL-2.0

//! The consumer side: finding devices, whatever their driver, and exchanging MADs through them.
//!
//! A [`Client`] is given each [`Device`]. Whatever is made from a device keeps it usable, and the
//! removal of the device waits until all of that has been dropped.
//!
//! Every function and callback here may sleep.
//!
//! C headers: `include/rdma/ib_verbs.h`, `include/rdma/ib_mad.h`

mod address;
mod agent;
mod device;
mod port;
mod sender;

pub use self::{
    address::Peer,
    agent::*,
    device::*,
    port::*,
    sender::*, //
};

use core::ptr::null_mut;
use kernel::{
    error::{
        from_result,
        to_result, //
    },
    prelude::*,
    sync::atomic::{
        Acquire,
        Atomic,
        Full,
        Release, //
    },
    types::{
        ForeignOwnable,
        Opaque, //
    },
};
use rdma_bindings as bindings;

/// A user of RDMA devices. Calls for different devices may overlap.
pub trait Client: Send + Sync + 'static {
    /// Offers a device. After an error, the client has kept nothing of it and hears no more of it.
    fn add(&self, device: Device) -> Result;

    /// Asks the client to drop everything that it made from `device`, which still works.
    fn remove(&self, device: &Device);
}

/// The [`Registered`] of the one [`Registration`]. The core does not tell `add` whose it is.
static CURRENT: Atomic<*mut c_void> = Atomic::new(null_mut());

struct Registered<C> {
    raw: Opaque<bindings::ib_client>,
    client: C,
}

/// Keeps a [`Client`] registered. Dropping it removes every device from the client.
///
/// # Invariants
///
/// `CURRENT` points to the box, whose `raw` is registered.
pub struct Registration<C: Client>(Pin<KBox<Registered<C>>>);

// SAFETY: A registration belongs to no thread, and `C` is `Send`.
unsafe impl<C: Client> Send for Registration<C> {}
// SAFETY: A shared registration gives access to `C` alone, which is `Sync`.
unsafe impl<C: Client> Sync for Registration<C> {}

impl<C: Client> Registration<C> {
    /// Registers `client`, and offers it the present devices. Fails with `EBUSY` if another
    /// registration exists.
    pub fn new(name: &'static CStr, client: C) -> Result<Self> {
        let raw = Opaque::new(bindings::ib_client {
            name: name.as_char_ptr(),
            add: Some(add::<C>),
            remove: Some(remove::<C>),
            ..Default::default()
        });
        let registered = KBox::pin(Registered { raw, client }, GFP_KERNEL)?;
        let address = core::ptr::from_ref(&*registered).cast_mut().cast();
        CURRENT
            .cmpxchg(null_mut(), address, Full)
            .map_err(|_| EBUSY)?;
        // SAFETY: The structure is pinned, and `drop` unregisters it. A failure leaves it
        // unregistered.
        to_result(unsafe { bindings::ib_register_client(registered.raw.get()) })
            .inspect_err(|_| CURRENT.store(null_mut(), Release))?;
        // INVARIANT: Both were established above.
        Ok(Self(registered))
    }

    /// Returns the client.
    pub fn client(&self) -> &C {
        &self.0.client
    }
}

impl<C: Client> Drop for Registration<C> {
    fn drop(&mut self) {
        // SAFETY: The structure is registered. This waits for every callback.
        unsafe { bindings::ib_unregister_client(self.0.raw.get()) };
        CURRENT.store(null_mut(), Release);
    }
}

/// # Safety
///
/// Only for the core to call, as `add` of a `Registration<C>`.
unsafe extern "C" fn add<C: Client>(raw: *mut bindings::ib_device) -> c_int {
    // SAFETY: `CURRENT` points to our structure for as long as the core makes callbacks.
    let registered = unsafe { &*CURRENT.load(Acquire).cast::<Registered<C>>() };
    from_result(|| {
        // SAFETY: The core keeps the device for us until this fails or `remove` returns, and the
        // lease ends before either.
        let lease = unsafe { Lease::new(raw) }?;
        registered.client.add(lease.device())?;
        // SAFETY: The core lets `add` set the data, and passes it to `remove`.
        unsafe { bindings::ib_set_client_data(raw, registered.raw.get(), lease.into_foreign()) };
        Ok(0)
    })
}

/// # Safety
///
/// Only for the core to call, as `remove` of a `Registration<C>`.
unsafe extern "C" fn remove<C: Client>(_: *mut bindings::ib_device, data: *mut c_void) {
    // SAFETY: `CURRENT` is as in `add`, which also made `data`. The core removes a device once.
    let (registered, lease) = unsafe {
        (
            &*CURRENT.load(Acquire).cast::<Registered<C>>(),
            KBox::<Lease>::from_foreign(data),
        )
    };
    registered.client.remove(&lease.device());
}
