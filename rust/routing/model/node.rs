// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Nodes and their ports.

use crate::{Guid, Lid, LidRange};

/// A node of one [`Fabric`](crate::Fabric). Nodes are numbered from 0 as they are added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub(crate) u32);

impl NodeId {
    /// Its number, for use as an index into the caller's own arrays.
    pub const fn index(self) -> usize {
        self.0 as usize
    }

    /// One of its ports.
    pub const fn port(self, number: u8) -> PortId {
        PortId { node: self, number }
    }
}

/// A port of one fabric. Port 0 of a switch is the switch itself; hosts have no port 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PortId {
    /// The node that has the port.
    pub node: NodeId,
    /// The port's number on that node.
    pub number: u8,
}

/// How a switch stores its unicast routes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableKind {
    /// One port for each LID below the capacity.
    Linear,
    /// LID and port pairs, with a default port.
    Random,
}

/// The sizes of a switch's tables. By default they hold every LID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SwitchInfo {
    /// The kind of unicast table.
    pub table: TableKind,
    /// The entries in the unicast table.
    pub capacity: u16,
    /// The entries in the multicast table.
    pub multicast_capacity: u16,
}

impl Default for SwitchInfo {
    fn default() -> Self {
        Self {
            table: TableKind::Linear,
            capacity: Lid::MAX.get() + 1,
            multicast_capacity: u16::MAX - Lid::MAX.get() - 1,
        }
    }
}

/// What a node is. Adapters and routers are both "hosts": they forward nothing within the subnet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeKind {
    /// A channel adapter.
    Adapter,
    /// A switch.
    Switch(SwitchInfo),
    /// A router to another subnet.
    Router,
}

/// A node's name for itself: up to 64 untrusted bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Description([u8; 64]);

impl Description {
    /// Keeps the first 64 bytes of `text`.
    pub fn new(text: &[u8]) -> Self {
        let mut bytes = [0; 64];
        bytes
            .iter_mut()
            .zip(text)
            .for_each(|(to, from)| *to = *from);
        Self(bytes)
    }

    /// The bytes before the first NUL.
    pub fn as_bytes(&self) -> &[u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

/// A switch, an adapter or a router.
#[derive(Clone, Copy, Debug)]
pub struct Node {
    pub(super) guid: Guid,
    pub(super) kind: NodeKind,
    pub(super) description: Description,
    pub(super) port_count: u8,
    pub(super) first_port: u32,
    pub(super) discoveries: u32,
}

impl Node {
    /// The most ports that a node can have.
    pub const MAX_PORTS: u8 = 254;

    /// The node GUID.
    pub fn guid(&self) -> Guid {
        self.guid
    }

    /// What it is.
    pub fn kind(&self) -> NodeKind {
        self.kind
    }

    /// Whether it is a switch.
    pub fn is_switch(&self) -> bool {
        self.switch_info().is_some()
    }

    /// The sizes of its tables, if it is a switch.
    pub fn switch_info(&self) -> Option<SwitchInfo> {
        match self.kind {
            NodeKind::Switch(info) => Some(info),
            _ => None,
        }
    }

    /// Its name for itself.
    pub fn description(&self) -> &Description {
        &self.description
    }

    /// The number of external ports, which are numbered from 1.
    pub fn port_count(&self) -> u8 {
        self.port_count
    }

    /// How often the current sweep has met it.
    pub fn discoveries(&self) -> u32 {
        self.discoveries
    }
}

/// One port. Only port 0 of a switch has a GUID and LIDs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Port {
    /// The port GUID, if it is known.
    pub guid: Option<Guid>,
    /// Its LIDs, if it has any.
    pub lids: Option<LidRange>,
    /// The other end of its link.
    pub peer: Option<PortId>,
}
