// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How users name nodes and ports, and how reports do.

use std::fmt;

use anyhow::{bail, ensure, Context, Result};
use fabric_files::{End, Node, Topology};
use serde::Serialize;

/// The help text of each command that takes a name.
pub const HELP: &str = "A node is its name in FILE, its description, its host name, a GUID (0x...) or a LID. Add :N for its port N.";

/// A port, or with port 0 a whole node, as reports show it.
#[derive(Serialize)]
pub struct Name {
    node: String,
    description: String,
    guid: String,
    port: u8,
    lid: Option<u16>,
}

impl Name {
    pub fn new(topology: &Topology, end: End) -> Self {
        let node = &topology.nodes[end.node];
        Self {
            node: node.name.clone(),
            description: node.description.clone(),
            guid: format!("{:#018x}", node.guid),
            port: end.port,
            lid: topology
                .port(topology.addressed(end))
                .lids
                .map(|lids| lids.base()),
        }
    }

    pub fn of_node(topology: &Topology, node: usize) -> Self {
        Self::new(topology, End { node, port: 0 })
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.node.escape_debug())?;
        if self.port != 0 {
            write!(f, ":{}", self.port)?;
        }
        if self.description != self.node {
            write!(f, " {:?}", self.description)?;
        }
        Ok(())
    }
}

/// One direction of a cable.
#[derive(Serialize)]
pub struct Link {
    from: Name,
    to: Name,
}

impl Link {
    /// The link that leaves by `from`, if it has one.
    pub fn new(topology: &Topology, from: End) -> Option<Self> {
        Some(Self {
            from: Name::new(topology, from),
            to: Name::new(topology, topology.port(from).peer?),
        })
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} -> {}", self.from, self.to)
    }
}

/// The name in the description of a managed switch with one chip, `MF0;name:model/U1`.
pub fn switch_name(node: &Node) -> Option<&str> {
    let (name, model) = node.description.strip_prefix("MF0;")?.split_once(':')?;
    model.ends_with("/U1").then_some(name)
}

/// What a user named: a node, and perhaps one of its ports or LIDs.
pub struct Choice {
    pub node: usize,
    pub port: Option<u8>,
    pub lid: Option<u16>,
}

impl Choice {
    pub fn find(topology: &Topology, text: &str) -> Result<Self> {
        if let Some(choice) = Self::find_node(topology, text)? {
            return Ok(choice);
        }
        let split = text
            .rsplit_once(':')
            .and_then(|(node, port)| Some((node, port.parse::<u8>().ok()?)));
        let (name, port) = split.unwrap_or((text, 0));
        let choice = Self::find_node(topology, name)?
            .with_context(|| format!("no node is called {name:?}"))?;
        let node = &topology.nodes[choice.node];
        ensure!(
            (1..=node.port_count()).contains(&port),
            "{node} has no port {port}"
        );
        Ok(Self {
            node: choice.node,
            port: Some(port),
            lid: None,
        })
    }

    fn find_node(topology: &Topology, text: &str) -> Result<Option<Self>> {
        let guid = text
            .strip_prefix("0x")
            .and_then(|digits| u64::from_str_radix(digits, 16).ok());
        let lid = text.parse().ok();
        let at = |end: End, lid| Self {
            node: end.node,
            port: Some(end.port).filter(|&port| port != 0),
            lid,
        };
        let owns = |lid, end| {
            topology
                .port(end)
                .lids
                .is_some_and(|lids| lids.range().contains(&lid))
        };
        let by_address = topology.end_ports().find_map(|end| {
            let by_lid = lid.filter(|&lid| owns(lid, end));
            (by_lid.is_some() || guid == Some(topology.port(end).guid)).then(|| at(end, by_lid))
        });

        let tests: [&dyn Fn(&Node) -> bool; 3] = [
            &|node| node.name == text || (by_address.is_none() && Some(node.guid) == guid),
            &|node| node.description == text,
            &|node| {
                by_address.is_none()
                    && switch_name(node).or(node.description.split(' ').next()) == Some(text)
            },
        ];
        for test in tests {
            let mut found = topology
                .nodes
                .iter()
                .enumerate()
                .filter(|(_, node)| test(node));
            match (found.next(), found.next()) {
                (Some((node, _)), None) => {
                    return Ok(Some(Self {
                        node,
                        port: None,
                        lid: None,
                    }))
                }
                (Some((_, first)), Some((_, second))) => {
                    bail!("{text:?} could be {first} or {second}")
                }
                _ => {}
            }
        }
        Ok(by_address)
    }

    /// The port that sends or receives: a switch itself, or else the named or the first cabled port.
    pub fn end_port(&self, topology: &Topology) -> Result<End> {
        let node = &topology.nodes[self.node];
        let cabled = node
            .cables()
            .map(|(port, _)| port)
            .find(|&port| self.port.is_none_or(|named| named == port));
        let port = node.is_switch().then_some(0).or(cabled);
        let named = End {
            node: self.node,
            port: self.port.unwrap_or(0),
        };
        Ok(End {
            port: port.with_context(|| format!("{} has no cable", topology.describe(named)))?,
            ..named
        })
    }
}
