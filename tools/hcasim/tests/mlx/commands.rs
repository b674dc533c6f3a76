// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The command register, and the life of the firmware.

use crate::driver::*;

const MSIX_CONTROL: usize = 0x9c;
const MSIX_ON: u32 = 1 << 31;

fn tokens(host: &mut Host) -> Vec<u64> {
    host.events().iter().map(|event| event.get(6, 2)).collect()
}

#[test]
fn writes_are_32_bits() {
    for mut host in both(Stage::Reset) {
        for width in [1, 2, 8] {
            host.bench
                .bar_write(0, 0, COMMAND_REGISTER, &[0; 8][..width]);
            host.expect("only aligned 32-bit writes");
        }
    }
}

#[test]
fn arguments_precede_go() {
    for mut host in both(Stage::Running) {
        host.go(NOP);
        host.expect("before all six argument words");
    }
}

#[test]
fn busy_register_is_left() {
    for mut host in both(Stage::Running) {
        host.fault("slow-commands 10");
        host.write_arguments(0, 0, 0);
        host.go(NOP);
        host.write(COMMAND_REGISTER, 0);
        host.expect("while it is busy");
        host.wait(10);
        host.write(COMMAND_REGISTER, 0);
        host.expect("before the last polled command was seen to end");
    }
}

#[test]
fn toggle_alternates() {
    let mut host = host(Hermon, Stage::Running);
    host.toggle = !host.toggle;
    host.call(NOP, 0, 0);
    host.expect("toggle must alternate");
    let old = host.read(GO_WORD) & TOGGLE;
    host.fault("slow-commands 10");
    host.write_arguments(0, 0, 0);
    host.go(NOP);
    assert_eq!(
        host.read(GO_WORD) & (GO | TOGGLE),
        old,
        "busy, with go clear"
    );
    host.wait(10);
    assert_eq!(host.status(), Some(0));
}

#[test]
fn few_are_in_flight() {
    for mut host in both(Stage::Ready) {
        let most = 1 << host.query(QUERY_FW).get(0x0f, 1);
        host.fault("slow-commands 10");
        (0..most).for_each(|token| host.post_nop(token));
        assert_eq!(host.bench.violations(), [""; 0]);
        host.post_nop(most);
        host.expect("commands are in flight");
    }
}

#[test]
fn an_answer_comes_late() {
    for mut host in both(Stage::Ready) {
        host.fault("slow-commands 65000");
        host.post_nop(1);
        host.fault("clear");
        host.wait(61_000);
        host.post_nop(2);
        assert_eq!(tokens(&mut host), [2]);
        host.wait(4000);
        assert_eq!(tokens(&mut host), [1]);
    }
}

#[test]
fn mailboxes_are_aligned() {
    for mut host in both(Stage::Reset) {
        assert_ne!(host.call(MAP_FA, 1, INBOX + 0x100), 0);
        host.expect("not aligned to 4 KiB");
    }
}

#[test]
fn firmware_may_be_slow() {
    for mut host in both(Stage::Running) {
        host.fault("slow-commands 30000");
        host.write_arguments(0, 0, 0);
        host.go(NOP);
        host.wait(29_999);
        assert_eq!(host.status(), None);
        host.wait(1);
        assert_eq!(host.status(), Some(0));
    }
}

#[test]
fn start_up_is_in_order() {
    for mut host in both(Stage::Reset) {
        let (page, parameters) = (mapping(0, FIRMWARE_AREA, PAGE), host.parameters());
        host.refused(RUN_FW, 0, &block(), "pages needed");
        host.refused(QUERY_LIMITS, 0, &block(), "needs RUN_FW first");
        host.run_firmware();
        host.refused(MAP_FA, 1, &page, "the firmware is running");
        host.refused(MAP_ICM_AUX, 1, &page, "needs SET_ICM_SIZE first");
        assert_eq!(host.call(SET_ICM_SIZE, 0, 1 << 30), 0);
        host.refused(MAP_ICM, 1, &page, "all the auxiliary pages");
        host.refused(INIT_HCA, 0, &parameters, "all the auxiliary pages");
        host.refused(SW2HW_MPT, MPT, &all_memory(MPT), "needs INIT_HCA first");
    }
}

