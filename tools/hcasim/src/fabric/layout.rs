// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Building a fabric around the adapters.

use super::{End, Fabric, Node, NodeId};
use crate::agent::{speed, Agent, NodeSpec};
use anyhow::{ensure, Result};

const FIRST_ADAPTER_GUID: u64 = 0x0002_c903_00a0_0000;
const SWITCH_GUID: u64 = 0x0002_c902_00b0_0000;
const SWITCH_PORTS: u8 = 36;

/// Traps, SL-to-VL tables and a system image GUID.
const CAPABILITIES: u32 = 1 << 3 | 1 << 6 | 1 << 11;

/// A switch or a stand-in host.
fn plain_node(ports: u8, device_id: u16, description: &str) -> NodeSpec {
    NodeSpec {
        ports,
        device_id,
        revision: 0xa1,
        pkeys: 32,
        guids: 1,
        speeds: speed::SDR | speed::DDR | speed::QDR,
        capability_mask: CAPABILITIES,
        description: description.into(),
    }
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
            plain_node(SWITCH_PORTS, 0xbd36, "hcasim switch"),
            SWITCH_GUID,
        );
        let mut socket = End {
            node: fabric.add(agent, "switch", None),
            port: 0,
        };
        for (adapter, spec) in adapters.iter().enumerate() {
            let Some(spec) = spec else { continue };
            let agent = Agent::host(spec.clone(), FIRST_ADAPTER_GUID + 0x10 * adapter as u64);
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
}
