// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Counts of the requests that subnet managers send.

use crate::mad::{attribute, method, Mad};
use std::collections::BTreeMap;
use std::time::Duration;

/// The SMPs sent in some period.
#[derive(Default)]
pub struct Period {
    pub began: Duration,
    pub sent: u64,
    pub sets: u64,
    pub lost: u64,
    pub first: Option<Duration>,
    pub last: Option<Duration>,
    /// The last Set that changed ports or tables, which leaves out SwitchInfo and SMInfo.
    pub last_set: Option<Duration>,
    pub by_attribute: BTreeMap<&'static str, u64>,
    /// For each attribute, the number of Sets and the time of the last.
    pub sets_by_attribute: BTreeMap<&'static str, (u64, Duration)>,
    /// The last time that a link went down or came up.
    pub last_link_change: Option<Duration>,
    /// The last time that a manager armed or activated a port.
    pub last_activation: Option<Duration>,
    /// How often a port that had a LID was given another.
    pub lid_changes: u64,
    /// The writes to multicast tables after which a packet could circle for ever.
    pub multicast_loops: u64,
}

pub struct Census {
    /// By adapter, since the start.
    pub totals: Vec<u64>,
    pub period: Period,
}

impl Census {
    pub(super) fn new(adapters: usize) -> Self {
        Self {
            totals: vec![0; adapters],
            period: Period::default(),
        }
    }

    pub fn begin_period(&mut self, now: Duration) {
        self.period = Period {
            began: now,
            ..Period::default()
        };
    }

    pub(super) fn count(&mut self, adapter: usize, smp: &Mad, now: Duration) {
        if !matches!(smp.method(), method::GET | method::SET) {
            return;
        }
        self.totals[adapter] += 1;
        let period = &mut self.period;
        period.sent += 1;
        period.first.get_or_insert(now);
        period.last = Some(now);
        let name = attribute::name(smp.attribute());
        *period.by_attribute.entry(name).or_default() += 1;
        if smp.method() == method::SET {
            period.sets += 1;
            let sets = period.sets_by_attribute.entry(name).or_default();
            *sets = (sets.0 + 1, now);
            if !matches!(smp.attribute(), attribute::SWITCH_INFO | attribute::SM_INFO) {
                period.last_set = Some(now);
            }
        }
    }
}
