// SPDX-License-Identifier: GPL-2.0

//! The command register, through which one command at a time goes to the firmware.

use kernel::{io::poll::read_poll_timeout, prelude::*, time::Delta};
use rdma::{
    layout,
    platform::{inline::wmb, Layout, Mmio},
};

use super::Status;

const BASE: usize = 0x80680;
const OUTPUT: usize = BASE + 0x0c;
const CONTROL: usize = BASE + Parameters::SIZE;

const POLL_INTERVAL: Delta = Delta::from_micros(50);

layout! {
    /// The words of the register that only carry data.
    pub(super) struct Parameters[0x18] {
        0x00 63:0 input: u64;
        0x08 31:0 modifier: u32;
        0x0c 63:0 output: u64;
        0x14 31:16 token: u16;
    }

    /// The last word of the register. Writing it starts the command.
    pub(super) struct Control[4] {
        0x00 31:24 status: Status;
        0x00 23:23 go: bool;
        0x00 22:22 by_event: bool;
        0x00 21:21 toggle: bool;
        0x00 15:12 op_mod: u8;
        0x00 11:0 opcode: u16;
    }
}

/// The driver's side of the command register. It takes only 32-bit accesses.
pub(super) struct Register {
    /// The toggle of the last command, on a chip that has one. It is clear after a reset.
    toggle: Option<bool>,
}

impl Register {
    pub(super) fn new(has_toggle: bool) -> Self {
        Self {
            toggle: has_toggle.then_some(false),
        }
    }

    /// Waits until the firmware has let go of the register. Returns the status that it left.
    #[inline]
    pub(super) fn wait(&self, bar: &Mmio, timeout: Delta) -> Result<Status> {
        let read = || match bar.read32(CONTROL) {
            u32::MAX => Err(ENODEV),
            word => Ok(Control::from_value(word)),
        };
        // With an old toggle, the word is still the one from before the last command.
        let is_free = |control: &Control| {
            !control.go() && self.toggle.is_none_or(|last| control.toggle() == last)
        };
        // It is nearly always free, and then there is no need to read the clock.
        match read()? {
            control if is_free(&control) => Ok(control.status()),
            _ => Ok(read_poll_timeout(read, is_free, POLL_INTERVAL, timeout)?.status()),
        }
    }

    /// Starts a command. The register must be free.
    #[inline]
    pub(super) fn post(&mut self, bar: &Mmio, parameters: &Parameters, control: Control) {
        self.toggle = self.toggle.map(|last| !last);
        let control = control.with_go(true).with_toggle(self.toggle == Some(true));
        bar.write(BASE, parameters);
        // Orders the mailbox and the six parameter words before the go bit, on which the firmware
        // reads them.
        wmb();
        bar.write32(CONTROL, control.value());
    }

    /// The immediate result of a polled command that has finished.
    pub(super) fn output(&self, bar: &Mmio) -> u64 {
        (u64::from(bar.read32(OUTPUT)) << 32) | u64::from(bar.read32(OUTPUT + 4))
    }
}

#[kunit_tests(mlx_hca_command)]
mod tests {
    use super::*;

    #[test]
    fn control_word() {
        let control = Control::zeroed()
            .with_go(true)
            .with_by_event(true)
            .with_op_mod(3)
            .with_opcode(0xffa);
        assert!(control.bytes() == [0x00, 0xc0, 0x3f, 0xfa]);
        assert!(Control::from_value(0x3020_0000).status() == Status::BAD_PACKET);
    }
}
