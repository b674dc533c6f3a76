// SPDX-License-Identifier: GPL-2.0

//! The interface that holds the RDMA addresses. The firmware has them while it is up.

use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};
use rdma::net::{
    AddressHandler, AddressWatch, Config, Driver, Ipv4Address, Link, NetDevice, Packet, Rtnl,
    Traffic,
};

use crate::{card::Card, firmware::Firmware};

/// The firmware cannot be told of another.
const MTU: u32 = 1500;

#[derive(Clone)]
pub(super) struct AddressHolder {
    card: Arc<Card>,
    firmware: Arc<Firmware>,
}

impl AddressHolder {
    pub(super) fn new(card: &Arc<Card>, firmware: &Arc<Firmware>) -> Self {
        Self {
            card: card.clone(),
            firmware: firmware.clone(),
        }
    }

    pub(super) fn config(mac: [u8; 6]) -> Config {
        Config {
            name: "iw",
            port: 1,
            mac,
            mtus: MTU..=MTU,
            traffic: Traffic::None,
        }
    }

    fn add(&self, it: Ipv4Address) -> Result {
        self.report("add", it, self.firmware.add_address(it.address, it.mask))
    }

    fn remove(&self, it: Ipv4Address) {
        let outcome = self.firmware.remove_address(it.address, it.mask);
        // The address is gone for the host whatever the firmware says.
        let _ = self.report("remove", it, outcome);
    }

    fn report(&self, verb: &str, it: Ipv4Address, outcome: Result) -> Result {
        outcome.inspect_err(|error| {
            let [a, b, c, d] = it.address.octets();
            dev_err!(
                self.card.device(),
                "the firmware did not {verb} the address {a}.{b}.{c}.{d}: {error:?}\n"
            );
        })
    }
}

impl Driver for AddressHolder {
    type Link = Holding;

    fn open(&self, device: &NetDevice, rtnl: &Rtnl) -> Result<Holding> {
        let table = Table {
            holder: self.clone(),
            accepted: KBox::pin_init(new_mutex!(KVec::new()), GFP_KERNEL)?,
        };
        Ok(Holding {
            _watch: AddressWatch::new(device, rtnl, table)?,
        })
    }
}

/// The interface while it is up.
pub(super) struct Holding {
    _watch: AddressWatch<Table>,
}

impl Link for Holding {
    fn transmit(&self, _packet: Packet) -> Result {
        Err(EOPNOTSUPP)
    }
}

/// The addresses that the firmware has. Dropping it withdraws them.
struct Table {
    holder: AddressHolder,
    accepted: Pin<KBox<Mutex<KVec<Ipv4Address>>>>,
}

impl AddressHandler for Table {
    fn added(&self, address: Ipv4Address) -> Result {
        let mut accepted = self.accepted.lock();
        if accepted.contains(&address) {
            return Ok(());
        }
        accepted.reserve(1, GFP_KERNEL)?;
        self.holder.add(address)?;
        Ok(accepted.push_within_capacity(address)?)
    }

    fn removed(&self, address: Ipv4Address) {
        let mut accepted = self.accepted.lock();
        if accepted.contains(&address) {
            accepted.retain(|other| *other != address);
            self.holder.remove(address);
        }
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        for address in self.accepted.lock().iter() {
            self.holder.remove(*address);
        }
    }
}
