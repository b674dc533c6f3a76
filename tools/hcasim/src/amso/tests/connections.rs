// SPDX-License-Identifier: GPL-2.0 OR MIT

use super::*;
use crate::amso::wire::tcp::TIMEOUT;

const FLUSHED: u8 = Status::Flushed as u8;

#[test]
fn private_data_and_addresses_cross_in_both_directions() {
    let [a, b] = hosts();
    let (caller, callee) = (a.create_qp(4), b.create_qp(4));
    b.listen(PORT);
    assert_eq!(b.listen(PORT).0, Status::AddressInUse as u8);
    a.connect(&caller, b.address(), PORT, &[7; 200]);
    let call = b.expect_event(event::CONNECTION_REQUEST, Status::Ok);
    assert_eq!(
        [40, 44, 52].map(|at| word(&call, at)),
        [b.address(), a.address(), 200]
    );
    assert_eq!(call[56..], [7; 200]);
    assert_eq!(b.accept(&callee, &call, b"welcome"), 0);
    let results = a.expect_event(event::CONNECT_RESULTS, Status::Ok);
    assert_eq!(
        [32, 48].map(|at| word(&results, at)),
        [State::Ready as u32, 7]
    );
    assert_eq!(results[52..59], *b"welcome");
}

#[test]
fn a_card_can_call_itself() {
    let [a, _b] = hosts();
    connected(&a, &a);
}

#[test]
fn each_way_of_failing_to_connect_has_its_status() {
    let [a, b] = hosts();
    let qp = a.create_qp(4);
    a.connect(&qp, b.address(), PORT, b"");
    a.expect_event(event::CONNECT_RESULTS, Status::Refused);
    a.connect(&qp, b.address() + 256, PORT, b"");
    a.expect_event(event::CONNECT_RESULTS, Status::NetworkUnreachable);
    a.connect(&qp, b.address() + 1, PORT, b"");
    a.bench().advance(2 * TIMEOUT);
    a.expect_event(event::CONNECT_RESULTS, Status::TimedOut);
    b.listen(PORT);
    a.connect(&qp, b.address(), PORT, b"");
    let call = b.expect_event(event::CONNECTION_REQUEST, Status::Ok);
    assert_eq!(b.verb(request::CR_REJECT, &[word(&call, 36)]), 0);
    a.expect_event(event::CONNECT_RESULTS, Status::ConnectionReset);
    a.bench().advance(2 * TIMEOUT);
    assert_eq!(a.bench().world.next_deadline(), None);
}

#[test]
fn a_caller_that_has_given_up_cannot_be_accepted() {
    let [a, b] = hosts();
    let (caller, callee) = (a.create_qp(4), b.create_qp(4));
    b.listen(PORT);
    a.connect(&caller, b.address(), PORT, b"");
    let call = b.expect_event(event::CONNECTION_REQUEST, Status::Ok);
    a.verb(request::QP_DESTROY, &[caller.handle]);
    assert_eq!(b.accept(&callee, &call, b""), Status::ConnectionReset as u8);
}

#[test]
fn a_graceful_close_flushes_and_tells_both_sides() {
    let [a, b] = hosts();
    let (caller, callee) = connected(&a, &b);
    b.receive(&callee, &[b.buffer(8, ALL_ACCESS)]);
    assert_eq!(a.move_to(&caller, State::Closing as u32), 0);
    for host in [&a, &b] {
        assert_eq!(
            word(&host.expect_event(event::CLOSE_COMPLETE, Status::Ok), 32),
            State::Idle as u32
        );
    }
    assert_eq!(b.results(&callee), [FLUSHED]);
}

#[test]
fn moving_to_error_tells_only_the_peer_and_flushes_later_work() {
    let [a, b] = hosts();
    let (caller, _callee) = connected(&a, &b);
    assert_eq!(a.move_to(&caller, State::Error as u32), 0);
    b.expect_event(event::CONNECTION_RESET, Status::Ok);
    assert!(a.event().is_none());
    a.send(&caller, SEND, 0, &[]);
    assert_eq!(a.results(&caller), [FLUSHED]);
}

#[test]
fn an_idle_peer_stays_and_a_vanished_one_is_lost() {
    let [a, b] = hosts();
    let (caller, _callee) = connected(&a, &b);
    a.bench().advance(10 * TIMEOUT);
    assert!(a.event().is_none());
    b.fault("unplug", &[]);
    a.send(&caller, SEND, 0, &[]);
    a.bench().advance(TIMEOUT);
    a.expect_event(event::CONNECTION_LOST, Status::Ok);
    assert_eq!(a.results(&caller), [FLUSHED]);
}

#[test]
fn a_short_outage_loses_nothing() {
    let [a, b] = hosts();
    let (caller, callee) = connected(&a, &b);
    let (source, sink) = (a.random_buffer(200_000), b.buffer(200_000, ALL_ACCESS));
    b.receive(&callee, &[sink]);
    b.fault("unplug", &[]);
    a.send(&caller, SEND, 0, &[source]);
    b.fault("unplug", &["off"]);
    a.bench().advance(TIMEOUT / 2);
    assert_eq!((a.results(&caller), b.results(&callee)), (vec![0], vec![0]));
    assert!(a.contents(source) == b.contents(sink));
}
