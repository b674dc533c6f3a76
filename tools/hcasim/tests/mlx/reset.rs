// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reset and ownership.

use crate::driver::*;

const ABSENT: u32 = u32::MAX;

#[test]
fn reset_comes_first() {
    for mut host in both(Stage::Powered) {
        host.take_semaphores();
        host.refused(QUERY_FW, 0, &block(), "has not been reset");
    }
}

#[test]
fn configuration_is_restored() {
    for mut host in both(Stage::Powered) {
        host.take_semaphores();
        host.write(RESET, 1);
        host.wait(1000);
        assert_eq!(host.config(PCI_BAR0) & !0xf, 0);
        host.read(GO_WORD);
        host.expect("not restored");
    }
}

#[test]
fn command_register_is_last() {
    for (missing, name) in [
        (PCI_BAR0, "BARs"),
        (PCI_DEVICE_CONTROL, "PCIe device control"),
    ] {
        let mut host = host(Arbel, Stage::Powered);
        host.write(RESET, 1);
        host.wait(1000);
        let others: Vec<_> = CONFIGURATION
            .into_iter()
            .filter(|(offset, _)| *offset != missing)
            .collect();
        host.configure(&others);
        host.expect(&format!("restored before the {name}"));
    }
}

#[test]
fn gateway_is_left_alone() {
    for mut host in both(Stage::Powered) {
        host.configure(&[(0x54, 0), (0x60, 0)]);
        for offset in [0x58, 0x5c] {
            host.configure(&[(offset, 0)]);
            host.expect("must be left alone");
        }
    }
}

#[test]
fn chip_is_away_in_reset() {
    for mut host in both(Stage::Powered) {
        host.take_semaphores();
        host.write(RESET, 1);
        assert_eq!([host.config(0), host.read(GO_WORD)], [ABSENT; 2]);
        host.expect("still in reset");
        host.configure(&CONFIGURATION);
        host.expect("lost, because");
        host.wait(1000);
        assert_eq!(host.config(0) as u16, 0x15b3);
    }
}

#[test]
fn a_stuck_reset_lasts_until_cleared() {
    let mut host = host(Arbel, Stage::Powered);
    host.fault("stuck-reset");
    host.write(RESET, 1);
    host.wait(30_000);
    assert_eq!(host.config(0), ABSENT);
    host.fault("clear");
    host.wait(1000);
    assert_ne!(host.config(0), ABSENT);
}

#[test]
fn reset_may_begin_late() {
    for mut host in both(Stage::Powered) {
        host.fault("late-reset");
        host.take_semaphores();
        host.write(RESET, 1);
        assert_eq!(host.config(0) as u16, 0x15b3);
        host.read(GO_WORD);
        host.expect("yet to begin");
        host.wait(60);
        assert_eq!(host.config(0), ABSENT);
    }
}

#[test]
fn flash_semaphore_is_held() {
    let mut host = host(Hermon, Stage::Powered);
    host.read(OWNERSHIP);
    host.fault("flash-busy 2");
    assert_ne!(host.read(FLASH_SEMAPHORE), 0);
    host.reset_again();
    host.expect("without the flash semaphore");
    assert_ne!(host.read(FLASH_SEMAPHORE), 0);
    assert_eq!(host.read(FLASH_SEMAPHORE), 0);
    host.reset_again();
}

#[test]
fn ownership_is_respected() {
    let mut host = host(Hermon, Stage::Powered);
    host.fault("owned");
    assert_ne!(host.read(OWNERSHIP), 0);
    host.write(OWNERSHIP, 0);
    host.expect("does not hold it");
    host.read(FLASH_SEMAPHORE);
    host.reset_again();
    host.expect("does not hold the ownership register");
    host.refused(
        QUERY_FW,
        0,
        &block(),
        "does not hold the ownership register",
    );
}

#[test]
fn ownership_is_handed_over() {
    let mut host = host(Hermon, Stage::Reset);
    assert_ne!(host.read(OWNERSHIP), 0, "it is taken until it is freed");
    host.write(OWNERSHIP, 0);
    host.wait(1000);
    assert_eq!(host.read(OWNERSHIP), 0);
    host.write(OWNERSHIP, 0);
    host.read(OWNERSHIP);
    host.expect("without the wait");
}

#[test]
fn firmware_stops_first() {
    for mut host in both(Stage::Running) {
        host.configure(&[(PCI_COMMAND, MEMORY_ON)]);
        host.configure(&CONFIGURATION);
        host.expect("bus mastering is turned off before UNMAP_FA");
        host.configure(&[(PCI_COMMAND, MEMORY_ON)]);
        host.wait(60_000);
        host.expect("no reset follows");
        host.must(UNMAP_FA, 0, &block());
        host.configure(&[(PCI_COMMAND, 0)]);
    }
    let mut host = host(Hermon, Stage::Running);
    host.write(OWNERSHIP, 0);
    host.expect("ownership is freed before UNMAP_FA");
}

#[test]
fn ipxe_needs_no_semaphores_and_restores_in_any_order() {
    let mut host = host(Hermon, Stage::Powered);
    host.fault("client ipxe");
    host.write(RESET, 0x0100_0001);
    host.wait(1000);
    let mut words = CONFIGURATION;
    words.sort();
    host.configure(&words);
    host.run_firmware();
}
