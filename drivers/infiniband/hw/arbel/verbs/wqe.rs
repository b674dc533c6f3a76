// SPDX-License-Identifier: GPL-2.0

//! How Arbel learns of work: linked WQEs, labelled records and doorbells.
//!
//! The opcode and size of a send WQE are not in it. They are in the WQE before it and, for the
//! first of a batch, in the doorbell.

use kernel::prelude::*;
use mlx_hca::verbs::{
    wqe::{Batch, Written, LINE, SEGMENT},
    ArmDoorbell, Formats, ReceiveSlots, RecordKind, Records, Rules, SendSlots, Shape, Slots,
    RECORD_PAGE_SIZE,
};
use rdma::{
    ib::Mtu,
    layout,
    platform::{
        inline::{dma_wmb, wmb},
        DmaSlot, DmaView, Layout, Mmio,
    },
};

use super::cqe::Cqe;
use crate::{chip::Arbel, icm::UAR_CONTEXT_SIZE};

const SEND_REGISTER: usize = 0x10;
/// In place of an opcode, this says that the link of an SRQ's WQE leads somewhere.
const LINKED: u8 = 1;

layout! {
    /// The first word of a WQE: where the next one is, and what it does.
    struct Link[4] {
        0x00 31:6 line: u32;
        0x00 4:0 opcode: u8;
    }

    /// The second word: more about the next WQE.
    struct NextExtent[4] {
        /// The next WQE is one of those that the doorbell record counts.
        0x00 7:7 is_counted: bool;
        0x00 6:6 fence: bool;
        0x00 5:0 size: u32;
    }

    struct SendDoorbell[8] {
        0x00 31:24 count: u32;
        0x00 23:8 start: u32;
        0x00 5:5 fence: bool;
        0x00 4:0 opcode: u8;
        0x04 31:8 qpn: u32;
        0x04 5:0 size: u32;
        0x00 63:0 whole: u64;
    }

    struct Record[8] {
        0x00 31:0 counter: u32;
        0x04 31:8 owner: u32;
        0x04 7:5 kind: u8;
        /// Only an arming record has this field and the next.
        0x04 4:3 sequence: u32;
        0x04 2:0 command: u8;
        0x00 63:0 whole: u64;
    }
}

impl Link {
    #[inline(always)]
    fn to(counter: u32, shape: &Shape) -> Self {
        Self::zeroed().with_line(shape.offset_of(counter) / LINE)
    }
}

impl Record {
    #[inline]
    fn of(kind: RecordKind, owner: u32) -> Self {
        Self::zeroed().with_owner(owner).with_kind(match kind {
            RecordKind::Consumer => 1,
            RecordKind::Arming => 2,
            RecordKind::Send => 3,
            RecordKind::Receive => 4,
            RecordKind::SharedReceive => 5,
        })
    }
}

/// Joins the slots into a circle, which the card relies on from the start.
fn chain<T, const MIN: usize>(slots: &Slots<T, MIN>, extent: NextExtent) {
    for (slot, wqe) in slots.iter() {
        wqe.write(0, &Link::to(slot + 1, &slots.shape));
        wqe.write(Link::SIZE, &extent);
    }
}

#[inline(always)]
fn send_doorbell(
    qpn: u32,
    Batch {
        start,
        count,
        first,
    }: Batch,
) -> SendDoorbell {
    SendDoorbell::zeroed()
        .with_count(count)
        .with_start(start)
        .with_fence(first.fence)
        .with_opcode(first.opcode)
        .with_qpn(qpn)
        .with_size(first.size)
}

impl Formats for Arbel {
    type Cqe = Cqe;

    const RULES: Rules = Rules {
        is_extended: false,
        prefetch: 0,
        max_batch: Some(255),
        max_read_segments: u32::MAX,
        signaled: 0b10,
        sets_lowest_flag: true,
        inline_headers: false,
        receive_header: SEGMENT,
        min_receive_stride: LINE,
        receive_first: true,
        record_pages: Some(UAR_CONTEXT_SIZE as u32 / RECORD_PAGE_SIZE),
        consumer_mask: u32::MAX,
        max_mtu: Mtu::Bytes2048,
        log_datagram_size: 11,
        reset_qp_modifier: 3,
        resize_cq_modifier: 1,
    };

    fn prepare_sends(slots: &SendSlots) {
        chain(slots, NextExtent::zeroed());
    }

    fn prepare_receives(slots: &ReceiveSlots) {
        chain(
            slots,
            NextExtent::zeroed().with_size(1 + slots.shape.segments),
        );
    }

    #[inline(always)]
    fn publish(slots: &SendSlots, counter: u32, _wqe: DmaSlot<'_>, written: Written) {
        let previous = slots.at(counter.wrapping_sub(1));
        previous.write(
            0,
            &Link::to(counter, &slots.shape).with_opcode(written.opcode),
        );
        // Orders the new WQE and the link to it before the size, which makes that link live.
        dma_wmb();
        let extent = NextExtent::zeroed()
            .with_is_counted(true)
            .with_fence(written.fence);
        previous.write(Link::SIZE, &extent.with_size(written.size));
    }

