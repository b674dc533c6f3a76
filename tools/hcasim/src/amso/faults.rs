// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What `simctl fault` can do to an AMSO1100.

use super::memory::VERBS_SLOT;
use super::Amso1100;
use crate::device::{number, Context};
use crate::lies::Lies;
use anyhow::{bail, ensure, Context as _, Result};

const USAGE: &str =
    "silent [off], crash, restart, unplug [off], mpa1 [off], event ID, hint QUEUE, \
    hint-fifo-full READS, register OFFSET VALUE, reply OFFSET VALUE, refuse RESULT [SKIP], gone, \
    back, strict-shutdown, lie KINDS PERCENT [SEED], flood KIND COUNT [SEED], careless, clear";
const LIES: &[&str] = &["cqes", "events", "replies"];
const REGISTER_PAGE_SIZE: usize = 0x74;

#[derive(Default)]
pub struct Faults {
    /// The firmware does nothing at all.
    pub silent: bool,
    pub unplugged: bool,
    /// The firmware knows only revision 1 of MPA, and drops calls in revision 2.
    /// It otherwise calls in revision 2 and answers in kind, which is what siw needs.
    pub mpa1: bool,
    /// A word to put in the next reply, and where.
    pub patch: Option<(usize, u32)>,
    /// A result to fail a request with, and how many to carry out first.
    pub refusal: Option<(u8, u32)>,
    pub lasting: Lasting,
}

/// The faults that outlast a restart.
#[derive(Default)]
pub struct Lasting {
    /// The card has left the bus.
    pub gone: bool,
    /// The firmware must have been stopped when the power goes.
    pub strict_shutdown: bool,
    pub lies: Lies,
}

impl Faults {
    pub fn is_idle(&self) -> bool {
        self.silent || self.lasting.gone
    }

    /// The result with which this request is to fail, if any.
    pub fn refuses(&mut self) -> Option<u8> {
        let (result, skip) = self.refusal.take()?;
        self.refusal = skip.checked_sub(1).map(|skip| (result, skip));
        (skip == 0).then_some(result)
    }
}

fn word_offset(text: &str, size: usize) -> Result<usize> {
    let offset = number(text)?;
    ensure!(
        offset <= size - 4,
        "the offset must be at most {:#x}",
        size - 4
    );
    Ok(offset)
}

impl Amso1100 {
    pub(super) fn inject(
        &mut self,
        cx: &mut Context,
        name: &str,
        arguments: &[&str],
    ) -> Result<()> {
        let firmware = self
            .firmware
            .as_mut()
            .context("no driver has started the firmware");
        match (name, arguments) {
            ("silent", [] | ["off"]) => self.faults.silent = arguments.is_empty(),
            ("unplug", [] | ["off"]) => self.faults.unplugged = arguments.is_empty(),
            ("mpa1", [] | ["off"]) => self.faults.mpa1 = arguments.is_empty(),
            ("crash", []) => {
                self.memory.record_crash();
                self.faults.silent = true;
            }
            ("restart", []) => self.restart(),
            ("clear", []) => self.faults = Faults::default(),
            // A program reaches this card only through its driver, so there is nothing to excuse.
            ("careless", []) => {}
            ("gone", []) => self.faults.lasting.gone = true,
            ("back", []) => {
                self.faults.lasting.gone = false;
                self.restart();
                cx.clear_configuration();
            }
            ("strict-shutdown", []) => self.faults.lasting.strict_shutdown = true,
            ("lie", _) => self.faults.lasting.lies.set_chance(LIES, arguments)?,
            ("flood", _) => self.faults.lasting.lies.set_flood(LIES, arguments)?,
            ("event", [id]) => ensure!(firmware?.raise(number(id)?) > 0, "there is no QP"),
            ("hint", [queue]) => firmware?.hint(cx.dma, &mut self.registers, number(queue)?),
            ("hint-fifo-full", [reads]) => self.registers.full_for = number(reads)?,
            ("register", [offset, value]) => {
                self.memory.put(
                    word_offset(offset, REGISTER_PAGE_SIZE)?,
                    &number::<u32>(value)?.to_be_bytes(),
                );
            }
            ("reply", [offset, value]) => {
                self.faults.patch = Some((word_offset(offset, VERBS_SLOT)?, number(value)?))
            }
            ("refuse", [result]) => self.faults.refusal = Some((number(result)?, 0)),
            ("refuse", [result, skip]) => {
                self.faults.refusal = Some((number(result)?, number(skip)?))
            }
            _ => bail!("the faults of amso1100 are: {USAGE}"),
        }
        Ok(())
    }
}
