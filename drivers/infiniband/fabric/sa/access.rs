// SPDX-License-Identifier: GPL-2.0

//! Who a port is, and whom its partitions let it see.

use core::ops::RangeInclusive;

use kernel::{prelude::*, task::might_sleep};
use rdma::ib;
use routing::{Guid, Lid, PortId};

use super::message::{Answer, Status};
use crate::{
    partitions::{DEFAULT, FULL},
    subnet::Subnet,
};

/// A GID, in the form that layouts take.
pub(super) type Gid = [u8; 16];

const LINK_LOCAL_PREFIX: u64 = 0xfe80 << 48;

pub(super) fn is_multicast(gid: &Gid) -> bool {
    gid[0] == 0xff
}

pub(super) fn gid(subnet: &Subnet, guid: Guid) -> Gid {
    ib::Gid::new(subnet.prefix, ib::Guid(guid.0)).0
}

/// The present port that has `gid`, which must be an address of this subnet.
pub(super) fn port_by_gid(subnet: &Subnet, gid: Gid) -> Answer<Option<PortId>> {
    let gid = u128::from_be_bytes(gid);
    let prefix = (gid >> 64) as u64;
    Status::INVALID_GID.unless(prefix == subnet.prefix || prefix == LINK_LOCAL_PREFIX)?;
    Ok(subnet.port_by_guid(Guid(gid as u64)))
}

/// The port that speaks for `port`: itself, or port 0 of its switch.
pub(super) fn end_port(subnet: &Subnet, port: PortId) -> PortId {
    match subnet.fabric.is_switch(port.node) {
        true => port.node.port(0),
        false => port,
    }
}

/// The P_Keys of an end port.
#[derive(Clone, Copy)]
pub(super) struct Keys<'a>(pub(super) &'a [u16]);

impl<'a> Keys<'a> {
    pub(super) fn of(subnet: &'a Subnet, port: PortId) -> Self {
        match subnet.pkeys(port) {
            [] if subnet.partitions.is_open() => Self(&[DEFAULT | FULL]),
            keys => Self(keys),
        }
    }

    pub(super) fn iter(self) -> impl Iterator<Item = u16> + 'a {
        self.0.iter().copied().filter(|key| key & !FULL != 0)
    }

    /// Whether the port is any kind of member of the partition of `key`.
    pub(super) fn has(self, key: u16) -> bool {
        self.iter().any(|own| same_partition(own, key))
    }

    /// The keys with which the port reaches `other`. Two limited members cannot talk.
    pub(super) fn reaching(self, other: Self) -> impl Iterator<Item = u16> + 'a {
        self.iter().filter(move |&own| {
            let mut theirs = other.iter();
            theirs.any(|theirs| same_partition(own, theirs) && (own | theirs) & FULL != 0)
        })
    }
}

pub(super) fn same_partition(a: u16, b: u16) -> bool {
    (a ^ b) & !FULL == 0
}

/// The port that a request came from, or that a report goes to.
#[derive(Clone, Copy)]
pub(super) struct Asker<'a> {
    pub(super) subnet: &'a Subnet,
    pub(super) port: PortId,
    /// Whether it has shown the manager's key.
    pub(super) is_trusted: bool,
}

/// Some of the end ports of a subnet.
#[derive(Clone, Copy)]
pub(super) enum Ports {
    All,
    /// The one that a request names, if it exists.
    Named(Option<PortId>),
}

/// The ports that an asker may learn of, in order of LID.
pub(super) struct Visible<'a> {
    asker: &'a Asker<'a>,
    lids: RangeInclusive<u16>,
}

impl Iterator for Visible<'_> {
    type Item = PortId;

    fn next(&mut self) -> Option<PortId> {
        let subnet = self.asker.subnet;
        self.lids.find_map(|lid| {
            might_sleep();
            let port = subnet.port_by_lid(lid)?;
            (subnet.lid(port)?.get() == lid && self.asker.sees(port)).then_some(port)
        })
    }
}

impl Asker<'_> {
    /// Those of `ports` that it may learn of.
    pub(super) fn visible(&self, ports: Ports) -> Visible<'_> {
        let number = |lid: Option<Lid>| lid.map_or(0, Lid::get);
        let lids = match ports {
            Ports::All => 1..=number(self.subnet.fabric.top_lid()),
            Ports::Named(port) => {
                let lid = number(port.and_then(|port| self.subnet.lid(port)));
                lid..=lid
            }
        };
        Visible { asker: self, lids }
    }

    /// Whether it may learn of a port.
    pub(super) fn sees(&self, port: PortId) -> bool {
        let port = end_port(self.subnet, port);
        port == self.port || self.sees_keys(Keys::of(self.subnet, port))
    }

    /// Whether it may learn of another port that has these keys.
    pub(super) fn sees_keys(&self, keys: Keys<'_>) -> bool {
        self.is_manager() || self.keys().reaching(keys).next().is_some()
    }

    /// Whether it may learn of the groups of a partition.
    pub(super) fn sees_partition(&self, key: u16) -> bool {
        self.is_manager() || self.keys().has(key)
    }

    fn keys(&self) -> Keys<'_> {
        Keys::of(self.subnet, self.port)
    }

    fn is_manager(&self) -> bool {
        self.port == self.subnet.local
    }
}

#[kunit_tests(fabric_sa_access)]
mod tests {
    use super::*;

    #[test]
    fn two_limited_members_cannot_talk() {
        let (a, b) = (Keys(&[0x7fff, 0x0001, 0x8002]), Keys(&[0x7fff, 0x8001, 2]));
        assert!(a.reaching(b).eq([0x0001, 0x8002]));
        assert!(b.reaching(a).eq([0x8001, 0x0002]));
        assert!(a.reaching(Keys(&[0x7fff, 0x8003])).next().is_none());
    }

    #[test]
    fn an_empty_entry_is_no_partition() {
        let holes = Keys(&[0x8000, 0, 0x8001]);
        assert!(holes.reaching(holes).eq([0x8001]));
        assert!(holes.has(0x0001) && !holes.has(0x8000));
    }
}
