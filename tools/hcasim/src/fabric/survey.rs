// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finding nodes and paths, for people.

use super::{End, Fabric, NodeId};
use crate::agent::PortState;
use anyhow::{bail, ensure, Result};
use std::collections::HashSet;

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

    /// Follows the tables to every active host from one host of each switch. Returns the number of
    /// routes, the number that do not arrive, and why the first of those does not.
    pub fn reach(&mut self) -> (u64, u64, Option<anyhow::Error>) {
        let hosts: Vec<_> = self
            .cabled_ends()
            .filter(|&end| !self.agent(end.node).is_switch())
            .filter(|&end| self.port(end).state() == PortState::Active)
            .collect();
        let mut switches = HashSet::new();
        let mut sources = hosts.clone();
        sources.retain(|&end| switches.insert(self.peer(end).map(|peer| peer.node)));
        let (mut routes, mut lost, mut first) = (0, 0, None);
        for &from in &sources {
            for &to in hosts.iter().filter(|&&to| to != from) {
                routes += 1;
                if let Err(error) = self.trace(from, to) {
                    lost += 1;
                    first.get_or_insert(error);
                }
            }
        }
        (routes, lost, first)
    }

    /// Restarts `node` with other GUIDs. On a host, the ports' follow `guid`.
    pub fn replace_guids(&mut self, node: NodeId, guid: u64) -> Result<()> {
        self.power_cycle(node)?;
        let agent = self.agent_mut(node);
        agent.node_guid = guid;
        for port in 0..=agent.port_count() {
            let own = guid.wrapping_add(agent.end_port(port).into());
            agent.port_mut(port).set_guid(own);
        }
        Ok(())
    }

    /// Restarts `node` with the node and port GUIDs of `original`.
    pub fn duplicate_guids(&mut self, node: NodeId, original: NodeId) -> Result<()> {
        self.replace_guids(node, self.agent(original).node_guid)?;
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
