// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The nodes of a subnet and the links between them.

use super::guid_map::GuidMap;
use crate::{
    memory::Array, Description, Error, Guid, Lid, Memory, Node, NodeId, NodeKind, Port, PortId,
    Result, SwitchInfo,
};

/// A subnet. Both ends of a link always agree, and no GUID or LID is used twice.
///
/// Nodes are never removed, so a [`NodeId`] stays valid: [`Fabric::isolate`] a node that has
/// gone. An operation that fails changes nothing, unless it says otherwise.
pub struct Fabric<M: Memory> {
    nodes: Array<M, Node>,
    /// For each node, ports 0 to its count.
    ports: Array<M, Port>,
    node_guids: GuidMap<M, NodeId>,
    port_guids: GuidMap<M, PortId>,
    /// The owner of each LID.
    pub(super) owners: Array<M, Option<PortId>>,
}

impl<M: Memory> Default for Fabric<M> {
    fn default() -> Self {
        Self::new()
    }
}

impl<M: Memory> Fabric<M> {
    /// The most nodes in a fabric: each needs a LID.
    pub const MAX_NODES: usize = Lid::MAX.index();

    /// A fabric with no nodes.
    pub fn new() -> Self {
        Self {
            nodes: Array::new(),
            ports: Array::new(),
            node_guids: GuidMap::new(),
            port_guids: GuidMap::new(),
            owners: Array::new(),
        }
    }

