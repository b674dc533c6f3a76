// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The fabric model: nodes, ports, links and their addresses.

mod address;
mod fabric;
mod guid_map;
mod lids;
mod node;

pub use address::{Guid, Lid, LidRange, Mlid};
pub use fabric::Fabric;
pub use node::{Description, Node, NodeId, NodeKind, Port, PortId, SwitchInfo, TableKind};
