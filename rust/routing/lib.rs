// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Forwarding tables for InfiniBand fabrics.
//!
//! Describe a [`Fabric`], [`route`] it, and program the switches from the [`Routing`]. When the
//! fabric changes, [`Routing::repair`] gives new tables and the order in which to write them.
//! [`audit`] checks tables from any source.
//!
//! The crate needs `core` alone: its caller supplies the [`Memory`].
//!
//! ```
//! use routing::{generate, route, Heap, Unwatched};
//!
//! let mut fabric = generate::torus::<Heap>(&[4, 4], 2)?;
//! fabric.assign_lids(0)?;
//! let routing = route(&fabric, &mut Unwatched)?;
//! assert!(routing.report().is_safe());
//! # Ok::<(), routing::Error>(())
//! ```

#![no_std]
#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]

#[cfg(feature = "alloc")]
extern crate alloc;

mod error;
pub mod generate;
mod graph;
mod hops;
mod memory;
mod model;
mod multicast;
mod progress;
mod random;
mod repair;
mod router;
mod sets;
mod sort;
mod tables;
mod update;
mod verify;

pub use error::{Error, Result};
pub use hops::{load_bound, HopCounts};
#[cfg(feature = "alloc")]
pub use memory::Heap;
pub use memory::Memory;
pub use model::{
    Description, Fabric, Guid, Lid, LidRange, Mlid, Node, NodeId, NodeKind, Port, PortId,
    SwitchInfo, TableKind,
};
pub use multicast::{MulticastTables, MulticastTree, PortMask};
pub use progress::{Progress, Stage, Unwatched};

pub use repair::Repair;
pub use router::{route, Routing};
pub use sort::sort_by_key;
pub use tables::{
    BlockReader, ForwardingTable, LinearTable, RandomEntry, RandomTable, Tables, BLOCK_LIDS,
    NO_PORT,
};
pub use update::{BlockWrite, Update};
pub use verify::{audit, follow, trace, Cause, Fault, Report, Scope, Trace, Verified};
