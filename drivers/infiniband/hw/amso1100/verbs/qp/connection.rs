// SPDX-License-Identifier: GPL-2.0

//! The life of a QP's connection.
//!
//! Verbs and events take turns under the QP's mutex. An accept holds it until it has reported the
//! connection, so the event that closes the connection cannot overtake that.

use core::mem::replace;

use kernel::{
    prelude::*,
    time::{Instant, Monotonic},
};
use rdma::{
    ib::Port,
    verbs::{
        Access, Attempt, Call, Connection, Incoming, Outgoing, QpAttributes, QpEvent, QpState,
        ReadDepths,
    },
};

use super::{Instance, Mode, QueuePair, Side};
use crate::firmware::{
    self,
    message::{Accept, Connect, Kind, ModifyQp, MAX_PRIVATE_DATA},
    Cause, Event,
};

/// Some states of the firmware's QP.
const CLOSING: u32 = 0x08;
const TERMINATING: u32 = 0x10;
const ERROR: u32 = 0x20;

enum Phase {
    /// It has had no connection. The firmware makes nothing of the state that the consumer chose.
    Idle(QpState),
    Connecting(Attempt, Instant<Monotonic>),
    Connected(Connection),
    /// The firmware is closing the connection, after an error or in good order.
    Closing(Connection, Instant<Monotonic>, Result),
    /// The card has let go of its requests, which are flushed.
    Ended,
}

pub(super) struct Control {
    /// There, unless the phase is [`Phase::Ended`].
    instance: Option<Instance>,
    phase: Phase,
    depths: ReadDepths,
    /// The QP is being destroyed.
    retired: bool,
}

impl Control {
    pub(super) fn new(instance: Instance, depths: ReadDepths) -> Self {
        Self {
            instance: Some(instance),
            phase: Phase::Idle(QpState::Reset),
            depths,
            retired: false,
        }
    }

    fn handle(&self) -> Result<u32> {
        let instance = self.instance.as_ref().ok_or(EINVAL)?;
        Ok(instance.object.handle())
    }

    pub(super) fn attributes(&self) -> QpAttributes {
        let state = match self.phase {
            Phase::Idle(state) => state,
            Phase::Connecting(..) => QpState::ReadyToReceive,
            Phase::Connected(_) => QpState::ReadyToSend,
            Phase::Closing(.., Ok(())) => QpState::SendDrained,
            Phase::Closing(.., Err(_)) => QpState::SendError,
            Phase::Ended => QpState::Error,
        };
        QpAttributes {
            state: Some(state),
            access: Some(Access::RemoteRead | Access::RemoteWrite),
            port: Some(Port::FIRST),
            initiator_depth: Some(self.depths.outbound),
            responder_resources: Some(self.depths.inbound),
            ..Default::default()
        }
    }
}

/// Changes of phase. Each is made with the mutex held.
impl QueuePair {
    fn set_firmware_state(&self, control: &Control, state: u32) -> Result {
        let request = ModifyQp::of(control.handle()?).with_state(state);
        self.firmware().call(request).map(drop)
    }

    fn set_depths(&self, control: &mut Control, depths: ReadDepths) -> Result {
        let limits = self.plan.max_depths;
        if depths.outbound > limits.outbound || depths.inbound > limits.inbound {
            return Err(EINVAL);
        }
        let request = ModifyQp::of(control.handle()?)
            .with_ord(depths.outbound.into())
            .with_ird(depths.inbound.into());
        self.firmware().call(request)?;
        control.depths = depths;
        Ok(())
    }

    fn hold_requests(&self) {
        for side in Side::BOTH {
            self.queue(side).lock().enter(Mode::Holding);
        }
    }

    /// Notes that the connection is closing. The first error is the one that is reported.
    fn begin_closing(&self, control: &mut Control, result: Result) {
        control.phase = match replace(&mut control.phase, Phase::Ended) {
            Phase::Connected(connection) => Phase::Closing(connection, Instant::now(), result),
            Phase::Closing(connection, since, first) => {
                Phase::Closing(connection, since, first.and(result))
            }
            other => other,
        };
        if matches!(control.phase, Phase::Closing(..)) {
            self.hold_requests();
        }
    }

