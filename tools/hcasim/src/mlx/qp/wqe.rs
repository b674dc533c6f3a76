// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Send WQEs. The chips differ in how they announce one, not in its segments.

use super::atomic::ATOMIC_SIZE;
use super::buffer::{Buffer, Segment, UNIT};
use super::context::{Service, LOG_MAX_MESSAGE, VECTOR_SIZE};
use super::Engine;
use crate::device::Context;
use crate::mlx::checksum::Wanted;
use crate::mlx::chip::Generation;
use crate::mlx::cq::Syndrome;
use crate::mlx::error::{refusal, require, violation, Error, Result};
use crate::mlx::field::{bit, bits, number, quad, word, Field, Narrow};
use crate::mlx::memory::{Access, KeyChange, Ring};
use crate::mlx::segmentation::Segmentation;
use crate::mlx::Card;
use crate::packet::{AtomicEth, Operation};

const SIGNALLED: Field = bit(0x08, 3);
const SOLICITED: Field = bit(0x08, 1);
const HEADER_CHECKSUM: Field = bit(0x08, 4);
const TRANSPORT_CHECKSUM: Field = bit(0x08, 5);
const STRONG_ORDER: Field = bit(0x08, 7);
const IMMEDIATE: Field = word(0x0c);
const REMOTE_ADDRESS: Field = quad(0);
const REMOTE_KEY: Field = word(8);
const ATOMIC_OPERAND: Field = quad(0);
const ATOMIC_COMPARE: Field = quad(8);
const XRC_SRQ: Field = bits(0x08, 31, 8);
const DATAGRAM_SEGMENT_SIZE: usize = 48;
const DATAGRAM_QP: Field = number(0x20);
const DATAGRAM_QKEY: Field = word(0x24);

mod opcode {
    pub const NOP: u8 = 0x00;
    pub const SEND_INVALIDATE: u8 = 0x01;
    pub const WRITE: u8 = 0x08;
    pub const WRITE_IMMEDIATE: u8 = 0x09;
    pub const SEND: u8 = 0x0a;
    pub const SEND_IMMEDIATE: u8 = 0x0b;
    pub const LSO: u8 = 0x0e;
    pub const READ: u8 = 0x10;
    pub const COMPARE_SWAP: u8 = 0x11;
    pub const FETCH_ADD: u8 = 0x12;
    pub const MASKED_COMPARE_SWAP: u8 = 0x14;
    pub const MASKED_FETCH_ADD: u8 = 0x15;
    pub const BIND: u8 = 0x18;
    pub const REGISTER: u8 = 0x19;
    pub const INVALIDATE: u8 = 0x1b;
}

/// Where a WQE is, in both the ways that a CQE may say it.
#[derive(Clone, Copy)]
pub struct Slot {
    pub counter: u32,
    pub address: u32,
}

impl Slot {
    pub fn new(ring: &Ring, counter: u32) -> Self {
        Self {
            counter,
            address: ring.address(counter) as u32,
        }
    }
}

/// A WQE as a send queue gives it up.
pub struct RawWqe {
    pub slot: Slot,
    pub opcode: u8,
    pub fence: bool,
    pub bytes: Vec<u8>,
}

impl RawWqe {
    /// Reads the WQE at `counter`, whose size is in `units` of 16 bytes.
    pub fn read(
        cx: &Context,
        card: &Card,
        ring: &Ring,
        counter: u32,
        opcode: u8,
        units: u8,
        fence: bool,
    ) -> Result<Self> {
        let size = u64::from(units) * UNIT as u64;
        require!(
            size > 0 && size <= ring.stride().min(card.chip.spec().max_send_wqe.into()),
            "WQE {counter} has a size of {size} bytes, in slots of {}",
            ring.stride()
        );
        let bytes = ring.read(cx.dma, &card.memory, counter, size)?;
        Ok(Self {
            slot: Slot::new(ring, counter),
            opcode,
            fence,
            bytes,
        })
    }
}

/// A chip's way of handing WQEs to the card.
pub trait SendQueue: Send {
    /// The most WQEs that a driver may have posted beyond the last one that made a CQE.
    fn capacity(&self) -> u32;

    /// Takes a doorbell that says more than the QP's number.
    fn announce(&mut self, cx: &Context, card: &Card, doorbell: &[u8]) -> Result;

    /// The next WQE, if there is one.
    fn fetch(&mut self, cx: &Context, card: &Card) -> Result<Option<RawWqe>>;

    /// Inline data may not cross a multiple of this many bytes.
    fn inline_boundary(&self) -> usize {
        usize::MAX
    }
}

