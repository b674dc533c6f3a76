// SPDX-License-Identifier: GPL-2.0

//! Writes random forwarding tables.

use kernel::prelude::*;
use routing::{
    sort_by_key, BlockWrite, ForwardingTable, PortId, RandomEntry, TableKind, BLOCK_LIDS, NO_PORT,
};

use super::{exchange::Target::Agent, Sweeper};
use crate::{
    attributes::{Attribute, Data},
    failure::Outcome,
    memory::{collect, copy, Routing},
};

const VALID: u32 = 1 << 15;
/// Stands for an entry that is not known. Its reserved bits are set, so it equals no real one.
const UNKNOWN: u32 = u32::MAX;

fn encode(entry: &RandomEntry) -> u32 {
    let (lid, lmc) = (
        u32::from(entry.lids.base().get()),
        u32::from(entry.lids.lmc()),
    );
    lid << 16 | VALID | lmc << 12 | u32::from(entry.port)
}

/// Places `wanted`, which is sorted, in a table that now holds `old`. A LID keeps its slot, so
/// that only changed blocks are written and no other route is disturbed on the way.
fn place(old: &[u32], wanted: &[u32]) -> Result<KVVec<u32>> {
    let mut homeless = copy(wanted)?;
    let mut table = collect(old.iter().map(|&entry| {
        let found = wanted.binary_search_by_key(&(entry >> 16), |entry| entry >> 16);
        found
            .ok()
            .and_then(|place| homeless.get_mut(place))
            .map_or(0, core::mem::take)
    }))?;
    table.resize(old.len().max(wanted.len()), 0, GFP_KERNEL)?;
    let free = table.iter_mut().filter(|entry| **entry == 0);
    for (slot, entry) in free.zip(homeless.into_iter().filter(|&entry| entry != 0)) {
        *slot = entry;
    }
    Ok(table)
}

fn block(table: &[u32], number: usize) -> Data {
    let mut entries = table.iter().skip(number * RandomEntry::PER_BLOCK);
    core::array::from_fn(|_| entries.next().map_or(0, |entry| entry.to_be()))
}

fn differences(old: &[u32], new: &[u32]) -> Result<KVVec<usize>> {
    let blocks = 0..new.len().div_ceil(RandomEntry::PER_BLOCK);
    collect(blocks.filter(|&number| block(old, number) != block(new, number)))
}

/// Whether `write` takes away the route of a LID that `entry` matches.
fn is_withdrawn(entry: u32, write: &BlockWrite) -> bool {
    let (base, lmc) = (entry >> 16, entry >> 12 & 7);
    let first = u32::from(write.block) * BLOCK_LIDS as u32;
    let mut lids = (base..base + (1 << lmc)).filter_map(|lid| lid.checked_sub(first));
    entry != UNKNOWN && lids.any(|place| write.ports.get(place as usize) == Some(&NO_PORT))
}

/// The table that one switch is to hold.
pub(super) struct RandomPlan {
    switch: PortId,
    entries: KVVec<u32>,
    default_port: u8,
    /// It has no routes yet that are known.
    is_blank: bool,
    /// The blocks that differ from what it holds.
    blocks: KVVec<usize>,
}

