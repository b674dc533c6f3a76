// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The subcommands, one to a file.

mod check;
mod draw;
mod generate;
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
        }
    }
}

/// The status of a command that has judged tables.
fn status(sound: bool) -> ExitCode {
    ExitCode::from(u8::from(!sound))
}
