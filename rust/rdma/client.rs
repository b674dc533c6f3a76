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

use core::any::TypeId;
use kernel::{
    error::{
        from_result,
        to_result, //
    },
    prelude::*,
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

const MAX_CLIENTS: usize = 8;

kernel::sync::global_lock! {
    /// The address of each type of client's [`Registered`]. The core does not tell `add` whose it is.
    // SAFETY: `init` runs before the module offers anything.
    unsafe(uninit) static CLIENTS: Mutex<[Option<(TypeId, usize)>; MAX_CLIENTS]> = [None; MAX_CLIENTS];
}

/// # Safety
///
/// Only for the module's initialisation to call, before all else.
pub(crate) unsafe fn init() {
    // SAFETY: This is the one call, and nobody has used the lock.
    unsafe { CLIENTS.init() };
}

/// An entry of `CLIENTS`.
struct Listing(usize);

impl Listing {
    fn new<C: Client>(registered: &Registered<C>) -> Result<Self> {
        let mut clients = CLIENTS.lock();
        if address_of::<C>(&*clients).is_some() {
            return Err(EBUSY);
        }
        let index = clients.iter().position(Option::is_none).ok_or(EBUSY)?;
        let address = core::ptr::from_ref(registered) as usize;
        clients[index] = Some((TypeId::of::<C>(), address));
        Ok(Self(index))
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        CLIENTS.lock()[self.0] = None;
    }
}

fn address_of<C: Client>(clients: &[Option<(TypeId, usize)>]) -> Option<usize> {
    let mut listed = clients.iter().flatten();
    listed.find_map(|&(id, address)| (id == TypeId::of::<C>()).then_some(address))
}

/// # Safety
///
/// `'a` lies within a callback of a `Registration<C>`.
unsafe fn registered<'a, C: Client>() -> Option<&'a Registered<C>> {
    let address = address_of::<C>(&*CLIENTS.lock())?;
    // SAFETY: The one registration of this type is listed, and outlives its callbacks.
    Some(unsafe { &*(address as *const Registered<C>) })
}

struct Registered<C> {
    raw: Opaque<bindings::ib_client>,
    client: C,
}

/// Keeps a [`Client`] registered. Dropping it removes every device from the client.
///
/// # Invariants
///
/// `registered` is listed, and the core has its `raw`.
pub struct Registration<C: Client> {
    _listing: Listing,
    registered: Pin<KBox<Registered<C>>>,
}

// SAFETY: A registration belongs to no thread, and `C` is `Send`.
unsafe impl<C: Client> Send for Registration<C> {}
// SAFETY: A shared registration gives access to `C` alone, which is `Sync`.
unsafe impl<C: Client> Sync for Registration<C> {}

impl<C: Client> Registration<C> {
    /// Registers `client`, and offers it the present devices. Fails with `EBUSY` if one of its type
    /// is registered, or eight others are.
    pub fn new(name: &'static CStr, client: C) -> Result<Self> {
        let raw = Opaque::new(bindings::ib_client {
            name: name.as_char_ptr(),
            add: Some(add::<C>),
            remove: Some(remove::<C>),
            ..Default::default()
        });
        let registered = KBox::pin(Registered { raw, client }, GFP_KERNEL)?;
        let listing = Listing::new(&registered)?;
        // SAFETY: The structure is pinned, and `drop` unregisters it. A failure leaves it
        // unregistered.
        to_result(unsafe { bindings::ib_register_client(registered.raw.get()) })?;
        // INVARIANT: Both were established above.
        Ok(Self {
            _listing: listing,
            registered,
        })
    }

    /// Returns the client.
    pub fn client(&self) -> &C {
        &self.registered.client
    }
}

impl<C: Client> Drop for Registration<C> {
    fn drop(&mut self) {
        // SAFETY: The structure is registered. This waits for every callback.
        unsafe { bindings::ib_unregister_client(self.registered.raw.get()) };
    }
}

/// # Safety
///
/// Only for the core to call, as `add` of a `Registration<C>`.
unsafe extern "C" fn add<C: Client>(raw: *mut bindings::ib_device) -> c_int {
    from_result(|| {
        // SAFETY: This is a callback of the registration.
        let registered = unsafe { registered::<C>() }.ok_or(ENODEV)?;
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
    // SAFETY: This is a callback of the registration. `add` made `data`, and the core removes a
    // device once.
    let (registered, lease) = unsafe { (registered::<C>(), KBox::<Lease>::from_foreign(data)) };
    if let Some(registered) = registered {
        registered.client.remove(&lease.device());
    }
}
