// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How a packet leaves a port, crosses a switch and reaches an agent.

use super::{End, Event, Fabric, News, NodeId};
use crate::agent::{Counter, Origin, PortState};
use crate::mad::{class, method, Mad};
use crate::packet::{Bth, Deth, Grh, Lid, Lrh, Packet, GSI_QKEY};

/// A packet that has crossed this many switches is going round in circles.
pub(super) const MAX_HOPS: u8 = 64;
/// With this many packets in flight, switches stop replicating: the multicast tables have a loop.
const STORM: usize = 1 << 16;

impl Fabric {
    /// Sends a packet that starts at this node. A switch's own packets start at port 0.
    pub(crate) fn send(&mut self, node: NodeId, port: u8, mut packet: Packet) {
        let end = End { node, port };
        if !packet.is_smp() && port != 0 {
            match self.port(end).lane(0, packet.lrh.sl) {
                Some(lane) => packet.lrh.vl = lane,
                None => return self.port_mut(end).count(Counter::TransmitDiscards, 1),
            }
        }
        self.tap(&packet);
        if let (Some(adapter), true) = (self.nodes[node.0].adapter, packet.is_smp()) {
            packet
                .mad()
                .inspect(|smp| self.census.count(adapter, smp, self.now));
            if self.loses_smp() {
                return;
            }
        }
        if port == 0 {
            self.relay(end, packet, 0);
        } else if self.port(end).has_lid(packet.lrh.dlid) {
            self.tell(end, News::Packet(packet));
        } else {
            self.transmit(end, packet, 0);
        }
    }

    pub(super) fn tap(&mut self, packet: &Packet) {
        if let Some(tapped) = &mut self.tapped {
            tapped.push(packet.to_bytes());
        }
    }

    fn loses_smp(&mut self) -> bool {
        let lost = self.happens(self.smp_loss);
        self.census.period.lost += u64::from(lost);
        lost
    }

    /// Puts a packet on the cable at `end`, which may be a port that does not exist.
    pub(super) fn transmit(&mut self, end: End, packet: Packet, hops: u8) {
        let Some(&cable) = self.cable(end) else {
            return;
        };
        let port = self.port_mut(end);
        let needed = if packet.is_smp() {
            PortState::Init
        } else {
            PortState::Active
        };
        if port.state() < needed || packet.payload.len() > port.mtu() {
            return port.count(Counter::TransmitDiscards, 1);
        }
        port.count(Counter::TransmitPackets, 1);
        port.count(
            if packet.lrh.dlid.is_multicast() {
                Counter::MulticastTransmitPackets
            } else {
                Counter::UnicastTransmitPackets
            },
            1,
        );
        port.count(Counter::TransmitWords, packet.words());
        if self.happens(cable.loss) {
            return self.port_mut(cable.peer).count(Counter::ReceiveErrors, 1);
        }
        self.events
            .push_back((cable.peer, Event::Arrival { packet, hops }));
    }

    /// Takes a packet off the cable at `end`, and returns it if it is for an adapter's model.
    pub(super) fn arrive(&mut self, end: End, packet: Packet, hops: u8) -> Option<Packet> {
        let port = self.port_mut(end);
        let needed = if packet.is_smp() {
            PortState::Init
        } else {
            PortState::Armed
        };
        if port.state() < needed {
            return None;
        }
        port.count(Counter::ReceivePackets, 1);
        port.count(
            if packet.lrh.dlid.is_multicast() {
                Counter::MulticastReceivePackets
            } else {
                Counter::UnicastReceivePackets
            },
            1,
        );
        port.count(Counter::ReceiveWords, packet.words());
        let dlid = packet.lrh.dlid;
        let addressed = port.has_lid(dlid) || dlid.is_multicast() || dlid == Lid::PERMISSIVE;
        if self.agent(end.node).is_switch() {
            self.relay(end, packet, hops);
        } else if addressed && self.is_adapter(end.node) {
            return (!(packet.is_smp() && self.loses_smp())).then_some(packet);
        } else if addressed {
            self.consume(end, packet);
        }
        None
    }

