// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Replaces the entries whose paths are broken, and keeps the others.

use super::{Paths, HOP};
use crate::{
    graph::{Graph, Target, NONE},
    memory::Array,
    Memory, Progress, Result, Stage, Tables, BLOCK_LIDS, NO_PORT,
};

/// The cost of changing an entry whose path is sound: more than any detour.
const UPHEAVAL: u64 = 1 << 37;

/// What its routes must gain for an entry to change that could stay.
const CHANGE: u64 = 16 * HOP;

/// How steeply prices rise while mending. The busiest channel may well have to get busier.
const STEEPNESS: u32 = 3;

pub(crate) struct Mender<M: Memory> {
    /// The only switches whose own entries can be at fault, unless a LID has moved.
    suspects: Array<M, usize>,
    sound: Array<M, bool>,
    former: Array<M, u32>,
    pending: Array<M, usize>,
}

impl<M: Memory> Mender<M> {
    pub(crate) fn new(graph: &Graph<M>, suspects: impl Iterator<Item = usize>) -> Result<Self> {
        Ok(Self {
            suspects: Array::collect(suspects)?,
            sound: Array::filled(graph.len(), false)?,
            former: Array::filled(graph.len(), NONE)?,
            pending: Array::new(),
        })
    }

    /// Makes every column sound. `moved` says which LIDs are new or in a new place.
    ///
    /// The loads stay an estimate: routes are not taken off the channels beyond a break.
    pub(crate) fn mend_all(
        &mut self,
        paths: &mut Paths<'_, M>,
        tables: &mut Tables<M>,
        moved: impl Fn(Target) -> bool,
        progress: &mut dyn Progress,
    ) -> Result {
        let graph = paths.graph;
        let peak = paths.loads.busiest().max(graph.hosts.iter().sum());
        paths.loads.reprice_for(STEEPNESS, peak);
        for (done, &target) in graph.targets.iter().enumerate() {
            let (moved, column) = (moved(target), tables.column(target.lid()));
            let broken = moved
                || self
                    .suspects
                    .iter()
                    .any(|&s| at_fault(paths, target, column, s));
            if broken || done % BLOCK_LIDS == 0 {
                progress.step(Stage::Repairing, done, graph.targets.len())?;
            }
            if broken {
                paths.apart_from_siblings(target, tables, |paths, column| {
                    match !moved && self.patch(paths, target, column)? {
                        true => Ok(()),
                        false => self.rebuild(paths, target, column),
                    }
                })?;
            }
        }
        Ok(())
    }

    /// Redirects the switches at fault without looking at the rest, and returns whether that was
    /// enough. It is not if others send hosts' routes through one: they may know a better way.
    fn patch(
        &mut self,
        paths: &mut Paths<'_, M>,
        target: Target,
        column: &mut [u8],
    ) -> Result<bool> {
        let (graph, plan) = (paths.graph, paths.plan);
        for index in 0..self.suspects.len() {
            let switch = self.suspects[index];
            if !at_fault(paths, target, column, switch) {
                continue;
            }
            if !plan.forest.joins(switch, target.home()) {
                column[switch] = NO_PORT;
                continue;
            }
            if target.is_host() && self.carries_others(graph, column, switch)? {
                return Ok(false);
            }
            let floor = entering(graph, column, switch).map(|c| plan.ranks[c]).max();
            let exits = graph.exits(switch).filter(|&c| Some(plan.ranks[c]) > floor);
            let priced = exits.filter_map(|c| Some((path_cost(paths, target, column, c)?, c)));
            let Some((_, exit)) = priced.min() else {
                return Ok(false);
            };
            column[switch] = graph.channels[exit].port;
            if target.is_host() {
                for channel in graph.path(column, exit) {
                    paths.loads.add(channel, graph.hosts[switch] as i32);
                }
            }
        }
        Ok(true)
    }

    /// Whether the routes of other switches' hosts pass `switch`.
    fn carries_others(&mut self, graph: &Graph<M>, column: &[u8], switch: usize) -> Result<bool> {
        self.pending.clear();
        self.pending.push(switch)?;
        while let Some(at) = self.pending.pop() {
            for from in entering(graph, column, at).map(|c| graph.channels[c].from()) {
                if graph.hosts[from] > 0 || from == switch {
                    return Ok(true);
                }
                self.pending.push(from)?;
            }
        }
        Ok(false)
    }

    /// Chooses afresh for every switch whose path is broken, with a bias to its present entry.
    fn rebuild(&mut self, paths: &mut Paths<'_, M>, target: Target, column: &mut [u8]) -> Result {
        paths.read(target, column)?;
        paths.mark_sound(&mut self.sound);
        self.former.copy_from_slice(&paths.exits);
        let (sound, former) = (&*self.sound, &*self.former);
        paths.count(-1);
        paths.sweep(target, |switch, channel, price| {
            let price = if target.is_host() { price } else { HOP };
            match (channel == former[switch] as usize, sound[switch]) {
                (true, _) => price,
                (false, true) => UPHEAVAL,
                (false, false) => price + price / 2,
            }
        })?;
        paths.count(1);
        if target.is_host() {
            let kept = |paths: &Paths<'_, M>, switch: usize| paths.exits[switch] == former[switch];
            paths.improve(
                |paths, switch| !kept(paths, switch) || (!sound[switch] && paths.flow(switch) > 0),
                |paths, switch, _| Some(if kept(paths, switch) { CHANGE } else { 0 }),
            );
        }
        paths.write(target, column);
        Ok(())
    }
}

/// Whether the entry of `switch` leads nowhere, or into a turn that the plan forbids.
fn at_fault<M: Memory>(paths: &Paths<'_, M>, target: Target, column: &[u8], switch: usize) -> bool {
    let (graph, plan) = (paths.graph, paths.plan);
    if !plan.forest.joins(switch, target.home()) {
        return column[switch] != NO_PORT;
    }
    let Some(exit) = graph.channel(switch, column[switch]) else {
        return switch != target.home();
    };
    let onward = graph.path(column, exit).nth(1);
    onward.is_some_and(|onward| !plan.allows(exit, onward))
}

/// The channels by which packets enter `switch`.
fn entering<'a, M: Memory>(
    graph: &'a Graph<M>,
    column: &'a [u8],
    switch: usize,
) -> impl Iterator<Item = usize> + 'a {
    let links = graph.links(switch).map(|(_, link)| link);
    let used = links.filter(|link| column[link.to()] == graph.channels[link.back()].port);
    used.map(|link| link.back())
}

/// The price of the path that starts with `first`, if it arrives and obeys the plan.
fn path_cost<M: Memory>(
    paths: &Paths<'_, M>,
    target: Target,
    column: &[u8],
    first: usize,
) -> Option<u64> {
    let (mut cost, mut last) = (0, None);
    for channel in paths.graph.path(column, first) {
        if last.is_some_and(|last| !paths.plan.allows(last, channel)) {
            return None;
        }
        cost += if target.is_host() {
            paths.loads.price(channel)
        } else {
            HOP
        };
        last = Some(channel);
    }
    (paths.graph.channels[last?].to() == target.home()).then_some(cost)
}
