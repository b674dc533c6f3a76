// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `fabricctl dry-run`

use std::{
    fmt, fs,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{bail, ensure, Context, Result};
use serde::Serialize;

use crate::{
    live::{LidChange, Place, Product, Settings, Snapshot, Status},
    output::{self, Files},
    report::{list, Count, Detail},
};

const LONGEST_RUN_SECONDS: u32 = 600;

#[derive(clap::Args)]
pub struct DryRun {
    #[command(flatten)]
    place: Place,

    /// Write the plan here: fabric.topo, opensm-lfts.dump and guid2lid
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,

    #[command(flatten)]
    detail: Detail,

    #[command(flatten)]
    settings: Settings,
}

#[derive(Serialize)]
struct Plan {
    /// Ports that would get their first LID.
    new_lids: u64,
    /// Ports that would lose the LID that they have.
    moved_lids: u64,
    first_moved_lids: Vec<LidChange>,
    changed_ports: u64,
    changed_entries: u64,
    block_writes: u64,
    status: Status,
}

fn save(directory: &Path, snapshot: &Snapshot) -> Result<()> {
    fs::create_dir_all(directory)
        .with_context(|| format!("cannot create {}", directory.display()))?;
    let mut files = Files::default();
    for (name, product) in [
        ("fabric.topo", Product::Topology),
        ("opensm-lfts.dump", Product::Tables),
        ("guid2lid", Product::Lids),
    ] {
        files.add(&directory.join(name), |out| snapshot.write(product, out))?;
    }
    files.commit()
}

impl DryRun {
    pub fn run(self, json: bool) -> Result<ExitCode> {
        let manager = self.place.create()?;
        self.settings.apply(&manager)?;
        manager.run("dry-run")?;
        let status = manager.wait(LONGEST_RUN_SECONDS, |status| {
            status.is_settled() || status.state == "waiting"
        })?;
        if let Some(error) = &status.error {
            bail!("the manager would refuse this fabric: {error}");
        }
        ensure!(
            status.state == "planned",
            "no plan was made: {}",
            status.to_string().trim_end()
        );
        let snapshot = manager.snapshot()?;
        drop(manager);
        if let Some(directory) = &self.out {
            save(directory, &snapshot)?;
        }
        let (new, moved): (Vec<_>, Vec<_>) = snapshot
            .lid_changes
            .into_iter()
            .partition(|change| change.from == 0);
        let plan = Plan {
            new_lids: new.len() as u64,
            moved_lids: moved.len() as u64,
            first_moved_lids: moved.into_iter().take(self.detail.top).collect(),
            changed_ports: status.number("last_ports"),
            changed_entries: status.number("last_entries"),
            block_writes: status.number("last_blocks"),
            status,
        };
        output::print(&plan, json)?;
        Ok(ExitCode::SUCCESS)
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Found, and left as it is:")?;
        self.status.write_fabric(f)?;
        writeln!(f, "As the master, this manager would:")?;
        writeln!(f, "  give {} a first LID", Count(self.new_lids, "port"))?;
        writeln!(f, "  change the LID of {}", Count(self.moved_lids, "port"))?;
        list(f, &self.first_moved_lids, self.moved_lids)?;
        writeln!(f, "  configure {}", Count(self.changed_ports, "port"))?;
        writeln!(
            f,
            "  change {} of the tables' entries, by {}",
            self.changed_entries,
            Count(self.block_writes, "block write")
        )
    }
}
