// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A manager's options, and their way into configfs.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::value_parser;
use fabric_files::{LidOwners, Membership, Partition, Ports};

use super::Manager;
use crate::subnet::in_file;

/// What may change while a manager runs.
#[derive(clap::Args)]
#[group(id = "adjustable")]
pub struct Adjustable {
    /// The manager with the highest priority, 0 to 15, becomes the master [default: 0]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(..=15))]
    priority: Option<u8>,

    /// The partitions, as in OpenSM's partitions.conf [default: one, with every port a full member]
    #[arg(long, value_name = "FILE")]
    partitions: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Settings {
    #[command(flatten)]
    adjustable: Adjustable,

    /// Give each host port 2^N LIDs [default: 0]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(..=7))]
    lmc: Option<u8>,

    /// Restore these LIDs, saved by `fabricctl dump lids` or by OpenSM
    #[arg(long, value_name = "FILE")]
    guid2lid: Option<PathBuf>,

    /// The key without which no port can be configured; @FILE reads it from a file [default: none]
    #[arg(long, value_name = "KEY", value_parser = key)]
    m_key: Option<u64>,

    /// From 1 the M_Key is hidden, and from 2 it is needed for reading too [default: 0]
    #[arg(long, value_name = "LEVEL", requires = "m_key", value_parser = value_parser!(u8).range(..=3))]
    m_key_protection: Option<u8>,

    /// Protection lapses if no manager answers a violation within this time; 0 is never
    #[arg(long, value_name = "SECONDS", requires = "m_key")]
    m_key_lease: Option<u16>,

    /// The key that the subnet's managers share, or @FILE [default: 1]
    #[arg(long, value_name = "KEY", value_parser = key)]
    sm_key: Option<u64>,

    /// The first half of each GID [default: 0xfe80000000000000]
    #[arg(long, value_name = "PREFIX", value_parser = number)]
    subnet_prefix: Option<u64>,

    /// The time between checks for changes that sent no trap; 0 is never [default: 10]
    #[arg(long, value_name = "SECONDS")]
    sweep_interval: Option<u32>,

    /// The most SMPs in flight
    #[arg(long, value_name = "N", help_heading = "Tuning")]
    window: Option<u32>,

    /// How long to wait for the answer to an SMP
    #[arg(long, value_name = "MS", help_heading = "Tuning")]
    timeout_ms: Option<u32>,

    /// How often to repeat an SMP that has no answer
    #[arg(long, value_name = "N", help_heading = "Tuning")]
    retries: Option<u8>,

    /// Refuse a fabric with more nodes
    #[arg(long, value_name = "N", help_heading = "Tuning")]
    max_nodes: Option<u32>,
}

fn number(text: &str) -> Result<u64> {
    let value = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => text.parse(),
    };
    value.context("expected a 64-bit number, in decimal or after 0x")
}

/// A file keeps a key out of the list of processes.
fn key(text: &str) -> Result<u64, String> {
    let key = match text.strip_prefix('@') {
        Some(path) => read(path.as_ref(), |text| {
            number(text.trim_start_matches('\u{feff}').trim())
        }),
        None => number(text),
    };
    key.map_err(|error| format!("{error:#}"))
}

fn read<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    in_file(path, || parse(&String::from_utf8_lossy(&fs::read(path)?)))
}

fn partition_lines(text: &str) -> Result<Vec<String>> {
    let mut lines = vec!["begin".to_owned()];
    for partition in Partition::parse_all(text)? {
        lines.push(format!(
            "partition {:#x} {} {} {} {}",
            partition.key,
            u8::from(partition.ipoib),
            partition.mtu,
            partition.rate,
            partition.service_level
        ));
        lines.extend(partition.members.into_iter().map(|(ports, membership)| {
            let membership = match membership {
                Membership::Limited => "limited",
                Membership::Full => "full",
                Membership::Both => "both",
            };
            let ports = match ports {
                Ports::Guid(guid) => &format!("{guid:#x}"),
                Ports::All => "all",
                Ports::Hosts => "hosts",
                Ports::Switches => "switches",
                Ports::Manager => "self",
            };
            format!("member {ports} {membership}")
        }));
    }
    lines.push("commit".to_owned());
    Ok(lines)
}

fn lid_lines(text: &str) -> Result<Vec<String>> {
    let mut owners = LidOwners::default();
    owners.parse_guid2lid(text)?;
    let line = |(guid, (first, _))| format!("{guid:#x} {first}");
    Ok(owners.spans().into_iter().map(line).collect())
}

impl Adjustable {
    pub fn is_empty(&self) -> bool {
        self.priority.is_none() && self.partitions.is_none()
    }

    pub fn apply(&self, manager: &Manager) -> Result<()> {
        if let Some(path) = &self.partitions {
            manager.set_lines("partitions", &read(path, partition_lines)?)?;
        }
        self.priority
            .map_or(Ok(()), |priority| manager.set("priority", priority))
    }
}

impl Settings {
    pub fn apply(&self, manager: &Manager) -> Result<()> {
        for (attribute, value) in [
            ("lmc", self.lmc.map(u64::from)),
            ("m_key", self.m_key),
            ("m_key_protection", self.m_key_protection.map(u64::from)),
            ("m_key_lease", self.m_key_lease.map(u64::from)),
            ("sm_key", self.sm_key),
            ("subnet_prefix", self.subnet_prefix),
            ("sweep_interval", self.sweep_interval.map(u64::from)),
            ("window", self.window.map(u64::from)),
            ("timeout_ms", self.timeout_ms.map(u64::from)),
            ("retries", self.retries.map(u64::from)),
            ("max_nodes", self.max_nodes.map(u64::from)),
        ] {
            value.map_or(Ok(()), |value| manager.set(attribute, value))?;
        }
        if let Some(path) = &self.guid2lid {
            manager.set_lines("lids", &read(path, lid_lines)?)?;
        }
        self.adjustable.apply(manager)
    }
}
