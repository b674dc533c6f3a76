// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Datagrams: UD, and the MLX transport of QP0 and QP1.

use super::context::{Service, QKEY, VECTOR_PD, VECTOR_PORT, VECTOR_SL};
use super::wqe::{Action, Work};
use super::Engine;
use crate::mlx::counters::Diagnostic;
use crate::mlx::error::{refusal, require, violation, Result};
use crate::mlx::field::{bit, half, Field, Narrow};
use crate::packet::{Deth, Operation, Packet, GRH_SIZE, MANAGEMENT_VL};

/// A Q_Key with this bit stands for the QP's own.
const CONTROLLED_QKEY: u32 = 1 << 31;
const ICRC_SIZE: usize = 4;
const RAW_ON_VL15: Field = bit(0x08, 17);
const RAW_KEEPS_SLID: Field = bit(0x08, 16);
const RAW_DLID: Field = half(0x0c);
/// The LRH's count of words, from its own start to the end of the ICRC.
const PACKET_WORDS: Field = Field::bits(37, 11);

impl Engine<'_, '_> {
    pub(super) fn datagram(&self, work: &Work, psn: u32, mut payload: Vec<u8>) -> Result<Packet> {
        let (vector, qp, qkey, immediate, checksums) = match &work.action {
            Action::Datagram {
                vector,
                qp,
                qkey,
                immediate,
                checksums,
                ..
            } => (vector, *qp, *qkey, *immediate, *checksums),
            Action::Raw(control) => return self.raw_packet(control, &payload),
            _ => unreachable!("a datagram QP sends nothing else"),
        };
        let (port, pd) = (VECTOR_PORT.u8(vector), VECTOR_PD.u32(vector));
        if (port, pd) != (self.port(), self.pd()) {
            return Err(refusal!(
                BadParameter,
                "the address vector is for port {port} and PD {pd}"
            ));
        }
        if checksums.header || checksums.transport {
            let offload = self.card.memory.tables.checksums;
            offload
                .ok_or_else(|| {
                    violation!("a WQE asks for checksums, which INIT_HCA has not enabled")
                })?
                .insert(&mut payload, checksums);
        }
        let mut packet = self.addressed(vector, VECTOR_SL.u8(vector), qp);
        packet.bth.operation = if immediate.is_some() {
            Operation::SendOnlyImmediate
        } else {
            Operation::SendOnly
        };
        packet.bth.solicited = work.solicited;
        packet.bth.psn = psn;
        let qkey = if qkey & CONTROLLED_QKEY != 0 {
            self.get(QKEY)
        } else {
            qkey
        };
        Ok(Packet {
            deth: Some(Deth {
                qkey,
                source_qp: self.qp.number,
            }),
            immediate,
            payload,
            ..packet
        })
    }

    fn raw_packet(&self, control: &[u8], bytes: &[u8]) -> Result<Packet> {
        let mut packet = Packet::parse_datagram(&bytes[..bytes.len().saturating_sub(ICRC_SIZE)])
            .map_err(|error| {
                violation!("the headers of an MLX send are not those of a datagram: {error:?}")
            })?;
        let declared = PACKET_WORDS.get(bytes) * 4;
        require!(
            declared == bytes.len() as u64,
            "an MLX send gathers {} bytes, but its LRH counts {declared} with the ICRC",
            bytes.len()
        );
        require!(
            RAW_DLID.u16(control) == packet.lrh.dlid.0,
            "the DLID of an MLX WQE differs from that of its LRH"
        );
        let is_qp0 = matches!(self.qp.service, Service::Management { qp: 0, .. });
        require!(
            RAW_ON_VL15.is_set(control) == is_qp0,
            "the VL15 flag is for all sends on QP0, and no others"
        );
        packet.lrh.vl = if is_qp0 { MANAGEMENT_VL } else { 0 };
        if !RAW_KEEPS_SLID.is_set(control) {
            packet.lrh.slid = self.source_lid(packet.lrh.slid.0);
        }
        Ok(packet)
    }

    pub(super) fn receive_datagram(&mut self, packet: &Packet) {
        if !packet.is_smp() && packet.deth.map(|deth| deth.qkey) != Some(self.get(QKEY)) {
            let port = self.port();
            return self.cx.agent_mut().port_mut(port).count_bad_qkey();
        }
        let Some(receive) = self.take_receive() else {
            self.note(Diagnostic::DatagramDropped);
            return self.card.trace(format_args!(
                "QP {:#x}: no receive for a datagram",
                self.qp.number
            ));
        };
        let written = (self.fill(&receive, GRH_SIZE as u64, &packet.payload)).and_then(|()| {
            packet
                .grh_bytes()
                .map_or(Ok(()), |grh| self.fill(&receive, 0, &grh))
        });
        match written {
            Ok(()) => {
                self.complete_receive(receive, packet, (GRH_SIZE + packet.payload.len()) as u64)
            }
            Err(syndrome) => {
                self.fail_receive(receive, syndrome);
                self.enter_error();
            }
        }
    }
}
