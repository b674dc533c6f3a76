// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Models of RDMA adapters, and of the fabric between them.
//!
//! A model implements [`device::Device`]. A [`world::World`] holds the models and the fabric, and
//! moves packets and time along; [`bench::Bench`] drives one from a test.

pub mod agent;
pub mod amso;
pub mod bench;
pub mod bits;
pub mod capture;
pub mod control;
pub mod device;
pub mod dma;
pub mod ethernet;
pub mod fabric;
mod lies;
pub mod mad;
mod mlx;
pub mod models;
pub mod packet;
pub mod pci;
pub mod server;
pub mod timers;
pub mod violations;
pub mod world;
