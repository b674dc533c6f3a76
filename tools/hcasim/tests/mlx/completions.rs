// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Completions and events.

use crate::driver::*;

/// The opcode modifier of SW2HW_CQ that says that the host has prepared the ring.
const PREPARED: u32 = 1 << 12;

#[test]
fn a_full_cq_overruns() {
    for mut host in both(Stage::Ready) {
        let mut qp = host.started_qp(UC);
        let room = host.pick(CQ_SIZE, CQ_SIZE - 1);
        (0..room).for_each(|_| host.post(&mut qp, &empty_send()));
        assert_eq!(host.event_types(), [0; 0]);
        host.post(&mut qp, &empty_send());
        assert_eq!(host.event_types()[0], CQ_ERROR_EVENT);
    }
}

#[test]
fn arming_is_in_order() {
    for mut host in both(Stage::Ready) {
        let mut qp = host.started_qp(UC);
        host.write_arm_record(1);
        host.ring_arm(1);
        host.post(&mut qp, &empty_send());
        assert_eq!(host.event_types(), [COMPLETION_EVENT]);
        host.ring_arm(1);
        host.post(&mut qp, &empty_send());
        assert_eq!(host.event_types(), [0; 0], "a spent number arms nothing");
        host.ring_arm(2);
        host.expect("before its arm record is written");
        host.write_arm_record(3);
        host.ring_arm(3);
        host.expect("sequence number 3, not 2");
    }
}

#[test]
fn eq_index_is_reported() {
    for mut host in both(Stage::Ready) {
        (0..128).for_each(|token| host.post_nop(token));
        host.events();
        (0..129).for_each(|token| host.post_nop(token));
        host.events();
        host.expect("moves by 129");
        (0..=2 * EQ_SIZE as u16).for_each(|token| host.post_nop(token));
        host.expect("overflow");
    }
}

#[test]
fn eqes_are_handed_back() {
    let mut host = host(Arbel, Stage::Ready);
    host.post_nop(0);
    host.report_events(host.queues.eq.consumed + 1);
    host.expect("was not given to the card");
}

#[test]
fn events_race_teardown() {
    for mut host in both(Stage::Ready) {
        let mut qp = host.started_qp(UC);
        host.post(&mut qp, &empty_send());
        host.must(TO_RESET, QP, &block());
        host.fault("late-events");
        host.create_srq();
        host.must(HW2SW_SRQ, SRQ, &block());
        host.must(HW2SW_CQ, CQ, &block());
        let events: Vec<_> = (host.events().iter())
            .map(|event| (event.get(1, 1), event.get(4, 4) as u32))
            .collect();
        let limit = (SRQ_LIMIT_EVENT, SRQ);
        assert_eq!(
            events,
            [limit, limit, (COMPLETION_EVENT, CQ), (CQ_ERROR_EVENT, CQ)]
        );
    }
}

#[test]
fn old_cqes_are_removed() {
    for mut host in both(Stage::Ready) {
        let mut old = host.started_qp(UC);
        host.post(&mut old, &empty_send());
        host.must(TO_RESET, QP, &block());
        let new = host.prepare_qp(UC);
        host.refused(RST2INIT, QP, &new.mailbox(), "from before the QP was reset");
        host.completions();
        host.start(&new);
    }
}

#[test]
fn error_length_is_junk() {
    for mut host in both(Stage::Ready) {
        let (mut qp, buffer) = (host.started_qp(UC), host.allocate(PAGE));
        host.receive(&mut qp, buffer, END_OF_LIST);
        host.must(TO_ERROR, QP, &block());
        assert!(host.completions()[0].get(0x14, 4) > PAGE);
    }
}

#[test]
fn host_fills_a_cq() {
    let mut host = host(Hermon, Stage::Ready);
    let offered = |host: &mut Host| host.query(QUERY_LIMITS).get(0x70, 4) & (1 << 23) != 0;
    let cq = host.prepare_cq(CQ + 1);
    assert!(!offered(&mut host));
    host.refused(
        SW2HW_CQ | PREPARED,
        CQ + 1,
        &cq.context,
        "does not let the host",
    );
    host.fault("new-firmware");
    assert!(offered(&mut host));
    host.refused(SW2HW_CQ | PREPARED, CQ + 1, &cq.context, "filled with 0xcc");
    host.bench
        .write(cq.entries.address, &[0xcc; 32 * CQ_SIZE as usize]);
    host.must(SW2HW_CQ | PREPARED, CQ + 1, &cq.context);
}
