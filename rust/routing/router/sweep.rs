// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The cheapest paths to one LID that a plan allows, in one pass over the channels.
//!
//! Channels are taken from the highest rank down. So when one is reached, the cheapest path known
//! from its far end is the cheapest that may follow it, and no priority queue is needed.

use super::{paths::UNREACHED, Paths};
use crate::{
    graph::{Target, NONE},
    Memory, Result,
};

/// A path that was the cheapest from its switch when it was found.
#[derive(Clone, Copy, Default)]
pub(super) struct Offer {
    channel: u32,
    /// The offer with which it goes on.
    onward: u32,
}

impl<M: Memory> Paths<'_, M> {
    /// Chooses the paths to `target` afresh. It leaves the loads alone.
    ///
    /// `cost` is given a switch, one of its channels and the price of that, and must stay below
    /// 2^38.
    pub(crate) fn sweep(
        &mut self,
        target: Target,
        cost: impl Fn(usize, usize, u64) -> u64,
    ) -> Result {
        self.home = target.home();
        let (costs, chosen) = (&mut *self.costs, &mut *self.scratch);
        let (offers, prices) = (&mut *self.offers, &*self.loads.prices);
        costs.fill(UNREACHED);
        costs[self.home] = 0;
        chosen.fill(NONE);
        let (mut steps, mut count) = (&*self.plan.steps, 0);
        for fan in self.plan.fans.iter() {
            let (from, fanned) = (usize::from(fan.from), &steps[..fan.len.into()]);
            steps = &steps[fanned.len()..];
            // The low byte says which step it is, so that the loop has no branch.
            let least = (0..).zip(fanned).fold(u64::MAX, |least, (index, step)| {
                let channel = step.channel as usize;
                let total = costs[step.to as usize] + cost(from, channel, prices[channel].into());
                least.min((total << 8) | index)
            });
            let step = fanned[usize::from(least as u8)];
            offers[count] = Offer {
                channel: step.channel,
                onward: chosen[step.to as usize],
            };
            // The lower rank wins a tie, which in a grid is dimension order.
            let better = least >> 8 <= costs[from].min(UNREACHED - 1);
            costs[from] = costs[from].min(least >> 8);
            chosen[from] = if better { count as u32 } else { chosen[from] };
            count += usize::from(better);
        }
        // A switch has one entry for all packets. If one that enters it may not take its cheapest
        // path, it falls back to an earlier offer, whose higher rank suits every other packet too.
        self.exits.fill(NONE);
        for (index, offer) in offers[..count].iter().enumerate().rev() {
            let link = self.graph.channels[offer.channel as usize];
            if chosen[link.from()] as usize == index {
                self.exits[link.from()] = offer.channel;
                chosen[link.to()] = chosen[link.to()].min(offer.onward);
            }
        }
        self.follow(target)
    }
}