    /// Flushes the QP and reports the end of its connection. The card must have let go of it.
    fn finish(&self, control: &mut Control, result: Result) {
        for side in Side::BOTH {
            self.announce_flush(side, |queue| queue.enter(Mode::Flushing));
        }
        match replace(&mut control.phase, Phase::Ended) {
            Phase::Connecting(attempt, _) => attempt.fail(result.err().unwrap_or(ECONNABORTED)),
            Phase::Connected(connection) => connection.close(result),
            Phase::Closing(connection, _, first) => connection.close(first.and(result)),
            Phase::Idle(_) | Phase::Ended => {}
        }
    }

    /// Makes the card let go of the QP, which resets any connection, and finishes.
    ///
    /// The firmware sends no event for that.
    fn abort(&self, control: &mut Control, result: Result) {
        if matches!(control.phase, Phase::Ended) {
            return;
        }
        self.hold_requests();
        if self.set_firmware_state(control, ERROR).is_err() {
            // Destruction cannot fail.
            control.instance = None;
        }
        self.finish(control, result);
    }

    /// Ends the connection for the reason in an event, which may have stopped the QP already.
    fn end(&self, control: &mut Control, event: &Event, result: Result) {
        match event.state() {
            ERROR => self.finish(control, result),
            _ => self.abort(control, result),
        }
    }

    fn close(&self, control: &mut Control) {
        match control.phase {
            Phase::Connected(_) => {
                self.begin_closing(control, Ok(()));
                // If the firmware refuses, the peer was first and an event is on its way.
                let _ = self.set_firmware_state(control, CLOSING);
            }
            Phase::Closing(..) => {}
            _ => self.abort(control, Ok(())),
        }
    }

    /// Replaces the firmware's QP, so that no old request, completion or event can reach the new.
    fn reset(&self, control: &mut Control) -> Result {
        self.abort(control, Ok(()));
        control.instance = None;
        let (instance, send, receive) = self.plan.build()?;
        for (side, queue) in Side::BOTH.into_iter().zip([send, receive]) {
            // Freeing may sleep, so the old queue outlives the lock.
            let _old = replace(&mut *self.queue(side).lock(), queue);
        }
        *control = Control::new(instance, self.plan.max_depths);
        Ok(())
    }

    /// Does what connecting and accepting have in common. Returns the firmware's handle.
    fn prepare(&self, control: &mut Control, call: &Call<'_>) -> Result<u32> {
        if self.plan.objects.is_being_removed() {
            return Err(ENODEV);
        }
        if !matches!(control.phase, Phase::Idle(_)) || call.data().len() > MAX_PRIVATE_DATA {
            return Err(EINVAL);
        }
        self.set_depths(control, call.depths()?)?;
        // A consumer may answer a message before it has heard that it is connected.
        self.send.lock().enter(Mode::Running);
        control.handle()
    }

    fn connect_result(&self, control: &mut Control, event: &Event) {
        if !matches!(control.phase, Phase::Connecting(..)) {
            return;
        }
        let peer = event.result();
        let outcome = event.header().outcome().result();
        let handshake = match outcome.and(peer.handshake(control.depths)) {
            Ok(handshake) => handshake,
            Err(error) => return self.end(control, event, Err(error)),
        };
        let idle = Phase::Idle(QpState::ReadyToReceive);
        if let Phase::Connecting(attempt, _) = replace(&mut control.phase, idle) {
            match attempt.succeed(&handshake) {
                Ok(connection) => control.phase = Phase::Connected(connection),
                Err(error) => self.abort(control, Err(error)),
            }
        }
    }

    /// Reports an error after which the firmware terminates the connection.
    fn fault(&self, control: &mut Control, event: &Event, report: QpEvent, error: Error) {
        self.handle.report(report);
        match (&control.phase, event.state()) {
            // The peer is to get its Terminate message, which a reset now would cut off.
            (Phase::Connected(_) | Phase::Closing(..), CLOSING | TERMINATING) => {
                self.begin_closing(control, Err(error));
            }
            _ => self.end(control, event, Err(error)),
        }
    }
}

