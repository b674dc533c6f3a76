// SPDX-License-Identifier: GPL-2.0

//! The queues of replies and events, which the interrupt handler empties.

use kernel::prelude::*;
use rdma::platform::Layout;

use super::{
    message::{AnyReply, Header},
    Event,
};
use crate::queue::Inbound;

/// The most events that wait in host memory. Further ones stay in their queue meanwhile.
const BACKLOG: usize = 4096;

pub(super) struct Inbox {
    replies: Inbound,
    events: Inbound,
    /// The cookie of the request that is waiting for its reply.
    awaited: Option<u64>,
    reply: Option<AnyReply>,
    /// Acting on an event can take a request, which a full event queue might hold up.
    backlog: KVec<Event>,
}

/// The first bytes of a reply, as the structure that they are.
pub(super) fn prefix<L: Layout>(reply: &AnyReply) -> L {
    let mut value = L::ZERO;
    for (word, found) in value.words_mut().iter_mut().zip(reply) {
        *word = *found;
    }
    value
}

impl Inbox {
    pub(super) fn new(replies: Inbound, events: Inbound) -> Self {
        Self {
            replies,
            events,
            awaited: None,
            reply: None,
            backlog: KVec::new(),
        }
    }

    pub(super) fn queues(&self) -> (&Inbound, &Inbound) {
        (&self.replies, &self.events)
    }

    pub(super) fn expect(&mut self, cookie: u64) {
        (self.awaited, self.reply) = (Some(cookie), None);
    }

    /// Takes in the replies, and drops those that nobody awaits. Returns whether one was kept.
    pub(super) fn collect_replies(&mut self) -> Result<bool> {
        let mut kept = false;
        for _ in 0..self.replies.shape().depth() {
            let Some(reply) = self.replies.peek()? else {
                break;
            };
            self.replies.advance();
            let cookie = prefix::<Header>(&reply).cookie();
            if self.awaited.take_if(|awaited| *awaited == cookie).is_some() {
                (self.reply, kept) = (Some(reply), true);
            }
        }
        Ok(kept)
    }

    pub(super) fn take_reply(&mut self) -> Option<AnyReply> {
        self.reply.take()
    }

    /// Moves events to the backlog, as far as it has room.
    pub(super) fn collect_events(&mut self) -> Result {
        while let Some(event) = self.events.peek()? {
            let flags = GFP_ATOMIC | __GFP_NOWARN;
            if self.backlog.len() == BACKLOG || self.backlog.push(event, flags).is_err() {
                break;
            }
            self.events.advance();
        }
        Ok(())
    }

    /// Takes the oldest events. There may be more after these.
    pub(super) fn take_events(&mut self) -> KVec<Event> {
        core::mem::take(&mut self.backlog)
    }
}
