// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Work queues and their doorbells.

use crate::driver::*;

const INLINE: u32 = 1 << 31;
/// The first BlueFlame page follows this many UARs.
const UARS: u32 = 1024;
const BLUEFLAME_BUFFER: u64 = 256;

fn inline(length: usize) -> Wqe {
    Wqe::send(
        block()
            .word(0, INLINE | length as u32)
            .put(4, &vec![0x5a; length]),
    )
}

/// An empty send as a BlueFlame copy of one line.
fn line(host: &Host, qp: &Qp) -> Vec<u8> {
    host.image(qp, &empty_send()).byte(63, 0).0
}

fn blueflame(host: &mut Host, buffer: u64, copy: &[u8]) {
    for (offset, piece) in (buffer * BLUEFLAME_BUFFER..).step_by(8).zip(copy.chunks(8)) {
        host.write_uar(UARS + host.uar(), offset, piece);
    }
}

#[test]
fn a_message_arrives() {
    for chip in [Hermon, Arbel, Sinai] {
        let mut host = host(chip, Stage::Ready);
        let (mut qp, from, to) = (
            host.started_qp(UC),
            host.allocate(PAGE),
            host.allocate(PAGE),
        );
        let message: Vec<_> = (0..3000).map(|at| (at % 251) as u8).collect();
        host.bench.write(from, &message);
        host.receive(&mut qp, to, END_OF_LIST);
        host.post(&mut qp, &Wqe::send(segment(KEY, from, 3000)));
        assert_eq!(host.syndromes(), [0, 0]);
        assert_eq!(host.load(to, 3000).0, message);
    }
}

#[test]
fn halves_stay_together() {
    for mut host in both(Stage::Ready) {
        let (uar, doorbell) = (host.uar(), host.arm_doorbell(1));
        host.write_arm_record(1);
        host.write_uar(uar, 0x20, &doorbell[..4]);
        host.write_uar(uar, 0x24, &doorbell[4..]);
        host.write_uar(uar, 0x24, &doorbell[4..]);
        host.expect("its two halves in order");
        host.write_uar(uar, 0x20, &doorbell[..4]);
        host.write_uar(uar, 0x20, &doorbell);
        host.expect("between the halves");
    }
}

#[test]
fn record_precedes_doorbell() {
    let mut host = host(Arbel, Stage::Ready);
    let mut qp = host.started_qp(UC);
    host.enqueue(&mut qp, &empty_send());
    host.write_uar(host.uar(), 0x10, &host.send_doorbell(0, 1, &empty_send()));
    host.expect("comes before its record");
    // The second of these two WQEs is announced before it is written.
    host.enqueue(&mut qp, &empty_send());
    host.store(qp.send_record.address, 3);
    host.write_uar(host.uar(), 0x10, &host.send_doorbell(1, 2, &empty_send()));
    host.expect("WQE 2 has a size of 0 bytes");
}

#[test]
fn a_doorbell_counts_to_255() {
    let mut host = host(Arbel, Stage::Ready);
    let qp = host.started_qp(UC);
    host.store(qp.send_record.address, 256);
    host.write_uar(
        host.uar(),
        0x10,
        &host.send_doorbell(0, 256 % 256, &empty_send()),
    );
    host.expect("from 1 to 255");
    host.write_uar(host.uar(), 0x10, &host.send_doorbell(256, 1, &empty_send()));
    host.expect("the last one ended at 0");
}

#[test]
fn rings_are_linked() {
    let mut host = host(Arbel, Stage::Ready);
    let qp = host.prepare_qp(UC);
    for (slot, name) in [
        (qp.receive_slot(3), "slot 3 of the receive"),
        (qp.send_slot(9), "slot 9 of the send"),
    ] {
        host.store(slot, 0);
        host.refused(RST2INIT, QP, &qp.mailbox(), name);
    }
}

#[test]
fn scatter_lists_end() {
    for mut host in both(Stage::Ready) {
        let (mut qp, buffer) = (host.started_qp(UC), host.allocate(PAGE));
        host.receive(&mut qp, buffer, 0);
        host.post(&mut qp, &empty_send());
        host.expect("does not end with L_Key 0x100");
    }
}

#[test]
fn records_are_tagged() {
    for (kind, queue) in [(Kind::Receive, QP), (Kind::Send, QP + 1)] {
        let mut host = host(Arbel, Stage::Ready);
        let mut qp = host.started_qp(UC);
        host.record_at(qp.send_record.index, kind, queue);
        host.post(&mut qp, &empty_send());
        host.expect("is tagged with type");
    }
}

#[test]
fn records_are_in_two_groups() {
    let mut host = host(Arbel, Stage::Ready);
    let qp = host.prepare_qp(UC);
    let (low, high) = (host.queues.cq.arm.index, host.queues.cq.index.index);
    host.refused(
        RST2INIT,
        QP,
        &qp.mailbox_with(0xa4, low - 1),
        "out of order",
    );
    host.refused(RST2INIT, QP, &qp.mailbox_with(0x84, low), "already in use");
    host.refused(RST2INIT, QP, &qp.mailbox_with(0xa4, high), "already in use");
    host.start(&qp);
}

