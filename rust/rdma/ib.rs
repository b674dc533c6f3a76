// SPDX-License-Identifier: GPL-2.0

//! The vocabulary of InfiniBand. Numbers are in the CPU's byte order.

mod mad;

pub use mad::Mad;

use crate::macros::c_enum;
use core::num::NonZero;
use kernel::prelude::*;

/// A local identifier: the address of a port or multicast group within its subnet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lid(pub u16);

impl Lid {
    /// The address that every port accepts, used on directed routes.
    pub const PERMISSIVE: Self = Self(0xffff);
}

/// The globally unique identifier of a node or port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Guid(pub u64);

/// The global address of a port or multicast group, as it is on the wire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gid(pub [u8; 16]);

impl Gid {
    /// Returns the address of the port `guid` in the subnet `prefix`.
    #[inline]
    pub fn new(prefix: u64, guid: Guid) -> Self {
        Self((u128::from(prefix) << 64 | u128::from(guid.0)).to_be_bytes())
    }
}

/// A partition key, with its membership bit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PKey(pub u16);

/// The text that names a node, padded with zeros.
pub type NodeDescription = [u8; 64];

/// A port of an adapter. Ports are numbered from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port(NonZero<u8>);

impl Port {
    /// Port 1, which every adapter has.
    pub const FIRST: Self = Self(NonZero::<u8>::MIN);

    /// Returns the port with this number, unless it is 0.
    #[inline]
    pub fn new(number: u8) -> Option<Self> {
        NonZero::new(number).map(Self)
    }

    /// Returns the ports of an adapter that has `count` of them.
    #[inline]
    pub fn all(count: u8) -> impl Iterator<Item = Self> {
        (1..=count).filter_map(Self::new)
    }

    /// Returns the port's number, from 1.
    #[inline]
    pub fn number(self) -> u8 {
        self.0.get()
    }

    /// Returns the port's place in an array, from 0.
    #[inline]
    pub fn index(self) -> usize {
        usize::from(self.0.get() - 1)
    }
}

c_enum! {
    /// The largest payload of a packet. The values are those of the specification.
    pub enum Mtu: ib_mtu {
        /// 256 bytes.
        Bytes256 = IB_MTU_256,
        /// 512 bytes.
        Bytes512 = IB_MTU_512,
        /// 1024 bytes.
        Bytes1024 = IB_MTU_1024,
        /// 2048 bytes.
        Bytes2048 = IB_MTU_2048,
        /// 4096 bytes.
        Bytes4096 = IB_MTU_4096,
    }
}

c_enum! {
    /// The logical state of a port. The values are those of PortInfo.
    pub enum PortState: ib_port_state {
        /// There is no link.
        Down = IB_PORT_DOWN,
        /// The link carries only subnet management packets.
        Init = IB_PORT_INIT,
        /// The port is configured, and receives data.
        Armed = IB_PORT_ARMED,
        /// The port sends and receives data.
        Active = IB_PORT_ACTIVE,
    }
}

/// A limit on the rate at which packets are sent, as encoded in a path record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rate(pub u8);

impl Rate {
    /// No limit but the port's own rate.
    pub const UNLIMITED: Self = Self(0);

    /// Returns the limit as a multiple of 2.5 Gb/s, unless there is none or it is unknown.
    pub fn multiple(self) -> Option<u32> {
        // SAFETY: This is a pure function of any value.
        u32::try_from(unsafe { rdma_bindings::ib_rate_to_mult(self.0.into()) }).ok()
    }

    /// Returns the rate of `multiple` times 2.5 Gb/s, or [`Rate::UNLIMITED`] if there is none.
    pub fn from_multiple(multiple: u16) -> Self {
        // SAFETY: This is a pure function of any value.
        Self(unsafe { rdma_bindings::mult_to_ib_rate(multiple.into()) } as u8)
    }
}

#[kunit_tests(rdma_ib)]
mod tests {
    use super::*;

    #[test]
    fn gid_is_big_endian() {
        let gid = Gid::new(0xfe80 << 48, Guid(0x0102));
        assert_eq!(gid.0[..2], [0xfe, 0x80]);
        assert_eq!(gid.0[14..], [1, 2]);
    }

    #[test]
    fn ports_count_from_one() {
        assert!(Port::new(0).is_none());
        assert!(Port::all(2).map(Port::number).eq([1, 2]));
        assert!(Port::all(2).map(Port::index).eq([0, 1]));
    }

    #[test]
    fn rates_convert_both_ways() {
        assert_eq!(Rate::UNLIMITED.multiple(), None);
        assert_eq!(Rate(3).multiple(), Some(4));
        assert_eq!(Rate::from_multiple(4), Rate(3));
    }
}
