// SPDX-License-Identifier: GPL-2.0

//! The firmware's requests and replies.
//!
//! Every message starts with a [`Header`], and the offsets here include it. Handles and contexts
//! mean nothing to the side that gets them, and go back as they came.

use kernel::prelude::*;
use rdma::{layout, platform::Layout};

use super::Outcome;

/// The most private data that a connection request or its answer can carry.
pub(crate) const MAX_PRIVATE_DATA: usize = 200;
/// In a [`ModifyQp`], leaves an attribute as it is.
const UNCHANGED: u32 = u32::MAX;

layout! {
    pub(crate) struct Header[0x10] {
        0x04 31:24 id: u8;
        0x04 23:16 outcome: Outcome;
        /// The segments of a work request.
        0x04 15:8 segments: u8;
        /// A send request waits for earlier reads.
        0x04 1:1 read_fence: bool;
        /// A send request has a completion even if it succeeds.
        0x04 0:0 signaled: bool;
        /// Comes back in the reply or completion.
        0x08 63:0 cookie: u64;
    }

    /// Tells the firmware where the host's side of the three queues is.
    pub(super) struct Init[0x40] {
        0x10 63:0 hint_count: u64;
        0x18 63:0 request_index: u64;
        0x20 63:0 reply_index: u64;
        0x28 63:0 reply_slots: u64;
        0x30 63:0 event_index: u64;
        0x38 63:0 event_slots: u64;
    }

    /// Makes the firmware forget what [`Init`] told it.
    pub(super) struct Terminate[0x40] {}

    pub(super) struct Open[0x1c] {
        0x10 63:0 context: u64;
        0x18 23:23 privileged: bool;
    }

    /// A reply that names a new object.
    pub(crate) struct Created[0x14] {
        0x10 31:0 handle: u32;
    }

    pub(super) struct Query[0x14] {
        0x10 31:0 rnic: u32;
    }

    pub(crate) struct Properties[0xc4] {
        0x18 31:0 vendor: u32;
        0x1c 31:0 part: u32;
        0x20 31:0 revision: u32;
        0x24 15:0 major: u16;
        0x28 15:0 minor: u16;
        0x2c 15:0 patch: u16;
        0x70 31:0 qps: u32;
        0x74 31:0 qp_depth: u32;
        0x84 31:0 cqs: u32;
        0x88 31:0 cq_depth: u32;
        0x90 31:0 regions: u32;
        0x98 31:0 domains: u32;
        0xa4 31:0 ird: u32;
        0xa8 31:0 ord: u32;
    }

    pub(super) struct Configure[0x24] {
        0x10 31:0 rnic: u32;
        0x14 31:0 option: u32;
        0x18 address: [u8; 4];
        0x1c mask: [u8; 4];
    }

    pub(super) struct Close[0x14] {
        0x10 31:0 rnic: u32;
    }

    /// The request that gives back an object of any [`Kind`].
    pub(super) struct Release[0x18] {
        0x10 31:0 rnic: u32;
        0x14 31:0 handle: u32;
    }

    pub(crate) struct CreateCq[0x34] {
        0x10 63:0 index: u64;
        0x18 63:0 context: u64;
        0x20 63:0 slots: u64;
        0x28 31:0 rnic: u32;
        0x2c 31:0 slot_size: usize;
        0x30 31:0 depth: u32;
    }

    pub(crate) struct CqCreated[0x1c] {
        0x10 31:0 queue: u32;
        0x14 31:0 control: u32;
        0x18 31:0 handle: u32;
    }

    pub(crate) struct CreateQp[0x60] {
        0x10 63:0 send_index: u64;
        0x18 63:0 receive_index: u64;
        0x20 63:0 context: u64;
        0x28 31:0 rnic: u32;
        0x2c 31:0 send_cq: u32;
        0x30 31:0 receive_cq: u32;
        0x34 31:0 send_depth: u32;
        0x38 31:0 receive_depth: u32;
        0x44 5:5 answers_reads: bool;
        0x44 1:1 writes: bool;
        0x44 0:0 reads: bool;
        0x48 31:0 send_segments: u32;
        0x4c 31:0 receive_segments: u32;
        0x50 31:0 write_segments: u32;
        0x54 31:0 ord: u32;
        0x58 31:0 ird: u32;
        0x5c domain: [u8; 4];
    }

    pub(crate) struct QpCreated[0x48] {
        0x10 31:0 send_depth: u32;
        0x14 31:0 receive_depth: u32;
        0x2c send: Placement;
        0x38 receive: Placement;
        0x44 31:0 handle: u32;
    }

    /// Where the firmware has put a work queue.
    pub(crate) struct Placement[0x0c] {
        0x00 31:0 slot_size: u32;
        0x04 31:0 queue: u32;
        /// The offset of the control block, which the slots follow.
        0x08 31:0 start: u32;
    }

    pub(crate) struct ModifyQp[0x3c] {
        0x1c 31:0 rnic: u32;
        0x20 31:0 qp: u32;
        0x24 31:0 state: u32;
        0x28 31:0 ord: u32;
        0x2c 31:0 ird: u32;
        0x30 31:0 send_depth: u32;
        0x34 31:0 receive_depth: u32;
    }

    /// Private data follows. The result comes as an event.
    pub(crate) struct Connect[0x24] {
        0x10 31:0 rnic: u32;
        0x14 31:0 qp: u32;
        0x18 address: [u8; 4];
        0x1c 31:16 port: u16;
        0x20 31:0 data_length: usize;
    }

    /// The first `count` page addresses follow.
    pub(crate) struct RegisterRegion[0x38] {
        0x10 63:0 address: u64;
        0x18 31:0 rnic: u32;
        0x1c 22:22 remote_write: bool;
        0x1c 21:21 remote_read: bool;
        0x1c 20:20 local_write: bool;
        0x1c 19:19 local_read: bool;
        0x1c 18:18 complete: bool;
        /// Requests address the region from `address`, and not from zero.
        0x1c 17:17 addressed: bool;
        0x1c 16:16 remote: bool;
        0x20 domain: [u8; 4];
        0x24 31:0 pages: usize;
        0x28 31:0 page_size: u32;
        0x2c 31:0 offset: u32;
        0x30 31:0 length: u32;
        0x34 31:0 count: usize;
    }

    pub(crate) struct RegionRegistered[0x18] {
        0x14 31:0 stag: u32;
    }

    /// The next `count` page addresses follow. Only the complete one has a reply.
    pub(crate) struct AddPages[0x20] {
        0x10 31:0 rnic: u32;
        0x14 2:2 complete: bool;
        0x18 31:0 stag: u32;
        0x1c 31:0 count: usize;
    }

    pub(crate) struct Listen[0x28] {
        0x10 63:0 context: u64;
        0x18 31:0 rnic: u32;
        0x1c address: [u8; 4];
        0x20 31:16 port: u16;
        0x24 31:0 backlog: u32;
    }

    /// Private data follows.
    pub(crate) struct Accept[0x20] {
        0x10 31:0 rnic: u32;
        0x14 31:0 qp: u32;
        0x18 31:0 request: u32;
        0x1c 31:0 data_length: usize;
    }
}

