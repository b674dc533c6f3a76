// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A fabric described by its links alone, before it has GUIDs and port numbers.

use crate::{memory::Array, Error, Fabric, Guid, Memory, Node, NodeId, NodeKind, Result};

const FIRST_SWITCH_GUID: u64 = 0x20_0000;
const FIRST_HOST_GUID: u64 = 0x10_0000;

pub(super) const TOO_WIDE: Error = Error::BadShape("a switch would need more than 254 ports");

pub(super) struct Sketch<M: Memory> {
    hosts: Array<M, usize>,
    /// The ports in use on each switch.
    ports: Array<M, usize>,
    links: Array<M, [usize; 2]>,
}

/// The product of `factors`, if there can be that many nodes.
pub(super) fn count<M: Memory>(factors: impl IntoIterator<Item = usize>) -> Result<usize> {
    match factors.into_iter().fold(1, usize::saturating_mul) {
        0 => Err(Error::BadShape("each size must be at least 1")),
        count if count > Fabric::<M>::MAX_NODES => Err(Error::TooManyNodes),
        count => Ok(count),
    }
}

impl<M: Memory> Sketch<M> {
    pub(super) fn new() -> Self {
        Self {
            hosts: Array::new(),
            ports: Array::new(),
            links: Array::new(),
        }
    }

    /// Adds `switches` with `hosts` each, and returns the number of the first.
    pub(super) fn add(&mut self, switches: usize, hosts: usize) -> Result<usize> {
        let first = self.hosts.len();
        let total = count::<M>([first + switches])?;
        if hosts > Node::MAX_PORTS.into() {
            return Err(TOO_WIDE);
        }
        self.hosts.resize(total, hosts)?;
        self.ports.resize(total, hosts)?;
        Ok(first)
    }

    pub(super) fn link(&mut self, a: usize, b: usize) -> Result {
        for end in [a, b] {
            self.ports[end] += 1;
            if self.ports[end] > Node::MAX_PORTS.into() {
                return Err(TOO_WIDE);
            }
        }
        self.links.push([a, b])
    }

    /// Makes the fabric. Every switch is as wide as the widest, and has its hosts first.
    pub(super) fn build(mut self) -> Result<Fabric<M>> {
        let mut fabric = Fabric::new();
        let width = self.ports.iter().copied().fold(1, usize::max) as u8;
        for guid in (FIRST_SWITCH_GUID..).take(self.hosts.len()).map(Guid) {
            let switch = fabric.add_node(guid, NodeKind::Switch(Default::default()), width)?;
            fabric.set_port_guid(switch.port(0), guid)?;
        }
        self.ports.fill(0);
        let mut free_port = |switch: usize| {
            self.ports[switch] += 1;
            NodeId(switch as u32).port(self.ports[switch] as u8)
        };
        let homes = self.hosts.iter().enumerate();
        let homes = homes.flat_map(|(switch, &hosts)| core::iter::repeat_n(switch, hosts));
        for (switch, guid) in homes.zip((FIRST_HOST_GUID..).step_by(2)) {
            let port = fabric.add_node(Guid(guid), NodeKind::Adapter, 1)?.port(1);
            fabric.set_port_guid(port, Guid(guid + 1))?;
            fabric.link(port, free_port(switch))?;
        }
        for &[a, b] in self.links.iter() {
            fabric.link(free_port(a), free_port(b))?;
        }
        Ok(fabric)
    }
}
