// SPDX-License-Identifier: GPL-2.0

//! Passing the traps of an adapter's agents on to the subnet manager.
//!
//! The MAD layer may let go of a device that stays registered, when that moves to another network
//! namespace. So the MAD agents belong to a client, which comes and goes with it.

use super::{
    device::Common,
    Device,
    InfiniBand, //
};
use crate::{
    client::{
        self,
        Agent,
        Class,
        Client,
        Handler,
        Peer,
        Sender, //
    },
    ib::{
        Mad,
        Port, //
    },
};
use kernel::prelude::*;

/// Takes nothing, because its agent asks for no request and sends none.
pub(super) struct Deaf;

impl Handler for Deaf {
    fn receive(&self, _: &Sender, _: &Peer, _: &Mad) {}

    fn complete(&self, _: &Sender, _: usize, _: Result<&Mad>) {}
}

/// The agents on QP0 and QP1 of each port.
pub(super) type TrapAgents = KVec<[Agent<Deaf>; 2]>;

/// Gives agents to the InfiniBand devices of this crate's providers.
pub(crate) struct TrapClient;

impl Client for TrapClient {
    fn add(&self, device: client::Device) -> Result {
        let common = Common::of(&device).ok_or(EOPNOTSUPP)?;
        let mut agents = TrapAgents::new();
        for port in Port::all(device.port_count()) {
            let port = device.port(port)?;
            let agent = |class| {
                let class = Class {
                    class,
                    version: 1,
                    methods: &[],
                    rmpp: false,
                };
                Agent::new(&port, class, Deaf)
            };
            let pair = [
                agent(Mad::CLASS_LID_ROUTED)?,
                agent(Mad::CLASS_PERFORMANCE)?,
            ];
            agents.push(pair, GFP_KERNEL)?;
        }
        *common.trap_agents.lock() = agents;
        Ok(())
    }

    fn remove(&self, device: &client::Device) {
        // Dropping an agent waits for `process_mad`, which may be waiting for the lock.
        let _agents = Common::of(device).map(|it| core::mem::take(&mut *it.trap_agents.lock()));
    }
}

impl<P: InfiniBand> Device<P> {
    /// Sends a trap that the adapter raised to the port's master subnet manager.
    ///
    /// It calls [`query_port`](super::Provider::query_port) to learn where that is.
    pub fn forward_trap(&self, port: Port, trap: &Mad) -> Result {
        let qpn: u8 = match trap.class() {
            Mad::CLASS_LID_ROUTED => 0,
            // No trap has this class, and the core would offer it to `process_mad` again.
            Mad::CLASS_DIRECTED_ROUTE => return Err(EINVAL),
            _ => 1,
        };
        let attributes = P::query_port(self, self.config().port(port.number().into())?)?;
        if attributes.sm_lid.0 == 0 {
            return Err(ENETUNREACH);
        }
        let manager = Peer {
            service_level: attributes.sm_sl,
            qpn: qpn.into(),
            ..Peer::agent(attributes.sm_lid)
        };
        let ports = self.common().trap_agents.lock();
        let agents = ports.get(port.index()).ok_or(ENODEV)?;
        agents[usize::from(qpn)].send(&manager, trap)
    }
}
