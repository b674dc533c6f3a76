// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Packets as bytes.

use super::*;
use crate::bits::Field;

const LRH_SIZE: usize = 8;
pub const GRH_SIZE: usize = 40;
const BTH_SIZE: usize = 12;
const ICRC_SIZE: usize = 4;

const LRH_VL: Field = Field::bits(0, 4);
const LRH_SL: Field = Field::bits(8, 4);
const LRH_NEXT: Field = Field::bits(14, 2);
const LRH_DLID: Field = Field::bytes(2, 2);
const LRH_WORDS: Field = Field::bits(37, 11);
const LRH_SLID: Field = Field::bytes(6, 2);
const NEXT_IS_BTH: u64 = 2;
const NEXT_IS_GRH: u64 = 3;

const GRH_VERSION: Field = Field::bits(0, 4);
const GRH_CLASS: Field = Field::bits(4, 8);
const GRH_FLOW: Field = Field::bits(12, 20);
const GRH_LENGTH: Field = Field::bytes(4, 2);
const GRH_NEXT: Field = Field::bytes(6, 1);
const GRH_HOPS: Field = Field::bytes(7, 1);
const GRH_NEXT_IS_BTH: u8 = 0x1b;

const BTH_TRANSPORT: Field = Field::bits(0, 3);
const BTH_OPERATION: Field = Field::bits(3, 5);
const BTH_SOLICITED: Field = Field::bits(8, 1);
const BTH_MIGRATED: Field = Field::bits(9, 1);
const BTH_PAD: Field = Field::bits(10, 2);
const BTH_PKEY: Field = Field::bytes(2, 2);
const BTH_DEST_QP: Field = Field::bytes(5, 3);
const BTH_ACK_REQUEST: Field = Field::bits(64, 1);
const BTH_PSN: Field = Field::bytes(9, 3);

const DETH_QKEY: Field = Field::bytes(0, 4);
const DETH_SOURCE_QP: Field = Field::bytes(5, 3);

/// Why some bytes are not a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParseError {
    Truncated,
    /// The LRH announces a raw packet.
    NotTransport,
    /// The opcode is not a UD send.
    NotDatagram,
}

fn take<'a, const N: usize>(bytes: &mut &'a [u8]) -> Result<&'a [u8; N], ParseError> {
    let (head, rest) = bytes.split_first_chunk().ok_or(ParseError::Truncated)?;
    *bytes = rest;
    Ok(head)
}

impl Grh {
    fn parse(bytes: &mut &[u8]) -> Result<Self, ParseError> {
        let head = take::<8>(bytes)?;
        Ok(Self {
            traffic_class: GRH_CLASS.get(head) as u8,
            flow_label: GRH_FLOW.get(head) as u32,
            hop_limit: GRH_HOPS.get(head) as u8,
            sgid: *take(bytes)?,
            dgid: *take(bytes)?,
        })
    }
}

