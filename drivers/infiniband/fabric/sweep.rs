// SPDX-License-Identifier: GPL-2.0

//! Keeps a model in step with the subnet, and the subnet in step with the model.
//!
//! There is one kind of sweep. Whatever is in doubt is marked *stale*; [`Sweeper::survey`] reads
//! that again and explores the links that it finds; [`Sweeper::configure`] writes what then
//! differs from the plan. The first sweep starts from a model of one port, a light sweep marks
//! every switch, and a trap marks one. What could not be read or written stays marked, so a
//! sweep that fails is simply run again.

mod configure;
mod damping;
mod exchange;
mod exclusion;
mod explore;
mod managers;
mod multicast;
mod paths;
mod pkeys;
mod ports;
mod random;
mod survey;
mod unicast;

use kernel::{prelude::*, sync::Arc, task::might_sleep};
use routing::{NodeId, PortId};

use self::{damping::Damper, multicast::Masks, unicast::Blocks};
pub(crate) use self::{exchange::Wire, multicast::Groups};
use crate::{
    attributes::{NodeInfo, Notice},
    failure::{Failure, Outcome},
    log::Millis,
    memory::{collect, Routing},
    partitions::Partitions,
    status::{Census, Tally},
    subnet::Subnet,
};

/// The most switches, and the most ports, which together bound the memory for one subnet.
const MAX_SWITCHES: usize = 4096;
const MAX_PORTS: usize = 1 << 19;

/// Why a port that has a link is left out of the subnet.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reason {
    Duplicate,
    Damped,
    Unresponsive,
}

#[derive(Clone, Copy)]
struct Exclusion {
    reason: Reason,
    /// When to try the link again.
    until: Millis,
}

/// What is still to do for a port, and its history.
#[derive(Clone, Copy, Default)]
struct PortNotes {
    /// Its PortInfo is to be read.
    stale: bool,
    /// Its node's description is to be read.
    undescribed: bool,
    /// It has a link to a port that is not known.
    unexplored: bool,
    /// The last look through it found nothing that made sense.
    suspect: bool,
    /// An SMP that went out of it since the last light sweep was not answered.
    shaky: bool,
    /// The rounds for which nothing is sent to or through this end port, since it was silent.
    rest: u8,
    /// The rounds of this survey in which it failed.
    strikes: u8,
    /// A Set about it has failed since the last survey, and the sweeps in a row before that.
    write_failed: bool,
    failed_writes: u8,
    /// How often it has been left out since it was last active.
    exclusions: u8,
    excluded: Option<Exclusion>,
    damper: Damper,
    /// Its P_Key table has been written.
    has_pkeys: bool,
    /// It is a switch's port, and is to enforce that table.
    enforces: bool,
    /// Its PortInfo has been written.
    configured: bool,
    /// It was found active, so its clients believe in groups that this manager does not have.
    must_reregister: bool,
}

/// What is still to do for a switch, and what it is known to hold.
#[derive(Default)]
struct NodeNotes {
    /// The port of the node before it on its directed route.
    via: Option<PortId>,
    depth: usize,
    /// Its SwitchInfo is to be read.
    stale: bool,
    /// Another switch has its GUID, so only links that are found from its side count.
    contested: bool,
    linear: Blocks,
    /// The entries of its random table, if they are known.
    random: Option<KVVec<u32>>,
    multicast: Masks,
    /// Its multicast table may have the groups of an earlier master.
    has_leftovers: bool,
}

impl NodeNotes {
    fn forget_tables(&mut self) {
        self.linear = Blocks::default();
        self.random = None;
        self.multicast = Masks::default();
    }
}

/// A subnet, with all that is needed to sweep it.
pub(crate) struct Sweeper<'a> {
    wire: &'a Wire,
    subnet: Subnet,
    nodes: KVVec<NodeNotes>,
    /// In the order of [`Subnet::port_index`].
    ports: KVVec<(PortId, PortNotes)>,
    switch_count: usize,
    /// Until this manager is master, it sends no Set to a port or a switch.
    may_write: bool,
    /// Directed routes are to be worked out again.
    paths_stale: bool,
    /// Links or LIDs have changed since the tables were computed.
    routes_stale: bool,
    /// Other managers are to be asked for their state.
    pub(crate) managers_stale: bool,
    /// Something has changed, or is left to write, since the last complete sweep.
    pub(crate) changed: bool,
    pub(crate) tally: Tally,
    /// The copy of the subnet that administration has.
    pub(crate) served: Option<Arc<Subnet>>,
}

