// SPDX-License-Identifier: GPL-2.0

//! Routes in the card's form, for datagrams and for the paths of a QP.

use kernel::prelude::*;
use rdma::{
    ib::{Gid, Lid, Port, Rate},
    layout,
    verbs::{AddressHandle, GlobalRoute, Route},
};

use super::{domain::Domain, DataPath, Device, Verbs};

layout! {
    /// The address of a datagram, or the start of a path.
    pub struct Address[0x20] {
        0x00 25:24 port: u8;
        /// Only a datagram has this.
        0x00 23:0 pd: u32;
        /// Only a path has this.
        0x00 6:0 pkey_index: u16;
        0x04 23:23 is_global: bool;
        0x04 22:16 path_bits: u8;
        0x04 15:0 lid: u16;
        /// Only a path has this.
        0x08 31:27 timeout: u8;
        0x08 23:16 gid_index: u8;
        0x08 11:8 rate: u8;
        0x08 7:0 hop_limit: u8;
        0x0c 31:28 service_level: u8;
        0x0c 27:20 traffic_class: u8;
        0x0c 19:0 flow_label: u32;
        0x10 gid: [u8; 16];
    }
}

impl Address {
    /// Encodes a route, apart from its port. `rate` is in the chip's own code.
    pub(super) fn of(route: &Route, rate: u8) -> Self {
        let global = route.global.unwrap_or_default();
        Self::zeroed()
            .with_lid(route.lid.0)
            .with_path_bits(route.path_bits)
            .with_service_level(route.service_level)
            .with_rate(rate)
            .with_is_global(route.global.is_some())
            .with_gid(global.destination.0)
            .with_gid_index(global.source_index)
            .with_hop_limit(global.hop_limit)
            .with_traffic_class(global.traffic_class)
            .with_flow_label(global.flow_label)
    }

    /// The reverse of [`Self::of`].
    pub(super) fn route(&self, port: Port, rate: Rate) -> Route {
        let global = GlobalRoute {
            destination: Gid(self.gid()),
            source_index: self.gid_index(),
            source: Gid::default(),
            flow_label: self.flow_label(),
            hop_limit: self.hop_limit(),
            traffic_class: self.traffic_class(),
        };
        Route {
            port,
            lid: Lid(self.lid()),
            service_level: self.service_level(),
            path_bits: self.path_bits(),
            rate,
            global: self.is_global().then_some(global),
        }
    }
}

/// An address handle. The card has no part in it: each WQE carries a copy.
pub struct Ah {
    pub(super) address: Address,
    /// QP0 and QP1 build their own headers from this.
    pub(super) route: Route,
}

impl<C: DataPath> AddressHandle<Verbs<C>> for Ah {
    fn create(device: &Device<C>, domain: &Domain, route: &Route) -> Result<Self> {
        let address = Address::of(route, C::encode_rate(&device.hca, route.port, route.rate))
            .with_port(route.port.number())
            .with_pd(domain.pd.number());
        Ok(Self {
            address: C::finish_address(&device.hca, address, route),
            route: *route,
        })
    }
}

#[kunit_tests(mlx_hca_address)]
mod tests {
    use super::*;
    use rdma::platform::Layout;

    #[test]
    fn a_global_route_is_in_place_and_comes_back() {
        let route = Route {
            port: Port::FIRST,
            lid: Lid(0x1234),
            service_level: 9,
            path_bits: 5,
            rate: Rate(3),
            global: Some(GlobalRoute {
                destination: Gid([0x66; 16]),
                source_index: 2,
                source: Gid::default(),
                flow_label: 0xabcde,
                hop_limit: 64,
                traffic_class: 0x78,
            }),
        };
        let address = Address::of(&route, 8);
        assert!(address.bytes()[4..17] == *b"\0\x85\x12\x34\0\x02\x08\x40\x97\x8a\xbc\xde\x66");
        assert_eq!(address.route(route.port, route.rate), route);
    }
}
