// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Moderation and time stamps, and what ConnectX-2 and ConnectX-3 add.

use crate::driver::*;

const MODERATE_CQ: u32 = 0x102c;
const QUERY_HCA: u32 = 0x0b;
const SENSE_PORT: u32 = 0x4d;
const QUERY_IF_STAT: u32 = 0x54;
const QUERY_FUNC: u32 = 0x56;
const GET: u32 = 1;
const SET: u32 = 2;
const PORT_INFO: u32 = 0x15;
const PKEY_TABLE: u32 = 0x16;
const VENDOR_PORT_INFO: u32 = 0xff90;
const WIDE_CQES: u32 = 1 << 30;

fn third(stage: Stage) -> Host {
    host_of("connectx3", Hermon, stage)
}

fn smp(host: &mut Host, method: u32, attribute: u32, data: &Block) -> Block {
    host.must(
        MAD_IFC,
        1,
        &block()
            .word(0, 0x0101_0100 | method)
            .word(16, attribute << 16)
            .put(64, &data.0),
    );
    host.load(OUTBOX + 64, 64)
}

#[test]
fn moderation_holds_an_event_back() {
    let mut host = host(Hermon, Stage::Ready);
    let mut qp = host.started_qp(UC);
    host.must(MODERATE_CQ, CQ, &block().word(0x10, (5000 << 16) | 3));
    for (sequence, sends, wait) in [(1, 2, 0), (2, 1, 4)] {
        host.write_arm_record(sequence);
        host.ring_arm(sequence);
        (0..sends).for_each(|_| host.post(&mut qp, &empty_send()));
        host.wait(wait);
        assert_eq!(host.event_types(), [0; 0]);
        host.post(&mut qp, &empty_send());
        host.wait(wait / 4);
        assert_eq!(host.event_types(), [COMPLETION_EVENT]);
        host.completions();
    }
}

#[test]
fn a_stamp_is_the_time_on_the_clock() {
    let mut host = third(Stage::Ready);
    let cq = host.prepare_cq(CQ + 1);
    let stamped = cq.context.clone().word(0, 1 << 19);
    host.must(SW2HW_CQ, CQ + 1, &stamped);
    let mut qp = host.prepare_qp(UC);
    qp.context = qp.context.word(0x7c, CQ + 1);
    host.start(&qp);
    host.wait(19_000);
    host.post(&mut qp, &empty_send());
    let (clock, cqe) = (
        host.reported_register(0x50),
        host.load(cq.entries.address, 32),
    );
    let now = (u64::from(host.read(clock)) << 32) | u64::from(host.read(clock + 4));
    assert_eq!(now, 20_000_000 * host.query(QUERY_HCA).get(0x0c, 2));
    assert_eq!((cqe.get(0x0c, 4) << 16) | cqe.get(0x1d, 2), now);
    host.fault("old-firmware");
    host.refused(SW2HW_CQ, CQ + 2, &stamped, "no time stamps");
}

#[test]
fn a_wide_entry_is_in_the_second_half() {
    let mut host = host_of("connectx2", Hermon, Stage::Mapped);
    let wide = host.parameters().word(0x58, WIDE_CQES);
    host.refused(INIT_HCA, 0, &wide, "no entries of 64 bytes");
    let mut host = third(Stage::Mapped);
    host.must(INIT_HCA, 0, &wide);
    host.make_ready();
    let mut qp = host.started_qp(UC);
    (0..2).for_each(|_| host.post(&mut qp, &empty_send()));
    let ring = host.load(host.queues.cq.entries.address, 128);
    assert_eq!(
        [0, 32, 64, 96].map(|at| ring.get(at, 4) == u64::from(QP)),
        [false, true, false, true]
    );
}

