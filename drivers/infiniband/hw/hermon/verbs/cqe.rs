// SPDX-License-Identifier: GPL-2.0

//! Hermon's completion queue entries.

use kernel::prelude::*;
use mlx_hca::verbs::{Addressing, CqeFormat, Failure, Shape};
use rdma::{
    layout,
    verbs::{Extra, Opcode},
};

const RECEIVED_WRITE: u8 = 0;
const RECEIVED: u8 = 1;
const RECEIVED_IMMEDIATE: u8 = 2;
const RECEIVED_INVALIDATE: u8 = 3;
const FAILED: u8 = 0x1e;

layout! {
    /// Hermon's own fields of an entry.
    pub(crate) struct Cqe[0x20] {
        /// The immediate data, or the key that was invalidated.
        0x04 31:0 extra: u32;
        0x04 6:0 pkey_index: u16;
        0x08 31:31 is_global: bool;
        0x08 30:24 path_bits: u8;
        0x10 28:28 is_good_ip: bool;
        /// One bit for TCP and one for UDP.
        0x10 27:26 transport: u8;
        /// Later cards check the TCP or UDP checksum themselves.
        0x10 2:2 is_good_transport: bool;
        0x18 31:16 wqe_counter: u32;
        0x18 15:0 sum: u16;
        0x18 15:8 vendor_error: u8;
        0x18 7:0 syndrome: u8;
        0x1c 6:6 is_send: bool;
        0x1c 4:0 opcode: u8;
    }
}

impl CqeFormat for Cqe {
    const NAMES_RECEIVES: bool = false;

    #[inline]
    fn completes_send(&self) -> bool {
        self.is_send()
    }

    #[inline]
    fn counter(&self, _shape: &Shape) -> u32 {
        self.wqe_counter()
    }

    #[inline]
    fn failure(&self) -> Option<Failure> {
        (self.opcode() == FAILED).then(|| Failure::new(self.syndrome(), self.vendor_error()))
    }

    #[inline]
    fn send_opcode(&self) -> u8 {
        self.opcode()
    }

    #[inline]
    fn is_plain_receive(&self) -> bool {
        self.opcode() == RECEIVED
    }

    #[inline]
    fn received(&self) -> (Opcode, Extra) {
        match self.opcode() {
            RECEIVED_WRITE => (Opcode::ReceiveWrite, Extra::Immediate(self.extra())),
            RECEIVED_IMMEDIATE => (Opcode::Receive, Extra::Immediate(self.extra())),
            RECEIVED_INVALIDATE => (Opcode::Receive, Extra::Invalidate(self.extra())),
            _ => (Opcode::Receive, Extra::None),
        }
    }

    #[inline]
    fn addressing(&self) -> Addressing {
        Addressing::new(self.is_global(), self.path_bits(), self.pkey_index())
    }

    #[inline]
    fn has_good_checksums(&self) -> bool {
        self.is_good_transport()
            || (self.is_good_ip() && self.transport() != 0 && self.sum() == u16::MAX)
    }
}

#[kunit_tests(hermon_cqe)]
mod tests {
    use super::*;
    use crate::chip::Hermon;
    use mlx_hca::verbs::fixtures::entry;
    use rdma::verbs::Status;

    #[test]
    fn a_datagram_has_its_source() {
        let words = [
            0x48,
            0x0102_0305,
            0x8312_3456,
            0x9000_0007,
            0,
            296,
            0x0021_0000,
            0x82,
        ];
        let cqe = entry::<Hermon>(words);
        let completion = cqe.arrival(1, cqe.received());
        assert_eq!(
            (completion.opcode, completion.length),
            (Opcode::Receive, 296)
        );
        assert_eq!(completion.extra, Extra::Immediate(0x0102_0305));
        let from = completion.source;
        assert_eq!(
            (from.qpn, from.lid.0, from.service_level),
            (0x12_3456, 7, 9)
        );
        assert_eq!((from.global, from.path_bits, from.pkey_index), (true, 3, 5));
    }

    #[test]
    fn checksums_are_good_only_for_a_sound_tcp_or_udp_packet() {
        let is_good = |status: u32, sum| {
            entry::<Hermon>([0, 0, 0, 0, status << 16, 0, sum, 1]).has_good_checksums()
        };
        assert!(entry::<Hermon>([0, 0, 0, 0, 4, 0, 0, 1]).has_good_checksums());
        assert!(is_good(0x1400, 0xffff) && is_good(0x1800, 0xffff));
        assert!(!is_good(0x1400, 0xfffe) && !is_good(0x1000, 0xffff) && !is_good(0x0400, 0xffff));
    }

    #[test]
    fn a_failed_send_has_no_length() {
        let cqe = entry::<Hermon>([0x48, 0, 0, 0, 0, 0xdead_beef, 0x0021_8115, 0x5e]);
        assert!(cqe.completes_send());
        assert_eq!(cqe.counter(&Shape::default()), 0x21);
        let failed = cqe.mishap(1);
        assert_eq!(
            (failed.status, failed.vendor_error, failed.length),
            (Status::RetriesExceeded, 0x81, 0)
        );
    }
}
