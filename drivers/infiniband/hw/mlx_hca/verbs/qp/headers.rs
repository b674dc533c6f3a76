// SPDX-License-Identifier: GPL-2.0

//! The headers of the packets of QP0 and QP1, as they are on the wire.

use kernel::prelude::*;
use rdma::{
    ib::{Lid, PKey},
    layout,
    platform::Layout,
    verbs::Route,
};

const ICRC_SIZE: usize = 4;
/// The values of the local route header's "next header".
const NEXT_IS_TRANSPORT: u8 = 2;
const NEXT_IS_GLOBAL: u8 = 3;
/// The global route header's "next header" for an InfiniBand transport header.
const TRANSPORT_PROTOCOL: u8 = 0x1b;
const GLOBAL_VERSION: u8 = 6;
const UD_SEND: u8 = 0x64;
const UD_SEND_IMMEDIATE: u8 = 0x65;

layout! {
    struct Local[8] {
        0x00 31:28 lane: u8;
        0x00 23:20 service_level: u8;
        0x00 17:16 next: u8;
        0x00 15:0 destination: u16;
        0x04 26:16 packet_words: usize;
        0x04 15:0 source: u16;
    }

    struct Global[40] {
        0x00 31:28 version: u8;
        0x00 27:20 traffic_class: u8;
        0x00 19:0 flow_label: u32;
        0x04 31:16 payload_bytes: usize;
        0x04 15:8 next: u8;
        0x04 7:0 hop_limit: u8;
        0x08 source: [u8; 16];
        0x18 destination: [u8; 16];
    }

    /// The base transport header and the datagram header.
    struct Transport[20] {
        0x00 31:24 opcode: u8;
        0x00 23:23 solicited: bool;
        0x00 21:20 padding: usize;
        0x00 15:0 pkey: u16;
        0x04 23:0 destination_qpn: u32;
        0x08 23:0 psn: u32;
        0x0c 31:0 qkey: u32;
        0x10 23:0 source_qpn: u32;
    }
}

/// Everything that the headers of a packet say.
pub(super) struct Envelope<'a> {
    pub(super) route: &'a Route,
    pub(super) lane: u8,
    pub(super) pkey: PKey,
    pub(super) qkey: u32,
    pub(super) psn: u32,
    pub(super) source_qpn: u32,
    pub(super) destination_qpn: u32,
    pub(super) solicited: bool,
    pub(super) immediate: Option<u32>,
    pub(super) payload_bytes: usize,
}

/// The bytes of the headers.
pub(super) struct Headers {
    bytes: [u8; Local::SIZE + Global::SIZE + Transport::SIZE + size_of::<u32>()],
    len: usize,
}

impl Headers {
    fn push(&mut self, header: &[u8]) {
        self.bytes[self.len..][..header.len()].copy_from_slice(header);
        self.len += header.len();
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

impl Envelope<'_> {
    pub(super) fn headers(&self) -> Headers {
        let route = self.route;
        let immediate = self.immediate.map(u32::to_be_bytes);
        let immediate = immediate.as_ref().map_or(&[][..], |bytes| bytes);
        let padded = self.payload_bytes.next_multiple_of(4);
        let after_routing = Transport::SIZE + immediate.len() + padded + ICRC_SIZE;
        let routing = Local::SIZE + route.global.map_or(0, |_| Global::SIZE);
        // The card adds the port's base LID, unless the packet is on a directed route.
        let source = match route.lid {
            Lid::PERMISSIVE => Lid::PERMISSIVE,
            _ => Lid(route.path_bits.into()),
        };

        let mut headers = Headers {
            bytes: [0; 72],
            len: 0,
        };
        let local = Local::zeroed()
            .with_lane(self.lane)
            .with_service_level(route.service_level)
            .with_next(route.global.map_or(NEXT_IS_TRANSPORT, |_| NEXT_IS_GLOBAL))
            .with_destination(route.lid.0)
            .with_packet_words((routing + after_routing) / 4)
            .with_source(source.0);
        headers.push(local.bytes());
        if let Some(route) = &route.global {
            let global = Global::zeroed()
                .with_version(GLOBAL_VERSION)
                .with_traffic_class(route.traffic_class)
                .with_flow_label(route.flow_label)
                .with_payload_bytes(after_routing)
                .with_next(TRANSPORT_PROTOCOL)
                .with_hop_limit(route.hop_limit)
                .with_source(route.source.0)
                .with_destination(route.destination.0);
            headers.push(global.bytes());
        }
        let transport = Transport::zeroed()
            .with_opcode(self.immediate.map_or(UD_SEND, |_| UD_SEND_IMMEDIATE))
            .with_solicited(self.solicited)
            .with_padding(padded - self.payload_bytes)
            .with_pkey(self.pkey.0)
            .with_destination_qpn(self.destination_qpn)
            .with_psn(self.psn)
            .with_qkey(self.qkey)
            .with_source_qpn(self.source_qpn);
        headers.push(transport.bytes());
        headers.push(immediate);
        headers
    }
}

#[kunit_tests(mlx_hca_headers)]
mod tests {
    use super::*;
    use rdma::{
        ib::{Gid, Port, Rate},
        verbs::GlobalRoute,
    };

    const DIRECTED: Route = Route {
        port: Port::FIRST,
        lid: Lid::PERMISSIVE,
        service_level: 0,
        path_bits: 3,
        rate: Rate::UNLIMITED,
        global: None,
    };
    const SMP: Envelope<'static> = Envelope {
        route: &DIRECTED,
        lane: 15,
        pkey: PKey(0xffff),
        qkey: 0,
        psn: 0x100_0007,
        source_qpn: 0,
        destination_qpn: 0,
        solicited: false,
        immediate: None,
        payload_bytes: 256,
    };

    #[test]
    fn a_directed_smp_is_permissive_at_both_ends() {
        let expected =
            b"\xf0\x02\xff\xff\0\x48\xff\xff\x64\0\xff\xff\0\0\0\0\0\0\0\x07\0\0\0\0\0\0\0\0";
        assert!(SMP.headers().bytes() == expected);
    }

    #[test]
    fn lengths_count_every_header_and_the_padding() {
        let global = GlobalRoute {
            source: Gid([1; 16]),
            destination: Gid([2; 16]),
            hop_limit: 9,
            ..GlobalRoute::default()
        };
        let route = Route {
            lid: Lid(0x1234),
            service_level: 5,
            global: Some(global),
            ..DIRECTED
        };
        let envelope = Envelope {
            route: &route,
            lane: 1,
            immediate: Some(0xa1b2_c3d4),
            payload_bytes: 253,
            ..SMP
        };
        let headers = envelope.headers();
        let bytes = headers.bytes();
        assert!(bytes[..17] == *b"\x10\x53\x12\x34\0\x53\0\x03\x60\0\0\0\x01\x1c\x1b\x09\x01");
        assert!(bytes[47..50] == *b"\x02\x65\x30");
        assert!(bytes[68..] == *b"\xa1\xb2\xc3\xd4");
    }
}
