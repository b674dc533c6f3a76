// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Moves the routes of one switch at a time to a cheaper path.
//!
//! A sweep is blind to the load of the very routes that it places, and sends them all the same
//! way. A move is priced with that load, so it can split them.

use super::{paths::UNREACHED, Paths};
use crate::Memory;

impl<M: Memory> Paths<'_, M> {
    /// Offers a move to each switch that `may_move`, nearest first, and returns whether any took it. The paths in
    /// hand must be sound, and counted in the loads.
    ///
    /// `toll` is given a switch and a channel. It says how much each route must gain by that move,
    /// or forbids it.
    pub(crate) fn improve(
        &mut self,
        may_move: impl Fn(&Self, usize) -> bool,
        toll: impl Fn(&Self, usize, usize) -> Option<u64>,
    ) -> bool {
        self.costs.fill(UNREACHED);
        self.costs[self.home] = 0;
        for index in (0..self.order.len()).rev() {
            let switch = self.order[index] as usize;
            self.scratch[switch] = self.ceiling(switch);
            self.update_cost(switch);
        }
        let mut moved = false;
        for index in (0..self.order.len()).rev() {
            let switch = self.order[index] as usize;
            self.update_cost(switch);
            if !may_move(self, switch) {
                continue;
            }
            if let Some((channel, toll)) = self.best_move(switch, &toll) {
                moved |= self.try_move(switch, channel, toll);
            }
        }
        moved
    }

    #[inline]
    fn update_cost(&mut self, switch: usize) {
        if let Some(exit) = self.exit(switch) {
            self.costs[switch] = self.loads.price(exit) + self.costs[self.nexts[switch] as usize];
        }
    }

    /// The allowed channel from `switch` that seems cheapest, if it beats the present one.
    fn best_move(
        &self,
        switch: usize,
        toll: impl Fn(&Self, usize, usize) -> Option<u64>,
    ) -> Option<(usize, u64)> {
        let shared = self.loads.shared[self.exit(switch)?];
        let exits = self.graph.exits(switch);
        let (ranks, ceilings, costs) = (&*self.plan.ranks, &*self.scratch, &*self.costs);
        let terms = ranks[exits.clone()].iter().zip(&self.loads.prices[exits]);
        let (mut least, mut best, mut floor) = (costs[switch], None, None);
        for ((channel, link), (&rank, &price)) in self.graph.links(switch).zip(terms) {
            let cost = costs[link.to()] + u64::from(price);
            if (cost < least) & (rank < ceilings[link.to()])
                && self.loads.shared[channel] <= shared
                && rank > *floor.get_or_insert_with(|| self.floor(switch))
            {
                if let Some(toll) = toll(self, switch, channel).filter(|toll| cost + toll < least) {
                    (least, best) = (cost + toll, Some((channel, toll)));
                }
            }
        }
        best
    }

    /// The highest rank by which packets enter `switch`.
    fn floor(&self, switch: usize) -> u32 {
        let rank =
            |next: usize| u32::from(self.nexts[next] as usize == switch) * self.scratch[next];
        self.graph.neighbours(switch).map(rank).fold(0, u32::max)
    }

    /// Makes `switch` forward by `channel` if its routes gain more than `toll` each, and no
    /// channel becomes busier than the busiest is.
    fn try_move(&mut self, switch: usize, channel: usize, toll: u64) -> bool {
        let (old, flow) = (self.exits[switch] as usize, self.flows[switch] as i32);
        let (mut gain, mut limit, mut highest) = (-(toll as i64), self.loads.peak(), 0);
        self.until_paths_meet([old, channel], |paths, channel, sign| {
            gain -= i64::from(sign) * paths.loads.mean_price(channel, sign * flow) as i64;
            match paths.loads.routes()[channel] {
                load if sign < 0 => limit = limit.max(load),
                load => highest = highest.max(load.saturating_add_signed(flow)),
            }
        });
        let pays = gain > 0 && highest <= limit;
        if pays {
            self.until_paths_meet([old, channel], |paths, channel, sign| {
                paths.loads.add(channel, sign * flow);
                let passing = &mut paths.flows[paths.graph.channels[channel].to()];
                *passing = passing.wrapping_add_signed(sign * flow);
            });
            self.exits[switch] = channel as u32;
            self.nexts[switch] = self.graph.channels[channel].to() as u32;
            self.scratch[switch] = self.plan.ranks[channel];
        }
        // The next switch to look at these paths should see what they cost now.
        for channel in [old, channel] {
            let mut at = self.graph.channels[channel].to();
            let mut cost = self
                .path(channel)
                .skip(1)
                .map(|c| self.loads.price(c))
                .sum();
            while let Some(exit) = self.exit(at) {
                self.costs[at] = cost;
                cost -= self.loads.price(exit);
                at = self.nexts[at] as usize;
            }
        }
        self.update_cost(switch);
        pays
    }

    /// Visits the channels of an old path with -1 and those of a new one with 1, until they meet.
    #[inline]
    fn until_paths_meet(
        &mut self,
        [old, new]: [usize; 2],
        mut visit: impl FnMut(&mut Self, usize, i32),
    ) {
        visit(self, old, -1);
        visit(self, new, 1);
        let mut ends = [old, new].map(|channel| self.graph.channels[channel].to());
        while ends[0] != ends[1] {
            // Ranks rise along both, so the one that is behind has not passed the meeting.
            let behind = usize::from(self.scratch[ends[1]] < self.scratch[ends[0]]);
            visit(self, self.exits[ends[behind]] as usize, [-1, 1][behind]);
            ends[behind] = self.nexts[ends[behind]] as usize;
        }
    }
}
