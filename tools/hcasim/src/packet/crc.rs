// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The two CRCs that end a packet. Both go on the wire least significant byte first.

/// The CRC of the fields that no switch or router changes. `packet` starts at the LRH.
pub fn invariant(packet: &[u8], has_grh: bool) -> [u8; 4] {
    let mut masked = packet.to_vec();
    let bth = if has_grh {
        // The whole LRH, then the traffic class, flow label and hop limit.
        masked[..8].fill(0xff);
        masked[8] |= 0x0f;
        masked[9..12].fill(0xff);
        masked[15] = 0xff;
        48
    } else {
        // The virtual lane.
        masked[0] |= 0xf0;
        8
    };
    masked[bth + 4] = 0xff;
    crc32fast::hash(&masked).to_le_bytes()
}

/// The CRC of everything before it, with the polynomial 0x100b.
pub fn variant(packet: &[u8]) -> [u8; 2] {
    const POLYNOMIAL: u16 = 0x100b_u16.reverse_bits();
    let shift = |crc: u16, _| (crc >> 1) ^ if crc & 1 == 1 { POLYNOMIAL } else { 0 };
    let crc = packet
        .iter()
        .fold(!0, |crc, &byte| (0..8).fold(crc ^ u16::from(byte), shift));
    (!crc).to_le_bytes()
}