#[test]
fn teardown_is_in_order() {
    for (stage, opcode, mistake) in [
        (
            Stage::Ready,
            CLOSE_HCA,
            "leaves objects behind (CQs: 1, EQs: 1, MPTs: 1)",
        ),
        (Stage::Open, UNMAP_ICM_AUX, "comes before CLOSE_HCA"),
        (Stage::Mapped, UNMAP_ICM_AUX, "bytes of ICM mapped"),
        (Stage::Mapped, UNMAP_FA, "comes before UNMAP_ICM_AUX"),
    ] {
        for mut host in both(stage) {
            host.must(opcode, 0, &block());
            host.expect(mistake);
        }
    }
}

#[test]
fn an_orderly_teardown_leaves_nothing() {
    for mut host in both(Stage::Ready) {
        host.started_qp(UC);
        assert_eq!(host.call(MAP_EQ, (1 << 31) | EQ, u64::MAX), 0);
        for (opcode, number) in [
            (TO_RESET, QP),
            (HW2SW_CQ, CQ),
            (HW2SW_EQ, EQ),
            (HW2SW_MPT, MPT),
            (CLOSE_HCA, 0),
        ] {
            host.must(opcode, number, &block());
        }
        host.unmap_tables();
        host.must(UNMAP_ICM_AUX, 0, &block());
        host.must(UNMAP_FA, 0, &block());
        let usage = host.bench.world.adapters[0].usage();
        assert_eq!((usage.icm_bytes, usage.live_objects), (0, 0));
    }
}

#[test]
fn interrupts_may_be_lost() {
    for (fault, msix, expected) in [
        ("clear", MSIX_ON, (1, false)),
        ("no-msix", MSIX_ON, (0, false)),
        ("no-msix", 0, (0, true)),
        ("no-interrupts", 0, (0, false)),
    ] {
        for mut host in both(Stage::Open) {
            host.start_events();
            host.fault(fault);
            host.configure(&[(MSIX_CONTROL, msix)]);
            host.post_nop(1);
            let interrupts = &host.bench.world.adapters[0].pci.interrupts;
            assert_eq!(
                (interrupts.messages(0), interrupts.intx_asserted()),
                expected
            );
            assert_eq!(tokens(&mut host), [1]);
        }
    }
}

#[test]
fn addresses_are_card_side() {
    let mut host = host(Arbel, Stage::Reset);
    let bases = |host: &mut Host| {
        [0x20, 0x30, 0x40, 0x48].map(|at| host.query(QUERY_FW).get(at, 8) >> 20 << 20)
    };
    for base in bases(&mut host) {
        assert!(base != 0 && base != u64::from(BAR0_ADDRESS));
    }
    host.fault("client ipxe");
    assert_eq!(bases(&mut host), [u64::from(BAR0_ADDRESS); 4]);
}

#[test]
fn a_chosen_command_fails_or_never_ends() {
    for mut host in both(Stage::Running) {
        host.fault("fail-command nop 2");
        let statuses = [NOP, QUERY_FW, NOP, NOP].map(|opcode| host.call(opcode, 0, 0));
        assert_eq!(statuses, [0, 0, 1, 0]);
        host.fault("dead");
        host.write_arguments(0, 0, 0);
        host.go(NOP);
        host.wait(100_000);
        assert_eq!(host.status(), None);
    }
}

#[test]
fn a_card_may_talk_nonsense_or_vanish() {
    for mut host in both(Stage::Running) {
        host.fault("garbage-firmware");
        host.fault("garbage-limits zeros");
        assert_eq!(host.query(QUERY_FW).0, [0xff; 0x100]);
        assert_eq!(host.query(QUERY_LIMITS).0, [0; 0x100]);
        host.fault("gone");
        assert_eq!([host.config(0), host.read(GO_WORD)], [u32::MAX; 2]);
    }
}

#[test]
fn a_bad_fault_is_refused() {
    let mut host = host(Hermon, Stage::Powered);
    for (name, arguments, reason) in [
        ("slow", &[][..], "the faults are: back, busy-firmware"),
        ("slow-commands", &["-1"], "needs milliseconds"),
        ("dead", &["MAP"], "no command called MAP"),
        ("dead", &["0"], "counted from 1"),
    ] {
        let error = host.bench.fault(0, name, arguments).unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    }
}
