// SPDX-License-Identifier: GPL-2.0

//! Subnet administration: the service that hosts ask for paths, multicast groups and events.
//!
//! It answers from the last published [`Subnet`], so a sweep never holds it up. Its own state is
//! the multicast groups and the subscriptions, each under a lock of its own.

mod access;
mod counters;
mod events;
mod limits;
mod message;
mod multicast;
mod path;
mod query;
mod records;
mod server;
mod service;

use kernel::{prelude::*, sync::Arc};
use rdma::client::{Agent, Class, LocalPort};

use self::{
    events::Event,
    message::{Message, Method},
    server::Server,
    service::Service,
};
use crate::{
    attributes::Notice,
    inbox::Inbox,
    subnet::{Group, Subnet},
};

/// Serves the subnet until it is dropped.
pub(crate) struct Administrator {
    agent: Agent<Arc<Server>>,
    /// The core reassembles whatever comes to an agent with RMPP, so only tables have one.
    _table_agent: Agent<Arc<Server>>,
    service: Arc<Service>,
}

impl Administrator {
    /// Starts answering on `port`. `inbox` hears whenever a multicast group has changed.
    pub(crate) fn start(port: &LocalPort, subnet: Arc<Subnet>, inbox: Arc<Inbox>) -> Result<Self> {
        let service = Service::new(subnet, inbox)?;
        let server = Server::new(&service)?;
        let agent = |methods: &[u8], rmpp| {
            let class = Class {
                class: Message::CLASS,
                version: Message::VERSION,
                methods,
                rmpp,
            };
            Agent::new(port, class, server.clone())
        };
        Ok(Self {
            agent: agent(&Method::WITHOUT_RMPP, false)?,
            _table_agent: agent(&[Method::GET_TABLE], true)?,
            service,
        })
    }

    /// Answers from `subnet` from now on, and reports the ports that have come or gone.
    pub(crate) fn publish(&self, subnet: Arc<Subnet>) {
        self.service.publish(&self.agent, subnet);
    }

    /// Returns the groups that have changed since the last call, and a number for
    /// [`Administrator::programmed`].
    pub(crate) fn take_changed_groups(&self) -> Result<(u64, KVVec<Group>)> {
        self.service.groups.lock().take_changed()
    }

    /// Answers the joins that waited for the switches to learn of these changes.
    pub(crate) fn programmed(&self, generation: u64) {
        self.service.release(generation);
    }

    /// Passes a trap on to its subscribers.
    pub(crate) fn report(&self, notice: &Notice) {
        let subnet = self.service.subnet();
        if let Some(event) = Event::trap(&subnet, notice) {
            self.service.report(&self.agent, &subnet, &event);
        }
    }

    pub(crate) fn counters(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let (groups, members) = self.service.groups.lock().census();
        let sizes = [
            ("sa_groups", groups as u64),
            ("sa_members", members as u64),
            (
                "sa_subscriptions",
                self.service.subscriptions.lock().len() as u64,
            ),
        ];
        Iterator::chain(self.service.counters.read(), sizes)
    }
}

impl Drop for Administrator {
    fn drop(&mut self) {
        self.agent.handler().stop();
    }
}
