// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Shared receive queues.

use super::command::Request;
use super::eq::{Event, Notice};
use super::error::{refusal, require, violation, Result};
use super::field::{bits, half, Field};
use super::memory::{Access, Kind, Ring};
use super::qp::{Receive, Slot};
use super::record::Record;
use super::{Card, Hca};
use crate::device::Context;

const CONTEXT_SIZE: usize = 0x30;
pub const LOG_SIZE: Field = bits(0, 27, 24);
const LIMIT: Field = half(0x1c);
const CONSUMED: Field = half(0x22);
/// A WQE begins with the link to the next.
const LINK_SIZE: usize = 16;

pub struct SrqSetup {
    pub ring: Ring,
    pub record: Record,
    pub pd: u32,
    /// The XRC domain, and the CQ that only an SRQ for XRC has.
    pub domain: u32,
    pub cq: Option<u32>,
}

/// The SRQ that an XRC request names.
#[derive(Clone, Copy)]
pub struct XrcTarget {
    pub srq: u32,
    pub pd: u32,
    pub cq: u32,
}

pub struct Srq {
    setup: SrqSetup,
    context: [u8; CONTEXT_SIZE],
    /// The index of the next WQE.
    head: u32,
    consumed: u16,
    /// Zero when disarmed.
    limit: u16,
}

impl Card {
    pub(super) fn srq(&mut self, number: u32) -> Result<&mut Srq> {
        let srq = self.srqs.get_mut(&number);
        srq.ok_or_else(|| {
            violation!(
                BadResourceState,
                "the hardware does not own SRQ {number:#x}"
            )
        })
    }

    pub(super) fn srq_of_cq(&self, cq: u32) -> Option<u32> {
        let found = self.srqs.iter().find(|(_, srq)| srq.setup.cq == Some(cq));
        found.map(|(&number, _)| number)
    }

    pub(super) fn xrc_target(&self, srq: u32, domain: u32) -> Result<XrcTarget> {
        let found = self
            .srqs
            .get(&srq)
            .filter(|found| found.setup.domain == domain);
        let Srq { setup, .. } = found
            .ok_or_else(|| refusal!(BadParameter, "XRC domain {domain} has no SRQ {srq:#x}"))?;
        let cq = setup
            .cq
            .ok_or_else(|| violation!("SRQ {srq:#x} is in an XRC domain, but has no CQ"))?;
        Ok(XrcTarget {
            srq,
            pd: setup.pd,
            cq,
        })
    }

    pub(super) fn take_from_srq(
        &mut self,
        cx: &mut Context,
        number: u32,
    ) -> Result<Option<Receive>> {
        let &mut Srq {
            setup: SrqSetup {
                ring, record, pd, ..
            },
            head,
            consumed,
            limit,
            ..
        } = self.srq(number)?;
        let posted = (record.counter(cx, self)? as u16).wrapping_sub(consumed);
        if posted == 0 {
            return Ok(None);
        }
        require!(
            u32::from(posted) < ring.size(),
            "SRQ {number:#x} has {posted} WQEs posted in {} slots: one must stay spare",
            ring.size()
        );
        let wqe = ring.entry(cx.dma, &self.memory, head)?;
        let next = self.chip.next_in_srq(&ring, &wqe);
        require!(
            next < ring.size() && next != head,
            "WQE {head} of SRQ {number:#x} has a bad link, to {next}"
        );
        let receive = Receive::parse(self, Slot::new(&ring, head), pd, &wqe[LINK_SIZE..])?;
        let srq = self.srq(number)?;
        (srq.head, srq.consumed) = (next, consumed.wrapping_add(1));
        if posted <= limit {
            srq.limit = 0;
            self.raise(cx, Event::About(Notice::SrqLimit, number));
        }
        Ok(Some(receive))
    }

    /// Under the `late-events` fault, races an event against a command.
    fn race_srq_event(&mut self, cx: &mut Context, number: u32) {
        if self.faults.late_events {
            self.raise(cx, Event::About(Notice::SrqLimit, number));
        }
    }

    fn srq_context(&mut self, number: u32) -> Result<[u8; CONTEXT_SIZE]> {
        let srq = self.srq(number)?;
        LIMIT.set(&mut srq.context, srq.limit);
        CONSUMED.set(&mut srq.context, srq.consumed);
        Ok(srq.context)
    }
}

impl Hca {
    pub(super) fn sw2hw_srq(&mut self, cx: &mut Context, request: &mut Request) -> Result {
        let (number, card) = (request.modifier, &mut self.card);
        let context: [u8; CONTEXT_SIZE] = request.inbox(cx)?;
        card.memory.admit(Kind::Srq, number)?;
        require!(
            !card.srqs.contains_key(&number),
            BadResourceState,
            "the hardware owns this SRQ already"
        );
        let setup = card.chip.srq(card, number, &context)?;
        setup.ring.check(
            cx.dma,
            &card.memory,
            "SRQ",
            card.chip.spec().max_wqes,
            Access::Fetch,
        )?;
        card.memory.store(cx.dma, Kind::Srq, number, &context)?;
        card.claim_records(&[setup.record])?;
        card.srqs.insert(
            number,
            Srq {
                setup,
                context,
                head: 0,
                consumed: 0,
                limit: 0,
            },
        );
        card.race_srq_event(cx, number);
        Ok(())
    }

    pub(super) fn query_srq(&mut self, cx: &mut Context, request: &mut Request) -> Result {
        request.outbox(cx, &self.card.srq_context(request.modifier)?)
    }

    pub(super) fn arm_srq(&mut self, _: &mut Context, request: &mut Request) -> Result {
        self.card.srq(request.modifier)?.limit = request.input as u16;
        Ok(())
    }

    pub(super) fn hw2sw_srq(&mut self, cx: &mut Context, request: &mut Request) -> Result {
        let number = request.modifier;
        let context = self.card.srq_context(number)?;
        if let Some(qp) = self.qps.user_of_srq(number) {
            self.untidy(
                cx,
                format_args!("HW2SW_SRQ {number:#x}: QP {qp:#x} still uses it"),
            );
        }
        self.card.race_srq_event(cx, number);
        if let Some(srq) = self.card.srqs.remove(&number) {
            self.card.records.release(&[srq.setup.record]);
        }
        request.return_context(cx, &context)
    }
}
