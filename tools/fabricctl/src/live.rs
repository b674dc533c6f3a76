// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The subnet managers in the running kernel, each a directory of `ib_fabric` in configfs.

mod settings;
mod snapshot;
mod status;

use std::{
    fmt, fs,
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{anyhow, bail, ensure, Context, Result};
use rustix::io::Errno;
pub use settings::{Adjustable, Settings};
pub use snapshot::{LidChange, Product, Snapshot};
pub use status::Status;

const CONFIGFS: &str = "/sys/kernel/config/ib_fabric";
const DEBUGFS: &str = "/sys/kernel/debug/ib_fabric";
const DEVICES: &str = "/sys/class/infiniband";
/// configfs takes less than a page at a time.
const LONGEST_WRITE: usize = 4095;
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A port that has no manager yet.
#[derive(clap::Args)]
pub struct Place {
    /// The RDMA device, such as mlx4_0
    device: String,

    /// Its port
    #[arg(default_value_t = 1)]
    port: u8,
}

/// Some of the managers that there are.
#[derive(clap::Args)]
pub struct Selection {
    /// The RDMA device; needed only where there are several managers
    device: Option<String>,

    /// Its port
    port: Option<u8>,
}

pub struct Manager {
    device: String,
    port: u8,
}

/// A manager that is removed when this is dropped, unless it is kept.
pub struct Draft(Option<Manager>);

fn names(directory: impl AsRef<Path>) -> io::Result<Vec<String>> {
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into());
    let mut names: Vec<_> = fs::read_dir(directory)?
        .map(name)
        .collect::<io::Result<_>>()?;
    names.sort();
    Ok(names)
}

fn listed(items: &[impl ToString]) -> String {
    let items: Vec<_> = items.iter().map(ToString::to_string).collect();
    if items.is_empty() {
        return "none".into();
    }
    items.join(", ")
}

fn check_module() -> Result<()> {
    if !Path::new(CONFIGFS).exists() {
        ensure!(
            Path::new("/sys/module/ib_fabric").exists(),
            "ib_fabric is not loaded: run `modprobe ib_fabric`"
        );
        bail!("configfs is not mounted: run `mount -t configfs none /sys/kernel/config`");
    }
    Ok(())
}

/// Says what the kernel means by an error.
fn explain(error: io::Error) -> anyhow::Error {
    anyhow!(match Errno::from_io_error(&error) {
        Some(Errno::ACCESS | Errno::PERM) => "only root may do that",
        Some(Errno::EXIST) => "it has one already; `fabricctl stop` removes that",
        Some(Errno::PROTONOSUPPORT) =>
            "it is an Ethernet port, and only InfiniBand has a subnet manager",
        Some(Errno::BUSY) => "the port is in use: is OpenSM running on it?",
        Some(Errno::INVAL | Errno::RANGE) => "the kernel refuses the value",
        Some(Errno::TOOBIG | Errno::NOSPC) => "that is more than the kernel's limit",
        Some(Errno::NODATA) => "it has not finished a sweep yet",
        _ => return error.into(),
    })
}

impl Place {
    /// Makes a manager that is not yet running.
    pub fn create(self) -> Result<Draft> {
        let Self { device, port } = self;
        let devices = names(DEVICES).unwrap_or_default();
        ensure!(
            devices.contains(&device),
            "there is no RDMA device {device:?} (devices: {})",
            listed(&devices)
        );
        let ports = names(Path::new(DEVICES).join(&device).join("ports"))?;
        ensure!(
            ports.contains(&port.to_string()),
            "{device} has no port {port} (ports: {})",
            listed(&ports)
        );
        check_module()?;
        let manager = Manager { device, port };
        fs::create_dir(manager.directory(CONFIGFS))
            .map_err(explain)
            .with_context(|| format!("cannot make a manager on {manager}"))?;
        Ok(Draft(Some(manager)))
    }
}

