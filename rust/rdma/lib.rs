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

struct RdmaModule {
    _traps: client::Registration<verbs::TrapClient>,
}

impl kernel::Module for RdmaModule {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        // SAFETY: This is the module's initialisation.
        unsafe { client::init() };
        Ok(Self {
            _traps: client::Registration::new(c"rdma_rs_traps", verbs::TrapClient)?,
        })
    }
}

module! {
    type: RdmaModule,
    name: "rdma_rs",
    description: "Rust abstractions for RDMA drivers",
    license: "GPL",
    params: {
        restarts: u32 {
            default: 5,
            description: "Times in a row that a failed card is restarted",
        },
    },
}
