// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands that move a QP from state to state.

use super::context::*;
use super::migration::{migrated, ARMED, MIGRATED, REARM};
use super::requester::Requester;
use super::{Engine, Qp, ReceiveQueue, State, PSN_MASK};
use crate::device::Context;
use crate::mlx::command::Request;
use crate::mlx::error::{refusal, require, violation, Error, Result};
use crate::mlx::field::{word, Field, Narrow};
use crate::mlx::memory::Kind;
use crate::mlx::timer::Timer;
use crate::mlx::Hca;
use std::time::Duration;

/// A mailbox holds the mask of optional parameters, then the context.
const CONTEXT_OFFSET: usize = 8;
const MAILBOX_SIZE: usize = CONTEXT_OFFSET + CONTEXT_SIZE;
const OPTIONS: Field = word(0);
const OPTION_ALTERNATE_PATH: u8 = 0;
const OPTION_PRIMARY_PATH: u8 = 7;
const NUMBER_MASK: u32 = 0xff_ffff;
const REPORT_DRAINED: u32 = 1 << 31;
/// The opcode modifier of 2RST_QP that allows it from any state.
const FROM_ANY_STATE: u8 = 2;

/// Copies into a context what a transition needs, and what its mask asks for.
fn update(layout: &QpLayout, context: &mut [u8], mailbox: &[u8], from: State, to: State) {
    let new = &mailbox[CONTEXT_OFFSET..];
    let chosen = |option: u8| (OPTIONS.get(mailbox) >> option) & 1 != 0;
    let connects = (from, to) == (State::Init, State::ReadyToReceive);
    let required = if connects {
        [
            &[
                MTU,
                LOG_MAX_MESSAGE,
                REMOTE_QP,
                LOG_READS_IN,
                RNR_TIMER,
                RECEIVE_PSN,
            ],
            layout.to_ready_to_receive,
        ]
        .concat()
    } else if (from, to) == (State::ReadyToReceive, State::ReadyToSend) {
        vec![
            SEND_PSN,
            LOG_READS_OUT,
            RETRIES,
            layout.rnr_retries,
            layout.ack_timeout(),
        ]
    } else {
        Vec::new()
    };
    let shared = [
        (1, ALLOWS_READ),
        (2, ALLOWS_ATOMIC),
        (3, ALLOWS_WRITE),
        (4, layout.pkey_index()),
        (5, QKEY),
        (6, RNR_TIMER),
        (8, LOG_READS_OUT),
        (9, LOG_READS_IN),
        (10, MIGRATION),
        (12, RETRIES),
        (14, layout.ack_timeout()),
    ];
    let optional = shared
        .iter()
        .chain(layout.options)
        .filter(|(option, _)| chosen(*option));
    for field in required.iter().chain(optional.map(|(_, field)| field)) {
        field.copy(new, context);
    }
    let primary = layout
        .address()
        .into_iter()
        .filter(|_| connects || chosen(OPTION_PRIMARY_PATH));
    for bytes in primary.chain(chosen(OPTION_ALTERNATE_PATH).then(|| layout.alternate_path.clone()))
    {
        context[bytes.clone()].copy_from_slice(&new[bytes]);
    }
}

impl Qp {
    /// The mailbox that describes the QP as it is now.
    fn describe(&self) -> [u8; MAILBOX_SIZE] {
        let mut mailbox = [0; MAILBOX_SIZE];
        let context = &mut mailbox[CONTEXT_OFFSET..];
        context.copy_from_slice(&self.context);
        STATE.set(context, self.state as u8);
        SEND_PSN.set(context, self.requester.assigned as u32 & PSN_MASK);
        RECEIVE_PSN.set(context, self.responder.expected);
        mailbox
    }
}

impl Hca {
    fn qp_index(&self, request: &Request) -> u32 {
        self.card
            .memory
            .tables
            .index(Kind::Qp, request.modifier & NUMBER_MASK)
    }

    pub(in crate::mlx) fn rst2init(&mut self, cx: &mut Context, request: &mut Request) -> Result {
        let (number, index) = (request.modifier & NUMBER_MASK, self.qp_index(request));
        let mailbox: [u8; MAILBOX_SIZE] = request.inbox(cx)?;
        let context: [u8; CONTEXT_SIZE] = std::array::from_fn(|at| mailbox[CONTEXT_OFFSET + at]);
        require!(
            !self.qps.by_index.contains_key(&index),
            BadQpState,
            "the QP is not in RESET"
        );
        self.card.memory.admit(Kind::Qp, index)?;
        self.check_port(self.card.chip.qp_port(&context))?;
        let service = Service::parse(&self.card, &context, self.qps.special_role(index))?;
        let card = &mut self.card;
        card.check_pd(card.chip.qp_layout().pd.u32(&context))?;
        card.check_uar(UAR.u32(&context))?;
        for cq in [SEND_CQ, RECEIVE_CQ].map(|field| field.u32(&context)) {
            card.cq(cq)?;
            card.check_cleaned(cx, cq, number)
                .map_err(Error::by_program)?;
        }
        let queues = card.chip.queues(cx, card, number, &context)?;
        if let ReceiveQueue::Shared(srq) = queues.receive {
            card.srq(srq)?;
        }
        card.memory.store(cx.dma, Kind::Qp, index, &context)?;
        card.claim_records(&queues.records)?;
        Timer::Retry(index).cancel(cx);
        let qp = Qp {
            number,
            index,
            state: State::Init,
            service,
            context,
            queues,
            requester: Requester::default(),
            responder: Default::default(),
            reports_drained: false,
            flush_delay: Duration::ZERO,
        };
        self.qps.by_index.insert(index, qp);
        Ok(())
    }

