// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Work requests, as the host posts them.

use super::messages::{require, Failure, Header, Status};
use crate::amso::packed::Reader;
use crate::amso::wire::ddp::{ReadRequest, SendKind, Tagged};
use std::ops::Range;

pub const MAX_ENTRIES: u32 = 4;

pub const SEND: u8 = 1;
pub const SEND_INVALIDATE: u8 = 2;
pub const SEND_SOLICITED: u8 = 3;
const SEND_SOLICITED_INVALIDATE: u8 = 4;
pub const WRITE: u8 = 5;
pub const READ: u8 = 6;
pub const RECEIVE: u8 = 11;

pub const SIGNALED: u8 = 1;
pub const READ_FENCE: u8 = 2;

#[derive(Clone, Copy)]
pub enum Operation {
    Send(SendKind),
    Write(Tagged),
    Read(ReadRequest),
    Receive,
}

pub struct Work {
    pub header: Header,
    pub operation: Operation,
    /// The local buffers, each with its length.
    buffers: Vec<(Tagged, u32)>,
    pub length: u32,
    /// The bytes moved so far.
    pub progress: u32,
    /// The length of the stream that the peer must acknowledge before this completes.
    pub completes_at: Option<u64>,
    /// What it completes with if the QP fails.
    pub failure: Status,
}

fn buffer(reader: &mut Reader) -> (Tagged, u32) {
    let (stag, length, offset) = (reader.u32(), reader.u32(), reader.u64());
    (Tagged { stag, offset }, length)
}

impl Work {
    /// Parses a slot of a queue that was created for `max_entries` buffers a request.
    pub fn parse(slot: &[u8], is_receive: bool, max_entries: u32) -> Result<Self, Failure> {
        let reader = &mut Reader(slot);
        let header = Header::read(reader);
        require(
            header.result == Status::Pending as u8,
            "its result is not preset to PENDING",
        )?;
        require(
            header.flags & !(SIGNALED | READ_FENCE) == 0,
            "it has flags that are not known to work",
        )?;
        let (operation, stated_length) = match (header.id, is_receive) {
            (SEND..=SEND_SOLICITED_INVALIDATE, false) => {
                let (length, stag) = (reader.u32(), reader.u32());
                let invalidate = matches!(header.id, SEND_INVALIDATE | SEND_SOLICITED_INVALIDATE)
                    .then_some(stag);
                (
                    Operation::Send(SendKind {
                        solicited: header.id >= SEND_SOLICITED,
                        invalidate,
                    }),
                    Some(length),
                )
            }
            (WRITE, false) => {
                let (offset, stag) = (reader.u64(), reader.u32());
                (
                    Operation::Write(Tagged { stag, offset }),
                    Some(reader.u32()),
                )
            }
            (READ, false) => {
                let (local, remote) = (reader.u64(), reader.u64());
                let sink = Tagged {
                    stag: reader.u32(),
                    offset: local,
                };
                let source = Tagged {
                    stag: reader.u32(),
                    offset: remote,
                };
                let length = reader.u32();
                let operation = Operation::Read(ReadRequest {
                    sink,
                    length,
                    source,
                });
                return Ok(Self::new(header, operation, vec![(sink, length)], length));
            }
            (RECEIVE, true) => {
                let is_blank = reader.0[..16] == [0; 16];
                require(
                    header.entries > 0 || is_blank,
                    "an empty list still needs one zeroed entry",
                )?;
                (Operation::Receive, None)
            }
            _ => {
                return Err(Failure::Violation(format!(
                    "its type {} is not known to work there",
                    header.id
                )))
            }
        };
        require(
            u32::from(header.entries) <= max_entries,
            "it has more entries than the QP was created for",
        )?;
        let buffers: Vec<_> = (0..header.entries).map(|_| buffer(reader)).collect();
        require(
            buffers.iter().all(|&(_, length)| length > 0),
            "it has an entry of length zero",
        )?;
        let length = buffers
            .iter()
            .try_fold(0u32, |sum, &(_, length)| sum.checked_add(length));
        let length = length.filter(|&length| stated_length.unwrap_or(length) == length);
        require(length.is_some(), "its length is not the sum of its entries")?;
        Ok(Self::new(header, operation, buffers, length.unwrap_or(0)))
    }

    fn new(header: Header, operation: Operation, buffers: Vec<(Tagged, u32)>, length: u32) -> Self {
        Self {
            header,
            operation,
            buffers,
            length,
            progress: 0,
            completes_at: None,
            failure: Status::Flushed,
        }
    }

    /// Where `length` bytes from `offset` lie in the buffers, and which of those bytes each part is.
    pub fn parts(
        &self,
        offset: u32,
        length: usize,
    ) -> impl Iterator<Item = (Tagged, Range<usize>)> + '_ {
        let (first, end) = (offset as usize, offset as usize + length);
        let mut next = 0;
        self.buffers.iter().filter_map(move |&(place, size)| {
            let start = next;
            next += size as usize;
            let (from, to) = (first.max(start), end.min(next));
            (from < to).then(|| {
                (
                    place.advanced((from - start) as u32),
                    from - first..to - first,
                )
            })
        })
    }

    pub fn awaits_response(&self) -> bool {
        matches!(self.operation, Operation::Read(_)) && self.completes_at.is_none()
    }
}
