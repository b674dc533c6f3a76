// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands of `simctl`. Each request and each reply is one line of JSON.

use crate::agent::{PortState, TableKind};
use crate::fabric::{End, Fabric};
use crate::world::World;
use anyhow::{ensure, Context, Result};
use clap::{Args, Subcommand};
use serde::{Deserialize, Serialize};
use serde_json::{json, Value};
use std::time::Duration;

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub id: u64,
    pub command: Command,
}

#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub id: u64,
    pub outcome: Result<Value, String>,
}

/// A cable, by either of its ends.
#[derive(Args, Serialize, Deserialize)]
pub struct Link {
    /// hcaN, a node GUID in hexadecimal, or a node's name or description.
    pub node: String,
    pub port: u8,
}

#[derive(Subcommand, Serialize, Deserialize)]
pub enum Command {
    /// Print an adapter's counters.
    Stats { adapter: usize },
    /// Inject one of a model's own faults.
    Fault {
        adapter: usize,
        name: String,
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Print the count and times of the SMPs that all adapters have sent since the last reset.
    Smps {
        /// Then start counting afresh.
        #[arg(long)]
        reset: bool,
    },
    /// Print how many cabled ports are in each state.
    Ports,
    /// Print the ports by which a packet leaves each node between two adapters.
    Path { from: usize, to: usize },
    /// Follow the tables to every active host, from one host of each switch.
    Reach,
    /// Have the stand-in hosts ask the subnet manager for paths. Returns at once.
    AskPaths {
        count: u64,
        /// How many queries wait for an answer at a time.
        #[arg(long, default_value_t = 64)]
        window: u16,
    },
    /// Print how many of those queries were answered, and in what time.
    PathAnswers,
    /// Cut a cable.
    Cut(Link),
    /// End every fault of a cable.
    Restore(Link),
    /// Cut and restore a cable repeatedly. Returns at once.
    Flap {
        #[command(flatten)]
        link: Link,
        #[arg(long, default_value_t = 10)]
        count: u16,
        /// Milliseconds between one change and the next.
        #[arg(long, default_value_t = 200)]
        interval: u32,
    },
    /// Lose a share of the packets on a cable.
    Lossy {
        #[command(flatten)]
        link: Link,
        percent: f64,
    },
    /// Lose a share of the SMPs that leave or reach any adapter.
    LoseSmps { percent: f64 },
    /// Restart the random sequence that decides which packets are lost.
    Seed { seed: u64 },
    /// Lower the largest MTU and the number of data lanes of a port.
    Limit {
        #[command(flatten)]
        link: Link,
        #[arg(long, default_value_t = 4096)]
        mtu: u16,
        #[arg(long, default_value_t = 8)]
        vls: u16,
    },
    /// Restart switches or stand-in hosts. With no name, restart all and end every link's faults.
    PowerCycle { nodes: Vec<String> },
    /// Restart a switch or a stand-in host with the GUIDs of another node.
    DuplicateGuid { node: String, original: String },
    /// Restart a switch or a stand-in host with a node GUID, in hexadecimal.
    SetGuid { node: String, guid: String },
    /// Replace the tables of some switches, or of all, with empty random ones.
    RandomTables { switches: Vec<String> },
}

pub(crate) fn chance(percent: f64) -> Result<f64> {
    ensure!(
        (0.0..=100.0).contains(&percent),
        "{percent} is not a percentage from 0 to 100"
    );
    Ok(percent / 100.0)
}

/// The code in PortInfo for one of `values`, which count from 1.
fn code(what: &str, value: u16, values: &[u16]) -> Result<u8> {
    let found = (1..).zip(values).find(|(_, &known)| known == value);
    let (code, _) = found.with_context(|| format!("{what} must be one of {values:?}"))?;
    Ok(code)
}

impl Link {
    fn end(&self, fabric: &Fabric) -> Result<End> {
        Ok(End {
            node: fabric.find(&self.node)?,
            port: self.port,
        })
    }
}

impl Command {
    pub fn run(self, world: &mut World) -> Result<Value> {
        let fabric = &mut world.fabric;
        match self {
            Self::Stats { adapter } => return stats(world, adapter),
            Self::Smps { reset } => return Ok(smps(fabric, reset)),
            Self::Ports => return Ok(ports(fabric)),
            Self::Path { from, to } => return path(fabric, from, to),
            Self::Reach => return Ok(reach(fabric)),
            Self::AskPaths { count, window } => fabric.ask_paths(count, window)?,
            Self::PathAnswers => return Ok(json!(fabric.path_answers())),
            Self::Fault {
                adapter,
                name,
                arguments,
            } => {
                check_adapter(world, adapter)?;
                let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
                world.call(adapter, |device, cx| device.fault(cx, &name, &arguments))?;
            }
            Self::Cut(link) => fabric.cut(link.end(fabric)?)?,
            Self::Restore(link) => fabric.restore(link.end(fabric)?)?,
            Self::Flap {
                link,
                count,
                interval,
            } => {
                fabric.flap(
                    link.end(fabric)?,
                    count,
                    Duration::from_millis(interval.into()),
                )?;
            }
            Self::Lossy { link, percent } => {
                fabric.set_loss(link.end(fabric)?, chance(percent)?)?
            }
            Self::LoseSmps { percent } => fabric.set_smp_loss(chance(percent)?),
            Self::Seed { seed } => fabric.seed(seed),
            Self::Limit { link, mtu, vls } => fabric.limit(
                link.end(fabric)?,
                code("the MTU", mtu, &[256, 512, 1024, 2048, 4096])?,
                code("the number of lanes", vls, &[1, 2, 4, 8])?,
            )?,
            Self::PowerCycle { nodes } if nodes.is_empty() => fabric.power_cycle_all()?,
            Self::PowerCycle { nodes } => nodes
                .iter()
                .try_for_each(|name| fabric.power_cycle(fabric.find(name)?))?,
            Self::SetGuid { node, guid } => {
                let guid = u64::from_str_radix(guid.trim_start_matches("0x"), 16)
                    .with_context(|| format!("{guid:?} is not a GUID"))?;
                fabric.replace_guids(fabric.find(&node)?, guid)?;
            }
            Self::DuplicateGuid { node, original } => {
                fabric.duplicate_guids(fabric.find(&node)?, fabric.find(&original)?)?;
            }
            Self::RandomTables { switches } => random_tables(fabric, &switches)?,
        }
        Ok(Value::Null)
    }
}

fn check_adapter(world: &World, number: usize) -> Result<()> {
    let count = world.adapters.len();
    ensure!(
        number < count,
        "there is no adapter {number}: there are {count}, numbered from 0"
    );
    Ok(())
}

fn stats(world: &World, number: usize) -> Result<Value> {
    check_adapter(world, number)?;
    let adapter = &world.adapters[number];
    let usage = adapter.usage();
    Ok(json!({
        "commands": usage.commands,
        "mmio_reads": adapter.mmio_reads,
        "mmio_writes": adapter.mmio_writes,
        "interrupts": adapter.pci.interrupts.total(),
        "icm_bytes": usage.icm_bytes,
        "firmware_bytes": usage.firmware_bytes,
        "live_objects": usage.live_objects,
        "violations": adapter.violations.count(),
        "blueflame": adapter.tally.blueflame,
        "lso": adapter.tally.lso,
        "migrations": adapter.tally.migrations,
        "running": u8::from(usage.running),
        "bus_master": u8::from(adapter.pci.config.bus_master()),
        "dma": adapter.dma.accesses.get(),
        "dma_after_shutdown": adapter.dma.unwanted.get(),
        "resets": adapter.tally.resets,
        "suspends": adapter.tally.suspends,
        "armed": u8::from(usage.armed),
        "corrupted": adapter.tally.corrupted,
        "flood_left": usage.flood_left,
        "excused": adapter.violations.excused(),
        "smps_sent": world.fabric.census.totals[number],
    }))
}

fn smps(fabric: &mut Fabric, reset: bool) -> Value {
    let period = &fabric.census.period;
    let milliseconds = |time: Duration| (time - period.began).as_micros() as f64 / 1000.0;
    let sets = period
        .sets_by_attribute
        .iter()
        .map(|(&name, &(count, last))| {
            (
                name,
                json!({ "count": count, "last_ms": milliseconds(last) }),
            )
        });
    let report = json!({
        "sent": period.sent,
        "sets": period.sets,
        "lost": period.lost,
        "first_ms": period.first.map(milliseconds),
        "last_ms": period.last.map(milliseconds),
        "last_set_ms": period.last_set.map(milliseconds),
        "now_ms": milliseconds(fabric.now),
        "link_change_ms": period.last_link_change.map(milliseconds),
        "activation_ms": period.last_activation.map(milliseconds),
        "attributes": period.by_attribute,
        "set_attributes": Value::from_iter(sets),
        "lid_changes": period.lid_changes,
        "multicast_loops": period.multicast_loops,
    });
    if reset {
        fabric.census.begin_period(fabric.now);
    }
    report
}

fn ports(fabric: &Fabric) -> Value {
    let count = |state| {
        fabric
            .cabled_ends()
            .filter(|end| fabric.agent(end.node).port(end.port).state() == state)
            .count()
    };
    json!({
        "down": count(PortState::Down),
        "init": count(PortState::Init),
        "armed": count(PortState::Armed),
        "active": count(PortState::Active),
    })
}

fn reach(fabric: &mut Fabric) -> Value {
    let (routes, lost, first) = fabric.reach();
    json!({ "routes": routes, "lost": lost, "first_lost": first.map(|cause| cause.to_string()) })
}

fn path(fabric: &mut Fabric, from: usize, to: usize) -> Result<Value> {
    let first_port = |adapter| {
        let node = fabric
            .adapter_node(adapter)
            .with_context(|| format!("there is no InfiniBand adapter {adapter}"))?;
        fabric
            .cabled_ends()
            .find(|end| end.node == node)
            .context("the adapter has no cable")
    };
    let hops = fabric.trace(first_port(from)?, first_port(to)?)?;
    let describe = |end: &End| {
        let guid = format!("{:#018x}", fabric.agent(end.node).node_guid);
        json!({ "node": fabric.name(end.node), "guid": guid, "port": end.port })
    };
    Ok(hops.iter().map(describe).collect())
}

fn random_tables(fabric: &mut Fabric, names: &[String]) -> Result<()> {
    let mut switches = Vec::new();
    for name in names {
        let node = fabric.find(name)?;
        ensure!(fabric.agent(node).is_switch(), "{name:?} is not a switch");
        switches.push(node);
    }
    if names.is_empty() {
        switches.extend(
            fabric
                .nodes()
                .filter(|&node| fabric.agent(node).is_switch()),
        );
    }
    switches
        .into_iter()
        .for_each(|node| fabric.agent_mut(node).replace_tables(TableKind::Random));
    Ok(())
}
