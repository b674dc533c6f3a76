// SPDX-License-Identifier: GPL-2.0

//! Keeps a device from flooding the log.

use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
    time::{Instant, Monotonic},
};

const PERIOD_MILLIS: i64 = 5000;
const BURST: u32 = 10;

/// Allows ten messages in five seconds, as the kernel's rate limit does.
pub struct Throttle {
    start: Instant<Monotonic>,
    period: Atomic<i64>,
    used: Atomic<u32>,
}

impl Default for Throttle {
    fn default() -> Self {
        Self {
            start: Instant::now(),
            period: Atomic::new(0),
            used: Atomic::new(0),
        }
    }
}

impl Throttle {
    /// Whether to log one more message. Does not sleep.
    pub fn allows(&self) -> bool {
        self.allows_in(self.start.elapsed().as_millis() / PERIOD_MILLIS)
    }

    fn allows_in(&self, period: i64) -> bool {
        if self.period.xchg(period, Relaxed) != period {
            self.used.store(0, Relaxed);
        }
        self.used.fetch_add(1, Relaxed) < BURST
    }
}

#[kunit_tests(rdma_throttle)]
mod tests {
    use super::*;

    #[test]
    fn each_period_has_its_burst() {
        let throttle = Throttle::default();
        let allowed = |period| (0..100).filter(|_| throttle.allows_in(period)).count();
        assert_eq!([0, 0, 3].map(allowed), [10, 0, 10]);
    }
}
