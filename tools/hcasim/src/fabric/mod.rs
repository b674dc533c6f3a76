// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The InfiniBand subnet: nodes, the cables between them, and the packets in flight.

mod census;
mod directed;
mod forwarding;
mod layout;
mod links;
mod multicast;
mod placement;
mod queries;
mod survey;
#[cfg(test)]
mod tests;

pub use census::Census;

use crate::agent::{Agent, Change, Origin, PortState};
use crate::mad::Mad;
use crate::packet::{Lid, Packet};
use crate::timers::Timers;
use links::{Cable, Chore};
use std::collections::VecDeque;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NodeId(usize);

/// One port of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct End {
    pub node: NodeId,
    pub port: u8,
}

struct Node {
    agent: Agent,
    /// What a topology file calls it.
    name: String,
    /// The adapter whose model takes what arrives. Other nodes answer for themselves.
    adapter: Option<usize>,
    /// By port number.
    cables: Vec<Option<Cable>>,
}

/// Something that an adapter's model must hear of.
#[expect(clippy::large_enum_variant, reason = "nearly all news is packets")]
pub enum News {
    Packet(Packet),
    State(PortState),
}

enum Event {
    /// A packet comes off a cable, after crossing `hops` switches.
    Arrival {
        packet: Packet,
        hops: u8,
    },
    News(News),
}

pub struct Fabric {
    nodes: Vec<Node>,
    /// The node of each adapter that has one.
    adapters: Vec<Option<NodeId>>,
    events: VecDeque<(End, Event)>,
    chores: Timers<Chore>,
    pub(crate) now: Duration,
    random: fastrand::Rng,
    /// The chance that an SMP is lost on its way into or out of an adapter.
    smp_loss: f64,
    storm: queries::Storm,
    pub census: Census,
    /// When capturing, the packets sent since this was last drained.
    pub(crate) tapped: Option<Vec<Vec<u8>>>,
}

impl Fabric {
    fn new(adapters: usize) -> Self {
        Self {
            nodes: Vec::new(),
            adapters: vec![None; adapters],
            events: VecDeque::new(),
            chores: Timers::default(),
            now: Duration::ZERO,
            random: fastrand::Rng::with_seed(0),
            smp_loss: 0.0,
            storm: queries::Storm::default(),
            census: Census::new(adapters),
            tapped: None,
        }
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        (0..self.nodes.len()).map(NodeId)
    }

    pub fn adapter_node(&self, adapter: usize) -> Option<NodeId> {
        *self.adapters.get(adapter)?
    }

    pub fn name(&self, node: NodeId) -> &str {
        &self.nodes[node.0].name
    }

    pub fn agent(&self, node: NodeId) -> &Agent {
        &self.nodes[node.0].agent
    }

    pub fn agent_mut(&mut self, node: NodeId) -> &mut Agent {
        &mut self.nodes[node.0].agent
    }

    fn port(&self, end: End) -> &crate::agent::Port {
        self.agent(end.node).port(end.port)
    }

    fn port_mut(&mut self, end: End) -> &mut crate::agent::Port {
        self.agent_mut(end.node).port_mut(end.port)
    }

    fn is_adapter(&self, node: NodeId) -> bool {
        self.nodes[node.0].adapter.is_some()
    }

    fn tell(&mut self, end: End, news: News) {
        if self.is_adapter(end.node) {
            self.events.push_back((end, Event::News(news)));
        }
    }

    pub(crate) fn reset_node(&mut self, node: NodeId) {
        for port in 1..=self.agent(node).port_count() {
            self.set_port_open(node, port, false);
        }
        self.events.retain(|(end, _)| end.node != node);
        self.agent_mut(node).reset();
    }

    pub(crate) fn set_capability_mask(&mut self, node: NodeId, port: u8, mask: u32) {
        let end = End { node, port };
        let old = self.port(end).capability_mask();
        self.port_mut(end).set_capability_mask(mask);
        if self.port(end).capability_mask() != old {
            self.announce(end, false);
        }
    }

    pub(crate) fn set_description(&mut self, node: NodeId, description: [u8; 64]) {
        if std::mem::replace(&mut self.agent_mut(node).description, description) != description {
            (1..=self.agent(node).port_count())
                .for_each(|port| self.announce(End { node, port }, true));
        }
    }

    /// Gives an adapter the trap for a change in a port's capabilities, or in its description.
    fn announce(&mut self, end: End, described: bool) {
        if self.port(end).state() != PortState::Down {
            if let Some(trap) = self
                .agent_mut(end.node)
                .capability_trap(end.port, described)
            {
                self.tell(
                    end,
                    News::Packet(Packet::smp(Lid(0), self.port(end).lid(), &trap)),
                );
            }
        }
    }

    pub fn process_mad(
        &mut self,
        node: NodeId,
        port: u8,
        request: &Mad,
        origin: Origin,
    ) -> Option<Mad> {
        let agent = &mut self.nodes[node.0].agent;
        let lid = |agent: &Agent| {
            let own = agent.end_port(port);
            (own <= agent.port_count()).then(|| agent.port(own).lid())
        };
        let old_lid = lid(agent);
        let answer = agent.process(port, request, origin, self.now);
        self.census.period.lid_changes +=
            u64::from(old_lid != Some(Lid(0)) && old_lid != lid(agent));
        self.census.period.multicast_loops += u64::from(self.leaves_multicast_loop(node, request));
        while let Some(change) = self.agent_mut(node).changes.pop() {
            match change {
                Change::State(port) => {
                    self.census.period.last_activation = Some(self.now);
                    let end = End { node, port };
                    self.tell(end, News::State(self.port(end).state()));
                }
                Change::Retrain(port) => self
                    .chores
                    .set(Chore::Retrain(End { node, port }), self.now),
            }
        }
        answer
    }

    pub(crate) fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    /// Handles the oldest event, and returns it if it is news for a port of an adapter.
    pub(crate) fn step(&mut self) -> Option<(usize, u8, News)> {
        let (end, event) = self.events.pop_front()?;
        let news = match event {
            Event::Arrival { packet, hops } => News::Packet(self.arrive(end, packet, hops)?),
            Event::News(news) => news,
        };
        Some((self.nodes[end.node.0].adapter?, end.port, news))
    }
}
