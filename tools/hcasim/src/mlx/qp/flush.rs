// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The error states, and the flushing of WQEs.

use super::{Engine, ReceiveQueue, State};
use crate::mlx::cq::{Outcome, Syndrome};
use crate::mlx::eq::Notice;
use crate::mlx::timer::Timer;
use std::time::Duration;

/// Receives have no doorbell, so a QP in ERROR polls for them: ever less often, within these bounds.
const FIRST_POLL: Duration = Duration::from_millis(1);
const SLOWEST_POLL: Duration = Duration::from_millis(100);

impl Engine<'_, '_> {
    /// Fails the unfinished WQE at `position`, and flushes the others.
    pub(super) fn fail_send(&mut self, position: usize, syndrome: Syndrome) {
        self.card.trace(format_args!(
            "QP {:#x}: a send fails with {syndrome:?}",
            self.qp.number
        ));
        // The state changes first, so that a driver that sees the CQE finds it so.
        self.qp.state = State::SendError;
        self.flush_sends(Some((position, syndrome)));
        if self.qp.service.is_reliable() {
            self.enter_error();
        }
    }

    pub(super) fn flush_sends(&mut self, culprit: Option<(usize, Syndrome)>) {
        let requester = &mut self.qp.requester;
        let flights = requester.flights.drain(..).map(|flight| flight.work);
        let slots: Vec<_> = flights
            .chain(requester.held.take())
            .map(|work| work.slot)
            .collect();
        (requester.acknowledged, requester.next) = (requester.assigned, requester.assigned);
        (requester.reads, requester.paused) = (0, false);
        for (position, slot) in slots.into_iter().enumerate() {
            let syndrome = culprit
                .filter(|&(failed, _)| failed == position)
                .map_or(Syndrome::Flushed, |(_, syndrome)| syndrome);
            self.complete(slot, Outcome::SendFailed(syndrome));
        }
        while let Some(raw) = self.fetch() {
            self.complete(raw.slot, Outcome::SendFailed(Syndrome::Flushed));
        }
    }

    /// Enters ERROR for a reason that no CQE tells.
    pub(super) fn break_down(&mut self, notice: Notice) {
        if self.qp.state != State::Error {
            self.notify(notice);
            self.enter_error();
        }
    }

    pub(super) fn enter_error(&mut self) {
        if std::mem::replace(&mut self.qp.state, State::Error) == State::Error {
            return;
        }
        self.qp.responder.replies.clear();
        self.flush();
        if matches!(self.qp.queues.receive, ReceiveQueue::Shared(_)) {
            self.notify(Notice::LastWqe);
        }
    }

    pub(super) fn flush(&mut self) {
        self.flush_sends(None);
        let polls = matches!(self.qp.queues.receive, ReceiveQueue::Own { .. });
        let mut delay = self.qp.flush_delay * 2;
        while self.qp.responder.receive.is_some() || polls && !self.qp.responder.jammed {
            let Some(receive) = self.take_receive() else {
                break;
            };
            self.fail_receive(receive, Syndrome::Flushed);
            delay = FIRST_POLL;
        }
        if polls {
            self.qp.flush_delay = delay.clamp(FIRST_POLL, SLOWEST_POLL);
            Timer::Work(self.qp.index).set(self.cx, self.qp.flush_delay);
        }
    }
}
