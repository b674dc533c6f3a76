// SPDX-License-Identifier: GPL-2.0 OR MIT

//! MPA: the greetings that open a connection, and framing with a CRC. There are no markers.

use crate::amso::packed::{Reader, Writer};

const REQUEST_KEY: &[u8; 16] = b"MPA ID Req Frame";
const REPLY_KEY: &[u8; 16] = b"MPA ID Rep Frame";
const GREETING_SIZE: usize = 20;
const MARKERS: u8 = 0x80;
const CRC: u8 = 0x40;
const REJECT: u8 = 0x20;
const ENHANCED: u8 = 0x10;
const READ_LIMIT_BITS: u16 = 0x3fff;

/// The length before a frame's contents, and the CRC after them.
pub const OVERHEAD: usize = 2 + 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Request,
    Reply,
}

impl Kind {
    fn key(self) -> &'static [u8; 16] {
        match self {
            Self::Request => REQUEST_KEY,
            Self::Reply => REPLY_KEY,
        }
    }
}

/// What the peer sent cannot be understood.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Garbled;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Greeting {
    pub rejects: bool,
    /// The sender's inbound and outbound read limits, which revision 2 adds.
    pub read_limits: Option<(u16, u16)>,
    pub private_data: Vec<u8>,
}

impl Greeting {
    pub fn encode(&self, kind: Kind) -> Vec<u8> {
        let mut flags = CRC | if self.rejects { REJECT } else { 0 };
        let (mut revision, mut data) = (1, Writer::default());
        if let Some((inbound, outbound)) = self.read_limits {
            flags |= ENHANCED;
            (revision, data) = (2, data.u16(inbound).u16(outbound));
        }
        let data = data.bytes(&self.private_data).0;
        Writer::default()
            .bytes(kind.key())
            .u8(flags)
            .u8(revision)
            .u16(data.len() as u16)
            .bytes(&data)
            .0
    }

    /// Takes a greeting off the front of `input`, once all of it is there.
    pub fn take(input: &mut Vec<u8>, kind: Kind) -> Result<Option<Self>, Garbled> {
        if input.len() < GREETING_SIZE {
            return Ok(None);
        }
        let mut reader = Reader(input);
        let (key, flags, revision, length) = (
            reader.bytes(16),
            reader.u8(),
            reader.u8(),
            usize::from(reader.u16()),
        );
        let enhanced = revision == 2 && flags & ENHANCED != 0;
        if key != kind.key() || flags & MARKERS != 0 || !(revision == 1 || enhanced) {
            return Err(Garbled);
        }
        if reader.0.len() < length {
            return Ok(None);
        }
        let mut data = Reader(reader.bytes(length));
        let read_limits =
            enhanced.then(|| (data.u16() & READ_LIMIT_BITS, data.u16() & READ_LIMIT_BITS));
        let greeting = Self {
            rejects: flags & REJECT != 0,
            read_limits,
            private_data: data.0.to_vec(),
        };
        input.drain(..GREETING_SIZE + length);
        Ok(Some(greeting))
    }
}

pub fn frame(contents: &[u8]) -> Vec<u8> {
    let mut frame = Writer::default()
        .u16(contents.len() as u16)
        .bytes(contents)
        .0;
    frame.resize(frame.len().next_multiple_of(4), 0);
    frame.extend(crc32c::crc32c(&frame).to_le_bytes());
    frame
}

/// Takes the contents of the frame at the front of `input`, once all of it is there.
pub fn unframe<'a>(input: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Garbled> {
    let end = 2 + usize::from(Reader(input).u16());
    let Some((covered, rest)) = input.split_at_checked(end.next_multiple_of(4)) else {
        return Ok(None);
    };
    let Some((crc, rest)) = rest.split_first_chunk() else {
        return Ok(None);
    };
    if crc32c::crc32c(covered) != u32::from_le_bytes(*crc) {
        return Err(Garbled);
    }
    *input = rest;
    Ok(Some(&covered[2..end]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_padded_and_checked() {
        let mut framed = frame(b"abc");
        assert_eq!(framed[..8], *b"\0\x03abc\0\0\0");
        assert_eq!(unframe(&mut &framed[..11]), Ok(None));
        assert_eq!(unframe(&mut &framed[..]), Ok(Some(&b"abc"[..])));
        framed[3] ^= 1;
        assert_eq!(unframe(&mut &framed[..]), Err(Garbled));
    }

    #[test]
    fn a_greeting_leaves_what_follows_it() {
        let greeting = Greeting {
            rejects: true,
            read_limits: Some((1, 2)),
            private_data: b"hi".to_vec(),
        };
        let mut input = [greeting.encode(Kind::Reply), b"more".to_vec()].concat();
        assert_eq!(Greeting::take(&mut input, Kind::Request), Err(Garbled));
        assert_eq!(Greeting::take(&mut input, Kind::Reply), Ok(Some(greeting)));
        assert_eq!(input, b"more");
    }
}
