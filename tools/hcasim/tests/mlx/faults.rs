// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Cards that fail, lose power or lie.

use crate::driver::*;

const POWER_CONTROL: usize = 0x44;
const ABSENT: u32 = u32::MAX;

/// Whether the card reaches for memory in the next moments.
fn does_dma(host: &mut Host) -> bool {
    let before = host.stat("dma");
    host.wait(10);
    host.stat("dma") > before
}

fn recover(host: &mut Host) {
    if host.chip == Hermon {
        host.read(FLASH_SEMAPHORE);
    }
    host.reset_again();
    host.run_firmware();
}

#[test]
fn a_reset_cures_a_swallowed_command() {
    for mut host in both(Stage::Ready) {
        host.fault("swallow NOP 2");
        assert_eq!(host.stat("armed"), 1);
        (1..=3).for_each(|token| host.post_nop(token));
        host.wait(100_000);
        let tokens: Vec<_> = host.events().iter().map(|event| event.get(6, 2)).collect();
        assert_eq!(tokens, [1, 3]);
        recover(&mut host);
        assert_eq!([host.stat("armed"), host.stat("resets")], [0, 2]);
    }
}

#[test]
fn old_firmware_runs_until_the_reset() {
    for mut host in both(Stage::Powered) {
        host.configure(&[(PCI_COMMAND, MEMORY_ON)]);
        host.fault("left-running");
        assert!(does_dma(&mut host) && host.stat("dma_after_shutdown") > 0);
        host.take_semaphores();
        host.reset_again();
        assert!(!does_dma(&mut host));
    }
}

#[test]
fn a_card_may_be_cut_off_before_its_reset() {
    for mut host in both(Stage::Running) {
        host.fault("busy-firmware");
        assert!(does_dma(&mut host));
        assert_eq!(host.stat("dma_after_shutdown"), 0);
        host.configure(&[(PCI_COMMAND, MEMORY_ON)]);
        assert!(!does_dma(&mut host) && host.stat("dma_after_shutdown") > 0);
        recover(&mut host);
        host.wait(60_000);
        host.must(UNMAP_FA, 0, &block());
        assert!(!does_dma(&mut host));
    }
}

#[test]
fn shutdown_stops_the_firmware() {
    for mut host in both(Stage::Running) {
        host.fault("strict-shutdown");
        host.bench.world.power_cycle(0);
        host.expect("still runs when the machine stops");
        host.bench.world.power_cycle(0);
    }
}

#[test]
fn ownership_outlasts_a_pcie_error() {
    let mut host = host(Hermon, Stage::Ready);
    host.fault("pcie-error");
    assert_eq!(
        [host.read(GO_WORD), host.config(0x100) & 0xffff],
        [ABSENT, 1]
    );
    host.bench.world.power_cycle(0);
    host.configure(&CONFIGURATION);
    assert_eq!(host.read(OWNERSHIP), 1);
    recover(&mut host);
}

#[test]
fn a_card_comes_back_blank() {
    for mut host in both(Stage::Ready) {
        host.fault("gone");
        assert_eq!(host.config(0), ABSENT);
        host.fault("back");
        assert_eq!(
            [
                u64::from(host.config(PCI_BAR0) >> 4),
                host.stat("live_objects")
            ],
            [0, 0]
        );
        host.configure(&CONFIGURATION);
        host.take_semaphores();
        recover(&mut host);
    }
}

#[test]
fn the_firmware_stops_for_d3hot() {
    for mut host in both(Stage::Running) {
        host.must(UNMAP_FA, 0, &block());
        host.configure(&[(POWER_CONTROL, 3)]);
        assert_eq!(host.read(GO_WORD), ABSENT);
        host.expect("is in D3hot");
        host.configure(&[(POWER_CONTROL, 0)]);
        host.toggle = false;
        host.refused(QUERY_FW, 0, &block(), "has not been reset");
        recover(&mut host);
        host.configure(&[(POWER_CONTROL, 3)]);
        host.expect("before its firmware has been stopped");
        assert_eq!(host.stat("suspends"), 2);
    }
}

#[test]
fn errors_and_events_come_on_demand() {
    for mut host in both(Stage::Ready) {
        let mut qp = host.started_qp(UC);
        ["cq-overrun", "event 0x1b 77"]
            .into_iter()
            .for_each(|fault| host.fault(fault));
        let events: Vec<_> = host
            .events()
            .iter()
            .map(|event| [event.get(1, 1), event.get(4, 4), event.get(0x0f, 1)])
            .collect();
        assert_eq!(events, [[CQ_ERROR_EVENT, CQ.into(), 1], [0x1b, 77, 0]]);
        host.post(&mut qp, &empty_send());
        assert!(host.completions().is_empty());
        assert!(host.bench.fault(0, "cq-error", &["999"]).is_err());
    }
}

#[test]
fn lies_follow_their_seed() {
    for chip in [Hermon, Arbel] {
        let told = ["clear", "lie all 100 1", "lie all 100 1", "lie all 100 2"].map(|fault| {
            let mut host = host(chip, Stage::Ready);
            let mut qp = host.started_qp(UC);
            host.fault(fault);
            host.post(&mut qp, &empty_send());
            let said = [host.completions().remove(0).0, host.query(QUERY_LIMITS).0];
            assert_eq!(host.stat("corrupted"), if fault == "clear" { 0 } else { 2 });
            said
        });
        assert!(told[0][1] != told[1][1] && told[1] == told[2] && told[2] != told[3]);
    }
}

#[test]
fn lies_excuse_the_driver_until_a_reset() {
    for mut host in both(Stage::Ready) {
        host.fault("lie replies 100");
        host.call(NOP, 0, 0);
        host.fault("clear");
        host.call(HW2SW_CQ, CQ + 1, 0);
        assert_eq!(host.stat("excused"), 1);
        recover(&mut host);
        host.refused(HW2SW_CQ, CQ, &block(), "needs INIT_HCA");
    }
}

#[test]
fn a_flood_keeps_pace_with_the_driver() {
    for mut host in both(Stage::Ready) {
        host.started_qp(UC);
        ["flood cqes 400", "flood eqes 5000"]
            .into_iter()
            .for_each(|fault| host.fault(fault));
        host.wait(1000);
        assert!(host.stat("corrupted") < 200);
        let (mut cqes, mut eqes) = (0, 0);
        for _ in 0..200 {
            cqes += host.completions().len();
            eqes += host.events().len();
            host.wait(10);
        }
        assert_eq!([cqes, eqes], [400, 5000]);
        assert_eq!(
            ["corrupted", "flood_left", "excused"].map(|name| host.stat(name)),
            [5400, 0, 0]
        );
    }
}

#[test]
fn a_careless_program_is_excused_but_not_its_driver() {
    let mut host = host(Arbel, Stage::Ready);
    host.fault("careless");
    let cq = host.prepare_cq(CQ + 1).context;
    assert_ne!(
        host.submit(SW2HW_CQ, CQ + 1, &cq.clone().word(0x1c, KEY + 1)),
        0
    );
    assert_ne!(
        host.submit(SW2HW_CQ, CQ + 1, &cq.clone().word(0x34, u32::MAX)),
        0
    );
    host.write_uar(host.uar(), 0x100, &[0; 8]);
    assert_eq!(host.stat("excused"), 3);
    host.refused(SW2HW_CQ, CQ + 1, &cq.byte(0x17, 9), "does not own EQ 9");
}
