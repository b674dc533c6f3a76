// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The command register.

use super::{find, Request, Stage};
use crate::device::Context;
use crate::mlx::eq::Event;
use crate::mlx::error::{refusal, require, violation, Error, Result};
use crate::mlx::faults::Trigger;
use crate::mlx::field::{bit, bits, half, quad, word, Field, Narrow};
use crate::mlx::timer::Timer;
use crate::mlx::Hca;
use std::collections::VecDeque;

pub const REGISTER_SIZE: usize = 0x1c;
pub(super) const MAX_IN_FLIGHT: usize = 16;

const INPUT: Field = quad(0x00);
const MODIFIER: Field = word(0x08);
const OUTPUT: Field = quad(0x0c);
const TOKEN: Field = half(0x14);
const GO_WORD: usize = 0x18;
const STATUS: Field = bits(GO_WORD, 31, 24);
const GO: Field = bit(GO_WORD, 23);
const BY_EVENT: Field = bit(GO_WORD, 22);
const TOGGLE: Field = bit(GO_WORD, 21);
const VARIANT: Field = bits(GO_WORD, 15, 12);
const OPCODE: Field = bits(GO_WORD, 11, 0);

#[derive(Default)]
pub struct Register {
    bytes: [u8; REGISTER_SIZE],
    /// The argument words written since the last command.
    written: [bool; GO_WORD / 4],
    busy: bool,
    /// The driver has yet to see that its last polled command is over.
    unseen: bool,
    /// The toggle of the last command posted.
    toggle: bool,
    /// Commands that slow firmware has yet to run.
    delayed: VecDeque<Request>,
}

impl Register {
    pub fn read(&mut self, offset: usize) -> u32 {
        self.unseen &= self.busy || offset != GO_WORD;
        word(offset).u32(&self.bytes)
    }

    fn request(&self) -> Request {
        let bytes = &self.bytes;
        Request {
            opcode: OPCODE.u16(bytes),
            variant: VARIANT.u8(bytes),
            modifier: MODIFIER.u32(bytes),
            input: INPUT.get(bytes),
            output: OUTPUT.get(bytes),
            token: TOKEN.u16(bytes),
            by_event: BY_EVENT.is_set(bytes),
            answered: Default::default(),
        }
    }

    /// Hermon may show a busy register as go clear, with the toggle of the command before.
    fn hold(&mut self, toggles: bool) {
        self.busy = true;
        GO.set(&mut self.bytes, !toggles);
        TOGGLE.set(&mut self.bytes, toggles && !self.toggle);
    }

    fn free(&mut self) {
        self.busy = false;
        GO.set(&mut self.bytes, false);
        TOGGLE.set(&mut self.bytes, self.toggle);
    }
}

impl Hca {
    pub(in crate::mlx) fn write_command(
        &mut self,
        cx: &mut Context,
        offset: usize,
        data: &[u8],
    ) -> Result {
        let register = &mut self.register;
        require!(
            !register.busy,
            "the command register is written while it is busy"
        );
        let unseen = std::mem::take(&mut register.unseen);
        register.bytes[offset..][..4].copy_from_slice(data);
        if offset < GO_WORD {
            register.written[offset / 4] = true;
        } else if GO.is_set(&register.bytes) {
            self.post(cx)?;
        }
        require!(
            !unseen,
            "the command register is written before the last polled command was seen to end"
        );
        Ok(())
    }

    fn post(&mut self, cx: &mut Context) -> Result {
        let toggles = self.card.chip.spec().handshakes;
        let register = &mut self.register;
        let request = register.request();
        let written = std::mem::take(&mut register.written);
        let previous = std::mem::replace(&mut register.toggle, TOGGLE.is_set(&register.bytes));
        let alternates = previous != register.toggle;
        let in_flight = register.delayed.len();
        register.unseen = !request.by_event;
        register.hold(toggles);
        self.commands += 1;
        self.accept(cx, request);
        require!(
            written == [true; GO_WORD / 4],
            "go is set before all six argument words are written"
        );
        require!(
            alternates || !toggles,
            "the toggle must alternate, starting at 1 after a reset"
        );
        require!(
            in_flight < MAX_IN_FLIGHT,
            "more than {MAX_IN_FLIGHT} commands are in flight"
        );
        Ok(())
    }

