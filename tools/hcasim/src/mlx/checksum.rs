// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Checksum offload for IPv4 in IPoIB datagrams.

use super::field::{bits, byte, half, Field, Narrow};
use std::ops::Range;

/// The IPoIB header, and the type in it that stands for IPv4.
pub const IPOIB_HEADER: usize = 4;
pub const IPV4_TYPE: [u8; 2] = [0x08, 0x00];
const SHORTEST_HEADER: usize = 20;
const HEADER_WORDS: Field = bits(0, 27, 24);
pub const TOTAL_LENGTH: Field = half(2);
/// The flag for more fragments, and the offset.
const FRAGMENT: Field = bits(4, 13, 0);
const PROTOCOL: Field = byte(9);
const HEADER_CHECKSUM: Field = half(10);
const ADDRESSES: Range<usize> = 12..20;

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Tcp = 6,
    Udp = 17,
}

impl Protocol {
    /// Where its header keeps the checksum.
    fn checksum_offset(self) -> usize {
        match self {
            Self::Tcp => 16,
            Self::Udp => 6,
        }
    }
}

/// The offload, as INIT_HCA sets it up.
#[derive(Clone, Copy)]
pub struct Offload {
    /// The card adds the pseudo-header when it sends. Otherwise the checksum field holds its sum.
    pub sends_pseudo_header: bool,
    pub receives_pseudo_header: bool,
}

/// The checksums that a WQE asks for.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub header: bool,
    pub transport: bool,
}

/// What a CQE says of an IPv4 packet.
#[derive(Clone, Copy, Default)]
pub struct Findings {
    pub header_ok: bool,
    pub protocol: Option<Protocol>,
    /// The sum of the TCP or UDP segment, which is all-ones if that is intact.
    pub sum: u16,
}

/// The one's complement sum of some parts, all but the last of even length.
fn sum(parts: &[&[u8]]) -> u16 {
    let words = parts.iter().flat_map(|part| part.chunks(2));
    words.fold(0, |total, word| {
        let (total, carry) =
            total.overflowing_add(u16::from_be_bytes([word[0], *word.get(1).unwrap_or(&0)]));
        total + u16::from(carry)
    })
}

/// Where the IPv4 header of a frame is, and where its data.
pub fn locate(frame: &[u8]) -> Option<(Range<usize>, Range<usize>)> {
    let packet = frame
        .get(IPOIB_HEADER..)
        .filter(|packet| packet.len() >= SHORTEST_HEADER)?;
    let (header, total) = (
        4 * HEADER_WORDS.get(packet) as usize,
        TOTAL_LENGTH.get(packet) as usize,
    );
    let fits = frame.starts_with(&IPV4_TYPE)
        && (SHORTEST_HEADER..=total).contains(&header)
        && total <= packet.len();
    let data = IPOIB_HEADER + header;
    fits.then_some((IPOIB_HEADER..data, data..IPOIB_HEADER + total))
}

/// The protocol of `data`, if that is a whole TCP or UDP segment.
pub fn protocol(header: &[u8], data: &[u8]) -> Option<Protocol> {
    [Protocol::Tcp, Protocol::Udp]
        .into_iter()
        .find(|&protocol| {
            PROTOCOL.u8(header) == protocol as u8
                && !FRAGMENT.is_set(header)
                && data.len() >= protocol.checksum_offset() + 2
        })
}

fn segment_sum(header: &[u8], data: &[u8], with_pseudo_header: bool) -> u16 {
    if !with_pseudo_header {
        return sum(&[data]);
    }
    let length = (data.len() as u16).to_be_bytes();
    sum(&[&header[ADDRESSES], &[0, PROTOCOL.u8(header)], &length, data])
}

impl Offload {
    /// Writes checksums into a frame that is leaving. Anything but IPv4 stays as it is.
    pub fn insert(self, frame: &mut [u8], wanted: Wanted) {
        let Some((header, data)) = locate(frame) else {
            return;
        };
        let (header, data) = frame[header.start..data.end].split_at_mut(header.len());
        if wanted.header {
            HEADER_CHECKSUM.set(header, 0u16);
            HEADER_CHECKSUM.set(header, !sum(&[header]));
        }
        if let Some(protocol) = protocol(header, data).filter(|_| wanted.transport) {
            let field = half(protocol.checksum_offset());
            if self.sends_pseudo_header {
                field.set(data, 0u16);
            }
            let checksum = !segment_sum(header, data, self.sends_pseudo_header);
            // To UDP, zero means that there is no checksum.
            let reserved = checksum == 0 && protocol == Protocol::Udp;
            field.set(data, if reserved { u16::MAX } else { checksum });
        }
    }

    pub fn examine(self, frame: &[u8]) -> Option<Findings> {
        let (header, data) = locate(frame).map(|(header, data)| (&frame[header], &frame[data]))?;
        let protocol = protocol(header, data);
        Some(Findings {
            header_ok: sum(&[header]) == u16::MAX,
            protocol,
            sum: protocol.map_or(0, |_| {
                segment_sum(header, data, self.receives_pseudo_header)
            }),
        })
    }
}
