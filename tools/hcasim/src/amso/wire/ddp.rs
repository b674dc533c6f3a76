// SPDX-License-Identifier: GPL-2.0 OR MIT

//! DDP segments, and the RDMAP messages in them.

use crate::amso::packed::{Reader, Writer};

const TAGGED: u8 = 0x80;
const LAST: u8 = 0x40;
const DDP_VERSION_BITS: u8 = 0x03;
const DDP_VERSION: u8 = 0x01;
const RDMAP_VERSION_BITS: u8 = 0xc0;
const RDMAP_VERSION: u8 = 0x40;
const OPCODE_BITS: u8 = 0x0f;

const WRITE: u8 = 0;
const READ_REQUEST: u8 = 1;
const READ_RESPONSE: u8 = 2;
const SEND: u8 = 3;
const SEND_INVALIDATE: u8 = 4;
const SEND_SOLICITED: u8 = 5;
const SEND_SOLICITED_INVALIDATE: u8 = 6;
const TERMINATE: u8 = 7;

const SEND_QUEUE: u32 = 0;
const READ_QUEUE: u32 = 1;
const TERMINATE_QUEUE: u32 = 2;

const TAGGED_HEADER: usize = 14;
pub const UNTAGGED_HEADER: usize = 18;
const READ_REQUEST_SIZE: usize = 28;

/// The layer, type and code of an error, as a Terminate message carries them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cause(pub u16);

impl Cause {
    pub const LOCAL_FAILURE: Self = Self(0x0000);
    pub const SOURCE_STAG: Self = Self(0x0100);
    pub const SOURCE_BOUNDS: Self = Self(0x0101);
    pub const ACCESS_RIGHTS: Self = Self(0x0102);
    pub const SOURCE_DOMAIN: Self = Self(0x0103);
    pub const CANNOT_INVALIDATE: Self = Self(0x0109);
    const RDMAP_VERSION: Self = Self(0x0205);
    pub const UNEXPECTED_OPCODE: Self = Self(0x0206);
    const MALFORMED: Self = Self(0x0207);
    pub const SINK_STAG: Self = Self(0x1100);
    pub const SINK_BOUNDS: Self = Self(0x1101);
    pub const SINK_DOMAIN: Self = Self(0x1102);
    const QUEUE_NUMBER: Self = Self(0x1201);
    pub const NO_BUFFER: Self = Self(0x1202);
    pub const SEQUENCE: Self = Self(0x1203);
    pub const TOO_LONG: Self = Self(0x1205);
    const DDP_VERSION: Self = Self(0x1206);
    pub const CRC: Self = Self(0x2002);
}

/// A place in a registered buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tagged {
    pub stag: u32,
    pub offset: u64,
}

impl Tagged {
    fn read(reader: &mut Reader) -> Self {
        Self {
            stag: reader.u32(),
            offset: reader.u64(),
        }
    }

    fn write(self, writer: Writer) -> Writer {
        writer.u32(self.stag).u64(self.offset)
    }

