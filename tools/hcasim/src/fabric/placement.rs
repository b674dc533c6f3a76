// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Choosing the hosts of a topology whose places the adapters take.

use anyhow::{Context, Result};
use fabric_files::{NodeKind, Topology};
use std::cmp::Reverse;
use std::collections::VecDeque;

const UNREACHABLE: u32 = u32::MAX;

/// Lowers each node's distance to what it is from `start`, through switches alone.
fn spread(topology: &Topology, start: usize, distances: &mut [u32]) {
    distances[start] = 0;
    let mut queue = VecDeque::from([start]);
    while let Some(node) = queue.pop_front() {
        for (_, peer) in topology.nodes[node].cables() {
            if distances[node] + 1 < distances[peer.node] {
                distances[peer.node] = distances[node] + 1;
                queue.extend(topology.nodes[peer.node].is_switch().then_some(peer.node));
            }
        }
    }
}

/// A host for each adapter, given its number of ports. The first is the file's first that suits,
/// and each later one is as far as can be from all before it. Hosts cabled at port 1 come first.
pub fn far_apart(topology: &Topology, adapters: impl Iterator<Item = u8>) -> Result<Vec<usize>> {
    let mut distances = vec![UNREACHABLE; topology.nodes.len()];
    let mut places = Vec::new();
    for ports in adapters {
        let hosts = topology
            .nodes
            .iter()
            .enumerate()
            .filter(|(_, node)| node.kind == NodeKind::Adapter);
        let candidates = hosts.filter_map(|(index, node)| {
            let (first_cable, _) = node.cables().next()?;
            let fits = distances[index] != 0 && node.cables().all(|(port, _)| port <= ports);
            let distance = distances[index];
            fits.then_some((
                distance != UNREACHABLE,
                first_cable == 1,
                distance,
                Reverse(index),
            ))
        });
        let (.., Reverse(place)) = candidates.max().with_context(|| {
            format!(
                "the topology has only {} cabled hosts whose place an adapter can take",
                places.len()
            )
        })?;
        spread(topology, place, &mut distances);
        places.push(place);
    }
    Ok(places)
}
