// SPDX-License-Identifier: GPL-2.0

//! The record of a group's member, and queries for it.

use kernel::task::might_sleep;
use rdma::{layout, platform::Layout};

use super::{Groups, Membership};
use crate::{
    partitions::{Partition, FULL},
    sa::{
        access::{gid, is_multicast, port_by_gid, same_partition, Asker, Gid},
        limits::{exactly, Quantity, Selection},
        message::{padded, Answer, Message},
        query::{Components, Filter, Record, Table},
    },
    subnet::SUBNET_TIMEOUT,
};

layout! {
    pub(in crate::sa) struct Member[56] {
        0x00 mgid: Gid;
        0x10 port_gid: Gid;
        0x20 31:0 qkey: u32;
        0x24 31:16 mlid: u16;
        0x24 15:8 mtu: u8;
        0x24 7:0 traffic_class: u8;
        0x28 31:16 pkey: u16;
        0x28 15:8 rate: u8;
        0x28 7:0 life: u8;
        0x2c 31:28 service_level: u8;
        0x2c 27:8 flow_label: u32;
        0x2c 7:0 hop_limit: u8;
        0x30 31:28 scope: u8;
        0x30 27:24 state: u8;
        0x30 23:23 is_proxy: bool;
    }

    /// How an MGID begins.
    struct Mgid[16] {
        0x00 31:24 marker: u8;
        0x00 23:20 flags: u8;
        0x00 19:16 scope: u8;
        0x00 15:0 signature: u16;
        /// In the groups of IPoIB.
        0x04 31:16 pkey: u16;
        0x08 63:0 number: u64;
    }
}

impl Record for Member {
    const WIDTHS: &'static [u16] = &[128, 128, 32, 16, 2, 6, 8, 16, 2, 6, 2, 6, 4, 20, 8, 4, 4, 1];
}

pub(super) const MGID: u32 = 0;
pub(super) const PORT_GID: u32 = 1;
pub(super) const QKEY: u32 = 2;
const MTU_SELECTOR: u32 = 4;
pub(super) const TRAFFIC_CLASS: u32 = 6;
pub(super) const PKEY: u32 = 7;
const RATE_SELECTOR: u32 = 8;
const LIFE_SELECTOR: u32 = 10;
pub(super) const SERVICE_LEVEL: u32 = 12;
pub(super) const FLOW_LABEL: u32 = 13;
pub(super) const HOP_LIMIT: u32 = 14;
pub(super) const SCOPE: u32 = 15;
pub(super) const STATE: u32 = 16;
const PROXY: u32 = 17;

impl Mgid {
    const IPV4: u16 = 0x401b;
    const IPV6: u16 = 0x601b;
    /// The signature of the MGIDs that subnet administration makes up.
    const ASSIGNED: u16 = 0xa01b;

    fn transient(scope: u8, signature: u16, pkey: u16, number: u64) -> Gid {
        let mgid = Self::zeroed()
            .with_marker(0xff)
            .with_flags(1)
            .with_scope(scope)
            .with_signature(signature)
            .with_pkey(pkey)
            .with_number(number);
        padded(mgid.bytes())
    }
}

impl Member {
    pub(super) const FULL: u8 = 1;
    const NON_MEMBER: u8 = 2;
    const SEND_ONLY_FULL: u8 = 8;
    pub(super) const RECEIVES: u8 = Self::FULL | Self::NON_MEMBER;
    /// The states that create a group, and keep it in being.
    pub(super) const KEEPS_GROUP: u8 = Self::FULL | Self::SEND_ONLY_FULL;
    pub(super) const LINK_LOCAL: u8 = 2;

    /// The group that IPoIB joins first, as RFC 4391 names it.
    pub(super) fn broadcast(partition: &Partition) -> Self {
        const QKEY: u32 = 0x0b1b;

        let pkey = partition.pkey | FULL;
        let mgid = Mgid::transient(Self::LINK_LOCAL, Mgid::IPV4, pkey, u32::MAX.into());
        Self::zeroed()
            .with_mgid(mgid)
            .with_qkey(QKEY)
            .with_mtu(exactly(partition.mtu))
            .with_pkey(pkey)
            .with_rate(exactly(partition.rate))
            .with_life(exactly(SUBNET_TIMEOUT))
            .with_service_level(partition.service_level)
            .with_scope(Self::LINK_LOCAL)
    }