    /// Moves a packet across a switch from its port `input`.
    pub(super) fn relay(&mut self, input: End, packet: Packet, hops: u8) {
        let dlid = packet.lrh.dlid;
        if !packet.is_smp() && self.port(input).filters(packet.bth.pkey, true) {
            return self
                .port_mut(input)
                .count(Counter::ReceiveConstraintErrors, 1);
        }
        if dlid == Lid::PERMISSIVE {
            return self.consume(input, packet);
        }
        if hops >= MAX_HOPS {
            return self.port_mut(input).count(Counter::RelayErrors, 1);
        }
        if dlid.is_multicast() {
            return self.replicate(input, &packet, hops);
        }
        let agent = self.agent_mut(input.node);
        let (ports, is_own) = (agent.port_count(), agent.port(0).has_lid(dlid));
        match agent.switch.as_mut().map(|switch| switch.route(dlid)) {
            Some(0) if is_own => self.consume(input, packet),
            Some(output) if (1..=ports).contains(&output) && output != input.port => {
                self.leave(input, output, packet, hops);
            }
            _ => self.port_mut(input).count(Counter::RelayErrors, 1),
        }
    }

    fn replicate(&mut self, input: End, packet: &Packet, hops: u8) {
        let outputs: Vec<_> = self.multicast_ports(input, packet.lrh.dlid).collect();
        for output in outputs {
            if self.events.len() < STORM {
                self.leave(input, output, packet.clone(), hops);
            }
        }
    }

    fn leave(&mut self, input: End, output: u8, mut packet: Packet, hops: u8) {
        let end = End {
            port: output,
            ..input
        };
        if !packet.is_smp() {
            let port = self.port_mut(end);
            if port.filters(packet.bth.pkey, false) {
                return port.count(Counter::TransmitConstraintErrors, 1);
            }
            match port.lane(input.port, packet.lrh.sl) {
                Some(lane) => packet.lrh.vl = lane,
                None => return port.count(Counter::TransmitDiscards, 1),
            }
        }
        self.transmit(end, packet, hops + 1);
    }

    /// Takes a packet that is for a switch or a stand-in host itself.
    fn consume(&mut self, end: End, packet: Packet) {
        let on_qp0 = packet.bth.dest_qp == 0;
        let Some(mad) = packet
            .mad()
            .filter(|mad| mad.is_smp() == on_qp0 && packet.is_smp() == on_qp0)
        else {
            return;
        };
        if mad.class() == class::DIRECTED {
            return self.follow_directions(end, packet.lrh, mad);
        }
        let own = self.agent(end.node).end_port(end.port);
        let port = self.agent_mut(end.node).port_mut(own);
        let pkey = match port.find_pkey(packet.bth.pkey) {
            _ if on_qp0 => packet.bth.pkey,
            Some(index) => port.pkey(index),
            None => return port.count_bad_pkey(),
        };
        let Some(deth) = packet.deth.filter(|deth| on_qp0 || deth.qkey == GSI_QKEY) else {
            return port.count_bad_qkey();
        };
        if mad.class() == class::ADMINISTRATION && mad.is_response() {
            return self.take_path(end, &mad);
        }
        let Some(answer) = self.ask_agent(end, &mad) else {
            return;
        };
        let reply = Packet {
            lrh: Lrh {
                dlid: packet.lrh.slid,
                slid: packet.lrh.dlid,
                ..packet.lrh
            },
            grh: packet.grh.map(|grh| Grh {
                sgid: grh.dgid,
                dgid: grh.sgid,
                ..grh
            }),
            bth: Bth {
                pkey,
                dest_qp: deth.source_qp,
                ..packet.bth
            },
            deth: Some(Deth {
                source_qp: packet.bth.dest_qp,
                ..deth
            }),
            payload: answer.0.to_vec(),
            ..packet
        };
        self.send(end.node, own, reply);
    }

    /// What the agent sends back for a request from the wire.
    pub(super) fn ask_agent(&mut self, end: End, request: &Mad) -> Option<Mad> {
        let answer = self.process_mad(end.node, end.port, request, Origin { check_m_key: true });
        answer.filter(|_| matches!(request.method(), method::GET | method::SET))
    }
}
