// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What an RC responder sends back, in the order of the requests.

use super::requester::choose;
use super::{Engine, PSN_MASK};
use crate::mlx::eq::Notice;
use crate::mlx::memory::Access;
use crate::mlx::timer::Timer;
use crate::packet::{Aeth, Operation, Packet, Reth};
use std::time::Duration;

pub const SYNDROME_KIND: u8 = 0x60;
pub const SYNDROME_CODE: u8 = 0x1f;
pub const ACK: u8 = 0x00;
pub const RNR_NAK: u8 = 0x20;
pub const NAK: u8 = 0x60;
/// An acknowledgement that gives no count of credits.
pub const PLAIN_ACK: u8 = ACK | SYNDROME_CODE;

const READ_RESPONSES: [Operation; 4] = [
    Operation::ReadResponseFirst,
    Operation::ReadResponseMiddle,
    Operation::ReadResponseLast,
    Operation::ReadResponseOnly,
];

#[derive(Clone, Copy)]
pub enum Nak {
    Sequence = 0,
    InvalidRequest = 1,
    Access = 2,
    Operation = 3,
}

pub enum Body {
    /// An ACK or NAK with this syndrome.
    Syndrome(u8),
    /// The value that an atomic found.
    Original(u64),
    /// What is left of a read.
    Data { rest: Reth, pd: u32, first: bool },
}

pub struct Reply {
    psn: u32,
    msn: u32,
    body: Body,
}

impl Engine<'_, '_> {
    pub(super) fn reply(&mut self, psn: u32, body: Body) {
        let responder = &mut self.qp.responder;
        responder.replies.push_back(Reply {
            psn,
            msn: responder.messages & PSN_MASK,
            body,
        });
    }

    /// Sends up to `budget` packets, and leaves the rest to a timer.
    pub(super) fn send_replies(&mut self, budget: u64) {
        for _ in 0..budget {
            let Some(reply) = self.qp.responder.replies.pop_front() else {
                return;
            };
            self.send_reply(reply);
        }
        Timer::Work(self.qp.index).set(self.cx, Duration::ZERO);
    }

    fn send_reply(&mut self, Reply { psn, msn, body }: Reply) {
        let mut packet = Packet {
            aeth: Some(Aeth {
                syndrome: PLAIN_ACK,
                msn,
            }),
            ..self.to_peer()
        };
        packet.bth.psn = psn;
        match body {
            Body::Syndrome(syndrome) => {
                (packet.bth.operation, packet.aeth) =
                    (Operation::Acknowledge, Some(Aeth { syndrome, msn }));
            }
            Body::Original(value) => {
                (packet.bth.operation, packet.atomic_ack) =
                    (Operation::AtomicAcknowledge, Some(value));
            }
            Body::Data { rest, pd, first } => {
                let length = u64::from(rest.length).min(self.mtu());
                let data = self.remote(rest.rkey, pd, Access::RemoteRead, rest.address, length);
                let Ok(payload) = data
                    .and_then(|extents| extents.read(self.cx.dma))
                    .inspect_err(|error| self.report(error))
                else {
                    self.send_reply(Reply {
                        psn,
                        msn,
                        body: Body::Syndrome(NAK | Nak::Access as u8),
                    });
                    return self.break_down(Notice::AccessError);
                };
                let rest = Reth {
                    address: rest.address.wrapping_add(length),
                    length: rest.length - length as u32,
                    ..rest
                };
                let last = rest.length == 0;
                (packet.bth.operation, packet.payload) =
                    (choose(READ_RESPONSES, first, last), payload);
                packet.aeth = packet.aeth.filter(|_| first || last);
                if !last {
                    let body = Body::Data {
                        rest,
                        pd,
                        first: false,
                    };
                    self.qp.responder.replies.push_front(Reply {
                        psn: (psn + 1) & PSN_MASK,
                        msn,
                        body,
                    });
                }
            }
        }
        self.send(packet);
    }
}
