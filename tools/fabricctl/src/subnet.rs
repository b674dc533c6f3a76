// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A fabric read from a file, both as the file describes it and as the router models it.

use std::path::{Path, PathBuf};

use anyhow::{bail, ensure, Context, Result};
use fabric_files::{End, LidOwners, Lids, NodeKind, Topology};
use routing::{Fabric, Guid, Heap, Lid, LidRange, NodeId, PortId, Routing, SwitchInfo, Tables};

use crate::{dumps, progress::Meter};

/// Where a fabric and its LIDs come from.
#[derive(clap::Args)]
pub struct Source {
    /// Output of ibnetdiscover (plain, -g or -p), an ibsim file or opensm-subnet.lst; - is standard input
    #[arg(value_name = "FILE")]
    pub topology: PathBuf,

    /// Take LIDs that FILE lacks from OpenSM's guid2lid
    #[arg(long, value_name = "FILE")]
    guid2lid: Option<PathBuf>,
}

/// How to address a fabric that we route ourselves.
#[derive(clap::Args)]
#[group(id = "addressing")]
pub struct Addressing {
    /// Give each host port 2^N LIDs [default: as in FILE, or 0]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(..=7))]
    lmc: Option<u8>,

    /// Ignore the LIDs in FILE
    #[arg(long, conflicts_with = "guid2lid")]
    reassign_lids: bool,

    /// The entries that each switch's table can hold (LinearFdbCap) [default: 49152]
    #[arg(long, value_name = "N")]
    table_size: Option<u16>,
}

/// Nodes have the same indices in both views, and ports the same LIDs.
pub struct Subnet {
    pub topology: Topology,
    pub fabric: Fabric<Heap>,
    ids: Vec<NodeId>,
}

/// The port of a topology that `port` of its fabric stands for.
pub fn end(port: PortId) -> End {
    End {
        node: port.node.index(),
        port: port.number,
    }
}

/// Runs `read`, and names `path` in any error.
pub fn in_file<T, E: Into<anyhow::Error>>(
    path: &Path,
    read: impl FnOnce() -> Result<T, E>,
) -> Result<T> {
    read()
        .map_err(Into::into)
        .with_context(|| path.display().to_string())
}

impl Source {
    fn read(&self) -> Result<Topology> {
        let path = if self.topology == Path::new("-") {
            Path::new("/dev/stdin")
        } else {
            &self.topology
        };
        let mut topology = in_file(path, || {
            let topology = Topology::read(path)?;
            ensure!(
                topology.links().next().is_some(),
                "no link found: is the file truncated?"
            );
            Ok(topology)
        })?;
        if let Some(path) = &self.guid2lid {
            in_file(path, || {
                let mut owners = LidOwners::default();
                owners.parse_guid2lid(&String::from_utf8_lossy(&std::fs::read(path)?))?;
                owners.apply(&mut topology)
            })?;
        }
        Ok(topology)
    }

    /// Reads the fabric, gives a LID to each port that has none, and routes it.
    pub fn route(&self, addressing: &Addressing) -> Result<(Subnet, Routing<Heap>)> {
        let mut topology = self.read()?;
        if addressing.reassign_lids {
            topology
                .nodes
                .iter_mut()
                .flat_map(|node| &mut node.ports)
                .for_each(|port| port.lids = None);
        }
        in_file(&self.topology, || {
            let lmc = addressing.lmc(&topology)?;
            let info = SwitchInfo::default();
            let mut subnet = Subnet::new(
                topology,
                SwitchInfo {
                    capacity: addressing.table_size.unwrap_or(info.capacity),
                    ..info
                },
            )?;
            subnet.assign_lids(lmc)?;
            let routing = routing::route(&subnet.fabric, &mut Meter::new())?;
            anyhow::Ok((subnet, routing))
        })
    }