impl Selection {
    /// At least one manager.
    pub fn all(&self) -> Result<Vec<Manager>> {
        check_module()?;
        let parse = |name: &String| {
            let (device, port) = name.rsplit_once(':')?;
            let (device, port) = (device.to_owned(), port.parse().ok()?);
            Some(Manager { device, port })
        };
        let (chosen, others): (Vec<_>, Vec<_>) = names(CONFIGFS)?
            .iter()
            .filter_map(parse)
            .partition(|manager| {
                self.device
                    .as_ref()
                    .is_none_or(|device| *device == manager.device)
                    && self.port.is_none_or(|port| port == manager.port)
            });
        if chosen.is_empty() {
            ensure!(!others.is_empty(), "no manager has been started");
            bail!("there is no such manager (managers: {})", listed(&others));
        }
        Ok(chosen)
    }

    pub fn one(&self) -> Result<Manager> {
        let mut all = self.all()?;
        ensure!(
            all.len() == 1,
            "name the device and port of one manager (managers: {})",
            listed(&all)
        );
        Ok(all.remove(0))
    }
}

impl Manager {
    fn directory(&self, root: &str) -> PathBuf {
        Path::new(root).join(format!("{}:{}", self.device, self.port))
    }

    fn store(&self, attribute: &str, text: &str) -> Result<()> {
        let path = self.directory(CONFIGFS).join(attribute);
        let file = fs::File::options().write(true).open(path);
        file.and_then(|mut file| file.write_all(text.as_bytes()))
            .map_err(explain)
    }

    pub fn set(&self, attribute: &str, value: impl fmt::Display) -> Result<()> {
        self.store(attribute, &format!("{value}\n"))
            .with_context(|| format!("cannot set {attribute} on {self}"))
    }

    /// Writes a list, in as few pieces of whole lines as will do.
    fn set_lines(&self, attribute: &str, lines: &[String]) -> Result<()> {
        let mut piece = String::new();
        for line in lines {
            if piece.len() + line.len() + 2 > LONGEST_WRITE {
                self.set(attribute, std::mem::take(&mut piece).trim_end())?;
            }
            piece.extend([line, "\n"]);
        }
        self.set(attribute, piece.trim_end())
    }

    pub fn run(&self, mode: &str) -> Result<()> {
        self.store("mode", mode)
            .with_context(|| format!("cannot start a manager on {self}"))
    }

    pub fn remove(&self) -> Result<()> {
        fs::remove_dir(self.directory(CONFIGFS))
            .map_err(explain)
            .with_context(|| format!("cannot stop the manager on {self}"))
    }

    pub fn status(&self) -> Result<Status> {
        fs::read_to_string(self.directory(CONFIGFS).join("status"))
            .map_err(explain)
            .and_then(|text| Status::parse(self, &text))
            .with_context(|| format!("cannot read the status of {self}"))
    }

    /// The first status that is `done`, or else the one after `seconds`.
    pub fn wait(&self, seconds: u32, done: impl Fn(&Status) -> bool) -> Result<Status> {
        let deadline = Instant::now() + Duration::from_secs(seconds.into());
        loop {
            let status = self.status()?;
            if done(&status) || Instant::now() >= deadline {
                return Ok(status);
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// The subnet as of one sweep.
    pub fn snapshot(&self) -> Result<Snapshot> {
        const ATTEMPTS: usize = 10;
        let read = || {
            for _ in 0..ATTEMPTS {
                let bytes = match fs::read(self.directory(DEBUGFS).join("subnet")) {
                    Err(error) if error.kind() == ErrorKind::NotFound => {
                        bail!("there is no {DEBUGFS}: is debugfs mounted, and the manager running?")
                    }
                    bytes => bytes.map_err(explain)?,
                };
                if let Some(snapshot) = Snapshot::parse(&bytes)? {
                    return Ok(snapshot);
                }
            }
            bail!("it changed during each of {ATTEMPTS} attempts")
        };
        read().with_context(|| format!("cannot read the subnet from {self}"))
    }
}

impl fmt::Display for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.device.escape_debug(), self.port)
    }
}

impl Draft {
    pub fn keep(mut self) -> Manager {
        self.0.take().expect("only this method empties a draft")
    }
}

impl std::ops::Deref for Draft {
    type Target = Manager;

    fn deref(&self) -> &Manager {
        self.0.as_ref().expect("only `keep` empties a draft")
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.0.as_ref().map(Manager::remove) {
            eprintln!("fabricctl: {error:#}");
        }
    }
}
