// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `fabricctl check`

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;

use crate::{
    output,
    progress::Meter,
    report::{Detail, Summary},
    subnet::Source,
};

#[derive(clap::Args)]
pub struct Check {
    #[command(flatten)]
    source: Source,

    /// opensm-lfts.dump, output of ibroute or dump_fts, or a directory of them
    #[arg(required = true)]
    tables: Vec<PathBuf>,

    /// The routes to follow
    #[arg(long, value_enum, default_value_t = Scope::FromHosts)]
    scope: Scope,

    #[command(flatten)]
    detail: Detail,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Scope {
    /// From hosts to hosts, as ibdmchk does
    Hosts,
    /// From hosts to hosts and switches
    FromHosts,
    /// From switches as well
    All,
}

impl Check {
    pub fn run(self, json: bool) -> Result<ExitCode> {
        let scope = match self.scope {
            Scope::Hosts => routing::Scope::HostToHost,
            Scope::FromHosts => routing::Scope::FromHosts,
            Scope::All => routing::Scope::Everything,
        };
        let (subnet, tables) = self.source.with_tables(&self.tables)?;
        let report = routing::audit(&subnet.fabric, &tables, scope, &mut Meter::new())?;
        let summary = Summary::new(&subnet, &report, &self.detail)?;
        output::print(&summary, json)?;
        Ok(super::status(summary.verdict.safe))
    }
}
