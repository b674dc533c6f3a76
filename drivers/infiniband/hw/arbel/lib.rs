// SPDX-License-Identifier: GPL-2.0

//! Driver for the mem-free Mellanox InfiniHost III adapters: Arbel (MT25218) and Sinai (MT25204).
//!
//! The `mlx_hca` crate does what they have in common with Hermon.

#[expect(dead_code)]
mod chip;
mod eq;
#[allow(dead_code)]
mod icm;

use kernel::{pci, prelude::*, sync::Arc};
use rdma::platform::pci::{Driver, Function};

use self::chip::{Arbel, Model};

kernel::pci_device_table!(
    PCI_TABLE,
    Model,
    [
        (
            pci::DeviceId::from_id(pci::Vendor::MELLANOX, 0x6282),
            Model::Arbel
        ),
        (
            pci::DeviceId::from_id(pci::Vendor::MELLANOX, 0x6274),
            Model::Sinai
        ),
    ]
);

struct ArbelDriver {
    _hca: Arc<mlx_hca::Hca<Arbel>>,
}

impl Driver for ArbelDriver {
    type IdInfo = Model;

    const NAME: &'static CStr = c"ib_arbel";
    const ID_TABLE: pci::IdTable<Model> = &PCI_TABLE;

    fn probe(function: Arc<Function>, &model: &Model) -> Result<Self> {
        mlx_hca::probe(function, model).map(|_hca| Self { _hca })
    }
}

rdma::module_pci_driver! {
    type: ArbelDriver,
    name: "ib_arbel",
    description: "Mellanox Arbel and Sinai (InfiniHost III) InfiniBand driver",
    license: "GPL",
}
