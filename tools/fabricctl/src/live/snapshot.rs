// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The subnet as a manager knows it, read from the records in debugfs.

use std::{
    collections::{BTreeMap, HashMap},
    io,
};

use anyhow::{bail, ensure, Context, Result};
use fabric_files::{write, End, Lids, Node, NodeKind, Table, Topology};
use serde::Serialize;

use crate::output::Sink;

const RECORD_SIZE: usize = 80;
const BLOCK_SIZE: usize = 64;

/// The kinds of record. Those below 0xff00 hold the SMP attribute with that number.
mod kind {
    pub const NODE_DESCRIPTION: u16 = 0x10;
    pub const NODE_INFO: u16 = 0x11;
    pub const LINEAR_BLOCK: u16 = 0x19;
    pub const GENERATION: u16 = 0xff00;
    pub const LINK: u16 = 0xff01;
    pub const LID: u16 = 0xff02;
    pub const PORT_GUID: u16 = 0xff03;
    pub const LID_CHANGE: u16 = 0xff04;
}

struct Record<'a> {
    kind: u16,
    port: u8,
    modifier: u32,
    guid: u64,
    data: &'a [u8],
}

fn big_endian(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .fold(0, |value, &byte| (value << 8) | u64::from(byte))
}

impl<'a> Record<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        Self {
            kind: big_endian(&bytes[..2]) as u16,
            port: bytes[2],
            modifier: big_endian(&bytes[4..8]) as u32,
            guid: big_endian(&bytes[8..16]),
            data: &bytes[16..],
        }
    }

    fn node(&self) -> Result<Node> {
        let kind = match self.data[2] {
            1 => NodeKind::Adapter,
            2 => NodeKind::Switch,
            3 => NodeKind::Router,
            other => bail!("node {:#018x} has the unknown type {other}", self.guid),
        };
        let mut node = Node::new(kind, self.guid, self.data[3]);
        node.system_guid = big_endian(&self.data[4..12]);
        node.ports[0].guid = big_endian(&self.data[20..28]);
        node.device_id = big_endian(&self.data[30..32]) as u16;
        node.vendor_id = big_endian(&self.data[37..40]) as u32;
        Ok(node)
    }
}

/// A file that can be made from a snapshot.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Product {
    /// The nodes, links and LIDs, as ibnetdiscover prints them
    Topology,
    /// The unicast tables, as in opensm-lfts.dump
    Tables,
    /// The LID of every port that has been seen, as in OpenSM's guid2lid
    Lids,
}

#[derive(Serialize)]
pub struct LidChange {
    port_guid: String,
    /// 0 if the port has no LID.
    pub from: u16,
    to: u16,
}

#[derive(Default)]
pub struct Snapshot {
    topology: Topology,
    by_guid: HashMap<u64, usize>,
    /// The output ports by node and LID.
    tables: Vec<Vec<u8>>,
    /// By port GUID, with ports that have gone.
    lids: BTreeMap<u64, Lids>,
    pub lid_changes: Vec<LidChange>,
}

impl Snapshot {
    /// `None` if the records are not all from one sweep.
    pub(super) fn parse(bytes: &[u8]) -> Result<Option<Self>> {
        let records = bytes.chunks_exact(RECORD_SIZE).map(Record::new);
        let generation = |record: Option<Record<'_>>| {
            record
                .filter(|record| record.kind == kind::GENERATION)
                .map(|record| record.modifier)
        };
        let first = generation(records.clone().next()).context("its format is unknown")?;
        if generation(records.clone().skip(1).next_back()) != Some(first) {
            return Ok(None);
        }
        let mut snapshot = Self::default();
        for record in records
            .clone()
            .filter(|record| record.kind == kind::NODE_INFO)
        {
            snapshot.by_guid.insert(record.guid, snapshot.tables.len());
            snapshot.topology.nodes.push(record.node()?);
            snapshot.tables.push(Vec::new());
        }
        for record in records {
            snapshot.add(&record)?;
        }
        for end in snapshot.topology.end_ports().collect::<Vec<_>>() {
            let port = snapshot.topology.port_mut(end);
            port.lids = snapshot.lids.get(&port.guid).copied();
        }
        Ok(Some(snapshot))
    }

    fn end(&self, guid: u64, port: u8) -> Result<End> {
        let node = self.by_guid.get(&guid).copied();
        let node = node.filter(|&node| port <= self.topology.nodes[node].port_count());
        let node = node.with_context(|| format!("port {port} of {guid:#018x} is not described"))?;
        Ok(End { node, port })
    }

    fn add(&mut self, record: &Record<'_>) -> Result<()> {
        let &Record {
            guid,
            port,
            modifier,
            data,
            ..
        } = record;
        match record.kind {
            kind::NODE_DESCRIPTION => {
                let text = data.split(|&byte| byte == 0).next().unwrap_or_default();
                let node = self.end(guid, 0)?.node;
                self.topology.nodes[node].description = String::from_utf8_lossy(text).into();
            }
            kind::PORT_GUID => {
                let end = self.end(guid, port)?;
                self.topology.port_mut(end).guid = big_endian(&data[..8]);
            }
            kind::LINK => {
                let (near, far) = (
                    self.end(guid, port)?,
                    self.end(big_endian(&data[..8]), data[8])?,
                );
                self.topology.port_mut(near).peer = Some(far);
            }
            kind::LINEAR_BLOCK => {
                let (node, first) = (self.end(guid, 0)?.node, modifier as usize * BLOCK_SIZE);
                ensure!(first <= Lids::MAX.into(), "no table has a block {modifier}");
                let table = &mut self.tables[node];
                table.resize(table.len().max(first + BLOCK_SIZE), Table::NO_PORT);
                table[first..][..BLOCK_SIZE].copy_from_slice(data);
            }
            kind::LID => drop(self.lids.insert(guid, Lids::new(modifier as u16, data[0])?)),
            kind::LID_CHANGE => self.lid_changes.push(LidChange {
                port_guid: format!("{guid:#018x}"),
                from: (modifier >> 16) as u16,
                to: modifier as u16,
            }),
            _ => {}
        }
        Ok(())
    }

    pub fn write(&self, product: Product, out: &mut Sink) -> io::Result<()> {
        match product {
            Product::Topology => write::topology(out, &self.topology),
            Product::Tables => write::lfts(out, &self.topology, |switch, lid| {
                let port = self.tables[switch].get(usize::from(lid));
                port.copied().filter(|&port| port != Table::NO_PORT)
            }),
            Product::Lids => {
                write::lid_map(out, self.lids.iter().map(|(&guid, &lids)| (guid, lids)))
            }
        }
    }
}

impl std::fmt::Display for LidChange {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "  port {}: LID {} becomes {}",
            self.port_guid, self.from, self.to
        )
    }
}
