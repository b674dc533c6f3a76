// SPDX-License-Identifier: GPL-2.0

//! Subnet management packets.

use rdma::{
    ib::Mad,
    layout,
    platform::Layout, //
};

use kernel::prelude::*;

use crate::attributes::{Attribute, Data};

layout! {
    /// An SMP of either class. Only a directed one has hops and paths.
    pub(crate) struct Smp[256] {
        0x00 31:24 base_version: u8;
        0x00 23:16 class: u8;
        0x00 15:8 class_version: u8;
        0x00 7:0 method: u8;
        0x04 31:31 returning: bool;
        0x04 30:16 status: u16;
        0x04 15:8 hop_pointer: u8;
        0x04 7:0 hop_count: u8;
        0x08 63:0 transaction: u64;
        0x10 31:16 attribute: u16;
        0x14 31:0 modifier: u32;
        0x18 63:0 m_key: u64;
        0x20 31:16 directed_source: u16;
        0x20 15:0 directed_destination: u16;
        0x40 data: Data;
        0x80 path: [u8; 64];
    }
}

impl Smp {
    pub(crate) const VERSION: u8 = 1;

    pub(crate) const GET: u8 = 0x01;
    pub(crate) const SET: u8 = 0x02;
    pub(crate) const TRAP: u8 = 0x05;
    pub(crate) const TRAP_REPRESS: u8 = 0x07;
    pub(crate) const RESPONSE: u8 = 0x81;

    pub(crate) const BUSY: u16 = 0x01;
    pub(crate) const BAD_ATTRIBUTE: u16 = 0x0c;
    pub(crate) const BAD_VALUE: u16 = 0x1c;

    pub(crate) const PERMISSIVE: u16 = 0xffff;

    pub(crate) fn new(class: u8, method: u8, attribute: Attribute) -> Self {
        Self::zeroed()
            .with_base_version(Self::VERSION)
            .with_class(class)
            .with_class_version(Self::VERSION)
            .with_method(method)
            .with_attribute(attribute as u16)
    }

    pub(crate) fn from_mad(mad: &Mad) -> Self {
        let mut smp = Self::zeroed();
        smp.bytes_mut().copy_from_slice(&mad.0);
        smp
    }

    pub(crate) fn to_mad(self) -> Mad {
        let mut mad = Mad([0; Mad::SIZE]);
        mad.0.copy_from_slice(self.bytes());
        mad
    }

    pub(crate) fn is_about(&self, attribute: Attribute) -> bool {
        self.attribute() == attribute as u16
    }

    pub(crate) fn is_directed(&self) -> bool {
        self.class() == Mad::CLASS_DIRECTED_ROUTE
    }

    /// The response to this request.
    pub(crate) fn answer(self, status: u16, data: Data) -> Self {
        self.with_method(Self::RESPONSE)
            .with_returning(self.is_directed())
            .with_status(status)
            .with_data(data)
    }
}

/// A directed route: the port by which to leave each node. It is built from its far end.
pub(crate) struct Path {
    /// The last hop is at the end.
    ports: [u8; Self::MAX_HOPS],
    hops: usize,
}

impl Path {
    pub(crate) const MAX_HOPS: usize = 63;

    /// The route to the manager's own port.
    pub(crate) const LOCAL: Self = Self {
        ports: [0; Self::MAX_HOPS],
        hops: 0,
    };

    /// Adds a hop before the others, if there is room.
    pub(crate) fn prepend(&mut self, port: u8) -> Option<()> {
        let place = Self::MAX_HOPS.checked_sub(self.hops + 1)?;
        *self.ports.get_mut(place)? = port;
        self.hops += 1;
        Some(())
    }

    /// A Get along this route, or a Set if there is `data`.
    pub(crate) fn request(&self, attribute: Attribute, modifier: u32, data: Option<Data>) -> Smp {
        let method = data.map_or(Smp::GET, |_| Smp::SET);
        let mut path = [0; 64];
        let hops = self.ports.iter().skip(Self::MAX_HOPS - self.hops);
        for (slot, &port) in path.iter_mut().skip(1).zip(hops) {
            *slot = port;
        }
        let mut smp = Smp::new(Mad::CLASS_DIRECTED_ROUTE, method, attribute);
        smp.set_hop_count(self.hops as u8);
        smp.set_modifier(modifier);
        smp.set_directed_source(Smp::PERMISSIVE);
        smp.set_directed_destination(Smp::PERMISSIVE);
        smp.set_data(data.unwrap_or_default());
        smp.set_path(path);
        smp
    }
}

#[kunit_tests(fabric_smp)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_laid_out_as_specified() {
        let mut path = Path::LOCAL;
        assert!(path.prepend(7).and(path.prepend(1)).is_some());
        let Mad(bytes) = path.request(Attribute::PortInfo, 3, None).to_mad();
        assert!(bytes[..8] == [1, 0x81, 1, 1, 0, 0, 0, 2]);
        assert!(bytes[16..24] == [0, 0x15, 0, 0, 0, 0, 0, 3]);
        assert!(bytes[32..36] == [0xff; 4]);
        assert!(bytes[128..132] == [0, 1, 7, 0]);
    }

    #[test]
    fn a_path_has_at_most_63_hops() {
        let mut path = Path::LOCAL;
        assert_eq!((0..100).map_while(|_| path.prepend(1)).count(), 63);
        assert_eq!(path.request(Attribute::NodeInfo, 0, None).path()[63], 1);
    }
}
