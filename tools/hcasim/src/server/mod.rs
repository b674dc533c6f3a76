// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `hcasim serve`: the sockets, and the threads behind them.

mod clock;
mod ethernet;
mod vfio;

use crate::capture::Capture;
use crate::control::{Reply, Request};
use crate::fabric::Fabric;
use crate::models;
use crate::world::World;
use anyhow::{ensure, Context, Result};
use clock::LiveWorld;
use fabric_files::Topology;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

#[derive(clap::Args)]
pub struct Options {
    /// Where to make the sockets: hca0.sock, hca1.sock and so on, control.sock, and
    /// ethernet.sock if an adapter has Ethernet.
    #[arg(long)]
    dir: PathBuf,
    /// The model of the next adapter.
    #[arg(long = "adapter", value_name = "MODEL", num_args = 1..)]
    adapters: Vec<String>,
    /// The fabric, as ibsim or ibnetdiscover describes one. The default is one switch.
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
    /// Write every packet to a pcap file.
    #[arg(long, value_name = "FILE")]
    capture: Option<PathBuf>,
}

impl Options {
    fn world(&self) -> Result<World> {
        let create = |(number, name): (usize, &String)| models::create(name, number);
        let devices = self
            .adapters
            .iter()
            .enumerate()
            .map(create)
            .collect::<Result<Vec<_>>>()?;
        let specs: Vec<_> = devices.iter().map(|device| device.infiniband()).collect();
        let fabric = match &self.topology {
            Some(path) => Fabric::from_topology(&Topology::read(path)?, &specs)?,
            None => Fabric::one_switch(&specs)?,
        };
        let capture = self.capture.as_ref().map(|path| {
            Capture::create(path).with_context(|| format!("cannot create {}", path.display()))
        });
        Ok(World::new(devices, fabric, capture.transpose()?))
    }
}

/// The sockets made so far, which are removed when this is dropped.
struct Sockets {
    dir: PathBuf,
    paths: Vec<PathBuf>,
}

impl Sockets {
    fn listen(&mut self, name: &str) -> Result<UnixListener> {
        let path = self.dir.join(name).with_extension("sock");
        let listener = UnixListener::bind(&path)
            .with_context(|| format!("cannot listen on {}", path.display()))?;
        self.paths.push(path);
        Ok(listener)
    }
}

impl Drop for Sockets {
    fn drop(&mut self) {
        self.paths
            .iter()
            .for_each(|path| drop(std::fs::remove_file(path)));
    }
}

/// Serves each client of `listener` on a thread of its own, until the client goes away.
fn accept(
    listener: UnixListener,
    live: &Arc<LiveWorld>,
    serve: fn(&LiveWorld, &UnixStream) -> io::Result<()>,
) {
    let live = live.clone();
    thread::spawn(move || {
        for stream in listener.incoming().map_while(Result::ok) {
            let live = live.clone();
            thread::spawn(move || serve(&live, &stream));
        }
    });
}

fn serve_control(live: &LiveWorld, mut stream: &UnixStream) -> io::Result<()> {
    for line in BufReader::new(stream).split(b'\n') {
        let reply = match serde_json::from_slice::<Request>(&line?) {
            Ok(Request { id, command }) => Reply {
                id,
                outcome: live
                    .change(|world| command.run(world))
                    .map_err(|error| format!("{error:#}")),
            },
            Err(error) => Reply {
                id: 0,
                outcome: Err(format!("not a request: {error}")),
            },
        };
        stream.write_all((serde_json::to_string(&reply)? + "\n").as_bytes())?;
    }
    Ok(())
}

pub fn serve(options: &Options) -> Result<()> {
    let live = LiveWorld::start(options.world()?);
    let mut sockets = Sockets {
        dir: options.dir.clone(),
        paths: Vec::new(),
    };
    for adapter in 0..options.adapters.len() {
        vfio::spawn(sockets.listen(&format!("hca{adapter}"))?, &live, adapter);
    }
    accept(sockets.listen("control")?, &live, serve_control);
    if live.inspect(|world| world.segment.has_stations()) {
        accept(sockets.listen("ethernet")?, &live, ethernet::serve);
    }
    writeln!(io::stdout(), "ready")?;

    io::copy(&mut io::stdin(), &mut io::sink())?;
    live.inspect(|world| {
        world.finish_capture().context("cannot write the capture")?;
        let violations: u64 = world
            .adapters
            .iter()
            .map(|adapter| adapter.violations.count())
            .sum();
        ensure!(violations == 0, "violations: {violations}");
        Ok(())
    })
}
