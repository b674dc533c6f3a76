// SPDX-License-Identifier: GPL-2.0

//! Making an interface known to the network stack, and taking it up and down.

use core::{cell::UnsafeCell, ops::RangeInclusive, ptr::NonNull};

use kernel::{
    error::{from_result, to_result},
    prelude::*,
    str::CString,
    sync::Arc,
    time::Delta,
    types::NotThreadSafe,
};
use rdma_bindings as bindings;

use super::{packet::raw_device, NetDevice, Packet, Rtnl};
use crate::{
    gate::Gate,
    platform::pci::{Function, Role},
};

/// The driver of an interface.
pub trait Driver: Send + Sync + 'static {
    /// What exists while the interface is up.
    type Link: Link;

    /// Brings the interface up. A change of MTU drops the link and calls this again.
    fn open(&self, device: &NetDevice, rtnl: &Rtnl) -> Result<Self::Link>;
}

/// An interface that is up. It is dropped where sleeping is allowed.
pub trait Link: Send + Sync + 'static {
    /// Sends a frame. An error counts it as dropped. Must not sleep.
    fn transmit(&self, packet: Packet) -> Result;

    /// Called every few seconds for as long as the queue stays stopped. Must not sleep.
    fn stalled(&self) {}
}

/// What an interface carries.
pub enum Traffic {
    /// Nothing: it has no queue and does no ARP.
    None,
    /// Ethernet frames, of which a [`Napi`](super::Napi) takes in the received ones.
    ///
    /// The fields are the defaults of `gro_flush_timeout` and `napi_defer_hard_irqs` in sysfs.
    Frames {
        /// The time between polls while the interrupt stays masked.
        poll_interval: Delta,
        /// The number of polls in a row that find nothing before it is unmasked.
        idle_polls: u32,
    },
}

/// Everything about an interface that is known before it is registered.
pub struct Config {
    /// The start of its name, such as `eth`. The lowest free number follows it.
    pub name: &'static str,
    /// Tells the interfaces of one function apart.
    pub port: u16,
    /// The hardware address, which cannot be changed.
    pub mac: [u8; 6],
    /// The MTUs that can be set. The first one is 1500.
    pub mtus: RangeInclusive<u32>,
    /// What it carries.
    pub traffic: Traffic,
}

/// # Invariants
///
/// `link` changes only under the RTNL and while `gate` is closed.
struct State<D: Driver> {
    driver: D,
    gate: Gate,
    link: UnsafeCell<Option<D::Link>>,
}

/// A registered interface. Dropping it takes it down and removes it.
///
/// # Invariants
///
/// `raw` is a registered interface with the operations of `State<D>`, whose private area points
/// to `_state`.
pub struct Registration<D: Driver> {
    raw: NonNull<bindings::net_device>,
    _state: Arc<State<D>>,
    function: Arc<Function>,
    role: Role,
}

// SAFETY: Any thread may unregister an interface, and the driver and its link are `Send`.
unsafe impl<D: Driver> Send for Registration<D> {}
// SAFETY: A shared registration gives only a `&NetDevice`, which is `Sync`.
unsafe impl<D: Driver> Sync for Registration<D> {}

impl<D: Driver> Registration<D> {
    /// Registers an interface of `function`.
    ///
    /// Fails with `EADDRNOTAVAIL` if the hardware address is zero or a multicast one.
    pub fn new(function: &Arc<Function>, config: Config, driver: D) -> Result<Self> {
        if config.mac == [0; 6] || config.mac[0] & 1 != 0 {
            return Err(EADDRNOTAVAIL);
        }
        // The name becomes a format string.
        let name = CString::try_from_fmt(fmt!("{}%d", config.name))?;
        if config.name.contains('%') || name.to_bytes().len() >= bindings::IFNAMSIZ as usize {
            return Err(EINVAL);
        }
        let (frames, interval, idle_polls) = match config.traffic {
            Traffic::None => (false, 0, 0),
            Traffic::Frames {
                poll_interval,
                idle_polls,
            } => (true, poll_interval.as_nanos().try_into()?, idle_polls),
        };
        let state = State {
            driver,
            gate: Gate::closed(),
            link: UnsafeCell::new(None),
        };
        let state = Arc::new(state, GFP_KERNEL)?;
        let register = |name: &CStr| {
            Self::register(
                function,
                &config,
                &state,
                name,
                (frames, interval, idle_polls),
            )
        };
        let role = Role::Interface { port: config.port };
        let former = function.former_name(role);
        match former.map(|name| register(name.as_c_str())) {
            None | Some(Err(EEXIST)) => register(&name),
            Some(outcome) => outcome,
        }
    }

