// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Passes over all LIDs that place their routes and even out the loads.

use super::{plan::Shape, Loads, Mender, Paths, HOP};
use crate::{
    graph::{Graph, Target},
    hops::least_load,
    memory::Array,
    random::scramble,
    sort_by_key, Memory, Progress, Result, Stage, Tables,
};

/// The LIDs of a port keep away from each other in aligned groups of this many.
const SIBLINGS: usize = 8;

/// Work, in units of [`Graph::work`], that takes a few milliseconds. A small fabric gets as many
/// passes as fit in it.
pub(super) const SMALL_WORK: usize = 1 << 22;

/// A fabric for which one pass is more work than this gets the fewest passes.
const LARGE_WORK: usize = 1 << 25;

/// The LIDs of hosts, in an order that loads all parts of the fabric at the same pace.
pub(crate) fn host_targets<M: Memory>(graph: &Graph<M>) -> Result<Array<M, Target>> {
    let hosts = graph.targets.iter().copied().filter(|t| t.is_host());
    let mut targets = Array::<M, _>::collect(hosts)?;
    // The LIDs of a port stay together.
    sort_by_key(&mut targets, |t| {
        (scramble(u64::from(t.lid >> t.lmc << t.lmc)), t.lid)
    });
    Ok(targets)
}

impl<M: Memory> Paths<'_, M> {
    /// Runs `work` with higher prices on the channels of the other LIDs of the same port.
    pub(crate) fn apart_from_siblings(
        &mut self,
        target: Target,
        tables: &mut Tables<M>,
        work: impl FnOnce(&mut Self, &mut [u8]) -> Result,
    ) -> Result {
        self.share(target, tables, 1);
        work(self, tables.column_mut(target.lid())?)?;
        self.share(target, tables, -1);
        Ok(())
    }

    fn share(&mut self, target: Target, tables: &Tables<M>, lids: i8) {
        for sibling in (1..SIBLINGS.min(1 << target.lmc)).map(|bits| target.lid() ^ bits) {
            for (switch, &port) in tables.column(sibling).iter().enumerate() {
                if let Some(channel) = self.graph.channel(switch, port) {
                    self.loads.share(channel, lids);
                }
            }
        }
    }

    /// Routes `target`, the `done`th so far, and counts its routes.
    pub(super) fn place(&mut self, target: Target, done: usize) -> Result {
        // The busiest channel's load grows with the LIDs placed, so prices are set again whenever
        // their number has grown by about a tenth.
        if done.leading_zeros() + done.trailing_zeros() + 4 >= usize::BITS {
            self.loads.reprice(2);
        }
        self.sweep(target, |_, _, price| price)?;
        self.count(1);
        Ok(())
    }

    /// Fills empty tables.
    pub(super) fn fill(&mut self, tables: &mut Tables<M>, progress: &mut dyn Progress) -> Result {
        let (graph, targets) = (self.graph, host_targets(self.graph)?);
        let loaded = self.plan.shape != Shape::Grid;
        for (done, &target) in graph.targets.iter().enumerate() {
            if !(loaded && target.is_host()) {
                progress.step(Stage::Routing, done, graph.targets.len())?;
                self.sweep(target, |_, _, _| HOP)?;
                self.count(1);
                self.write(target, tables.column_mut(target.lid())?);
            }
        }
        if !loaded {
            return self.polish(tables, progress);
        }
        for (done, &target) in targets.iter().enumerate() {
            progress.step(Stage::Routing, done, targets.len())?;
            self.apart_from_siblings(target, tables, |paths, column| {
                paths.place(target, done)?;
                paths.write(target, column);
                Ok(())
            })?;
        }
        // The first LIDs were placed in an empty fabric, so each is placed again among all others.
        let passes = 2 * usize::from(targets.len() * graph.work() < LARGE_WORK);
        for _ in 0..passes {
            self.loads.reprice(3);
            self.pass(&targets, tables, progress, |paths, target| {
                paths.count(-1);
                paths.sweep(target, |_, _, price| price)?;
                paths.count(1);
                Ok(true)
            })?;
        }
        self.polish(tables, progress)
    }

    /// Makes tables that are only a guess sound, and balances them.
    pub(super) fn correct(
        &mut self,
        tables: &mut Tables<M>,
        progress: &mut dyn Progress,
    ) -> Result {
        let mut mender = Mender::new(self.graph, 0..self.graph.len())?;
        mender.mend_all(self, tables, |_| false, progress)?;
        self.recount(tables, progress)?;
        self.polish(tables, progress)
    }

    /// Replaces an estimate of the loads with those of `tables`.
    pub(crate) fn recount(&mut self, tables: &Tables<M>, progress: &mut dyn Progress) -> Result {
        let targets = &self.graph.targets;
        self.loads = Loads::new(self.plan.shape, self.graph.channels.iter().map(|_| 0))?;
        for (done, &target) in targets.iter().enumerate().filter(|(_, t)| t.is_host()) {
            progress.step(Stage::Routing, done, targets.len())?;
            self.read(target, tables.column(target.lid()))?;
            self.count(1);
        }
        Ok(())
    }

    /// Lowers the highest loads of sound tables, with ever steeper prices.
    fn polish(&mut self, tables: &mut Tables<M>, progress: &mut dyn Progress) -> Result {
        let (targets, bound) = (host_targets(self.graph)?, least_load(self.graph, progress)?);
        let work = (targets.len() * self.graph.work()).max(1);
        let passes = match work < LARGE_WORK {
            true => (2 * SMALL_WORK / work).clamp(6, 24),
            false => 2,
        };
        // In a large fabric, only those routes move that cross a channel above the bound.
        let may_move = |paths: &Self, switch| {
            let above = |channel: usize| u64::from(paths.loads.routes()[channel]) > bound;
            let exit = paths.exit(switch).filter(|_| paths.flow(switch) > 0);
            work < LARGE_WORK || exit.is_some_and(|exit| paths.path(exit).any(above))
        };
        for pass in 0..passes {
            if u64::from(self.loads.busiest()) <= bound {
                break;
            }
            self.loads.reprice((3 + 3 * pass / passes) as u32);
            self.pass(&targets, tables, progress, |paths, _| {
                Ok(paths.improve(may_move, |_, _, _| Some(0)))
            })?;
        }
        Ok(())
    }

    /// Takes up the paths to each of `targets` for `work`, which says whether it changed them.
    pub(crate) fn pass(
        &mut self,
        targets: &[Target],
        tables: &mut Tables<M>,
        progress: &mut dyn Progress,
        mut work: impl FnMut(&mut Self, Target) -> Result<bool>,
    ) -> Result {
        for (done, &target) in targets.iter().enumerate() {
            progress.step(Stage::Routing, done, targets.len())?;
            self.apart_from_siblings(target, tables, |paths, column| {
                paths.read(target, column)?;
                if work(paths, target)? {
                    paths.write(target, column);
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}
