// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Watches multicast tables for loops, which may last only from one write to the next.

use super::{forwarding::MAX_HOPS, End, Fabric, NodeId};
use crate::agent::{multicast_block, PortState};
use crate::mad::{attribute, method, Mad};
use crate::packet::Lid;
use std::collections::HashSet;

impl Fabric {
    /// Whether `request` wrote a block of multicast LIDs, one of which now circles from `node`.
    pub(super) fn leaves_multicast_loop(&self, node: NodeId, request: &Mad) -> bool {
        request.is_smp()
            && (request.method(), request.attribute()) == (method::SET, attribute::MULTICAST_TABLE)
            && multicast_block(request.modifier()).any(|lid| self.circles(node, lid))
    }

    fn circles(&self, node: NodeId, lid: Lid) -> bool {
        let mut arrivals: HashSet<_> = self.copies(End { node, port: 0 }, lid).collect();
        for _ in 0..MAX_HOPS {
            if arrivals.is_empty() {
                return false;
            }
            arrivals = arrivals
                .into_iter()
                .flat_map(|input| self.copies(input, lid))
                .collect();
        }
        true
    }

    /// Where the copies of a packet that enters a node at `input` arrive next.
    fn copies(&self, input: End, lid: Lid) -> impl Iterator<Item = End> + '_ {
        self.multicast_ports(input, lid)
            .map(move |port| End { port, ..input })
            .filter(|&output| self.port(output).state() == PortState::Active)
            .filter_map(|output| self.peer(output))
    }

    /// The ports by which a node sends on a packet that enters it at `input`.
    pub(super) fn multicast_ports(&self, input: End, lid: Lid) -> impl Iterator<Item = u8> + '_ {
        let agent = self.agent(input.node);
        agent.switch.iter().flat_map(move |switch| {
            (1..=agent.port_count())
                .filter(move |&port| port != input.port && switch.replicates_to(lid, port))
        })
    }
}
