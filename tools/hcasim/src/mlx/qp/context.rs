// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The QP context. The chips agree on most of it.

use super::Engine;
use crate::mlx::chip::Generation;
use crate::mlx::error::{violation, Result};
use crate::mlx::field::{bit, bits, byte, half, number, word, Field, Narrow};
use crate::mlx::Card;
use crate::packet::{Bth, Gid, Grh, Lid, Lrh, Packet, Transport};
use std::ops::Range;

pub const CONTEXT_SIZE: usize = 0x100;

pub const STATE: Field = bits(0x00, 31, 28);
const SERVICE: Field = bits(0x00, 19, 16);
const SERVICE_XRC: u8 = 6;
pub const MIGRATION: Field = bits(0x00, 12, 11);
pub const MTU: Field = bits(0x08, 31, 29);
pub const LOG_MAX_MESSAGE: Field = bits(0x08, 28, 24);
/// The logarithms of a ring's size, and of its stride in units of 16 bytes.
pub const RECEIVE_RING: (Field, Field) = (bits(0x08, 22, 19), bits(0x08, 18, 16));
pub const SEND_RING: (Field, Field) = (bits(0x08, 14, 11), bits(0x08, 10, 8));
pub const UAR: Field = number(0x0c);
pub const REMOTE_QP: Field = number(0x14);
pub const LOG_READS_OUT: Field = bits(0x70, 23, 21);
pub const RETRIES: Field = bits(0x70, 18, 16);
pub const SEND_PSN: Field = number(0x78);
pub const SEND_CQ: Field = number(0x7c);
pub const LOG_READS_IN: Field = bits(0x90, 23, 21);
pub const ALLOWS_READ: Field = bit(0x90, 15);
pub const ALLOWS_WRITE: Field = bit(0x90, 14);
pub const ALLOWS_ATOMIC: Field = bit(0x90, 13);
pub const RNR_TIMER: Field = bits(0x94, 28, 24);
pub const RECEIVE_PSN: Field = number(0x94);
pub const RECEIVE_CQ: Field = number(0x9c);
pub const QKEY: Field = word(0xa8);
pub const USES_SRQ: Field = bit(0xac, 24);
pub const SRQ: Field = number(0xac);

/// The rest of the context.
pub struct QpLayout {
    pub pd: Field,
    /// Where the primary path begins. Its first 32 bytes are shaped like an address vector.
    pub path: usize,
    pub alternate_path: Range<usize>,
    pub service_level: Field,
    pub rnr_retries: Field,
    /// The index of the interface counter.
    pub counter: Option<Field>,
    /// What INIT2RTR takes besides the fields that the chips share.
    pub to_ready_to_receive: &'static [Field],
    /// The fields of this chip's own optional parameters, each with its bit in the mask.
    pub options: &'static [(u8, Field)],
}

impl QpLayout {
    pub fn pkey_index(&self) -> Field {
        bits(self.path, 6, 0)
    }

    pub fn ack_timeout(&self) -> Field {
        bits(self.path + 8, 31, 27)
    }

