// SPDX-License-Identifier: GPL-2.0

//! How Hermon learns of work: owner bits, stamps and doorbells.
//!
//! The card reads ahead in a send queue. It takes a WQE to be valid once its owner bit matches the
//! lap, and each further line of it once that no longer starts with a stamp.

use kernel::{
    prelude::*,
    sync::barrier::{dma_mb, mb, Write},
};
use mlx_hca::verbs::{
    wqe::{Batch, Written, LINE, SEGMENT},
    ArmDoorbell, Formats, Memory, Records, Rules, Shape, Slots,
};
use rdma::{
    ib::Mtu,
    layout,
    platform::{DmaView, Layout, Mmio},
};

use super::cqe::Cqe;
use crate::chip::Hermon;

const SEND_REGISTER: usize = 0x14;
const STAMP: u32 = u32::MAX;
/// Where the arming word is in a CQ's one record.
const ARMING_WORD: usize = 4;

layout! {
    /// The first word of a send WQE.
    struct Owner[4] {
        0x00 31:31 is_odd_lap: bool;
        0x00 4:0 opcode: u8;
    }

    /// The second word.
    struct Extent[4] {
        0x00 6:6 fence: bool;
        0x00 5:0 size: u32;
    }

    struct SendDoorbell[4] {
        0x00 31:8 qpn: u32;
        0x00 31:0 whole: u32;
    }

    /// The first word of an SRQ's WQE.
    struct Link[4] {
        0x00 15:0 next: u32;
    }

    /// The first word of an [`ArmDoorbell`], with the consumer index in place of the CQ's number.
    struct Arming[4] {
        0x00 31:0 whole: u32;
        0x00 23:0 consumer: u32;
    }
}

/// Stamps every line but the first of the `size` bytes of `wqe`.
#[inline]
fn stamp(wqe: DmaView<'_>, size: u32) {
    for line in 1..size.div_ceil(LINE) {
        wqe.write32((line * LINE) as usize, STAMP);
    }
}

impl Formats for Hermon {
    type Cqe = Cqe;

    const RULES: Rules = Rules {
        prefetch: 2048,
        max_batch: None,
        // The WQE of a read must not exceed 512 bytes.
        max_read_segments: 30,
        signaled: 0b11,
        sets_lowest_flag: false,
        inline_headers: true,
        receive_header: 0,
        min_receive_stride: SEGMENT,
        receive_first: false,
        record_pages: None,
        consumer_mask: 0xff_ffff,
        max_mtu: Mtu::Bytes4096,
        log_datagram_size: 13,
        reset_qp_modifier: 2,
        resize_cq_modifier: 0,
    };

    fn prepare_sends(slots: Slots<'_, impl Memory>) {
        let stride = slots.shape.stride();
        for (_, wqe) in slots.iter() {
            wqe.write(0, &Owner::zeroed().with_is_odd_lap(true));
            wqe.write(Owner::SIZE, &Extent::zeroed().with_size(stride / SEGMENT));
            stamp(wqe, stride);
        }
    }

    #[inline(always)]
    fn publish(slots: Slots<'_, impl Memory>, counter: u32, written: Written) {
        let (wqe, shape) = (slots.at(counter), slots.shape);
        let extent = Extent::zeroed().with_fence(written.fence);
        wqe.write(Owner::SIZE, &extent.with_size(written.size));
        // Orders the whole WQE before its owner bit: the card may start on it with no doorbell.
        dma_mb(Write);
        let owner = Owner::zeroed().with_is_odd_lap(shape.is_odd_lap(counter));
        wqe.write(0, &owner.with_opcode(written.opcode));

        // One more free slot has come within reach of the card's reading ahead.
        if shape.stride() > LINE {
            let ahead = slots.at(counter.wrapping_sub(shape.requests));
            let used = ahead.read::<Extent>(Owner::SIZE).size() * SEGMENT;
            stamp(ahead, used.min(shape.stride()));
        }
    }

    #[inline(always)]
    fn announce(doorbells: &Mmio, _records: &Records, qpn: u32, _batch: Batch) {
        // Orders the owner bits before the doorbell, or the card would find nothing and sleep on.
        mb(Write);
        doorbells.write32(SEND_REGISTER, SendDoorbell::zeroed().with_qpn(qpn).whole());
    }

    #[inline]
    fn link(wqe: DmaView<'_>, next: u32, _shape: &Shape) {
        wqe.write(0, &Link::zeroed().with_next(next));
    }

