// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Sends one command to a running hcasim, from inside its guest or from the host.

use anyhow::{bail, Context, Result};
use clap::Parser;
use hcasim::control::{Command, Reply, Request};
use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::{fs::FileTypeExt, net::UnixStream};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

/// Reads the counters of a running hcasim, and injects faults into it.
#[derive(Parser)]
#[command(name = "simctl", version)]
struct Arguments {
    /// The guest's serial port, or hcasim's control.sock.
    #[arg(long, default_value = "/dev/simctl")]
    control: PathBuf,
    #[command(subcommand)]
    command: Command,
}

fn open(path: &Path) -> std::io::Result<File> {
    if path.metadata()?.file_type().is_socket() {
        return Ok(OwnedFd::from(UnixStream::connect(path)?).into());
    }
    // A serial port admits one program at a time.
    let mut tries = 0..1000;
    loop {
        match File::options().read(true).write(true).open(path) {
            Err(error) if error.kind() == ErrorKind::ResourceBusy && tries.next().is_some() => {
                std::thread::sleep(Duration::from_millis(10));
            }
            outcome => return outcome,
        }
    }
}

fn run(Arguments { control, command }: Arguments) -> Result<()> {
    let mut channel =
        open(&control).with_context(|| format!("cannot reach hcasim at {}", control.display()))?;
    let id = fastrand::u64(..);
    channel.write_all((serde_json::to_string(&Request { id, command })? + "\n").as_bytes())?;
    for line in BufReader::new(channel).lines() {
        // The port may still hold the answer to a program that was killed.
        let Some(reply) = serde_json::from_str::<Reply>(&line?)
            .ok()
            .filter(|reply| reply.id == id)
        else {
            continue;
        };
        let value = reply.outcome.map_err(anyhow::Error::msg)?;
        if !value.is_null() {
            writeln!(std::io::stdout(), "{value}")?;
        }
        return Ok(());
    }
    bail!("hcasim closed the connection")
}

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("simctl: {error:#}");
            ExitCode::FAILURE
        }
    }
}