    #[inline(always)]
    fn announce(doorbells: &Mmio, records: &Records, qpn: u32, batch: Batch) {
        // Orders the WQEs before the record that counts them.
        dma_wmb();
        if let Some(record) = records.backup() {
            record.write32(0, (batch.start.wrapping_add(batch.count) as u16).into());
        }
        // Orders the record before the doorbell: the card reads the record if it drops the latter.
        wmb();
        doorbells.write64(SEND_REGISTER, send_doorbell(qpn, batch).whole());
    }

    #[inline]
    fn link(wqe: DmaView<'_>, next: u32, shape: &Shape) {
        wqe.write(0, &Link::to(next, shape).with_opcode(LINKED));
    }

    fn label(record: DmaView<'_>, kind: RecordKind, number: u32) {
        record.write64(0, Record::of(kind, number).whole());
    }

    #[inline]
    fn record_arming(records: &Records, doorbell: ArmDoorbell) {
        let arming = Record::of(RecordKind::Arming, doorbell.cqn())
            .with_counter(doorbell.consumer())
            .with_sequence(doorbell.sequence())
            .with_command(doorbell.command());
        if let Some(record) = records.backup() {
            // One store, so that the card never sees the new request with the old index.
            record.store(0, &arming);
        }
    }
}

#[kunit_tests(arbel_wqe)]
mod tests {
    use super::*;
    use mlx_hca::verbs::{
        fixtures::{self, holds, message, ENTRY},
        wqe::Addressee,
        Address,
    };
    use rdma::verbs::{Extra, Operation, QpType, Remote, SendFlag, SendFlags};

    /// A send queue of four slots, after a receive queue of 128 bytes.
    fn send_queue(kind: QpType) -> Result<SendSlots> {
        let limits = fixtures::limits(&Arbel::RULES);
        let shape = limits.arrange(limits.fit_sends(kind, 3, 1)?, limits.fit_receives(2, 1)?);
        fixtures::sends::<Arbel>(shape.send)
    }

    #[test]
    fn a_receive_ring_is_a_circle_from_the_start() -> Result {
        let shape = fixtures::limits(&Arbel::RULES).fit_receives(4, 4)?;
        let slots = fixtures::receives::<Arbel>(shape)?;
        assert!(holds(*slots.at(0), &[0x80, 8]) && holds(*slots.at(3), &[0, 8]));
        Ok(())
    }

    #[test]
    fn a_wqe_is_described_by_the_one_before() -> Result {
        let slots = send_queue(QpType::Rc)?;
        let operation = Operation::Write {
            remote: Remote {
                address: 0x1000,
                key: 9,
            },
            immediate: Some(0xabcd),
        };
        let (wqe, request) = (
            slots.at(0),
            message::<Arbel>(SendFlag::Fence.into(), &[ENTRY]),
        );
        let first = request.write_connected::<Arbel>(wqe, operation, true)?;
        Arbel::publish(&slots, 0, wqe, first);
        assert!(holds(*slots.at(3), &[0x89, 0xc3]));
        assert!(holds(
            *wqe,
            &[0xc0, 0, 9, 0xabcd, 0, 0x1000, 9, 0, 0x66, 0x77]
        ));
        let batch = Batch {
            start: 0x1_0004,
            count: 255,
            first,
        };
        assert_eq!(
            send_doorbell(0x12_3456, batch).whole(),
            0xff00_0429_1234_5603
        );
        Ok(())
    }

    #[test]
    fn invalidation_is_refused() -> Result {
        let slots = send_queue(QpType::Rc)?;
        for operation in [
            Operation::Invalidate(1),
            Operation::Send(Extra::Invalidate(1)),
        ] {
            let request = message::<Arbel>(SendFlags::empty(), &[]);
            assert_eq!(
                request.write_connected::<Arbel>(slots.at(0), operation, true),
                Err(EINVAL)
            );
        }
        Ok(())
    }

    #[test]
    fn a_datagram_carries_its_address() -> Result {
        let slots = send_queue(QpType::Ud)?;
        let to = Addressee {
            address: &Address::zeroed().with_port(2).with_lid(7),
            qpn: 5,
            qkey: 6,
        };
        let (wqe, request) = (slots.at(1), message::<Arbel>(SendFlags::empty(), &[ENTRY]));
        assert_eq!(request.write_datagram(wqe, &to, None)?.size, 5);
        assert!(holds(
            wqe.at(16),
            &[0x0200_0000, 7, 0, 0, 0, 0, 0, 0, 5, 6, 0, 0, 0x66]
        ));
        Ok(())
    }

    #[test]
    fn headers_are_gathered_from_the_end_of_the_slot() -> Result {
        let slots = send_queue(QpType::Gsi)?;
        let (wqe, headers) = (slots.at(1), 0x200 + 176);
        assert_eq!(fixtures::write_packet::<Arbel>(&slots, 1)?.size, 4);
        assert!(holds(
            wqe.at(8),
            &[0x508, 0x1234_0000, 68, 0x99, 0, headers, 0x66]
        ));
        assert!(holds(wqe.at(48), &[0x8000_0004, 0]));
        assert!(holds(wqe.at(176), &[0xaaaa_aaaa; 17]));
        Ok(())
    }
}
