// SPDX-License-Identifier: GPL-2.0

//! Driver for Mellanox's ConnectX ("Hermon"), ConnectX-2 and ConnectX-3 InfiniBand adapters.
//!
//! The `mlx_hca` crate does what Hermon has in common with Arbel.

mod chip;
mod clock;
mod eq;
mod extensions;
mod firewall;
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

// An id does not settle what the ports can do, so the probe asks the firmware.
kernel::pci_device_table!(
    PCI_TABLE,
    (),
    [
        // ConnectX and ConnectX-2.
        (id(0x6340), ()),
        (id(0x634a), ()),
        (id(0x6354), ()),
        (id(0x6368), ()),
        (id(0x6372), ()),
        (id(0x6732), ()),
        (id(0x673c), ()),
        (id(0x6746), ()),
        (id(0x6750), ()),
        (id(0x675a), ()),
        (id(0x6764), ()),
        (id(0x676e), ()),
        // ConnectX-3 and ConnectX-3 Pro.
        (id(0x1003), ()),
        (id(0x1005), ()),
        (id(0x1006), ()),
        (id(0x1007), ()),
        (id(0x1008), ()),
        (id(0x1009), ()),
        (id(0x100a), ()),
        (id(0x100b), ()),
        (id(0x100c), ()),
        (id(0x100d), ()),
        (id(0x100e), ()),
        (id(0x100f), ()),
        (id(0x1010), ()),
        // Virtual functions, so that the log says why they are not driven.
        (id(0x1002), ()),
        (id(0x1004), ()),
    ]
);

struct HermonDriver {
    adapter: Adapter<Hermon>,
}

impl Driver for HermonDriver {
    type IdInfo = ();

    const NAME: &'static CStr = c"ib_hermon";
    const ID_TABLE: pci::IdTable<()> = &PCI_TABLE;
    const PROBES_IN_PARALLEL: bool = true;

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
    description: "Mellanox ConnectX, ConnectX-2 and ConnectX-3 InfiniBand driver",
    license: "GPL",
    params: {
        always_infiniband: bool {
            default: false,
            description: "Use InfiniBand on every port that can, whatever it is set to or cabled to",
        },
        large_entries: bool {
            default: true,
            description: "Use 64-byte completion and event entries if the card has them",
        },
        log_multicast_entry_size: u32 {
            default: 10,
            description: "Log2 of the bytes per multicast group, from 6 (8 QPs) to 12 (1016 QPs)",
        },
    },
}
