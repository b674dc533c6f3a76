// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finds a good plan for a fabric that is not a tree, by trying several.

use core::cmp::Reverse;

use super::{
    balance::{host_targets, SMALL_WORK},
    heap::MinHeap,
    Paths, Plan, Shape, SharedPlan,
};
use crate::{
    graph::{Graph, Target},
    memory::Array,
    random::scramble,
    Memory, Progress, Result, Stage,
};

/// The most LIDs in a trial.
const SAMPLE: usize = 256;
const MAX_TRIALS: usize = 12;

#[inline(never)]
pub(super) fn choose<M: Memory>(
    graph: &Graph<M>,
    progress: &mut dyn Progress,
) -> Result<SharedPlan<M>> {
    // A trial routes a sample of the LIDs. Together they cost one pass, or little time.
    let mut targets = host_targets(graph)?;
    let budget = targets.len().max(SMALL_WORK / graph.work().max(1));
    targets.truncate(SAMPLE);
    let trials = (budget / targets.len().max(1)).clamp(2, MAX_TRIALS);

    let mut best = candidate(graph, 0)?;
    let mut least = strain(graph, &best, &targets, progress)?;
    for number in 1..trials as u64 {
        let plan = candidate(graph, number)?;
        let strain = strain(graph, &plan, &targets, progress)?;
        if strain < least {
            (best, least) = (plan, strain);
        }
    }
    Ok(best)
}

/// Orders the switches from the last to the first, always taking one that has the fewest links
/// left. Turns are forbidden only between a switch's links to earlier ones, so few are.
///
/// Among equals it stays near the last one taken, which peels a torus layer by layer. Every
/// other candidate first prefers the widest switch.
fn candidate<M: Memory>(graph: &Graph<M>, number: u64) -> Result<SharedPlan<M>> {
    let priority = |switch: usize, left: usize, touched: usize| {
        let width = graph.exits(switch).len() * usize::from(number % 2 != 0);
        let lot = scramble(graph.guids[switch].0 ^ scramble(number));
        (left, Reverse((width, touched)), lot, switch)
    };
    let mut left = Array::<M, _>::collect((0..graph.len()).map(|s| graph.exits(s).len()))?;
    let mut keys = Array::<M, _>::filled(graph.len(), 0)?;
    let mut queue = MinHeap::<M, _>::new();
    (0..graph.len()).try_for_each(|switch| queue.push(priority(switch, left[switch], 0)))?;
    let mut taken = 0;
    while let Some((.., switch)) = queue.pop() {
        if keys[switch] == 0 {
            keys[switch] = graph.len() - taken;
            taken += 1;
            for next in graph.neighbours(switch).filter(|&next| keys[next] == 0) {
                left[next] -= 1;
                queue.push(priority(next, left[next], taken))?;
            }
        }
    }
    Plan::up_down(graph, Shape::UpDown, |switch| keys[switch] as u64)
}

/// A measure of the highest loads that routing `targets` gives, steadier than the very highest.
fn strain<M: Memory>(
    graph: &Graph<M>,
    plan: &Plan<M>,
    targets: &[Target],
    progress: &mut dyn Progress,
) -> Result<u128> {
    let mut paths = Paths::idle(graph, plan)?;
    for (done, &target) in targets.iter().enumerate() {
        progress.step(Stage::Planning, done, targets.len())?;
        paths.place(target, done)?;
    }
    let loads = paths.loads.routes().iter();
    Ok(loads
        .map(|&load| u128::from(load).pow(4))
        .fold(0, u128::saturating_add))
}
