// SPDX-License-Identifier: GPL-2.0

//! What became of requests and reports.

use kernel::sync::atomic::{Atomic, Relaxed};

/// Each received request ends in exactly one of the next six.
#[derive(Clone, Copy)]
pub(super) enum Counter {
    Received,
    Answered,
    /// Answered with an error status.
    Refused,
    Malformed,
    BadKey,
    /// Dropped because a queue was full.
    Overflow,
    /// The answer could not be sent.
    Unsent,
    Report,
    /// Not sent, or never acknowledged.
    ReportLost,
}

const NAMES: [&str; Counter::ReportLost as usize + 1] = [
    "sa_received",
    "sa_answered",
    "sa_refused",
    "sa_malformed",
    "sa_bad_keys",
    "sa_overflows",
    "sa_unsent",
    "sa_reports",
    "sa_reports_lost",
];

pub(super) struct Counters([Atomic<u64>; NAMES.len()]);

impl Counters {
    pub(super) fn new() -> Self {
        Self([const { Atomic::new(0) }; NAMES.len()])
    }

    pub(super) fn count(&self, counter: Counter) {
        self.0[counter as usize].add(1, Relaxed);
    }

    pub(super) fn read(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let values = self.0.each_ref().map(|counter| counter.load(Relaxed));
        NAMES.into_iter().zip(values)
    }
}
