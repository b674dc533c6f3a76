// SPDX-License-Identifier: GPL-2.0

//! Writes linear forwarding tables.

use kernel::prelude::*;
use rdma::platform::{Layout, Words};
use routing::{BlockWrite, Lid, PortId, TableKind, BLOCK_LIDS, NO_PORT};

use super::{exchange::Target::Agent, Sweeper};
use crate::{
    attributes::{Attribute, Data},
    failure::Outcome,
    memory::{collect, Routing},
};

const MAX_BLOCKS: usize = (Lid::MAX.index() + 1) / BLOCK_LIDS;

/// The blocks of one switch's table that are known to hold the current routes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Blocks([u64; MAX_BLOCKS / 64]);

impl Blocks {
    fn contains(&self, block: u16) -> bool {
        let word = self.0.get(usize::from(block / 64));
        word.is_some_and(|word| word >> (block % 64) & 1 != 0)
    }

    fn set(&mut self, block: u16, is_current: bool) {
        if let Some(word) = self.0.get_mut(usize::from(block / 64)) {
            *word = *word & !(1 << (block % 64)) | u64::from(is_current) << (block % 64);
        }
    }

    /// Whether it has each of the first `count` blocks.
    fn covers(&self, count: u16) -> bool {
        let (whole, rest) = (usize::from(count / 64), u32::from(count % 64));
        let mut words = self.0.iter();
        words.by_ref().take(whole).all(|&word| word == u64::MAX)
            && words.next().is_none_or(|word| word.trailing_ones() >= rest)
    }
}

fn data(ports: [u8; BLOCK_LIDS]) -> Data {
    let mut data = Data::ZERO;
    ports.store(&mut data);
    data
}

