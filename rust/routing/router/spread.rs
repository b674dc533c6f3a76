// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Arithmetic routes for fat trees, after D-mod-k.
//!
//! Each LID has a *label*, and each level reads one digit of it to choose an uplink. Consecutive
//! labels thus take different links all the way. Uplinks are told apart by the *plane* that they
//! lead to, which is the piece of the tree above them, so port numbers do not matter.
//!
//! On a whole tree the result is safe and exactly even. On any other it is a first guess.

use core::num::NonZeroUsize;

use super::Levels;
use crate::{
    graph::{Graph, NONE},
    memory::Array,
    sort_by_key, Memory, Node, Progress, Result, Stage, Tables, NO_PORT,
};

/// The uplinks of one level.
struct Tier<M: Memory> {
    /// A label's digit is `label / divisor % radix`.
    divisor: NonZeroUsize,
    radix: NonZeroUsize,
    /// For each digit, a column with the uplink of each switch of this level, and no other entry.
    columns: Array<M, u8>,
}

/// A switch above some other, and its port that leads down to it.
type Ancestor = (usize, u8);

struct Spread<'a, M: Memory> {
    graph: &'a Graph<M>,
    levels: &'a Levels<'a, M>,
    tiers: Array<M, Tier<M>>,
    /// For each switch, a label that climbs to it.
    labels: Array<M, usize>,
    /// The switch for which each was last listed as an ancestor.
    listed: Array<M, u32>,
}

/// Fills `tables`. Upper switches reach each other by way of the leaf `root`.
#[inline(never)]
pub(super) fn spread<M: Memory>(
    levels: &Levels<'_, M>,
    root: usize,
    tables: &mut Tables<M>,
    progress: &mut dyn Progress,
) -> Result {
    let graph = levels.graph;
    let mut spread = Spread {
        graph,
        levels,
        tiers: Array::new(),
        labels: Array::filled(graph.len(), 0)?,
        listed: Array::filled(graph.len(), NONE)?,
    };
    let mut divisor = NonZeroUsize::MIN;
    for height in 0..levels.top() {
        divisor = spread.add_tier(height, divisor)?;
    }
    let above_root = spread.ancestors(root)?;
    spread.listed.fill(NONE);
    let mut hosts = 0;
    for (done, &home) in spread.homes()?.iter().enumerate() {
        progress.step(Stage::Routing, done, graph.len())?;
        let ancestors = spread.ancestors(home)?;
        let height = levels.height(home);
        let step = spread
            .tiers
            .get(height)
            .map_or(0, |tier| tier.divisor.get());
        for lids in graph.targets_at(home).chunk_by(|a, b| a.port == b.port) {
            for (number, target) in (hosts..).zip(lids) {
                let label = spread.labels[home].wrapping_add(step.wrapping_mul(number));
                let column = tables.column_mut(target.lid())?;
                spread.ascend(label, column);
                if height > 0 {
                    spread.detour(root, &above_root, label, column);
                }
                spread.descend(home, &ancestors, label, column);
                column[home] = target.port;
            }
            hosts += usize::from(lids[0].is_host() && height == 0);
        }
    }
    Ok(())
}