impl Packet {
    /// Parses a datagram whose headers a driver has built. `bytes` runs from the LRH to the end of
    /// the padding, without the CRCs.
    pub fn parse_datagram(mut bytes: &[u8]) -> Result<Self, ParseError> {
        let lrh = take::<LRH_SIZE>(&mut bytes)?;
        let grh = match LRH_NEXT.get(lrh) {
            NEXT_IS_BTH => None,
            NEXT_IS_GRH => Some(Grh::parse(&mut bytes)?),
            _ => return Err(ParseError::NotTransport),
        };
        let bth = take::<BTH_SIZE>(&mut bytes)?;
        let operation = [Operation::SendOnly, Operation::SendOnlyImmediate]
            .into_iter()
            .find(|&operation| operation as u64 == BTH_OPERATION.get(bth))
            .filter(|_| BTH_TRANSPORT.get(bth) == Transport::Ud as u64)
            .ok_or(ParseError::NotDatagram)?;
        let deth = take::<8>(&mut bytes)?;
        let immediate = match operation {
            Operation::SendOnlyImmediate => Some(u32::from_be_bytes(*take(&mut bytes)?)),
            _ => None,
        };
        let length = bytes
            .len()
            .checked_sub(BTH_PAD.get(bth) as usize)
            .ok_or(ParseError::Truncated)?;
        Ok(Self {
            lrh: Lrh {
                vl: LRH_VL.get(lrh) as u8,
                sl: LRH_SL.get(lrh) as u8,
                dlid: Lid(LRH_DLID.get(lrh) as u16),
                slid: Lid(LRH_SLID.get(lrh) as u16),
            },
            grh,
            bth: Bth {
                transport: Transport::Ud,
                operation,
                solicited: BTH_SOLICITED.is_set(bth),
                migrated: BTH_MIGRATED.is_set(bth),
                pkey: BTH_PKEY.get(bth) as u16,
                dest_qp: BTH_DEST_QP.get(bth) as u32,
                ack_request: BTH_ACK_REQUEST.is_set(bth),
                psn: BTH_PSN.get(bth) as u32,
            },
            deth: Some(Deth {
                qkey: DETH_QKEY.get(deth) as u32,
                source_qp: DETH_SOURCE_QP.get(deth) as u32,
            }),
            immediate,
            payload: bytes[..length].to_vec(),
            ..Self::default()
        })
    }

    /// The bytes from the BTH to the ICRC.
    fn transport_length(&self) -> usize {
        let extended = [
            (self.deth.is_some(), 8),
            (self.xrc_srq.is_some(), 4),
            (self.reth.is_some(), 16),
            (self.atomic.is_some(), 28),
            (self.atomic.is_some_and(|atomic| atomic.masks.is_some()), 16),
            (self.aeth.is_some(), 4),
            (self.atomic_ack.is_some(), 8),
            (self.immediate.is_some(), 4),
            (self.invalidate.is_some(), 4),
        ];
        let extended: usize = extended
            .iter()
            .map(|&(present, size)| usize::from(present) * size)
            .sum();
        BTH_SIZE + extended + self.payload.len().next_multiple_of(4) + ICRC_SIZE
    }

    /// The length from the LRH to the ICRC, in words of 4 bytes.
    pub fn words(&self) -> u64 {
        (LRH_SIZE + self.grh.map_or(0, |_| GRH_SIZE) + self.transport_length()) as u64 / 4
    }

    /// The GRH as a UD receive buffer gets it.
    pub fn grh_bytes(&self) -> Option<[u8; GRH_SIZE]> {
        let grh = self.grh?;
        let mut bytes = [0; GRH_SIZE];
        GRH_VERSION.set(&mut bytes, 6u8);
        GRH_CLASS.set(&mut bytes, grh.traffic_class);
        GRH_FLOW.set(&mut bytes, grh.flow_label);
        GRH_LENGTH.set(&mut bytes, self.transport_length() as u64);
        GRH_NEXT.set(&mut bytes, GRH_NEXT_IS_BTH);
        GRH_HOPS.set(&mut bytes, grh.hop_limit);
        bytes[8..24].copy_from_slice(&grh.sgid);
        bytes[24..].copy_from_slice(&grh.dgid);
        Some(bytes)
    }

    fn lrh_bytes(&self) -> [u8; LRH_SIZE] {
        let mut bytes = [0; LRH_SIZE];
        LRH_VL.set(&mut bytes, self.lrh.vl);
        LRH_SL.set(&mut bytes, self.lrh.sl);
        LRH_NEXT.set(&mut bytes, self.grh.map_or(NEXT_IS_BTH, |_| NEXT_IS_GRH));
        LRH_DLID.set(&mut bytes, self.lrh.dlid.0);
        LRH_WORDS.set(&mut bytes, self.words());
        LRH_SLID.set(&mut bytes, self.lrh.slid.0);
        bytes
    }

