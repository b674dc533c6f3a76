// SPDX-License-Identifier: GPL-2.0 OR MIT

//! LSO: one WQE that Hermon cuts into TCP segments, each in a datagram of its own.

use super::checksum::{locate, protocol, Protocol, IPOIB_HEADER, IPV4_TYPE, TOTAL_LENGTH};
use super::error::{require, violation, Result};
use super::field::{bit, half, word, Field};

/// The flag in the control segment for headers that take more than a line.
const LONG_HEADER: Field = bit(0, 6);
const LINE: usize = 64;
const SEGMENT_SIZE: Field = half(0);
const HEADER_SIZE: Field = half(2);
const PREFIX: usize = 4;

const IP_IDENTIFIER: Field = half(4);
const TCP_SEQUENCE: Field = word(4);
const TCP_WINDOW_REDUCED: Field = bit(0x0c, 23);
const TCP_PUSH: Field = bit(0x0c, 19);
const TCP_FINISH: Field = bit(0x0c, 16);

pub struct Segmentation {
    /// The data in each segment but the last.
    pub size: u64,
    /// The IPoIB, IP and TCP headers of the whole.
    headers: Vec<u8>,
}

impl Segmentation {
    /// Takes the LSO segment from the front of a WQE.
    pub fn take(control: &[u8], rest: &mut &[u8]) -> Result<Self> {
        let short = || violation!("the LSO segment runs past the WQE's size");
        let prefix = rest.get(..PREFIX).ok_or_else(short)?;
        let (size, end) = (
            SEGMENT_SIZE.get(prefix),
            PREFIX + HEADER_SIZE.get(prefix) as usize,
        );
        let (segment, tail) = rest
            .split_at_checked(end.next_multiple_of(16))
            .ok_or_else(short)?;
        require!(size > 0, "the LSO segment asks for segments of no bytes");
        require!(
            LONG_HEADER.is_set(control) == (segment.len() > LINE),
            "the flag for long headers is for LSO segments of more than {LINE} bytes, and no others"
        );
        *rest = tail;
        Ok(Self {
            size,
            headers: segment[PREFIX..end].to_vec(),
        })
    }

    pub fn longest_frame(&self) -> u64 {
        self.headers.len() as u64 + self.size
    }

    /// The frame for segment `index`. Headers that are not those of TCP in IPv4 are only repeated.
    pub fn frame(&self, index: u64, last: bool, data: &[u8]) -> Vec<u8> {
        let mut frame = [&self.headers, data].concat();
        if !self.headers.starts_with(&IPV4_TYPE) || self.headers.len() < IPOIB_HEADER + 4 {
            return frame;
        }
        let length = frame.len() - IPOIB_HEADER;
        TOTAL_LENGTH.set(&mut frame[IPOIB_HEADER..], length as u64);
        let Some((ip, _)) = locate(&frame) else {
            return frame;
        };
        let (ip, tcp) = frame[ip.start..].split_at_mut(ip.len());
        if protocol(ip, tcp) == Some(Protocol::Tcp) {
            IP_IDENTIFIER.set(ip, IP_IDENTIFIER.get(ip) + index);
            TCP_SEQUENCE.set(tcp, TCP_SEQUENCE.get(tcp) + index * self.size);
            for (flag, kept) in [
                (TCP_WINDOW_REDUCED, index == 0),
                (TCP_PUSH, last),
                (TCP_FINISH, last),
            ] {
                flag.set(tcp, kept && flag.is_set(tcp));
            }
        }
        frame
    }
}
