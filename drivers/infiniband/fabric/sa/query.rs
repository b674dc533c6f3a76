// SPDX-License-Identifier: GPL-2.0

//! Selecting records by a template and a component mask, and gathering them.

use kernel::prelude::*;
use rdma::platform::Layout;

use super::message::{Answer, Message, Method, Status};

/// The most bytes of records in one answer.
pub(super) const MAX_TABLE: usize = 8 << 20;

/// The fields of a template that count, numbered from 0 in the order of the record.
#[derive(Clone, Copy)]
pub(super) struct Components(pub(super) u64);

impl Components {
    pub(super) const fn of(mut numbers: &[u32]) -> Self {
        let mut bits = 0;
        while let [first, rest @ ..] = numbers {
            bits |= 1 << *first;
            numbers = rest;
        }
        Self(bits)
    }

    pub(super) fn has(self, number: u32) -> bool {
        self.0 >> number & 1 != 0
    }

    pub(super) fn has_all(self, others: Self) -> bool {
        self.0 & others.0 == others.0
    }

    pub(super) fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }
}

/// A kind of record. Its size is a multiple of eight bytes.
pub(super) trait Record: Layout {
    /// The bits of each component, reserved ones included.
    const WIDTHS: &'static [u16];
}

/// Passes the records whose given components equal those of a template.
pub(super) struct Filter<R> {
    pub(super) template: R,
    /// The bits to compare.
    pub(super) bits: R,
}

impl<R: Record> Filter<R> {
    pub(super) fn new(template: R, given: Components) -> Self {
        let (mut bits, mut start) = (R::ZERO, 0);
        for (number, &width) in (0..u64::BITS).zip(R::WIDTHS) {
            let end = start + usize::from(width);
            for bit in (start..end).take_while(|_| given.has(number)) {
                if let Some(byte) = bits.bytes_mut().get_mut(bit / 8) {
                    *byte |= 0x80 >> (bit % 8);
                }
            }
            start = end;
        }
        Self { template, bits }
    }

    pub(super) fn passes(&self, record: &R) -> bool {
        let pairs = record.words().iter().zip(self.template.words());
        let mut words = pairs.zip(self.bits.words());
        words.all(|((word, wanted), bits)| (word ^ wanted) & bits == 0)
    }
}

/// The records that answer a Get or a GetTable.
pub(super) struct Table {
    bytes: KVVec<u8>,
    record_size: usize,
    is_single: bool,
}

impl Table {
    pub(super) fn for_request(request: &Message) -> Self {
        Self {
            bytes: KVVec::new(),
            record_size: 0,
            is_single: request.method() != Method::GET_TABLE,
        }
    }

    /// Whether the request takes exactly one record.
    pub(super) fn is_single(&self) -> bool {
        self.is_single
    }

    pub(super) fn push<L: Layout>(&mut self, record: &L) -> Answer {
        const { assert!(L::SIZE % 8 == 0) };
        Status::TOO_MANY_RECORDS.unless(!self.is_single || self.bytes.is_empty())?;
        Status::NO_RESOURCES.unless(self.bytes.len() + L::SIZE <= MAX_TABLE)?;
        self.record_size = L::SIZE;
        Ok(self.bytes.extend_from_slice(record.bytes(), GFP_KERNEL)?)
    }

    /// Adds `record` if it passes `filter`.
    pub(super) fn offer<R: Record>(&mut self, filter: &Filter<R>, record: &R) -> Answer {
        match filter.passes(record) {
            true => self.push(record),
            false => Ok(()),
        }
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(super) fn record_size(&self) -> usize {
        self.record_size
    }
}

#[kunit_tests(fabric_sa_query)]
mod tests {
    use super::*;

    rdma::layout! {
        struct Sample[8] {
            0x00 31:16 lid: u16;
            0x00 15:13 odd: u8;
            0x00 12:0 rest: u16;
        }
    }

    impl Record for Sample {
        const WIDTHS: &'static [u16] = &[16, 3, 13];
    }

    #[test]
    fn only_given_components_are_compared() {
        let template = Sample::zeroed().with_lid(1).with_odd(5).with_rest(9);
        let filter = Filter::new(template, Components::of(&[1, 40]));
        assert!(filter.passes(&Sample::zeroed().with_odd(5).with_rest(0x1fff)));
        assert!(!filter.passes(&template.with_odd(4)));
        assert!(!Filter::new(template, Components(!0)).passes(&template.with_rest(8)));
    }

    #[test]
    fn a_get_takes_one_record_and_a_table_has_a_cap() {
        let mut get = Table::for_request(&Message::new(Method::GET, 0));
        assert_eq!(get.push(&Sample::zeroed()), Ok(()));
        assert_eq!(get.push(&Sample::zeroed()), Err(Status::TOO_MANY_RECORDS));

        let mut table = Table::for_request(&Message::new(Method::GET_TABLE, 0));
        while table.push(&[0u32; 64]).is_ok() {}
        assert_eq!(table.bytes().len(), MAX_TABLE);
    }
}