#[derive(Clone, Copy)]
pub struct Remote {
    pub address: u64,
    pub key: u32,
}

pub enum Action {
    Send {
        immediate: Option<u32>,
        invalidate: Option<u32>,
    },
    Write {
        remote: Remote,
        immediate: Option<u32>,
    },
    Read(Remote),
    Atomic(Operation, AtomicEth),
    Datagram {
        vector: [u8; VECTOR_SIZE],
        qp: u32,
        qkey: u32,
        immediate: Option<u32>,
        checksums: Wanted,
        segmentation: Option<Segmentation>,
    },
    /// A packet whose headers are in the buffer, and the WQE's first segment.
    Raw([u8; UNIT]),
    /// Work that sends nothing.
    Local(Option<KeyChange>),
    /// The WQE fails once those before it are done.
    Fail(Syndrome),
}

pub struct Work {
    pub slot: Slot,
    pub opcode: u8,
    pub signalled: bool,
    pub solicited: bool,
    pub fence: bool,
    pub xrc_srq: Option<u32>,
    pub action: Action,
    pub buffer: Buffer,
}

impl Work {
    pub fn segmentation(&self) -> Option<&Segmentation> {
        match &self.action {
            Action::Datagram { segmentation, .. } => segmentation.as_ref(),
            _ => None,
        }
    }

    /// Whether the responder answers with data.
    pub fn awaits_data(&self) -> bool {
        matches!(self.action, Action::Read(_) | Action::Atomic(..))
    }
}

/// Takes a segment from the front of a WQE.
fn take<const N: usize>(rest: &mut &[u8]) -> Result<[u8; N]> {
    let (segment, tail) = rest
        .split_first_chunk()
        .ok_or_else(|| violation!("too short for its opcode"))?;
    *rest = tail;
    Ok(*segment)
}

fn take_remote(rest: &mut &[u8]) -> Result<Remote> {
    let segment = take::<UNIT>(rest)?;
    Ok(Remote {
        address: REMOTE_ADDRESS.get(&segment),
        key: REMOTE_KEY.u32(&segment),
    })
}

fn take_atomic(operation: Operation, rest: &mut &[u8]) -> Result<Action> {
    let (Remote { address, key: rkey }, operands) = (take_remote(rest)?, take::<UNIT>(rest)?);
    let pair =
        |segment: [u8; UNIT]| [ATOMIC_OPERAND, ATOMIC_COMPARE].map(|field| field.get(&segment));
    let [swap_or_add, compare] = pair(operands);
    let masks = (operation == Operation::MaskedCompareSwap)
        .then(|| take(rest).map(pair))
        .transpose()?;
    Ok(Action::Atomic(
        operation,
        AtomicEth {
            address,
            rkey,
            swap_or_add,
            compare,
            masks,
        },
    ))
}

impl Engine<'_, '_> {
    fn parse_action(&self, opcode: u8, rest: &mut &[u8]) -> Result<Action> {
        use {opcode::*, Service::*};
        let control = take::<UNIT>(rest)?;
        let value = IMMEDIATE.u32(&control);
        let immediate = matches!(opcode, SEND_IMMEDIATE | WRITE_IMMEDIATE).then_some(value);
        let extended = self.card.is_at_least(Generation::ConnectX);
        let action = match (opcode, self.qp.service) {
            (NOP, _) => return Ok(Action::Local(None)),
            (SEND | SEND_IMMEDIATE, Management { .. }) => Action::Raw(control),
            (SEND | SEND_IMMEDIATE | LSO, Ud) if extended || opcode != LSO => {
                let segment = take::<DATAGRAM_SEGMENT_SIZE>(rest)?;
                let vector = take(&mut segment.as_slice())?;
                // iPXE puts Arbel's 2 in the other end of the word.
                if !self.card.faults.ipxe {
                    self.card.chip.check_address_vector(&vector)?;
                }
                Action::Datagram {
                    vector,
                    qp: DATAGRAM_QP.u32(&segment),
                    qkey: DATAGRAM_QKEY.u32(&segment),
                    immediate,
                    segmentation: (opcode == LSO)
                        .then(|| Segmentation::take(&control, rest))
                        .transpose()?,
                    checksums: Wanted {
                        header: HEADER_CHECKSUM.is_set(&control),
                        transport: TRANSPORT_CHECKSUM.is_set(&control),
                    },
                }
            }
            (SEND | SEND_IMMEDIATE, _) => Action::Send {
                immediate,
                invalidate: None,
            },
            (SEND_INVALIDATE, Rc | Xrc) if extended => Action::Send {
                immediate,
                invalidate: Some(value),
            },
            (WRITE | WRITE_IMMEDIATE, Rc | Uc | Xrc) => Action::Write {
                remote: take_remote(rest)?,
                immediate,
            },
            (READ, Rc | Xrc) => Action::Read(take_remote(rest)?),
            (COMPARE_SWAP, Rc | Xrc) => take_atomic(Operation::CompareSwap, rest)?,
            (FETCH_ADD, Rc | Xrc) => take_atomic(Operation::FetchAdd, rest)?,
            (MASKED_COMPARE_SWAP, Rc | Xrc) if extended => {
                take_atomic(Operation::MaskedCompareSwap, rest)?
            }
            (MASKED_FETCH_ADD, Rc | Xrc) if extended => {
                take_atomic(Operation::MaskedFetchAdd, rest)?
            }
            (BIND, Rc | Uc | Xrc) if extended => Action::Local(Some(KeyChange::Bind(take(rest)?))),
            (REGISTER, Rc | Uc | Xrc) if self.qp.queues.privileged => {
                Action::Local(Some(KeyChange::Register(take(rest)?)))
            }
            (INVALIDATE, Rc | Uc | Xrc) if extended => {
                Action::Local(Some(KeyChange::Invalidate(take(rest)?)))
            }
            (_, service) => {
                return Err(refusal!(
                    BadOpcode,
                    "a {service:?} QP has no opcode {opcode:#x}"
                ))
            }
        };
        require!(
            !matches!(action, Action::Local(_)) || STRONG_ORDER.is_set(&control),
            "a WQE that registers, binds or invalidates must set the strong-order flag"
        );
        Ok(action)
    }

