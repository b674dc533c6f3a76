// SPDX-License-Identifier: GPL-2.0

//! The multicast groups and their members.

mod join;
mod record;

use kernel::{prelude::*, rbtree::RBTree, task::might_sleep};
use routing::{Guid, Mlid};

pub(super) use self::{
    join::Joiner,
    record::{Member, MemberQuery},
};
use super::{
    access::{Gid, Keys},
    limits::Limits,
    message::{Answer, Status},
};
use crate::{
    memory::collect,
    partitions::Partition,
    subnet::{self, Subnet},
};

/// The most groups, if every switch has room for them.
const MAX_GROUPS: usize = 4096;
/// The most members of all groups together.
const MAX_MEMBERS: usize = 1 << 18;

#[derive(Clone, Copy)]
struct Membership {
    port: Guid,
    state: u8,
    is_proxy: bool,
}

struct Group {
    /// What every member's record has in common.
    record: Member,
    /// In order of GUID.
    members: KVVec<Membership>,
    /// Whether it is the broadcast group of a partition, which needs no member to exist.
    is_permanent: bool,
    /// The port whose share it counts against.
    creator: Option<Guid>,
}

impl Group {
    fn place(&self, port: Guid) -> Result<usize, usize> {
        self.members
            .binary_search_by_key(&port, |member| member.port)
    }

    fn is_needed(&self) -> bool {
        let keeps = |member: &Membership| member.state & Member::KEEPS_GROUP != 0;
        self.is_permanent || self.members.iter().any(keeps)
    }

    fn ports(&self, receiving: bool) -> Result<KVVec<Guid>> {
        let members = self.members.iter();
        let chosen = members.filter(|member| (member.state & Member::RECEIVES != 0) == receiving);
        collect(chosen.map(|member| member.port))
    }
}

/// The use of one multicast LID.
#[derive(Default)]
struct Slot {
    group: Option<Group>,
    /// Whether the switches have yet to learn of it.
    is_changed: bool,
}

/// A group that has been created or deleted.
pub(super) struct GroupEvent {
    pub(super) mgid: Gid,
    pub(super) pkey: u16,
    pub(super) exists: bool,
}

pub(super) struct Groups {
    /// By multicast LID, from the first.
    slots: KVVec<Slot>,
    by_mgid: RBTree<Gid, usize>,
    members: usize,
    /// The slots that every switch has.
    capacity: usize,
    /// What every link carries. A new group gets this unless it asks for something else.
    everywhere: Limits,
    /// Counts the changes that switches must learn of.
    generation: u64,
    events: KVVec<GroupEvent>,
}

impl Groups {
    pub(super) fn new() -> Self {
        Self {
            slots: KVVec::new(),
            by_mgid: RBTree::new(),
            members: 0,
            capacity: MAX_GROUPS,
            everywhere: Limits::NONE,
            generation: 0,
            events: KVVec::new(),
        }
    }

    /// Gives each partition its broadcast group, and drops members that have left the subnet or
    /// the partition. Returns whether every broadcast group could be made.
    pub(super) fn adapt(&mut self, subnet: &Subnet) -> bool {
        let switches = subnet.nodes().filter_map(|(_, node)| node.switch);
        let capacities = switches.map(|info| usize::from(info.multicast_cap()));
        self.capacity = capacities
            .filter(|&capacity| capacity != 0)
            .fold(MAX_GROUPS, usize::min);
        let links = subnet.fabric.links();
        self.everywhere = links
            .map(|(port, _)| Limits::of(subnet, port))
            .fold(Limits::NONE, Limits::and);
        let is_complete = self.keep_broadcast_groups(subnet.partitions.all());
        self.retain_members(|guid, pkey| {
            let port = subnet.port_by_guid(guid);
            port.is_some_and(|port| Keys::of(subnet, port).has(pkey))
        });
        is_complete
    }

    /// The number of the latest change.
    pub(super) fn generation(&self) -> u64 {
        self.generation
    }

    pub(super) fn take_changed(&mut self) -> Result<(u64, KVVec<subnet::Group>)> {
        let mut changed = KVVec::new();
        let slots = self.slots.iter().zip(Mlid::FIRST.get()..);
        for (slot, mlid) in slots.filter(|(slot, _)| slot.is_changed) {
            let ports = |receiving| match &slot.group {
                Some(group) => group.ports(receiving),
                None => Ok(KVVec::new()),
            };
            let group = subnet::Group {
                mlid: Mlid::new(mlid).ok_or(EINVAL)?,
                receivers: ports(true)?,
                senders: ports(false)?,
            };
            changed.push(group, GFP_KERNEL)?;
        }
        for slot in self.slots.iter_mut() {
            slot.is_changed = false;
        }
        Ok((self.generation, changed))
    }

