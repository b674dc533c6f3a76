// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Routes, checks and draws InfiniBand fabrics.

mod commands;
mod draw;
mod dumps;
mod live;
mod names;
mod output;
mod progress;
mod report;
mod subnet;

use std::process::ExitCode;

use clap::Parser;

/// Routes, checks and draws InfiniBand fabrics, and controls the kernel's subnet manager
#[derive(Parser)]
#[command(
    version,
    after_help = "Status: 0 if all is well, 1 if the tables or the subnet are at fault, 2 after an error."
)]
struct Arguments {
    #[command(subcommand)]
    command: commands::Command,

    /// Print the report as JSON
    #[arg(long, global = true)]
    json: bool,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    arguments
        .command
        .run(arguments.json)
        .unwrap_or_else(|error| {
            eprintln!("fabricctl: {error:#}");
            ExitCode::from(2)
        })
}
