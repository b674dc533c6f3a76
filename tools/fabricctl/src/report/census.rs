// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The size of a fabric, and its parts if it is split.

use std::{cmp::Reverse, collections::BTreeMap, fmt};

use fabric_files::{End, Topology};
use routing::{Heap, Report};
use serde::Serialize;

use super::{list, Count};
use crate::{names::Name, subnet::Subnet};

/// Nodes with no cable count only as `uncabled`.
#[derive(Serialize)]
pub struct Census {
    pub switches: u64,
    /// Cabled ports of adapters and routers.
    pub hosts: u64,
    pub links: u64,
    pub parts: u64,
    /// Empty unless the fabric is split.
    largest_parts: Vec<Part>,
    uncabled: u64,
    first_uncabled: Vec<Name>,
}

#[derive(Serialize)]
struct Part {
    switches: u64,
    hosts: u64,
    first: Name,
}

impl Census {
    pub fn new(subnet: &Subnet, report: &Report<Heap>, top: usize) -> Self {
        let topology = &subnet.topology;
        let cabled = |node: usize| topology.nodes[node].is_cabled();
        let mut parts = BTreeMap::new();
        for end in topology.end_ports().filter(|end| cabled(end.node)) {
            let attachment = topology.port(end).peer.unwrap_or(end);
            // Two hosts back to back are known by the lesser of their ports.
            let key = report
                .part(subnet.node(attachment.node))
                .ok_or(end.min(attachment));
            let part = parts.entry(key).or_insert_with(|| Part::new(topology, end));
            *if end.port == 0 {
                &mut part.switches
            } else {
                &mut part.hosts
            } += 1;
        }
        let mut parts: Vec<_> = parts.into_values().collect();
        parts.sort_by_key(|part| Reverse((part.hosts, part.switches)));
        let uncabled: Vec<_> = (0..topology.nodes.len())
            .filter(|&node| !cabled(node))
            .collect();
        Self {
            switches: parts.iter().map(|part| part.switches).sum(),
            hosts: parts.iter().map(|part| part.hosts).sum(),
            links: topology.links().count() as u64,
            parts: parts.len() as u64,
            largest_parts: if parts.len() > 1 {
                parts.into_iter().take(top).collect()
            } else {
                Vec::new()
            },
            uncabled: uncabled.len() as u64,
            first_uncabled: uncabled
                .into_iter()
                .take(top)
                .map(|node| Name::of_node(topology, node))
                .collect(),
        }
    }
}

impl Part {
    fn new(topology: &Topology, first: End) -> Self {
        Self {
            switches: 0,
            hosts: 0,
            first: Name::new(topology, first),
        }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} and {}, with {}",
            Count(self.switches, "switch"),
            Count(self.hosts, "host"),
            self.first
        )
    }
}

impl fmt::Display for Census {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "Fabric: {}, {}, {}",
            Count(self.switches, "switch"),
            Count(self.hosts, "host"),
            Count(self.links, "link")
        )?;
        if self.parts > 1 {
            writeln!(
                f,
                "Split: {} parts that cannot reach each other, each routed by itself",
                self.parts
            )?;
            list(f, &self.largest_parts, self.parts)?;
        }
        if self.uncabled > 0 {
            writeln!(
                f,
                "Isolated: {} with no cable",
                Count(self.uncabled, "node")
            )?;
            list(f, &self.first_uncabled, self.uncabled)?;
        }
        Ok(())
    }
}