impl Sweeper<'_> {
    /// Works out the table of each switch that has a random one.
    pub(super) fn plan_random(&self, routing: &Routing) -> Outcome<KVVec<RandomPlan>> {
        let mut plans = KVVec::new();
        for switch in self.switches_with(TableKind::Random) {
            self.pause()?;
            let ForwardingTable::Random(table) =
                routing.tables().table(&self.subnet.fabric, switch.node)?
            else {
                continue;
            };
            let unknown;
            let old = match self
                .node_notes(switch.node)
                .and_then(|notes| notes.random.as_ref())
            {
                Some(old) => old,
                None => {
                    unknown = KVVec::from_elem(UNKNOWN, table.capacity().into(), GFP_KERNEL)?;
                    &unknown
                }
            };
            let entries = place(old, &collect(table.entries().iter().map(encode))?)?;
            let plan = RandomPlan {
                switch,
                default_port: table.default_port().unwrap_or(NO_PORT),
                is_blank: old.iter().all(|&entry| entry == UNKNOWN),
                blocks: differences(old, &entries)?,
                entries,
            };
            plans.push(plan, GFP_KERNEL)?;
        }
        Ok(plans)
    }

    pub(super) fn count_random(&mut self, plans: &[RandomPlan]) {
        self.tally.blocks += plans
            .iter()
            .map(|plan| plan.blocks.len() as u64)
            .sum::<u64>();
    }

    /// Empties the entries that the first round of an update takes away.
    pub(super) fn withdraw_random(&mut self, writes: &[BlockWrite]) -> Outcome<bool> {
        let mut plans = KVVec::new();
        for switch in self.switches_with(TableKind::Random) {
            self.pause()?;
            let old = self
                .node_notes(switch.node)
                .and_then(|notes| notes.random.as_ref());
            let info = self.subnet.node(switch.node).and_then(|node| node.switch);
            let Some((old, info)) = old.zip(info) else {
                continue;
            };
            let mut entries = copy(old)?;
            for write in writes.iter().filter(|write| write.switch == switch.node) {
                let withdrawn = entries
                    .iter_mut()
                    .filter(|entry| is_withdrawn(**entry, write));
                withdrawn.for_each(|entry| *entry = 0);
            }
            // A block is written whole, so what is not known of it is emptied too.
            entries
                .iter_mut()
                .filter(|entry| **entry == UNKNOWN)
                .for_each(|entry| *entry = 0);
            let plan = RandomPlan {
                switch,
                default_port: info.default_port(),
                is_blank: false,
                blocks: differences(old, &entries)?,
                entries,
            };
            plans.push(plan, GFP_KERNEL)?;
        }
        self.write_random(&plans, false)
    }

    /// Carries out the plans for the switches that are `blank`, or else for the others.
    pub(super) fn write_random(&mut self, plans: &[RandomPlan], blank: bool) -> Outcome<bool> {
        let plans = collect(plans.iter().filter(|plan| plan.is_blank == blank))?;
        let jobs = plans.iter().flat_map(|plan| {
            plan.blocks
                .iter()
                .map(move |&number| (plan.switch, (plan, number)))
        });
        let mut jobs = collect(jobs)?;
        sort_by_key(&mut jobs, |&(switch, (_, number))| (number, switch));
        // Until a block is confirmed, it may hold anything.
        for plan in plans.iter() {
            let mut held = copy(&plan.entries)?;
            for &number in plan.blocks.iter() {
                slots(&mut held, number).fill(UNKNOWN);
            }
            self.note_node(plan.switch.node, |notes| notes.random = Some(held));
        }
        let is_written = self.exchange(
            (Agent, Attribute::RandomTable),
            &jobs,
            |_, (_, (plan, number))| Some((number as u32, Some(block(&plan.entries, number)))),
            |this, (switch, (plan, number)), answer| {
                this.tally.blocks += u64::from(answer.is_ok());
                this.note_node(switch.node, |notes| {
                    if let Some(held) = notes.random.as_mut().filter(|_| answer.is_ok()) {
                        let written = block(&plan.entries, number).map(u32::from_be);
                        slots(held, number)
                            .iter_mut()
                            .zip(written)
                            .for_each(|(slot, entry)| *slot = entry);
                    }
                });
                Ok(())
            },
        )?;
        let switches = collect(plans.iter().map(|plan| plan.switch))?;
        let has_defaults = self.write_switch_info(&switches, |_, switch, info| {
            let plan = switches
                .binary_search(&switch)
                .ok()
                .and_then(|place| plans.get(place));
            plan.map_or(info, |plan| info.with_default_port(plan.default_port))
        })?;
        Ok(is_written && has_defaults)
    }
}

fn slots(table: &mut [u32], number: usize) -> &mut [u32] {
    table
        .chunks_mut(RandomEntry::PER_BLOCK)
        .nth(number)
        .unwrap_or_default()
}

#[kunit_tests(fabric_random)]
mod tests {
    use super::*;

    fn entry(lid: u32, port: u32) -> u32 {
        lid << 16 | VALID | port
    }

    #[test]
    fn a_lid_keeps_its_slot_and_gaps_are_filled() -> Result {
        let old = [entry(5, 1), entry(6, 1), entry(7, 1)];
        let new = place(&old, &[entry(1, 2), entry(2, 2), entry(5, 1), entry(7, 3)])?;
        assert!(new.as_slice() == [entry(5, 1), entry(1, 2), entry(7, 3), entry(2, 2)]);
        Ok(())
    }

    #[test]
    fn unknown_slots_are_cleared() -> Result {
        assert!(place(&[UNKNOWN; 3], &[entry(1, 2)])?.as_slice() == [entry(1, 2), 0, 0]);
        Ok(())
    }
}