impl Sweeper<'_> {
    /// Writes the first round of an update, which takes away the routes that could form a loop
    /// with those of `routing`.
    pub(super) fn withdraw_routes(
        &mut self,
        routing: &Routing,
        writes: &[BlockWrite],
    ) -> Outcome<bool> {
        let jobs = writes.iter().map(|write| (write.switch.port(0), write));
        let jobs = collect(jobs.filter(|&(switch, write)| self.has_block(switch, write.block)))?;
        let outcome = self.exchange(
            (Agent, Attribute::LinearTable),
            &jobs,
            |_, (_, write)| Some((write.block.into(), Some(data(write.ports)))),
            |this, (switch, write), answer| {
                this.tally.blocks += u64::from(answer.is_ok());
                let is_final =
                    write.ports == routing.tables().block(switch.node, write.block.into());
                this.note_node(switch.node, |notes| notes.linear.set(write.block, is_final));
                Ok(())
            },
        );
        // After a failure the old routing stays, and these blocks no longer match it.
        if outcome != Ok(true) {
            self.outdate(writes);
        }
        outcome
    }

    /// Whether `switch` is present, and has a linear table that reaches `block`.
    fn has_block(&self, switch: PortId, block: u16) -> bool {
        let info = self
            .subnet
            .node(switch.node)
            .filter(|node| node.present)
            .and_then(|node| node.switch.as_ref());
        info.is_some_and(|info| usize::from(block) * BLOCK_LIDS < info.linear_cap().into())
    }

    /// Marks the blocks that `writes` name as still to be written.
    pub(super) fn outdate(&mut self, writes: &[BlockWrite]) {
        for write in writes {
            self.note_node(write.switch, |notes| notes.linear.set(write.block, false));
        }
    }

    /// The switches with linear tables of which nothing is known.
    pub(super) fn blank_switches(&self) -> Result<KVVec<PortId>> {
        let linear = self.switches_with(TableKind::Linear);
        collect(linear.filter(|&switch| self.blocks(switch) == Blocks::default()))
    }

    /// The switches with linear tables that lack any block.
    pub(super) fn outdated_switches(&self) -> Result<KVVec<PortId>> {
        let (linear, count) = (self.switches_with(TableKind::Linear), self.block_count());
        collect(linear.filter(|&switch| !self.blocks(switch).covers(count)))
    }

    /// Writes each block that `switches` lack.
    #[inline(never)]
    pub(super) fn write_linear(&mut self, routing: &Routing, switches: &[PortId]) -> Outcome<bool> {
        if switches.is_empty() {
            return Ok(true);
        }
        let tables = routing.tables();
        let (mut reader, mut current) = (tables.block_reader(0), 0);
        self.exchange(
            (Agent, Attribute::LinearTable),
            &self.missing_blocks(switches)?,
            |_, (switch, block)| {
                if current != block {
                    (reader, current) = (tables.block_reader(block.into()), block);
                }
                Some((block.into(), Some(data(reader.get(switch.node)))))
            },
            |this, (switch, block), answer| {
                this.tally.blocks += u64::from(answer.is_ok());
                this.note_node(switch.node, |notes| notes.linear.set(block, answer.is_ok()));
                Ok(())
            },
        )
    }

    /// Reads the tables that the switches hold, and counts what differs from `routing`.
    pub(super) fn compare_linear(&mut self, routing: &Routing) -> Outcome<bool> {
        let top = |this: &Self, switch: PortId| {
            let info = this.subnet.node(switch.node).and_then(|node| node.switch);
            info.map_or(0, |info| usize::from(info.linear_top()))
        };
        let compare = |this: &mut Self, (switch, block): (PortId, u16), held: &[u8]| {
            let (first, top) = (usize::from(block) * BLOCK_LIDS, top(this, switch));
            let held = (first..).zip(held).map(|(lid, &port)| {
                if (1..=top).contains(&lid) {
                    port
                } else {
                    NO_PORT
                }
            });
            let wanted = routing.tables().block(switch.node, block.into());
            let differing = held
                .zip(wanted)
                .filter(|(held, wanted)| held != wanted)
                .count();
            this.tally.entries += differing as u64;
            this.tally.blocks += u64::from(differing > 0);
        };
        let mut jobs = self.missing_blocks(&self.outdated_switches()?)?;
        jobs.retain(|&mut (switch, block)| {
            let is_used = (usize::from(block) * BLOCK_LIDS).max(1) <= top(self, switch);
            if !is_used {
                compare(self, (switch, block), &[NO_PORT; BLOCK_LIDS]);
            }
            is_used
        });
        self.exchange(
            (Agent, Attribute::LinearTable),
            &jobs,
            |_, (_, block)| Some((block.into(), None)),
            |this, job, answer| {
                answer
                    .into_iter()
                    .for_each(|data| compare(this, job, data.bytes()));
                Ok(())
            },
        )
    }

    /// Block by block, so that all switches learn of a destination at about the same time.
    fn missing_blocks(&self, switches: &[PortId]) -> Result<KVVec<(PortId, u16)>> {
        let jobs = (0..self.block_count())
            .flat_map(|block| switches.iter().map(move |&switch| (switch, block)));
        collect(jobs.filter(|&(switch, block)| {
            self.node_notes(switch.node)
                .is_some_and(|notes| !notes.linear.contains(block))
                && self.has_block(switch, block)
        }))
    }

    pub(super) fn switches_with(&self, kind: TableKind) -> impl Iterator<Item = PortId> + '_ {
        self.switches().filter(move |switch| {
            let node = self.subnet.fabric.node(switch.node);
            node.and_then(|node| node.switch_info())
                .is_some_and(|info| info.table == kind)
        })
    }

    fn blocks(&self, switch: PortId) -> Blocks {
        self.node_notes(switch.node)
            .map(|notes| notes.linear)
            .unwrap_or_default()
    }

    fn block_count(&self) -> u16 {
        let top = self.subnet.fabric.top_lid();
        top.map_or(0, |top| top.get() / BLOCK_LIDS as u16 + 1)
    }
}

#[kunit_tests(fabric_unicast)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_tracked_across_words() {
        let mut blocks = Blocks::default();
        (0..70).for_each(|block| blocks.set(block, true));
        assert!(blocks.covers(64) && blocks.covers(70) && !blocks.covers(71));
        blocks.set(63, false);
        assert!(blocks.covers(63) && !blocks.covers(64) && !blocks.covers(70));
        assert!(blocks.contains(64) && !blocks.contains(63) && !blocks.contains(u16::MAX));
    }
}
