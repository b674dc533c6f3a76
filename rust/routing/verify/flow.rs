// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Counts host-to-host routes by link and by length.

use super::wiring::{Destination, Wiring};
use crate::{memory::Array, Memory, Result};

/// The totals. Sums wrap, so that the routes of a column can be taken away again.
pub(super) struct Counts<M: Memory> {
    /// Routes by the slot that sends them.
    pub(super) loads: Array<M, u32>,
    /// Routes by their number of links.
    pub(super) lengths: Array<M, u64>,
}

/// Whether to add routes or take them away.
#[derive(Clone, Copy)]
pub(super) enum Sign {
    Add = 1,
    Remove = -1,
}

/// Moves all the routes to one LID forward a hop at a time, merging those that meet.
pub(super) struct Flow<M: Memory> {
    /// Switches, and the routes that have come as far as each.
    front: Array<M, (u16, u32)>,
    reached: Array<M, u16>,
    waiting: Array<M, u32>,
}

impl<M: Memory> Flow<M> {
    pub(super) fn new(wiring: &Wiring<M>) -> Result<Self> {
        let switches = wiring.switches.len();
        Ok(Self {
            front: Array::filled(switches, (0, 0))?,
            reached: Array::filled(switches + 1, 0)?,
            waiting: Array::filled(switches, 0)?,
        })
    }

    /// Counts the routes to `destination` from `sources`: switches, with their numbers of hosts.
    /// The counts are meaningful only if all of them arrive.
    pub(super) fn count(
        &mut self,
        counts: &mut Counts<M>,
        wiring: &Wiring<M>,
        (destination, column): (Destination, &[u8]),
        sources: &[(u16, u32)],
        sign: Sign,
    ) -> Result {
        let (mut live, mut links) = (sources.len(), 2);
        self.front[..live].copy_from_slice(sources);
        // A route longer than this is in a loop.
        while live > 0 && links < column.len() + 2 {
            let (mut reached, mut arrived) = (0, 0);
            for &(switch, routes) in &self.front[..live] {
                let slot = wiring.slot(switch.into(), column[usize::from(switch)]);
                let next = wiring.next[slot];
                let Some(waiting) = self.waiting.get_mut(usize::from(next)) else {
                    // The destination sends nothing to itself.
                    arrived += routes - u32::from(links == 2 && switch == destination.switch);
                    continue;
                };
                let load = &mut counts.loads[slot];
                *load = load.wrapping_add_signed(routes as i32 * sign as i32);
                self.reached[reached] = next;
                reached += usize::from(*waiting == 0);
                *waiting += routes;
            }
            for (front, &switch) in self.front.iter_mut().zip(&self.reached[..reached]) {
                *front = (
                    switch,
                    core::mem::take(&mut self.waiting[usize::from(switch)]),
                );
            }
            counts.add_length(links, i64::from(arrived) * sign as i64)?;
            (live, links) = (reached, links + 1);
        }
        Ok(())
    }
}

impl<M: Memory> Counts<M> {
    pub(super) fn add_length(&mut self, links: usize, routes: i64) -> Result {
        if links >= self.lengths.len() {
            self.lengths.resize(links + 1, 0)?;
        }
        self.lengths[links] = self.lengths[links].wrapping_add_signed(routes);
        Ok(())
    }
}
