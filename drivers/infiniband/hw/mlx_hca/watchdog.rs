// SPDX-License-Identifier: GPL-2.0

//! Looks for fatal errors, which the firmware reports only in a buffer that must be polled.
//!
//! Once the card has failed, this wakes the consumers of whatever work is posted to it, for the
//! driver to flush. Posting cannot do that itself: its caller may hold locks that they take.

use kernel::{prelude::*, sync::Arc, time::Delta};
use rdma::platform::{Mmio, Work, WorkHandler};

use crate::{command::Commands, eq::EventSink, firmware::FirmwareInfo, Chip};

const INTERVAL: Delta = Delta::from_secs(5);
const FLUSH_INTERVAL: Delta = Delta::from_millis(100);
/// The most words of the buffer that are read.
const MAX_WORDS: usize = 64;

pub(crate) struct Watchdog {
    commands: Arc<Commands>,
    sink: Arc<dyn EventSink>,
    buffer: Mmio,
    /// How many words at the start of the buffer are zero while all is well.
    telling_words: usize,
}

impl Watchdog {
    pub(crate) fn start<C: Chip>(
        commands: &Arc<Commands>,
        firmware: &FirmwareInfo,
        sink: Arc<dyn EventSink>,
    ) -> Result<Work<Self>> {
        let location = C::locate(firmware.error_buffer(), firmware.error_buffer_bar());
        let size = firmware.error_words().min(MAX_WORDS) * 4;
        let work = Work::new(Self {
            commands: commands.clone(),
            sink,
            buffer: commands.card().map(location, size, "its error buffer")?,
            telling_words: C::FAMILY.telling_error_words,
        })?;
        work.schedule(INTERVAL);
        Ok(work)
    }

    fn words(&self) -> impl Iterator<Item = u32> + '_ {
        (0..self.buffer.size())
            .step_by(4)
            .map(|offset| self.buffer.read32(offset))
    }
}

impl WorkHandler for Watchdog {
    fn run(&self) -> Option<Delta> {
        if self.commands.is_stopped() {
            self.sink.flush();
            return Some(FLUSH_INTERVAL);
        }
        if self.words().take(self.telling_words).all(|word| word == 0) {
            return Some(INTERVAL);
        }
        let mut report = [0; MAX_WORDS];
        report
            .iter_mut()
            .zip(self.words())
            .for_each(|(slot, word)| *slot = word);
        let report = &report[..self.buffer.size() / 4];
        match report.iter().all(|&word| word == u32::MAX) {
            true => self.commands.stop(fmt!("the card does not answer")),
            false => self
                .commands
                .stop(fmt!("fatal firmware error {:08x?}", report)),
        }
        Some(Delta::ZERO)
    }
}