    /// `name` is one that an interface can have, or a pattern for one with a single `%d`.
    fn register(
        function: &Arc<Function>,
        config: &Config,
        state: &Arc<State<D>>,
        name: &CStr,
        (frames, interval, idle_polls): (bool, c_ulong, u32),
    ) -> Result<Self> {
        let parent = raw_device(function);
        // SAFETY: The name fits, the parent is a bound device, and the address has six bytes.
        let raw = NonNull::new(unsafe {
            bindings::rdma_rs_netdev_alloc(name.as_char_ptr(), parent, config.mac.as_ptr(), frames)
        })
        .ok_or(ENOMEM)?;

        let (device, (min, max)) = (raw.as_ptr(), config.mtus.clone().into_inner());
        // SAFETY: Nothing else uses the interface yet, and its private area has room for a pointer.
        // `drop` unregisters it before the state is freed.
        let status = unsafe {
            *bindings::rdma_rs_netdev_private(device) = Arc::as_ptr(state).cast_mut().cast();
            bindings::rdma_rs_netdev_set_ops(device, State::<D>::OPERATIONS);
            bindings::rdma_rs_netdev_set_limits(
                device,
                min,
                max,
                config.port,
                interval,
                idle_polls,
            );
            bindings::register_netdev(device)
        };
        // SAFETY: An interface that failed to register is ours alone.
        to_result(status).inspect_err(|_| unsafe { bindings::free_netdev(device) })?;
        // INVARIANT: It was set up and registered just above.
        Ok(Self {
            raw,
            _state: state.clone(),
            function: function.clone(),
            role: Role::Interface { port: config.port },
        })
    }

    /// Returns the registered interface.
    pub fn device(&self) -> &NetDevice {
        // SAFETY: By the invariant, it is registered until `drop`.
        unsafe { NetDevice::from_raw(self.raw.as_ptr()) }
    }
}

impl<D: Driver> Drop for Registration<D> {
    fn drop(&mut self) {
        // SAFETY: The interface is registered. Unregistering stops it, and waits for every
        // reference and callback. Its name is terminated, and then no longer changes.
        unsafe {
            bindings::unregister_netdev(self.raw.as_ptr());
            let name = CStr::from_char_ptr(bindings::rdma_rs_netdev_name(self.raw.as_ptr()));
            self.function.remember_name(self.role, name);
            bindings::free_netdev(self.raw.as_ptr());
        }
    }
}

