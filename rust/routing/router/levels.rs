// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Recognises a fat tree, even a damaged one, by the heights of its switches.

use core::cmp::Reverse;

use super::{Plan, Shape, SharedPlan};
use crate::{
    graph::{Graph, NONE},
    memory::Array,
    sort_by_key, Memory, Result,
};

/// The most levels that a tree has above its leaves.
const MAX_HEIGHT: usize = 7;

/// The distance of each switch from the leaves.
pub(crate) struct Levels<'a, M: Memory> {
    pub(super) graph: &'a Graph<M>,
    heights: Array<M, u32>,
    /// The switches, lowest first, and then by GUID.
    pub(super) rising: Array<M, usize>,
}

impl<'a, M: Memory> Levels<'a, M> {
    /// Gives `None` unless nearly all hosts are on leaves and nearly all links join two levels.
    pub(crate) fn find(graph: &'a Graph<M>) -> Result<Option<Self>> {
        let most = graph.hosts.iter().copied().max().unwrap_or(0);
        let mut levels = Self::above(graph, |switch| graph.hosts[switch] * 4 > most)?;
        // A leaf with few hosts or none seems to be on the third level, but joins no two pods.
        let pods = levels.components(|height| height < 2)?;
        let is_leaf = |switch: usize| {
            let mut pods = graph.neighbours(switch).map(|next| pods[next]);
            let first = pods.next().filter(|&pod| pod != NONE);
            let height = levels.height(switch);
            height == 0 || (height == 2 && first.is_some() && pods.all(|pod| Some(pod) == first))
        };
        levels = Self::above(graph, is_leaf)?;

        let high = (0..graph.len()).filter(|&switch| levels.height(switch) > 0);
        let strays: u32 = high.map(|switch| graph.hosts[switch]).sum();
        let channels = graph.channels.iter();
        let flat = channels.filter(|c| levels.height(c.from()) == levels.height(c.to()));
        let is_tree = (1..=MAX_HEIGHT).contains(&levels.top())
            && strays * 4 <= graph.hosts.iter().sum()
            && flat.count() * 8 <= graph.channels.len();
        Ok(is_tree.then_some(levels))
    }

    fn above(graph: &'a Graph<M>, is_leaf: impl Fn(usize) -> bool) -> Result<Self> {
        let mut heights = graph.distances((0..graph.len()).filter(|&switch| is_leaf(switch)))?;
        // These are in parts that have no leaf.
        for height in heights.iter_mut().filter(|height| **height == NONE) {
            *height = 0;
        }
        let mut rising = Array::<M, _>::collect(0..graph.len())?;
        sort_by_key(&mut rising, |&switch| {
            (heights[switch], graph.guids[switch])
        });
        Ok(Self {
            graph,
            heights,
            rising,
        })
    }

    pub(super) fn height(&self, switch: usize) -> usize {
        self.heights[switch] as usize
    }

    pub(super) fn top(&self) -> usize {
        self.rising.last().map_or(0, |&switch| self.height(switch))
    }

    /// The switches of one height.
    pub(super) fn level(&self, height: usize) -> &[usize] {
        let below = |height| self.rising.partition_point(|&s| self.height(s) < height);
        &self.rising[below(height)..below(height + 1)]
    }

    /// The switch at the end of each channel that goes up from `switch`.
    fn parents(&self, switch: usize) -> impl Iterator<Item = usize> + '_ {
        let neighbours = self.graph.neighbours(switch);
        neighbours.filter(move |&next| self.height(next) > self.height(switch))
    }

    /// Numbers the pieces that remain of the tree if only the levels `within` are kept.
    pub(super) fn components(&self, within: impl Fn(usize) -> bool) -> Result<Array<M, u32>> {
        let mut pieces = Array::<M, _>::filled(self.graph.len(), NONE)?;
        let mut pending = Array::<M, usize>::new();
        for (piece, &start) in (0..).zip(self.rising.iter()) {
            if pieces[start] == NONE && within(self.height(start)) {
                pieces[start] = piece;
                pending.push(start)?;
            }
            while let Some(switch) = pending.pop() {
                for next in self.graph.neighbours(switch) {
                    let height = self.height(next);
                    if pieces[next] == NONE && height != self.height(switch) && within(height) {
                        pieces[next] = piece;
                        pending.push(next)?;
                    }
                }
            }
        }
        Ok(pieces)
    }

    /// The leaf with the most ways to the top, unless `former` is still a leaf with links.
    pub(crate) fn root(&self, former: Option<usize>) -> Result<usize> {
        let mut ways = Array::<M, u64>::filled(self.graph.len(), 0)?;
        for &switch in self.rising.iter().rev() {
            let own = u64::from(self.height(switch) == self.top());
            ways[switch] = self.parents(switch).fold(own, |sum, up| sum + ways[up]);
        }
        let former = former.filter(|&switch| self.height(switch) == 0 && ways[switch] > 0);
        let best = self.level(0).iter().min_by_key(|&&s| Reverse(ways[s]));
        Ok(former.or(best.copied()).unwrap_or(0))
    }

    /// A plan that allows the shortest paths between leaves, and lets upper switches reach each
    /// other by way of the leaf `root`.
    ///
    /// The order is `root`, its ancestors from the bottom up, and the rest from the top down.
    pub(crate) fn plan(&self, root: usize) -> Result<SharedPlan<M>> {
        let mut above_root = Array::<M, _>::filled(self.graph.len(), false)?;
        above_root[root] = true;
        for &switch in self.rising.iter() {
            if above_root[switch] {
                self.parents(switch).for_each(|up| above_root[up] = true);
            }
        }
        Plan::up_down(self.graph, Shape::Tree, |switch| match above_root[switch] {
            true => self.height(switch) as u64,
            false => (2 * MAX_HEIGHT + 1 - self.height(switch)) as u64,
        })
    }
}
