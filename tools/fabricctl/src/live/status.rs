// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a manager says about itself.

use std::{collections::BTreeMap, fmt};

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::Value;

use super::Manager;
use crate::report::Count;

#[derive(Serialize)]
pub struct Status {
    #[serde(skip)]
    place: String,
    device: String,
    port: u8,
    pub state: String,
    /// Why the last sweep failed.
    pub error: Option<String>,
    /// The kernel's other lines, under its own names. GUIDs stay text, which JSON does not round.
    #[serde(flatten)]
    figures: BTreeMap<String, Value>,
}

impl Status {
    pub(super) fn parse(manager: &Manager, text: &str) -> Result<Self> {
        let mut lines: BTreeMap<_, _> = text
            .lines()
            .filter_map(|line| line.split_once(' '))
            .collect();
        let figure = |(name, text): (&str, &str)| {
            let number = text.parse::<u64>().ok().filter(|_| !name.ends_with("guid"));
            (name.to_owned(), number.map_or(text.into(), Value::from))
        };
        Ok(Self {
            place: manager.to_string(),
            device: manager.device.clone(),
            port: manager.port,
            state: lines.remove("state").context("it has no state")?.to_owned(),
            error: lines
                .remove("error")
                .filter(|&error| error != "none")
                .map(str::to_owned),
            figures: lines.into_iter().map(figure).collect(),
        })
    }

    pub fn number(&self, name: &str) -> u64 {
        self.figures.get(name).and_then(Value::as_u64).unwrap_or(0)
    }

    pub fn count(&self, name: &str, noun: &'static str) -> Count {
        Count(self.number(name), noun)
    }

    fn text(&self, name: &str) -> &str {
        self.figures
            .get(name)
            .and_then(Value::as_str)
            .unwrap_or("unknown")
    }

    fn milliseconds(&self, name: &str) -> f64 {
        self.number(name) as f64 / 1e3
    }

    pub fn is_busy(&self) -> bool {
        self.number("busy") != 0
    }

    /// Whether the subnet is in order, as far as this manager answers for it.
    pub fn is_well(&self) -> bool {
        let serves =
            self.state == "standby" || (self.state == "master" && self.number("subnet_up") != 0);
        serves && self.error.is_none()
    }

    /// Whether waiting would show nothing new.
    pub fn is_settled(&self) -> bool {
        !self.is_busy() && (self.is_well() || self.state == "planned" || self.error.is_some())
    }

    /// The size of the fabric, and what is amiss in it.
    pub fn write_fabric(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.number("links") > 0 {
            writeln!(
                f,
                "  Fabric: {}, {}, {}",
                self.count("switches", "switch"),
                self.count("hosts", "host"),
                self.count("links", "link")
            )?;
        }
        for (name, noun, fault) in [
            ("duplicates", "port", "with a duplicate GUID"),
            ("damped", "port", "with a flapping link"),
            ("unresponsive", "port", "with no answer"),
        ] {
            if self.number(name) > 0 {
                writeln!(
                    f,
                    "  Left out: {} {fault}; see the kernel's log",
                    self.count(name, noun)
                )?;
            }
        }
        self.error
            .iter()
            .try_for_each(|error| writeln!(f, "  Error: {error}"))
    }

    fn write_history(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "  First sweep: {:.1} ms, {}",
            self.milliseconds("first_sweep_us"),
            self.count("first_sweep_smps", "SMP")
        )?;
        writeln!(
            f,
            "  Last change: {:.1} ms, {}, {}",
            self.milliseconds("last_us"),
            self.count("last_smps", "SMP"),
            self.count("last_blocks", "table block")
        )?;
        writeln!(
            f,
            "  In all: {}, {}, {}, {} ({} failed), {} dropped",
            self.count("sweeps", "full sweep"),
            self.count("repairs", "repair"),
            self.count("traps", "trap"),
            self.count("smps", "SMP"),
            self.number("smp_failures"),
            self.count("dropped_mads", "MAD")
        )
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_up = self.number("subnet_up") != 0;
        write!(f, "{}: ", self.place)?;
        match self.state.as_str() {
            "waiting" => write!(f, "waiting for its link"),
            "standby" => write!(
                f,
                "standing by for the master, {}",
                self.text("master_guid")
            ),
            "master" if is_up => {
                write!(f, "master at LID {}; the subnet is up", self.number("lid"))
            }
            "master" => write!(f, "master; the subnet is not up"),
            "planned" => write!(f, "holding the result of a dry run"),
            other => f.write_str(other),
        }?;
        writeln!(f, "{}", if self.is_busy() { " (sweeping)" } else { "" })?;
        self.write_fabric(f)?;
        if self.state == "master" && is_up {
            self.write_history(f)?;
        }
        Ok(())
    }
}
