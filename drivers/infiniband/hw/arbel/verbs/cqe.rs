// SPDX-License-Identifier: GPL-2.0

//! Arbel's completion queue entries.

use kernel::prelude::*;
use mlx_hca::verbs::{Addressing, CqeFormat, Failure, Shape};
use rdma::{
    layout,
    verbs::{Extra, Opcode},
};

const RECEIVE_FAILED: u8 = 0xfe;
const SEND_FAILED: u8 = 0xff;
/// A receive has the operation of its last packet, which is "last" or "only".
const SEND: [u8; 2] = [0x02, 0x04];
const SEND_WITH_IMMEDIATE: [u8; 2] = [0x03, 0x05];
const WRITE_WITH_IMMEDIATE: [u8; 2] = [0x09, 0x0b];

layout! {
    /// Arbel's own fields of an entry.
    pub(crate) struct Cqe[0x20] {
        0x04 31:24 sum_high: u8;
        0x08 31:24 sum_low: u8;
        0x0c 24:24 is_good_ip: bool;
        0x0c 23:23 is_global: bool;
        0x0c 22:16 path_bits: u8;
        0x10 31:0 immediate: u32;
        0x10 31:16 pkey_index: u16;
        0x10 31:24 syndrome: u8;
        0x10 23:16 vendor_error: u8;
        /// The offset of the WQE in its memory region.
        0x18 31:0 wqe: u32;
        0x1c 31:24 opcode: u8;
        0x1c 28:24 packet_operation: u8;
        0x1c 23:23 is_send: bool;
    }
}

impl CqeFormat for Cqe {
    const NAMES_RECEIVES: bool = true;

    #[inline]
    fn completes_send(&self) -> bool {
        match self.opcode() {
            RECEIVE_FAILED => false,
            SEND_FAILED => true,
            _ => self.is_send(),
        }
    }

    /// Arbel firmware 5.1.400 and Sinai firmware 1.0.800 report a failure of the last receive WQE
    /// just before the ring. That wraps to a counter which stands at the last slot, as it should.
    #[inline]
    fn counter(&self, shape: &Shape) -> u32 {
        self.wqe()
            .wrapping_sub(shape.offset)
            .wrapping_shr(shape.log_stride)
    }

    #[inline]
    fn failure(&self) -> Option<Failure> {
        let failed = matches!(self.opcode(), RECEIVE_FAILED | SEND_FAILED);
        failed.then(|| Failure::new(self.syndrome(), self.vendor_error()))
    }

    #[inline]
    fn send_opcode(&self) -> u8 {
        self.opcode()
    }

    /// The opcodes of failures stand for no packet.
    #[inline]
    fn is_plain_receive(&self) -> bool {
        self.packet_operation() == SEND[0] || self.packet_operation() == SEND[1]
    }

    #[inline]
    fn received(&self) -> (Opcode, Extra) {
        let is = |[last, only]: [u8; 2]| {
            self.packet_operation() == last || self.packet_operation() == only
        };
        let immediate = Extra::Immediate(self.immediate());
        match (is(SEND_WITH_IMMEDIATE), is(WRITE_WITH_IMMEDIATE)) {
            (true, _) => (Opcode::Receive, immediate),
            (_, true) => (Opcode::ReceiveWrite, immediate),
            _ => (Opcode::Receive, Extra::None),
        }
    }

    #[inline]
    fn addressing(&self) -> Addressing {
        Addressing::new(self.is_global(), self.path_bits(), self.pkey_index())
    }

    #[inline]
    fn has_good_checksums(&self) -> bool {
        self.is_good_ip() && self.sum_high() & self.sum_low() == u8::MAX
    }
}

#[kunit_tests(arbel_cqe)]
mod tests {
    use super::*;
    use crate::chip::Arbel;
    use mlx_hca::verbs::fixtures::entry;
    use rdma::verbs::Status;

    const RING: Shape = Shape {
        entries: 16,
        log_stride: 6,
        offset: 0,
        requests: 16,
        segments: 3,
    };

    #[test]
    fn a_write_brings_its_immediate_data() {
        let cqe = entry::<Arbel>([
            0x48,
            0,
            0,
            0x0083_0007,
            0x0005_0304,
            4096,
            0xc0,
            0x2b00_0000,
        ]);
        assert_eq!(cqe.counter(&RING), 3);
        assert_eq!(
            cqe.received(),
            (Opcode::ReceiveWrite, Extra::Immediate(0x0005_0304))
        );
        assert_eq!(cqe.addressing(), Addressing::new(true, 3, 5));
    }

    #[test]
    fn checksums_are_good_only_if_all_three_fields_say_so() {
        let is_good = |high, low, flags| {
            entry::<Arbel>([0, high, low, flags, 0, 0, 0, 0]).has_good_checksums()
        };
        assert!(is_good(0xff << 24, 0xff << 24, 1 << 24));
        assert!(!is_good(0xfe << 24, 0xff << 24, 1 << 24));
        assert!(!is_good(0xff << 24, 0x7f << 24, 1 << 24));
        assert!(!is_good(0xff << 24, 0xff << 24, 0));
    }

    #[test]
    fn a_send_is_found_after_the_receive_queue() {
        let cqe = entry::<Arbel>([0x48, 0, 0, 0, 0, 0, 0x480, 0x1180_0000]);
        assert!(cqe.completes_send());
        assert_eq!(
            cqe.counter(&Shape {
                offset: 0x400,
                ..RING
            }),
            2
        );
        assert_eq!(cqe.sent(|| 0), Some((Opcode::CompareSwap, 8)));
    }

    #[test]
    fn old_firmware_reports_the_last_receive_before_the_ring() {
        for wqe in [u32::MAX, 64u32.wrapping_neg()] {
            let cqe = entry::<Arbel>([0x48, 0, 0, 0, 0x05f9_0000, 0, wqe, 0xfe80_0000]);
            assert!(!cqe.completes_send());
            assert_eq!(RING.slot(cqe.counter(&RING)), 15);
            assert_eq!(cqe.mishap(1).status, Status::Flushed);
        }
    }
}
