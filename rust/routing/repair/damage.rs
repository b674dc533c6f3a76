// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finds where the old tables can be wrong, and puts them right.

use super::matching::Matching;
use crate::{
    graph::{Graph, Target},
    memory::Array,
    router::{Loads, Mender, Paths, Plan},
    Memory, Progress, Result, Stage, Tables, BLOCK_LIDS, NO_PORT,
};

impl<M: Memory> Matching<'_, M> {
    /// The old tables, with the fewest changes that `graph` and `plan` call for.
    #[inline(never)]
    pub(super) fn mended(
        &self,
        graph: &Graph<M>,
        plan: &Plan<M>,
        progress: &mut dyn Progress,
    ) -> Result<Tables<M>> {
        let mut tables = self.tables().try_clone()?;
        let mut suspects = self.changed_parts(graph, plan)?;
        let moved = self.moved_lids(graph, &suspects, &mut tables)?;
        self.add_suspects(graph, plan, &mut suspects, progress)?;
        let mut mender = Mender::new(graph, (0..graph.len()).filter(|&switch| suspects[switch]))?;
        let loads = (0..graph.channels.len()).map(|channel| {
            let link = self
                .channel(channel)
                .map(|was| self.old.graph.channels[was]);
            link.map_or(0, |link| self.old.report().load_at(link.from(), link.port))
        });
        let mut paths = Paths::new(graph, plan, Loads::new(plan.shape, loads)?)?;
        mender.mend_all(&mut paths, &mut tables, |t| moved[t.lid()], progress)?;
        Ok(tables)
    }

    /// Marks enough switches that any two others are joined now if, and only if, they were before.
    fn changed_parts(&self, graph: &Graph<M>, plan: &Plan<M>) -> Result<Array<M, bool>> {
        // A part is named by its root. The largest counts as the same even if its root has gone.
        let names = |switch: usize| {
            let before = self
                .switch(switch)
                .map(|was| self.old.plan.forest.roots[was].into());
            (before, usize::from(plan.forest.roots[switch]))
        };
        let mut sizes = Array::<M, usize>::filled(graph.len(), 0)?;
        (0..graph.len()).for_each(|switch| sizes[names(switch).1] += 1);
        let main = (0..graph.len())
            .max_by_key(|&root| sizes[root])
            .map_or((None, 0), names);
        Array::collect((0..graph.len()).map(names).map(|(before, now)| {
            let own_root = before == self.switch(now) && before != main.0 && now != main.1;
            before.is_none() || !((before, now) == main || own_root)
        }))
    }

    /// Marks the LIDs that are in a new place or a new part, and clears those that have gone.
    fn moved_lids(
        &self,
        graph: &Graph<M>,
        changed_parts: &[bool],
        tables: &mut Tables<M>,
    ) -> Result<Array<M, bool>> {
        let top = graph.targets.iter().map(|target| target.lid() + 1).max();
        let lids = top.unwrap_or(0).max(tables.block_count() * BLOCK_LIDS);
        let mut gone = Array::<M, Option<Target>>::filled(lids, None)?;
        for &target in self.old.graph.targets.iter() {
            gone[target.lid()] = Some(target);
        }
        let mut moved = Array::filled(lids, false)?;
        for target in graph.targets.iter() {
            let was = gone[target.lid()]
                .take()
                .map(|was| (Some(was.home()), was.port));
            moved[target.lid()] = was != Some((self.switch(target.home()), target.port))
                || changed_parts[target.home()];
        }
        for target in gone.iter().flatten() {
            tables.column_mut(target.lid())?.fill(NO_PORT);
        }
        Ok(moved)
    }

    /// Marks the switches whose old entries may lead nowhere, or into a forbidden turn.
    fn add_suspects(
        &self,
        graph: &Graph<M>,
        plan: &Plan<M>,
        suspects: &mut [bool],
        progress: &mut dyn Progress,
    ) -> Result {
        let old_rank = |channel| self.channel(channel).map(|was| self.old.plan.ranks[was]);
        let old_ranks = Array::<M, _>::collect((0..graph.channels.len()).map(old_rank))?;
        for switch in 0..graph.len() {
            progress.step(Stage::Planning, switch, graph.len())?;
            let kept = old_ranks[graph.exits(switch)].iter().flatten().count();
            let had = self
                .switch(switch)
                .map(|was| self.old.graph.exits(was).len());
            suspects[switch] |= had != Some(kept);

            let entries = graph.links(switch).map(|(_, link)| link.back());
            let same = |channel: usize| old_ranks[channel] == Some(plan.ranks[channel]);
            if graph.exits(switch).chain(entries.clone()).all(same) {
                continue;
            }
            for entry in entries {
                let was_allowed = |exit: usize| {
                    let ranks = old_ranks[entry].zip(old_ranks[exit]);
                    ranks.is_none_or(|(entry, exit)| entry < exit)
                };
                let mut exits = graph.exits(switch);
                suspects[graph.channels[entry].from()] |=
                    exits.any(|exit| !plan.allows(entry, exit) && was_allowed(exit));
            }
        }
        Ok(())
    }
}
