// SPDX-License-Identifier: GPL-2.0 OR MIT

//! InfiniBand packets. They travel as typed headers, and become bytes for a capture.

mod codec;
mod crc;

pub use codec::{ParseError, GRH_SIZE};

use crate::mad::Mad;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Lid(pub u16);

impl Lid {
    pub const PERMISSIVE: Self = Self(0xffff);
    pub const FIRST_MULTICAST: Self = Self(0xc000);

    pub fn is_multicast(self) -> bool {
        self >= Self::FIRST_MULTICAST && self != Self::PERMISSIVE
    }
}

pub type Gid = [u8; 16];

/// The virtual lane of subnet management.
pub const MANAGEMENT_VL: u8 = 15;
pub const DEFAULT_PKEY: u16 = 0xffff;
/// The Q_Key of QP1.
pub const GSI_QKEY: u32 = 0x8001_0000;

/// Local route header. Its length and next-header fields follow from the rest of the packet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lrh {
    /// Sending sets this from the port's SL-to-VL table, unless it is [`MANAGEMENT_VL`].
    pub vl: u8,
    pub sl: u8,
    pub dlid: Lid,
    pub slid: Lid,
}

/// Global route header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Grh {
    pub traffic_class: u8,
    pub flow_label: u32,
    pub hop_limit: u8,
    pub sgid: Gid,
    pub dgid: Gid,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Transport {
    #[default]
    Rc = 0,
    Uc = 1,
    Ud = 3,
    Xrc = 5,
}

/// The low five bits of an opcode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Operation {
    SendFirst = 0x00,
    SendMiddle = 0x01,
    SendLast = 0x02,
    SendLastImmediate = 0x03,
    #[default]
    SendOnly = 0x04,
    SendOnlyImmediate = 0x05,
    WriteFirst = 0x06,
    WriteMiddle = 0x07,
    WriteLast = 0x08,
    WriteLastImmediate = 0x09,
    WriteOnly = 0x0a,
    WriteOnlyImmediate = 0x0b,
    ReadRequest = 0x0c,
    ReadResponseFirst = 0x0d,
    ReadResponseMiddle = 0x0e,
    ReadResponseLast = 0x0f,
    ReadResponseOnly = 0x10,
    Acknowledge = 0x11,
    AtomicAcknowledge = 0x12,
    CompareSwap = 0x13,
    FetchAdd = 0x14,
    SendLastInvalidate = 0x16,
    SendOnlyInvalidate = 0x17,
    /// The specification has no masked atomics, so these two opcodes are the model's choice.
    MaskedCompareSwap = 0x18,
    MaskedFetchAdd = 0x19,
}

/// Base transport header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bth {
    pub transport: Transport,
    pub operation: Operation,
    pub solicited: bool,
    pub migrated: bool,
    pub pkey: u16,
    pub dest_qp: u32,
    pub ack_request: bool,
    pub psn: u32,
}

/// Datagram extended transport header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Deth {
    pub qkey: u32,
    pub source_qp: u32,
}

/// RDMA extended transport header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reth {
    pub address: u64,
    pub rkey: u32,
    pub length: u32,
}

/// Atomic extended transport header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AtomicEth {
    pub address: u64,
    pub rkey: u32,
    pub swap_or_add: u64,
    /// In a masked addition, the bits whose carry is lost.
    pub compare: u64,
    /// The bits that a masked swap replaces, and those that it compares.
    pub masks: Option<[u64; 2]>,
}

/// Acknowledgement extended transport header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Aeth {
    pub syndrome: u8,
    pub msn: u32,
}

/// A packet. Its sender supplies exactly the extended headers that the opcode calls for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Packet {
    pub lrh: Lrh,
    pub grh: Option<Grh>,
    pub bth: Bth,
    pub deth: Option<Deth>,
    /// The SRQ that an XRC request is for.
    pub xrc_srq: Option<u32>,
    pub reth: Option<Reth>,
    pub atomic: Option<AtomicEth>,
    pub aeth: Option<Aeth>,
    /// The original value, in an atomic acknowledgement.
    pub atomic_ack: Option<u64>,
    pub immediate: Option<u32>,
    /// The R_Key to invalidate.
    pub invalidate: Option<u32>,
    /// Without padding.
    pub payload: Vec<u8>,
}

impl Packet {
    /// A subnet management packet, from QP0 to QP0.
    pub fn smp(slid: Lid, dlid: Lid, mad: &Mad) -> Self {
        Self {
            lrh: Lrh {
                vl: MANAGEMENT_VL,
                sl: 0,
                dlid,
                slid,
            },
            bth: Bth {
                transport: Transport::Ud,
                pkey: DEFAULT_PKEY,
                ..Bth::default()
            },
            deth: Some(Deth::default()),
            payload: mad.0.to_vec(),
            ..Self::default()
        }
    }

    pub fn is_smp(&self) -> bool {
        self.lrh.vl == MANAGEMENT_VL
    }

    /// The management datagram in a packet for QP0 or QP1.
    pub fn mad(&self) -> Option<Mad> {
        let managed = self.bth.transport == Transport::Ud && self.bth.dest_qp <= 1;
        self.payload
            .as_slice()
            .try_into()
            .ok()
            .filter(|_| managed)
            .map(Mad)
    }
}
