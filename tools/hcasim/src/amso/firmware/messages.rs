// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The header that starts every message, and the numbers that go in it.

use crate::amso::packed::{Reader, Writer};

pub mod request {
    pub const RNIC_OPEN: u8 = 1;
    pub const RNIC_QUERY: u8 = 2;
    pub const RNIC_SETCONFIG: u8 = 3;
    pub const RNIC_CLOSE: u8 = 5;
    pub const CQ_CREATE: u8 = 6;
    pub const CQ_DESTROY: u8 = 9;
    pub const QP_CONNECT: u8 = 10;
    pub const QP_CREATE: u8 = 17;
    pub const QP_MODIFY: u8 = 19;
    pub const QP_DESTROY: u8 = 20;
    pub const NSMR_REGISTER: u8 = 22;
    pub const NSMR_PBL: u8 = 23;
    pub const STAG_DEALLOC: u8 = 24;
    pub const LISTEN_CREATE: u8 = 38;
    pub const LISTEN_DESTROY: u8 = 39;
    pub const CR_ACCEPT: u8 = 41;
    pub const CR_REJECT: u8 = 42;
    pub const TERM: u8 = 44;
    pub const INIT: u8 = 50;
}

/// The events that the original driver handles. It stops the kernel on any other for a QP.
pub mod event {
    pub const CONNECT_RESULTS: u8 = 0x81;
    pub const CONNECTION_REQUEST: u8 = 0x82;
    pub const CLOSE_COMPLETE: u8 = 0x83;
    pub const TERMINATE_RECEIVED: u8 = 0x84;
    pub const CONNECTION_RESET: u8 = 0x85;
    pub const CONNECTION_LOST: u8 = 0x86;
    pub const BAD_CLOSE: u8 = 0x97;
    pub const CQ_OVERFLOW: u8 = 0xa7;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Ok = 0,
    NoResources = 1,
    InvalidModifier = 2,
    InvalidAddress = 15,
    InvalidNetmask = 16,
    InvalidQpState = 18,
    InvalidSqDepth = 22,
    InvalidRqDepth = 23,
    InvalidOrd = 24,
    InvalidIrd = 25,
    InvalidStag = 27,
    InvalidCqDepth = 34,
    InvalidEndpoint = 36,
    Flushed = 38,
    Catastrophic = 40,
    RemoteTermination = 41,
    Bounds = 42,
    Access = 43,
    InvalidPd = 44,
    NoReadResources = 47,
    PblTooBig = 56,
    TooLong = 60,
    AddressInUse = 62,
    AddressNotAvailable = 63,
    NetworkUnreachable = 65,
    ConnectionReset = 67,
    TimedOut = 69,
    Refused = 70,
    InvalidSglDepth = 72,
    Pending = 98,
}

/// Why a request fails.
#[derive(Debug)]
pub enum Failure {
    /// A correct driver can be told this.
    Refused(Status),
    /// A correct driver never asks this.
    Violation(String),
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self::Refused(status)
    }
}

/// Fails with a violation unless `rule` holds.
pub fn require(rule: bool, otherwise: &str) -> Result<(), Failure> {
    rule.then_some(())
        .ok_or_else(|| Failure::Violation(otherwise.into()))
}

pub fn refuse_if(condition: bool, status: Status) -> Result<(), Failure> {
    (!condition).then_some(()).ok_or(status.into())
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Header {
    /// In a send completion, how many earlier work requests it retires.
    pub count: u32,
    pub id: u8,
    pub result: u8,
    pub entries: u8,
    pub flags: u8,
    pub cookie: u64,
}

impl Header {
    pub fn read(reader: &mut Reader) -> Self {
        Self {
            count: reader.u32(),
            id: reader.u8(),
            result: reader.u8(),
            entries: reader.u8(),
            flags: reader.u8(),
            cookie: reader.u64(),
        }
    }

    pub fn write(self) -> Writer {
        Writer::default()
            .u32(self.count)
            .bytes(&[self.id, self.result, self.entries, self.flags])
            .u64(self.cookie)
    }
}

#[derive(Clone, Copy)]
pub enum Resource {
    Qp = 1,
    Listener = 2,
    Cq = 3,
}

/// What an event is about.
#[derive(Clone, Copy)]
pub struct Subject {
    pub resource: Resource,
    pub handle: u32,
    /// What the host supplied when it created the resource.
    pub context: u64,
    pub qp_state: u32,
}

impl Subject {
    pub fn event(self, id: u8, status: Status) -> Writer {
        let header = Header {
            id,
            result: status as u8,
            ..Header::default()
        };
        header
            .write()
            .u64(self.context)
            .words(&[self.resource as u32, self.handle, self.qp_state])
    }
}

/// Something for the host to be told.
pub enum Report {
    Event(Writer),
    Completion {
        cq: u32,
        entry: Writer,
        solicited: bool,
    },
}
