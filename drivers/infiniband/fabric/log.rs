// SPDX-License-Identifier: GPL-2.0

//! The manager's clock, and its rate-limited log.

use core::{cell::Cell, fmt::Arguments};

use kernel::{
    prelude::*,
    str::CString,
    time::{Instant, Monotonic},
};

/// Milliseconds: a duration, or the time since the manager started.
pub(crate) type Millis = u64;

/// Counts from the start of a manager.
pub(crate) struct Clock(Instant<Monotonic>);

impl Clock {
    pub(crate) fn start() -> Self {
        Self(Instant::now())
    }

    pub(crate) fn micros(&self) -> u64 {
        self.0.elapsed().as_micros_ceil().unsigned_abs()
    }

    pub(crate) fn now(&self) -> Millis {
        self.micros() / 1000
    }
}

/// Allows a burst of lines, then one a second.
#[derive(Default)]
struct Allowance {
    /// When the lines so far would have been written, at one a second.
    paid_at: Cell<Millis>,
    suppressed: Cell<u64>,
}

impl Allowance {
    const LINE: Millis = 1000;
    const BURST: u64 = 30;

    /// If a line may be written, returns how many were suppressed before it.
    fn take(&self, now: Millis) -> Option<u64> {
        let paid_at = self.paid_at.get().max(now) + Self::LINE;
        if paid_at > now + Self::BURST * Self::LINE {
            self.suppressed.set(self.suppressed.get() + 1);
            return None;
        }
        self.paid_at.set(paid_at);
        Some(self.suppressed.take())
    }
}

/// Writes lines under the port's name. A flood of one kind does not silence the others.
pub(crate) struct Log {
    name: CString,
    clock: Clock,
    events: Allowance,
    warnings: Allowance,
}

impl Log {
    pub(crate) fn new(name: &CStr) -> Result<Self> {
        Ok(Self {
            name: name.try_into()?,
            clock: Clock::start(),
            events: Allowance::default(),
            warnings: Allowance::default(),
        })
    }

    pub(crate) fn info(&self, line: Arguments<'_>) {
        if self.admits(&self.events) {
            pr_info!("{}: {}\n", &*self.name, line);
        }
    }

    pub(crate) fn warn(&self, line: Arguments<'_>) {
        if self.admits(&self.warnings) {
            pr_warn!("{}: {}\n", &*self.name, line);
        }
    }

    fn admits(&self, allowance: &Allowance) -> bool {
        let suppressed = allowance.take(self.clock.now());
        if let Some(count @ 1..) = suppressed {
            pr_info!("{}: {} lines suppressed\n", &*self.name, count);
        }
        suppressed.is_some()
    }
}

#[kunit_tests(fabric_log)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_cut_to_a_line_a_second() {
        let allowance = Allowance::default();
        assert_eq!((0..100).filter_map(|_| allowance.take(0)).count(), 30);
        assert_eq!(allowance.take(1000), Some(70));
        assert_eq!(allowance.take(1999), None);
    }
}