impl<'a> Sweeper<'a> {
    /// Starts a model with the manager's own node. `routing` is what the switches were last given.
    pub(crate) fn new(
        wire: &'a Wire,
        partitions: Arc<Partitions>,
        routing: Option<Arc<Routing>>,
    ) -> Outcome<KBox<Self>> {
        let info = wire.own_node_info()?;
        let mut subnet = Subnet::new(info, partitions, &wire.settings)?;
        subnet.routing = routing;
        let local = subnet.local;
        let sweeper = Self {
            wire,
            subnet,
            nodes: KVVec::new(),
            ports: KVVec::new(),
            switch_count: 0,
            may_write: false,
            paths_stale: false,
            routes_stale: true,
            managers_stale: true,
            changed: true,
            tally: Tally::default(),
            served: None,
        };
        let mut sweeper = KBox::new(sweeper, GFP_KERNEL)?;
        sweeper.add_notes(local.node, &info)?;
        sweeper.doubt_end_port(local);
        Ok(sweeper)
    }

    pub(crate) fn subnet(&self) -> &Subnet {
        &self.subnet
    }

    pub(crate) fn allow_writes(&mut self) {
        self.may_write = true;
    }

    /// Marks what a light sweep reads: whether each switch has seen a link change.
    pub(crate) fn doubt_switches(&mut self) {
        for (id, node) in self.subnet.nodes() {
            if let Some(notes) = self.nodes.get_mut(id.index()) {
                notes.stale |= node.is_switch();
            }
        }
        for (_, notes) in self.ports.iter_mut() {
            notes.shaky = false;
        }
        self.managers_stale = true;
        self.doubt(self.subnet.local);
    }

    /// Marks what a trap from `lid` points at.
    pub(crate) fn note_trap(&mut self, lid: u16, notice: &Notice) {
        let Some(port) = self.subnet.port_by_lid(lid).filter(|_| notice.generic()) else {
            return;
        };
        match notice.number() {
            Notice::LINK_STATE if port.number == 0 => {
                self.note_node(port.node, |notes| notes.stale = true);
                self.retrace_trap(port.node);
            }
            Notice::LOCAL_CHANGE => {
                self.doubt_end_port(port);
                self.managers_stale = true;
            }
            // Showing the key stops the lease that the violation has started.
            Notice::BAD_M_KEY => self.doubt(port),
            _ => {}
        }
    }

    pub(crate) fn set_partitions(&mut self, partitions: Arc<Partitions>) {
        self.subnet.partitions = partitions;
        self.changed = true;
        for (_, notes) in self.ports.iter_mut() {
            notes.has_pkeys = false;
        }
    }

    /// Marks the PortInfo of a port to be read again.
    pub(crate) fn doubt(&mut self, port: PortId) {
        if port == self.subnet.local || self.subnet.is_present(port) {
            self.note(port, |notes| notes.stale = true);
        }
    }

    /// When the next survey has something to read: 0 for at once.
    pub(crate) fn next_survey(&self) -> Option<Millis> {
        let due = |(_, notes): &(_, PortNotes)| match notes.stale {
            true => Some(0),
            false => Some(notes.excluded?.until),
        };
        self.ports.iter().filter_map(due).min()
    }

    pub(crate) fn census(&self) -> Census {
        let mut census = Census::default();
        for (_, node) in self.subnet.nodes() {
            census.switches += u64::from(node.is_switch());
            census.hosts += u64::from(!node.is_switch());
        }
        census.links = self.subnet.fabric.links().count() as u64;
        for excluded in self.ports.iter().filter_map(|(_, notes)| notes.excluded) {
            match excluded.reason {
                Reason::Duplicate => census.duplicates += 1,
                Reason::Damped => census.damped += 1,
                Reason::Unresponsive => census.unresponsive += 1,
            }
        }
        census
    }

