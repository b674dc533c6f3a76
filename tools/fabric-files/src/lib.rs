// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reads and writes the text files that describe InfiniBand fabrics.
//!
//! ```
//! use fabric_files::Topology;
//!
//! let text = "Switch 8 \"s\"\n[3] \"h\"[1]\n\nHca 1 \"h\"\n[1] \"s\"[3]\n";
//! let topology = Topology::parse(text)?;
//! let (near, far) = topology.links().next().unwrap();
//! assert_eq!((near.port, topology.nodes[far.node].name.as_str()), (3, "h"));
//! # Ok::<(), fabric_files::Error>(())
//! ```

#![warn(missing_docs)]

mod error;
mod owners;
mod partitions;
mod scan;
mod tables;
mod topology;
pub mod write;

pub use error::{Error, Result};
pub use owners::LidOwners;
pub use partitions::{Membership, Partition, Ports};
pub use tables::Table;
pub use topology::{End, Lids, Node, NodeKind, Port, Rate, Speed, Topology};
