// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Keeps the balance when links or hosts are added, or return.

use super::matching::Matching;
use crate::{
    graph::Graph,
    hops::least_load,
    router::{host_targets, Paths, Plan, HOP},
    Memory, Progress, Result, Tables,
};

/// The passes that move routes. A switch can follow only when the next has moved.
const PASSES: usize = 3;

/// In percent of the load to be expected: a channel above this is relieved,
const OVERLOADED: u64 = 120;
/// and if one stays above this, the plan no longer suits the fabric.
const OUTGROWN: u64 = 150;

impl<M: Memory> Matching<'_, M> {
    /// If the fabric has grown, the busiest load and its bound before it began to.
    pub(super) fn baseline(
        &self,
        graph: &Graph<M>,
        progress: &mut dyn Progress,
    ) -> Result<Option<[u64; 2]>> {
        let more_hosts = (0..graph.len()).any(|switch| graph.hosts[switch] > self.hosts(switch));
        if !more_hosts && !self.has_new_links() {
            return Ok(None);
        }
        if self.old.origin.baseline.is_some() {
            return Ok(self.old.origin.baseline);
        }
        let busiest = self.old.report().busiest().into();
        Ok(Some([busiest, least_load(&self.old.graph, progress)?]))
    }

    /// Moves routes to new links where those are better, and off channels that exceed the bound by
    /// much more than the baseline did. Returns whether the loads are then acceptable.
    #[inline(never)]
    pub(super) fn rebalance(
        &self,
        (graph, plan): (&Graph<M>, &Plan<M>),
        [was_busiest, was_bound]: [u64; 2],
        tables: &mut Tables<M>,
        progress: &mut dyn Progress,
    ) -> Result<bool> {
        let bound = least_load(graph, progress)?;
        // What a far smaller fabric achieved says little about this one.
        if bound > 2 * was_bound {
            return Ok(false);
        }
        let expected = (bound * was_busiest).div_ceil(was_bound.max(1));
        let above = |percent: u64, load: u32| u64::from(load) * 100 > expected * percent;
        let toll = |paths: &Paths<'_, M>, switch: usize, channel: usize| {
            let (exit, carries) = (paths.exit(switch)?, paths.flow(switch) > 0);
            let mut loads = paths.path(exit).map(|step| paths.loads.routes()[step]);
            let relieves = carries && loads.any(|load| above(OVERLOADED, load));
            let is_new = || paths.path(channel).any(|step| self.channel(step).is_none());
            let shorter = || paths.path(channel).count() < paths.path(exit).count();
            (relieves || (is_new() && (carries || shorter()))).then_some(HOP / 2)
        };
        let mut targets = host_targets(graph)?;
        let mut own = graph.targets.iter().filter(|target| !target.is_host());
        own.try_for_each(|&target| targets.push(target))?;

        let mut paths = Paths::idle(graph, plan)?;
        paths.recount(tables, progress)?;
        for _ in 0..PASSES {
            if self.has_new_links() || above(OVERLOADED, paths.loads.busiest()) {
                paths
                    .loads
                    .reprice_for(3, expected.min(paths.loads.busiest().into()) as u32);
                paths.pass(&targets, tables, progress, |paths, _| {
                    Ok(paths.improve(|_, _| true, toll))
                })?;
            }
        }
        Ok(!above(OUTGROWN, paths.loads.busiest()))
    }
}