    /// Makes up an MGID from a number that is not used again.
    pub(super) fn assign_mgid(&mut self, number: u64) {
        let mgid = Mgid::transient(self.scope(), Mgid::ASSIGNED, self.mlid(), number);
        self.set_mgid(mgid);
    }

    /// The scope of the MGID, if a host may create a group with it in this partition.
    pub(super) fn chosen_scope(&self) -> Option<u8> {
        let mut mgid = Mgid::zeroed();
        mgid.bytes_mut().copy_from_slice(&self.mgid());
        let is_allowed = match mgid.signature() {
            Mgid::IPV4 | Mgid::IPV6 => same_partition(mgid.pkey(), self.pkey()),
            signature => signature != Mgid::ASSIGNED,
        };
        (is_allowed && is_multicast(&self.mgid())).then(|| mgid.scope())
    }

    pub(super) fn with_membership(self, port_gid: Gid, membership: &Membership) -> Self {
        self.with_port_gid(port_gid)
            .with_state(membership.state)
            .with_is_proxy(membership.is_proxy)
    }
}

/// What a request says of a group and a member.
pub(in crate::sa) struct MemberQuery {
    pub(in crate::sa) template: Member,
    pub(super) given: Components,
    /// For the fields of a group that must simply be equal.
    filter: Filter<Member>,
}

impl MemberQuery {
    pub(in crate::sa) fn new(request: &Message) -> Self {
        Self::from_template(request.record(), Components(request.components()))
    }

    pub(super) fn from_template(template: Member, given: Components) -> Self {
        let mut filter = Filter::new(template, given);
        filter.bits = filter
            .bits
            .with_port_gid([0; 16])
            .with_mtu(0)
            .with_pkey(filter.bits.pkey() & !FULL)
            .with_rate(0)
            .with_life(0)
            .with_state(0)
            .with_is_proxy(false);
        Self {
            template,
            given,
            filter,
        }
    }

    pub(super) fn selections(&self) -> [Selection; 3] {
        let (given, member) = (self.given, &self.template);
        [
            Selection::new(Quantity::Mtu, given, MTU_SELECTOR, member.mtu()),
            Selection::new(Quantity::Rate, given, RATE_SELECTOR, member.rate()),
            Selection::new(Quantity::Life, given, LIFE_SELECTOR, member.life()),
        ]
    }

    pub(super) fn describes(&self, group: &Member) -> bool {
        let [mtu, rate, life] = self.selections();
        self.filter.passes(group)
            && mtu.admits(group.mtu())
            && rate.admits(group.rate())
            && life.admits(group.life())
    }

    /// Finds the groups, each once. A request that names a port finds its memberships, and a
    /// trusted one every member. Only a trusted asker learns of other ports.
    pub(in crate::sa) fn find(
        &self,
        asker: &Asker<'_>,
        groups: &Groups,
        table: &mut Table,
    ) -> Answer {
        let (subnet, template) = (asker.subnet, &self.template);
        let mut named = None;
        if self.given.has(PORT_GID) {
            let port = port_by_gid(subnet, template.port_gid())?;
            let port = port.filter(|&port| asker.is_trusted || port == asker.port);
            named = port.and_then(|port| subnet.guid(port));
            if named.is_none() {
                return Ok(());
            }
        }
        let is_wanted = |member: &&Membership| {
            (!self.given.has(STATE) || member.state & template.state() == template.state())
                && (!self.given.has(PROXY) || member.is_proxy == template.is_proxy())
        };
        for group in groups.groups() {
            if !self.describes(&group.record) || !asker.sees_partition(group.record.pkey()) {
                continue;
            }
            let members = match named.map(|port| group.place(port)) {
                Some(Ok(place)) => group.members.get(place..=place).unwrap_or_default(),
                Some(Err(_)) => &[],
                None if asker.is_trusted && !group.members.is_empty() => &group.members,
                None => table.push(&group.record).map(|()| &[])?,
            };
            for member in members.iter().filter(is_wanted) {
                let port_gid = gid(subnet, member.port);
                table.push(&group.record.with_membership(port_gid, member))?;
            }
            might_sleep();
        }
        Ok(())
    }
}
