// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A plan for a changed fabric that forbids few of the old turns.

use super::matching::Matching;
use crate::{
    graph::{Graph, NONE},
    memory::Array,
    router::{Forest, Levels, Places, Plan, Shape, SharedPlan},
    sets::Sets,
    sort_by_key, Memory, Result,
};

impl<M: Memory> Matching<'_, M> {
    /// The plan, and the places that it came from.
    #[inline(never)]
    pub(super) fn replan(&self, graph: &Graph<M>) -> Result<(SharedPlan<M>, Places<M>)> {
        let mut places = self.places(graph)?;
        let plan = if self.old.plan.shape == Shape::Grid {
            self.same_ranks(graph)?
        } else if let Some(levels) = self.regrown_tree(graph)? {
            let root = (0..graph.len()).find(|&switch| places[switch] == 0);
            let plan = levels.plan(levels.root(root)?)?;
            places.copy_from_slice(&plan.forest.places);
            plan
        } else {
            Plan::up_down(graph, self.old.plan.shape, |switch| places[switch].into())?
        };
        Ok((plan, places))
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
    fn places(&self, graph: &Graph<M>) -> Result<Places<M>> {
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

    /// The old ranks, raised where a forest without the lost links needs it.
    fn same_ranks(&self, graph: &Graph<M>) -> Result<SharedPlan<M>> {
        let forest = self.grafted_forest(graph)?;
        // A new channel takes the rank of one beside it. The low half is room to raise a rank.
        let rank = |channel| Some(u64::from(self.old.plan.ranks[self.channel(channel)?]) << 32);
        let keys = graph.channels.iter().enumerate().map(|(channel, link)| {
            rank(channel)
                .or_else(|| graph.exits(link.from()).find_map(rank))
                .unwrap_or(0)
        });
        let mut keys = Array::<M, _>::collect(keys)?;
        // The highest key of the forest's channels into each switch: going up, and then down.
        let mut entering = Array::<M, u64>::filled(graph.len(), 0)?;
        let parents = forest
            .order
            .iter()
            .map(|&switch| forest.parents[usize::from(switch)]);
        let ups = parents.filter(|&up| up != NONE).map(|up| up as usize);
        for channel in ups
            .clone()
            .rev()
            .chain(ups.map(|up| graph.channels[up].back()))
        {
            let link = graph.channels[channel];
            keys[channel] = keys[channel].max(entering[link.from()] + 1);
            entering[link.to()] = entering[link.to()].max(keys[channel]);
        }
        let mut order = Array::<M, _>::collect(0..keys.len())?;
        sort_by_key(&mut order, |&channel| (keys[channel], channel));
        let mut ranks = Array::filled(keys.len(), 0)?;
        (1..)
            .zip(order.iter())
            .for_each(|(rank, &channel)| ranks[channel] = rank);
        Plan::new(graph, ranks, forest, Shape::Grid)
    }

    /// What is left of the old forest, joined up by the earliest other links.
    fn grafted_forest(&self, graph: &Graph<M>) -> Result<Forest<M>> {
        let old = &self.old.plan.forest;
        let place = |switch| self.switch(switch).map_or(NONE, |was| old.places[was]);
        let mut channels = Array::<M, _>::collect(0..graph.channels.len())?;
        sort_by_key(&mut channels, |&channel| {
            let from = graph.channels[channel].from();
            let parent = self.switch(from).map(|was| old.parents[was] as usize);
            (
                parent.is_none() || parent != self.channel(channel),
                place(from),
                channel,
            )
        });
        let mut trees = Sets::<M>::new(graph.len())?;
        let mut chosen = Array::<M, _>::filled(channels.len(), false)?;
        for &channel in channels.iter() {
            let link = graph.channels[channel];
            if trees.unite(link.from(), link.to()) {
                (chosen[channel], chosen[link.back()]) = (true, true);
            }
        }
        Forest::grow(
            graph,
            |switch| place(switch).into(),
            |channel| chosen[channel],
        )
    }
}
