// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Building a fabric around the adapters.

use super::{placement, End, Fabric, Node, NodeId};
use crate::agent::{speed, Agent, NodeSpec};
use anyhow::{ensure, Result};
use fabric_files::{NodeKind, Topology};

const FIRST_ADAPTER_GUID: u64 = 0x0002_c903_00a0_0000;
const SWITCH_GUID: u64 = 0x0002_c902_00b0_0000;
const SWITCH_PORTS: u8 = 36;
const SWITCH_DEVICE_ID: u16 = 0xbd36;

/// Traps, SL-to-VL tables and a system image GUID.
const CAPABILITIES: u32 = (1 << 3) | (1 << 6) | (1 << 11);

/// The speeds of the switches and stand-in hosts: up to QDR, or to that of a faster adapter.
fn plain_speeds(adapters: &[Option<NodeSpec>]) -> u8 {
    adapters
        .iter()
        .flatten()
        .fold(speed::up_to(speed::QDR), |speeds, spec| {
            speeds | spec.speeds
        })
}

/// A switch or a stand-in host.
fn plain_node(ports: u8, device_id: u16, speeds: u8, description: &str) -> NodeSpec {
    NodeSpec {
        ports,
        device_id,
        revision: 0xa1,
        pkeys: 32,
        guids: 1,
        speeds,
        capability_mask: CAPABILITIES,
        description: description.into(),
    }
}

fn adapter_agent(spec: NodeSpec, adapter: usize) -> Agent {
    Agent::host(spec, FIRST_ADAPTER_GUID + 0x10 * adapter as u64)
}

/// The agent for a node of a topology, or for the adapter that takes its place and its identity.
fn agent_for(node: &fabric_files::Node, speeds: u8, adapter: Option<(usize, &NodeSpec)>) -> Agent {
    let plain = plain_node(node.port_count(), node.device_id, speeds, &node.description);
    let mut agent = match (adapter, node.kind) {
        (Some((number, spec)), _) => adapter_agent(
            NodeSpec {
                description: plain.description,
                ..spec.clone()
            },
            number,
        ),
        (None, NodeKind::Adapter) => Agent::host(plain, node.guid),
        (None, NodeKind::Switch) => Agent::switch(plain, node.guid),
        (None, NodeKind::Router) => Agent::router(plain, node.guid),
    };
    (agent.node_guid, agent.system_guid) = (node.guid, node.system_guid);
    if adapter.is_none() {
        agent.vendor_id = node.vendor_id;
    }
    for (number, port) in (0..=agent.port_count()).zip(&node.ports) {
        agent.port_mut(number).set_guid(port.guid);
    }
    agent
}

impl Fabric {
    /// Adds a node. All but an adapter have their ports open from the start.
    fn add(&mut self, mut agent: Agent, name: &str, adapter: Option<usize>) -> NodeId {
        let id = NodeId(self.nodes.len());
        (1..=agent.port_count()).for_each(|port| agent.port_mut(port).open = adapter.is_none());
        let cables = vec![None; usize::from(agent.port_count()) + 1];
        self.nodes.push(Node {
            agent,
            name: name.into(),
            adapter,
            cables,
        });
        adapter.inspect(|&adapter| self.adapters[adapter] = Some(id));
        id
    }

    /// Cables every port of every adapter to one switch, in order from its port 1.
    pub fn one_switch(adapters: &[Option<NodeSpec>]) -> Result<Self> {
        let mut fabric = Self::new(adapters.len());
        let agent = Agent::switch(
            plain_node(
                SWITCH_PORTS,
                SWITCH_DEVICE_ID,
                plain_speeds(adapters),
                "hcasim switch",
            ),
            SWITCH_GUID,
        );
        let mut socket = End {
            node: fabric.add(agent, "switch", None),
            port: 0,
        };
        for (adapter, spec) in adapters.iter().enumerate() {
            let Some(spec) = spec else { continue };
            let agent = adapter_agent(spec.clone(), adapter);
            let node = fabric.add(agent, &format!("hca{adapter}"), Some(adapter));
            for port in 1..=spec.ports {
                socket.port += 1;
                ensure!(
                    socket.port <= SWITCH_PORTS,
                    "the switch has only {SWITCH_PORTS} ports"
                );
                fabric.connect(End { node, port }, socket);
            }
        }
        Ok(fabric)
    }

    /// The fabric of a topology, with stand-ins for all hosts but those that become the adapters.
    pub fn from_topology(topology: &Topology, adapters: &[Option<NodeSpec>]) -> Result<Self> {
        let mut fabric = Self::new(adapters.len());
        let speeds = plain_speeds(adapters);
        let adapters = adapters
            .iter()
            .enumerate()
            .filter_map(|(number, spec)| Some((number, spec.as_ref()?)));
        let places = placement::far_apart(topology, adapters.clone().map(|(_, spec)| spec.ports))?;
        for (index, node) in topology.nodes.iter().enumerate() {
            let adapter = adapters
                .clone()
                .zip(&places)
                .find(|(_, &place)| place == index)
                .map(|(adapter, _)| adapter);
            fabric.add(
                agent_for(node, speeds, adapter),
                &node.name,
                adapter.map(|(number, _)| number),
            );
        }
        let end = |end: fabric_files::End| End {
            node: NodeId(end.node),
            port: end.port,
        };
        topology
            .links()
            .for_each(|(a, b)| fabric.connect(end(a), end(b)));
        Ok(fabric)
    }
}
