// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Counts host-to-host routes by link and by length.

use super::wiring::Wiring;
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

/// The most columns that are followed together. Their entries for one switch then meet in the cache.
pub(super) const BATCH: usize = 32;

/// A switch, and one column of a batch.
type Place = (u16, u8);

/// Moves all the routes to some LIDs forward a hop at a time, merging those that meet.
pub(super) struct Flow<M: Memory> {
    /// Places, and the routes that have come as far as each.
    front: Array<M, (Place, u32)>,
    reached: Array<M, Place>,
    waiting: Array<M, [u32; BATCH]>,
}

impl<M: Memory> Flow<M> {
    pub(super) fn new(wiring: &Wiring<M>) -> Result<Self> {
        let switches = wiring.switches.len();
        Ok(Self {
            front: Array::filled(switches * BATCH, ((0, 0), 0))?,
            reached: Array::filled(switches * BATCH, (0, 0))?,
            waiting: Array::filled(switches, [0; BATCH])?,
        })
    }

    /// Counts the routes in a batch of `columns` from `sources`: switches, with their numbers of
    /// hosts. The counts are meaningful only if all of them arrive.
    pub(super) fn count(
        &mut self,
        counts: &mut Counts<M>,
        wiring: &Wiring<M>,
        columns: &[&[u8]],
        sources: &[(u16, u32)],
        sign: Sign,
    ) -> Result {
        let (front, reached) = (&mut *self.front, &mut *self.reached);
        let (mut live, mut links, mut hops) = (0, 2, [(0, 0); BATCH]);
        // A route longer than this is in a loop.
        while links == 2 || (live > 0 && links < self.waiting.len() + 2) {
            let (loads, waiting) = (&mut *counts.loads, &mut *self.waiting);
            let (behind, stride) = (&*wiring.next, wiring.stride);
            let (mut count, mut arrived) = (0, 0);
            let look_up = |switch: u16, column: &[u8]| {
                let switch = usize::from(switch);
                let slot = switch * stride + usize::from(column[switch]).min(stride - 1);
                (slot as u32, behind[slot])
            };
            let mut forward = |(slot, next): (u32, u16), index: usize, routes: u32| {
                let Some(waiting) = waiting.get_mut(usize::from(next)) else {
                    // The destination sends nothing to itself.
                    arrived += routes - u32::from(links == 2);
                    return;
                };
                let load = &mut loads[slot as usize];
                *load = load.wrapping_add_signed(routes as i32 * sign as i32);
                if waiting[index % BATCH] == 0 {
                    reached[count] = (next, index as u8);
                    count += 1;
                }
                waiting[index % BATCH] += routes;
            };
            for &(switch, hosts) in if links == 2 { sources } else { &[] } {
                // All loads come before any store, so that they overlap.
                for (hop, column) in hops.iter_mut().zip(columns) {
                    *hop = look_up(switch, column);
                }
                for (index, &hop) in hops.iter().enumerate().take(columns.len()) {
                    forward(hop, index, hosts);
                }
            }
            for &((switch, index), routes) in &front[..live] {
                let index = usize::from(index);
                forward(look_up(switch, columns[index]), index, routes);
            }
            for (front, &place) in front.iter_mut().zip(&reached[..count]) {
                let routes = &mut waiting[usize::from(place.0)][usize::from(place.1)];
                *front = (place, core::mem::take(routes));
            }
            counts.add_length(links, i64::from(arrived) * sign as i64)?;
            (live, links) = (count, links + 1);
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
