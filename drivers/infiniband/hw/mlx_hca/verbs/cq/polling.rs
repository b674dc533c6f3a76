// SPDX-License-Identifier: GPL-2.0

//! Turns entries into completions.

use core::marker::PhantomData;

use rdma::{
    platform::{inline::rarely, Layout},
    verbs::{Completion, Completions, Extra, Opcode, QpHandle},
};

use super::{
    entries::{Entries, Entry},
    CqeFormat,
};
use crate::verbs::Formats;

/// One call's polling of a CQ.
pub(super) struct Polling<'a, 'b, C> {
    pub(super) entries: Entries<'a>,
    pub(super) consumer: u32,
    pub(super) out: &'a mut Completions<'b>,
    pub(super) _chip: PhantomData<C>,
}

impl<'a, C: Formats> Polling<'a, '_, C> {
    /// Takes `entry` and those that follow it for the same half of `qp`, whose requests `complete`
    /// retires. Returns `false` at one that is for no request, and leaves that. For a receive,
    /// `complete` is also given the length, and says how much room the request had.
    ///
    /// Entries tend to come in such runs, which need one search and make a short loop.
    #[inline(always)]
    pub(super) fn take_run<const SENDS: bool>(
        &mut self,
        mut entry: Entry<'a>,
        qp: &QpHandle,
        complete: impl Fn(&C::Cqe, u32) -> Option<(u64, u32)>,
    ) -> bool {
        let qpn = entry.brief.qpn();
        loop {
            let length = if SENDS { 0 } else { entry.length() };
            let Some((id, room)) = complete(&entry.brief.cast(), length) else {
                rarely();
                return false;
            };
            match SENDS {
                true => self.report_send(entry, qp, id),
                false => self.report_receive(entry, qp, id, length, room),
            }
            self.pass(entry);
            if self.out.is_full() {
                return true;
            }
            let Some(next) = self.entries.get(self.consumer) else {
                return true;
            };
            entry = next;
            if entry.brief.qpn() != qpn || entry.brief.cast::<C::Cqe>().completes_send() != SENDS {
                return true;
            }
        }
    }

    #[inline(always)]
    fn report_send(&mut self, entry: Entry<'_>, qp: &QpHandle, id: u64) {
        match entry.brief.cast::<C::Cqe>().sent(|| entry.length()) {
            Some((opcode, length)) => {
                (self.out).push_without_source(qp, Completion::success(id, opcode, length));
            }
            None => self.out.push(qp, entry.whole().cast::<C::Cqe>().mishap(id)),
        }
    }

    /// Consumers trust the length, and some do so whatever the opcode: IPoIB would panic.
    #[inline(always)]
    fn report_receive(&mut self, entry: Entry<'_>, qp: &QpHandle, id: u64, length: u32, room: u32) {
        let brief: C::Cqe = entry.brief.cast();
        if brief.is_plain_receive() && length <= room {
            let whole: C::Cqe = entry.whole().cast();
            let arrival = whole.arrival(id, (Opcode::Receive, Extra::None));
            return self.out.push(qp, Completion { length, ..arrival });
        }
        let whole: C::Cqe = entry.whole().cast();
        let received = whole.received();
        // The data of a write has gone elsewhere, so it can well be longer.
        if brief.failure().is_none() && (length <= room || received.0 == Opcode::ReceiveWrite) {
            let (arrival, length) = (whole.arrival(id, received), length.min(room));
            self.out.push(qp, Completion { length, ..arrival });
        } else {
            self.out.push(qp, whole.mishap(id));
        }
    }

    #[inline(always)]
    pub(super) fn skip(&mut self) {
        self.entries.hand_back(self.entries.slots.at(self.consumer));
        self.consumer = self.consumer.wrapping_add(1);
    }

    #[inline(always)]
    fn pass(&mut self, entry: Entry<'_>) {
        self.entries.release(entry);
        self.consumer = self.consumer.wrapping_add(1);
    }
}
