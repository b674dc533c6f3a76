// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `fabricctl draw`

use std::{path::PathBuf, process::ExitCode};

use anyhow::{ensure, Result};
use routing::Scope;

use crate::{
    draw::Picture,
    output,
    progress::Meter,
    report::{Count, Detail, Summary},
    subnet::Routed,
};

#[derive(clap::Args)]
pub struct Draw {
    #[command(flatten)]
    routed: Routed,

    /// Write the picture to this file, and a report to standard output [default: the picture there]
    #[arg(short, long, value_name = "FILE")]
    out: Option<PathBuf>,

    #[command(flatten)]
    detail: Detail,
}

impl Draw {
    pub fn run(self, json: bool) -> Result<ExitCode> {
        ensure!(
            !json || self.out.is_some(),
            "--json needs --out, since the picture takes standard output"
        );
        let (subnet, tables) = self.routed.load()?;
        let report = routing::audit(&subnet.fabric, &tables, Scope::FromHosts, &mut Meter::new())?;
        let summary = Summary::new(&subnet, &report, &self.detail)?;
        let subtitle = format!(
            "{}, {}. Busiest link: {}.{}",
            Count(summary.census.switches, "switch"),
            Count(summary.census.hosts, "host"),
            Count(summary.busiest_link.into(), "route"),
            if summary.verdict.safe {
                ""
            } else {
                " The tables are NOT SAFE."
            }
        );
        let name = self.routed.source.topology.file_name();
        let name = name.filter(|&name| name != "-");
        let picture = Picture {
            topology: &subnet.topology,
            load: &|end| report.load(subnet.port(end)).into(),
            bound: summary.lower_bound,
            busiest: summary.busiest_link.into(),
            title: &name.map_or("Fabric".into(), |name| name.to_string_lossy()),
            subtitle: &subtitle,
        };
        output::emit(self.out.as_deref(), |out| picture.write(out))?;
        if self.out.is_some() {
            output::print(&summary, json)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
