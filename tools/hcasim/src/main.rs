// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Serves simulated RDMA adapters to QEMU.

use clap::Parser;
use hcasim::server::{serve, Options};
use std::process::{exit, ExitCode};

/// Models of RDMA adapters and their fabric, served to QEMU over vfio-user.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Serve adapters until standard input closes. Fails if a driver broke a rule of the hardware.
    Serve(Options),
}

fn main() -> ExitCode {
    // A thread that died alone would leave the guest waiting for it.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        exit(101);
    }));

    let Command::Serve(options) = Command::parse();
    match serve(&options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("hcasim: {error:#}");
            ExitCode::FAILURE
        }
    }
}
