// SPDX-License-Identifier: GPL-2.0

//! How Hermon learns of work: owner bits, stamps and doorbells.
//!
//! The card reads ahead in a send queue. It takes a WQE to be valid once its owner bit matches the
//! lap, and each further line of it once that no longer starts with a stamp.

use kernel::prelude::*;
use mlx_hca::verbs::{
    wqe::{Batch, Written, LINE, SEGMENT},
    ArmDoorbell, Formats, Records, Rules, SendSlots, Shape,
};
use rdma::{
    ib::Mtu,
    layout,
    platform::{
        inline::{dma_wmb, rarely, wmb},
        DmaSlot, DmaView, Layout, Mmio,
    },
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
        /// With the flag of long headers for segmentation.
        0x00 7:0 opcode: u8;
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
#[inline(always)]
fn stamp(wqe: DmaSlot<'_>, size: u32) {
    let mut line = LINE as usize;
    while line < size as usize {
        if line.wrapping_add(size_of_val(&STAMP)) > wqe.size() {
            rarely();
            return;
        }
        wqe.write32(line, STAMP);
        line = line.wrapping_add(LINE as usize);
    }
}

impl Formats for Hermon {
    type Cqe = Cqe;

    const RULES: Rules = Rules {
        is_extended: true,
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

    fn prepare_sends(slots: &SendSlots) {
        let stride = slots.shape.stride();
        for (_, wqe) in slots.iter() {
            wqe.write(0, &Owner::zeroed().with_is_odd_lap(true));
            wqe.write(Owner::SIZE, &Extent::zeroed().with_size(stride / SEGMENT));
            stamp(wqe, stride);
        }
    }

    #[inline(always)]
    fn publish(slots: &SendSlots, counter: u32, wqe: DmaSlot<'_>, written: Written) {
        let extent = Extent::zeroed().with_fence(written.fence);
        wqe.write(Owner::SIZE, &extent.with_size(written.size));
        // Orders the whole WQE before its owner bit: the card may start on it with no doorbell.
        dma_wmb();
        let owner = Owner::zeroed().with_is_odd_lap(slots.shape.is_odd_lap(counter));
        wqe.write(0, &owner.with_opcode(written.opcode));

        // One more free slot has come within reach of the card's reading ahead.
        let ahead = slots.at(counter.wrapping_sub(slots.shape.requests));
        stamp(ahead, ahead.read::<Extent>(Owner::SIZE).size() * SEGMENT);
    }

    #[inline(always)]
    fn announce(doorbells: &Mmio, _records: &Records, qpn: u32, _batch: Batch) {
        // Orders the owner bits before the doorbell, or the card would find nothing and sleep on.
        wmb();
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
        fixtures::{self, holds, ENTRY},
        wqe::Addressee,
        Address, QueueLimits,
    };
    use rdma::verbs::{
        Access, Extra, FastRegistration, Masked, Operation, QpType, Remote, Segment, Segmentation,
        SendFlags,
    };

    const REMOTE: Remote = Remote {
        address: 0x1000,
        key: 9,
    };

    fn queue(kind: QpType, requests: u32, segments: u32) -> Result<SendSlots> {
        fixtures::sends::<Hermon>(limits().fit_sends(kind, requests, segments)?)
    }

    fn message(segments: &[Segment]) -> fixtures::Request<'_> {
        fixtures::message::<Hermon>(SendFlags::empty(), segments)
    }

    fn post(slots: &SendSlots, counter: u32, operation: Operation, list: &[Segment]) -> Result {
        let wqe = slots.at(counter);
        let written = message(list).write_connected::<Hermon>(wqe, operation, true)?;
        Hermon::publish(slots, counter, wqe, written);
        Ok(())
    }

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
        let slots = queue(QpType::Rc, 1, 1)?;
        let operation = Operation::CompareSwap {
            remote: REMOTE,
            compare: 1,
            swap: 2,
        };
        assert!(holds(*slots.at(3), &[0x8000_0000, 4]));
        for (counter, owner) in [(3, 0x11), (67, 0x8000_0011)] {
            post(&slots, counter, operation, &[ENTRY])?;
            let words = [owner, 4, 0xc, 0, 0, 0x1000, 9, 0, 0, 2, 0, 1, 0x66];
            assert!(holds(*slots.at(3), &words));
        }
        let unreliable = message(&[ENTRY]).write_connected::<Hermon>(slots.at(4), operation, false);
        assert_eq!(unreliable, Err(EINVAL));
        Ok(())
    }

    #[test]
    fn a_used_slot_is_stamped_before_the_card_reads_ahead_into_it() -> Result {
        let slots = queue(QpType::Rc, 15, 6)?;
        for counter in 0..=slots.shape.requests {
            assert_eq!(slots.at(counter).read32(64), STAMP);
            post(&slots, counter, Operation::Send(Extra::None), &[ENTRY; 6])?;
        }
        assert_eq!(
            (slots.at(0).read32(64), slots.at(1).read32(64)),
            (STAMP, 0x66)
        );
        Ok(())
    }

    #[test]
    fn masks_follow_their_operands_and_need_a_second_line() -> Result {
        let masked = |value, mask| Masked { value, mask };
        let operation = Operation::MaskedCompareSwap {
            remote: REMOTE,
            compare: masked(1, 2),
            swap: masked(3, 4),
        };
        let slots = queue(QpType::Rc, 1, 3)?;
        post(&slots, 0, operation, &[ENTRY])?;
        assert!(holds(*slots.at(0), &[0x14, 5]));
        assert!(holds(slots.at(0).at(32), &[0, 3, 0, 1, 0, 4, 0, 2, 0x66]));
        assert_eq!(
            post(&queue(QpType::Rc, 1, 1)?, 0, operation, &[ENTRY]),
            Err(EINVAL)
        );
        Ok(())
    }

    #[test]
    fn changes_to_a_region_are_strongly_ordered() -> Result {
        let slots = queue(QpType::Rc, 2, 1)?;
        let region = FastRegistration {
            key: 0x1234,
            access: Access::LocalWrite | Access::RemoteWrite,
            iova: 0x5010,
            length: 0x3000,
            page_shift: 12,
            page_list: 0x7000,
        };
        post(&slots, 0, Operation::Register(region), &[])?;
        assert!(holds(*slots.at(0), &[0x19, 4, 0x8c, 0]));
        let words = [0x5800_0000, 0x1234, 0, 0x7000, 0, 0x5010, 0, 0x3000, 0, 12];
        assert!(holds(slots.at(0).at(16), &words));
        post(&slots, 1, Operation::Invalidate(0x1234), &[])?;
        assert!(holds(*slots.at(1), &[0x1b, 3, 0x8c, 0, 0, 0, 0x1234, 0]));
        Ok(())
    }

    #[test]
    fn headers_for_segmentation_are_flagged_if_long_and_refused_if_longer() -> Result {
        let slots = queue(QpType::Ud, 1, 9)?;
        let to = Addressee {
            address: &Address::zeroed(),
            qpn: 5,
            qkey: 6,
        };
        let write = |length: usize| {
            let how = Segmentation {
                headers: &[0xaa; 128][..length],
                segment_size: 0x7c8,
            };
            let written = message(&[ENTRY]).write_segmented::<Hermon>(slots.at(0), &to, how);
            written.map(|written| (written.opcode, written.size))
        };
        assert_eq!(write(60), Ok((0x0e, 9)));
        assert!(holds(slots.at(0).at(64), &[0x07c8_003c, 0xaaaa_aaaa]));
        assert!(holds(slots.at(0).at(124), &[0xaaaa_aaaa, 0x66]));
        assert_eq!(write(61), Ok((0x4e, 10)));
        assert_eq!(write(125), Err(EINVAL));
        Ok(())
    }

    #[test]
    fn long_headers_are_split_at_the_line() -> Result {
        let slots = queue(QpType::Gsi, 1, 1)?;
        assert_eq!(fixtures::write_packet::<Hermon>(&slots, 0)?.size, 8);
        let wqe = slots.at(0);
        assert!(holds(
            wqe.at(8),
            &[0x50c, 0x1234_0000, 0x8000_002c, 0xaaaa_aaaa]
        ));
        assert!(holds(wqe.at(60), &[0xaaaa_aaaa, 0x8000_0018, 0xaaaa_aaaa]));
        assert!(holds(
            wqe.at(96),
            &[0x66, 0x77, 0x11, 0x2233_4455, 0x8000_0004, 0]
        ));
        Ok(())
    }
}