impl<D: Driver> State<D> {
    const OPERATIONS: &'static bindings::net_device_ops = &bindings::net_device_ops {
        ndo_open: Some(Self::open),
        ndo_stop: Some(Self::stop),
        ndo_change_mtu: Some(Self::change_mtu),
        ndo_start_xmit: Some(Self::start_xmit),
        ndo_tx_timeout: Some(Self::tx_timeout),
        // SAFETY: Every field is an optional function.
        ..unsafe { core::mem::zeroed() }
    };

    /// # Safety
    ///
    /// `raw` must be the interface of a `Registration<D>`, during one of its callbacks.
    unsafe fn of<'a>(raw: *mut bindings::net_device) -> (&'a Self, &'a NetDevice) {
        // SAFETY: By the invariant of `Registration`, the private area points to the state.
        unsafe {
            let state = *bindings::rdma_rs_netdev_private(raw);
            (&*state.cast(), NetDevice::from_raw(raw))
        }
    }

    fn with_link<R>(&self, f: impl FnOnce(&D::Link) -> R) -> Option<R> {
        // SAFETY: By the invariant, the link does not change while the gate is being passed.
        let call = || unsafe { &*self.link.get() }.as_ref().map(f);
        self.gate.pass(call).flatten()
    }

    /// Drops the link, if any, and puts what `make` returns in its place.
    fn relink(
        &self,
        device: &NetDevice,
        _rtnl: &Rtnl,
        make: impl FnOnce() -> Result<Option<D::Link>>,
    ) -> Result {
        device.stop_queue();
        self.gate.close();
        // SAFETY: The RTNL is held and the gate is closed, so nothing else uses the link.
        drop(unsafe { self.link.get().replace(None) });
        let link = make().inspect_err(|_| set_carrier(device, false))?;
        let up = link.is_some();
        // SAFETY: As above. The old value is `None`.
        unsafe { self.link.get().write(link) };
        set_carrier(device, up);
        if up {
            self.gate.open();
            device.wake_queue();
        }
        Ok(())
    }

    fn start(&self, device: &NetDevice, rtnl: &Rtnl) -> Result {
        self.relink(device, rtnl, || self.driver.open(device, rtnl).map(Some))
    }

    /// # Safety
    ///
    /// Only for the stack to call, as `ndo_open`.
    unsafe extern "C" fn open(raw: *mut bindings::net_device) -> c_int {
        // SAFETY: This is a callback of the interface.
        let (state, device) = unsafe { Self::of(raw) };
        from_result(|| state.start(device, &Rtnl(NotThreadSafe)).map(|()| 0))
    }

    /// # Safety
    ///
    /// Only for the stack to call, as `ndo_stop`.
    unsafe extern "C" fn stop(raw: *mut bindings::net_device) -> c_int {
        // SAFETY: This is a callback of the interface.
        let (state, device) = unsafe { Self::of(raw) };
        let rtnl = Rtnl(NotThreadSafe);
        from_result(|| state.relink(device, &rtnl, || Ok(None)).map(|()| 0))
    }

    /// # Safety
    ///
    /// Only for the stack to call, as `ndo_change_mtu`.
    unsafe extern "C" fn change_mtu(raw: *mut bindings::net_device, mtu: c_int) -> c_int {
        // SAFETY: This is a callback of the interface.
        let (state, device) = unsafe { Self::of(raw) };
        let apply = |mtu| {
            // SAFETY: The interface is live, and the RTNL is held.
            let running = unsafe {
                bindings::rdma_rs_netdev_set_mtu(raw, mtu);
                bindings::rdma_rs_netdev_running(raw)
            };
            match running {
                true => state.start(device, &Rtnl(NotThreadSafe)),
                false => Ok(()),
            }
        };
        from_result(|| {
            let old = device.mtu().try_into()?;
            // If the old MTU fails too, the interface is left without a carrier.
            apply(mtu.try_into()?).or_else(|error| apply(old).and(Err(error)))?;
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// Only for the stack to call, as `ndo_start_xmit`.
    unsafe extern "C" fn start_xmit(
        buffer: *mut bindings::sk_buff,
        raw: *mut bindings::net_device,
    ) -> bindings::netdev_tx {
        // SAFETY: This is a callback of the interface, and the stack hands the buffer over.
        let ((state, _), packet) = unsafe { (Self::of(raw), Packet::from_raw(buffer)) };
        let size = packet.size() as c_uint;
        let outcome = state.with_link(|link| link.transmit(packet));
        // SAFETY: The interface has statistics for each CPU, and bottom halves are off.
        unsafe {
            match outcome {
                Some(Ok(())) => bindings::rdma_rs_netdev_count_sent(raw, size),
                _ => bindings::rdma_rs_netdev_count_unsent(raw),
            }
        }
        bindings::netdev_tx::NETDEV_TX_OK
    }

    /// # Safety
    ///
    /// Only for the stack to call, as `ndo_tx_timeout`.
    unsafe extern "C" fn tx_timeout(raw: *mut bindings::net_device, _queue: c_uint) {
        // SAFETY: This is a callback of the interface.
        unsafe { Self::of(raw) }.0.with_link(Link::stalled);
    }
}

fn set_carrier(device: &NetDevice, on: bool) {
    // SAFETY: The interface is live.
    unsafe {
        match on {
            true => bindings::netif_carrier_on(device.as_raw()),
            false => bindings::netif_carrier_off(device.as_raw()),
        }
    }
}
