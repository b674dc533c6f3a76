// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tells a waiting user, on standard error, how far the work has come.

use std::{
    io::{self, IsTerminal, Write},
    time::{Duration, Instant},
};

use routing::Stage;

/// Silent for the first second. Then it redraws one line on a terminal, or adds a line to a log every five.
pub struct Meter {
    next: Instant,
    terminal: bool,
    drawn: bool,
}

impl Meter {
    pub fn new() -> Self {
        Self {
            next: Instant::now() + Duration::from_secs(1),
            terminal: io::stderr().is_terminal(),
            drawn: false,
        }
    }

    pub fn show(&mut self, doing: &str, done: usize, total: usize) {
        let now = Instant::now();
        if now < self.next {
            return;
        }
        self.next = now + Duration::from_millis(if self.terminal { 100 } else { 5000 });
        self.drawn = self.terminal;
        let (start, end) = if self.terminal {
            ("\r", "\x1b[K")
        } else {
            ("", "\n")
        };
        // Progress that cannot be shown is no reason to stop.
        let _ = write!(
            io::stderr(),
            "{start}{doing}: {}%{end}",
            100 * done / total.max(1)
        );
    }
}

impl routing::Progress for Meter {
    fn step(&mut self, stage: Stage, done: usize, total: usize) -> routing::Result {
        let doing = match stage {
            Stage::Measuring => "counting hops",
            Stage::Planning => "planning",
            Stage::Routing => "routing",
            Stage::Repairing => "repairing",
            Stage::Verifying => "verifying",
        };
        self.show(doing, done, total);
        Ok(())
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        if self.drawn {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}
