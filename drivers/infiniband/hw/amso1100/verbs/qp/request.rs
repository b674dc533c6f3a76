// SPDX-License-Identifier: GPL-2.0

//! Work requests, as the firmware reads them. Offsets include the [`Header`].

use kernel::prelude::*;
use rdma::{
    layout,
    platform::Layout,
    verbs::{Extra, Opcode, Operation, Remote, Segment, SendFlag, SendFlags},
};

use crate::{
    firmware::{
        message::{body, Header},
        Outcome,
    },
    verbs::MAX_SEGMENTS,
};

layout! {
    struct Piece[0x10] {
        0x00 31:0 stag: u32;
        0x04 31:0 length: u32;
        0x08 63:0 address: u64;
    }

    /// [`Piece`]s follow.
    struct Send[0x18] {
        0x10 31:0 length: u32;
        0x14 31:0 invalidate: u32;
    }

    /// [`Piece`]s follow.
    struct Write[0x20] {
        0x10 63:0 remote_address: u64;
        0x18 31:0 remote_stag: u32;
        0x1c 31:0 length: u32;
    }

    struct Read[0x2c] {
        0x10 63:0 local_address: u64;
        0x18 63:0 remote_address: u64;
        0x20 31:0 local_stag: u32;
        0x24 31:0 remote_stag: u32;
        0x28 31:0 length: u32;
    }
}

const SEND: u8 = 1;
const SEND_INVALIDATE: u8 = 2;
const SEND_SOLICITED: u8 = 3;
const SEND_SOLICITED_INVALIDATE: u8 = 4;
const WRITE: u8 = 5;
const READ: u8 = 6;
const RECEIVE: u8 = 11;

/// The slot that a send queue needs for requests of up to `segments`, which is at least 1.
pub(super) const fn send_size(segments: usize) -> usize {
    const { assert!(Read::SIZE <= Write::SIZE + Piece::SIZE) };
    Write::SIZE + segments * Piece::SIZE
}

/// As [`send_size`], for a receive queue.
pub(super) const fn receive_size(segments: usize) -> usize {
    Header::SIZE + segments * Piece::SIZE
}

fn total_length(segments: &[Segment]) -> Result<u32> {
    let add = |total: u32, segment: &Segment| total.checked_add(segment.length);
    segments.iter().try_fold(0, add).ok_or(EINVAL)
}

/// A request, complete but for its cookie.
pub(super) struct WorkRequest {
    pub(super) header: Header,
    pub(super) opcode: Opcode,
    pub(super) length: u32,
    body: [u8; send_size(MAX_SEGMENTS) - Header::SIZE],
    size: usize,
}

impl WorkRequest {
    fn new(id: u8, opcode: Opcode, segments: &[Segment]) -> Result<Self> {
        Ok(Self {
            header: Header::zeroed().with_id(id).with_outcome(Outcome::PENDING),
            opcode,
            length: total_length(segments)?,
            body: [0; send_size(MAX_SEGMENTS) - Header::SIZE],
            size: 0,
        })
    }

    fn append(&mut self, bytes: &[u8]) -> Result {
        let end = self.size + bytes.len();
        self.body
            .get_mut(self.size..end)
            .ok_or(EINVAL)?
            .copy_from_slice(bytes);
        self.size = end;
        Ok(())
    }

    /// The firmware mishandles empty segments, and looks at the first even if there is none.
    fn append_segments(&mut self, segments: &[Segment]) -> Result {
        for segment in segments.iter().filter(|segment| segment.length != 0) {
            let piece = Piece::zeroed()
                .with_stag(segment.key)
                .with_length(segment.length)
                .with_address(segment.address);
            self.append(piece.bytes())?;
            self.header.set_segments(self.header.segments() + 1);
        }
        match self.header.segments() {
            0 => self.append(Piece::zeroed().bytes()),
            _ => Ok(()),
        }
    }

    fn message(id: u8, invalidate: u32, segments: &[Segment]) -> Result<Self> {
        let mut request = Self::new(id, Opcode::Send, segments)?;
        let send = Send::zeroed()
            .with_length(request.length)
            .with_invalidate(invalidate);
        request.append(body(&send))?;
        request.append_segments(segments).map(|()| request)
    }

    fn write(remote: Remote, segments: &[Segment]) -> Result<Self> {
        let mut request = Self::new(WRITE, Opcode::Write, segments)?;
        let write = Write::zeroed()
            .with_remote_address(remote.address)
            .with_remote_stag(remote.key)
            .with_length(request.length);
        request.append(body(&write))?;
        request.append_segments(segments).map(|()| request)
    }

    fn read(remote: Remote, segments: &[Segment]) -> Result<Self> {
        let local = match segments {
            [] => Segment::default(),
            [only] => *only,
            _ => return Err(EINVAL),
        };
        let read = Read::zeroed()
            .with_local_address(local.address)
            .with_local_stag(local.key)
            .with_remote_address(remote.address)
            .with_remote_stag(remote.key)
            .with_length(local.length);
        let mut request = Self::new(READ, Opcode::Read, segments)?;
        request.append(body(&read)).map(|()| request)
    }

