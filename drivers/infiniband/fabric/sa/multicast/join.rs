// SPDX-License-Identifier: GPL-2.0

//! Joining and leaving. The first full member creates a group, and the last one deletes it.

use kernel::prelude::*;
use routing::Guid;

use super::{record::*, Groups, Membership, MAX_MEMBERS};
use crate::{
    partitions::FULL,
    sa::{
        access::{port_by_gid, Asker, Keys},
        limits::Limits,
        message::{Answer, Status},
        query::Components,
    },
    subnet::SUBNET_TIMEOUT,
};

const TO_JOIN: Components = Components::of(&[PORT_GID, STATE]);
const TO_LEAVE: Components = Components::of(&[MGID, PORT_GID, STATE]);
const TO_CREATE: Components =
    Components::of(&[QKEY, PKEY, SERVICE_LEVEL, FLOW_LABEL, TRAFFIC_CLASS]);

/// The port that joins or leaves.
pub(in crate::sa) struct Joiner<'a> {
    guid: Guid,
    keys: Keys<'a>,
    limits: Limits,
    /// Whether another port asks on its behalf.
    is_proxy: bool,
}

impl<'a> Joiner<'a> {
    /// The port that a request names. Only a trusted asker may name another than itself.
    pub(in crate::sa) fn new(asker: &Asker<'a>, query: &MemberQuery) -> Answer<Self> {
        Status::TOO_FEW_COMPONENTS.unless(query.given.has_all(TO_JOIN))?;
        let subnet = asker.subnet;
        let port = port_by_gid(subnet, query.template.port_gid())?;
        let is_proxy = port != Some(asker.port);
        Status::DENIED.unless(!is_proxy || asker.is_trusted)?;
        let port = port.filter(|&port| asker.sees(port));
        let port = port.ok_or(Status::INVALID_GID)?;
        Ok(Self {
            guid: subnet.guid(port).ok_or(Status::INVALID_GID)?,
            keys: Keys::of(subnet, port),
            limits: Limits::of(subnet, port),
            is_proxy,
        })
    }
}

impl Groups {
    /// Adds to the port's membership, and returns its record.
    pub(in crate::sa) fn join(&mut self, port: &Joiner<'_>, query: &MemberQuery) -> Answer<Member> {
        Status::INVALID.unless(query.template.state() != 0)?;
        let known = self.by_mgid.get(&query.template.mgid()).copied();
        let index = match known.filter(|_| query.given.has(MGID)) {
            Some(index) => {
                let group = self.group(index).ok_or(Status::INVALID)?.record;
                Status::INVALID.unless(
                    query.describes(&group)
                        && port.keys.has(group.pkey())
                        && port.limits.carry(group.mtu(), group.rate()),
                )?;
                index
            }
            None => self.create(self.design(port, query)?, Some(port.guid))?,
        };
        let joined = self.admit(index, port, &query.template);
        joined.inspect_err(|_| self.delete_if_unneeded(index))
    }

    /// Takes from the port's membership, and returns a record of what it gave up.
    pub(in crate::sa) fn leave(
        &mut self,
        port: &Joiner<'_>,
        query: &MemberQuery,
    ) -> Answer<Member> {
        Status::TOO_FEW_COMPONENTS.unless(query.given.has_all(TO_LEAVE))?;
        let index = self.by_mgid.get(&query.template.mgid());
        let index = *index.ok_or(Status::INVALID)?;
        let group = self.group(index).ok_or(Status::INVALID)?;
        let place = group.place(port.guid).map_err(|_| Status::INVALID)?;
        let member = group.members.get_mut(place).ok_or(Status::INVALID)?;
        let given_up = member.state & query.template.state();
        Status::INVALID.unless(given_up != 0)?;
        member.state &= !given_up;
        let port_gid = query.template.port_gid();
        let record = group.record.with_membership(port_gid, member);
        if member.state == 0 && group.members.remove(place).is_ok() {
            self.members -= 1;
        }
        self.touch(index);
        self.delete_if_unneeded(index);
        Ok(record.with_state(given_up))
    }