#[test]
fn eqs_may_be_counted_for_the_system() {
    let mut host = third(Stage::Mapped);
    let count = host.query(QUERY_LIMITS).get(0x26, 2) as u32;
    let parameters = host.parameters().byte(0x87, 0x1f);
    host.refused(INIT_HCA, 0, &parameters, "EQs, not 0");
    host.must(INIT_HCA, 0, &parameters.word(0x88, count));
    assert_eq!(
        host.query(QUERY_FUNC).get(0x04, 4) as u32,
        (EQ << 16) | count
    );
    host.fault("old-firmware");
    host.refused(QUERY_FUNC, 0, &block(), "lacks the command");
}

#[test]
fn a_manager_s_changes_are_events() {
    for (mut host, reports) in [
        (third(Stage::Ready), true),
        (host(Hermon, Stage::Ready), false),
    ] {
        let info = smp(&mut host, GET, PORT_INFO, &block())
            .byte(32, 0)
            .byte(33, 0);
        smp(&mut host, SET, PORT_INFO, &info);
        // A new LID, and a request to register again.
        smp(&mut host, SET, PORT_INFO, &info.byte(17, 9).byte(51, 0x80));
        smp(&mut host, SET, PKEY_TABLE, &block().word(0, 0xffff_8001));
        let events: Vec<_> = host
            .events()
            .iter()
            .map(|event| [(1, 1), (3, 1), (7, 1), (0x0c, 4)].map(|(at, size)| event.get(at, size)))
            .collect();
        let expected = [[0x1d, 0x15, 1, 0b1100], [0x1d, 0x16, 1, 0b10]];
        assert_eq!(events, expected[..2 * usize::from(reports)]);
    }
}

#[test]
fn a_fast_link_says_qdr_in_the_old_field() {
    for (fault, expected) in [
        ("clear", [4, 1, 0]),
        ("speed fdr10", [4, 0, 1]),
        ("speed ddr", [2, 0, 0]),
    ] {
        let mut host = third(Stage::Open);
        host.fault(fault);
        host.open_port();
        let [info, vendor] =
            [PORT_INFO, VENDOR_PORT_INFO].map(|attribute| smp(&mut host, GET, attribute, &block()));
        assert_ne!(info.get(20, 4) & (1 << 14), 0);
        assert_eq!(
            [
                info.get(35, 1) >> 4,
                info.get(62, 1) >> 4,
                vendor.get(15, 1)
            ],
            expected
        );
    }
}

#[test]
fn a_port_may_be_ethernet() {
    for (fault, types, sensed) in [
        ("ethernet 2", 3, 1),
        ("ethernet", 2, 2),
        ("ethernet-cable 1", 3, 2),
    ] {
        let mut host = third(Stage::Open);
        host.fault(fault);
        host.must(QUERY_PORT, 1, &block());
        assert_eq!(host.load(OUTBOX, 1).get(0, 1) & 3, types);
        host.must(SENSE_PORT, 1, &block());
        assert_eq!(host.read(COMMAND_REGISTER + 0x10), sensed);
        host.open_port();
        let is_down = smp(&mut host, GET, PORT_INFO, &block()).get(32, 1) & 0xf == 1;
        assert_eq!(is_down, sensed == 2);
    }
}

#[test]
fn interface_counters_follow_their_qps() {
    let mut host = third(Stage::Open);
    host.refused(QUERY_IF_STAT, 0, &block(), "has not enabled");
    let mut host = third(Stage::Mapped);
    host.must(INIT_HCA, 0, &host.parameters().word(0x14, 1 << 4));
    host.make_ready();
    let mut qp = host.prepare_qp(UC);
    qp.context = qp.context.byte(0x1c, 5);
    host.start(&qp);
    host.post(&mut qp, &empty_send());
    for (modifier, expected) in [(0, [0; 4]), ((1 << 31) | 5, [1, 24, 1, 24]), (5, [0; 4])] {
        host.must(QUERY_IF_STAT, modifier, &block());
        let counts = host.load(OUTBOX, 0x30);
        assert_eq!(
            [0x10, 0x18, 0x20, 0x28].map(|at| counts.get(at, 8)),
            expected
        );
    }
}
