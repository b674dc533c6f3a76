// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Cables: training, faults, and the traps that follow.

use super::{End, Fabric, News, NodeId};
use crate::agent::PortState;
use crate::packet::Packet;
use anyhow::{ensure, Context, Result};
use std::time::Duration;

/// A switch repeats a trap at this interval until it is repressed.
const TRAP_INTERVAL: Duration = Duration::from_secs(1);

/// One end's view of a cable. Both ends agree on its faults.
#[derive(Clone, Copy)]
pub(super) struct Cable {
    pub peer: End,
    /// The chance that a packet is lost.
    pub loss: f64,
    cut: bool,
    /// How many more times it will be cut or restored, and at what interval.
    flaps: (u32, Duration),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Chore {
    Retrain(End),
    Flap(End),
    Trap(NodeId),
}

impl Fabric {
    pub(super) fn connect(&mut self, a: End, b: End) {
        for (end, peer) in [(a, b), (b, a)] {
            let cable = Cable {
                peer,
                loss: 0.0,
                cut: false,
                flaps: (0, Duration::ZERO),
            };
            self.nodes[end.node.0].cables[usize::from(end.port)] = Some(cable);
        }
        self.train(a);
    }

    pub(super) fn cable(&self, end: End) -> Option<&Cable> {
        self.nodes[end.node.0]
            .cables
            .get(usize::from(end.port))?
            .as_ref()
    }

    pub fn peer(&self, end: End) -> Option<End> {
        self.cable(end).map(|cable| cable.peer)
    }

    pub(crate) fn set_port_open(&mut self, node: NodeId, port: u8, open: bool) {
        self.agent_mut(node).port_mut(port).open = open;
        self.train(End { node, port });
    }

    /// Brings the link at `end` up or down, as its ports and cable now allow.
    fn train(&mut self, end: End) {
        if let Some(cable) = self.cable(end) {
            let speeds = self.port(end).offered_speeds() & self.port(cable.peer).offered_speeds();
            self.set_link(end, (speeds != 0 && !cable.cut).then_some(speeds));
        }
    }

    fn set_link(&mut self, end: End, speeds: Option<u8>) {
        let is_up = self.port(end).state() != PortState::Down;
        let Some(peer) = self.peer(end).filter(|_| is_up != speeds.is_some()) else {
            return;
        };
        self.census.period.last_link_change = Some(self.now);
        for end in [end, peer] {
            self.port_mut(end).set_link(speeds);
            self.tell(end, News::State(self.port(end).state()));
            self.agent_mut(end.node).note_link_change();
            if self.agent(end.node).link_trap().is_some() {
                self.chores.set(Chore::Trap(end.node), self.now);
            }
        }
    }

    /// Restarts a switch or a stand-in host, which keeps only its GUIDs.
    pub fn power_cycle(&mut self, node: NodeId) -> Result<()> {
        ensure!(
            !self.is_adapter(node),
            "{:?} is an adapter, which belongs to its driver; choose another node",
            self.name(node)
        );
        self.reset_node(node);
        (1..=self.agent(node).port_count()).for_each(|port| self.set_port_open(node, port, true));
        Ok(())
    }

    /// Ends every fault, and restarts all nodes but the adapters.
    pub fn power_cycle_all(&mut self) -> Result<()> {
        self.smp_loss = 0.0;
        for end in self.cabled_ends().collect::<Vec<_>>() {
            self.restore(end)?;
        }
        for node in self.nodes() {
            if !self.is_adapter(node) {
                self.power_cycle(node)?;
            }
        }
        Ok(())
    }

    /// Lowers MTUCap and VLCap at one end of a cable, and trains its link again.
    pub fn limit(&mut self, end: End, mtu_cap: u8, vl_cap: u8) -> Result<()> {
        self.cut(end)?;
        self.port_mut(end).set_limits(mtu_cap, vl_cap);
        self.restore(end)
    }

    fn alter_cable(&mut self, end: End, alter: impl Fn(&mut Cable)) -> Result<()> {
        let peer = self.peer(end).with_context(|| {
            format!(
                "port {} of {:?} has no cable",
                end.port,
                self.name(end.node)
            )
        })?;
        for end in [end, peer] {
            self.nodes[end.node.0].cables[usize::from(end.port)]
                .iter_mut()
                .for_each(&alter);
        }
        self.train(end);
        Ok(())
    }

    pub fn cut(&mut self, end: End) -> Result<()> {
        self.alter_cable(end, |cable| (cable.cut, cable.flaps.0) = (true, 0))
    }

    /// Ends every fault of a cable.
    pub fn restore(&mut self, end: End) -> Result<()> {
        self.alter_cable(end, |cable| {
            (cable.cut, cable.flaps.0, cable.loss) = (false, 0, 0.0)
        })
    }

    /// Cuts and restores a cable `count` times, with `interval` after each cut or restoration.
    pub fn flap(&mut self, end: End, count: u16, interval: Duration) -> Result<()> {
        self.alter_cable(end, |cable| cable.flaps = (2 * u32::from(count), interval))?;
        self.flap_once(end);
        Ok(())
    }

    fn flap_once(&mut self, end: End) {
        if let Some((left @ 1.., interval)) = self.cable(end).map(|cable| cable.flaps) {
            self.alter_cable(end, |cable| {
                (cable.cut, cable.flaps.0) = (left % 2 == 0, left - 1)
            })
            .expect("the cable was just seen");
            self.chores.set(Chore::Flap(end), self.now + interval);
        }
    }

    pub fn set_loss(&mut self, end: End, chance: f64) -> Result<()> {
        self.alter_cable(end, |cable| cable.loss = chance)
    }

    pub fn set_smp_loss(&mut self, chance: f64) {
        self.smp_loss = chance;
    }

    /// Restarts the sequence that decides which packets are lost.
    pub fn seed(&mut self, seed: u64) {
        self.random.seed(seed);
    }

    pub(super) fn happens(&mut self, chance: f64) -> bool {
        chance > 0.0 && self.random.f64() < chance
    }

    pub(crate) fn next_chore(&self) -> Option<Duration> {
        self.chores.next_deadline()
    }

    /// Does one chore, if any is due.
    pub(crate) fn do_chore(&mut self) -> bool {
        match self.chores.pop_due(self.now) {
            Some(Chore::Retrain(end)) => {
                self.set_link(end, None);
                self.train(end);
            }
            Some(Chore::Flap(end)) => self.flap_once(end),
            Some(Chore::Trap(node)) => {
                if let Some(trap) = self.agent(node).link_trap() {
                    let port = self.agent(node).port(0);
                    self.send(node, 0, Packet::smp(port.lid(), port.sm_lid(), &trap));
                    self.chores.set(Chore::Trap(node), self.now + TRAP_INTERVAL);
                }
            }
            None => return false,
        }
        true
    }
}
