// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The subcommands, one to a file.

mod check;
mod draw;
mod dry_run;
mod generate;
mod manage;
mod route;
mod trace;
mod what_if;

use std::process::ExitCode;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Compute and verify forwarding tables
    Route(route::Route),
    /// Audit existing tables for unreachable ports, credit loops and busy links
    Check(check::Check),
    /// Show the effect of losing links or switches
    WhatIf(what_if::WhatIf),
    /// Follow the path from one port to another
    Trace(trace::Trace),
    /// Write a synthetic fabric as an ibsim file
    Generate(generate::Generate),
    /// Draw the fabric as SVG, with links coloured by load
    Draw(draw::Draw),
    /// Start the kernel's subnet manager on a port
    Start(manage::Start),
    /// Show what a manager on a port would change, and change nothing
    DryRun(dry_run::DryRun),
    /// Show the state of the running managers
    Status(manage::Status),
    /// Write a manager's topology, tables or LID map
    Dump(manage::Dump),
    /// Change the priority or the partitions of a running manager
    Set(manage::Set),
    /// Have a manager examine the whole fabric now
    Sweep(manage::Sweep),
    /// Stop a manager; the fabric keeps its LIDs and tables
    Stop(manage::Stop),
}

impl Command {
    pub fn run(self, json: bool) -> Result<ExitCode> {
        match self {
            Self::Route(command) => command.run(json),
            Self::Check(command) => command.run(json),
            Self::WhatIf(command) => command.run(json),
            Self::Trace(command) => command.run(json),
            Self::Generate(command) => command.run(json),
            Self::Draw(command) => command.run(json),
            Self::Start(command) => command.run(json),
            Self::DryRun(command) => command.run(json),
            Self::Status(command) => command.run(json),
            Self::Dump(command) => command.run(),
            Self::Set(command) => command.run(),
            Self::Sweep(command) => command.run(json),
            Self::Stop(command) => command.run(),
        }
    }
}

/// The status of a command that has judged tables.
fn status(sound: bool) -> ExitCode {
    ExitCode::from(u8::from(!sound))
}
