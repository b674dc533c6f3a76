// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The model's timers.

use crate::device::Context;
use std::time::Duration;

#[derive(Clone, Copy)]
pub enum Timer {
    ResetBegins,
    ResetEnds,
    /// A slow command is due.
    Command,
    /// Bus mastering has long been off under running firmware, and no reset has come.
    CutOff,
    /// The firmware does DMA of its own accord.
    Chatter,
    Flood,
    /// This QP has more to send, or receives to flush.
    Work(u32),
    /// This QP has waited long enough for an acknowledgement, or after an RNR NAK.
    Retry(u32),
    /// This CQ has held back its event for long enough.
    Moderation(u32),
}

impl Timer {
    fn token(self) -> u64 {
        let (kind, queue) = match self {
            Self::ResetBegins => (0, 0),
            Self::ResetEnds => (1, 0),
            Self::Command => (2, 0),
            Self::Work(qp) => (3, qp),
            Self::Retry(qp) => (4, qp),
            Self::Moderation(cq) => (5, cq),
            Self::CutOff => (6, 0),
            Self::Chatter => (7, 0),
            Self::Flood => (8, 0),
        };
        (kind << 32) | u64::from(queue)
    }

    pub fn from_token(token: u64) -> Self {
        match token >> 32 {
            0 => Self::ResetBegins,
            1 => Self::ResetEnds,
            2 => Self::Command,
            3 => Self::Work(token as u32),
            4 => Self::Retry(token as u32),
            5 => Self::Moderation(token as u32),
            6 => Self::CutOff,
            7 => Self::Chatter,
            _ => Self::Flood,
        }
    }

    pub fn set(self, cx: &mut Context, delay: Duration) {
        cx.set_timer(self.token(), delay);
    }

    pub fn cancel(self, cx: &mut Context) {
        cx.cancel_timer(self.token());
    }

    pub fn is_set(self, cx: &Context) -> bool {
        cx.timer_is_set(self.token())
    }
}
