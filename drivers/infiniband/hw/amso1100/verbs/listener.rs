// SPDX-License-Identifier: GPL-2.0

//! Sockets of the firmware that wait for connections.

use core::net::SocketAddrV4;

use kernel::{prelude::*, sync::Arc};
use rdma::verbs::{ConnectionRequests, ReadDepths, RequestHandle};

use super::{
    objects::{Claim, Owner},
    Device,
};
use crate::firmware::{
    message::{Kind, Listen},
    Event, Firmware,
};

/// Passes a listener's requests on to its consumer.
pub(super) struct Doorway {
    requests: ConnectionRequests,
    /// The peer does not say what it can do, so consumers are told what the card can.
    depths: ReadDepths,
}

impl Doorway {
    pub(super) fn report(&self, event: &Event) -> Result {
        let (request, peer) = (RequestHandle(event.request()), event.requester());
        let handshake = peer.handshake(self.depths)?;
        self.requests
            .report(request, peer.local(), peer.remote(), &handshake)
    }
}

pub(crate) struct Listener {
    handle: u32,
    firmware: Arc<Firmware>,
    _claim: Claim,
}

impl Listener {
    pub(super) fn new(
        device: &Device,
        address: SocketAddrV4,
        backlog: u32,
        requests: ConnectionRequests,
    ) -> Result<Self> {
        let depths = super::max_depths(device);
        let claim = Claim::new(
            &device.objects,
            Owner::Listener(Doorway { requests, depths }),
        )?;
        let request = Listen::zeroed()
            .with_context(claim.context())
            .with_address(address.ip().octets())
            .with_port(address.port())
            .with_backlog(backlog);
        let firmware = device.objects.firmware.clone();
        Ok(Self {
            handle: firmware.call(request)?.handle(),
            firmware,
            _claim: claim,
        })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // A socket that stays has no memory of ours, and its requests are rejected.
        if let Err(error) = self.firmware.release(Kind::Listener, self.handle) {
            dev_warn!(
                self.firmware.card().device(),
                "cannot stop listening: {error:?}\n"
            );
        }
    }
}
