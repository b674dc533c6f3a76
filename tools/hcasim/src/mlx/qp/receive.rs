// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Receive WQEs, and the checks that every arriving packet passes.

use super::buffer::{Buffer, Segment, UNIT};
use super::context::{Service, VECTOR_DLID};
use super::{Engine, Slot, State};
use crate::mlx::counters::Direction;
use crate::mlx::cq::{Arrival, Outcome, Syndrome};
use crate::mlx::eq::Notice;
use crate::mlx::error::{require, Result};
use crate::mlx::field::{word, Field, Narrow};
use crate::mlx::memory::Ring;
use crate::mlx::record::Record;
use crate::mlx::srq::XrcTarget;
use crate::mlx::Card;
use crate::packet::Packet;

/// The L_Key that ends a scatter list.
const END_OF_LIST: u32 = 0x100;
const KEY: Field = word(4);
const FULL_MEMBER: u16 = 1 << 15;

pub enum ReceiveQueue {
    Own {
        ring: Ring,
        record: Record,
        /// The bytes of a WQE that come before its scatter list.
        header: usize,
    },
    Shared(u32),
    /// XRC: each request names an SRQ in this domain. A QP that only sends has none.
    Domain(Option<u32>),
}

pub struct Receive {
    pub(super) slot: Slot,
    pub(super) buffer: Buffer,
    xrc: Option<XrcTarget>,
}

impl Receive {
    pub(in crate::mlx) fn parse(card: &Card, slot: Slot, pd: u32, list: &[u8]) -> Result<Self> {
        let entries = list
            .chunks(UNIT)
            .take_while(|entry| KEY.u32(entry) != END_OF_LIST);
        // iPXE's Arbel driver leaves zeros after its two entries.
        require!(
            card.faults.ipxe || entries.clone().skip(1).all(|entry| entry != [0; UNIT]),
            "the scatter list of receive WQE {} does not end with L_Key {END_OF_LIST:#x}",
            slot.counter
        );
        Ok(Self {
            slot,
            xrc: None,
            buffer: Buffer {
                pd,
                segments: entries.map(Segment::memory).collect(),
            },
        })
    }
}

impl Engine<'_, '_> {
    fn fetch_receive(&mut self) -> Result<Option<Receive>> {
        let (ring, record, header) = match self.qp.queues.receive {
            ReceiveQueue::Shared(srq) => return self.card.take_from_srq(self.cx, srq),
            ReceiveQueue::Domain(_) => {
                let Some(target) = self.qp.responder.xrc else {
                    return Ok(None);
                };
                let receive = self.card.take_from_srq(self.cx, target.srq)?;
                return Ok(receive.map(|receive| Receive {
                    xrc: Some(target),
                    ..receive
                }));
            }
            ReceiveQueue::Own {
                ring,
                record,
                header,
            } => (ring, record, header),
        };
        let counter = self.qp.responder.consumed;
        let posted = record.counter(self.cx, self.card)?.wrapping_sub(counter) as u16;
        if posted == 0 {
            return Ok(None);
        }
        require!(
            u32::from(posted) <= ring.size(),
            "{posted} receives are posted in a ring of {}",
            ring.size()
        );
        let wqe = ring.entry(self.cx.dma, &self.card.memory, counter)?;
        self.qp.responder.consumed = counter.wrapping_add(1);
        Receive::parse(
            self.card,
            Slot::new(&ring, counter),
            self.pd(),
            &wqe[header..],
        )
        .map(Some)
    }

    /// The receive that a broken message left unused, or else the next one.
    pub(super) fn take_receive(&mut self) -> Option<Receive> {
        self.qp.responder.receive.take().or_else(|| {
            self.fetch_receive().unwrap_or_else(|error| {
                self.report(&error);
                self.qp.responder.jammed = true;
                self.break_down(Notice::QpFatal);
                None
            })
        })
    }

    /// Writes part of a message. On failure, says what the receive's CQE should.
    pub(super) fn fill(
        &self,
        receive: &Receive,
        offset: u64,
        data: &[u8],
    ) -> std::result::Result<(), Syndrome> {
        if offset + data.len() as u64 > receive.buffer.length() {
            return Err(Syndrome::LocalLength);
        }
        self.scatter(&receive.buffer, offset, data)
            .map_err(|error| {
                self.report(&error);
                Syndrome::LocalProtection
            })
    }

    pub(super) fn complete_receive(&mut self, receive: Receive, packet: &Packet, length: u64) {
        let pkey_index = self
            .cx
            .agent()
            .port(self.port())
            .find_pkey(packet.bth.pkey)
            .unwrap_or(0);
        let arrival = Arrival {
            packet,
            length,
            source_qp: packet
                .deth
                .map_or(self.get(super::context::REMOTE_QP), |deth| deth.source_qp),
            pkey_index: pkey_index as u16,
            path_bits: self.path_bits(packet.lrh.dlid.0),
            ip: (self.card.memory.tables.checksums)
                .filter(|_| self.qp.service == Service::Ud)
                .and_then(|offload| offload.examine(&packet.payload)),
        };
        self.complete_for(receive.xrc, receive.slot, Outcome::Received(arrival));
    }

    pub(super) fn fail_receive(&mut self, Receive { slot, xrc, .. }: Receive, syndrome: Syndrome) {
        let last_slot = match self.qp.queues.receive {
            ReceiveQueue::Own { ring, .. } if slot.counter % ring.size() == ring.size() - 1 => {
                Some(ring.start as u32)
            }
            _ => None,
        };
        self.complete_for(
            xrc,
            slot,
            Outcome::ReceiveFailed {
                syndrome,
                last_slot,
            },
        );
    }

    fn admits_pkey(&self, pkey: u16) -> bool {
        match self.qp.service {
            Service::Management { qp, port } => {
                qp == 0 || self.cx.agent().port(port).find_pkey(pkey).is_some()
            }
            _ => {
                let own = self.pkey();
                own | FULL_MEMBER == pkey | FULL_MEMBER
                    && (own | pkey) & FULL_MEMBER != 0
                    && pkey & !FULL_MEMBER != 0
            }
        }
    }

    pub(super) fn receive(&mut self, port: u8, packet: &Packet) {
        let service = self.qp.service;
        let for_this_port = packet.lrh.dlid.is_multicast()
            || packet
                .grh
                .is_none_or(|grh| self.cx.agent().port(port).has_gid(&grh.dgid));
        if matches!(self.qp.state, State::Init | State::Error)
            || packet.bth.transport != service.transport()
            || packet.is_smp() != matches!(service, Service::Management { qp: 0, .. })
            || !for_this_port
            || service.is_connected() && !self.follow_peer(port, packet)
            || port != self.port()
        {
            return;
        }
        if !self.admits_pkey(packet.bth.pkey) {
            return self.cx.agent_mut().port_mut(port).count_bad_pkey();
        }
        self.note_packet(Direction::In, packet);
        match service {
            Service::Ud | Service::Management { .. } => self.receive_datagram(packet),
            _ if packet.lrh.slid.0 != VECTOR_DLID.u16(self.primary_path()) => {}
            Service::Rc | Service::Xrc if super::responses::is_response(packet) => {
                self.take_response(packet)
            }
            Service::Rc | Service::Uc | Service::Xrc => self.take_request(packet),
        }
    }
}
