// SPDX-License-Identifier: GPL-2.0

//! Subscriptions, and the events that they select.

use core::ops::RangeInclusive;

use kernel::prelude::*;
use rdma::{client::Peer, ib, layout, platform::Layout};
use routing::{Guid, PortId};

use super::{
    access::{gid, Asker, Gid, Keys},
    message::{padded, Answer, Attribute, Message, Method, Status},
    multicast::GroupEvent,
    query::{Components, Filter, Record, Table},
};
use crate::{attributes, subnet::Subnet};

const MAX_SUBSCRIPTIONS: usize = 16384;
const MAX_PER_PORT: usize = 32;

layout! {
    /// Which events a subscriber wants. A field of all ones matches anything.
    pub(super) struct InformInfo[36] {
        0x00 gid: Gid;
        0x10 31:16 first_lid: u16;
        0x10 15:0 last_lid: u16;
        0x14 15:8 is_generic: u8;
        0x14 7:0 subscribes: u8;
        0x18 31:16 kind: u16;
        0x18 15:0 number: u16;
        0x1c 31:8 qpn: u32;
        0x1c 4:0 response_time: u8;
        0x20 23:0 producer: u32;
    }

    struct SubscriptionRecord[64] {
        0x00 subscriber: Gid;
        0x10 31:16 number: u16;
        0x18 info: InformInfo;
    }

    /// The notice of a trap, and who issued it.
    struct Notice[80] {
        0x00 trap: [u8; 64];
        0x00 31:31 is_generic: bool;
        0x00 30:24 kind: u8;
        0x00 23:0 producer: u32;
        0x04 31:16 number: u16;
        0x04 15:0 issuer_lid: u16;
        /// In our own notices, the port or group.
        0x10 subject: Gid;
        0x40 issuer_gid: Gid;
    }
}

impl Record for SubscriptionRecord {
    const WIDTHS: &'static [u16] = &[128, 16, 48, 128, 16, 16, 16, 8, 8, 16, 16, 24, 3, 5, 8, 24];
}

impl Notice {
    const SUBNET_MANAGEMENT: u8 = 3;
    const CLASS_MANAGER: u32 = 4;
    const PORT_CAME: u16 = 64;
    const PORT_WENT: u16 = 65;
    const GROUP_CREATED: u16 = 66;
    const GROUP_DELETED: u16 = 67;
    /// The traps that quote a key.
    const KEY_VIOLATIONS: RangeInclusive<u16> = 256..=259;

    /// One from the manager itself.
    fn own(subnet: &Subnet, number: u16, subject: Gid) -> Option<Self> {
        let notice = Self::zeroed()
            .with_is_generic(true)
            .with_kind(Self::SUBNET_MANAGEMENT)
            .with_producer(Self::CLASS_MANAGER)
            .with_number(number)
            .with_issuer_lid(subnet.lid(subnet.local)?.get())
            .with_subject(subject)
            .with_issuer_gid(gid(subnet, subnet.guid(subnet.local)?));
        Some(notice)
    }
}

/// Who may hear of an event.
enum Audience<'a> {
    /// Whoever sees a port with these keys.
    Port(Keys<'a>),
    Partition(u16),
}

pub(super) struct Event<'a> {
    notice: Notice,
    /// The addresses of what it is about.
    gid: Gid,
    lid: u16,
    audience: Audience<'a>,
}

impl<'a> Event<'a> {
    /// A trap, if its issuer is a port of the subnet and does not pose as the manager.
    pub(super) fn trap(subnet: &'a Subnet, trap: &attributes::Notice) -> Option<Self> {
        if trap.generic() && (Notice::PORT_CAME..=Notice::GROUP_DELETED).contains(&trap.number()) {
            return None;
        }
        let port = subnet.port_by_lid(trap.issuer())?;
        let gid = gid(subnet, subnet.guid(port)?);
        let notice = Notice::zeroed().with_trap(padded(trap.bytes()));
        Some(Self {
            notice: notice.with_issuer_gid(gid),
            gid,
            lid: trap.issuer(),
            audience: Audience::Port(Keys::of(subnet, port)),
        })
    }

