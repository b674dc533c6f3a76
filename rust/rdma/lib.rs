// SPDX-License-Identifier: GPL-2.0

//! Safe abstractions for RDMA drivers.

pub mod client;
mod gate;
pub mod ib;
mod macros;
pub mod net;
pub mod platform;
pub mod verbs;

use kernel::prelude::*;

struct RdmaModule;

impl kernel::Module for RdmaModule {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        Ok(Self)
    }
}

module! {
    type: RdmaModule,
    name: "rdma_rs",
    description: "Rust abstractions for RDMA drivers",
    license: "GPL",
}
