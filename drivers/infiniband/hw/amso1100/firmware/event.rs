// SPDX-License-Identifier: GPL-2.0

//! What the firmware reports unasked.

use core::net::SocketAddrV4;

use kernel::prelude::*;
use rdma::{
    layout,
    platform::Layout,
    verbs::{Handshake, ReadDepths},
};

use super::message::{Header, MAX_PRIVATE_DATA};

layout! {
    pub(crate) struct Event[0x100] {
        0x00 header: Header;
        /// The context that the object was created with.
        0x10 63:0 context: u64;
        0x18 31:0 resource: u32;
        /// For a QP, the state that it is in now.
        0x20 31:0 state: u32;
        /// With [`Cause::ConnectResult`].
        0x24 result: Peer;
        /// With [`Cause::ConnectionRequest`], its handle and its sender.
        0x24 31:0 request: u32;
        0x28 requester: Peer;
    }

    /// The two ends of a connection, and what the other one said.
    pub(crate) struct Peer[0xd8] {
        0x00 local_address: [u8; 4];
        0x04 remote_address: [u8; 4];
        0x08 31:16 local_port: u16;
        0x08 15:0 remote_port: u16;
        0x0c 31:0 data_length: usize;
    }
}

/// Where a [`Peer`]'s private data starts.
const DATA: usize = 0x10;
static_assert!(DATA + MAX_PRIVATE_DATA == Peer::SIZE);

/// What an event means for its object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cause {
    ConnectResult,
    ConnectionRequest,
    /// The peer has begun to close the connection.
    PeerClosing,
    /// The connection is over, in good order or with an error.
    Closed(Result),
    /// The peer sent a Terminate message, or one that breaks the protocol.
    Protocol,
    /// The peer named memory that it may not use.
    Access,
    /// A QP or CQ cannot go on.
    ObjectFailed,
    AdapterFailed,
    Unknown,
}

impl Event {
    /// The least that a slot must hold.
    pub(super) const SHORTEST: usize = 0x28 + DATA;

    /// The values of [`Event::resource`].
    pub(crate) const QP: u32 = 1;
    pub(crate) const LISTENER: u32 = 2;
    pub(crate) const CQ: u32 = 3;

    pub(crate) fn cause(&self) -> Cause {
        match self.header().id() {
            0x80 => Cause::PeerClosing,
            0x81 => Cause::ConnectResult,
            0x82 => Cause::ConnectionRequest,
            0x83 => Cause::Closed(Ok(())),
            0x85 => Cause::Closed(Err(ECONNRESET)),
            0x86 => Cause::Closed(Err(ETIMEDOUT)),
            // Closed with work or a message unfinished.
            0x97 | 0x98 => Cause::Closed(Err(ECONNABORTED)),
            // Reads or writes are off; a tagged message or a read has a bad STag, range or right.
            0x8e | 0x8f | 0x92..=0x96 | 0x9e..=0xa2 => Cause::Access,
            // Terminate; bad MPA framing, DDP or RDMAP headers, or message numbers.
            0x84 | 0x87..=0x8d | 0x90 | 0x91 | 0x99..=0x9d => Cause::Protocol,
            0xa3..=0xa8 => Cause::ObjectFailed,
            0xac => Cause::AdapterFailed,
            _ => Cause::Unknown,
        }
    }
}

impl Peer {
    pub(crate) fn local(&self) -> SocketAddrV4 {
        SocketAddrV4::new(self.local_address().into(), self.local_port())
    }

    pub(crate) fn remote(&self) -> SocketAddrV4 {
        SocketAddrV4::new(self.remote_address().into(), self.remote_port())
    }

    /// What the peer said. It has no way to give `depths`.
    pub(crate) fn handshake(&self, depths: ReadDepths) -> Result<Handshake<'_>> {
        self.data().map(|data| Handshake { data, depths })
    }

    /// The private data, or `EMSGSIZE` if the card claims more than it can carry.
    fn data(&self) -> Result<&[u8]> {
        self.bytes()
            .get(DATA..DATA + self.data_length())
            .ok_or(EMSGSIZE)
    }
}

#[kunit_tests(amso1100_event)]
mod tests {
    use super::*;

    #[test]
    fn a_request_has_one_word_more_than_a_result() -> Result {
        let mut event = Event::zeroed();
        let tail = b"\0\0\0\x09\xc0\0\x02\x01\xc0\0\x02\x02\0\x50\x12\x34\0\0\0\x02hi!";
        event.bytes_mut()[0x24..][..tail.len()].copy_from_slice(tail);
        let peer = event.requester();
        assert_eq!(event.request(), 9);
        assert_eq!(peer.local(), SocketAddrV4::new([192, 0, 2, 1].into(), 80));
        assert_eq!(
            peer.remote(),
            SocketAddrV4::new([192, 0, 2, 2].into(), 0x1234)
        );
        assert!(peer.data()? == b"hi");
        assert_eq!(event.result().remote_address(), [192, 0, 2, 1]);
        Ok(())
    }

    #[test]
    fn private_data_is_bounded() {
        let length = |claimed| {
            Peer::zeroed()
                .with_data_length(claimed)
                .data()
                .map(<[u8]>::len)
        };
        assert_eq!(length(200), Ok(200));
        assert_eq!(length(201), Err(EMSGSIZE));
        assert_eq!(length(u32::MAX as usize), Err(EMSGSIZE));
    }

    #[test]
    fn every_id_has_a_cause() {
        let cause = |id| {
            Event::zeroed()
                .with_header(Header::zeroed().with_id(id))
                .cause()
        };
        assert!((0x80..=0xa8).all(|id| cause(id) != Cause::Unknown));
        assert!(Iterator::chain(0..0x80, 0xad..=0xff).all(|id| cause(id) == Cause::Unknown));
    }
}