    /// The record of the group that a join creates.
    fn design(&self, port: &Joiner<'_>, query: &MemberQuery) -> Answer<Member> {
        let (asked, given) = (&query.template, query.given);
        Status::INVALID.unless(asked.state() & Member::KEEPS_GROUP != 0)?;
        Status::TOO_FEW_COMPONENTS.unless(given.has_all(TO_CREATE))?;
        Status::INVALID.unless(port.keys.has(asked.pkey()))?;
        let (mgid, scope) = match given.has(MGID) && asked.mgid() != [0; 16] {
            true => (asked.mgid(), asked.chosen_scope().ok_or(Status::INVALID)?),
            false if given.has(SCOPE) => ([0; 16], asked.scope()),
            false => ([0; 16], Member::LINK_LOCAL),
        };
        let [mtu, rate, life] = query.selections();
        let (Some(mtu), Some(rate), Some(life)) = (
            mtu.choose(self.everywhere.mtu(), port.limits.mtu()),
            rate.choose(self.everywhere.rate(), port.limits.rate()),
            life.choose(SUBNET_TIMEOUT, 0),
        ) else {
            return Err(Status::INVALID);
        };
        Ok(Member::zeroed()
            .with_mgid(mgid)
            .with_qkey(asked.qkey())
            .with_mtu(mtu)
            .with_traffic_class(asked.traffic_class())
            .with_pkey(asked.pkey() | FULL)
            .with_rate(rate)
            .with_life(life)
            .with_service_level(asked.service_level())
            .with_flow_label(asked.flow_label())
            .with_hop_limit(asked.hop_limit() * u8::from(given.has(HOP_LIMIT)))
            .with_scope(scope))
    }

    fn admit(&mut self, index: usize, port: &Joiner<'_>, asked: &Member) -> Answer<Member> {
        let has_room = self.members < MAX_MEMBERS;
        let group = self.group(index).ok_or(Status::INVALID)?;
        let (place, is_new) = match group.place(port.guid) {
            Ok(place) => (place, false),
            Err(place) => (place, true),
        };
        if is_new {
            Status::NO_RESOURCES.unless(has_room)?;
            let member = Membership {
                port: port.guid,
                state: 0,
                is_proxy: port.is_proxy,
            };
            group.members.reserve(1, GFP_KERNEL)?;
            let inserted = group.members.insert_within_capacity(place, member);
            inserted.map_err(|_| Status::NO_RESOURCES)?;
        }
        let member = group.members.get_mut(place).ok_or(Status::INVALID)?;
        let is_changed = asked.state() & !member.state != 0;
        member.state |= asked.state();
        let record = group.record.with_membership(asked.port_gid(), member);
        self.members += usize::from(is_new);
        if is_changed {
            self.touch(index);
        }
        Ok(record)
    }
}

#[kunit_tests(fabric_sa_multicast)]
mod tests {
    use super::*;
    use crate::{partitions::Partition, sa::access::Gid};

    const MGID_A: Gid = (0xff12_u128 << 112 | 1).to_be_bytes();
    const SEND_ONLY: u8 = 4;
    const PARTITION: Partition = Partition {
        pkey: 1,
        ipoib: true,
        mtu: 4,
        rate: 3,
        service_level: 2,
    };