/// The slot that the longest request of a fixed size needs.
pub(super) const LONGEST_REQUEST: usize = Connect::SIZE + MAX_PRIVATE_DATA;
/// Room for any reply.
pub(super) type AnyReply = [u32; Properties::SIZE / 4];

/// A message for the queue of requests.
pub(crate) trait Request: Layout {
    const ID: u8;
    type Reply: Layout;

    /// Fills in the handle of the open adapter, if the request has a place for it.
    fn with_adapter(self, _rnic: u32) -> Self {
        self
    }
}

macro_rules! requests {
    ($($request:ident = $id:literal => $reply:ident $(, $with:ident)?;)*) => {$(
        impl Request for $request {
            const ID: u8 = $id;
            type Reply = $reply;

            $(fn with_adapter(self, rnic: u32) -> Self {
                self.$with(rnic)
            })?
        }
    )*};
}

requests! {
    Open = 1 => Created;
    Query = 2 => Properties, with_rnic;
    Configure = 3 => Header, with_rnic;
    Close = 5 => Header, with_rnic;
    CreateCq = 6 => CqCreated, with_rnic;
    Connect = 10 => Header, with_rnic;
    CreateQp = 17 => QpCreated, with_rnic;
    ModifyQp = 19 => Header, with_rnic;
    RegisterRegion = 22 => RegionRegistered, with_rnic;
    AddPages = 23 => Header, with_rnic;
    Listen = 38 => Created, with_rnic;
    Accept = 41 => Header, with_rnic;
    Terminate = 44 => Header;
    Init = 50 => Header;
}

