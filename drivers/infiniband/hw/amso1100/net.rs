// SPDX-License-Identifier: GPL-2.0

//! The card's two network interfaces, each with a MAC address of its own.
//!
//! `ethN` is an ordinary gigabit NIC. `iwN` carries nothing: the firmware's TCP stack answers to
//! the IPv4 addresses that it has.

mod addresses;
mod ethernet;
mod receive;
mod transmit;

use kernel::{prelude::*, sync::Arc};
use rdma::net::{Config, Driver, NetDevice, Registration};

use self::{addresses::AddressHolder, ethernet::Ethernet};
use crate::{card::Card, firmware::Firmware};

/// Both interfaces, registered.
pub(crate) struct Net {
    rdma: Registration<AddressHolder>,
    _ethernet: Registration<Ethernet>,
}

impl Net {
    pub(crate) fn new(card: &Arc<Card>, firmware: &Arc<Firmware>) -> Result<Self> {
        let page = card.page();
        let ethernet = Ethernet::new(card, firmware, page.fw_hrxd_cur())?;
        let holder = AddressHolder::new(card, firmware);
        Ok(Self {
            _ethernet: register(card, Ethernet::config(page.host_mac()), ethernet)?,
            rdma: register(card, AddressHolder::config(page.rdma_mac()), holder)?,
        })
    }

    /// The interface of the RDMA port.
    pub(crate) fn rdma_netdev(&self) -> &NetDevice {
        self.rdma.device()
    }
}

fn register<D: Driver>(card: &Card, config: Config, driver: D) -> Result<Registration<D>> {
    let (name, mac) = (config.name, config.mac);
    Registration::new(card.function(), config, driver).inspect_err(|error| {
        dev_err!(
            card.device(),
            "cannot register the {name} interface with MAC address {mac:02x?}: {error:?}\n"
        );
    })
}
