// SPDX-License-Identifier: GPL-2.0

//! An InfiniBand subnet manager.
//!
//! An administrator makes an instance for one port in configfs ([`control`]). Starting it spawns
//! a thread ([`manager`]), which alone owns the model of the subnet and talks to it ([`sweep`]).
//! Whatever else happens, be it a trap, an answer or a command, is left in the thread's
//! [`inbox`]. Subnet administration ([`sa`]) and the dump read copies of the model ([`subnet`]).

mod attributes;
mod control;
mod election;
mod failure;
mod inbox;
mod lids;
mod log;
mod manager;
mod memory;
mod partitions;
mod responder;
mod sa;
mod settings;
mod smp;
mod status;
mod subnet;
mod sweep;
mod text;

use kernel::{configfs, prelude::*};
use rdma::client::Registration;

use self::control::{Registry, Root, Watcher};

#[pin_data]
struct FabricModule {
    #[pin]
    subsystem: configfs::Subsystem<Root>,
    _client: Registration<Watcher>,
}

impl kernel::InPlaceModule for FabricModule {
    fn init(_module: &'static ThisModule) -> impl PinInit<Self, Error> {
        pin_init::pin_init_scope(|| {
            let registry = Registry::new()?;
            Ok(try_pin_init!(Self {
                _client: Registration::new(c"ib_fabric", Watcher(registry.clone()))?,
                subsystem <- control::subsystem(registry),
            }))
        })
    }
}

module! {
    type: FabricModule,
    name: "ib_fabric",
    description: "InfiniBand subnet manager",
    license: "GPL",
}
