// SPDX-License-Identifier: GPL-2.0

//! What is known of a subnet.
//!
//! The manager's thread owns the one [`Subnet`] that changes. After each sweep it publishes a
//! copy, which administration and dumps read with no lock while the next sweep runs.

use core::fmt;

use kernel::{prelude::*, sync::Arc};
use routing::{Guid, Lid, NodeId, NodeKind, PortId};

use crate::{
    attributes::{NodeInfo, PortInfo, SmInfo, SwitchInfo},
    failure::Outcome,
    lids::Policy,
    memory::{copy, Fabric, Routing},
    partitions::Partitions,
    settings::Settings,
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

impl NodeRecord {
    pub(crate) fn is_switch(&self) -> bool {
        self.info.is_switch()
    }
}

/// A port as people know it.
#[derive(Clone, Copy)]
pub(crate) struct PortName {
    pub(crate) node: Guid,
    pub(crate) number: u8,
}

impl fmt::Display for PortName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.node, self.number)
    }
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
    /// A subnet of the manager's own node, which has said `info` through the manager's port.
    pub(crate) fn new(
        info: NodeInfo,
        partitions: Arc<Partitions>,
        settings: &Settings,
    ) -> Outcome<Self> {
        let mut fabric = Fabric::new();
        let local = add_to(&mut fabric, &info)?.port(info.local_port());
        fabric.set_port_guid(local, Guid(info.port_guid()))?;
        let mut subnet = Self {
            fabric,
            routing: None,
            partitions,
            managers: KVVec::new(),
            local,
            prefix: settings.subnet_prefix,
            sm_key: settings.sm_key,
            nodes: KVVec::new(),
            ports: KVVec::new(),
        };
        subnet.add_records(info)?;
        subnet.set_present(local.node, true);
        Ok(subnet)
    }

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
            node.present && (node.is_switch() || self.fabric.peer(id).is_some())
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

    pub(crate) fn name(&self, port: PortId) -> PortName {
        PortName {
            node: Guid(self.node(port.node).map_or(0, |node| node.info.node_guid())),
            number: port.number,
        }
    }

    pub(crate) fn port_count(&self, node: NodeId) -> u8 {
        self.node(node).map_or(0, |node| node.info.port_count())
    }

    /// The place of a port among all, which are in order of node, then of number from 0.
    pub(crate) fn port_index(&self, id: PortId) -> Option<usize> {
        let node = self.node(id.node)?;
        (id.number <= node.info.port_count()).then(|| node.first_port + usize::from(id.number))
    }
}

/// What only the manager's thread can do.
impl Subnet {
    /// Adds a node, which is not yet present.
    pub(crate) fn add_node(&mut self, info: NodeInfo) -> Outcome<NodeId> {
        // With the room reserved, the records cannot fall out of step with the fabric.
        self.nodes.reserve(1, GFP_KERNEL)?;
        self.ports
            .reserve(usize::from(info.port_count()) + 1, GFP_KERNEL)?;
        let node = add_to(&mut self.fabric, &info)?;
        self.add_records(info)?;
        Ok(node)
    }

    pub(crate) fn set_present(&mut self, node: NodeId, is_present: bool) {
        if let Some(node) = self.nodes.get_mut(node.index()) {
            node.present = is_present;
        }
    }

    /// Records a description, and says whether it is new.
    pub(crate) fn describe(&mut self, node: NodeId, text: &[u8]) -> Outcome<bool> {
        let old = self.fabric.node(node).map(|node| *node.description());
        self.fabric.set_description(node, text)?;
        Ok(old != Some(routing::Description::new(text)))
    }

    /// Records a SwitchInfo, and returns the one before.
    pub(crate) fn set_switch_info(
        &mut self,
        switch: NodeId,
        info: SwitchInfo,
    ) -> Outcome<Option<SwitchInfo>> {
        self.fabric.set_switch_info(switch, info.tables())?;
        let node = self.nodes.get_mut(switch.index()).ok_or(EINVAL)?;
        Ok(node.switch.replace(info))
    }

    pub(crate) fn change_port(&mut self, id: PortId, change: impl FnOnce(&mut PortRecord)) {
        if let Some(record) = self
            .port_index(id)
            .and_then(|place| self.ports.get_mut(place))
        {
            change(record);
        }
    }

    /// Gives LIDs to the ports that have none, and says whether there were any.
    pub(crate) fn assign_lids(&mut self, policy: &Policy<'_>) -> Outcome<bool> {
        let mut fabric = core::mem::take(&mut self.fabric);
        let outcome = policy.assign(&mut fabric, &|port| Lid::new(self.port_info(port)?.lid()));
        self.fabric = fabric;
        outcome
    }

    fn add_records(&mut self, info: NodeInfo) -> Result {
        let node = NodeRecord {
            info,
            switch: None,
            present: false,
            first_port: self.ports.len(),
        };
        let count = usize::from(info.port_count()) + 1;
        self.ports
            .extend_with(count, PortRecord::default(), GFP_KERNEL)?;
        Ok(self.nodes.push(node, GFP_KERNEL)?)
    }
}

fn add_to(fabric: &mut Fabric, info: &NodeInfo) -> routing::Result<NodeId> {
    let kind = match info.node_type() {
        NodeInfo::SWITCH => NodeKind::Switch(Default::default()),
        NodeInfo::ROUTER => NodeKind::Router,
        _ => NodeKind::Adapter,
    };
    fabric.add_node(Guid(info.node_guid()), kind, info.port_count())
}