    /// Builds a request for a send queue.
    pub(super) fn send(
        operation: Operation,
        flags: SendFlags,
        segments: &[Segment],
    ) -> Result<Self> {
        let (plain, invalidating) = match flags.contains(SendFlag::Solicited) {
            false => (SEND, SEND_INVALIDATE),
            true => (SEND_SOLICITED, SEND_SOLICITED_INVALIDATE),
        };
        let mut request = match operation {
            Operation::Send(Extra::None) => Self::message(plain, 0, segments),
            Operation::Send(Extra::Invalidate(stag)) => Self::message(invalidating, stag, segments),
            Operation::Write {
                remote,
                immediate: None,
            } => Self::write(remote, segments),
            Operation::Read(remote) => Self::read(remote, segments),
            _ => Err(EINVAL),
        }?;
        if flags.contains(SendFlag::Inline) && request.length != 0 {
            return Err(EINVAL);
        }
        // The peer answers reads in order, so one read needs no fence against another.
        let fenced = flags.contains(SendFlag::Fence) && request.opcode != Opcode::Read;
        request.header.set_read_fence(fenced);
        request
            .header
            .set_signaled(flags.contains(SendFlag::Signaled));
        Ok(request)
    }

    /// Builds a request for a receive queue.
    pub(super) fn receive(segments: &[Segment]) -> Result<Self> {
        let mut request = Self::new(RECEIVE, Opcode::Receive, segments)?;
        request.append_segments(segments).map(|()| request)
    }

    pub(super) fn body(&self) -> &[u8] {
        self.body.get(..self.size).unwrap_or_default()
    }
}

#[kunit_tests(amso1100_request)]
mod tests {
    use super::*;

    const REMOTE: Remote = Remote {
        address: 0xa_0000_000b,
        key: 0xc,
    };

    const fn segment(length: u32) -> Segment {
        Segment {
            address: 0x1_0000_0002,
            length,
            key: 3,
        }
    }

    /// Whether the header's second word and the body are `words`.
    fn is(request: Result<WorkRequest>, words: &[u32]) -> bool {
        request.is_ok_and(|request| {
            let found = Iterator::chain(request.header.bytes()[4..8].iter(), request.body());
            found
                .copied()
                .eq(words.iter().flat_map(|word| word.to_be_bytes()))
        })
    }

    #[test]
    fn sends() {
        let flags = SendFlag::Signaled | SendFlag::Solicited;
        let plain = WorkRequest::send(Operation::Send(Extra::None), flags, &[segment(9)]);
        assert!(is(plain, &[0x0362_0101, 9, 0, 3, 9, 1, 2]));
        let invalidate = Operation::Send(Extra::Invalidate(7));
        let fenced = WorkRequest::send(invalidate, SendFlag::Fence.into(), &[segment(9)]);
        assert!(is(fenced, &[0x0262_0102, 9, 7, 3, 9, 1, 2]));
    }

    #[test]
    fn writes_and_reads() {
        let (flags, remote, immediate) = (SendFlags::default(), REMOTE, None);
        let write = Operation::Write { remote, immediate };
        let write = WorkRequest::send(write, flags, &[segment(4), segment(5)]);
        assert!(is(
            write,
            &[0x0562_0200, 0xa, 0xb, 0xc, 9, 3, 4, 1, 2, 3, 5, 1, 2]
        ));
        let read = WorkRequest::send(Operation::Read(REMOTE), flags, &[segment(9)]);
        assert!(is(read, &[0x0662_0000, 1, 2, 0xa, 0xb, 3, 0xc, 9]));
    }

    #[test]
    fn empty_segments_are_dropped_and_an_empty_list_has_a_zeroed_one() {
        let sparse = WorkRequest::receive(&[segment(0), segment(6)]);
        assert!(is(sparse, &[0x0b62_0100, 3, 6, 1, 2]));
        assert!(is(
            WorkRequest::receive(&[segment(0)]),
            &[0x0b62_0000, 0, 0, 0, 0]
        ));
        assert!(is(WorkRequest::receive(&[]), &[0x0b62_0000, 0, 0, 0, 0]));
    }

    #[test]
    fn what_the_card_cannot_do_is_refused() {
        let (flags, send) = (SendFlags::default(), Operation::Send(Extra::None));
        let refused = |operation, flags, segments: &[Segment]| {
            WorkRequest::send(operation, flags, segments).err() == Some(EINVAL)
        };
        assert!(refused(send, flags, &[segment(u32::MAX), segment(1)]));
        assert!(refused(send, flags, &[segment(1); MAX_SEGMENTS + 1]));
        assert!(refused(send, SendFlag::Inline.into(), &[segment(1)]));
        assert!(refused(Operation::Send(Extra::Immediate(1)), flags, &[]));
        assert!(refused(Operation::Read(REMOTE), flags, &[segment(1); 2]));
    }
}
