// SPDX-License-Identifier: GPL-2.0

//! The MADs of subnet administration, as chapter 15 of the specification lays them out.

use kernel::{alloc::AllocError, prelude::*};
use rdma::{ib::Mad, layout, platform::Layout};

layout! {
    pub(super) struct Message[256] {
        0x00 31:24 base_version: u8;
        0x00 23:16 class: u8;
        0x00 15:8 version: u8;
        0x00 7:0 method: u8;
        0x04 31:16 status: u16;
        0x08 63:0 transaction: u64;
        0x10 31:16 attribute: u16;
        0x14 31:0 modifier: u32;
        0x18 8:8 uses_rmpp: bool;
        0x24 63:0 key: u64;
        /// The size of each record, in units of eight bytes.
        0x2c 31:16 record_size: u16;
        0x30 63:0 components: u64;
    }
}

impl Message {
    pub(super) const CLASS: u8 = 0x03;
    pub(super) const VERSION: u8 = 2;
    const HEADERS: usize = 56;
    /// The room for records in one MAD.
    pub(super) const DATA: usize = Mad::SIZE - Self::HEADERS;

    pub(super) fn new(method: u8, attribute: u16) -> Self {
        Self::zeroed()
            .with_base_version(1)
            .with_class(Self::CLASS)
            .with_version(Self::VERSION)
            .with_method(method)
            .with_attribute(attribute)
    }

    /// The response to this request, with no data. It never carries the key.
    pub(super) fn response(&self, status: Status) -> Self {
        let method = match self.method() {
            Method::SET => Method::GET,
            // A trace comes back as a table.
            Method::GET_TRACE_TABLE => Method::GET_TABLE,
            method => method,
        };
        Self::new(method | Method::RESPONSE, self.attribute())
            .with_status(status.0)
            .with_transaction(self.transaction())
            .with_modifier(self.modifier())
            .with_components(self.components())
    }

    /// The record that the data starts with.
    pub(super) fn record<L: Layout>(&self) -> L {
        const { assert!(L::SIZE <= Self::DATA) };
        let mut record = L::ZERO;
        fill(record.bytes_mut(), &self.bytes()[Self::HEADERS..]);
        record
    }

    /// Puts one record in the data.
    pub(super) fn with_record(mut self, record: &[u8]) -> Self {
        fill(&mut self.bytes_mut()[Self::HEADERS..], record);
        self.with_record_size(record.len().div_ceil(8) as u16)
    }

    pub(super) fn from_mad(mad: &Mad) -> Self {
        let mut message = Self::zeroed();
        fill(message.bytes_mut(), &mad.0);
        message
    }

    pub(super) fn to_mad(self) -> Mad {
        Mad(padded(self.bytes()))
    }
}

/// Copies as much of `from` as fits to the start of `to`.
fn fill(to: &mut [u8], from: &[u8]) {
    let length = to.len().min(from.len());
    to[..length].copy_from_slice(&from[..length]);
}

/// `bytes`, cut short or padded with zeros.
pub(super) fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let mut array = [0; N];
    fill(&mut array, bytes);
    array
}

pub(super) enum Method {}

impl Method {
    pub(super) const GET: u8 = 0x01;
    pub(super) const SET: u8 = 0x02;
    pub(super) const REPORT: u8 = 0x06;
    pub(super) const GET_TABLE: u8 = 0x12;
    const GET_TRACE_TABLE: u8 = 0x13;
    const GET_MULTI: u8 = 0x14;
    pub(super) const DELETE: u8 = 0x15;
    const RESPONSE: u8 = 0x80;

    /// The requests whose answer is one MAD. For the last two it is a refusal.
    pub(super) const WITHOUT_RMPP: [u8; 5] = [
        Self::GET,
        Self::SET,
        Self::DELETE,
        Self::GET_TRACE_TABLE,
        Self::GET_MULTI,
    ];
}

pub(super) enum Attribute {}

impl Attribute {
    pub(super) const CLASS_PORT_INFO: u16 = 0x01;
    pub(super) const NOTICE: u16 = 0x02;
    pub(super) const INFORM_INFO: u16 = 0x03;
    pub(super) const NODE: u16 = 0x11;
    pub(super) const PORT: u16 = 0x12;
    pub(super) const SWITCH: u16 = 0x14;
    pub(super) const LINEAR_TABLE: u16 = 0x15;
    pub(super) const MANAGER: u16 = 0x18;
    pub(super) const LINK: u16 = 0x20;
    pub(super) const PKEY_TABLE: u16 = 0x33;
    pub(super) const PATH: u16 = 0x35;
    pub(super) const MEMBER: u16 = 0x38;
    pub(super) const SUBSCRIPTION: u16 = 0xf3;
}

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Status(u16);

impl Status {
    pub(super) const OK: Self = Self(0);
    /// The method does not go with the attribute.
    pub(super) const UNSUPPORTED: Self = Self(0x000c);
    pub(super) const NO_RESOURCES: Self = Self(0x0100);
    pub(super) const INVALID: Self = Self(0x0200);
    pub(super) const NO_RECORDS: Self = Self(0x0300);
    pub(super) const TOO_MANY_RECORDS: Self = Self(0x0400);
    pub(super) const INVALID_GID: Self = Self(0x0500);
    pub(super) const TOO_FEW_COMPONENTS: Self = Self(0x0600);
    pub(super) const DENIED: Self = Self(0x0700);

    /// Fails with this status unless `condition` holds.
    pub(super) fn unless(self, condition: bool) -> Answer {
        condition.then_some(()).ok_or(self)
    }
}

impl From<AllocError> for Status {
    fn from(_: AllocError) -> Self {
        Self::NO_RESOURCES
    }
}

pub(super) type Answer<T = ()> = Result<T, Status>;

#[kunit_tests(fabric_sa_message)]
mod tests {
    use super::*;

    #[test]
    fn a_response_keeps_the_transaction_and_drops_the_key() {
        let request = Message::new(Method::SET, Attribute::MEMBER)
            .with_transaction(7)
            .with_key(0x5ec2e7)
            .with_uses_rmpp(true)
            .with_record(&[0xaa; 52]);
        assert_eq!(request.record_size(), 7);
        let response = request.response(Status::DENIED).to_mad().0;
        assert_eq!(response[..6], [1, 3, 2, 0x81, 7, 0]);
        assert_eq!((response[15], response[17]), (7, 0x38));
        assert!(response[18..].iter().all(|&byte| byte == 0));
    }
}
