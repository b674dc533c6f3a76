// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `fabricctl start`, `stop`, `set`, `sweep`, `status` and `dump`

use std::{fmt, path::PathBuf, process::ExitCode};

use anyhow::{ensure, Result};
use serde::Serialize;

use crate::{
    live::{self, Adjustable, Manager, Place, Product, Selection, Settings},
    output,
};

#[derive(clap::Args)]
pub struct Start {
    #[command(flatten)]
    place: Place,

    #[command(flatten)]
    wait: Wait,

    #[command(flatten)]
    settings: Settings,
}

#[derive(clap::Args)]
pub struct Stop {
    #[command(flatten)]
    selection: Selection,
}

#[derive(clap::Args)]
pub struct Set {
    #[command(flatten)]
    selection: Selection,

    #[command(flatten)]
    adjustable: Adjustable,
}

#[derive(clap::Args)]
pub struct Sweep {
    #[command(flatten)]
    selection: Selection,

    /// Compute all tables afresh, which evens out the loads after many repairs
    #[arg(long)]
    reroute: bool,

    #[command(flatten)]
    wait: Wait,
}

#[derive(clap::Args)]
pub struct Status {
    #[command(flatten)]
    selection: Selection,
}

#[derive(clap::Args)]
pub struct Dump {
    product: Product,

    #[command(flatten)]
    selection: Selection,

    /// Write to this file [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    out: Option<PathBuf>,
}

#[derive(clap::Args)]
struct Wait {
    /// Wait for the outcome, for at most SECONDS (600), and print the status
    #[arg(long, value_name = "SECONDS", num_args = 0..=1, require_equals = true, default_missing_value = "600")]
    wait: Option<u32>,
}

#[derive(Serialize)]
struct Statuses(Vec<live::Status>);

impl fmt::Display for Statuses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|status| status.fmt(f))
    }
}

fn report(statuses: Vec<live::Status>, json: bool) -> Result<ExitCode> {
    let well = statuses.iter().all(live::Status::is_well);
    output::print(&Statuses(statuses), json)?;
    Ok(super::status(well))
}

impl Wait {
    fn until(
        &self,
        manager: &Manager,
        json: bool,
        done: impl Fn(&live::Status) -> bool,
    ) -> Result<ExitCode> {
        match self.wait {
            Some(seconds) => report(vec![manager.wait(seconds, done)?], json),
            None => Ok(ExitCode::SUCCESS),
        }
    }
}

impl Start {
    pub fn run(self, json: bool) -> Result<ExitCode> {
        let draft = self.place.create()?;
        self.settings.apply(&draft)?;
        draft.run("on")?;
        self.wait
            .until(&draft.keep(), json, live::Status::is_settled)
    }
}

impl Stop {
    pub fn run(self) -> Result<ExitCode> {
        self.selection.one()?.remove()?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Set {
    pub fn run(self) -> Result<ExitCode> {
        ensure!(
            !self.adjustable.is_empty(),
            "give --priority or --partitions"
        );
        self.adjustable.apply(&self.selection.one()?)?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Sweep {
    pub fn run(self, json: bool) -> Result<ExitCode> {
        let manager = self.selection.one()?;
        let before = manager.status()?;
        ensure!(
            before.state == "master",
            "the manager on {manager} is not the master"
        );
        if self.reroute {
            manager.set("sweep", "reroute")?;
        }
        manager.set("sweep", "full")?;
        self.wait.until(&manager, json, |now| {
            let swept = now.number("sweeps") > before.number("sweeps");
            now.is_settled() && (swept || now.error.is_some() || now.state != before.state)
        })
    }
}

impl Status {
    pub fn run(self, json: bool) -> Result<ExitCode> {
        let statuses = self
            .selection
            .all()?
            .iter()
            .map(Manager::status)
            .collect::<Result<_>>()?;
        report(statuses, json)
    }
}

impl Dump {
    pub fn run(self) -> Result<ExitCode> {
        let snapshot = self.selection.one()?.snapshot()?;
        output::emit(self.out.as_deref(), |out| snapshot.write(self.product, out))?;
        Ok(ExitCode::SUCCESS)
    }
}
