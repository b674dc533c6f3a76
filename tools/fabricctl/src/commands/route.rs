// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `fabricctl route`

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;

use crate::{
    dumps, output,
    report::{Detail, Summary},
    subnet::{Addressing, Source},
};

#[derive(clap::Args)]
pub struct Route {
    #[command(flatten)]
    source: Source,

    /// Write opensm-lfts.dump, opensm-subnet.lst, opensm.fdbs, opensm.mcfdbs and guid2lid here
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,

    #[command(flatten)]
    addressing: Addressing,

    #[command(flatten)]
    detail: Detail,
}

impl Route {
    pub fn run(self, json: bool) -> Result<ExitCode> {
        let (subnet, routing) = self.source.route(&self.addressing)?;
        let summary = Summary::new(&subnet, routing.report(), &self.detail)?;
        if let Some(directory) = self.out {
            dumps::write(&directory, &subnet, routing.tables())?;
        }
        output::print(&summary, json)?;
        Ok(super::status(summary.verdict.safe))
    }
}
