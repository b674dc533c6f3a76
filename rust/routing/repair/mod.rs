// SPDX-License-Identifier: GPL-2.0 OR MIT

//! New tables for a fabric that has changed.

mod damage;
mod growth;
mod matching;
mod replan;

use crate::{
    graph::Graph,
    route,
    router::{grid_plan, whole_tree, Origin, Shape},
    Fabric, Memory, Progress, Result, Routing, Update,
};
use matching::Matching;

/// New tables, and how to get the switches there.
pub struct Repair<M: Memory> {
    /// The new tables, verified for the changed fabric.
    pub routing: Routing<M>,
    /// The writes that lead to them from the old ones.
    pub update: Update<M>,
}

impl<M: Memory> Routing<M> {
    /// Adapts these tables to `fabric`, changing as few entries as it can.
    ///
    /// Links, switches, hosts and LIDs may all have come and gone. Switches are recognised by
    /// their GUIDs, so `fabric` may have been built afresh.
    ///
    /// After a loss, an entry whose path is still whole stays, unless a broken one needs it to
    /// make way. After a gain, routes also move to new links and off overloaded ones.
    ///
    /// It acts as [`Routing::reroute`] if the fabric has outgrown its plan, or if mending would
    /// more than double the busiest load and a fresh routing is better by a third.
    #[inline(never)]
    pub fn repair(&self, fabric: &Fabric<M>, progress: &mut dyn Progress) -> Result<Repair<M>> {
        let graph = Graph::new(fabric)?;
        let matching = Matching::new(self, fabric, &graph)?;
        if let Some(repair) = matching.restore(fabric, &graph, progress)? {
            return Ok(repair);
        }
        let busiest = |routing: &Self| u64::from(routing.report().busiest());
        let routing = match matching.adapt(fabric, graph, progress)? {
            Some(adapted) if busiest(&adapted) <= 2 * busiest(self) => adapted,
            adapted => {
                let fresh = route(fabric, progress)?;
                adapted
                    .filter(|adapted| 2 * busiest(adapted) <= 3 * busiest(&fresh))
                    .unwrap_or(fresh)
            }
        };
        matching.lead_to(routing, progress)
    }

    /// Routes `fabric` afresh, for the best balance, with a safe way there from these tables.
    #[inline(never)]
    pub fn reroute(&self, fabric: &Fabric<M>, progress: &mut dyn Progress) -> Result<Repair<M>> {
        let routing = route(fabric, progress)?;
        Matching::new(self, fabric, &routing.graph)?.lead_to(routing, progress)
    }
}

impl<M: Memory> Matching<'_, M> {
    /// The old routing with few changes, unless it is better to start afresh.
    #[inline(never)]
    fn adapt(
        &self,
        fabric: &Fabric<M>,
        graph: M::Shared<Graph<M>>,
        progress: &mut dyn Progress,
    ) -> Result<Option<Routing<M>>> {
        // A grid that is whole again goes back to dimension order, which it has mostly kept.
        let is_regrown = self.old.plan.shape == Shape::Grid && self.has_new_links();
        if is_regrown && grid_plan(&graph, progress)?.is_some() {
            return Ok(None);
        }
        let (plan, places) = self.replan(&graph)?;
        let mut tables = self.mended(&graph, &plan, progress)?;
        let baseline = self.baseline(&graph, progress)?;
        if let Some(baseline) = baseline {
            if !self.rebalance((&graph, &plan), baseline, &mut tables, progress)? {
                return Ok(None);
            }
        }
        Ok(Some(Routing {
            verified: self.old.verified.amend(fabric, tables, progress)?,
            origin: Origin { places, baseline },
            graph,
            plan,
        }))
    }

    /// The way back to the exact tables of a tree that is whole again, if it is short.
    #[inline(never)]
    fn restore(
        &self,
        fabric: &Fabric<M>,
        graph: &M::Shared<Graph<M>>,
        progress: &mut dyn Progress,
    ) -> Result<Option<Repair<M>>> {
        let Some(levels) = self.regrown_tree(graph)? else {
            return Ok(None);
        };
        let root = levels.root(None)?;
        let plan = levels.plan(root)?;
        let Some(verified) = whole_tree(fabric, &levels, &plan, root, progress)? else {
            return Ok(None);
        };
        let repair = self.lead_to(Routing::new(graph.clone(), plan, verified)?, progress)?;
        let entries = graph.len() * graph.targets.len();
        Ok((repair.update.changed_entries() <= entries / 8).then_some(repair))
    }
}
