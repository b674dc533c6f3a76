// SPDX-License-Identifier: GPL-2.0

//! What the drivers for Mellanox's Arbel and Hermon adapters have in common.
//!
//! A driver implements [`Chip`], and [`Hca`] starts a card with it. Whatever the card holds is a
//! value whose `Drop` takes it back, and the order of fields is the order of teardown. Teardown
//! cannot fail: a card that will not let go is reset, before the memory that it used is freed.

/// Logs why the probe cannot go on, and returns `ENODEV`.
#[macro_export]
macro_rules! refuse {
    ($device:expr, $($message:tt)*) => {{
        ::kernel::dev_err!($device, "{}\n", ::kernel::prelude::fmt!($($message)*));
        return Err(::kernel::error::code::ENODEV);
    }};
}

mod attributes;
mod card;
mod chip;
pub mod command;
pub mod counters;
pub mod eq;
mod extensions;
mod firmware;
mod hca;
pub mod icm;
pub mod limits;
mod mtt;
pub mod multicast;
mod numbers;
pub mod port;
pub mod region;
mod segments;
pub mod verbs;
mod watchdog;

pub use self::{
    card::{Card, Location, REGISTER_BAR, REGISTER_BAR_SIZE, UAR_BAR},
    chip::{Chip, Family},
    extensions::Extensions,
    firmware::FirmwareInfo,
    hca::{Hca, SpecialQp, Uar},
    mtt::Mtt,
    numbers::Number,
};

use kernel::prelude::*;

struct MlxHcaModule;

impl kernel::Module for MlxHcaModule {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        Ok(Self)
    }
}

module! {
    type: MlxHcaModule,
    name: "mlx_hca",
    description: "Shared core of the Mellanox Arbel and Hermon drivers",
    license: "GPL",
    params: {
        msi_x: bool {
            default: true,
            description: "Use MSI-X if it works",
        },
        command_timeout: u32 {
            default: 60,
            description: "Seconds to wait for a firmware command before stopping the card",
        },
    },
}