    /// Adds a node that has not been seen before, unless that passes a limit.
    fn add_node(&mut self, info: NodeInfo) -> Outcome<NodeId> {
        let switches = self.switch_count + usize::from(info.is_switch());
        let ports = self.ports.len() + usize::from(info.port_count()) + 1;
        for (count, limit, what) in [
            (self.nodes.len() + 1, self.wire.settings.max_nodes, "nodes"),
            (switches, MAX_SWITCHES, "switches"),
            (ports, MAX_PORTS, "ports"),
        ] {
            if count > limit {
                return Err(self.unless_outdated(Failure::TooLarge(limit, what)));
            }
        }
        // With the room reserved, the notes cannot fall out of step with the subnet.
        self.nodes.reserve(1, GFP_KERNEL)?;
        self.ports.reserve(ports - self.ports.len(), GFP_KERNEL)?;
        let node = self.subnet.add_node(info)?;
        self.switch_count = switches;
        self.add_notes(node, &info).map(|()| node)
    }

    fn add_notes(&mut self, node: NodeId, info: &NodeInfo) -> Outcome {
        for number in 0..=info.port_count() {
            let notes = (node.port(number), PortNotes::default());
            self.ports.push(notes, GFP_KERNEL)?;
        }
        Ok(self.nodes.push(NodeNotes::default(), GFP_KERNEL)?)
    }

    /// `failure`, unless a new model might avoid it by forgetting the nodes that have gone.
    fn unless_outdated(&self, failure: Failure) -> Failure {
        match self.subnet.nodes().count() < self.nodes.len() {
            true => Failure::Outdated,
            false => failure,
        }
    }

    /// Lets others have the CPU, and fails if the manager is to stop.
    fn pause(&self) -> Outcome {
        might_sleep();
        self.wire.inbox.check()
    }

    fn doubt_end_port(&mut self, port: PortId) {
        self.note(port, |notes| {
            (notes.stale, notes.undescribed) = (true, true)
        });
    }

    fn notes(&self, port: PortId) -> PortNotes {
        let place = self.subnet.port_index(port);
        let entry = place.and_then(|place| self.ports.get(place));
        entry.map_or_else(PortNotes::default, |entry| entry.1)
    }

    fn note(&mut self, port: PortId, change: impl FnOnce(&mut PortNotes)) {
        let place = self.subnet.port_index(port);
        if let Some((_, notes)) = place.and_then(|place| self.ports.get_mut(place)) {
            change(notes);
        }
    }

    fn node_notes(&self, node: NodeId) -> Option<&NodeNotes> {
        self.nodes.get(node.index())
    }

    fn note_node(&mut self, node: NodeId, change: impl FnOnce(&mut NodeNotes)) {
        self.nodes.get_mut(node.index()).map(change);
    }

    /// The ports whose notes are `wanted`, shuffled so that those of one node are far apart:
    /// SMPs have no flow control, and a switch drops those that it has no room for.
    fn ports_where(&self, wanted: impl Fn(PortId, &PortNotes) -> bool) -> Result<KVVec<PortId>> {
        let ports = self.ports.iter().filter(|(id, notes)| wanted(*id, notes));
        let ports = collect(ports.map(|entry| entry.0))?;
        let stride = ports.len().isqrt().max(1);
        let mut spread = KVVec::with_capacity(ports.len(), GFP_KERNEL)?;
        for first in 0..stride {
            for &port in ports.iter().skip(first).step_by(stride) {
                spread.push(port, GFP_KERNEL)?;
            }
        }
        Ok(spread)
    }

    /// Port 0 of each switch that is present.
    fn switches(&self) -> impl Iterator<Item = PortId> + Clone + '_ {
        let switches = self.subnet.nodes().filter(|(_, node)| node.is_switch());
        switches.map(|(id, _)| id.port(0))
    }

    fn is_switch(&self, port: PortId) -> bool {
        self.subnet.fabric.is_switch(port.node)
    }

    /// The port whose agent answers for `port`.
    fn end_port(&self, port: PortId) -> PortId {
        match self.is_switch(port) {
            true => port.node.port(0),
            false => port,
        }
    }

    fn peer(&self, port: PortId) -> Option<PortId> {
        self.subnet.fabric.peer(port)
    }
}
