// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Joins what each end of a cable says about it, and checks that the file agrees with itself.

use foldhash::HashMap;

use super::{End, Lids, Node, Rate, Topology};
use crate::{Error, Result};

/// What one line says about a cable.
pub(super) struct Claim<'a> {
    pub(super) line: usize,
    pub(super) near: End,
    pub(super) far_name: &'a str,
    pub(super) far_port: u8,
    pub(super) far_guid: Option<u64>,
    pub(super) far_lid: Option<u16>,
}

/// One of the two ports on a line, in the formats that have a line for each port.
pub(super) struct Side<'a> {
    /// The GUID that stands for the node, as written.
    pub(super) name: &'a str,
    pub(super) port: u8,
    pub(super) guid: u64,
    pub(super) lid: u16,
}

/// The nodes and claims read so far.
#[derive(Default)]
pub(super) struct Linker<'a> {
    pub(super) topology: Topology,
    pub(super) claims: Vec<Claim<'a>>,
    by_name: HashMap<&'a str, usize>,
    node_lines: Vec<usize>,
}

impl<'a> Linker<'a> {
    fn find(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    /// Adds a node that claims will call `name`, and returns its index.
    pub(super) fn add(&mut self, name: &'a str, node: Node, line: usize) -> Result<usize> {
        let index = self.topology.nodes.len();
        if index == usize::from(Lids::MAX) {
            return Err(Error::at(
                line,
                format!(
                    "more than {} nodes: a subnet has only that many LIDs",
                    Lids::MAX
                ),
            ));
        }
        if let Some(first) = self.by_name.insert(name, index) {
            let what = if self.topology.nodes[first].guid == node.guid {
                "GUID"
            } else {
                "name"
            };
            let first = self.node_lines[first];
            return Err(Error::at(
                line,
                format!("duplicate {what}: {node} is also described on line {first}"),
            ));
        }
        self.topology.nodes.push(node);
        self.node_lines.push(line);
        Ok(index)
    }

    /// Adds port `near` to its node, which earlier lines may have introduced.
    pub(super) fn merge(
        &mut self,
        node: Node,
        near: Side<'a>,
        far: Option<Side<'a>>,
        rate: Option<Rate>,
        line: usize,
    ) -> Result<()> {
        let known = self
            .find(near.name)
            .filter(|&index| self.topology.nodes[index].kind == node.kind);
        let index = known.map_or_else(|| self.add(near.name, node, line), Ok)?;
        self.topology.nodes[index].grow(near.port);
        let end = End {
            node: index,
            port: near.port,
        };
        let owner = self.topology.addressed(end);
        let lids = Lids::read(near.lid, 0, line)?;
        if known.is_some() && owner != end && self.topology.port(owner).lids != lids {
            let (node, first) = (&self.topology.nodes[index], self.node_lines[index]);
            return Err(Error::at(
                line,
                format!(
                    "{node} has LID {} here, but another on line {first}",
                    near.lid
                ),
            ));
        }
        let port = self.topology.port_mut(owner);
        (port.guid, port.lids) = (near.guid, lids);
        if let Some(far) = far {
            self.topology.port_mut(end).rate = rate;
            let (far_guid, far_lid) = (Some(far.guid), Some(far.lid));
            self.claims.push(Claim {
                line,
                near: end,
                far_name: far.name,
                far_port: far.port,
                far_guid,
                far_lid,
            });
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Topology> {
        for claim in &self.claims {
            let far = self.resolve(claim)?;
            if self
                .topology
                .port_mut(claim.near)
                .peer
                .replace(far)
                .is_some()
            {
                let (near, first) = (self.topology.describe(claim.near), self.line(claim.near));
                return Err(Error::at(
                    claim.line,
                    format!("{near} is also described on line {first}"),
                ));
            }
        }
        self.check_guids()?;
        self.claims
            .iter()
            .try_for_each(|claim| self.check_agreement(claim))?;
        self.topology.check_lids(|end| Some(self.line(end)))?;
        Ok(self.topology)
    }

    /// The line that first describes `end`, or else its node. Slow: for errors only.
    fn line(&self, end: End) -> usize {
        let claim = self.claims.iter().find(|claim| claim.near == end);
        claim.map_or(self.node_lines[end.node], |claim| claim.line)
    }

    #[cold]
    fn fault(&self, claim: &Claim<'_>, fault: String) -> Error {
        Error::at(
            claim.line,
            format!("{} leads to {fault}", self.topology.describe(claim.near)),
        )
    }

    fn resolve(&self, claim: &Claim<'_>) -> Result<End> {
        let (name, port) = (claim.far_name, claim.far_port);
        let Some(node) = self.find(name) else {
            return Err(self.fault(
                claim,
                format!("{name:?}, which is never described: is the file truncated?"),
            ));
        };
        let far = End { node, port };
        if !(1..=self.topology.nodes[node].port_count()).contains(&port) {
            let node = &self.topology.nodes[node];
            Err(self.fault(
                claim,
                format!(
                    "port {port} of {node}, which has ports 1 to {}",
                    node.port_count()
                ),
            ))
        } else if far == claim.near {
            Err(self.fault(claim, "itself".into()))
        } else {
            Ok(far)
        }
    }

    fn check_agreement(&self, claim: &Claim<'_>) -> Result<()> {
        let topology = &self.topology;
        let Some(far) = topology.port(claim.near).peer else {
            return Ok(());
        };
        let port = topology.port(far);
        let lid = topology
            .port(topology.addressed(far))
            .lids
            .map_or(0, Lids::base);
        let says = |end, what| format!(", but line {} {what}", self.line(end));
        let fault = match (port.peer, claim.far_guid, claim.far_lid) {
            (None, ..) => says(
                far,
                "lists no cable on that port: is the file truncated?".into(),
            ),
            (Some(back), ..) if back != claim.near => says(
                far,
                format!("cables that port to {}", topology.describe(back)),
            ),
            (_, Some(guid), _) if guid != port.guid => {
                format!(
                    " with GUID {guid:#018x}{}",
                    says(far, format!("gives it {:#018x}", port.guid))
                )
            }
            (_, _, Some(claimed)) if claimed != lid && claimed != 0 => {
                format!(
                    " with LID {claimed}{}",
                    says(topology.addressed(far), format!("gives it LID {lid}"))
                )
            }
            _ => return Ok(()),
        };
        Err(self.fault(claim, topology.describe(far) + &fault))
    }

    fn check_guids(&self) -> Result<()> {
        let topology = &self.topology;
        let nodes = topology.nodes.iter().zip(0..).map(|(node, index)| {
            (
                node.guid,
                End {
                    node: index,
                    port: 0,
                },
            )
        });
        let ports = topology
            .end_ports()
            .map(|end| (topology.port(end).guid, end));
        for mut guids in [nodes.collect::<Vec<_>>(), ports.collect()] {
            guids.sort_unstable();
            if let Some(&(0, end)) = guids.first() {
                return Err(Error::at(
                    self.line(end),
                    format!("{} has GUID 0", topology.describe(end)),
                ));
            }
            if let Some(&[(guid, first), (_, second)]) =
                guids.windows(2).find(|pair| pair[0].0 == pair[1].0)
            {
                let message = format!(
                    "duplicate GUID {guid:#018x}: {} shares it with {} on line {}",
                    topology.describe(second),
                    topology.describe(first),
                    self.line(first)
                );
                return Err(Error::at(self.line(second), message));
            }
        }
        Ok(())
    }
}
