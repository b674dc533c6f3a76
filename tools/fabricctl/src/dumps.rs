// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Carries forwarding tables between the router's model and the files of OpenSM and the InfiniBand tools.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, BufReader, Read},
    path::{Path, PathBuf},
};

use anyhow::{bail, ensure, Context, Result};
use fabric_files::{write, LidOwners, Table};
use routing::{Guid, Heap, HopCounts, Lid, Tables};

use crate::{
    output::Files,
    progress::Meter,
    subnet::{in_file, Subnet},
};

const LFTS: &str = "opensm-lfts.dump";

/// The tables in some files, not yet matched with a fabric.
#[derive(Default)]
pub struct Found {
    tables: Vec<(PathBuf, Table)>,
    pub owners: LidOwners,
}

/// Shows how much of a large file has been read.
struct Metered {
    file: File,
    done: usize,
    total: usize,
    meter: Meter,
}

impl Read for Metered {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.meter
            .show("reading tables", self.done, self.total.max(self.done));
        self.file.read(buffer).inspect(|length| self.done += length)
    }
}

/// A file stands for itself, and a directory for OpenSM's dump in it, or else for all its files.
fn files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    } else if path.join(LFTS).exists() {
        return Ok(vec![path.join(LFTS)]);
    }
    let mut files = fs::read_dir(path)?
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>>>()?;
    files.sort();
    Ok(files)
}

impl Found {
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut found = Self::default();
        for given in paths {
            for path in in_file(given, || files(given))? {
                let tables = in_file(&path, || {
                    let file = File::open(&path)?;
                    let total = file.metadata()?.len() as usize;
                    let input = Metered {
                        file,
                        done: 0,
                        total,
                        meter: Meter::new(),
                    };
                    Table::read_all(BufReader::with_capacity(1 << 16, input), &mut found.owners)
                })?;
                found
                    .tables
                    .extend(tables.into_iter().map(|table| (path.clone(), table)));
            }
        }
        Ok(found)
    }

    /// Checks that there is one table for each switch, long enough for every LID.
    pub fn fit(self, subnet: &Subnet) -> Result<Tables<Heap>> {
        let Subnet {
            topology, fabric, ..
        } = subnet;
        let mut tables = Tables::new(fabric)?;
        let mut places = HashMap::new();
        let top = fabric.top_lid().map_or(0, Lid::get);
        for (path, table) in self.tables {
            let place = format!("{}: line {}", path.display(), table.line);
            let guid = Guid(table.guid);
            let switch = fabric
                .find_node(guid)
                .filter(|&node| fabric.is_switch(node));
            let switch =
                switch.with_context(|| format!("{place}: the topology has no switch {guid}"))?;
            let name = &topology.nodes[switch.index()];
            ensure!(table.top >= top, "{place}: the table of {name} is too small: it ends at LID {}, and LID {top} is in use", table.top);
            if let Some(first) = places.insert(switch, place.clone()) {
                bail!("{place}: a second table for {name}; the first is at {first}");
            }
            for (lid, port) in (0..=top)
                .zip(table.ports)
                .filter(|&(_, port)| port != Table::NO_PORT)
            {
                Lid::new(lid).map_or(Ok(()), |lid| tables.set(switch, lid, port))?;
            }
        }
        for (switch, _) in fabric.switches() {
            let node = &topology.nodes[switch.index()];
            ensure!(
                places.contains_key(&switch) || !node.is_cabled(),
                "no table for switch {node}: is a file missing or truncated?"
            );
        }
        Ok(tables)
    }
}

/// Writes into `directory` the five files that OpenSM would.
pub fn write(directory: &Path, subnet: &Subnet, tables: &Tables<Heap>) -> Result<()> {
    let topology = &subnet.topology;
    let mut meter = Meter::new();
    let hops = HopCounts::new(&subnet.fabric, &mut meter)?;
    let mut port = |doing, switch, lid| {
        if lid % 1024 == 1 {
            meter.show(doing, switch, topology.nodes.len());
        }
        tables.get(subnet.node(switch), Lid::new(lid)?)
    };

    fs::create_dir_all(directory)
        .with_context(|| format!("cannot create {}", directory.display()))?;
    let mut files = Files::default();
    files.add(&directory.join(LFTS), |out| {
        write::lfts(out, topology, |switch, lid| {
            port("writing opensm-lfts.dump", switch, lid)
        })
    })?;
    files.add(&directory.join("opensm.fdbs"), |out| {
        write::fdbs(out, topology, |switch, lid| {
            let port = port("writing opensm.fdbs", switch, lid)?;
            let (switch, lid) = (subnet.node(switch), Lid::new(lid)?);
            Some(write::Route {
                port,
                hops: hops.by_port(switch.port(port), lid)?,
                least_hops: hops.least(switch, lid)?,
            })
        })
    })?;
    files.add(&directory.join("opensm-subnet.lst"), |out| {
        write::subnet(out, topology)
    })?;
    files.add(&directory.join("guid2lid"), |out| {
        write::guid2lid(out, topology)
    })?;
    // A topology has no multicast groups, and for none OpenSM writes an empty file. ibdmchk needs it.
    files.add(&directory.join("opensm.mcfdbs"), |_| Ok(()))?;
    files.commit()
}
