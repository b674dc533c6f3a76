// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which turns packets may take.

use super::heap::MinHeap;
use crate::{
    graph::{Graph, NONE},
    memory::Array,
    Memory, Result,
};

/// A rank for each channel. A packet may turn from one channel only into one of higher rank, so
/// the routes that obey a plan cannot form a credit loop.
///
/// A plan allows every turn within one spanning tree of each part. So every switch can reach
/// every other, and multicast can use that tree.
pub(crate) struct Plan<M: Memory> {
    /// From 1 up.
    pub(crate) ranks: Array<M, u32>,
    /// The channel from each switch to its parent in the spanning tree, or [`NONE`].
    pub(crate) parents: Array<M, u32>,
    /// The switches, each after its parent.
    pub(crate) order: Array<M, u16>,
}

impl<M: Memory> Plan<M> {
    #[inline]
    pub(crate) fn allows(&self, from: usize, into: usize) -> bool {
        self.ranks[from] < self.ranks[into]
    }

    /// Allows the paths that go up, to ever earlier switches, and then down.
    ///
    /// The switches are ordered by `key`, as far as each can follow one of its neighbours.
    pub(crate) fn up_down(graph: &Graph<M>, key: impl Fn(usize) -> u64) -> Result<Self> {
        let mut roots = Array::<M, _>::collect((0..graph.len()).map(|s| (key(s), s)))?;
        roots.sort_unstable();
        let mut parents = Array::<M, _>::filled(graph.len(), NONE)?;
        let mut places = Array::<M, _>::filled(graph.len(), NONE)?;
        let mut order = Array::new();
        let mut front = MinHeap::<M, _>::new();
        for &(root_key, root) in roots.iter() {
            if places[root] == NONE {
                front.push((root_key, 0, root))?;
            }
            // Among equals, the first found comes first, which keeps the tree shallow.
            while let Some((_, _, switch)) = front.pop() {
                places[switch] = order.len() as u32;
                order.push(switch as u16)?;
                for (_, link) in graph.links(switch) {
                    if places[link.to()] == NONE && parents[link.to()] == NONE {
                        parents[link.to()] = link.back() as u32;
                        front.push((key(link.to()), order.len(), link.to()))?;
                    }
                }
            }
        }
        let middle = graph.len() as u32;
        let ranks = graph.channels.iter().map(|channel| {
            match (places[channel.from()], places[channel.to()]) {
                (from, to) if to < from => middle - from,
                (from, _) => middle + from,
            }
        });
        Ok(Self {
            ranks: Array::collect(ranks)?,
            parents,
            order,
        })
    }
}
