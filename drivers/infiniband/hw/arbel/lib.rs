// SPDX-License-Identifier: GPL-2.0

//! Driver for the mem-free Mellanox InfiniHost III adapters: Arbel (MT25218) and Sinai (MT25204).
//!
//! The `mlx_hca` crate does what they have in common with Hermon.

mod chip;
mod eq;
mod icm;
mod verbs;

use kernel::{
    pci::{self, DeviceId, Vendor},
    prelude::*,
    sync::Arc,
};
use mlx_hca::verbs::Adapter;
use rdma::platform::pci::{Driver, Function};

use self::chip::{Arbel, Model};

kernel::pci_device_table!(
    PCI_TABLE,
    Model,
    [
        (DeviceId::from_id(Vendor::MELLANOX, 0x6282), Model::Arbel),
        (DeviceId::from_id(Vendor::MELLANOX, 0x6274), Model::Sinai),
        (DeviceId::from_id(Vendor::MELLANOX, 0x5e8c), Model::Sinai),
        (DeviceId::from_id(Vendor::TOPSPIN, 0x6282), Model::Arbel),
        (DeviceId::from_id(Vendor::TOPSPIN, 0x6274), Model::Sinai),
        (DeviceId::from_id(Vendor::TOPSPIN, 0x5e8c), Model::Sinai),
    ]
);

struct ArbelDriver {
    adapter: Adapter<Arbel>,
}

impl Driver for ArbelDriver {
    type IdInfo = Model;

    const NAME: &'static CStr = c"ib_arbel";
    const ID_TABLE: pci::IdTable<Model> = &PCI_TABLE;
    const PROBES_IN_PARALLEL: bool = true;

    fn probe(function: Arc<Function>, &model: &Model) -> Result<Self> {
        let module = kernel::module::this_module::<LocalModule>();
        Adapter::new(module, function, model).map(|adapter| Self { adapter })
    }

    fn fail(&self, cause: &str) {
        self.adapter.fail(cause);
    }
}

rdma::module_pci_driver! {
    type: ArbelDriver,
    name: "ib_arbel",
    description: "Mellanox Arbel and Sinai (InfiniHost III) InfiniBand driver",
    license: "GPL",
}
