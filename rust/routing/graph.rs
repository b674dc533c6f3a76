// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The router's view of a fabric: switches, numbered as in a column, and the channels between them.

use core::ops::Range;

use crate::{memory::Array, Fabric, Guid, Memory, NodeId, Report, Result};

/// Stands for no channel, or no switch, in an array of `u32`.
pub(crate) const NONE: u32 = u32::MAX;

/// One direction of a link between two different switches.
#[derive(Clone, Copy)]
pub(crate) struct Channel {
    from: u16,
    to: u16,
    back: u32,
    /// The port by which it leaves.
    pub(crate) port: u8,
}

impl Channel {
    pub(crate) fn from(self) -> usize {
        self.from.into()
    }

    pub(crate) fn to(self) -> usize {
        self.to.into()
    }

    /// The other direction of the same link.
    pub(crate) fn back(self) -> usize {
        self.back as usize
    }
}

/// Where a LID leaves the switches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Target {
    pub(crate) lid: u16,
    pub(crate) home: u16,
    /// The port of `home`: 0 if the LID is its own.
    pub(crate) port: u8,
    /// The LMC of the port that has the LID.
    pub(crate) lmc: u8,
}

impl Target {
    pub(crate) fn lid(self) -> usize {
        self.lid.into()
    }

    pub(crate) fn home(self) -> usize {
        self.home.into()
    }

    pub(crate) fn is_host(self) -> bool {
        self.port != 0
    }
}

pub(crate) struct Graph<M: Memory> {
    pub(crate) nodes: Array<M, NodeId>,
    pub(crate) guids: Array<M, Guid>,
    /// In order of switch, then port.
    pub(crate) channels: Array<M, Channel>,
    /// The host ports cabled to each switch.
    pub(crate) hosts: Array<M, u32>,
    /// In order of switch, then port, then LID.
    pub(crate) targets: Array<M, Target>,
    first_channel: Array<M, u32>,
    first_target: Array<M, u32>,
    /// For each switch, `stride` channels by port.
    by_port: Array<M, u32>,
    stride: usize,
}

impl<M: Memory> Graph<M> {
    #[inline(never)]
    pub(crate) fn new(fabric: &Fabric<M>) -> Result<M::Shared<Self>> {
        let nodes = Array::<M, _>::collect(fabric.switches().map(|(id, _)| id))?;
        let widest = fabric.switches().map(|(_, node)| node.port_count()).max();
        let stride = usize::from(widest.unwrap_or(0)) + 1;
        let mut places = Array::<M, _>::filled(fabric.node_count(), None)?;
        for (place, node) in (0u16..).zip(nodes.iter()) {
            places[node.index()] = Some(place);
        }
        let mut graph = Self {
            guids: Array::collect(fabric.switches().map(|(_, node)| node.guid()))?,
            channels: Array::new(),
            hosts: Array::filled(nodes.len(), 0)?,
            targets: Array::new(),
            first_channel: Array::filled(1, 0)?,
            first_target: Array::filled(1, 0)?,
            by_port: Array::filled(nodes.len() * stride, NONE)?,
            stride,
            nodes,
        };
        for (switch, (node, _)) in (0u16..).zip(fabric.switches()) {
            graph.add_switch(fabric, &places, switch, node)?;
        }
        M::share(graph)
    }

    fn add_switch(
        &mut self,
        fabric: &Fabric<M>,
        places: &[Option<u16>],
        from: u16,
        node: NodeId,
    ) -> Result {
        let row = usize::from(from) * self.stride;
        for (id, here) in fabric.ports(node) {
            let port = id.number;
            let Some(end) = here.peer.or((port == 0).then_some(id)) else {
                continue;
            };
            let Some(to) = places[end.node.index()].filter(|_| port != 0) else {
                self.hosts[usize::from(from)] += u32::from(port != 0);
                let Some(lids) = fabric.lids(end) else {
                    continue;
                };
                for lid in lids.iter() {
                    self.targets.push(Target {
                        lid: lid.get(),
                        home: from,
                        port,
                        lmc: lids.lmc(),
                    })?;
                }
                continue;
            };
            if to == from {
                continue;
            }
            let channel = self.channels.len() as u32;
            let back = self.by_port[usize::from(to) * self.stride + usize::from(end.number)];
            if let Some(earlier) = self.channels.get_mut(back as usize) {
                earlier.back = channel;
            }
            self.by_port[row + usize::from(port)] = channel;
            self.channels.push(Channel {
                from,
                to,
                back,
                port,
            })?;
        }
        self.first_channel.push(self.channels.len() as u32)?;
        self.first_target.push(self.targets.len() as u32)
    }

