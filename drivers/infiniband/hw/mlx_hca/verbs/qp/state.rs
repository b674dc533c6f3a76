// SPDX-License-Identifier: GPL-2.0

//! Moves a QP between its states.

use kernel::prelude::*;
use rdma::{
    ib::Port,
    verbs::{Access, AccessFlags, QpAttributes, QpChange, QpState, QpType, Transition},
};

use super::{context::QpMailbox, Qp, QpDraft, QpSetup};
use crate::{
    command::{Command, Filled, Mailbox},
    verbs::DataPath,
};

const TO_RESET: Command<(), ()> = Command::new("2RST_QP", 0x21);
const QUERY_QP: Command<(), Mailbox<QpMailbox>> = Command::new("QUERY_QP", 0x22);
/// In the modifier of RTS2SQD_QP: send an event when the queue has drained.
const REPORT_DRAINED: u32 = 1 << 31;

/// The command for any transition but one to the reset state.
fn command_for(Transition { from, to }: Transition) -> Result<Command<Filled, ()>> {
    use QpState::{Error, Init, ReadyToReceive, ReadyToSend, Reset, SendDrained, SendError};

    Ok(match (from, to) {
        (Reset, Init) => Command::new("RST2INIT_QP", 0x19),
        (Init, Init) => Command::new("INIT2INIT_QP", 0x2d),
        (Init, ReadyToReceive) => Command::new("INIT2RTR_QP", 0x1a),
        (ReadyToReceive, ReadyToSend) => Command::new("RTR2RTS_QP", 0x1b),
        (ReadyToSend, ReadyToSend) => Command::new("RTS2RTS_QP", 0x1c),
        (SendError, ReadyToSend) => Command::new("SQERR2RTS_QP", 0x1d),
        (ReadyToSend, SendDrained) => Command::new("RTS2SQD_QP", 0x1f),
        (SendDrained, SendDrained) => Command::new("SQD2SQD_QP", 0x38),
        (SendDrained, ReadyToSend) => Command::new("SQD2RTS_QP", 0x20),
        (_, Error) => Command::new("2ERR_QP", 0x1e),
        _ => return Err(EINVAL),
    })
}

/// What the driver remembers between changes.
#[derive(Clone, Copy)]
pub(super) struct State {
    /// The card may have moved on from this to an error state, but never to or from reset.
    current: QpState,
    port: Port,
    access: AccessFlags,
    responder_resources: u8,
}

impl State {
    pub(super) fn new(port: Option<Port>) -> Self {
        Self {
            current: QpState::Reset,
            port: port.unwrap_or(Port::FIRST),
            access: AccessFlags::empty(),
            responder_resources: 0,
        }
    }

    fn after(&self, to: QpState, change: &QpAttributes) -> Self {
        // A route names the port too, which may have changed by migration since it was last given.
        let port = change.port.or(change.route.map(|route| route.port));
        Self {
            current: to,
            port: port.unwrap_or(self.port),
            access: change.access.unwrap_or(self.access),
            responder_resources: change
                .responder_resources
                .unwrap_or(self.responder_resources),
        }
    }

    /// What the peer can really do: reads and atomic operations need resources to answer them.
    fn granted(&self) -> AccessFlags {
        match self.responder_resources {
            0 => self.access & Access::RemoteWrite,
            _ => self.access,
        }
    }
}

impl<C: DataPath> Qp<C> {
    pub(super) fn apply(&self, state: &mut State, change: &QpChange) -> Result {
        let transition = change.transition(state.current)?;
        let next = state.after(transition.to, change);
        let is_reset = state.current == QpState::Reset;
        if change
            .mtu
            .is_some_and(|mtu| mtu as u32 > C::RULES.max_mtu as u32)
            || is_reset != (transition.from == QpState::Reset)
        {
            return Err(EINVAL);
        }
        let commands = self.hca.commands();
        let outcome = match transition.to {
            QpState::Reset if is_reset => return Ok(()),
            QpState::Reset => commands.run(Self::to_reset(), self.qpn(), &()),
            _ => self.run_transition(transition, change, &next),
        };
        // Every QP of a failed card has stopped, and consumers must be able to drain theirs.
        if !(commands.is_quiet() && matches!(transition.to, QpState::Reset | QpState::Error)) {
            outcome?;
        }
        *state = next;

        if let Some(queues) = &self.queues {
            queues.follow(transition.to, change);
        }
        // A link may come up only while something answers the subnet manager.
        match (self.facts.kind, transition.to) {
            (QpType::Smi, QpState::ReadyToReceive) => self.hca.open_port(next.port)?,
            (QpType::Smi, QpState::Reset | QpState::Error) => self.hca.close_port(next.port),
            _ => {}
        }
        Ok(())
    }

    fn run_transition(
        &self,
        transition: Transition,
        change: &QpAttributes,
        next: &State,
    ) -> Result {
        let command = command_for(transition)?;
        if let (QpState::Reset, Some(queues)) = (transition.from, &self.queues) {
            queues.prepare_sends();
        }
        let setup = QpSetup {
            facts: &self.facts,
            backing: &self.backing,
            transition,
            change,
            port: next.port,
        };
        let mut draft = QpDraft::EMPTY;
        draft.fill(&self.hca, &setup, next.granted());
        C::finish_qp(&self.hca, &setup, &mut draft);
        let drains =
            (transition.from, transition.to) == (QpState::ReadyToSend, QpState::SendDrained);
        let report = if drains && change.draining {
            REPORT_DRAINED
        } else {
            0
        };
        self.hca
            .commands()
            .run(command, self.qpn() | report, &|mailbox| {
                draft.write(mailbox)
            })
    }

    pub(super) fn read_back(&self, state: &mut State) -> Result<QpAttributes> {
        if state.current == QpState::Reset {
            return Ok(QpAttributes::default());
        }
        let context = self
            .hca
            .commands()
            .run(QUERY_QP, self.qpn(), &())?
            .context();
        let mut attributes = context.attributes(&self.hca, &self.facts);
        let current = attributes.state.filter(|&state| state != QpState::Reset);
        state.current = current.ok_or(EIO)?;
        if state.current == QpState::Init {
            // Hermon learns its port only on the way to the next state.
            attributes.port = Some(state.port);
        }
        Ok(attributes)
    }

    /// Stops the card from using the QP, before its memory is freed.
    pub(super) fn take_back(&self, state: &State) {
        if state.current == QpState::Reset {
            return;
        }
        self.hca
            .commands()
            .teardown(Self::to_reset(), self.qpn(), &());
        if self.facts.kind == QpType::Smi {
            self.hca.close_port(state.port);
        }
    }

    fn to_reset() -> Command<(), ()> {
        TO_RESET.op_mod(C::RULES.reset_qp_modifier)
    }
}

#[kunit_tests(mlx_hca_qp_state)]
mod tests {
    use super::*;

    #[test]
    fn reads_need_responder_resources() {
        let change = |access, responder_resources| QpAttributes {
            access,
            responder_resources,
            ..QpAttributes::default()
        };
        let both = Access::RemoteRead | Access::RemoteWrite;
        let state = State::new(None).after(QpState::Init, &change(Some(both), None));
        assert_eq!(state.granted(), Access::RemoteWrite.into());
        let state = state.after(QpState::ReadyToReceive, &change(None, Some(1)));
        assert_eq!(state.granted(), both);
    }
}