    fn parse_body(&self, raw: &RawWqe) -> std::result::Result<(Action, Buffer), (Syndrome, Error)> {
        let malformed = |error| (Syndrome::LocalOperation, error);
        let mut rest = raw.bytes.as_slice();
        let action = self
            .parse_action(raw.opcode, &mut rest)
            .map_err(malformed)?;
        let segments = self
            .parse_segments(&raw.bytes, raw.bytes.len() - rest.len())
            .map_err(malformed)?;
        let buffer = Buffer {
            pd: self.pd(),
            segments,
        };
        let length = buffer.length();
        let (fits, access) = match action {
            Action::Atomic(..) => (length == ATOMIC_SIZE, Access::LocalWrite),
            Action::Read(_) => (length <= 1 << self.get(LOG_MAX_MESSAGE), Access::LocalWrite),
            Action::Datagram {
                segmentation: Some(ref segmentation),
                ..
            } => (
                segmentation.longest_frame() <= self.mtu()
                    && length <= 1 << self.get(LOG_MAX_MESSAGE),
                Access::LocalRead,
            ),
            Action::Datagram { .. } => (length <= self.mtu(), Access::LocalRead),
            Action::Raw(_) => (length <= 2 * self.mtu(), Access::LocalRead),
            _ => (length <= 1 << self.get(LOG_MAX_MESSAGE), Access::LocalRead),
        };
        if !fits {
            return Err((
                Syndrome::LocalLength,
                refusal!(BadSize, "a length of {length} bytes"),
            ));
        }
        for (segment, ..) in buffer.pieces(0, length) {
            match *segment {
                Segment::Memory {
                    key,
                    address,
                    length,
                } if !self.is_reserved_key(key) => {
                    let checked = self
                        .card
                        .memory
                        .check(key, buffer.pd, access, address, length);
                    checked.map_err(|error| (Syndrome::LocalProtection, error))?;
                }
                Segment::Inline(_) if access == Access::LocalWrite => {
                    return Err(malformed(refusal!(
                        BadParameter,
                        "a read or atomic has inline data"
                    )));
                }
                _ => {}
            }
        }
        Ok((action, buffer))
    }

    pub(super) fn parse(&self, raw: RawWqe) -> Work {
        let (action, buffer) = self.parse_body(&raw).unwrap_or_else(|(syndrome, error)| {
            self.report(&Error {
                reason: format!("WQE {}: {}", raw.slot.counter, error.reason),
                ..error
            });
            (Action::Fail(syndrome), Buffer::default())
        });
        Work {
            slot: raw.slot,
            opcode: raw.opcode,
            signalled: SIGNALLED.is_set(&raw.bytes) || self.qp.queues.signals_all,
            solicited: SOLICITED.is_set(&raw.bytes),
            fence: raw.fence,
            xrc_srq: (self.qp.service == Service::Xrc).then(|| XRC_SRQ.u32(&raw.bytes)),
            action,
            buffer,
        }
    }
}
