// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The management agents of one node, with the state that they manage. Switches, stand-in hosts
//! and the adapters' firmware all use them.

mod performance;
mod port;
pub mod port_info;
pub mod speed;
mod subnet;
mod switch;
mod traps;

pub use performance::{Counter, CounterSet};
pub use port::{Port, PortState};
pub(crate) use switch::multicast_block;
pub use switch::{Switch, TableKind};

use crate::mad::{class, method, Mad, Refusal};
use std::time::Duration;

/// What a node is made of.
#[derive(Clone, Debug)]
pub struct NodeSpec {
    pub ports: u8,
    pub device_id: u16,
    pub revision: u32,
    /// The length of each port's P_Key table.
    pub pkeys: u16,
    /// The length of each port's GUID table.
    pub guids: u8,
    /// A mask of [`speed`]s.
    pub speeds: u8,
    pub capability_mask: u32,
    pub description: String,
}

/// How a MAD came to the agent.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    /// False for the driver's own requests.
    pub check_m_key: bool,
}

/// A consequence of a request that reaches beyond the node.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Change {
    /// A manager has armed or activated the port.
    State(u8),
    /// A manager has taken the port down, disabled it or enabled it.
    Retrain(u8),
}

#[derive(Clone, Copy)]
enum NodeType {
    Host = 1,
    Switch = 2,
    Router = 3,
}

pub struct Agent {
    node_type: NodeType,
    pub node_guid: u64,
    pub system_guid: u64,
    pub vendor_id: u32,
    pub description: [u8; 64],
    pub counter_set: CounterSet,
    spec: NodeSpec,
    /// By number. Port 0 exists only on a switch.
    ports: Vec<Port>,
    pub(crate) switch: Option<Box<Switch>>,
    pub(crate) changes: Vec<Change>,
    traps_sent: u64,
}

const MELLANOX: u32 = 0x02c9;

fn padded(text: &str) -> [u8; 64] {
    std::array::from_fn(|i| text.as_bytes().get(i).copied().unwrap_or(0))
}

impl Agent {
    /// A channel adapter, whose port GUIDs follow `guid`.
    pub fn host(spec: NodeSpec, guid: u64) -> Self {
        let port = |number| Port::new(&spec, guid.wrapping_add(u64::from(number)));
        Self {
            node_type: NodeType::Host,
            node_guid: guid,
            system_guid: guid,
            vendor_id: MELLANOX,
            description: padded(&spec.description),
            counter_set: CounterSet::Extended,
            ports: (0..=spec.ports).map(port).collect(),
            spec,
            switch: None,
            changes: Vec::new(),
            traps_sent: 0,
        }
    }

    pub fn switch(spec: NodeSpec, guid: u64) -> Self {
        let mut agent = Self::host(spec, guid);
        agent.node_type = NodeType::Switch;
        agent.become_switch();
        agent
    }

    fn become_switch(&mut self) {
        self.replace_tables(TableKind::Linear);
        self.ports[0].become_management_port();
        self.ports[1..]
            .iter_mut()
            .for_each(Port::become_external_port);
    }

    /// A router, which routes nothing.
    pub fn router(spec: NodeSpec, guid: u64) -> Self {
        Self {
            node_type: NodeType::Router,
            ..Self::host(spec, guid)
        }
    }

    /// Gives a switch empty tables.
    pub(crate) fn replace_tables(&mut self, kind: TableKind) {
        self.switch = Some(Box::new(Switch::new(kind)));
    }

    /// Forgets everything but the GUIDs.
    pub(crate) fn reset(&mut self) {
        self.description = padded(&self.spec.description);
        for port in &mut self.ports {
            *port = Port::new(&self.spec, port.guid());
        }
        if self.is_switch() {
            self.become_switch();
        }
    }

    pub fn port_count(&self) -> u8 {
        self.spec.ports
    }

    /// Panics if the node has no such port.
    pub fn port(&self, number: u8) -> &Port {
        &self.ports[usize::from(number)]
    }

    pub fn port_mut(&mut self, number: u8) -> &mut Port {
        &mut self.ports[usize::from(number)]
    }

    pub fn is_switch(&self) -> bool {
        self.switch.is_some()
    }

    /// The port that holds the LID and the keys for what arrives at `port`.
    pub fn end_port(&self, port: u8) -> u8 {
        if self.is_switch() {
            0
        } else {
            port
        }
    }

    /// Checks a port number that a request supplies.
    fn existing_port(&self, number: u32) -> Result<u8, Refusal> {
        let first = self.end_port(1);
        u8::try_from(number)
            .ok()
            .filter(|n| (first..=self.spec.ports).contains(n))
            .ok_or(Refusal::BadValue)
    }

    /// Answers a request that came in at `port`, or ignores it.
    pub(crate) fn process(
        &mut self,
        port: u8,
        request: &Mad,
        origin: Origin,
        now: Duration,
    ) -> Option<Mad> {
        let port = self
            .existing_port(port.into())
            .ok()
            .filter(|_| !request.is_response())?;
        let end_port = self.end_port(port);
        let trusted = if request.is_smp() && origin.check_m_key {
            self.port_mut(end_port).check_m_key(request, now)?
        } else {
            true
        };
        let outcome = match request.method() {
            method::TRAP_REPRESS => {
                self.repress_trap(request);
                return Some(request.clone());
            }
            method::TRAP => return None,
            _ if !request.has_known_versions() => Err(Refusal::BadVersion),
            method::GET | method::SET if request.is_smp() => {
                self.manage_subnet(port, request, trusted)
            }
            method::GET | method::SET if request.class() == class::PERFORMANCE => {
                return Some(request.answer(self.manage_performance(port, request)));
            }
            method::GET | method::SET => Err(Refusal::BadAttribute),
            _ => Err(Refusal::BadMethod),
        };
        Some(request.answer(outcome))
    }
}
