// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which turns packets may take.

use core::cmp::Reverse;

use super::heap::MinHeap;
use crate::{
    graph::{Graph, NONE},
    memory::Array,
    sort_by_key, Memory, Report, Result,
};

/// A spanning tree of each part of a fabric.
pub(crate) struct Forest<M: Memory> {
    /// The channel from each switch to its parent, or [`NONE`].
    pub(crate) parents: Array<M, u32>,
    /// The switches, each after its parent.
    pub(crate) order: Array<M, u16>,
    /// Where each switch is in `order`.
    pub(crate) places: Array<M, u32>,
    /// The root above each switch, which names its part.
    pub(crate) roots: Array<M, u16>,
}

impl<M: Memory> Forest<M> {
    /// Orders the switches by `key`, as far as each can follow a neighbour by a `usable` channel.
    pub(crate) fn grow(
        graph: &Graph<M>,
        key: impl Fn(usize) -> u64,
        usable: impl Fn(usize) -> bool,
    ) -> Result<Self> {
        let mut starts = Array::<M, _>::collect((0..graph.len()).map(|s| (key(s), s)))?;
        sort_by_key(&mut starts, |&(key, switch)| (key, graph.guids[switch]));
        let mut forest = Self {
            parents: Array::filled(graph.len(), NONE)?,
            order: Array::new(),
            places: Array::filled(graph.len(), NONE)?,
            roots: Array::filled(graph.len(), 0)?,
        };
        let mut front = MinHeap::<M, _>::new();
        for &(root_key, root) in starts.iter() {
            if forest.places[root] == NONE {
                front.push((root_key, 0, root))?;
            }
            // Among equals, the first found comes first, which keeps the tree shallow.
            while let Some((_, _, switch)) = front.pop() {
                forest.places[switch] = forest.order.len() as u32;
                forest.roots[switch] = root as u16;
                forest.order.push(switch as u16)?;
                for (_, link) in graph.links(switch) {
                    let to = link.to();
                    let unseen = forest.places[to] == NONE && forest.parents[to] == NONE;
                    if unseen && usable(link.back()) {
                        forest.parents[to] = link.back() as u32;
                        front.push((key(to), forest.order.len(), to))?;
                    }
                }
            }
        }
        Ok(forest)
    }

    /// Whether some path joins two switches.
    pub(crate) fn joins(&self, a: usize, b: usize) -> bool {
        self.roots[a] == self.roots[b]
    }
}

/// A channel, with the switch that it leads to.
#[derive(Clone, Copy)]
pub(super) struct Step {
    pub(super) channel: u32,
    pub(super) to: u32,
}

/// The channels of one rank that leave one switch: the next `len` of [`Plan::steps`].
#[derive(Clone, Copy)]
pub(super) struct Fan {
    pub(super) from: u16,
    pub(super) len: u16,
}

/// How the ranks of a plan came about.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Shape {
    /// From the order of its forest.
    UpDown,
    /// From the same, in a fat tree.
    Tree,
    /// From the dimensions of a grid, which may since have lost links.
    Grid,
}

/// A rank for each channel. A packet may turn from one channel only into one of higher rank, so
/// the routes that obey a plan cannot form a credit loop.
///
/// A plan allows every turn within its forest. So every switch can reach every other in its part,
/// and multicast can use those trees.
pub(crate) struct Plan<M: Memory> {
    /// From 1 up. The channels into a switch share no rank with those out of it.
    pub(crate) ranks: Array<M, u32>,
    pub(crate) forest: Forest<M>,
    pub(crate) shape: Shape,
    /// Every channel, highest rank first.
    pub(super) steps: Array<M, Step>,
    pub(super) fans: Array<M, Fan>,
}

impl<M: Memory> Plan<M> {
    #[inline(never)]
    pub(crate) fn new(
        graph: &Graph<M>,
        ranks: Array<M, u32>,
        forest: Forest<M>,
        shape: Shape,
    ) -> Result<M::Shared<Self>> {
        // Sorting whole fans is much less work than sorting channels.
        let mut channels = Array::<M, _>::collect(0..graph.channels.len() as u32)?;
        let mut runs = Array::<M, _>::new();
        for switch in 0..graph.len() {
            let (mut start, rank) = (graph.exits(switch).start, |&c: &u32| ranks[c as usize]);
            let exits = &mut channels[graph.exits(switch)];
            sort_by_key(exits, |channel| (rank(channel), *channel));
            for run in exits.chunk_by(|a, b| rank(a) == rank(b)) {
                runs.push((Reverse(rank(&run[0])), switch as u16, start, run.len()))?;
                start += run.len();
            }
        }
        sort_by_key(&mut runs, |&item| item);
        let (mut steps, mut fans) = (Array::new(), Array::new());
        for &(_, from, start, len) in runs.iter() {
            for &channel in &channels[start..start + len] {
                let to = graph.channels[channel as usize].to() as u32;
                steps.push(Step { channel, to })?;
            }
            let len = len as u16;
            fans.push(Fan { from, len })?;
        }
        M::share(Self {
            ranks,
            forest,
            shape,
            steps,
            fans,
        })
    }

    /// Allows the paths that go up, to ever earlier switches, and then down.
    ///
    /// The switches are ordered by `key`, as far as each can follow one of its neighbours.
    #[inline(never)]
    pub(crate) fn up_down(
        graph: &Graph<M>,
        shape: Shape,
        key: impl Fn(usize) -> u64,
    ) -> Result<M::Shared<Self>> {
        let forest = Forest::grow(graph, key, |_| true)?;
        let ranks = graph.channels.iter().map(|channel| {
            let (from, to) = (forest.places[channel.from()], forest.places[channel.to()]);
            Self::up_down_rank(graph, from, to < from)
        });
        Self::new(graph, Array::collect(ranks)?, forest, shape)
    }

    /// The rank, below 2^17, of a channel that goes up or down from the switch at `place`.
    pub(super) fn up_down_rank(graph: &Graph<M>, place: u32, up: bool) -> u32 {
        let middle = graph.len() as u32;
        match up {
            true => middle - place,
            false => middle + 1 + place,
        }
    }

    /// Whether it has the two properties that every plan must have.
    pub(super) fn is_sound(&self, graph: &Graph<M>) -> bool {
        let parents = &self.forest.parents;
        graph.channels.iter().enumerate().all(|(channel, link)| {
            let in_forest = |c: usize| {
                let ends = [c, graph.channels[c].back()];
                ends.into_iter()
                    .any(|c| parents[graph.channels[c].from()] as usize == c)
            };
            graph.exits(link.to()).all(|onward| {
                let needed = in_forest(channel) && in_forest(onward) && onward != link.back();
                self.ranks[channel] != self.ranks[onward]
                    && (!needed || self.allows(channel, onward))
            })
        })
    }

    #[inline]
    pub(crate) fn allows(&self, from: usize, into: usize) -> bool {
        self.ranks[from] < self.ranks[into]
    }

    /// Whether it allows every turn that the verifier saw.
    pub(crate) fn covers(&self, graph: &Graph<M>, report: &Report<M>) -> bool {
        (0..graph.len()).all(|switch| {
            let lowest = self.ranks[graph.exits(switch)].iter().min();
            let entries = graph.links(switch).map(|(_, link)| link.back());
            entries
                .filter(|&entry| Some(&self.ranks[entry]) > lowest)
                .all(|entry| {
                    let link = graph.channels[entry];
                    let mut ports = report.turns_after(link.from(), link.port);
                    ports.all(|port| {
                        graph
                            .channel(switch, port)
                            .is_none_or(|exit| self.allows(entry, exit))
                    })
                })
        })
    }
}
