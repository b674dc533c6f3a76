// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A plan for a changed fabric that forbids few of the old turns.

use super::matching::Matching;
use crate::{
    graph::Graph,
    memory::Array,
    router::{Forest, Levels, Plan, Shape},
    sort_by_key, Memory, Result,
};

impl<M: Memory> Matching<'_, M> {
    /// The plan, and the places for [`Origin`](crate::router::Origin). `None` if the old plan is no use.
    #[inline(never)]
    pub(super) fn replan(
        &self,
        graph: &Graph<M>,
    ) -> Result<Option<(M::Shared<Plan<M>>, Array<M, u32>)>> {
        let mut places = self.places(graph)?;
        let plan = if self.old.plan.shape == Shape::Grid {
            self.same_ranks(graph)?
        } else if let Some(levels) = self.regrown_tree(graph)? {
            let root = (0..graph.len()).find(|&switch| places[switch] == 0);
            let plan = levels.plan(levels.root(root)?)?;
            places.copy_from_slice(&plan.forest.places);
            Some(plan)
        } else {
            Some(Plan::up_down(graph, self.old.plan.shape, |switch| {
                places[switch].into()
            })?)
        };
        Ok(plan.map(|plan| (plan, places)))
    }

    /// The levels of `graph`, if it is a tree that has gained links or leaves.
    pub(super) fn regrown_tree<'g>(&self, graph: &'g Graph<M>) -> Result<Option<Levels<'g, M>>> {
        let new_leaf = |switch| graph.hosts[switch] > 0 && self.hosts(switch) == 0;
        match self.has_new_links() || (0..graph.len()).any(new_leaf) {
            true => Levels::find(graph),
            false => Ok(None),
        }
    }

    /// The original place of each switch. A new one goes in the midst of its neighbours.
    fn places(&self, graph: &Graph<M>) -> Result<Array<M, u32>> {
        let known = |switch| Some(self.old.origin.places[self.switch(switch)?]);
        let (mut places, mut around) = (Array::new(), Array::<M, _>::new());
        for switch in 0..graph.len() {
            around.clear();
            if known(switch).is_none() {
                let mut near = graph.neighbours(switch).filter_map(known);
                near.try_for_each(|place| around.push(place.saturating_add(1)))?;
                sort_by_key(&mut around, |&item| item);
            }
            let midst = around.get(around.len().saturating_sub(1) / 2).copied();
            places.push(known(switch).or(midst).unwrap_or(u32::MAX))?;
        }
        Ok(places)
    }

    /// The old plan, if no link is new and its forest still spans each part.
    fn same_ranks(&self, graph: &Graph<M>) -> Result<Option<M::Shared<Plan<M>>>> {
        let (old, channels) = (&self.old.plan, 0..graph.channels.len());
        let ranks = channels.map_while(|channel| Some(old.ranks[self.channel(channel)?]));
        let ranks = Array::collect(ranks)?;
        let place = |switch| self.switch(switch).map(|was| old.forest.places[was]);
        let is_parent = |channel| {
            let from = |was: usize| self.old.graph.channels[was].from();
            self.channel(channel)
                .is_some_and(|was| old.forest.parents[from(was)] as usize == was)
        };
        let forest = Forest::grow(graph, |s| place(s).map_or(u64::MAX, u64::from), is_parent)?;
        if self.has_new_links()
            || graph
                .channels
                .iter()
                .any(|c| !forest.joins(c.from(), c.to()))
        {
            return Ok(None);
        }
        Plan::new(graph, ranks, forest, Shape::Grid).map(Some)
    }
}
