// SPDX-License-Identifier: GPL-2.0

//! Directed routes, and which nodes they can still reach.

use kernel::prelude::*;
use routing::{NodeId, PortId};

use super::{exchange::Target, PortNotes, Sweeper};
use crate::{failure::Outcome, memory::collect, smp::Path};

/// Takes the next port from the first of `queues` that has one left.
fn take_first(queues: &[KVVec<PortId>; 2], heads: &mut [usize; 2]) -> Option<PortId> {
    queues
        .iter()
        .zip(heads)
        .find_map(|(queue, head)| queue.get(*head).copied().inspect(|_| *head += 1))
}

impl Sweeper<'_> {
    /// The route for an SMP about `port`, unless it passes a lost link or a silent node.
    pub(super) fn path(&self, port: PortId, target: Target) -> Option<Path> {
        let mut path = Path::LOCAL;
        if target == Target::Neighbour {
            path.prepend(port.number)?;
        }
        let mut end = self.end_port(port);
        while end != self.subnet.local {
            let exit = self.entrance(end).filter(|_| self.notes(end).rest == 0)?;
            path.prepend(exit.number)?;
            end = self.end_port(exit);
        }
        Some(path)
    }

    /// The port from which an SMP makes its last hop to an end port.
    fn entrance(&self, end: PortId) -> Option<PortId> {
        match end.number {
            0 => (self.node_notes(end.node)?.via).filter(|&via| self.peer(via).is_some()),
            _ => self.peer(end),
        }
    }

    /// An agent has not answered. It, or a link on the way, may have gone: the ports that would
    /// show that are read before it is asked again, by another way if there is one.
    pub(super) fn note_silence(&mut self, port: PortId) {
        let mut end = self.end_port(port);
        if self.notes(end).rest > 0 {
            return;
        }
        self.strike(end);
        self.paths_stale = true;
        if end.number == 0 {
            for number in 1..=self.subnet.port_count(end.node) {
                if let Some(peer) = self.peer(end.node.port(number)) {
                    let is_switch = self.is_switch(peer);
                    self.note(peer, |notes| notes.stale |= is_switch);
                }
            }
        }
        for _ in 0..Path::MAX_HOPS {
            let Some(exit) = self.entrance(end).filter(|_| end != self.subnet.local) else {
                break;
            };
            self.doubt(exit);
            self.note(exit, |notes| notes.shaky = true);
            end = self.end_port(exit);
        }
    }

    /// Counts a failure against an end port, once a round, and leaves it alone for the next round.
    pub(super) fn strike(&mut self, end: PortId) {
        self.note(end, |notes| {
            notes.strikes = notes.strikes.saturating_add(u8::from(notes.rest == 0));
            notes.rest = 2;
        });
        self.doubt(end);
    }

    /// Reaches `switch` backwards along the route that its trap took. That route is known to work,
    /// while the usual one may cross the very link that the trap is about.
    pub(super) fn retrace_trap(&mut self, switch: NodeId) -> Option<()> {
        let routing = self.subnet.routing.clone().filter(|_| !self.routes_stale)?;
        let (local, lid) = (self.subnet.local, self.subnet.lid(self.subnet.local)?);
        let mut hops = [None; Path::MAX_HOPS];
        let mut node = switch;
        for hop in &mut hops {
            let via = self.peer(node.port(routing.tables().get(node, lid)?))?;
            *hop = Some((node, via));
            node = via.node;
            if via == local {
                for (node, via) in hops.into_iter().flatten() {
                    self.note_node(node, |notes| notes.via = Some(via));
                }
                self.paths_stale = true;
                return Some(());
            }
        }
        None
    }

    /// Finds a short route to each switch, over a shaky link only if there is no other way, and
    /// drops the nodes that none leads to.
    pub(super) fn find_paths(&mut self) -> Outcome {
        if !self.paths_stale {
            return Ok(());
        }
        let local = self.subnet.local;
        let mut reached = KVVec::from_elem(false, self.nodes.len(), GFP_KERNEL)?;
        // The ports to go out of: the sound ones, and the shaky ones.
        let mut queues = [collect([local])?, KVVec::new()];
        let mut heads = [0; 2];
        while let Some(exit) = take_first(&queues, &mut heads) {
            let Some(far) = self.peer(exit) else { continue };
            let Some(seen @ false) = reached.get_mut(far.node.index()) else {
                continue;
            };
            *seen = true;
            if !self.is_switch(far) || self.set_route(far.node, exit) >= Path::MAX_HOPS {
                continue;
            }
            for exit in (1..=self.subnet.port_count(far.node)).map(|number| far.node.port(number)) {
                let [sound, shaky] = &mut queues;
                let queue = if self.notes(exit).shaky { shaky } else { sound };
                queue.push(exit, GFP_KERNEL)?;
            }
        }
        let present = self.subnet.nodes().map(|(id, _)| id);
        let is_lost = |id: &NodeId| *id != local.node && reached.get(id.index()) == Some(&false);
        for node in collect(present.filter(is_lost))? {
            self.drop_node(node);
        }
        self.paths_stale = false;
        Ok(())
    }

    /// Reaches `switch` from `via`, and returns the hops that it takes.
    pub(super) fn set_route(&mut self, switch: NodeId, via: PortId) -> usize {
        let depth = self.node_notes(via.node).map_or(0, |notes| notes.depth) + 1;
        self.note_node(switch, |notes| {
            (notes.via, notes.depth) = (Some(via), depth)
        });
        depth
    }

    /// Forgets all about a node that cannot be reached, but for its LIDs.
    fn drop_node(&mut self, node: NodeId) {
        for port in (0..=self.subnet.port_count(node)).map(|number| node.port(number)) {
            self.unlink(port);
            self.forget_port(port);
        }
        self.note_node(node, |notes| *notes = Default::default());
        self.subnet.set_present(node, false);
    }

    pub(super) fn forget_port(&mut self, port: PortId) {
        self.note(port, |notes| *notes = PortNotes::default());
        self.subnet
            .change_port(port, |record| *record = Default::default());
    }
}
