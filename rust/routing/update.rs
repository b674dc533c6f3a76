// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The order in which to write new tables into a live fabric.

use crate::{
    graph::Graph, memory::Array, router::Plan, tables::differences, Memory, NodeId, Progress,
    Result, Stage, Tables, BLOCK_LIDS, NO_PORT,
};

/// New contents for one block of one switch's linear table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockWrite {
    /// The switch.
    pub switch: NodeId,
    /// The block, whose first LID is 64 times this.
    pub block: u16,
    /// The port for each LID, or [`NO_PORT`].
    pub ports: [u8; BLOCK_LIDS],
}

/// The writes that turn old tables into new ones, in two rounds.
///
/// The writes of a round may happen in any order, or all at once, but the first round must be
/// complete before the second starts. Then the tables never have a forwarding or credit loop.
///
/// The first round clears each old entry that takes part in a turn that the new plan forbids, so
/// it only removes routes from the old tables. After it, every turn that any mixture of old and
/// new entries can make is one that the plan allows. It also fills the switches that are new.
/// Make the ports of new links active only after it.
///
/// A switch that has no cable gets no writes, and counts as new when it returns.
pub struct Update<M: Memory> {
    rounds: [Array<M, BlockWrite>; 2],
    changed: usize,
}

impl<M: Memory> Update<M> {
    /// Compares `old` and `new`, both for the switches of `graph`, of which `fresh` marks those
    /// whose contents are unknown.
    pub(crate) fn new(
        (graph, plan): (&Graph<M>, &Plan<M>),
        [old, new]: [&Tables<M>; 2],
        fresh: &[bool],
        progress: &mut dyn Progress,
    ) -> Result<Self> {
        let mut update = Self {
            rounds: [Array::new(), Array::new()],
            changed: 0,
        };
        // For each switch, one bit for each entry of the block.
        let mut changed = Array::<M, u64>::filled(graph.len(), 0)?;
        let mut cleared = Array::<M, u64>::filled(graph.len(), 0)?;
        let blocks = old.block_count().max(new.block_count());
        for block in 0..blocks {
            progress.step(Stage::Repairing, block, blocks)?;
            for bit in 0..BLOCK_LIDS {
                let columns = [old, new].map(|tables| tables.column(block * BLOCK_LIDS + bit));
                for switch in differences(columns) {
                    changed[switch] |= 1 << bit;
                    cleared[switch] |= u64::from(conflicts(graph, plan, columns, switch)) << bit;
                }
            }
            for (place, &switch) in graph.nodes.iter().enumerate() {
                let [changed, cleared] = [&mut changed[place], &mut cleared[place]];
                let [changed, cleared] = [changed, cleared].map(core::mem::take);
                if graph.is_lone(place) {
                    continue;
                }
                update.changed += changed.count_ones() as usize;
                let write = |tables: &Tables<M>| BlockWrite {
                    switch,
                    block: block as u16,
                    ports: tables.block(switch, block),
                };
                if fresh[place] && block < new.block_count() {
                    update.rounds[0].push(write(new))?;
                } else if changed != 0 {
                    update.add(cleared, || write(old), write(new))?;
                }
            }
        }
        Ok(update)
    }

    fn add(&mut self, cleared: u64, old: impl Fn() -> BlockWrite, new: BlockWrite) -> Result {
        if cleared != 0 {
            let mut interim = old();
            for bit in (0..BLOCK_LIDS).filter(|bit| (cleared >> bit) & 1 != 0) {
                interim.ports[bit] = NO_PORT;
            }
            self.rounds[0].push(interim)?;
            if interim == new {
                return Ok(());
            }
        }
        self.rounds[1].push(new)
    }

    /// The two rounds. Either may be empty.
    pub fn rounds(&self) -> [&[BlockWrite]; 2] {
        [&self.rounds[0], &self.rounds[1]]
    }

    /// The number of entries that differ between the old tables and the new.
    pub fn changed_entries(&self) -> usize {
        self.changed
    }
}

/// Whether the old entry of `switch` can take part in a turn that `plan` forbids.
fn conflicts<M: Memory>(
    graph: &Graph<M>,
    plan: &Plan<M>,
    [old, new]: [&[u8]; 2],
    switch: usize,
) -> bool {
    let Some(exit) = graph.channel(switch, old[switch]) else {
        return false;
    };
    let next = graph.channels[exit].to();
    let mut onward = [old, new]
        .into_iter()
        .filter_map(|c| graph.channel(next, c[next]));
    onward.any(|onward| !plan.allows(exit, onward))
        || graph.links(switch).any(|(_, link)| {
            let used = graph.channels[link.back()].port == new[link.to()];
            used && !plan.allows(link.back(), exit)
        })
}