    #[inline]
    fn record_arming(records: &Records, doorbell: ArmDoorbell) {
        let arming = Arming::zeroed().with_whole(doorbell.first_word());
        records
            .counter()
            .write(ARMING_WORD, &arming.with_consumer(doorbell.consumer()));
    }
}

#[kunit_tests(hermon_wqe)]
mod tests {
    use super::*;
    use mlx_hca::verbs::{
        fixtures::{self, holds, message, ENTRY},
        QueueLimits,
    };
    use rdma::verbs::{Extra, Operation, QpType, Remote};

    fn limits() -> QueueLimits {
        fixtures::limits(&Hermon::RULES)
    }

    #[test]
    fn a_send_queue_keeps_two_kilobytes_and_one_wqe_free() -> Result {
        let fit = |requests| limits().fit_sends(QpType::Rc, requests, 2);
        assert_eq!((fit(31)?.entries, fit(31)?.requests), (64, 31));
        assert_eq!((fit(32)?.entries, fit(32)?.requests), (128, 95));
        assert_eq!(fit(u32::MAX), Err(EINVAL));
        Ok(())
    }

    #[test]
    fn the_queue_with_larger_wqes_comes_first() -> Result {
        let send = limits().fit_sends(QpType::Rc, 1, 1)?;
        let offsets = |segments| -> Result<_> {
            let shape = limits().arrange(send, limits().fit_receives(2, segments)?);
            Ok((shape.send.offset, shape.receive.offset))
        };
        assert_eq!(offsets(4)?, (0, 4096));
        assert_eq!(offsets(5)?, (256, 0));
        Ok(())
    }

    #[test]
    fn the_owner_bit_follows_the_lap() -> Result {
        let shape = limits().fit_sends(QpType::Rc, 1, 1)?;
        fixtures::with_ring::<Hermon>(&shape, |slots| {
            let remote = Remote {
                address: 0x1000,
                key: 9,
            };
            let request = message(
                Operation::CompareSwap {
                    remote,
                    compare: 1,
                    swap: 2,
                },
                &[ENTRY],
            );
            assert!(holds(slots.at(3), &[0x8000_0000, 4]));
            for (counter, owner) in [(3, 0x11), (67, 0x8000_0011)] {
                let written = request.write_connected::<Hermon>(slots.at(counter), QpType::Rc)?;
                Hermon::publish(slots, counter, written);
                assert!(holds(
                    slots.at(3),
                    &[owner, 4, 0xc, 0, 0, 0x1000, 9, 0, 0, 2, 0, 1, 0x66]
                ));
            }
            assert_eq!(
                request.write_connected::<Hermon>(slots.at(4), QpType::Uc),
                Err(EINVAL)
            );
            Ok(())
        })
    }

    #[test]
    fn a_used_slot_is_stamped_before_the_card_reads_ahead_into_it() -> Result {
        let shape = limits().fit_sends(QpType::Rc, 15, 6)?;
        fixtures::with_ring::<Hermon>(&shape, |slots| {
            let request = message(Operation::Send(Extra::None), &[ENTRY; 6]);
            for counter in 0..=shape.requests {
                assert_eq!(slots.at(counter).read32(64), STAMP);
                let written = request.write_connected::<Hermon>(slots.at(counter), QpType::Rc)?;
                Hermon::publish(slots, counter, written);
            }
            assert_eq!(
                (slots.at(0).read32(64), slots.at(1).read32(64)),
                (STAMP, 0x66)
            );
            Ok(())
        })
    }

    #[test]
    fn long_headers_are_split_at_the_line() -> Result {
        let shape = limits().fit_sends(QpType::Gsi, 1, 1)?;
        fixtures::with_ring::<Hermon>(&shape, |slots| {
            assert_eq!(fixtures::write_packet::<Hermon>(slots, 0)?.size, 8);
            assert!(holds(
                slots.at(0).at(8),
                &[0x50c, 0x1234_0000, 0x8000_002c, 0xaaaa_aaaa]
            ));
            assert!(holds(
                slots.at(0).at(60),
                &[0xaaaa_aaaa, 0x8000_0018, 0xaaaa_aaaa]
            ));
            assert!(holds(
                slots.at(0).at(96),
                &[0x66, 0x77, 0x11, 0x2233_4455, 0x8000_0004, 0]
            ));
            Ok(())
        })
    }
}
