// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The record of what a driver did that a real card would not forgive.

use std::fmt::Display;
use std::sync::{Arc, Mutex};

/// A broken driver can repeat one mistake without end, so only this many are shown.
const SHOWN: u64 = 200;

#[derive(Default)]
struct Record {
    count: u64,
    messages: Vec<String>,
    /// The device has lied, so violations are only counted, and apart.
    excusing: bool,
    excused: u64,
}

/// A shared handle on one adapter's violations.
#[derive(Clone)]
pub struct Violations {
    adapter: usize,
    record: Arc<Mutex<Record>>,
}

impl Violations {
    pub fn new(adapter: usize) -> Self {
        Self {
            adapter,
            record: Arc::default(),
        }
    }

    pub fn report(&self, what: impl Display) {
        let mut record = self.record.lock().unwrap();
        if record.excusing {
            record.excused += 1;
            return;
        }
        record.count += 1;
        if record.count <= SHOWN {
            eprintln!("violation: hca{}: {what}", self.adapter);
            record.messages.push(what.to_string());
        }
    }

    pub fn count(&self) -> u64 {
        self.record.lock().unwrap().count
    }

    pub fn excuse(&self, excusing: bool) {
        self.record.lock().unwrap().excusing = excusing;
    }

    pub fn report_excused(&self) {
        self.record.lock().unwrap().excused += 1;
    }

    pub fn is_excusing(&self) -> bool {
        self.record.lock().unwrap().excusing
    }

    pub fn excused(&self) -> u64 {
        self.record.lock().unwrap().excused
    }

    /// The messages reported since the last call.
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.record.lock().unwrap().messages)
    }
}
