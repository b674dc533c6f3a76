// SPDX-License-Identifier: GPL-2.0

//! Finds what is at the far end of each new link, and whether it is who it claims to be.
//!
//! A link is looked through from one end only. A node that turns up where the model has no place
//! for it has either been moved or shares a GUID with another. A second look, after the place has
//! been read again, tells which. The port that was found first stays.

use rdma::platform::Layout;
use routing::{Guid, NodeId, PortId};

use super::{exchange::Target::Neighbour, Reason, Sweeper};
use crate::{
    attributes::{Attribute, NodeInfo},
    failure::{Failure, Outcome},
};

impl Sweeper<'_> {
    /// Looks through each unexplored port, and says whether there were any.
    pub(super) fn explore(&mut self) -> Outcome<bool> {
        let ports = self.ports_where(|_, notes| notes.unexplored)?;
        self.exchange(
            (Neighbour, Attribute::NodeInfo),
            &ports,
            |this, port| this.notes(port).unexplored.then_some((0, None)),
            |this, port, answer| {
                let info = answer.ok().map(|data| data.cast::<NodeInfo>());
                match info.filter(NodeInfo::is_valid) {
                    Some(info) => this.meet(port, info)?,
                    None => this.miss(port),
                }
                Ok(())
            },
        )?;
        Ok(!ports.is_empty())
    }

    /// Nothing usable has answered from behind `near`.
    fn miss(&mut self, near: PortId) {
        if self.peer(near).is_some() || self.look_again(near) {
            return;
        }
        if self.exclude(near, Reason::Unresponsive) {
            let name = self.subnet.name(near);
            self.wire
                .log
                .warn(format_args!("nothing answers behind {name}"));
        }
    }

    /// Arranges a second look through `near`, unless it has had one.
    fn look_again(&mut self, near: PortId) -> bool {
        let notes = self.notes(near);
        if notes.suspect || notes.excluded.is_some() {
            return false;
        }
        self.note(near, |notes| (notes.suspect, notes.stale) = (true, true));
        true
    }

    /// The node that `info` describes has answered from behind `near`.
    fn meet(&mut self, near: PortId, info: NodeInfo) -> Outcome {
        let fabric = &self.subnet.fabric;
        let node = fabric.find_node(Guid(info.node_guid()));
        let far = node.map(|node| node.port(info.local_port()));
        if let Some(peer) = self.peer(near) {
            // The link was found from its other end in the meantime, unless that was a twin's.
            if Some(peer) != far {
                self.contest(near.node);
            }
            return Ok(());
        }
        let end = node.map(|node| node.port(info.end_port()));
        let port_guid = Guid(info.port_guid());
        if let Some(owner) = fabric
            .find_port(port_guid)
            .filter(|&owner| Some(owner) != end)
        {
            return self.clash(near, port_guid, owner);
        }
        let (Some(far), Some(end)) = (far, end) else {
            let node = self.add_node(info)?;
            return self.link(near, node.port(info.local_port()), info);
        };
        let is_alike = self
            .subnet
            .node(far.node)
            .is_some_and(|known| known.info.is_like(&info));
        if !is_alike || self.subnet.guid(end).is_some_and(|guid| guid != port_guid) {
            return self.clash(near, Guid(info.node_guid()), far);
        }
        let notes = self.notes(far);
        if notes
            .excluded
            .is_some_and(|excluded| excluded.reason == Reason::Damped)
        {
            self.exclude(near, Reason::Damped);
            return Ok(());
        }
        let is_contested = self
            .node_notes(far.node)
            .is_some_and(|notes| notes.contested);
        if is_contested && far != near && (notes.stale || notes.unexplored) {
            return Ok(());
        }
        let is_down = !notes.stale && self.subnet.port_info(far).is_some_and(|info| !info.is_up());
        if is_contested
            || is_down
            || far == near
            || self.peer(far).is_some()
            || far == self.subnet.local
        {
            return self.clash(near, Guid(info.node_guid()), far);
        }
        self.link(near, far, info)
    }

    /// What is behind `near` has `guid`, and the model has that at `known`.
    fn clash(&mut self, near: PortId, guid: Guid, known: PortId) -> Outcome {
        if !self
            .subnet
            .node(known.node)
            .is_some_and(|node| node.present)
        {
            return Err(Failure::Outdated);
        }
        let place = self.peer(known);
        if self.look_again(near) {
            let is_switch = self.is_switch(known);
            self.note(known, |notes| notes.stale |= is_switch);
            place.into_iter().for_each(|place| self.doubt(place));
            return Ok(());
        }
        if self.exclude(near, Reason::Duplicate) {
            let via = self.node_notes(known.node).and_then(|notes| notes.via);
            let kept = self.subnet.name(via.or(place).unwrap_or(known));
            let refused = self.subnet.name(near);
            self.wire.log.warn(format_args!(
                "duplicate GUID {guid} behind {kept} and {refused}; leaving out the second"
            ));
        }
        self.contest(known.node);
        Ok(())
    }

    /// Another switch has the GUID of `node`, so links that were found from their other ends may
    /// be the twin's. All are explored again from this one, but for that which leads to it.
    fn contest(&mut self, node: NodeId) {
        let Some(notes) = self.node_notes(node).filter(|notes| !notes.contested) else {
            return;
        };
        let Some(via) = notes.via else { return };
        self.note_node(node, |notes| notes.contested = true);
        for port in (1..=self.subnet.port_count(node)).map(|number| node.port(number)) {
            if self.peer(port) != Some(via) {
                self.unlink(port);
            }
        }
    }

    fn link(&mut self, near: PortId, far: PortId, info: NodeInfo) -> Outcome {
        let end = self.end_port(far);
        let is_new = !self.subnet.is_present(far);
        self.subnet
            .fabric
            .set_port_guid(end, Guid(info.port_guid()))?;
        self.subnet.fabric.link(near, far)?;
        self.subnet.set_present(far.node, true);
        (self.routes_stale, self.changed) = (true, true);
        for port in [near, far] {
            self.subnet.change_port(port, |record| record.pkeys = None);
            self.note(port, |notes| {
                (notes.unexplored, notes.suspect, notes.excluded) = (false, false, None);
                (notes.has_pkeys, notes.configured) = (false, false);
            });
        }
        if is_new {
            self.doubt_end_port(end);
        }
        if is_new && info.is_switch() {
            self.set_route(far.node, near);
            self.note_node(far.node, |notes| notes.stale = true);
            (1..=info.port_count()).for_each(|number| self.doubt(far.node.port(number)));
        }
        Ok(())
    }
}
