// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Dimension order, for meshes, hypercubes and grids of fully cabled rows.
//!
//! Crossing the dimensions in a fixed order gives such a fabric shortest paths and the best loads,
//! which going up and then down does not. A ring of five or more has no such routes.

use super::{Forest, Plan, Shape, SharedPlan};
use crate::{
    graph::{Graph, NONE},
    memory::Array,
    sets::Sets,
    Memory, Progress, Result, Stage,
};

/// Each dimension at least doubles the switches.
const MAX_DIMENSIONS: usize = 15;

/// A plan that allows dimension order, if the fabric is a whole grid.
///
/// Within a row, packets go up towards one corner of the grid and then down. The *trunk* of a
/// dimension is its rows that are at that corner in all later dimensions. The trunks span the
/// grid, and are ranked so that a packet can also go up through all of them and then down.
#[inline(never)]
pub(crate) fn plan<M: Memory>(
    graph: &Graph<M>,
    progress: &mut dyn Progress,
) -> Result<Option<SharedPlan<M>>> {
    // Dimension order has one path to a port, where its LIDs should have several.
    if graph.targets.iter().any(|target| target.lmc > 0) {
        return Ok(None);
    }
    let Some(dimensions) = dimensions(graph, progress)? else {
        return Ok(None);
    };
    let places = Forest::grow(graph, |_| 0, |_| true)?.places;
    let is_up = |c: usize| places[graph.channels[c].to()] < places[graph.channels[c].from()];
    let mut ranks = Array::filled(graph.channels.len(), 0)?;
    let mut trunk = Array::<M, _>::filled(graph.channels.len(), false)?;
    for switch in 0..graph.len() {
        let ups = graph.links(switch).filter(|&(channel, _)| is_up(channel));
        for (a, one) in ups.clone() {
            let near = |to| to == one.to() || graph.neighbours(one.to()).any(|next| next == to);
            let mut row = ups.clone().filter(|&(b, _)| dimensions[a] == dimensions[b]);
            if !row.all(|(_, other)| near(other.to())) {
                return Ok(None);
            }
        }
        let last = ups
            .map(|(channel, _)| dimensions[channel])
            .fold(0, u32::max);
        for channel in graph.exits(switch) {
            let (dimension, up) = (dimensions[channel], is_up(channel));
            trunk[channel] = dimension >= last;
            let phase = match trunk[channel] && !up {
                true => 16 + dimension,
                false => 15 - dimension.max(last),
            };
            let along = Plan::<M>::up_down_rank(graph, places[switch], up);
            ranks[channel] = (phase << 24) | (dimension << 20) | along;
        }
    }
    let forest = Forest::grow(graph, |s| places[s].into(), |c| trunk[c] && is_up(c))?;
    if forest.roots.iter().any(|&root| root != forest.roots[0]) {
        return Ok(None);
    }
    let plan = Plan::new(graph, ranks, forest, Shape::Grid)?;
    Ok(plan.is_sound(graph).then_some(plan))
}

/// The dimension of each channel, if there is more than one.
///
/// Opposite sides of a square are in the same dimension, and so are two links of one switch that
/// span no square.
fn dimensions<M: Memory>(
    graph: &Graph<M>,
    progress: &mut dyn Progress,
) -> Result<Option<Array<M, u32>>> {
    let mut sets = Sets::<M>::new(graph.channels.len())?;
    // For each switch, the last switch found to be its neighbour.
    let mut beside = Array::<M, _>::filled(graph.len(), usize::MAX)?;
    for switch in 0..graph.len() {
        for (a, one) in graph.links(switch) {
            progress.step(Stage::Planning, switch, graph.len())?;
            sets.unite(a, one.back());
            graph
                .neighbours(one.to())
                .for_each(|s| beside[s] = one.to());
            for (b, other) in graph.links(switch) {
                let apart = other.to() != one.to() && beside[other.to()] != one.to();
                let sides = graph.links(other.to()).filter(|(_, side)| {
                    apart && side.to() != switch && beside[side.to()] == one.to()
                });
                sets.unite(a, sides.clone().next().map_or(b, |side| side.0));
                sides.for_each(|(side, _)| _ = sets.unite(a, side));
            }
        }
        let mut exits = graph.exits(switch).map(|channel| sets.find(channel));
        let first = exits.next();
        if exits.all(|set| Some(set) == first) {
            return Ok(None);
        }
    }
    let mut dimensions = Array::<M, _>::filled(graph.channels.len(), NONE)?;
    let mut count = 0;
    for channel in 0..graph.channels.len() {
        let first = sets.find(channel);
        dimensions[channel] = if first == channel {
            count
        } else {
            dimensions[first]
        };
        count += u32::from(first == channel);
    }
    Ok((2..=MAX_DIMENSIONS)
        .contains(&(count as usize))
        .then_some(dimensions))
}
