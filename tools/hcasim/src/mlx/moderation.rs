// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Hermon's CQ moderation: an event waits for a number of CQEs, but no longer than a period.

use super::command::Request;
use super::error::Result;
use super::field::{half, Field, Narrow};
use super::timer::Timer;
use super::{Card, Hca};
use crate::device::Context;
use std::time::Duration;

/// In microseconds. With none, there is no moderation.
const PERIOD: Field = half(0x10);
/// With none, only the period counts.
const COUNT: Field = half(0x12);

#[derive(Default)]
pub struct Moderation {
    period: u16,
    count: u32,
    /// The CQEs whose event is being held back.
    pub waiting: u32,
}

impl Moderation {
    pub fn parse(context: &[u8]) -> Self {
        Self {
            period: PERIOD.u16(context),
            count: COUNT.u32(context),
            waiting: 0,
        }
    }

    /// Whether the event for `waiting` CQEs of CQ `number` is to wait for more.
    pub fn holds(&mut self, cx: &mut Context, number: u32, waiting: u32) -> bool {
        if self.period == 0 || (1..=waiting).contains(&self.count) {
            return false;
        }
        if std::mem::replace(&mut self.waiting, waiting) == 0 {
            Timer::Moderation(number).set(cx, Duration::from_micros(self.period.into()));
        }
        true
    }
}

impl Card {
    pub(super) fn end_moderation(&mut self, cx: &mut Context, number: u32) {
        if self
            .cq(number)
            .is_ok_and(|cq| cq.setup.moderation.waiting > 0)
        {
            self.notify(cx, number);
        }
    }
}

impl Hca {
    pub(super) fn moderate_cq(&mut self, cx: &mut Context, request: &mut Request) -> Result {
        self.card.cq(request.modifier)?;
        let (new, cq) = (
            request.inbox::<0x14>(cx)?,
            self.card.cq_mut(request.modifier),
        );
        [PERIOD, COUNT]
            .iter()
            .for_each(|field| field.copy(&new, &mut cq.context));
        let moderation = &mut cq.setup.moderation;
        *moderation = Moderation {
            waiting: moderation.waiting,
            ..Moderation::parse(&new)
        };
        Ok(())
    }
}
