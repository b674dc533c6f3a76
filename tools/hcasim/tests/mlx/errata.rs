// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Errata, and the differences between versions of the firmware.

use crate::driver::*;

const EXCEEDS_LIMIT: u8 = 0x08;
const INIT: u64 = 2;

/// The state and the active speed of the first port.
fn port_info(host: &mut Host) -> (u64, u64) {
    host.must(
        MAD_IFC,
        1,
        &block()
            .word(0, 0x0101_0101)
            .word(16, 0x15 << 16)
            .word(20, 1),
    );
    let info = host.load(OUTBOX + 64, 64);
    (info.get(32, 1) & 0xf, info.get(35, 1) >> 4)
}

#[test]
fn a_local_gid_ends_in_2() {
    let mut host = host(Arbel, Stage::Ready);
    let mut qp = host.started_qp(UD);
    let datagram = |last| Wqe::send(to_itself().word(0x1c, last));
    host.post(&mut qp, &datagram(2));
    assert_eq!(host.syndromes(), [0]);
    host.post(&mut qp, &datagram(0));
    host.expect("must have 2 in the last word");
}

#[test]
fn last_receive_is_misplaced() {
    for (chip, old) in [(Arbel, false), (Arbel, true), (Sinai, true)] {
        let mut host = host(chip, Stage::Ready);
        host.fault(if old { "old-firmware" } else { "clear" });
        let (mut qp, buffer) = (host.started_qp(UC), host.allocate(PAGE));
        (0..RECEIVE_SLOTS).for_each(|_| host.receive(&mut qp, buffer, END_OF_LIST));
        host.must(TO_ERROR, QP, &block());
        let mut expected = [0, 1, 2, 3].map(|slot| qp.receive_slot(slot));
        if old {
            expected[3] = expected[0] - 1;
        }
        let reported: Vec<_> = host
            .completions()
            .iter()
            .map(|entry| entry.get(0x18, 4))
            .collect();
        assert_eq!(reported, expected);
    }
}

#[test]
fn fast_keys_mirror_a_bit() {
    let mut arbel = host(Arbel, Stage::Mapped);
    let fast = arbel.parameters().word(0x0c, 1);
    arbel.refused(INIT_HCA, 0, &fast, "fast-key mode is for Sinai");
    let mut sinai = host(Sinai, Stage::Mapped);
    sinai.refused(
        INIT_HCA,
        0,
        &fast.clone().byte(0xfb, 24),
        "at most 2^23 MPTs",
    );
    sinai.must(INIT_HCA, 0, &fast);
    let index = MPT | (1 << 3);
    sinai.refused(SW2HW_MPT, index, &all_memory(index), "must repeat bit 3");
    sinai.must(SW2HW_MPT, index, &all_memory(index | (1 << 23)));
}

#[test]
fn static_rates_are_missing() {
    let mut host = host(Arbel, Stage::Running);
    assert_ne!(host.query(QUERY_LIMITS).get(0x3c, 2), 0);
    host.fault("old-firmware");
    assert_eq!(host.query(QUERY_LIMITS).get(0x3c, 2), 0);
}

#[test]
fn vl_count_is_refused() {
    let mut host = host(Hermon, Stage::Open);
    let largest_mtu = |lanes: u32| block().word(0, (0b11 << 21) | (5 << 12) | (lanes << 4));
    assert_eq!(host.submit(SET_PORT, 1, &largest_mtu(8)), EXCEEDS_LIMIT);
    host.must(SET_PORT, 1, &largest_mtu(4));
}

#[test]
fn revision_2_differs() {
    let mut host = host(Hermon, Stage::Open);
    host.must(QUERY_PORT, 1, &block());
    host.fault("old-firmware");
    assert_eq!(host.query(QUERY_FW).get(0x0a, 2), 2);
    host.refused(QUERY_PORT, 1, &block(), "revision 2 lacks this command");
    assert_ne!(host.call(INIT_PORT, 1, 0), 0);
    host.expect("revision 2 needs a mailbox");
    host.must(INIT_PORT, 1, &block().word(4, 2048 << 16));
}

#[test]
fn a_down_link_has_a_speed() {
    let mut host = host(Hermon, Stage::Open);
    let (_, while_down) = port_info(&mut host);
    host.open_port();
    let (state, speed) = port_info(&mut host);
    assert_eq!(state, INIT);
    assert!(while_down > speed);
}

#[test]
fn init_raises_no_event() {
    for mut host in both(Stage::Open) {
        host.start_events();
        host.open_port();
        assert_eq!(port_info(&mut host).0, INIT);
        assert_eq!(host.event_types(), [0; 0]);
        host.bench.bring_up();
        assert_eq!(host.event_types(), [PORT_EVENT]);
    }
}

#[test]
fn fatal_errors_are_silent() {
    for mut host in both(Stage::Ready) {
        let buffer = host.reported_register(0x30);
        assert_eq!(host.read(buffer), 0);
        host.fault("fatal-error");
        assert_ne!(host.read(buffer), 0);
        assert_eq!(host.event_types(), [0; 0]);
        host.write_arguments(0, 0, 0);
        host.go(NOP);
        host.wait(100_000);
        assert_eq!(host.status(), host.pick(None, Some(1)));
        if host.chip == Hermon {
            host.write(COMMAND_REGISTER, 0);
            host.expect("while it is busy");
            host.read(FLASH_SEMAPHORE);
        }
        host.reset_again();
        assert_eq!(host.read(buffer), 0);
        host.run_firmware();
    }
}
