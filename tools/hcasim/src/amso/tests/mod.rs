// SPDX-License-Identifier: GPL-2.0 OR MIT

mod connections;
mod driver;
mod ethernet;
mod rules;
mod transfers;

use super::firmware::messages::{event, request, Header, Status};
use super::firmware::qp::State;
use super::firmware::verbs::RNIC_HANDLE;
use super::firmware::work::*;
use super::memory::WINDOW;
use super::registers::*;
use driver::*;

#[test]
fn the_register_page_and_limits_are_where_the_driver_looks() {
    let [a, _b] = hosts();
    let page = a.peek::<0x74>(WINDOW);
    assert_eq!(page[..16], *b"CEPHEUS\0\0\0\0\x04\0\0\0\x12");
    assert_eq!(
        page[0x4c..0x5a],
        [2, 0x18, 0xb8, 0, 0, 1, 0, 0, 2, 0x18, 0xb8, 0, 1, 1]
    );
    assert_eq!(word(&page, 0x6c), 0xffff_c000);
    let (_, limits) = a.ask(request::RNIC_QUERY, message().u32(RNIC_HANDLE));
    let [vendor, qps, cq_depth, inbound_reads] = [24, 112, 136, 164].map(|at| word(&limits, at));
    assert_eq!(
        [vendor, qps, cq_depth, inbound_reads],
        [0x18b8, 512, 4096, 128]
    );
}

#[test]
fn each_reply_has_a_hint_and_waits_for_room() {
    let [a, _b] = hosts();
    assert!(!a.interrupting());
    (1..=100).for_each(|cookie| a.submit(request::RNIC_QUERY, cookie, message().u32(RNIC_HANDLE)));
    assert!(a.interrupting());
    assert_eq!(a.hints(), [1; 63]);
    assert!(!a.interrupting());
    assert!(std::iter::from_fn(|| a.consume(&a.replies))
        .map(|(header, _)| header.cookie)
        .eq(1..=100));
    assert_eq!(a.hints(), [1; 37]);
}

#[test]
fn a_driver_can_load_again_after_term() {
    let [mut a, _b] = hosts();
    a.create_qp(4);
    assert_eq!(a.live_objects(), 2);
    assert_eq!(a.verb(request::RNIC_CLOSE, &[]), 0);
    assert_eq!(a.live_objects(), 0);
    a.submit(request::TERM, 0, message());
    a.start();
}

#[test]
fn silent_firmware_answers_late_or_is_restarted() {
    let [mut a, _b] = hosts();
    a.fault("silent", &[]);
    a.submit(request::RNIC_QUERY, 1, message().u32(RNIC_HANDLE));
    assert!(a.consume(&a.replies).is_none());
    a.fault("silent", &["off"]);
    assert!(a.consume(&a.replies).is_some());
    a.fault("crash", &[]);
    assert_eq!(word(&a.peek::<4>(WINDOW + 0x5c), 0), 1);
    a.fault("restart", &[]);
    a.start();
}

#[test]
fn replies_can_be_refused_and_patched() {
    let [a, _b] = hosts();
    a.fault("refuse", &["68", "1"]);
    assert_eq!(
        [(); 3].map(|()| a.verb(request::RNIC_QUERY, &[])),
        [0, 68, 0]
    );
    a.fault("reply", &["24", "0xbad"]);
    assert_eq!(
        word(
            &a.ask(request::RNIC_QUERY, message().u32(RNIC_HANDLE)).1,
            24
        ),
        0xbad
    );
    assert!(a.bench().fault(0, "reply", &["253", "0"]).is_err());
}

#[test]
fn a_card_goes_and_comes_back() {
    let [mut a, _b] = hosts();
    a.fault("gone", &[]);
    assert_eq!((a.peek(WINDOW), a.register(DISABLE)), ([0xff; 4], u32::MAX));
    a.fault("back", &[]);
    a.bench()
        .world
        .config_write(0, crate::pci::COMMAND, &[0b110]);
    a.start();
}

#[test]
fn a_flood_fills_the_queues_that_are_emptied() {
    let [a, _b] = hosts();
    let qp = a.create_qp(16);
    a.fault("flood", &["events", "100"]);
    a.fault("flood", &["cqes", "50", "7"]);
    let (mut events, mut completions) = (0, 0);
    for _ in 0..20 {
        a.bench().advance(crate::lies::FLOOD_INTERVAL);
        events += std::iter::from_fn(|| a.event()).count();
        completions += a.results(&qp).len();
    }
    assert_eq!([events, completions], [100, 50]);
}

#[test]
fn a_false_reply_keeps_its_cookie() {
    let [a, _b] = hosts();
    let ask = || {
        a.submit(request::RNIC_QUERY, 9, message().u32(RNIC_HANDLE));
        a.consume(&a.replies).unwrap()
    };
    let (_, truth) = ask();
    a.fault("lie", &["replies", "100"]);
    let lies: Vec<_> = (0..20).map(|_| ask()).collect();
    assert!(lies.iter().all(|(header, _)| header.cookie == 9));
    assert!(lies.iter().filter(|(_, body)| *body != truth).count() > 15);
}