    /// Runs a command now, later or never, as the faults decide.
    fn accept(&mut self, cx: &mut Context, request: Request) {
        let name = find(self.card.chip, request.opcode).map_or("", |command| command.name);
        let faults = &mut self.card.faults;
        faults.dead |= Trigger::fires(&mut faults.dies_at, name);
        // Arbel's crashed firmware still answers, which mthca's recovery relies on.
        if faults.dead || faults.fatal_error && self.card.chip.spec().handshakes {
            self.board.upset = true;
            return;
        }
        if request.by_event {
            self.register.free();
        }
        if Trigger::fires(&mut faults.swallows_at, name) {
            self.board.upset = true;
            return;
        }
        let Some(delay) = faults.command_delay else {
            return self.run(cx, request);
        };
        if self.register.delayed.is_empty() {
            Timer::Command.set(cx, delay);
        }
        self.register.delayed.push_back(request);
    }

    pub(in crate::mlx) fn run_delayed_command(&mut self, cx: &mut Context) {
        if self.card.faults.is_absent() {
            return;
        }
        if let Some(request) = self.register.delayed.pop_front() {
            self.run(cx, request);
            Timer::Command.set(cx, self.card.faults.command_delay.unwrap_or_default());
        }
    }

    fn run(&mut self, cx: &mut Context, mut request: Request) {
        let Request {
            opcode,
            modifier,
            token,
            ..
        } = request;
        let name = find(self.card.chip, opcode).map_or("command", |command| command.name);
        self.card.trace(format_args!("{name} {modifier:#x}"));
        let mut status = self.execute(cx, &mut request).map_or_else(
            |error| {
                self.card
                    .report(cx, format_args!("{name} {modifier:#x}"), &error);
                error.status as u8
            },
            |()| 0,
        );
        self.card.corrupt_reply(cx, name, &mut request, &mut status);
        if !request.by_event {
            OUTPUT.set(&mut self.register.bytes, request.output);
            STATUS.set(&mut self.register.bytes, status);
            self.register.free();
        } else if !self.card.raise(
            cx,
            Event::Command {
                token,
                status,
                output: request.output,
            },
        ) {
            cx.violation(format_args!(
                "{name} is to end with an event, but no EQ is mapped for it"
            ));
        }
    }

    fn execute(&mut self, cx: &mut Context, request: &mut Request) -> Result {
        let command = find(self.card.chip, request.opcode).ok_or_else(|| {
            violation!(BadOpcode, "this card has no opcode {:#x}", request.opcode)
        })?;
        self.check_may_command()
            .map_err(|error| self.unless_upset(error))?;
        let faults = &mut self.card.faults;
        if faults.fatal_error || Trigger::fires(&mut faults.fails_at, command.name) {
            self.board.upset |= undoes(command.name, request);
            return Err(refusal!(Internal, "failed by a fault"));
        }
        let result = if self.firmware.stage >= command.stage {
            (command.handler)(self, cx, request)
        } else {
            let first = if command.stage == Stage::Open {
                "INIT_HCA"
            } else {
                "RUN_FW"
            };
            Err(violation!(BadSystemState, "this needs {first} first"))
        };
        result.map_err(|error| self.unless_upset(error))
    }

    /// Once a fault has upset the teardown, what follows is not the driver's doing.
    fn unless_upset(&self, mut error: Error) -> Error {
        error.violation &= !self.board.upset;
        error
    }
}

/// Whether a command is a step of teardown, which leaves something behind if it fails.
fn undoes(name: &str, request: &Request) -> bool {
    let unmaps_eq = name == "MAP_EQ" && crate::mlx::eq::is_unmap(request);
    unmaps_eq
        || ["HW2SW", "UNMAP", "CLOSE", "2RST", "WRITE_MGM"]
            .iter()
            .any(|start| name.starts_with(start))
}