/// What consumers, events and the watchdog ask for.
impl QueuePair {
    /// Applies `modify_qp`. Attributes that only InfiniBand has are ignored.
    pub(super) fn change(&self, change: &QpAttributes) -> Result {
        let control = &mut *self.control.lock();
        if control.retired {
            return Err(EINVAL);
        }
        let depths = ReadDepths {
            outbound: change.initiator_depth.unwrap_or(control.depths.outbound),
            inbound: change.responder_resources.unwrap_or(control.depths.inbound),
        };
        if depths != control.depths {
            self.set_depths(control, depths)?;
        }
        match (change.state, &control.phase) {
            (None, _) | (Some(QpState::ReadyToSend), Phase::Connected(_)) => {}
            (Some(state @ (QpState::Init | QpState::ReadyToReceive)), Phase::Idle(_)) => {
                control.phase = Phase::Idle(state);
            }
            (Some(QpState::SendDrained | QpState::SendError), _) => self.close(control),
            (Some(QpState::Error), _) => self.abort(control, Ok(())),
            (Some(QpState::Reset), _) => self.reset(control)?,
            _ => return Err(EINVAL),
        }
        Ok(())
    }

    pub(crate) fn connect(&self, call: Outgoing<'_>) -> Result {
        let control = &mut *self.control.lock();
        let request = Connect::zeroed()
            .with_qp(self.prepare(control, &call)?)
            .with_address(call.remote().ip().octets())
            .with_port(call.remote().port())
            .with_data_length(call.data().len());
        self.firmware().post(request, call.data())?;
        control.phase = Phase::Connecting(call.start(), Instant::now());
        Ok(())
    }

    pub(crate) fn accept(&self, call: Incoming<'_>) -> Result {
        let control = &mut *self.control.lock();
        let qp = self.prepare(control, &call).inspect_err(|_| {
            // The consumer cannot reject after a failed accept, and the peer is waiting.
            let _ = self
                .firmware()
                .release(Kind::ConnectionRequest, call.request().0);
        })?;
        let request = Accept::zeroed()
            .with_qp(qp)
            .with_request(call.request().0)
            .with_data_length(call.data().len());
        if let Err(error) = self.firmware().call_with(request, call.data()) {
            self.abort(control, Err(error));
            return Err(error);
        }
        control.phase = Phase::Connected(call.establish(control.depths));
        Ok(())
    }

    pub(crate) fn handle_event(&self, event: &Event) {
        let control = &mut *self.control.lock();
        let context = control.instance.as_ref().map(|instance| instance.context);
        if context != Some(event.context()) || matches!(control.phase, Phase::Ended) {
            return;
        }
        match event.cause() {
            Cause::ConnectResult => self.connect_result(control, event),
            Cause::PeerClosing => self.begin_closing(control, Ok(())),
            Cause::Closed(result) => self.end(control, event, result),
            Cause::Protocol => self.fault(control, event, QpEvent::InvalidRequest, EPROTO),
            Cause::Access => self.fault(control, event, QpEvent::AccessViolation, EACCES),
            _ => self.fault(control, event, QpEvent::Fatal, EIO),
        }
    }

    /// Aborts a connection that the peer or the firmware has left opening or closing.
    pub(crate) fn end_if_overdue(&self) {
        // Whoever has the lock is waiting for the firmware, with a time-out of its own.
        let Some(mut control) = self.control.try_lock() else {
            return;
        };
        if let Phase::Connecting(_, since) | Phase::Closing(_, since, _) = control.phase {
            if since.elapsed() > firmware::timeout() {
                self.abort(&mut control, Err(ETIMEDOUT));
            }
        }
    }

    pub(crate) fn cancel_attempt(&self) {
        let control = &mut *self.control.lock();
        if matches!(control.phase, Phase::Connecting(..)) {
            self.abort(control, Err(ENODEV));
        }
    }

    /// Ends a QP whose card has been abandoned.
    pub(crate) fn fail(&self) {
        let control = &mut *self.control.lock();
        if !matches!(control.phase, Phase::Ended) {
            self.handle.report(QpEvent::Fatal);
            self.finish(control, Err(EIO));
        }
    }

    /// Destroys the firmware's QP, and with it any connection, for good.
    pub(crate) fn retire(&self) {
        let control = &mut *self.control.lock();
        self.hold_requests();
        control.retired = true;
        control.instance = None;
        // Dropping the phase reports its end. Nothing is flushed: the completions are not wanted.
        control.phase = Phase::Ended;
    }
}
