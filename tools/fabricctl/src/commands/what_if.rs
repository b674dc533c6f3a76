// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `fabricctl what-if`

use std::{collections::BTreeSet, fmt, path::PathBuf, process::ExitCode};

use anyhow::{bail, ensure, Result};
use fabric_files::{End, Topology};
use rustix::time::{clock_gettime, ClockId};
use serde::Serialize;

use crate::{
    dumps,
    names::{self, Choice, Link},
    output,
    progress::Meter,
    report::{list, Count, Detail, Summary},
    subnet::{Addressing, Source},
};

#[derive(clap::Args)]
#[command(after_help = names::HELP)]
pub struct WhatIf {
    #[command(flatten)]
    source: Source,

    #[command(flatten)]
    failures: Failures,

    /// Write the repaired tables here, as `route` does
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,

    #[command(flatten)]
    addressing: Addressing,

    #[command(flatten)]
    detail: Detail,
}

#[derive(clap::Args)]
#[group(required = true)]
struct Failures {
    /// Lose the cable at this port; may be repeated
    #[arg(long, value_name = "NODE:PORT")]
    link: Vec<String>,

    /// Lose this switch; may be repeated
    #[arg(long, value_name = "NODE")]
    switch: Vec<String>,
}

#[derive(Serialize)]
struct Effect {
    lost_links: u64,
    first_lost_links: Vec<Link>,
    /// Host-to-host routes for which no path is left.
    lost_routes: u64,
    changed_entries: usize,
    block_writes: u64,
    changed_switches: u64,
    /// CPU time, with verification.
    repair_seconds: f64,
    before: Summary,
    after: Summary,
}

impl Failures {
    /// The lesser end of each cable that is lost.
    fn cables(&self, topology: &Topology) -> Result<BTreeSet<End>> {
        let mut lost = BTreeSet::new();
        for (text, whole) in self
            .link
            .iter()
            .map(|text| (text, false))
            .chain(self.switch.iter().map(|text| (text, true)))
        {
            let Choice {
                node: index, port, ..
            } = Choice::find(topology, text)?;
            let node = &topology.nodes[index];
            ensure!(
                !whole || (node.is_switch() && port.is_none()),
                "{text:?} is not a switch: use --link"
            );
            let cables: Vec<_> = node
                .cables()
                .filter(|&(number, _)| port.is_none_or(|port| port == number))
                .collect();
            match cables.len() {
                0 => bail!(
                    "{} has no cable",
                    topology.describe(End {
                        node: index,
                        port: port.unwrap_or(0)
                    })
                ),
                2.. if !whole => bail!(
                    "{node} has {} cables: add the port, as in {text}:{}",
                    cables.len(),
                    cables[0].0
                ),
                _ => lost.extend(
                    cables
                        .into_iter()
                        .map(|(port, far)| far.min(End { node: index, port })),
                ),
            }
        }
        Ok(lost)
    }
}

fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

impl WhatIf {
    pub fn run(self, json: bool) -> Result<ExitCode> {
        let (mut subnet, routing) = self.source.route(&self.addressing)?;
        let lost = self.failures.cables(&subnet.topology)?;
        let before = Summary::new(&subnet, routing.report(), &self.detail)?;
        let first_lost_links = lost
            .iter()
            .take(self.detail.top)
            .filter_map(|&end| Link::new(&subnet.topology, end))
            .collect();
        lost.iter().for_each(|&end| subnet.unlink(end));

        let start = cpu_seconds();
        let repair = routing.repair(&subnet.fabric, &mut Meter::new())?;
        let repair_seconds = cpu_seconds() - start;

        let after = Summary::new(&subnet, repair.routing.report(), &self.detail)?;
        let writes = repair.update.rounds().into_iter().flatten();
        let effect = Effect {
            lost_links: lost.len() as u64,
            first_lost_links,
            lost_routes: before.routes.saturating_sub(after.routes),
            changed_entries: repair.update.changed_entries(),
            block_writes: writes.clone().count() as u64,
            changed_switches: writes
                .map(|write| write.switch)
                .collect::<BTreeSet<_>>()
                .len() as u64,
            repair_seconds,
            before,
            after,
        };
        if let Some(directory) = self.out {
            dumps::write(&directory, &subnet, repair.routing.tables())?;
        }
        output::print(&effect, json)?;
        Ok(super::status(effect.after.verdict.safe))
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { before, after, .. } = self;
        writeln!(f, "Lost: {}", Count(self.lost_links, "link"))?;
        list(f, &self.first_lost_links, self.lost_links)?;
        writeln!(
            f,
            "Cut off: {} between hosts",
            Count(self.lost_routes, "route")
        )?;
        writeln!(
            f,
            "Repair: {} of the tables' entries, by {} to {}, computed in {:.1} ms",
            self.changed_entries,
            Count(self.block_writes, "block write"),
            Count(self.changed_switches, "switch"),
            self.repair_seconds * 1e3
        )?;
        writeln!(f, "\n{:<18}{:>10}{:>10}", "", "before", "after")?;
        writeln!(
            f,
            "{:<18}{:>10}{:>10}",
            "Hosts", before.census.hosts, after.census.hosts
        )?;
        writeln!(
            f,
            "{:<18}{:>10}{:>10}",
            "Busiest link", before.busiest_link, after.busiest_link
        )?;
        writeln!(
            f,
            "{:<18}{:>10.2}{:>10.2}",
            "Mean path length", before.mean_path_length, after.mean_path_length
        )?;
        write!(f, "\nAfter the repair\n{after}")
    }
}
