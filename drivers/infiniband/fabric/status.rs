// SPDX-License-Identifier: GPL-2.0

//! What the manager shows of itself.

use core::fmt::{self, Write};

use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

use crate::{failure::Failure, inbox::Counters, lids::LidMap, sa::Administrator, subnet::Subnet};

/// How much of the subnet is in use, and how many ports are left out.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Census {
    pub(crate) switches: u64,
    pub(crate) hosts: u64,
    pub(crate) links: u64,
    pub(crate) duplicates: u64,
    pub(crate) damped: u64,
    pub(crate) unresponsive: u64,
}

impl fmt::Display for Census {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (switches, hosts, links) = (self.switches, self.hosts, self.links);
        write!(f, "{switches} switches, {hosts} hosts, {links} links")
    }
}

/// What one sweep changed, or in a dry run would change, and what it cost.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub(crate) micros: u64,
    pub(crate) smps: u64,
    pub(crate) route_micros: u64,
    pub(crate) lids: u64,
    pub(crate) ports: u64,
    pub(crate) blocks: u64,
    pub(crate) entries: u64,
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (lids, ports, blocks) = (self.lids, self.ports, self.blocks);
        write!(f, "{lids} LIDs, {ports} ports, {blocks} table blocks")?;
        write!(
            f,
            " ({} SMPs, {} ms)",
            self.smps,
            self.micros.div_ceil(1000)
        )
    }
}

/// The contents of the `status` file.
#[derive(Clone, Copy, Default)]
pub(crate) struct Status {
    /// `None` while no thread runs.
    pub(crate) state: Option<&'static str>,
    pub(crate) busy: bool,
    pub(crate) subnet_up: bool,
    pub(crate) error: Option<Failure>,
    pub(crate) guid: u64,
    pub(crate) lid: u16,
    pub(crate) master_guid: u64,
    pub(crate) census: Census,
    pub(crate) sweeps: u64,
    pub(crate) light_sweeps: u64,
    pub(crate) repairs: u64,
    pub(crate) first: Tally,
    pub(crate) last: Tally,
}

impl Status {
    pub(crate) fn write(&self, out: &mut dyn Write, counters: Counters) -> fmt::Result {
        writeln!(out, "state {}", self.state.unwrap_or("off"))?;
        match self.error {
            Some(error) => writeln!(out, "error {error}")?,
            None => writeln!(out, "error none")?,
        }
        writeln!(out, "guid {:#018x}", self.guid)?;
        writeln!(out, "master_guid {:#018x}", self.master_guid)?;
        let numbers = [
            ("busy", self.busy.into()),
            ("subnet_up", self.subnet_up.into()),
            ("lid", self.lid.into()),
            ("switches", self.census.switches),
            ("hosts", self.census.hosts),
            ("links", self.census.links),
            ("duplicates", self.census.duplicates),
            ("damped", self.census.damped),
            ("unresponsive", self.census.unresponsive),
            ("sweeps", self.sweeps),
            ("light_sweeps", self.light_sweeps),
            ("repairs", self.repairs),
            ("smps", counters.smps),
            ("smp_failures", counters.smp_failures),
            ("traps", counters.traps),
            ("sm_info_requests", counters.sm_info_requests),
            ("dropped_mads", counters.dropped_mads),
            ("first_sweep_us", self.first.micros),
            ("first_sweep_smps", self.first.smps),
            ("last_us", self.last.micros),
            ("last_smps", self.last.smps),
            ("last_route_us", self.last.route_micros),
            ("last_lids", self.last.lids),
            ("last_ports", self.last.ports),
            ("last_blocks", self.last.blocks),
            ("last_entries", self.last.entries),
        ];
        write_numbers(out, numbers)
    }
}

pub(crate) fn write_numbers(
    out: &mut dyn Write,
    numbers: impl IntoIterator<Item = (&'static str, u64)>,
) -> fmt::Result {
    let mut numbers = numbers.into_iter();
    numbers.try_for_each(|(name, value)| writeln!(out, "{name} {value}"))
}

/// The subnet as a sweep left it.
#[derive(Clone)]
pub(crate) struct Published {
    pub(crate) subnet: Arc<Subnet>,
    pub(crate) lids: Arc<LidMap>,
    pub(crate) generation: u32,
}

/// What the manager's thread writes and the control files read.
#[derive(Default)]
pub(crate) struct Shown {
    pub(crate) status: Status,
    pub(crate) published: Option<Published>,
    pub(crate) administrator: Option<Arc<Administrator>>,
}

pub(crate) type Board = Mutex<Shown>;

pub(crate) fn new_board() -> Result<Arc<Board>> {
    Arc::pin_init(new_mutex!(Shown::default()), GFP_KERNEL)
}