impl<M: Memory> Spread<'_, M> {
    /// Gives a digit to each uplink of a level, and returns the divisor of the next level.
    fn add_tier(&mut self, height: usize, divisor: NonZeroUsize) -> Result<NonZeroUsize> {
        let (graph, levels) = (self.graph, self.levels);
        let (planes, plane_count) = self.planes(height)?;
        let mut tier = Tier {
            divisor,
            radix: NonZeroUsize::MIN,
            columns: Array::filled(graph.len(), NO_PORT)?,
        };
        let mut most_parents = NonZeroUsize::MIN;
        let mut uplinks = Array::<M, _>::new();
        for &switch in levels.level(height) {
            uplinks.clear();
            for (_, link) in graph.links(switch) {
                if levels.height(link.to()) > height {
                    uplinks.push((planes[link.to()], 0, graph.guids[link.to()], link))?;
                }
            }
            // Within a plane, each parent has a turn before any has a second.
            sort_by_key(&mut uplinks, |&(_, _, guid, link)| (guid, link.port));
            let mut parents = 0;
            for parallel in uplinks.chunk_by_mut(|a, b| a.2 == b.2) {
                parents += 1;
                (0..).zip(parallel).for_each(|(turn, up)| up.1 = turn);
            }
            most_parents = NonZeroUsize::new(parents).map_or(most_parents, |n| n.max(most_parents));
            sort_by_key(&mut uplinks, |&(plane, turn, guid, _)| (plane, turn, guid));
            for links in uplinks.chunk_by(|a, b| a.0 == b.0) {
                for (index, &(plane, turn, _, link)) in links.iter().enumerate() {
                    let digit = plane + plane_count * index;
                    if digit < Node::MAX_PORTS.into() {
                        tier.radix = tier.radix.max(NonZeroUsize::MIN.saturating_add(digit));
                        tier.columns.grow(tier.radix.get() * graph.len(), NO_PORT)?;
                        tier.columns[digit * graph.len() + switch] = link.port;
                    }
                    if turn == 0 {
                        let label = divisor.get().wrapping_mul(digit);
                        self.labels[link.to()] = label.wrapping_add(self.labels[switch]);
                    }
                }
            }
        }
        self.tiers.push(tier)?;
        Ok(divisor.saturating_mul(most_parents))
    }

    /// Numbers the planes that rise from each piece of the tree at `height`. Returns the plane of
    /// each switch of the next level, and the most planes that any piece has.
    fn planes(&self, height: usize) -> Result<(Array<M, usize>, usize)> {
        let pieces = self.levels.components(|other| other >= height)?;
        let upper = self.levels.components(|other| other > height)?;
        let mut counts = Array::<M, usize>::filled(self.graph.len(), 0)?;
        let mut numbers = Array::<M, _>::filled(self.graph.len(), None)?;
        let mut planes = Array::filled(self.graph.len(), 0)?;
        for &switch in self.levels.level(height + 1) {
            let count = &mut counts[pieces[switch] as usize];
            planes[switch] = *numbers[upper[switch] as usize].get_or_insert(*count);
            *count = (*count).max(planes[switch] + 1);
        }
        Ok((planes, counts.iter().copied().fold(1, usize::max)))
    }

    /// The switches, with the leaves of each subtree together.
    fn homes(&self) -> Result<Array<M, usize>> {
        let mut homes = Array::<M, _>::copy_of(&self.levels.rising)?;
        let leaves = &mut homes[..self.levels.level(0).len()];
        let mut places = Array::<M, _>::filled(self.graph.len(), 0)?;
        for height in 1..=self.levels.top() {
            let subtrees = self.levels.components(|other| other <= height)?;
            (0..).zip(&*leaves).for_each(|(at, &s)| places[s] = at);
            sort_by_key(leaves, |&leaf| (subtrees[leaf], places[leaf]));
        }
        Ok(homes)
    }

    /// `home` itself, and then the switches above it.
    fn ancestors(&mut self, home: usize) -> Result<Array<M, Ancestor>> {
        let mut found = Array::<M, _>::collect([(home, NO_PORT)])?;
        let mut next = 0;
        while let Some(&(switch, _)) = found.get(next) {
            next += 1;
            let height = self.levels.height(switch);
            if height == self.tiers.len() {
                break;
            }
            for (_, link) in self.graph.links(switch) {
                let up = link.to();
                if self.levels.height(up) > height && self.listed[up] != home as u32 {
                    self.listed[up] = home as u32;
                    found.push((up, self.graph.channels[link.back()].port))?;
                }
            }
        }
        Ok(found)
    }

    fn uplinks(&self, tier: &'_ Tier<M>, label: usize) -> core::ops::Range<usize> {
        let start = label / tier.divisor % tier.radix * self.graph.len();
        start..start + self.graph.len()
    }

    /// The channels by which `label` climbs from `switch`.
    fn climb(&self, mut switch: usize, label: usize) -> impl Iterator<Item = usize> + '_ {
        let tiers = self.tiers.iter().skip(self.levels.height(switch));
        tiers.map_while(move |tier| {
            let port = tier.columns[self.uplinks(tier, label)][switch];
            let channel = self.graph.channel(switch, port)?;
            switch = self.graph.channels[channel].to();
            Some(channel)
        })
    }

    /// Sends `label` up from every switch.
    fn ascend(&self, label: usize, column: &mut [u8]) {
        column.fill(NO_PORT);
        for tier in self.tiers.iter() {
            let uplinks = &tier.columns[self.uplinks(tier, label)];
            for (entry, port) in column.iter_mut().zip(uplinks) {
                *entry &= port;
            }
        }
    }

    /// Turns packets that are in the wrong plane down towards `root`, to climb again.
    fn detour(&self, root: usize, ancestors: &[Ancestor], label: usize, column: &mut [u8]) {
        for &(switch, port) in ancestors {
            column[switch] = port;
        }
        for link in self.climb(root, label).map(|c| self.graph.channels[c]) {
            column[link.from()] = link.port;
        }
    }

    /// Sends `label` down to `home`: by the links that it would climb, where there is a choice.
    fn descend(&self, home: usize, ancestors: &[Ancestor], label: usize, column: &mut [u8]) {
        for &(switch, port) in ancestors {
            column[switch] = port;
        }
        for link in self.climb(home, label).map(|c| self.graph.channels[c]) {
            column[link.to()] = self.graph.channels[link.back()].port;
        }
    }
}