    pub(super) fn take_events(&mut self) -> KVVec<GroupEvent> {
        core::mem::take(&mut self.events)
    }

    /// The numbers of groups and of members.
    pub(super) fn census(&self) -> (usize, usize) {
        (self.groups().count(), self.members)
    }

    /// The record of each group, with no member's fields.
    pub(super) fn records(&self) -> impl Iterator<Item = &Member> {
        self.groups().map(|group| &group.record)
    }

    fn groups(&self) -> impl Iterator<Item = &Group> {
        self.slots.iter().filter_map(|slot| slot.group.as_ref())
    }

    fn group(&mut self, index: usize) -> Option<&mut Group> {
        self.slots.get_mut(index)?.group.as_mut()
    }

    fn keep_broadcast_groups(&mut self, partitions: &[Partition]) -> bool {
        for group in self.slots.iter_mut().filter_map(|slot| slot.group.as_mut()) {
            group.is_permanent = false;
        }
        let mut is_complete = true;
        for partition in partitions.iter().filter(|partition| partition.ipoib) {
            let record = Member::broadcast(partition);
            let index = self.by_mgid.get(&record.mgid()).copied();
            let index = index.or_else(|| self.create(record, None).ok());
            match index.and_then(|index| self.group(index)) {
                Some(group) => {
                    group.record = record.with_mlid(group.record.mlid());
                    group.is_permanent = true;
                }
                None => is_complete = false,
            }
        }
        is_complete
    }

    /// Keeps the members for which `stays` holds, given their GUID and the group's P_Key.
    fn retain_members(&mut self, stays: impl Fn(Guid, u16) -> bool) {
        for index in 0..self.slots.len() {
            let Some(group) = self.group(index) else {
                continue;
            };
            let (before, pkey) = (group.members.len(), group.record.pkey());
            group.members.retain(|member| stays(member.port, pkey));
            let gone = before - group.members.len();
            if gone != 0 {
                self.members -= gone;
                self.touch(index);
            }
            self.delete_if_unneeded(index);
            might_sleep();
        }
    }

    /// Makes a group with no members at the lowest free LID. One with no MGID is given one.
    fn create(&mut self, mut record: Member, creator: Option<Guid>) -> Answer<usize> {
        let free = self.slots.iter().position(|slot| slot.group.is_none());
        let index = free.unwrap_or(self.slots.len());
        Status::NO_RESOURCES.unless(index < self.capacity)?;
        if creator.is_some() {
            // One port gets a quarter, and the last LIDs are kept for broadcast groups.
            let own = self
                .groups()
                .filter(|group| group.creator == creator)
                .count();
            let for_ports = self.capacity - self.capacity / 32;
            Status::NO_RESOURCES.unless(own < self.capacity.div_ceil(4) && index < for_ports)?;
        }
        if index == self.slots.len() {
            self.slots.push(Slot::default(), GFP_KERNEL)?;
        }
        record.set_mlid(Mlid::FIRST.get() + index as u16);
        if record.mgid() == [0; 16] {
            record.assign_mgid(self.generation);
        }
        let inserted = self
            .by_mgid
            .try_create_and_insert(record.mgid(), index, GFP_KERNEL);
        inserted.map_err(|_| Status::NO_RESOURCES)?;
        if let Some(slot) = self.slots.get_mut(index) {
            slot.group = Some(Group {
                record,
                members: KVVec::new(),
                is_permanent: false,
                creator,
            });
        }
        self.announce(&record, true);
        Ok(index)
    }

    fn delete_if_unneeded(&mut self, index: usize) {
        let slot = self.slots.get_mut(index);
        if let Some(group) = slot.and_then(|slot| slot.group.take_if(|group| !group.is_needed())) {
            self.by_mgid.remove(&group.record.mgid());
            self.members -= group.members.len();
            self.touch(index);
            self.announce(&group.record, false);
        }
    }

    fn touch(&mut self, index: usize) {
        if let Some(slot) = self.slots.get_mut(index) {
            slot.is_changed = true;
            self.generation += 1;
        }
    }

    fn announce(&mut self, record: &Member, exists: bool) {
        let event = GroupEvent {
            mgid: record.mgid(),
            pkey: record.pkey(),
            exists,
        };
        // Reports may be lost on the wire, too.
        let _ = self.events.push(event, GFP_KERNEL);
    }
}