    /// Reads the fabric, and tables that someone else made for it.
    pub fn with_tables(&self, paths: &[PathBuf]) -> Result<(Subnet, Tables<Heap>)> {
        let mut topology = self.read()?;
        let found = dumps::Found::read(paths)?;
        found
            .owners
            .apply(&mut topology)
            .context("the tables do not match the topology")?;
        let mut hosts = topology.end_ports().filter(|end| end.port != 0).peekable();
        if hosts.peek().is_some() && hosts.all(|end| topology.port(end).lids.is_none()) {
            bail!(
                "neither {} nor the tables give the hosts' LIDs: use --guid2lid",
                self.topology.display()
            );
        }
        drop(hosts);
        let subnet = Subnet::new(topology, SwitchInfo::default())?;
        let tables = found.fit(&subnet)?;
        Ok((subnet, tables))
    }
}

impl Addressing {
    fn lmc(&self, topology: &Topology) -> Result<u8> {
        let mut given = topology
            .end_ports()
            .filter(|end| end.port != 0)
            .filter_map(|end| Some((end, topology.port(end).lids?.lmc())));
        let Some(wanted) = self.lmc else {
            return Ok(given.map(|(_, lmc)| lmc).max().unwrap_or(0));
        };
        match given.find(|&(_, lmc)| lmc != wanted) {
            Some((end, lmc)) => bail!(
                "{} has LMC {lmc}, not {wanted}: add --reassign-lids",
                topology.describe(end)
            ),
            None => Ok(wanted),
        }
    }
}

impl Subnet {
    fn new(topology: Topology, info: SwitchInfo) -> Result<Self> {
        let mut fabric = Fabric::new();
        let ids = topology.nodes.iter().map(|node| {
            let kind = match node.kind {
                NodeKind::Adapter => routing::NodeKind::Adapter,
                NodeKind::Switch => routing::NodeKind::Switch(info),
                NodeKind::Router => routing::NodeKind::Router,
            };
            fabric.add_node(Guid(node.guid), kind, node.port_count())
        });
        let ids: Vec<_> = ids.collect::<routing::Result<_>>()?;
        let id = |end: End| ids[end.node].port(end.port);
        topology
            .links()
            .try_for_each(|(a, b)| fabric.link(id(a), id(b)))?;
        for end in topology.end_ports() {
            let port = topology.port(end);
            fabric.set_port_guid(id(end), Guid(port.guid))?;
            if let Some((base, lmc)) = port
                .lids
                .and_then(|lids| Some((Lid::new(lids.base())?, lids.lmc())))
            {
                fabric.set_lids(id(end), LidRange::new(base, lmc)?)?;
            }
        }
        Ok(Self {
            topology,
            fabric,
            ids,
        })
    }

    fn assign_lids(&mut self, lmc: u8) -> Result<()> {
        self.fabric.assign_lids(lmc)?;
        for (id, port) in self.fabric.end_ports() {
            let lids = port
                .lids
                .map(|lids| Lids::new(lids.base().get(), lids.lmc()));
            self.topology.port_mut(end(id)).lids = lids.transpose()?;
        }
        Ok(())
    }

    pub fn node(&self, index: usize) -> NodeId {
        self.ids[index]
    }

    pub fn port(&self, end: End) -> PortId {
        self.node(end.node).port(end.port)
    }

    /// Removes the cable at `near`, if there is one.
    pub fn unlink(&mut self, near: End) {
        if let Some(far) = self.fabric.unlink(self.port(near)) {
            self.topology.port_mut(near).peer = None;
            self.topology.port_mut(end(far)).peer = None;
        }
    }
}

/// For commands that work on our tables unless they are given others.
#[derive(clap::Args)]
pub struct Routed {
    #[command(flatten)]
    pub source: Source,

    #[command(flatten)]
    addressing: Addressing,

    /// Use these tables, as `check` reads them, instead of routing; may be repeated
    #[arg(long, value_name = "PATH", conflicts_with = "addressing")]
    tables: Vec<PathBuf>,
}

impl Routed {
    pub fn load(&self) -> Result<(Subnet, Tables<Heap>)> {
        if !self.tables.is_empty() {
            return self.source.with_tables(&self.tables);
        }
        let (subnet, routing) = self.source.route(&self.addressing)?;
        Ok((subnet, routing.tables().try_clone()?))
    }
}
