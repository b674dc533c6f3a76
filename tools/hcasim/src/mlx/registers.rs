// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The map of the BARs.

use super::chip::UAR_BAR;
use super::command::REGISTER_SIZE;
use super::error::{require, violation, Error, Result};
use super::field::{bit, Field};
use super::hermon::clock;
use super::Hca;
use crate::device::Context;

const COMMAND: u64 = 0x8_0680;
const COMMAND_END: u64 = COMMAND + REGISTER_SIZE as u64;
const OWNERSHIP: u64 = 0x8_069c;
const RESET: u64 = 0xf_0010;
const RESET_GO: Field = bit(0, 0);
const FLASH_SEMAPHORE: u64 = 0xf_03fc;

/// The firmware reports these, so their places are the model's choice.
pub const ERROR_BUFFER: u64 = 0x1_f020;
pub const ERROR_WORDS: u64 = 16;
const ERROR_BUFFER_END: u64 = ERROR_BUFFER + 4 * ERROR_WORDS;
pub const CLEAR_INTERRUPT: u64 = 0xf_00d8;
const CLEAR_INTERRUPT_END: u64 = CLEAR_INTERRUPT + 8;
/// The bit of the 64-bit clear register that stands for INTA.
pub const INTA_PIN: u8 = 41;

impl Hca {
    pub(super) fn read_register(
        &mut self,
        cx: &Context,
        bar: u8,
        offset: u64,
        data: &mut [u8],
    ) -> Result {
        data.fill(0xff);
        if !self.is_reachable()? {
            return Ok(());
        }
        if bar == UAR_BAR {
            return Err(violation!("doorbells cannot be read").by_program());
        }
        require!(
            data.len() == 4 && offset % 4 == 0,
            "registers take only aligned 32-bit reads"
        );
        let handshakes = self.card.chip.spec().handshakes;
        let value = match offset {
            COMMAND..COMMAND_END => self.register.read((offset - COMMAND) as usize),
            OWNERSHIP if handshakes => self.claim(cx).into(),
            FLASH_SEMAPHORE if handshakes => self.lock_flash().into(),
            clock::HIGH if clock::exists(&self.card) => {
                (clock::cycles(cx, &self.card) >> 32) as u32
            }
            clock::LOW if clock::exists(&self.card) => clock::cycles(cx, &self.card) as u32,
            ERROR_BUFFER..ERROR_BUFFER_END if self.card.faults.fatal_error => {
                0xdead_0000 | offset as u32
            }
            ERROR_BUFFER..ERROR_BUFFER_END => 0,
            _ => return Err(violation!("there is no register to read here")),
        };
        data.copy_from_slice(&value.to_be_bytes());
        Ok(())
    }

    pub(super) fn write_register(
        &mut self,
        cx: &mut Context,
        bar: u8,
        offset: u64,
        data: &[u8],
    ) -> Result {
        if !self.is_reachable()? {
            return Ok(());
        }
        let chip = self.card.chip;
        // After an emergency reset, users ring doorbells for objects that are gone.
        let orphaned = self.board.upset && !self.firmware.is_open();
        if bar == UAR_BAR {
            return if orphaned {
                Ok(())
            } else {
                chip.write_uar(self, cx, offset, data)
                    .map_err(Error::by_program)
            };
        }
        require!(
            data.len() == 4 && offset % 4 == 0,
            "registers take only aligned 32-bit writes"
        );
        match offset {
            COMMAND..COMMAND_END => self.write_command(cx, (offset - COMMAND) as usize, data),
            OWNERSHIP if chip.spec().handshakes && data == [0; 4] => self.release(cx),
            RESET if RESET_GO.is_set(data) => self.request_reset(cx),
            CLEAR_INTERRUPT..CLEAR_INTERRUPT_END => {
                clear_interrupt(cx, offset - CLEAR_INTERRUPT, data)
            }
            _ if orphaned => Ok(()),
            _ => chip.write_control(self, cx, offset, data),
        }
    }
}

fn clear_interrupt(cx: &mut Context, offset: u64, data: &[u8]) -> Result {
    let mut register = [0; 8];
    register[offset as usize..][..4].copy_from_slice(data);
    require!(
        u64::from_be_bytes(register) == 1 << INTA_PIN,
        "INTx is cleared by bit {INTA_PIN} of a big-endian 64-bit register, as QUERY_ADAPTER says"
    );
    cx.pci.set_intx(false);
    Ok(())
}
