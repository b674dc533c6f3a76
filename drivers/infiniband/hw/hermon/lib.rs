// SPDX-License-Identifier: GPL-2.0

//! Driver for the Mellanox Hermon (ConnectX MT25408) InfiniBand adapter.
//!
//! The `mlx_hca` crate does what Hermon has in common with Arbel.

mod chip;
mod clock;
mod eq;
mod extensions;
mod icm;
mod port;
mod verbs;

use kernel::{pci, prelude::*, sync::Arc};
use mlx_hca::verbs::Adapter;
use rdma::platform::pci::{Driver, Function};

use self::chip::Hermon;

const fn id(device: u32) -> pci::DeviceId {
    pci::DeviceId::from_id(pci::Vendor::MELLANOX, device)
}

kernel::pci_device_table!(PCI_TABLE, (), [(id(0x6340), ())]);

struct HermonDriver {
    adapter: Adapter<Hermon>,
}

impl Driver for HermonDriver {
    type IdInfo = ();

    const NAME: &'static CStr = c"ib_hermon";
    const ID_TABLE: pci::IdTable<()> = &PCI_TABLE;

    fn probe(function: Arc<Function>, &variant: &()) -> Result<Self> {
        let module = kernel::module::this_module::<LocalModule>();
        Adapter::new(module, function, variant).map(|adapter| Self { adapter })
    }

    fn fail(&self, cause: &str) {
        self.adapter.fail(cause);
    }
}

rdma::module_pci_driver! {
    type: HermonDriver,
    name: "ib_hermon",
    description: "Mellanox Hermon (ConnectX) InfiniBand driver",
    license: "GPL",
    params: {
        log_multicast_entry_size: u32 {
            default: 10,
            description: "Log2 of the bytes per multicast group, from 6 (8 QPs) to 12 (1016 QPs)",
        },
    },
}