    /// The coming or going of a port, which `subnet` has.
    pub(super) fn port(subnet: &'a Subnet, port: PortId, came: bool) -> Option<Self> {
        let number = match came {
            true => Notice::PORT_CAME,
            false => Notice::PORT_WENT,
        };
        let gid = gid(subnet, subnet.guid(port)?);
        Some(Self {
            notice: Notice::own(subnet, number, gid)?,
            gid,
            lid: subnet.lid(port)?.get(),
            audience: Audience::Port(Keys::of(subnet, port)),
        })
    }

    pub(super) fn group(subnet: &Subnet, event: &GroupEvent) -> Option<Self> {
        let number = match event.exists {
            true => Notice::GROUP_CREATED,
            false => Notice::GROUP_DELETED,
        };
        let notice = Notice::own(subnet, number, event.mgid)?;
        Some(Self {
            notice,
            gid: event.mgid,
            lid: notice.issuer_lid(),
            audience: Audience::Partition(event.pkey),
        })
    }

    pub(super) fn report(&self) -> Message {
        Message::new(Method::REPORT, Attribute::NOTICE).with_record(self.notice.bytes())
    }

    fn is_selected_by(&self, info: &InformInfo) -> bool {
        let notice = &self.notice;
        let lids = info.first_lid()..=info.last_lid().max(info.first_lid());
        let is_about = match info.gid() == [0; 16] {
            true => info.first_lid() == u16::MAX || lids.contains(&self.lid),
            false => info.gid() == self.gid,
        };
        is_about
            && (info.is_generic() != 0) == notice.is_generic()
            && [u16::MAX, notice.kind().into()].contains(&info.kind())
            && [u16::MAX, notice.number()].contains(&info.number())
            && [0xff_ffff, notice.producer()].contains(&info.producer())
    }

    fn may_reach(&self, asker: &Asker<'_>) -> bool {
        let is_secret =
            self.notice.is_generic() && Notice::KEY_VIOLATIONS.contains(&self.notice.number());
        (asker.is_trusted || !is_secret)
            && match self.audience {
                Audience::Port(keys) => asker.sees_keys(keys),
                Audience::Partition(pkey) => asker.sees_partition(pkey),
            }
    }
}

struct Subscription {
    id: usize,
    port: Guid,
    peer: Peer,
    is_trusted: bool,
    /// With the QP that reports go to, and no response time.
    info: InformInfo,
}

#[derive(Default)]
pub(super) struct Subscriptions {
    all: KVVec<Subscription>,
    last_id: u32,
}

impl Subscriptions {
    pub(super) fn len(&self) -> usize {
        self.all.len()
    }

    /// Subscribes or unsubscribes `port`. Reports go to the QP that subscribed.
    pub(super) fn set(
        &mut self,
        port: Guid,
        peer: &Peer,
        is_trusted: bool,
        asked: InformInfo,
    ) -> Answer {
        Status::INVALID.unless(asked.subscribes() <= 1 && asked.is_generic() <= 1)?;
        let subscribes = asked.subscribes() == 1;
        let qpn = match asked.qpn() {
            qpn @ 1.. if !subscribes => qpn,
            _ => peer.qpn,
        };
        let info = asked.with_subscribes(1).with_qpn(qpn).with_response_time(0);
        let before = self.all.len();
        self.all.retain(|old| old.port != port || old.info != info);
        if !subscribes {
            return Status::INVALID.unless(self.all.len() < before);
        }
        let of_port = self.all.iter().filter(|old| old.port == port).count();
        Status::NO_RESOURCES.unless(of_port < MAX_PER_PORT && self.len() < MAX_SUBSCRIPTIONS)?;
        self.last_id = self.last_id.wrapping_add(1);
        let subscription = Subscription {
            id: self.last_id as usize,
            port,
            peer: *peer,
            is_trusted,
            info,
        };
        Ok(self.all.push(subscription, GFP_KERNEL)?)
    }

