// SPDX-License-Identifier: GPL-2.0

//! Driver for the Ammasso AMSO1100, a gigabit Ethernet adapter with iWARP.
//!
//! The card is two devices behind one PCI function: a plain NIC, and firmware that runs TCP and
//! RDMA on an address of its own. The host drives the firmware through message queues.

mod card;
mod debugfs;
mod events;
mod firmware;
mod net;
mod queue;
mod verbs;

use kernel::{pci, prelude::*, sync::Arc};
use rdma::{
    platform::pci::{device_id, Driver, Function},
    verbs::Registration,
};

use self::{
    card::Card,
    debugfs::DebugFiles,
    events::Dispatcher,
    firmware::{Firmware, Session},
    net::Net,
    verbs::{Objects, Rnic},
};

kernel::pci_device_table!(PCI_TABLE, (), [(device_id(0x18b8, 0xb001), ())]);

/// A running card. Each field needs those below it, and is dropped before them.
struct Amso1100 {
    _registration: Registration<Rnic>,
    _net: Net,
    _session: Session,
    _dispatcher: Dispatcher,
    _files: DebugFiles,
    objects: Arc<Objects>,
}

impl Driver for Amso1100 {
    type IdInfo = ();

    const NAME: &'static CStr = c"iw_amso1100";
    const ID_TABLE: pci::IdTable<()> = &PCI_TABLE;

    fn probe(function: Arc<Function>, (): &()) -> Result<Self> {
        let card = Card::new(function)?;
        let files = DebugFiles::new(&card)?;
        let firmware = Firmware::new(&card)?;
        let objects = Objects::new(&firmware)?;
        let dispatcher = Dispatcher::new(&objects)?;
        let session = Session::open(&firmware)?;
        let net = Net::new(&card, &firmware)?;
        Ok(Self {
            _registration: Rnic::register(&objects, net.rdma_netdev())?,
            _net: net,
            _session: session,
            _dispatcher: dispatcher,
            _files: files,
            objects,
        })
    }

    fn fail(&self, cause: &str) {
        let firmware = &self.objects.firmware;
        if !firmware.is_abandoned() {
            dev_err!(firmware.card().device(), "{cause}\n");
            firmware.abandon();
        }
        self.objects.report_failure();
    }
}

impl Drop for Amso1100 {
    fn drop(&mut self) {
        self.objects.prepare_removal();
    }
}

rdma::module_pci_driver! {
    type: Amso1100,
    name: "iw_amso1100",
    description: "Ammasso AMSO1100 iWARP driver",
    license: "GPL",
    params: {
        timeout: u32 {
            default: 60,
            description: "Seconds that the firmware gets to answer, connect or disconnect",
        },
    },
}
