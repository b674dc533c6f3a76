// SPDX-License-Identifier: GPL-2.0

//! The counters in the `hw_counters` directories of sysfs. `rdma statistic` shows those of ports.

use super::{
    Config,
    Device,
    InfiniBand, //
};
use kernel::{
    error::from_result,
    fmt,
    prelude::*,
    str::CString, //
};
use rdma_bindings as bindings;

/// The names of the counters of a device, or of each of its ports.
///
/// # Invariants
///
/// Each of `descriptions` points to one of `names`, and to nothing else.
#[derive(Default)]
pub struct CounterNames {
    descriptions: KVec<bindings::rdma_stat_desc>,
    names: KVec<CString>,
}

// SAFETY: The pointers lead to strings that the value owns and never changes.
unsafe impl Send for CounterNames {}
// SAFETY: As for `Send`.
unsafe impl Sync for CounterNames {}

impl CounterNames {
    /// Adds a counter after the others.
    pub fn push(&mut self, name: fmt::Arguments<'_>) -> Result {
        let name = CString::try_from_fmt(name)?;
        let description = bindings::rdma_stat_desc {
            name: name.as_char_ptr(),
            ..Default::default()
        };
        self.names.push(name, GFP_KERNEL)?;
        // INVARIANT: The text is on the heap, so it did not move with its owner.
        Ok(self.descriptions.push(description, GFP_KERNEL)?)
    }

    fn allocate(&self) -> *mut bindings::rdma_hw_stats {
        let count = self.descriptions.len() as c_int;
        let lifespan = bindings::RDMA_HW_STATS_DEFAULT_LIFESPAN as c_ulong;
        // SAFETY: There are `count` descriptions. They are part of the device's `Config`, and the
        // core reads them only while the device is registered.
        unsafe { bindings::rdma_alloc_hw_stats_struct(self.descriptions.as_ptr(), count, lifespan) }
    }
}

/// The counters that a device has. Either list may be empty.
#[derive(Default)]
pub struct Counters {
    /// Those of the whole device.
    pub device: CounterNames,
    /// Those of each port.
    pub port: CounterNames,
}

pub(super) fn installer<P: InfiniBand>(
    config: &Config,
) -> impl FnOnce(&mut bindings::ib_device_ops) + use<P> {
    let Counters { device, port } = &config.counters;
    let [of_device, of_ports] = [device, port].map(|list| !list.descriptions.is_empty());
    move |ops| {
        if of_device {
            ops.alloc_hw_device_stats = Some(alloc_device_stats::<P>);
        }
        if of_ports {
            ops.alloc_hw_port_stats = Some(alloc_port_stats::<P>);
        }
        if of_device || of_ports {
            ops.get_hw_stats = Some(get_stats::<P>);
        }
    }
}

/// # Safety
///
/// Only for the core to call, as `alloc_hw_device_stats`.
unsafe extern "C" fn alloc_device_stats<P: InfiniBand>(
    raw: *mut bindings::ib_device,
) -> *mut bindings::rdma_hw_stats {
    // SAFETY: This is a callback of the device.
    let config = unsafe { Device::<P>::from_raw(raw) }.config();
    config.counters.device.allocate()
}

/// # Safety
///
/// Only for the core to call, as `alloc_hw_port_stats`.
unsafe extern "C" fn alloc_port_stats<P: InfiniBand>(
    raw: *mut bindings::ib_device,
    _port: u32,
) -> *mut bindings::rdma_hw_stats {
    // SAFETY: This is a callback of the device.
    let config = unsafe { Device::<P>::from_raw(raw) }.config();
    config.counters.port.allocate()
}

/// # Safety
///
/// Only for the core to call, as `get_hw_stats`.
unsafe extern "C" fn get_stats<P: InfiniBand>(
    raw: *mut bindings::ib_device,
    stats: *mut bindings::rdma_hw_stats,
    port: u32,
    _index: c_int,
) -> c_int {
    // SAFETY: This is a callback of the device. `stats` came from `allocate`, so it ends in that
    // many zeroed or written values, and the core keeps others from them during the call.
    let (device, values) = unsafe {
        let first = (&raw mut (*stats).value).cast::<u64>();
        let values = core::slice::from_raw_parts_mut(first, (*stats).num_counters as usize);
        (Device::<P>::from_raw(raw), values)
    };
    from_result(|| {
        let port = (port != 0).then(|| device.config().port(port));
        P::read_counters(device, port.transpose()?, values)?;
        Ok(values.len() as c_int)
    })
}
