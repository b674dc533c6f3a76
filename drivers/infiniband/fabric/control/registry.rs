// SPDX-License-Identifier: GPL-2.0

//! Pairs instances with devices, as either come and go.

use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use rdma::client::{Client, Device};

use super::instance::{Instance, Mode};

#[derive(Default)]
struct Lists {
    devices: KVec<Device>,
    instances: KVec<Arc<Instance>>,
}

/// Every device and every instance. Its lock is taken before an instance's.
#[pin_data]
pub(crate) struct Registry {
    #[pin]
    lists: Mutex<Lists>,
}

impl Registry {
    pub(crate) fn new() -> Result<Arc<Self>> {
        Arc::pin_init(
            pin_init!(Self { lists <- new_mutex!(Lists::default()) }),
            GFP_KERNEL,
        )
    }

    pub(super) fn add(&self, instance: Arc<Instance>) -> Result {
        Ok(self.lists.lock().instances.push(instance, GFP_KERNEL)?)
    }

    /// Stops `instance` and forgets it.
    pub(super) fn remove(&self, instance: &Arc<Instance>) {
        let mut lists = self.lists.lock();
        lists
            .instances
            .retain(|other| !Arc::ptr_eq(other, instance));
        instance.stop();
    }

    pub(super) fn set_mode(&self, instance: &Instance, mode: Mode) -> Result {
        instance.set_mode(mode, &self.lists.lock().devices)
    }
}

/// Tells the registry of devices.
pub(crate) struct Watcher(pub(crate) Arc<Registry>);

impl Client for Watcher {
    fn add(&self, device: Device) -> Result {
        let mut lists = self.0.lists.lock();
        lists.devices.push(device.clone(), GFP_KERNEL)?;
        for instance in lists.instances.iter() {
            instance.resume(&device);
        }
        Ok(())
    }

    fn remove(&self, device: &Device) {
        let mut lists = self.0.lists.lock();
        lists.devices.retain(|other| other != device);
        for instance in lists.instances.iter() {
            instance.suspend(device);
        }
    }
}