    /// The number of switches.
    pub(crate) fn len(&self) -> usize {
        self.nodes.len()
    }

    /// A measure of the time that one pass over the channels and switches takes.
    pub(crate) fn work(&self) -> usize {
        self.channels.len() + 8 * self.len()
    }

    /// Whether `switch` has no cable at all, so that nothing can reach it.
    pub(crate) fn is_lone(&self, switch: usize) -> bool {
        self.hosts[switch] == 0 && self.exits(switch).is_empty()
    }

    /// The channels that leave `switch`.
    #[inline]
    pub(crate) fn exits(&self, switch: usize) -> Range<usize> {
        self.first_channel[switch] as usize..self.first_channel[switch + 1] as usize
    }

    /// The channels that leave `switch`, with their numbers.
    #[inline]
    pub(crate) fn links(
        &self,
        switch: usize,
    ) -> impl Iterator<Item = (usize, Channel)> + Clone + '_ {
        let exits = self.exits(switch);
        exits.clone().zip(self.channels[exits].iter().copied())
    }

    /// The switch at the end of each channel from `switch`.
    #[inline]
    pub(crate) fn neighbours(&self, switch: usize) -> impl Iterator<Item = usize> + Clone + '_ {
        self.channels[self.exits(switch)].iter().map(|c| c.to())
    }

    /// The channel that leaves `switch` by `port`.
    #[inline]
    pub(crate) fn channel(&self, switch: usize, port: u8) -> Option<usize> {
        let row = &self.by_port[switch * self.stride..][..self.stride];
        let channel = *row.get(usize::from(port))?;
        (channel != NONE).then_some(channel as usize)
    }

    /// `first` and the channels that follow it in `column`. It never ends if they form a loop.
    #[inline]
    pub(crate) fn path<'a>(
        &'a self,
        column: &'a [u8],
        first: usize,
    ) -> impl Iterator<Item = usize> + 'a {
        core::iter::successors(Some(first), |&channel| {
            let next = self.channels[channel].to();
            self.channel(next, column[next])
        })
    }

    /// The fewest links from any of `sources` to each switch, or [`NONE`].
    pub(crate) fn distances(
        &self,
        sources: impl IntoIterator<Item = usize>,
    ) -> Result<Array<M, u32>> {
        let mut distances = Array::filled(self.len(), NONE)?;
        let mut queue = Array::<M, _>::collect(sources)?;
        queue.iter().for_each(|&source| distances[source] = 0);
        let mut done = 0;
        while let Some(&switch) = queue.get(done) {
            done += 1;
            for next in self.neighbours(switch) {
                if distances[next] == NONE {
                    distances[next] = distances[switch] + 1;
                    queue.push(next)?;
                }
            }
        }
        Ok(distances)
    }

    /// The load of each channel, from a `report` on the same fabric.
    pub(crate) fn loads<'a>(
        &'a self,
        report: &'a Report<M>,
    ) -> impl Iterator<Item = u32> + Clone + 'a {
        self.channels
            .iter()
            .map(|link| report.load_at(link.from(), link.port))
    }

    /// The LIDs of `switch` and of its hosts.
    pub(crate) fn targets_at(&self, switch: usize) -> &[Target] {
        &self.targets[self.first_target[switch] as usize..self.first_target[switch + 1] as usize]
    }

    /// The place of a switch in a column.
    pub(crate) fn place(&self, node: NodeId) -> Option<usize> {
        self.nodes.binary_search(&node).ok()
    }
}