    pub fn advanced(self, bytes: u32) -> Self {
        Self {
            offset: self.offset.wrapping_add(bytes.into()),
            ..self
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadRequest {
    pub sink: Tagged,
    pub length: u32,
    pub source: Tagged,
}

/// How a Send differs from a plain one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SendKind {
    pub solicited: bool,
    pub invalidate: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header {
    Write(Tagged),
    ReadResponse(Tagged),
    Send {
        kind: SendKind,
        sequence: u32,
        offset: u32,
    },
    Read {
        request: ReadRequest,
        sequence: u32,
    },
    Terminate(Cause),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment<'a> {
    pub header: Header,
    /// Whether it ends its message.
    pub last: bool,
    pub payload: &'a [u8],
}

impl<'a> Segment<'a> {
    pub fn encode(&self) -> Vec<u8> {
        let control = DDP_VERSION | if self.last { LAST } else { 0 };
        let start = |tagged, opcode| {
            Writer::default()
                .u8(control | tagged)
                .u8(RDMAP_VERSION | opcode)
        };
        let header = match self.header {
            Header::Write(place) => place.write(start(TAGGED, WRITE)),
            Header::ReadResponse(place) => place.write(start(TAGGED, READ_RESPONSE)),
            Header::Send {
                kind,
                sequence,
                offset,
            } => {
                let opcode = match (kind.solicited, kind.invalidate) {
                    (false, None) => SEND,
                    (false, Some(_)) => SEND_INVALIDATE,
                    (true, None) => SEND_SOLICITED,
                    (true, Some(_)) => SEND_SOLICITED_INVALIDATE,
                };
                start(0, opcode).words(&[
                    kind.invalidate.unwrap_or(0),
                    SEND_QUEUE,
                    sequence,
                    offset,
                ])
            }
            Header::Read { request, sequence } => {
                let header = start(0, READ_REQUEST).words(&[0, READ_QUEUE, sequence, 0]);
                request
                    .source
                    .write(request.sink.write(header).u32(request.length))
            }
            Header::Terminate(cause) => start(0, TERMINATE)
                .words(&[0, TERMINATE_QUEUE, 1, 0])
                .u16(cause.0)
                .u16(0),
        };
        header.bytes(self.payload).0
    }

    pub fn parse(bytes: &'a [u8]) -> Result<Self, Cause> {
        let mut reader = Reader(bytes);
        let (control, rdmap) = (reader.u8(), reader.u8());
        let tagged = control & TAGGED != 0;
        if bytes.len()
            < if tagged {
                TAGGED_HEADER
            } else {
                UNTAGGED_HEADER
            }
        {
            return Err(Cause::MALFORMED);
        } else if control & DDP_VERSION_BITS != DDP_VERSION {
            return Err(Cause::DDP_VERSION);
        } else if rdmap & RDMAP_VERSION_BITS != RDMAP_VERSION {
            return Err(Cause::RDMAP_VERSION);
        }
        let header = match (tagged, rdmap & OPCODE_BITS) {
            (true, WRITE) => Header::Write(Tagged::read(&mut reader)),
            (true, READ_RESPONSE) => Header::ReadResponse(Tagged::read(&mut reader)),
            (true, _) => return Err(Cause::UNEXPECTED_OPCODE),
            (false, opcode) => untagged(opcode, &mut reader)?,
        };
        Ok(Self {
            header,
            last: control & LAST != 0,
            payload: reader.0,
        })
    }
}

fn untagged(opcode: u8, reader: &mut Reader) -> Result<Header, Cause> {
    let (stag, queue, sequence, offset) = (reader.u32(), reader.u32(), reader.u32(), reader.u32());
    match (opcode, queue) {
        (SEND..=SEND_SOLICITED_INVALIDATE, SEND_QUEUE) => {
            let invalidate =
                matches!(opcode, SEND_INVALIDATE | SEND_SOLICITED_INVALIDATE).then_some(stag);
            Ok(Header::Send {
                kind: SendKind {
                    solicited: opcode >= SEND_SOLICITED,
                    invalidate,
                },
                sequence,
                offset,
            })
        }
        (READ_REQUEST, READ_QUEUE) if reader.0.len() == READ_REQUEST_SIZE => {
            let request = ReadRequest {
                sink: Tagged::read(reader),
                length: reader.u32(),
                source: Tagged::read(reader),
            };
            Ok(Header::Read { request, sequence })
        }
        (READ_REQUEST, READ_QUEUE) => Err(Cause::MALFORMED),
        (TERMINATE, TERMINATE_QUEUE) => Ok(Header::Terminate(Cause(reader.u16()))),
        (READ_REQUEST | SEND..=TERMINATE, _) => Err(Cause::QUEUE_NUMBER),
        _ => Err(Cause::UNEXPECTED_OPCODE),
    }
}
