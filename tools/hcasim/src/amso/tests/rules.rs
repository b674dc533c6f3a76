// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Each rule of the hardware, broken.

use super::*;

#[test]
fn a_hint_needs_room_and_the_right_count() {
    let [a, _b] = hosts();
    let qp = a.create_qp(4);
    a.fault("hint-fifo-full", &["1"]);
    assert_eq!(a.register(HINTS_TO_CARD), UNAVAILABLE);
    a.set_register(HINTS_TO_CARD, qp.sends.number << 16);
    a.expect_violation("has room");
    a.register(HINTS_TO_CARD);
    a.set_register(HINTS_TO_CARD, (qp.sends.number << 16) + 1);
    a.expect_violation("count");
    a.hint(&a.requests);
    a.expect_violation("only send and receive queues");
}

#[test]
fn a_send_waits_for_its_hint() {
    let [a, b] = hosts();
    let (caller, callee) = connected(&a, &b);
    b.receive(&callee, &[b.buffer(8, ALL_ACCESS)]);
    let header = Header {
        id: SEND,
        result: Status::Pending as u8,
        ..Header::default()
    };
    a.produce(&caller.sends, header, message().u64(0));
    assert!(b.results(&callee).is_empty());
    a.hint(&caller.sends);
    assert_eq!(b.results(&callee), [0]);
}

#[test]
fn arming_is_read_back_and_a_queue_in_use_stays() {
    let [a, _b] = hosts();
    let qp = a.create_qp(4);
    a.poke(qp.cq.control + 2, &[0x81]);
    a.expect_violation("kind of notification");
    a.verb(request::CQ_DESTROY, &[qp.cq_handle]);
    a.expect_violation("still uses");
    a.verb(request::QP_DESTROY, &[qp.handle]);
    a.verb(request::CQ_DESTROY, &[qp.cq_handle]);
    a.expect_violation("without reading");
}

#[test]
fn work_requests_are_well_formed() {
    let [a, _b] = hosts();
    let (qp, buffer) = (a.create_qp(4), a.buffer(8, ALL_ACCESS));
    a.receive(&qp, &[buffer.part(0, 0)]);
    a.expect_violation("length zero");
    a.post(&qp.receives, RECEIVE, 0, buffer.entry(), &[]);
    a.expect_violation("zeroed entry");
    a.receive(&qp, &[buffer; 5]);
    a.expect_violation("more entries");
    a.post(&qp.sends, SEND, 0, message().words(&[9, 0]), &[buffer]);
    a.expect_violation("sum");
    a.produce(
        &qp.sends,
        Header {
            id: SEND,
            ..Header::default()
        },
        message(),
    );
    a.expect_violation("PENDING");
    (0..DEPTH).for_each(|_| a.receive(&qp, &[buffer]));
    a.expect_violation("overruns");
}

#[test]
fn only_live_queues_may_be_written() {
    let [a, _b] = hosts();
    let qp = a.create_qp(4);
    a.poke(qp.sends.control + 8, &(DEPTH as u16).to_be_bytes());
    a.expect_violation("beyond the queue");
    a.verb(request::QP_DESTROY, &[qp.handle]);
    for offset in [qp.sends.control + 64, WINDOW] {
        a.poke(offset, &[0]);
        a.expect_violation("no queue is there");
    }
}

#[test]
fn requests_are_known_ones_about_live_objects() {
    let [a, _b] = hosts();
    let allocate_window = 28;
    assert_ne!(a.verb(allocate_window, &[PD]), 0);
    a.expect_violation("nothing shows");
    assert_ne!(a.verb(request::STAG_DEALLOC, &[0x100]), 0);
    a.expect_violation("no region");
    a.submit(request::TERM, 0, message());
    a.poke(
        a.requests.control + 64,
        &Header {
            id: request::RNIC_OPEN,
            ..Header::default()
        }
        .write()
        .0,
    );
    a.poke(a.requests.control + 8, &[0, 1]);
    a.expect_violation("INIT must come first");
}
