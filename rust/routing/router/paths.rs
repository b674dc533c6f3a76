// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The paths from every switch to one LID.

use super::{Loads, Plan};
use crate::{
    graph::{Graph, Target, NONE},
    memory::Array,
    Memory, Result, NO_PORT,
};

/// The cost of a switch that has no path.
pub(super) const UNREACHED: u64 = 1 << 55;

/// A workspace for one column at a time, with the loads of them all.
pub(crate) struct Paths<'a, M: Memory> {
    pub(crate) graph: &'a Graph<M>,
    pub(crate) plan: &'a Plan<M>,
    pub(crate) loads: Loads<M>,
    pub(super) home: usize,
    /// The channel by which each switch forwards, or [`NONE`].
    pub(super) exits: Array<M, u32>,
    /// The switch that it leads to, or else the spare place at the end of these arrays.
    pub(super) nexts: Array<M, u32>,
    /// The routes from hosts that pass each switch.
    pub(super) flows: Array<M, u32>,
    /// The price of the path from each switch.
    pub(super) costs: Array<M, u64>,
    /// The switches that are in no loop, each before the next on its path.
    pub(super) order: Array<M, u32>,
    pub(super) scratch: Array<M, u32>,
    pub(super) offers: Array<M, super::sweep::Offer>,
}

impl<'a, M: Memory> Paths<'a, M> {
    pub(crate) fn new(graph: &'a Graph<M>, plan: &'a Plan<M>, loads: Loads<M>) -> Result<Self> {
        Ok(Self {
            graph,
            plan,
            loads,
            home: 0,
            exits: Array::filled(graph.len(), NONE)?,
            nexts: Array::filled(graph.len(), 0)?,
            flows: Array::filled(graph.len() + 1, 0)?,
            costs: Array::filled(graph.len() + 1, UNREACHED)?,
            order: Array::new(),
            scratch: Array::filled(graph.len() + 1, 0)?,
            offers: Array::filled(plan.fans.len() + 1, Default::default())?,
        })
    }

    /// A workspace in which no channel has a load yet.
    pub(crate) fn idle(graph: &'a Graph<M>, plan: &'a Plan<M>) -> Result<Self> {
        Self::new(
            graph,
            plan,
            Loads::new(plan.shape, graph.channels.iter().map(|_| 0))?,
        )
    }

    /// Takes up `column`, in which any entry may be wrong.
    pub(crate) fn read(&mut self, target: Target, column: &[u8]) -> Result {
        self.home = target.home();
        for (switch, (exit, &port)) in self.exits.iter_mut().zip(column).enumerate() {
            *exit = self.graph.channel(switch, port).map_or(NONE, |c| c as u32);
        }
        self.exits[self.home] = NONE;
        self.follow(target)
    }

    /// Writes the entries of the switches in the part of `target`.
    pub(crate) fn write(&self, target: Target, column: &mut [u8]) {
        for (entry, &exit) in column.iter_mut().zip(self.exits.iter()) {
            match self.graph.channels.get(exit as usize) {
                Some(link) => *entry = link.port,
                None => *entry = NO_PORT,
            }
        }
        column[target.home()] = target.port;
    }

    /// Works out `nexts`, `order` and `flows` from `exits`.
    pub(super) fn follow(&mut self, target: Target) -> Result {
        let (graph, spare) = (self.graph, self.graph.len());
        self.order.resize(spare + 1, 0)?;
        let (order, flows) = (&mut *self.order, &mut *self.flows);
        let (nexts, waiting) = (&mut *self.nexts, &mut *self.scratch);
        waiting.fill(0);
        waiting[spare] = 1;
        for (next, &exit) in nexts.iter_mut().zip(self.exits.iter()) {
            *next = graph.channels.get(exit as usize).map_or(spare, |c| c.to()) as u32;
            waiting[*next as usize] += 1;
        }
        flows.fill(0);
        if target.is_host() {
            flows[..spare].copy_from_slice(&graph.hosts);
        }
        let (mut done, mut ready) = (0, 0);
        for (switch, &waiting) in (0..).zip(&waiting[..spare]) {
            order[ready] = switch;
            ready += usize::from(waiting == 0);
        }
        while done < ready {
            let switch = order[done] as usize;
            let next = nexts[switch] as usize;
            flows[next] += flows[switch];
            waiting[next] -= 1;
            order[ready] = next as u32;
            ready += usize::from(waiting[next] == 0);
            done += 1;
        }
        self.order.truncate(ready);
        Ok(())
    }

    /// Adds the routes in hand to the loads, or takes them away if `sign` is -1.
    pub(crate) fn count(&mut self, sign: i32) {
        for (&exit, &flow) in self.exits.iter().zip(self.flows.iter()) {
            if exit != NONE && flow > 0 {
                self.loads.add(exit as usize, flow as i32 * sign);
            }
        }
    }

    /// The channel by which `switch` forwards.
    pub(crate) fn exit(&self, switch: usize) -> Option<usize> {
        Some(self.exits[switch] as usize).filter(|&exit| exit != NONE as usize)
    }

    /// The routes from hosts that pass `switch`.
    pub(crate) fn flow(&self, switch: usize) -> u32 {
        self.flows[switch]
    }

    /// The rank that a channel into `switch` must stay below.
    #[inline]
    pub(super) fn ceiling(&self, switch: usize) -> u32 {
        match self.plan.ranks.get(self.exits[switch] as usize) {
            Some(&rank) => rank,
            None if switch == self.home => u32::MAX,
            None => 0,
        }
    }

    /// `channel` and those that follow it. There must be no loop.
    pub(crate) fn path(&self, channel: usize) -> impl Iterator<Item = usize> + '_ {
        core::iter::successors(Some(channel), |&c| self.exit(self.graph.channels[c].to()))
    }

    /// Marks the switches whose paths arrive and obey the plan.
    pub(crate) fn mark_sound(&self, sound: &mut [bool]) {
        sound.fill(false);
        for switch in self.order.iter().rev().map(|&switch| switch as usize) {
            sound[switch] = self.exit(switch).map_or(switch == self.home, |exit| {
                let next = self.nexts[switch] as usize;
                sound[next] && self.plan.ranks[exit] < self.ceiling(next)
            });
        }
    }
}
