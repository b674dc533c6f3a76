// SPDX-License-Identifier: GPL-2.0

//! The events, and who hears of each.

use kernel::{prelude::*, sync::Arc};
use rdma::{
    ib::Port,
    layout,
    platform::{Layout, Throttle},
    verbs::{PortEvent, QpEvent, SrqEvent},
};

use crate::{
    command::{Commands, Status},
    limits::Features,
    port::PortNews,
};

const COMPLETION: u8 = 0x00;
const CQ_ERROR: u8 = 0x04;
const PORT_CHANGE: u8 = 0x09;
const COMMAND: u8 = 0x0a;
const ECC: u8 = 0x0e;
const EQ_OVERFLOW: u8 = 0x0f;
const FATAL_WARNING: u8 = 0x1b;
const PORT_MANAGEMENT: u8 = 0x1d;
const RECOVERABLE_ERROR: u8 = 0x3e;

const QP_EVENTS: [(u8, QpEvent); 8] = [
    (0x01, QpEvent::PathMigrated),
    (0x02, QpEvent::Established),
    (0x03, QpEvent::Drained),
    (0x05, QpEvent::Fatal),
    (0x07, QpEvent::PathMigrationFailed),
    (0x10, QpEvent::InvalidRequest),
    (0x11, QpEvent::AccessViolation),
    (0x13, QpEvent::LastRequestReached),
];
const SRQ_EVENTS: [(u8, SrqEvent); 2] = [(0x12, SrqEvent::Fatal), (0x14, SrqEvent::LimitReached)];

const PORT_ACTIVE: u8 = 4;
const CQ_OVERRUN: u8 = 1;
const TOO_HOT: u8 = 0;
const BAD_CABLE: u8 = 1;
const UNSUPPORTED_CABLE: u8 = 2;

layout! {
    /// An entry of an event queue. Its kind decides which of the other fields it has.
    pub(super) struct Eqe[0x20] {
        0x00 23:16 kind: u8;
        0x00 7:0 subtype: u8;
        /// The number of the CQ, QP or SRQ.
        0x04 23:0 object: u32;
        0x04 15:0 token: u16;
        /// In degrees Celsius.
        0x04 31:16 temperature: u16;
        0x04 15:0 threshold: u16;
        0x04 7:0 cable_port: u8;
        0x0c 29:28 port: u8;
        0x0c 7:0 status: Status;
        0x0c 7:0 syndrome: u8;
        0x10 63:0 output: u64;
    }
}

/// Gets the events of the verbs objects, mostly in hard interrupt context.
///
/// A number is as the card gave it, so its object may be gone or may never have existed.
pub trait EventSink: Send + Sync + 'static {
    /// An armed CQ has a new completion.
    fn completion(&self, cqn: u32);

    /// The card has failed, and will report no more completions. Called again and again.
    fn flush(&self);

    /// A CQ has overrun, or the card cannot write to it.
    fn cq_error(&self, cqn: u32);

    /// Something has happened to a QP.
    fn qp_event(&self, qpn: u32, event: QpEvent);

    /// Something has happened to an SRQ.
    fn srq_event(&self, srqn: u32, event: SrqEvent);
}

/// The kinds of event to ask the card for, one bit each. Completions need no asking.
pub(super) fn wanted_events(has_srqs: bool, features: Features) -> u64 {
    let of_srqs = |&(kind, _): &(u8, _)| has_srqs || kind < SRQ_EVENTS[0].0;
    let bit = |kind: u8| 1u64 << kind;
    let general: u64 = [CQ_ERROR, PORT_CHANGE, COMMAND, ECC]
        .into_iter()
        .map(bit)
        .sum();
    let qp: u64 = QP_EVENTS
        .into_iter()
        .filter(of_srqs)
        .map(|(kind, _)| bit(kind))
        .sum();
    let srq: u64 = SRQ_EVENTS.into_iter().map(|(kind, _)| bit(kind)).sum();
    let optional = u64::from(features.reports_heat) << FATAL_WARNING
        | u64::from(features.reports_port_changes) << PORT_MANAGEMENT
        | u64::from(features.reports_cables) << RECOVERABLE_ERROR;
    general | optional | qp | if has_srqs { srq } else { 0 }
}

pub(super) struct Dispatcher {
    pub(super) commands: Arc<Commands>,
    pub(super) sink: Arc<dyn EventSink>,
    pub(super) news: Arc<PortNews>,
    pub(super) warnings: Throttle,
}

impl Dispatcher {
    #[inline]
    pub(super) fn dispatch(&self, event: &Eqe) {
        match event.kind() {
            COMPLETION => self.sink.completion(event.object()),
            COMMAND => self
                .commands
                .complete(event.token(), event.status(), event.output()),
            _ => self.dispatch_rare(*event),
        }
    }

    /// Takes a copy, so that the common events can stay in registers.
    #[cold]
    fn dispatch_rare(&self, event: Eqe) {
        let (kind, device) = (event.kind(), self.commands.device());
        if let Some(&(_, what)) = QP_EVENTS.iter().find(|known| known.0 == kind) {
            return self.sink.qp_event(event.object(), what);
        }
        if let Some(&(_, what)) = SRQ_EVENTS.iter().find(|known| known.0 == kind) {
            return self.sink.srq_event(event.object(), what);
        }
        match kind {
            CQ_ERROR => {
                let cause = match event.syndrome() {
                    CQ_OVERRUN => "overrun",
                    _ => "access violation",
                };
                // A program can cause this at will, and is told itself.
                dev_dbg!(device, "CQ {:#x}: {}\n", event.object(), cause);
                self.sink.cq_error(event.object());
            }
            PORT_CHANGE => {
                let what = match event.subtype() {
                    PORT_ACTIVE => PortEvent::Active,
                    _ => PortEvent::Down,
                };
                if let Some(port) = Port::new(event.port()) {
                    self.news.link_changed(port);
                    self.commands.events().port(port, what);
                }
            }
            PORT_MANAGEMENT => self.news.receive(&event.cast(), self.commands.events()),
            _ => self.log(&event),
        }
    }

    fn log(&self, event: &Eqe) {
        let device = self.commands.device();
        let warn = |message: kernel::fmt::Arguments<'_>| {
            if self.warnings.allows() {
                dev_warn!(device, "{}\n", message);
            }
        };
        match (event.kind(), event.subtype()) {
            (ECC, _) => warn(fmt!("the card has detected a memory error")),
            (EQ_OVERFLOW, _) => warn(fmt!("an event queue has overflowed")),
            (FATAL_WARNING, TOO_HOT) => warn(fmt!(
                "the card is too hot: {} degrees Celsius, with a limit of {}",
                event.temperature(),
                event.threshold()
            )),
            (RECOVERABLE_ERROR, BAD_CABLE) => {
                warn(fmt!("the cable of port {} is bad", event.cable_port()));
            }
            (RECOVERABLE_ERROR, UNSUPPORTED_CABLE) => warn(fmt!("a cable is not supported")),
            (kind, subtype) => dev_dbg!(device, "unknown event {:#04x}.{}\n", kind, subtype),
        }
    }
}

#[kunit_tests(mlx_hca_event)]
mod tests {
    use super::*;

    #[test]
    fn srq_events_need_srqs() {
        assert_eq!(wanted_events(true, Features::default()), 0x1f_46be);
        assert_eq!(wanted_events(false, Features::default()), 0x03_46be);
    }
}