    fn transition(
        &mut self,
        cx: &mut Context,
        request: &Request,
        from: State,
        to: State,
    ) -> Result {
        let index = self.qp_index(request);
        let qp = self
            .qps
            .by_index
            .get(&index)
            .ok_or_else(|| violation!(BadQpState, "the QP is in RESET"))?;
        // The card may have changed the state by itself, and a user may claim any state.
        if qp.state != from {
            return Err(refusal!(BadQpState, "the QP is in state {:?}", qp.state));
        }
        let (layout, mut context) = (self.card.chip.qp_layout(), qp.context);
        let mailbox = request.inbox::<MAILBOX_SIZE>(cx)?;
        update(layout, &mut context, &mailbox, from, to);
        if (OPTIONS.get(&mailbox) >> OPTION_ALTERNATE_PATH) & 1 != 0 {
            self.check_port(self.card.chip.qp_port(&migrated(layout, &context)))?;
        }
        let migration = MIGRATION.u32(&context);
        require!(
            [ARMED, REARM, MIGRATED].contains(&migration),
            "there is no migration state {migration}"
        );
        self.check_port(self.card.chip.qp_port(&context))?;
        let mtu = MTU.u8(&context);
        require!(
            to == State::Init || (1..=self.card.chip.spec().mtu).contains(&mtu),
            "the card has no MTU with the code {mtu}"
        );
        self.with_qp(cx, index, |engine| {
            let moves = engine.is_armed() && migration == MIGRATED;
            engine.qp.context = context;
            if moves {
                engine.migrate();
            }
            engine.qp.reports_drained = request.modifier & REPORT_DRAINED != 0;
            engine.enter(to);
        });
        Ok(())
    }

    pub(in crate::mlx) fn any2err(&mut self, cx: &mut Context, request: &mut Request) -> Result {
        self.with_qp(cx, self.qp_index(request), |engine| engine.enter_error());
        Ok(())
    }

    pub(in crate::mlx) fn any2rst(&mut self, cx: &mut Context, request: &mut Request) -> Result {
        let Some(qp) = self.qps.by_index.remove(&self.qp_index(request)) else {
            return Ok(());
        };
        self.card.records.release(&qp.queues.records);
        if request.variant & FROM_ANY_STATE == 0 && qp.state != State::Error {
            self.untidy(
                cx,
                format_args!(
                    "2RST_QP {:#x}: a QP not in ERROR needs opcode modifier 2",
                    qp.number
                ),
            );
        }
        // mlx4 passes neither a mailbox nor the modifier that declines one.
        if request.output == 0 {
            return Ok(());
        }
        request.return_context(cx, &qp.describe())
    }

    pub(in crate::mlx) fn query_qp(&mut self, cx: &mut Context, request: &mut Request) -> Result {
        let qp = self.qps.by_index.get(&self.qp_index(request));
        request.outbox(cx, &qp.map_or([0; MAILBOX_SIZE], Qp::describe))
    }

    /// Names where QP0 (`qp` is 0) or QP1 of the two ports are. A base of zero undoes it.
    pub(in crate::mlx) fn place_special_qps(&mut self, qp: usize, base: u32) -> Result {
        let table = self.card.memory.tables.of(Kind::Qp);
        require!(
            base == 0 || (table.reserved..table.count - 1).contains(&base),
            BadResource,
            "the special QPs are reserved numbers, or lie beyond the table"
        );
        self.qps.special[qp] = Some(base).filter(|&base| base != 0);
        Ok(())
    }
}

macro_rules! transitions {
    ($($name:ident: $from:ident => $to:ident,)+) => {
        impl Hca {
            $(pub(in crate::mlx) fn $name(&mut self, cx: &mut Context, request: &mut Request) -> Result {
                self.transition(cx, request, State::$from, State::$to)
            })+
        }
    };
}

transitions! {
    init2init: Init => Init,
    init2rtr: Init => ReadyToReceive,
    rtr2rts: ReadyToReceive => ReadyToSend,
    rts2rts: ReadyToSend => ReadyToSend,
    sqerr2rts: SendError => ReadyToSend,
    rts2sqd: ReadyToSend => Draining,
    sqd2sqd: Drained => Drained,
    sqd2rts: Drained => ReadyToSend,
}

impl Engine<'_, '_> {
    fn enter(&mut self, state: State) {
        match (self.qp.state, state) {
            (State::Init, State::ReadyToReceive) => {
                self.qp.responder.expected = self.get(RECEIVE_PSN)
            }
            (State::ReadyToReceive, State::ReadyToSend) => {
                self.qp.requester.begin_at(self.get(SEND_PSN))
            }
            _ => {}
        }
        self.qp.state = state;
        self.run();
    }
}
