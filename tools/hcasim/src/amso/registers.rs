// SPDX-License-Identifier: GPL-2.0 OR MIT

//! BAR0: the interrupt registers and the two hint FIFOs. All are little-endian words.

use crate::device::Context;
use std::collections::VecDeque;

pub const SIZE: u64 = 16 << 10;
pub const RNIC_STATUS: u64 = 0x04;
pub const NETWORK_STATUS: u64 = 0x10;
pub const NETWORK_MASK: u64 = 0x18;
pub const DISABLE: u64 = 0x20;
pub const HINTS_TO_HOST: u64 = 0x100;
pub const HINTS_TO_CARD: u64 = 0x2000;

const HINT_WAITING: u32 = 1;
pub const RECEIVED: u32 = 1 << 8;
const TRANSMITTED: u32 = 1 << 17;
/// In one FIFO this bit means empty, and in the other, full.
pub const UNAVAILABLE: u32 = 1 << 31;

/// The host's word that it has posted work.
pub struct Hint {
    pub queue: u32,
    /// The messages ever posted to the queue.
    pub count: u16,
}

pub struct Registers {
    rnic_status: u32,
    network_status: u32,
    network_mask: u32,
    disabled: bool,
    hints: VecDeque<u32>,
    /// Each read that finds room in the FIFO allows one hint to be written.
    permits: u64,
    /// This many more reads find the FIFO full.
    pub full_for: u32,
}

impl Default for Registers {
    fn default() -> Self {
        Self {
            rnic_status: 0,
            network_status: 0,
            network_mask: RECEIVED | TRANSMITTED,
            disabled: true,
            hints: VecDeque::new(),
            permits: 0,
            full_for: 0,
        }
    }
}

impl Registers {
    pub fn read(&mut self, cx: &Context, offset: u64) -> u32 {
        match offset {
            RNIC_STATUS => self.rnic_status,
            NETWORK_STATUS => self.network_status,
            NETWORK_MASK => self.network_mask,
            DISABLE => self.disabled.into(),
            HINTS_TO_HOST => self.hints.pop_front().unwrap_or(UNAVAILABLE),
            HINTS_TO_CARD if self.full_for > 0 => {
                self.full_for -= 1;
                UNAVAILABLE
            }
            HINTS_TO_CARD => {
                self.permits += 1;
                0
            }
            _ => {
                cx.violation(format_args!(
                    "read of the unknown register {offset:#x} in BAR0"
                ));
                0
            }
        }
    }

    pub fn write(&mut self, cx: &Context, offset: u64, value: u32) -> Option<Hint> {
        match offset {
            RNIC_STATUS => self.rnic_status &= !value,
            NETWORK_STATUS => self.network_status &= !value,
            NETWORK_MASK => self.network_mask = value,
            DISABLE => self.disabled = value != 0,
            HINTS_TO_CARD => {
                match self.permits.checked_sub(1) {
                    Some(left) => self.permits = left,
                    None => cx.violation(
                        "a hint was written without first reading that its FIFO has room",
                    ),
                }
                return Some(Hint {
                    queue: value >> 16,
                    count: value as u16,
                });
            }
            _ => cx.violation(format_args!(
                "write to the unknown register {offset:#x} in BAR0"
            )),
        }
        None
    }

    pub fn hint_host(&mut self, queue: u32) {
        self.hints.push_back(queue);
        self.rnic_status |= HINT_WAITING;
    }

    pub fn forget_hints(&mut self) {
        self.hints.clear();
        self.rnic_status = 0;
    }

    /// The firmware reports the work of both Ethernet rings as reception.
    pub fn signal_network(&mut self) {
        self.network_status |= RECEIVED;
    }

    pub fn interrupting(&self) -> bool {
        !self.disabled && (self.rnic_status != 0 || self.network_status & !self.network_mask != 0)
    }
}
