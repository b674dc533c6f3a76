// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Multicast trees and tables.

use crate::{
    graph::NONE, memory::Array, Error, Fabric, Memory, Mlid, NodeId, PortId, Result, Routing,
};

/// A set of ports of one switch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PortMask([u16; 16]);

impl PortMask {
    /// The ports in one position of a multicast table.
    pub const POSITION_PORTS: u8 = 16;

    /// Adds `port`.
    pub fn insert(&mut self, port: u8) {
        self.0[usize::from(port / Self::POSITION_PORTS)] |= 1 << (port % Self::POSITION_PORTS);
    }

    /// Whether it has `port`.
    pub fn contains(&self, port: u8) -> bool {
        (self.position(port / Self::POSITION_PORTS) >> (port % Self::POSITION_PORTS)) & 1 != 0
    }

    /// Its ports, in order.
    pub fn iter(self) -> impl Iterator<Item = u8> {
        (0..=u8::MAX).filter(move |&port| self.contains(port))
    }

    /// The bits for the 16 ports from 16 × `position`.
    pub fn position(&self, position: u8) -> u16 {
        self.0.get(usize::from(position)).copied().unwrap_or(0)
    }
}

/// The ports by which each switch forwards the packets of one group.
pub struct MulticastTree<M: Memory> {
    /// In order of switch.
    branches: Array<M, (NodeId, PortMask)>,
}

impl<M: Memory> MulticastTree<M> {
    /// The switches in the tree, each with its ports.
    pub fn branches(&self) -> &[(NodeId, PortMask)] {
        &self.branches
    }

    /// The ports of one switch.
    pub fn ports(&self, switch: NodeId) -> PortMask {
        let found = self
            .branches
            .binary_search_by_key(&switch, |branch| branch.0);
        found.map_or_else(|_| PortMask::default(), |index| self.branches[index].1)
    }

    /// What it has in common with `other`. Writing this between an old tree and a new one removes
    /// the old branches before the new ones are added, so that no loop forms on the way.
    pub fn intersection(&self, other: &Self) -> Result<Self> {
        let common = self.branches.iter().map(|&(switch, mine)| {
            let theirs = other.ports(switch);
            (
                switch,
                PortMask(core::array::from_fn(|i| mine.0[i] & theirs.0[i])),
            )
        });
        let branches = Array::collect(common.filter(|branch| branch.1 != PortMask::default()))?;
        Ok(Self { branches })
    }
}

impl<M: Memory> Routing<M> {
    /// The tree that carries packets from each of `members` and `senders` to all `members`.
    ///
    /// Every group uses part of one spanning tree, whose turns the unicast plan allows. So no set
    /// of groups makes a credit loop, alone or with the unicast routes. Ports that are not cabled
    /// to a switch of `fabric`, which must be the fabric that was routed, are left out.
    pub fn multicast_tree(
        &self,
        fabric: &Fabric<M>,
        members: impl IntoIterator<Item = PortId>,
        senders: impl IntoIterator<Item = PortId>,
    ) -> Result<MulticastTree<M>> {
        let (graph, forest) = (&self.graph, &self.plan.forest);
        let mut masks = Array::<M, _>::filled(graph.len(), PortMask::default())?;
        // The ports at or below each switch.
        let mut below = Array::<M, usize>::filled(graph.len(), 0)?;
        let members = members.into_iter().map(|port| (port, true));
        for (port, receives) in members.chain(senders.into_iter().map(|port| (port, false))) {
            if let Some(last) = fabric.attachment(port) {
                let switch = graph.place(last.node).ok_or(Error::WrongFabric)?;
                below[switch] += 1;
                if receives {
                    masks[switch].insert(last.number);
                }
            }
        }
        let uplink = |switch: usize| {
            let channel = forest.parents[switch];
            (channel != NONE).then(|| graph.channels[channel as usize])
        };
        for up in forest.order.iter().rev().filter_map(|&s| uplink(s.into())) {
            below[up.to()] += below[up.from()];
        }
        // Going down again, `below` becomes the number of ports in the whole part.
        for up in forest.order.iter().filter_map(|&s| uplink(s.into())) {
            if (1..below[up.to()]).contains(&below[up.from()]) {
                masks[up.from()].insert(up.port);
                masks[up.to()].insert(graph.channels[up.back()].port);
            }
            below[up.from()] = below[up.to()];
        }
        let branches = graph.nodes.iter().copied().zip(masks.iter().copied());
        let branches = Array::collect(branches.filter(|branch| branch.1 != PortMask::default()))?;
        Ok(MulticastTree { branches })
    }
}

/// The multicast tables of every switch: one tree for each group.
pub struct MulticastTables<M: Memory> {
    trees: Array<M, Option<(Mlid, MulticastTree<M>)>>,
}

impl<M: Memory> Default for MulticastTables<M> {
    fn default() -> Self {
        Self {
            trees: Array::new(),
        }
    }
}

impl<M: Memory> MulticastTables<M> {
    /// The groups in one block.
    pub const BLOCK_GROUPS: usize = 32;

    /// Sets the tree of a group, and returns the one that it had. Fails if a switch in the tree
    /// has no entry for `mlid`.
    pub fn insert(
        &mut self,
        fabric: &Fabric<M>,
        mlid: Mlid,
        tree: MulticastTree<M>,
    ) -> Result<Option<MulticastTree<M>>> {
        for &(switch, _) in tree.branches() {
            let info = fabric.node(switch).and_then(|node| node.switch_info());
            let capacity = info.ok_or(Error::WrongFabric)?.multicast_capacity;
            if mlid.index() >= capacity.into() {
                return Err(Error::TableTooSmall {
                    switch: fabric.guid(switch),
                    needed: mlid.index() as u32 + 1,
                    capacity: capacity.into(),
                });
            }
        }
        while self.trees.len() <= mlid.index() {
            self.trees.push(None)?;
        }
        Ok(self.trees[mlid.index()]
            .replace((mlid, tree))
            .map(|old| old.1))
    }

    /// Removes a group, and returns its tree.
    pub fn remove(&mut self, mlid: Mlid) -> Option<MulticastTree<M>> {
        Some(self.trees.get_mut(mlid.index())?.take()?.1)
    }

    /// The tree of a group.
    pub fn get(&self, mlid: Mlid) -> Option<&MulticastTree<M>> {
        Some(&self.trees.get(mlid.index())?.as_ref()?.1)
    }

    /// Every group, in order.
    pub fn iter(&self) -> impl Iterator<Item = (Mlid, &MulticastTree<M>)> {
        self.trees
            .iter()
            .flatten()
            .map(|(mlid, tree)| (*mlid, tree))
    }

    /// One block of the table of `switch`: for the 32 groups from 32 × `block`, the 16 ports
    /// from 16 × `position`.
    pub fn block(&self, switch: NodeId, block: usize, position: u8) -> [u16; 32] {
        let groups = self.trees.chunks(Self::BLOCK_GROUPS).nth(block);
        core::array::from_fn(|index| match groups.and_then(|groups| groups.get(index)) {
            Some(Some((_, tree))) => tree.ports(switch).position(position),
            _ => 0,
        })
    }
}
