// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finding nodes and paths, for people.

use super::{End, Fabric, NodeId};
use crate::agent::PortState;
use anyhow::{bail, ensure, Result};

impl Fabric {
    /// The one node with this name, description or GUID. An adapter is also called `hcaN`.
    pub fn find(&self, name: &str) -> Result<NodeId> {
        let adapter = name
            .strip_prefix("hca")
            .and_then(|number| number.parse().ok());
        let by_name = || self.nodes().find(|&node| self.name(node) == name);
        if let Some(node) = adapter
            .and_then(|adapter| self.adapter_node(adapter))
            .or_else(by_name)
        {
            return Ok(node);
        }
        let guid = u64::from_str_radix(name.trim_start_matches("0x"), 16).ok();
        let mut matches = self.nodes().filter(|&node| {
            let agent = self.agent(node);
            Some(agent.node_guid) == guid
                || agent.description.split(|&byte| byte == 0).next() == Some(name.as_bytes())
        });
        match (matches.next(), matches.next()) {
            (Some(node), None) => Ok(node),
            (None, _) => bail!("no node is called {name:?}"),
            _ => bail!("more than one node is called {name:?}"),
        }
    }

    /// Every port that has a cable.
    pub fn cabled_ends(&self) -> impl Iterator<Item = End> + '_ {
        let ports = |node| (1..=self.agent(node).port_count()).map(move |port| End { node, port });
        self.nodes()
            .flat_map(ports)
            .filter(|&end| self.peer(end).is_some())
    }

    /// The ports by which the tables now send a packet, from the port of one host to another's.
    pub fn trace(&mut self, from: End, to: End) -> Result<Vec<End>> {
        let lid = self.port(to).lid();
        let mut hops = vec![from];
        let mut exit = from;
        loop {
            let place = || format!("port {} of {:?}", exit.port, self.name(exit.node));
            let Some(entry) = self
                .peer(exit)
                .filter(|_| self.port(exit).state() == PortState::Active)
            else {
                bail!("the path stops at {}, which is not active", place());
            };
            if entry == to {
                return Ok(hops);
            }
            ensure!(
                self.agent(entry.node).is_switch(),
                "{} leads to the wrong host",
                place()
            );
            let port = self
                .agent_mut(entry.node)
                .switch
                .as_mut()
                .map_or(0, |switch| switch.route(lid));
            exit = End { port, ..entry };
            ensure!(
                !hops.contains(&exit),
                "the path loops through {:?}",
                self.name(exit.node)
            );
            hops.push(exit);
        }
    }

    /// Makes `node` claim the node and port GUIDs of `original`.
    pub fn duplicate_guids(&mut self, node: NodeId, original: NodeId) -> Result<()> {
        ensure!(
            !self.is_adapter(node),
            "an adapter's driver has already read its GUIDs; choose another node"
        );
        self.agent_mut(node).node_guid = self.agent(original).node_guid;
        for port in 0..=self
            .agent(node)
            .port_count()
            .min(self.agent(original).port_count())
        {
            let guid = self.agent(original).port(port).guid();
            self.agent_mut(node).port_mut(port).set_guid(guid);
        }
        Ok(())
    }
}