    /// A copy, in which every [`NodeId`] means the same.
    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self {
            nodes: Array::copy_of(&self.nodes)?,
            ports: Array::copy_of(&self.ports)?,
            node_guids: self.node_guids.try_clone()?,
            port_guids: self.port_guids.try_clone()?,
            owners: Array::copy_of(&self.owners)?,
        })
    }

    /// Adds a node with external ports 1 to `port_count`.
    pub fn add_node(&mut self, guid: Guid, kind: NodeKind, port_count: u8) -> Result<NodeId> {
        if port_count > Node::MAX_PORTS {
            return Err(Error::NoSuchPort(guid, port_count));
        }
        if self.nodes.len() >= Self::MAX_NODES {
            return Err(Error::TooManyNodes);
        }
        let (id, first_port) = (NodeId(self.nodes.len() as u32), self.ports.len());
        let node = Node {
            guid,
            kind,
            description: Description::new(&[]),
            port_count,
            first_port: first_port as u32,
            discoveries: 0,
        };
        self.ports
            .resize(first_port + usize::from(port_count) + 1, Port::default())
            .and_then(|()| self.nodes.push(node))
            .and_then(|()| self.node_guids.insert(guid, id))
            .inspect_err(|_| {
                self.ports.truncate(first_port);
                self.nodes.truncate(id.index());
            })?;
        Ok(id)
    }

    /// Records a node's description.
    pub fn set_description(&mut self, node: NodeId, text: &[u8]) -> Result {
        self.node_mut(node)?.description = Description::new(text);
        Ok(())
    }

    /// Records the sizes of a switch's tables.
    pub fn set_switch_info(&mut self, switch: NodeId, info: SwitchInfo) -> Result {
        match &mut self.node_mut(switch)?.kind {
            NodeKind::Switch(old) => *old = info,
            _ => return Err(Error::NoSuchNode),
        }
        Ok(())
    }

    /// Records the GUID of a host's port, or of port 0 of a switch. It cannot be changed.
    pub fn set_port_guid(&mut self, port: PortId, guid: Guid) -> Result {
        match self.end_port_mut(port)?.guid {
            Some(old) if old == guid => return Ok(()),
            Some(_) => return Err(self.no_such_port(port)),
            None => self.port_guids.insert(guid, port)?,
        }
        self.end_port_mut(port)?.guid = Some(guid);
        Ok(())
    }

    /// Counts one more meeting with `node` in this sweep, and returns the count.
    pub fn count_discovery(&mut self, node: NodeId) -> Result<u32> {
        let count = &mut self.node_mut(node)?.discoveries;
        *count = count.saturating_add(1);
        Ok(*count)
    }

    /// Starts a sweep, in which no node has been met.
    pub fn reset_discoveries(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.discoveries = 0);
    }

    /// Cables two external ports together. Repeating a link is harmless.
    pub fn link(&mut self, a: PortId, b: PortId) -> Result {
        for (end, other) in [(a, b), (b, a)] {
            let port = self.port(end).filter(|_| end.number != 0 && end != other);
            let peer = port.ok_or_else(|| self.no_such_port(end))?.peer;
            if peer.is_some_and(|peer| peer != other) {
                return Err(Error::PortInUse(self.guid(end.node), end.number));
            }
        }
        self.set_peer(a, Some(b));
        self.set_peer(b, Some(a));
        Ok(())
    }

    /// Removes the link at `port`, if there is one, and returns its other end.
    pub fn unlink(&mut self, port: PortId) -> Option<PortId> {
        let peer = self.peer(port)?;
        self.set_peer(port, None);
        self.set_peer(peer, None);
        Some(peer)
    }

    /// Removes every link of `node`.
    pub fn isolate(&mut self, node: NodeId) {
        for number in 1..=self.node(node).map_or(0, Node::port_count) {
            self.unlink(node.port(number));
        }
    }

    /// The number of nodes.
    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// One node.
    pub fn node(&self, id: NodeId) -> Option<&Node> {
        self.nodes.get(id.index())
    }

    /// Every node, in the order added.
    pub fn nodes(&self) -> impl Iterator<Item = (NodeId, &Node)> + Clone {
        (0..).map(NodeId).zip(self.nodes.iter())
    }

    /// Every switch, in the order added.
    pub fn switches(&self) -> impl Iterator<Item = (NodeId, &Node)> + Clone {
        self.nodes().filter(|(_, node)| node.is_switch())
    }

    /// Whether `node` is a switch.
    pub fn is_switch(&self, node: NodeId) -> bool {
        self.node(node).is_some_and(Node::is_switch)
    }

    /// The node with this node GUID.
    pub fn find_node(&self, guid: Guid) -> Option<NodeId> {
        self.node_guids.get(guid)
    }

    /// The port with this port GUID.
    pub fn find_port(&self, guid: Guid) -> Option<PortId> {
        self.port_guids.get(guid)
    }

    /// One port.
    pub fn port(&self, id: PortId) -> Option<&Port> {
        self.ports.get(self.port_index(id)?)
    }

    /// Every port of `node`, with port 0 if it is a switch.
    pub fn ports(&self, node: NodeId) -> impl Iterator<Item = (PortId, &Port)> + Clone {
        (0..=self.node(node).map_or(0, Node::port_count))
            .filter_map(move |number| Some((node.port(number), self.port(node.port(number))?)))
    }

    /// The ports that need a LID: port 0 of each switch, and each cabled port of a host.
    pub fn end_ports(&self) -> impl Iterator<Item = (PortId, &Port)> + Clone {
        Ports::new(self, |node, id, port| match node.is_switch() {
            true => id.number == 0,
            false => port.peer.is_some(),
        })
    }

    /// The other end of the link at `port`.
    pub fn peer(&self, port: PortId) -> Option<PortId> {
        self.port(port)?.peer
    }

    /// Every link once, with its lower end first.
    pub fn links(&self) -> impl Iterator<Item = (PortId, PortId)> + Clone + '_ {
        Ports::new(self, |_, id, port| Some(id) < port.peer)
            .filter_map(|(id, port)| Some((id, port.peer?)))
    }

    /// The switch port by which an end port is reached: its peer, or itself if it is port 0.
    pub fn attachment(&self, port: PortId) -> Option<PortId> {
        if self.is_switch(port.node) {
            return Some(port.node.port(0));
        }
        self.peer(port).filter(|peer| self.is_switch(peer.node))
    }

    /// The GUID by which errors name `node`.
    pub(crate) fn guid(&self, node: NodeId) -> Guid {
        self.node(node).map(Node::guid).unwrap_or_default()
    }

    /// A port that may have a GUID and LIDs.
    pub(super) fn end_port_mut(&mut self, id: PortId) -> Result<&mut Port> {
        match self.port_index(id) {
            Some(index) if self.is_switch(id.node) == (id.number == 0) => {
                Ok(&mut self.ports[index])
            }
            _ => Err(self.no_such_port(id)),
        }
    }

    fn port_index(&self, id: PortId) -> Option<usize> {
        let node = self.node(id.node)?;
        let exists = id.number <= node.port_count && (id.number != 0 || node.is_switch());
        exists.then(|| node.first_port as usize + usize::from(id.number))
    }

    fn set_peer(&mut self, port: PortId, peer: Option<PortId>) {
        if let Some(index) = self.port_index(port) {
            self.ports[index].peer = peer;
        }
    }

    fn node_mut(&mut self, id: NodeId) -> Result<&mut Node> {
        self.nodes.get_mut(id.index()).ok_or(Error::NoSuchNode)
    }

    fn no_such_port(&self, port: PortId) -> Error {
        self.node(port.node).map_or(Error::NoSuchNode, |node| {
            Error::NoSuchPort(node.guid, port.number)
        })
    }
}

/// The ports of a fabric that pass a test. A chain of adapters would do the same, but its symbols
/// are longer than the kernel allows.
#[derive(Clone)]
struct Ports<'a> {
    nodes: &'a [Node],
    ports: &'a [Port],
    next: PortId,
    wanted: fn(&Node, PortId, &Port) -> bool,
}

impl<'a> Ports<'a> {
    fn new<M: Memory>(fabric: &'a Fabric<M>, wanted: fn(&Node, PortId, &Port) -> bool) -> Self {
        Self {
            nodes: &fabric.nodes,
            ports: &fabric.ports,
            next: NodeId(0).port(0),
            wanted,
        }
    }
}

impl<'a> Iterator for Ports<'a> {
    type Item = (PortId, &'a Port);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let (id, node) = (self.next, self.nodes.get(self.next.node.index())?);
            self.next = match id.number < node.port_count {
                true => id.node.port(id.number + 1),
                false => NodeId(id.node.0 + 1).port(0),
            };
            let port = &self.ports[node.first_port as usize + usize::from(id.number)];
            if (self.wanted)(node, id, port) {
                return Some((id, port));
            }
        }
    }
}