    fn port(guid: u64) -> Joiner<'static> {
        Joiner {
            guid: Guid(guid),
            keys: Keys(&[0xffff, 0x0001]),
            limits: Limits::new(4, 400),
            is_proxy: false,
        }
    }

    fn joining(mgid: Gid, state: u8) -> MemberQuery {
        MemberQuery::from_template(Member::zeroed().with_mgid(mgid).with_state(state), TO_LEAVE)
    }

    fn creating(mgid: Gid, pkey: u16) -> MemberQuery {
        let template = joining(mgid, Member::FULL).template.with_pkey(pkey);
        MemberQuery::from_template(template, Components(TO_LEAVE.0 | TO_CREATE.0))
    }

    fn state(answer: Answer<Member>) -> Answer<u8> {
        answer.map(|record| record.state())
    }

    #[test]
    fn a_group_lives_while_it_has_a_full_member() -> Result {
        let (mut groups, create) = (Groups::new(), creating(MGID_A, 0xffff));
        let (full, sender) = (joining(MGID_A, Member::FULL), joining(MGID_A, SEND_ONLY));
        assert_eq!(state(groups.join(&port(2), &sender)), Err(Status::INVALID));
        let too_little = state(groups.join(&port(1), &full));
        assert_eq!(too_little, Err(Status::TOO_FEW_COMPONENTS));
        assert_eq!(state(groups.join(&port(1), &create)), Ok(1));
        assert_eq!(state(groups.join(&port(2), &sender)), Ok(4));
        assert_eq!(state(groups.join(&port(1), &sender)), Ok(5));

        let (_, changed) = groups.take_changed()?;
        assert!(changed[0].receivers == [Guid(1)] && changed[0].senders == [Guid(2)]);
        assert!(groups.join(&port(1), &full).is_ok());
        assert!(groups.take_changed()?.1.is_empty());

        assert_eq!(state(groups.leave(&port(2), &full)), Err(Status::INVALID));
        assert_eq!(state(groups.leave(&port(1), &full)), Ok(1));
        assert_eq!(groups.census(), (0, 0));
        assert!(groups.take_changed()?.1[0].senders.is_empty());
        let events = groups.take_events();
        assert!(events.iter().map(|event| event.exists).eq([true, false]));
        Ok(())
    }

    #[test]
    fn a_broadcast_group_follows_its_partition() {
        let mut groups = Groups::new();
        assert!(groups.keep_broadcast_groups(&[PARTITION]));
        let mgid = 0xff12_401b_8001_0000_0000_0000_ffff_ffff_u128.to_be_bytes();
        let join = joining(mgid, Member::FULL);
        let record = groups.join(&port(1), &join);
        let fields = record.map(|it| (it.mlid(), it.qkey(), it.mtu(), it.service_level()));
        assert_eq!(fields, Ok((0xc000, 0x0b1b, 0x84, 2)));

        groups.retain_members(|_, _| false);
        assert_eq!(groups.census(), (1, 0));
        groups.keep_broadcast_groups(&[]);
        groups.retain_members(|_, _| true);
        assert_eq!(groups.census(), (0, 0));
    }

    #[test]
    fn a_port_must_suit_the_group() {
        let mut groups = Groups::new();
        groups.keep_broadcast_groups(&[PARTITION]);
        let join = joining(Member::broadcast(&PARTITION).mgid(), Member::FULL);
        let (keys, limits) = (Keys(&[0xffff]), Limits::new(3, 400));
        for unfit in [Joiner { keys, ..port(1) }, Joiner { limits, ..port(1) }] {
            assert_eq!(state(groups.join(&unfit, &join)), Err(Status::INVALID));
        }
        let ipv4_of_partition_2 = (0xff12_401b_8002_u128 << 80 | 1).to_be_bytes();
        for (mgid, pkey) in [(MGID_A, 2), (ipv4_of_partition_2, 1), ([1; 16], 1)] {
            let created = groups.join(&port(1), &creating(mgid, pkey));
            assert_eq!(state(created), Err(Status::INVALID));
        }
        assert_eq!(groups.census(), (1, 0));
    }

    #[test]
    fn a_port_has_a_share_of_the_lids_and_may_use_them_again() {
        let mut groups = Groups::new();
        groups.capacity = 8;
        let unnamed = creating([0; 16], 1);
        let created = [(); 3].map(|()| groups.join(&port(1), &unnamed));
        let [first, second, third] = created.map(|it| it.map(|record| record.mgid()));
        assert!(first.is_ok() && second.is_ok() && first != second);
        assert_eq!(third, Err(Status::NO_RESOURCES));

        let leave = joining(first.unwrap_or_default(), Member::FULL);
        assert!(groups.leave(&port(1), &leave).is_ok());
        let again = groups.join(&port(1), &unnamed);
        assert_eq!(again.map(|record| record.mlid()), Ok(0xc000));
        assert!(again.map(|record| record.mgid()) != first);

        let others = (2..20).filter(|&guid| groups.join(&port(guid), &unnamed).is_ok());
        assert_eq!(others.count(), 6);
    }
}