#[test]
fn cq_record_is_aligned() {
    let mut host = host(Hermon, Stage::Ready);
    let cq = host.prepare_cq(CQ + 1);
    let context = cq.context.quad(0x38, cq.index.address + 4);
    host.refused(SW2HW_CQ, CQ + 1, &context, "not aligned to 8 bytes");
}

#[test]
fn prefetch_has_headroom() {
    let mut host = host(Hermon, Stage::Ready);
    let mut qp = host.prepare_qp(UC);
    let sixteen_slots = qp.context.get(8, 4) as u32 - (2 << 11);
    host.refused(
        RST2INIT,
        QP,
        &qp.mailbox_with(8, sixteen_slots),
        "no room for 2 KiB and one WQE",
    );
    host.start(&qp);
    let unsignalled = Wqe {
        flags: 0,
        ..empty_send()
    };
    (0..=SEND_SLOTS - 2048 / SEND_STRIDE as u32 - 1).for_each(|_| host.post(&mut qp, &unsignalled));
    host.expect("48 sends are posted since the last CQE, where only 47 may be");
}

#[test]
fn free_slots_are_stamped() {
    let mut host = host(Hermon, Stage::Ready);
    let mut qp = host.started_qp(UC);
    host.store(qp.send_slot(17) + 64, 0);
    host.post(&mut qp, &empty_send());
    host.post(&mut qp, &empty_send());
    host.expect("within the prefetch of WQE 1, and is not stamped");
}

#[test]
fn a_new_ring_is_stamped() {
    let mut host = host(Hermon, Stage::Ready);
    let qp = host.prepare_qp(UC);
    host.store(qp.send_slot(63) + 64, 0);
    host.refused(RST2INIT, QP, &qp.mailbox(), "slot 63 is not stamped");
    host.store(qp.send_slot(5), 0);
    host.refused(RST2INIT, QP, &qp.mailbox(), "owner bit of send slot 5");
}

#[test]
fn owner_bit_goes_last() {
    let mut host = host(Hermon, Stage::Ready);
    let mut qp = host.started_qp(UC);
    host.fault("early-fetch");
    host.enqueue(&mut qp, &empty_send());
    host.wait(2);
    assert_eq!(host.syndromes(), [0], "it runs with no doorbell");
    // The size covers a fourth segment, which is yet to be written.
    host.enqueue(
        &mut qp,
        &Wqe::send(block().put(0, &segment(KEY, INBOX, 8).0.repeat(3))),
    );
    host.store(qp.send_slot(1) + 4, 5);
    host.wait(2);
    host.expect("still holds the stamp");
}

#[test]
fn inline_keeps_to_a_line() {
    let mut host = host(Hermon, Stage::Ready);
    let mut qp = host.started_qp(UC);
    host.post(&mut qp, &inline(44));
    assert_eq!(host.syndromes(), [0]);
    host.post(&mut qp, &inline(45));
    host.expect("crosses a 64-byte line");
}

#[test]
fn a_qp_can_receive() {
    let mut host = host(Hermon, Stage::Ready);
    let qp = host.prepare_qp(UC);
    host.refused(
        RST2INIT,
        QP,
        &qp.mailbox_with(0xa4, 0),
        "needs a receive queue",
    );
}

#[test]
fn an_srq_keeps_a_spare() {
    for mut host in both(Stage::Ready) {
        let (record, mut qp) = (host.create_srq(), host.prepare_qp(UC));
        qp.context = qp.context.word(0xac, (1 << 24) | SRQ);
        host.start(&qp);
        host.store(record.address, RECEIVE_SLOTS - 1);
        host.post(&mut qp, &empty_send());
        assert_eq!(host.syndromes(), [0, 0]);
        host.store(record.address, RECEIVE_SLOTS + 1);
        host.post(&mut qp, &empty_send());
        host.expect("one must stay spare");
    }
}

#[test]
fn key_changes_are_ordered() {
    for opcode in [REGISTER, INVALIDATE] {
        let mut host = host(Hermon, Stage::Ready);
        let mut qp = host.started_qp(UC);
        let body = block().put(0, &[0; 48]);
        host.post(
            &mut qp,
            &Wqe {
                opcode,
                flags: SIGNALLED,
                body,
            },
        );
        host.expect("strong-order flag");
    }
}

#[test]
fn blueflame_is_orderly() {
    let mut host = host(Hermon, Stage::Ready);
    let mut qp = host.started_qp(UC);
    for buffer in [0, 1, 1] {
        let copy = line(&host, &qp);
        host.enqueue(&mut qp, &empty_send());
        blueflame(&mut host, buffer, &copy);
    }
    assert_eq!(host.syndromes(), [0, 0]);
    host.expect("buffers must alternate");
    let copy = line(&host, &qp);
    blueflame(&mut host, 0, &copy);
    host.expect("WQE 3 is copied to BlueFlame before it is in memory");
    blueflame(&mut host, 1, &copy[..16]);
    blueflame(&mut host, 0, &copy[..8]);
    host.expect("whole 64-byte lines");
}
