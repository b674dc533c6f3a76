// SPDX-License-Identifier: GPL-2.0 OR MIT

use super::*;
use crate::amso::firmware::regions::Right;

fn write(host: &Host, qp: &Qp, flags: u8, source: Buffer, sink: Buffer) {
    let body = message()
        .u64(sink.address)
        .words(&[sink.stag, source.length]);
    host.post(&qp.sends, WRITE, flags, body, &[source]);
}

fn read(host: &Host, qp: &Qp, source: Buffer, sink: Buffer) {
    let body = message().u64(sink.address).u64(source.address).words(&[
        sink.stag,
        source.stag,
        sink.length,
    ]);
    host.post(&qp.sends, READ, SIGNALED, body, &[]);
}

#[test]
fn every_byte_arrives_by_send_write_and_read() {
    let [a, b] = hosts();
    let (caller, callee) = connected(&a, &b);
    for length in [3, 1435, 1436, 1437, 4097, 1 << 20] {
        let source = a.random_buffer(length);
        let [sent, written] = [(); 2].map(|()| b.buffer(length, ALL_ACCESS));
        let echoed = a.buffer(length, ALL_ACCESS);
        b.receive(&callee, &[sent.part(0, 1), sent.part(1, length - 1)]);
        a.send(
            &caller,
            SEND,
            0,
            &[source.part(0, length - 1), source.part(length - 1, 1)],
        );
        write(&a, &caller, SIGNALED, source, written);
        read(&a, &caller, written, echoed);
        assert_eq!(a.results(&caller), [0; 3]);
        assert_eq!(word(&b.consume(&callee.cq).unwrap().1, 32), length);
        assert!([sent, written, echoed]
            .iter()
            .all(|&copy| a.contents(copy) == a.contents(source)));
    }
}

#[test]
fn a_completion_counts_the_unsignaled_work_before_it() {
    let [a, b] = hosts();
    let (caller, _callee) = connected(&a, &b);
    let (source, sink) = (a.random_buffer(8), b.buffer(8, ALL_ACCESS));
    [0, 0, SIGNALED]
        .into_iter()
        .for_each(|flags| write(&a, &caller, flags, source, sink));
    let (header, _) = a.consume(&caller.cq).unwrap();
    assert_eq!((header.id, header.cookie, header.count), (WRITE, 2, 2));
    assert!(a.consume(&caller.cq).is_none());
}

#[test]
fn reads_keep_within_the_limit_and_a_fence_waits_for_them() {
    let [a, b] = hosts();
    let (caller, _callee) = connected(&a, &b);
    let (source, echoed, copy) = (
        b.random_buffer(100_000),
        a.buffer(100_000, ALL_ACCESS),
        b.buffer(100_000, ALL_ACCESS),
    );
    a.fault("silent", &[]);
    (0..5).for_each(|part| {
        read(
            &a,
            &caller,
            source.part(part * 20_000, 0),
            echoed.part(part * 20_000, 20_000),
        )
    });
    write(&a, &caller, SIGNALED | READ_FENCE, echoed, copy);
    a.fault("silent", &["off"]);
    a.bench().settle();
    assert_eq!(a.results(&caller), [0; 6]);
    assert!(b.contents(copy) == b.contents(source));
}

#[test]
fn an_armed_queue_notifies_once_and_of_what_was_asked() {
    let [a, b] = hosts();
    let (caller, callee) = connected(&a, &b);
    let buffer = b.buffer(8, ALL_ACCESS);
    let notified = |id| {
        b.hints();
        b.receive(&callee, &[buffer]);
        a.send(&caller, id, 0, &[]);
        b.hints() == [callee.cq.number]
    };
    b.arm(&callee, 3);
    assert_eq!(
        [SEND, SEND_SOLICITED, SEND_SOLICITED].map(notified),
        [false, true, false]
    );
    b.arm(&callee, 2);
    assert_eq!([SEND, SEND].map(notified), [true, false]);
}

#[test]
fn a_full_queue_overflows() {
    let [a, _b] = hosts();
    let qp = a.create_qp(2);
    a.move_to(&qp, State::Error as u32);
    (0..2).for_each(|_| a.send(&qp, SEND, 0, &[]));
    a.expect_event(event::CQ_OVERFLOW, Status::Ok);
}

/// Runs `act` on a connection, which it must end, and gives the results on each side.
fn terminated(act: impl FnOnce(&Host, &Qp, &Host, &Qp)) -> (Vec<u8>, Vec<u8>) {
    let [a, b] = hosts();
    let (caller, callee) = connected(&a, &b);
    act(&a, &caller, &b, &callee);
    a.expect_event(event::TERMINATE_RECEIVED, Status::Ok);
    for host in [&a, &b] {
        assert_eq!(
            word(&host.expect_event(event::CONNECTION_RESET, Status::Ok), 32),
            State::Error as u32
        );
    }
    (a.results(&caller), b.results(&callee))
}

#[test]
fn a_peer_reaches_only_what_it_was_given() {
    let spoilers: [fn(&Host) -> Buffer; 4] = [
        |b| Buffer {
            stag: 0,
            ..b.buffer(8, ALL_ACCESS)
        },
        |b| Buffer {
            stag: 0xbad00,
            ..b.buffer(8, ALL_ACCESS)
        },
        |b| b.buffer(8, ALL_ACCESS).part(1, 8),
        |b| b.buffer(8, Right::LocalRead as u16 | Right::LocalWrite as u16),
    ];
    for spoilt in spoilers {
        let (results, _) =
            terminated(|a, qp, b, _| read(a, qp, spoilt(b), a.buffer(8, ALL_ACCESS)));
        assert_eq!(results, [Status::RemoteTermination as u8]);
        terminated(|a, qp, b, _| {
            let sink = spoilt(b);
            write(a, qp, 0, a.random_buffer(8), sink);
            assert_eq!(b.contents(sink), [0xee; 8]);
        });
    }
}

#[test]
fn a_send_needs_a_buffer_that_is_large_enough() {
    terminated(|a, qp, _, _| a.send(qp, SEND, 0, &[]));
    let (_, results) = terminated(|a, caller, b, callee| {
        b.receive(callee, &[b.buffer(7, ALL_ACCESS)]);
        a.send(caller, SEND, 0, &[a.random_buffer(8)]);
    });
    assert_eq!(results, [Status::TooLong as u8]);
}

#[test]
fn a_bad_local_buffer_fails_its_own_request() {
    let (_, results) =
        terminated(|_, _, b, qp| b.send(qp, SEND, 0, &[b.random_buffer(8).part(1, 8)]));
    assert_eq!(results, [Status::Bounds as u8]);
}

#[test]
fn an_invalidated_stag_is_reported_and_dead() {
    terminated(|a, caller, b, callee| {
        let buffer = b.buffer(8, ALL_ACCESS);
        b.receive(callee, &[Buffer { stag: 0, ..buffer }]);
        a.send(caller, SEND_INVALIDATE, buffer.stag, &[a.random_buffer(8)]);
        assert_eq!(word(&b.consume(&callee.cq).unwrap().1, 36), buffer.stag);
        write(a, caller, 0, a.random_buffer(8), buffer);
    });
}