    /// The bytes of the primary path that say where packets go.
    pub fn address(&self) -> [Range<usize>; 2] {
        [
            self.path + 5..self.path + 8,
            self.path + 9..self.path + VECTOR_SIZE,
        ]
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Service {
    Rc,
    Uc,
    Ud,
    Xrc,
    /// QP0 or QP1, whose driver builds the headers.
    Management {
        qp: u32,
        port: u8,
    },
}

pub fn is_xrc(context: &[u8]) -> bool {
    SERVICE.u8(context) == SERVICE_XRC
}

impl Service {
    pub fn parse(card: &Card, context: &[u8], special: Option<(u32, u8)>) -> Result<Self> {
        match (SERVICE.u8(context), special) {
            (0, None) => Ok(Self::Rc),
            (1, None) => Ok(Self::Uc),
            (3, None) => Ok(Self::Ud),
            (SERVICE_XRC, None) if card.is_at_least(Generation::ConnectX) => Ok(Self::Xrc),
            (7, Some((qp, port))) => Ok(Self::Management { qp, port }),
            (7, None) => Err(violation!(
                "the MLX transport is for the QPs that CONF_SPECIAL_QP named"
            )),
            (service, Some(_)) => Err(violation!(
                "a special QP has service type {service}, not MLX"
            )),
            (service, None) => Err(violation!("this card has no service type {service}")),
        }
    }

    pub fn is_reliable(self) -> bool {
        matches!(self, Self::Rc | Self::Xrc)
    }

    pub fn is_connected(self) -> bool {
        self.is_reliable() || self == Self::Uc
    }

    pub fn transport(self) -> Transport {
        match self {
            Self::Rc => Transport::Rc,
            Self::Uc => Transport::Uc,
            Self::Xrc => Transport::Xrc,
            Self::Ud | Self::Management { .. } => Transport::Ud,
        }
    }
}

pub const VECTOR_SIZE: usize = 32;
pub const VECTOR_PORT: Field = bits(0, 25, 24);
pub const VECTOR_PD: Field = number(0);
pub const VECTOR_IS_GLOBAL: Field = bit(4, 23);
const VECTOR_PATH_BITS: Field = bits(4, 22, 16);
pub const VECTOR_DLID: Field = half(6);
const VECTOR_GID_INDEX: Field = byte(9);
const VECTOR_HOP_LIMIT: Field = byte(0x0b);
pub const VECTOR_SL: Field = bits(0x0c, 31, 28);
const VECTOR_CLASS: Field = bits(0x0c, 27, 20);
const VECTOR_FLOW: Field = bits(0x0c, 19, 0);
const VECTOR_DGID: usize = 0x10;

impl Engine<'_, '_> {
    pub(super) fn layout(&self) -> &'static QpLayout {
        self.card.chip.qp_layout()
    }

    pub(super) fn get(&self, field: Field) -> u32 {
        field.u32(&self.qp.context)
    }

    pub(super) fn pd(&self) -> u32 {
        self.get(self.layout().pd)
    }

    pub(super) fn mtu(&self) -> u64 {
        128 << self.get(MTU)
    }

    pub(super) fn port(&self) -> u8 {
        match self.qp.service {
            Service::Management { port, .. } => port,
            _ => self.card.chip.qp_port(&self.qp.context),
        }
    }

    pub(super) fn pkey(&self) -> u16 {
        self.cx
            .agent()
            .port(self.port())
            .pkey(self.get(self.layout().pkey_index()) as usize)
    }

    /// The bits of a LID that choose among the port's LIDs.
    pub(super) fn path_bits(&self, lid: u16) -> u8 {
        (lid % (1 << self.cx.agent().port(self.port()).lmc())) as u8
    }

    pub(super) fn source_lid(&self, path_bits: u16) -> Lid {
        Lid(self.cx.agent().port(self.port()).lid().0 | u16::from(self.path_bits(path_bits)))
    }

    /// The routing headers, and the part of the BTH that all the QP's packets share.
    pub(super) fn addressed(&self, vector: &[u8], sl: u8, dest_qp: u32) -> Packet {
        let grh = VECTOR_IS_GLOBAL.is_set(vector).then(|| {
            // Arbel numbers the GIDs of both ports in one run.
            let gid_index = VECTOR_GID_INDEX.u16(vector) % self.card.chip.spec().gids;
            Grh {
                traffic_class: VECTOR_CLASS.u8(vector),
                flow_label: VECTOR_FLOW.u32(vector),
                hop_limit: VECTOR_HOP_LIMIT.u8(vector),
                sgid: self.cx.agent().port(self.port()).gid(gid_index.into()),
                dgid: Gid::try_from(&vector[VECTOR_DGID..VECTOR_SIZE]).unwrap_or_default(),
            }
        });
        let slid = self.source_lid(VECTOR_PATH_BITS.u16(vector));
        let transport = self.qp.service.transport();
        Packet {
            lrh: Lrh {
                vl: 0,
                sl,
                dlid: Lid(VECTOR_DLID.u16(vector)),
                slid,
            },
            grh,
            bth: Bth {
                transport,
                migrated: self.has_migrated(),
                pkey: self.pkey(),
                dest_qp,
                ..Bth::default()
            },
            ..Packet::default()
        }
    }

    pub(super) fn primary_path(&self) -> &[u8] {
        &self.qp.context[self.layout().path..][..VECTOR_SIZE]
    }

    /// A packet for the peer of a connected QP.
    pub(super) fn to_peer(&self) -> Packet {
        self.addressed(
            self.primary_path(),
            self.get(self.layout().service_level) as u8,
            self.get(REMOTE_QP),
        )
    }
}