    pub(super) fn remove(&mut self, id: usize) {
        self.all.retain(|subscription| subscription.id != id);
    }

    /// Drops those of ports that have left the subnet.
    pub(super) fn adapt(&mut self, subnet: &Subnet) {
        self.all
            .retain(|subscription| subnet.port_by_guid(subscription.port).is_some());
    }

    /// Where to report an event, each with the number of its subscription.
    pub(super) fn recipients<'a>(
        &'a self,
        subnet: &'a Subnet,
        event: &'a Event<'a>,
    ) -> impl Iterator<Item = (usize, Peer)> + 'a {
        let selecting = self.all.iter().filter(|it| event.is_selected_by(&it.info));
        selecting.filter_map(move |subscription| {
            let asker = Asker {
                subnet,
                port: subnet.port_by_guid(subscription.port)?,
                is_trusted: subscription.is_trusted,
            };
            let peer = Peer {
                lid: ib::Lid(subnet.lid(asker.port)?.get()),
                ..subscription.peer
            };
            event.may_reach(&asker).then_some((subscription.id, peer))
        })
    }

    /// Finds the asker's own subscriptions, or anyone's if it is trusted.
    pub(super) fn find(&self, asker: &Asker<'_>, request: &Message, table: &mut Table) -> Answer {
        let subnet = asker.subnet;
        let filter = Filter::new(request.record(), Components(request.components()));
        for subscription in self.all.iter() {
            let port = subnet.port_by_guid(subscription.port);
            if port.is_some_and(|port| port == asker.port || asker.is_trusted && asker.sees(port)) {
                let record = SubscriptionRecord::zeroed()
                    .with_subscriber(gid(subnet, subscription.port))
                    .with_number(subscription.id as u16)
                    .with_info(subscription.info);
                table.offer(&filter, &record)?;
            }
        }
        Ok(())
    }
}

#[kunit_tests(fabric_sa_events)]
mod tests {
    use super::*;

    fn anything() -> InformInfo {
        InformInfo::zeroed()
            .with_first_lid(!0)
            .with_is_generic(1)
            .with_subscribes(1)
            .with_kind(!0)
            .with_number(!0)
            .with_producer(!0)
    }

    #[test]
    fn every_field_of_a_subscription_selects() {
        let event = Event {
            notice: Notice::zeroed().with_is_generic(true).with_number(64),
            gid: [7; 16],
            lid: 5,
            audience: Audience::Partition(1),
        };
        let selects = |info: InformInfo| event.is_selected_by(&info);
        assert!(selects(anything()) && selects(anything().with_number(64)));
        assert!(selects(anything().with_first_lid(5)));
        assert!(selects(anything().with_first_lid(2).with_last_lid(5)));
        assert!(selects(anything().with_first_lid(9).with_gid([7; 16])));
        assert!(!selects(anything().with_first_lid(4)));
        assert!(!selects(anything().with_gid([8; 16])));
        assert!(!selects(anything().with_number(65)));
        assert!(!selects(anything().with_kind(3)));
        assert!(!selects(anything().with_producer(2)));
        assert!(!selects(anything().with_is_generic(0)));
    }

    #[test]
    fn a_port_has_a_share_and_ends_only_its_own() {
        let mut all = Subscriptions::default();
        let mut set = |port, info| all.set(Guid(port), &Peer::default(), false, info);
        for number in 0..MAX_PER_PORT as u16 {
            assert_eq!(set(1, anything().with_number(number)), Ok(()));
        }
        let (first, cancel) = (anything().with_number(0), anything().with_subscribes(0));
        assert_eq!(set(1, first), Ok(()));
        assert_eq!(set(1, anything()), Err(Status::NO_RESOURCES));
        assert_eq!(set(2, anything()), Ok(()));
        assert_eq!(set(1, cancel), Err(Status::INVALID));
        assert_eq!(set(2, cancel), Ok(()));
        assert_eq!(all.len(), MAX_PER_PORT);
    }
}
