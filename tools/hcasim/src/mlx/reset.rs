// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reset, the two semaphores, and the care of configuration space.

use super::error::{require, violation, Result};
use super::power::POWER_CONTROL;
use super::timer::Timer;
use super::Hca;
use crate::device::Context;
use crate::pci::COMMAND;
use std::ops::Range;
use std::time::Duration;

const RESET_TIME: Duration = Duration::from_millis(100);
/// How long the old device stays visible under the `late-reset` fault.
const POSTING_TIME: Duration = Duration::from_millis(50);
/// The drivers wait a second after they free ownership. The model asks for less, because the
/// write that frees it may reach a busy host late.
const HAND_OVER_TIME: Duration = Duration::from_millis(250);
/// A window on the chip's internal registers.
const CONFIG_GATEWAY: Range<usize> = 0x58..0x60;
const COMMAND_MEMORY: u8 = 1 << 1;
pub const COMMAND_MASTER: u8 = 1 << 2;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Phase {
    /// A boot ROM may have left anything running.
    #[default]
    NeverReset,
    /// The write that resets the chip is on its way, and the old device still answers.
    Posted,
    Resetting,
    /// The chip is back, and its configuration space is blank.
    Blank,
    Ready,
    /// In D3hot.
    Asleep,
}

/// The state that outlasts a reset.
#[derive(Clone, Copy, Default)]
pub struct Board {
    pub phase: Phase,
    pub owned: bool,
    /// A PCIe error has made the ownership register outlast a reset of the bus.
    pub stays_owned: bool,
    /// An earlier owner's firmware is at work.
    pub left_running: bool,
    /// When ownership was last freed.
    freed: Option<Duration>,
    flash_locked: bool,
    /// A fault or an emergency reset has made an orderly teardown impossible. This lasts until
    /// the firmware next starts.
    pub upset: bool,
}

impl Hca {
    pub(super) fn update_presence(&mut self, cx: &mut Context) {
        let faults = &self.card.faults;
        self.board.upset |= faults.is_absent() || faults.fatal_error;
        self.board.stays_owned |= faults.frozen && self.board.owned;
        cx.pci
            .config
            .set_responding(!faults.gone && self.board.phase != Phase::Resetting);
    }

    /// Whether Hermon's semaphores must be taken.
    fn needs_semaphores(&self) -> bool {
        self.card.chip.spec().handshakes && !self.card.faults.ipxe
    }

    /// Whether the BARs answer.
    pub(super) fn is_reachable(&self) -> Result<bool> {
        if self.card.faults.is_absent() {
            return Ok(false);
        }
        match self.board.phase {
            Phase::NeverReset | Phase::Ready => Ok(true),
            _ if self.board.upset => Ok(false),
            Phase::Asleep => Err(violation!("the card is in D3hot")),
            Phase::Posted => Err(violation!("the reset has yet to begin")),
            Phase::Resetting => Err(violation!("the chip is still in reset")),
            Phase::Blank => Err(violation!(
                "configuration space was not restored after the reset"
            )),
        }
    }

    pub(super) fn check_may_command(&self) -> Result {
        require!(
            self.board.phase != Phase::NeverReset,
            BadSystemState,
            "the chip has not been reset since power-on"
        );
        require!(
            self.board.owned || !self.needs_semaphores(),
            BadSystemState,
            "the driver does not hold the ownership register"
        );
        Ok(())
    }

    /// A read of the ownership register. True if it was taken already.
    pub(super) fn claim(&mut self, cx: &Context) -> bool {
        if self
            .board
            .freed
            .take()
            .is_some_and(|freed| cx.now < freed + HAND_OVER_TIME)
        {
            cx.violation("ownership is claimed again without the wait that follows freeing it");
        }
        self.card.faults.owned || std::mem::replace(&mut self.board.owned, true)
    }

    pub(super) fn release(&mut self, cx: &Context) -> Result {
        require!(
            self.board.owned || self.board.upset,
            "ownership is freed by a driver that does not hold it"
        );
        (self.board.owned, self.board.stays_owned) = (false, false);
        self.board.freed = Some(cx.now);
        require!(
            self.may_let_go(),
            "ownership is freed before UNMAP_FA has stopped the firmware"
        );
        Ok(())
    }

    pub(super) fn may_let_go(&self) -> bool {
        !self.firmware.holds_memory() || self.board.upset
    }

    /// A read of the flash semaphore. True if it was taken already.
    pub(super) fn lock_flash(&mut self) -> bool {
        let busy = &mut self.card.faults.flash_busy;
        if *busy > 0 {
            *busy -= 1;
            return true;
        }
        std::mem::replace(&mut self.board.flash_locked, true)
    }

    pub(super) fn request_reset(&mut self, cx: &mut Context) -> Result {
        let Board {
            owned,
            flash_locked,
            upset,
            ..
        } = self.board;
        cx.tally.resets += 1;
        if self.card.faults.late_reset {
            self.board.phase = Phase::Posted;
            Timer::ResetBegins.set(cx, POSTING_TIME);
        } else {
            self.begin_reset(cx);
        }
        if self.needs_semaphores() {
            require!(
                owned || upset,
                "reset by a driver that does not hold the ownership register"
            );
            require!(flash_locked, "reset without the flash semaphore");
        }
        Ok(())
    }

    pub(super) fn begin_reset(&mut self, cx: &mut Context) {
        self.board.upset |= self.firmware.holds_memory();
        self.board.phase = Phase::Resetting;
        (self.board.flash_locked, self.board.left_running) = (false, false);
        Timer::CutOff.cancel(cx);
        cx.trust_again();
        self.card.faults.fatal_error = false;
        self.wipe();
        cx.reset_ports();
        cx.pci.set_intx(false);
        cx.clear_configuration();
        self.update_presence(cx);
        Timer::ResetEnds.set(cx, RESET_TIME);
    }

    pub(super) fn end_reset(&mut self, cx: &mut Context) {
        if self.card.faults.stuck_reset {
            self.board.upset = true;
            return Timer::ResetEnds.set(cx, RESET_TIME);
        }
        self.board.phase = Phase::Blank;
        self.update_presence(cx);
    }

    pub(super) fn check_config_write(
        &mut self,
        cx: &mut Context,
        offset: usize,
        data: &[u8],
    ) -> Result {
        if self.card.faults.gone {
            return Ok(());
        }
        require!(
            offset >= CONFIG_GATEWAY.end || offset + data.len() <= CONFIG_GATEWAY.start,
            "the words at 0x58 and 0x5c must be left alone"
        );
        require!(
            self.board.phase != Phase::Resetting || self.board.upset,
            "lost, because the chip is still in reset"
        );
        let written = |register: usize| data.get(register.checked_sub(offset)?).copied();
        if let Some(control) = written(POWER_CONTROL) {
            self.set_power_state(cx, control)?;
        }
        let Some(command) = written(COMMAND) else {
            return Ok(());
        };
        if self.board.phase == Phase::Blank && command & COMMAND_MEMORY != 0 {
            self.board.phase = Phase::Ready;
            // iPXE restores every word in the order of their addresses.
            let excused = self.board.upset || self.card.faults.ipxe;
            if let Some(name) = cx.pci.config.unrestored().filter(|_| !excused) {
                return Err(violation!(
                    "the command register is restored before the {name}"
                ));
            }
        }
        self.set_bus_master(cx, command & COMMAND_MASTER != 0)
    }
}
