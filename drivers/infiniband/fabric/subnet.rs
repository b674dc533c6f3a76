// SPDX-License-Identifier: GPL-2.0

//! What is known of a subnet.
//!
//! The manager's thread owns the one [`Subnet`] that changes. After each sweep it publishes a
//! copy, which administration and dumps read with no lock while the next sweep runs.

use kernel::{prelude::*, sync::Arc};
use routing::{Guid, Lid, NodeId, PortId};

use crate::{
    attributes::{NodeInfo, PortInfo, SmInfo, SwitchInfo},
    memory::{copy, Fabric, Routing},
    partitions::Partitions,
};

/// Packets live for at most 4.096 µs times 2 to this power, about a second.
pub(crate) const SUBNET_TIMEOUT: u8 = 18;

/// A node's attributes, as it last reported them. Its description is in the [`Fabric`].
#[derive(Clone, Copy)]
pub(crate) struct NodeRecord {
    /// As read through any one port: `port_guid` and `local_port` are that port's.
    pub(crate) info: NodeInfo,
    pub(crate) switch: Option<SwitchInfo>,
    /// Whether it can be reached. A node that has gone keeps its place, with no links.
    pub(crate) present: bool,
    first_port: usize,
}

/// A port's attributes, as it last reported them.
#[derive(Clone, Default)]
pub(crate) struct PortRecord {
    pub(crate) info: Option<PortInfo>,
    /// The P_Key table without its trailing zeros. Ports with equal tables often share one.
    pub(crate) pkeys: Option<Arc<KVec<u16>>>,
}

/// A subnet manager, and the port that it runs on.
#[derive(Clone, Copy)]
pub(crate) struct ManagerRecord {
    pub(crate) port: PortId,
    pub(crate) info: SmInfo,
}

/// The ports of one multicast group, by their GUIDs. A group with none is deleted.
pub(crate) struct Group {
    pub(crate) mlid: routing::Mlid,
    pub(crate) receivers: KVVec<Guid>,
    /// The members that only send.
    pub(crate) senders: KVVec<Guid>,
}

/// The nodes and ports of a subnet, with their attributes and routes.
pub(crate) struct Subnet {
    /// Links, GUIDs and LIDs. It has nodes that have gone, too: see [`Subnet::is_present`].
    pub(crate) fabric: Fabric,
    /// The tables that the switches hold. Every published subnet has them.
    pub(crate) routing: Option<Arc<Routing>>,
    pub(crate) partitions: Arc<Partitions>,
    /// Every manager, this one included.
    pub(crate) managers: KVVec<ManagerRecord>,
    /// The port that this manager runs on.
    pub(crate) local: PortId,
    pub(crate) prefix: u64,
    /// The key that a trusted request to subnet administration carries.
    pub(crate) sm_key: u64,
    nodes: KVVec<NodeRecord>,
    ports: KVVec<PortRecord>,
}

impl Subnet {
    pub(crate) fn node(&self, id: NodeId) -> Option<&NodeRecord> {
        self.nodes.get(id.index())
    }

    pub(crate) fn port(&self, id: PortId) -> Option<&PortRecord> {
        self.ports.get(self.port_index(id)?)
    }

    pub(crate) fn port_info(&self, id: PortId) -> Option<&PortInfo> {
        self.port(id)?.info.as_ref()
    }

    /// The P_Key table of a port, without its trailing zeros.
    pub(crate) fn pkeys(&self, id: PortId) -> &[u16] {
        let table = self.port(id).and_then(|port| port.pkeys.as_ref());
        table.map_or(&[], |table| table.as_slice())
    }

    /// Whether a port is part of the subnet now: any port of a switch that can be reached, or a
    /// host's port that has a link.
    pub(crate) fn is_present(&self, id: PortId) -> bool {
        self.node(id.node).is_some_and(|node| {
            node.present && (node.switch.is_some() || self.fabric.peer(id).is_some())
        })
    }

    /// The nodes that can be reached.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = (NodeId, &NodeRecord)> + Clone {
        let ids = self.fabric.nodes().map(|(id, _)| id);
        ids.zip(self.nodes.iter()).filter(|(_, node)| node.present)
    }

    /// The present ports that have a LID: those of hosts, and port 0 of each switch.
    pub(crate) fn end_ports(&self) -> impl Iterator<Item = PortId> + Clone + '_ {
        let ports = self.fabric.end_ports().map(|(id, _)| id);
        ports.filter(|&id| self.is_present(id))
    }

    /// The present port with this GUID.
    pub(crate) fn port_by_guid(&self, guid: Guid) -> Option<PortId> {
        let port = self.fabric.find_port(guid);
        port.filter(|&id| self.is_present(id))
    }

    /// The present port with this LID.
    pub(crate) fn port_by_lid(&self, lid: u16) -> Option<PortId> {
        let port = self.fabric.owner(Lid::new(lid)?);
        port.filter(|&id| self.is_present(id))
    }

    /// The GUID of an end port.
    pub(crate) fn guid(&self, id: PortId) -> Option<Guid> {
        self.fabric.port(id)?.guid
    }

    /// The base LID of a port. Every port of a switch has that of port 0.
    pub(crate) fn lid(&self, id: PortId) -> Option<Lid> {
        Some(self.fabric.lids(id)?.base())
    }

    pub(crate) fn try_clone(&self) -> Result<Self> {
        Ok(Self {
            fabric: self.fabric.try_clone().map_err(|_| ENOMEM)?,
            routing: self.routing.clone(),
            partitions: self.partitions.clone(),
            managers: copy(&self.managers)?,
            nodes: copy(&self.nodes)?,
            ports: copy(&self.ports)?,
            ..*self
        })
    }

    fn port_index(&self, id: PortId) -> Option<usize> {
        let node = self.node(id.node)?;
        (id.number <= node.info.port_count()).then(|| node.first_port + usize::from(id.number))
    }
}
