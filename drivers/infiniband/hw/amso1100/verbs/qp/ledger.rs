// SPDX-License-Identifier: GPL-2.0

//! The host's record of the requests in a work queue.
//!
//! The card is given each request's serial number in place of the consumer's identifier. Whatever
//! it reports, a request completes at most once, and those that it never reports can be flushed.

use kernel::prelude::*;
use rdma::verbs::Opcode;

/// What a completion must say about a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Pending {
    pub(super) id: u64,
    pub(super) opcode: Opcode,
    pub(super) length: u32,
}

pub(super) struct Ledger {
    ring: KVVec<Pending>,
    /// The serial numbers of the requests that have not completed.
    open: core::ops::Range<u64>,
}

impl Ledger {
    pub(super) fn new(capacity: u32) -> Result<Self> {
        let unused = Pending {
            id: 0,
            opcode: Opcode::Send,
            length: 0,
        };
        Ok(Self {
            ring: KVVec::from_elem(unused, capacity as usize, GFP_KERNEL)?,
            open: 0..0,
        })
    }

    fn entry(&mut self, serial: u64) -> Option<&mut Pending> {
        let index = serial.checked_rem(self.ring.len() as u64)?;
        self.ring.get_mut(index as usize)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// The serial number of the next request, or `ENOMEM` if there is no room for it.
    pub(super) fn next_serial(&self) -> Result<u64> {
        let has_room = self.open.end - self.open.start < self.ring.len() as u64;
        has_room.then_some(self.open.end).ok_or(ENOMEM)
    }

    pub(super) fn push(&mut self, request: Pending) -> Result {
        *self.entry(self.next_serial()?).ok_or(ENOMEM)? = request;
        self.open.end += 1;
        Ok(())
    }

    /// Takes out an open request, and with it the unsignaled ones before it.
    pub(super) fn complete(&mut self, serial: u64) -> Option<Pending> {
        if !self.open.contains(&serial) {
            return None;
        }
        self.open.start = serial + 1;
        self.entry(serial).copied()
    }

    pub(super) fn take_oldest(&mut self) -> Option<Pending> {
        self.complete(self.open.start)
    }
}

#[kunit_tests(amso1100_ledger)]
mod tests {
    use super::*;

    fn request(id: u64) -> Pending {
        Pending {
            id,
            opcode: Opcode::Write,
            length: 1,
        }
    }

    #[test]
    fn a_completion_frees_the_requests_before_it() -> Result {
        let mut ledger = Ledger::new(3)?;
        for first in [0, 3, 6] {
            for serial in first..first + 3 {
                assert_eq!(ledger.next_serial(), Ok(serial));
                ledger.push(request(100 + serial))?;
            }
            assert_eq!(ledger.push(request(0)), Err(ENOMEM));
            assert_eq!(ledger.complete(first + 1), Some(request(101 + first)));
            assert_eq!(ledger.take_oldest(), Some(request(102 + first)));
            assert!(ledger.is_empty());
        }
        Ok(())
    }

    #[test]
    fn nothing_completes_twice_or_unposted() -> Result {
        let mut ledger = Ledger::new(2)?;
        ledger.push(request(7))?;
        assert_eq!(ledger.complete(1), None);
        assert_eq!(ledger.complete(u64::MAX), None);
        assert_eq!(ledger.complete(0), Some(request(7)));
        assert_eq!(ledger.complete(0), None);
        assert_eq!(ledger.take_oldest(), None);
        Ok(())
    }
}
