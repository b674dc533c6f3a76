// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Power: its loss, D3hot, and firmware that runs with no driver to look after it.

use super::error::{require, Result};
use super::reset::{Board, Phase, COMMAND_MASTER};
use super::timer::Timer;
use super::Hca;
use crate::device::Context;
use crate::lies::FLOOD_INTERVAL;
use crate::pci::COMMAND;
use anyhow::ensure;
use std::time::Duration;

/// The control register of the power management capability.
pub const POWER_CONTROL: usize = 0x44;
const D3_HOT: u8 = 0b11;
const CHATTER_INTERVAL: Duration = Duration::from_millis(1);
/// How long a driver may take from turning bus mastering off to resetting the chip.
const PATIENCE: Duration = Duration::from_secs(30);
const ABANDONED: &str =
    "bus mastering is turned off before UNMAP_FA has stopped the firmware, and no reset follows";

impl Hca {
    pub(super) fn is_running(&self) -> bool {
        self.firmware.holds_memory() || self.board.left_running
    }

    /// The machine starts or stops, or the bus is reset.
    pub(super) fn lose_power(&mut self, cx: &mut Context) {
        if self.card.faults.strict_shutdown && self.is_running() {
            cx.violation("the firmware still runs when the machine stops");
        }
        let Board {
            stays_owned, upset, ..
        } = self.board;
        let upset = upset || self.firmware.holds_memory();
        self.board = Board::default();
        (self.board.owned, self.board.stays_owned, self.board.upset) =
            (stays_owned, stays_owned, upset);
        (self.card.faults.frozen, self.card.faults.fatal_error) = (false, false);
        self.wipe();
        self.update_presence(cx);
        self.resume_faults(cx);
    }

    /// The card is plugged in again.
    pub(super) fn come_back(&mut self, cx: &mut Context) {
        self.board.upset |= self.firmware.holds_memory();
        self.card.faults.gone = false;
        self.wipe();
        Timer::CutOff.cancel(cx);
        cx.reset_ports();
        cx.clear_configuration();
        cx.trust_again();
        self.lose_power(cx);
    }

    /// Starts the timers of the faults that act by themselves.
    pub(super) fn resume_faults(&mut self, cx: &mut Context) {
        if self.card.faults.busy_firmware || self.board.left_running {
            Timer::Chatter.set(cx, CHATTER_INTERVAL);
        }
        if self.card.faults.lies.flood_left() > 0 {
            Timer::Flood.set(cx, FLOOD_INTERVAL);
        }
    }

    /// Leaves the card as a boot ROM may.
    pub(super) fn leave_running(&mut self, cx: &mut Context) -> anyhow::Result<()> {
        ensure!(!self.firmware.holds_memory(), "a driver is using the card");
        (self.board.phase, self.board.left_running) = (Phase::NeverReset, true);
        let mut command = [0];
        cx.pci.config.read(COMMAND, &mut command);
        cx.pci.config.write(COMMAND, &[command[0] | COMMAND_MASTER]);
        Ok(())
    }

    pub(super) fn chatter(&mut self, cx: &mut Context) {
        let faults = &self.card.faults;
        if !faults.is_absent() {
            if self.board.left_running {
                cx.dma.stray();
            } else if faults.busy_firmware && self.firmware.has_started() {
                // A failure is counted or reported already.
                cx.dma.read_array::<8>(self.firmware.sample_page).ok();
            }
        }
        if faults.busy_firmware || self.board.left_running {
            Timer::Chatter.set(cx, CHATTER_INTERVAL);
        }
    }

    /// A driver may cut running firmware off from memory, but only on its way to a reset.
    pub(super) fn set_bus_master(&mut self, cx: &mut Context, enabled: bool) -> Result {
        let was_cut_off = Timer::CutOff.is_set(cx);
        if enabled {
            Timer::CutOff.cancel(cx);
            require!(!was_cut_off || self.may_let_go(), "{ABANDONED}");
        } else if !was_cut_off && !self.may_let_go() {
            Timer::CutOff.set(cx, PATIENCE);
        }
        Ok(())
    }

    pub(super) fn miss_reset(&mut self, cx: &mut Context) {
        if !self.may_let_go() {
            cx.violation(ABANDONED);
        }
    }

    /// D3hot loses all that the firmware knows, and the chip then needs a reset.
    pub(super) fn set_power_state(&mut self, cx: &mut Context, control: u8) -> Result {
        match (
            control & D3_HOT == D3_HOT,
            self.board.phase == Phase::Asleep,
        ) {
            (true, false) => {
                let stopped = self.may_let_go();
                self.board.upset |= !stopped;
                (self.board.phase, self.board.left_running) = (Phase::Asleep, false);
                self.wipe();
                cx.tally.suspends += 1;
                cx.reset_ports();
                cx.pci.set_intx(false);
                require!(
                    stopped,
                    "the card enters D3hot before its firmware has been stopped"
                );
            }
            (false, true) => self.board.phase = Phase::NeverReset,
            _ => {}
        }
        Ok(())
    }
}