/// A kind of object, as the id of the [`Release`] that gives it back.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Cq = 9,
    Qp = 20,
    Region = 24,
    Listener = 39,
    /// Giving this back rejects it.
    ConnectionRequest = 42,
}

impl Configure {
    pub(super) const ADD_ADDRESS: u32 = 1;
    pub(super) const REMOVE_ADDRESS: u32 = 2;
}

impl ModifyQp {
    /// A request that changes nothing yet.
    pub(crate) fn of(qp: u32) -> Self {
        Self::zeroed()
            .with_qp(qp)
            .with_state(UNCHANGED)
            .with_ord(UNCHANGED)
            .with_ird(UNCHANGED)
            .with_send_depth(UNCHANGED)
            .with_receive_depth(UNCHANGED)
    }
}

/// What follows the header of a message.
pub(crate) fn body<L: Layout>(message: &L) -> &[u8] {
    message.bytes().get(Header::SIZE..).unwrap_or_default()
}

#[kunit_tests(amso1100_message)]
mod tests {
    use super::*;

    fn has_words<L: Layout>(message: L, words: &[u32]) -> bool {
        let found = message.words().iter().skip(Header::SIZE / 4);
        found
            .map(|&word| u32::from_be(word))
            .eq(words.iter().copied())
    }

    #[test]
    fn header() {
        let header = Header::zeroed()
            .with_id(5)
            .with_outcome(Outcome::PENDING)
            .with_segments(4)
            .with_read_fence(true)
            .with_signaled(true)
            .with_cookie(0x0102);
        assert!(header.bytes() == b"\0\0\0\0\x05\x62\x04\x03\0\0\0\0\0\0\x01\x02");
    }

    #[test]
    fn requests_of_the_adapter() {
        let open = Open::zeroed().with_context(1).with_privileged(true);
        assert!(has_words(open, &[0, 1, 0x0080_0000]));
        let configure = Configure::zeroed()
            .with_option(Configure::ADD_ADDRESS)
            .with_address([192, 0, 2, 1])
            .with_mask([255, 255, 255, 0]);
        assert!(has_words(
            configure.with_adapter(7),
            &[7, 1, 0xc000_0201, 0xffff_ff00, 0]
        ));
    }

    #[test]
    fn requests_of_a_qp() {
        let modify = ModifyQp::of(3).with_ord(4).with_adapter(7);
        assert!(has_words(modify, &[0, 0, 0, 7, 3, !0, 4, !0, !0, !0, 0]));
        let connect = Connect::zeroed()
            .with_qp(3)
            .with_address([192, 0, 2, 2])
            .with_port(0x1234)
            .with_data_length(5);
        assert!(has_words(
            connect.with_adapter(7),
            &[7, 3, 0xc000_0202, 0x1234_0000, 5]
        ));
    }

    #[test]
    fn region_flags_are_the_first_half_of_their_word() {
        let register = RegisterRegion::zeroed()
            .with_address(1 << 32 | 2)
            .with_remote_write(true)
            .with_local_read(true)
            .with_complete(true)
            .with_domain([9, 0, 0, 0])
            .with_count(6);
        let words = [1, 2, 7, 0x004c_0000, 0x0900_0000, 0, 0, 0, 0, 6];
        assert!(has_words(register.with_adapter(7), &words));
        assert!(has_words(
            AddPages::zeroed().with_complete(true),
            &[0, 4, 0, 0]
        ));
    }
}