    fn bth_bytes(&self) -> [u8; BTH_SIZE] {
        let mut bytes = [0; BTH_SIZE];
        BTH_TRANSPORT.set(&mut bytes, self.bth.transport as u8);
        BTH_OPERATION.set(&mut bytes, self.bth.operation as u8);
        BTH_SOLICITED.set(&mut bytes, self.bth.solicited);
        BTH_MIGRATED.set(&mut bytes, self.bth.migrated);
        BTH_PAD.set(&mut bytes, self.payload.len().wrapping_neg() as u64);
        BTH_PKEY.set(&mut bytes, self.bth.pkey);
        BTH_DEST_QP.set(&mut bytes, self.bth.dest_qp);
        BTH_ACK_REQUEST.set(&mut bytes, self.bth.ack_request);
        BTH_PSN.set(&mut bytes, self.bth.psn);
        bytes
    }

    fn append_extended_headers(&self, bytes: &mut Vec<u8>) {
        if let Some(deth) = self.deth {
            bytes.extend(deth.qkey.to_be_bytes());
            bytes.extend(deth.source_qp.to_be_bytes());
        }
        bytes.extend(self.xrc_srq.into_iter().flat_map(u32::to_be_bytes));
        if let Some(reth) = self.reth {
            bytes.extend(reth.address.to_be_bytes());
            bytes.extend(reth.rkey.to_be_bytes());
            bytes.extend(reth.length.to_be_bytes());
        }
        if let Some(atomic) = self.atomic {
            bytes.extend(atomic.address.to_be_bytes());
            bytes.extend(atomic.rkey.to_be_bytes());
            bytes.extend(atomic.swap_or_add.to_be_bytes());
            bytes.extend(atomic.compare.to_be_bytes());
            bytes.extend(
                atomic
                    .masks
                    .into_iter()
                    .flatten()
                    .flat_map(u64::to_be_bytes),
            );
        }
        if let Some(aeth) = self.aeth {
            bytes.push(aeth.syndrome);
            bytes.extend(&aeth.msn.to_be_bytes()[1..]);
        }
        bytes.extend(self.atomic_ack.into_iter().flat_map(u64::to_be_bytes));
        bytes.extend(
            self.immediate
                .into_iter()
                .chain(self.invalidate)
                .flat_map(u32::to_be_bytes),
        );
    }

    /// The packet as on the wire, from the LRH to the VCRC.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = self.lrh_bytes().to_vec();
        bytes.extend(self.grh_bytes().into_iter().flatten());
        bytes.extend(self.bth_bytes());
        self.append_extended_headers(&mut bytes);
        bytes.extend(&self.payload);
        bytes.resize(bytes.len().next_multiple_of(4), 0);
        bytes.extend(crc::invariant(&bytes, self.grh.is_some()));
        bytes.extend(crc::variant(&bytes));
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn datagram() -> Packet {
        Packet {
            lrh: Lrh {
                vl: 1,
                sl: 2,
                dlid: Lid(0xc001),
                slid: Lid(4),
            },
            grh: Some(Grh {
                traffic_class: 5,
                flow_label: 6,
                hop_limit: 7,
                sgid: [8; 16],
                dgid: [9; 16],
            }),
            bth: Bth {
                transport: Transport::Ud,
                operation: Operation::SendOnlyImmediate,
                psn: 10,
                ..Bth::default()
            },
            deth: Some(Deth {
                qkey: 11,
                source_qp: 12,
            }),
            immediate: Some(13),
            payload: b"hello".to_vec(),
            ..Packet::default()
        }
    }

    #[test]
    fn a_datagram_survives_encoding() {
        let bytes = datagram().to_bytes();
        assert_eq!(bytes.len() as u64, datagram().words() * 4 + 2);
        assert_eq!(
            Packet::parse_datagram(&bytes[..bytes.len() - 6]),
            Ok(datagram())
        );
        assert_eq!(
            Packet::parse_datagram(&bytes[..50]),
            Err(ParseError::Truncated)
        );
    }

    #[test]
    fn only_the_variant_crc_covers_the_virtual_lane() {
        let mut moved = datagram();
        moved.lrh.vl = 3;
        let (before, after) = (datagram().to_bytes(), moved.to_bytes());
        let vcrc = before.len() - 2;
        assert_eq!(before[1..vcrc], after[1..vcrc]);
        assert_ne!(before[vcrc..], after[vcrc..]);
    }
}
