// SPDX-License-Identifier: GPL-2.0

//! Writes multicast forwarding tables.
//!
//! Old branches are pruned everywhere before a new one is grafted anywhere. The switches then
//! always hold part of the old tree or part of the new, and neither has a loop.

use kernel::prelude::*;
use routing::{Guid, MulticastTables, PortId, PortMask};

use super::{exchange::Target::Agent, Sweeper};
use crate::{
    attributes::{pack_u16, Attribute, Data},
    failure::Outcome,
    memory::{collect, Kernel, Routing},
    subnet::Group,
};

const BLOCK_GROUPS: usize = MulticastTables::<Kernel>::BLOCK_GROUPS;
const MAX_BLOCKS: u16 = 512;

/// The multicast groups, and their trees.
#[derive(Default)]
pub(crate) struct Groups {
    /// By the index of its MLID, each group and whether its tree is out of date.
    groups: KVVec<Option<(Group, bool)>>,
    tables: MulticastTables<Kernel>,
    /// For each block, whether some switch may lack it.
    unwritten: KVVec<bool>,
}

impl Groups {
    /// Replaces the members of a group.
    pub(crate) fn update(&mut self, group: Group) -> Result {
        let index = group.mlid.index();
        while self.groups.len() <= index {
            self.groups.push(None, GFP_KERNEL)?;
        }
        self.unwritten
            .resize(self.groups.len().div_ceil(BLOCK_GROUPS), false, GFP_KERNEL)?;
        *self.groups.get_mut(index).ok_or(EINVAL)? = Some((group, true));
        Ok(())
    }

    /// Marks every tree to be computed again.
    pub(super) fn outdate(&mut self) {
        self.groups
            .iter_mut()
            .flatten()
            .for_each(|group| group.1 = true);
    }

    /// Marks every block to be compared with what the switches hold.
    pub(super) fn doubt(&mut self) {
        self.unwritten.fill(true);
    }

    fn wanted(&self, switch: PortId, slot: Slot) -> Data {
        pack_u16(
            &self
                .tables
                .block(switch.node, slot.block.into(), slot.position),
        )
    }
}

/// What one SMP carries: 16 ports for each of 32 groups.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Slot {
    block: u16,
    position: u8,
}

impl Slot {
    fn modifier(self) -> u32 {
        u32::from(self.position) << 28 | u32::from(self.block)
    }
}

/// What one switch's table is known to hold, in order of slot.
#[derive(Default)]
pub(super) struct Masks(KVVec<(Slot, Option<Data>)>);

impl Masks {
    fn get(&self, slot: Slot) -> Option<Data> {
        let place = self.0.binary_search_by_key(&slot, |entry| entry.0).ok()?;
        self.0.get(place)?.1
    }

    fn set(&mut self, slot: Slot, data: Option<Data>) -> Result {
        match self.0.binary_search_by_key(&slot, |entry| entry.0) {
            Ok(place) => self.0.get_mut(place).ok_or(EINVAL)?.1 = data,
            Err(place) => {
                self.0.reserve(1, GFP_KERNEL)?;
                self.0.insert_within_capacity(place, (slot, data))?;
            }
        }
        Ok(())
    }
}

/// What to write so that a slot which holds `held` has no branch that is not `wanted`.
fn pruned(held: Option<Data>, wanted: &Data) -> Option<Data> {
    let mut common = held.unwrap_or_default();
    common
        .iter_mut()
        .zip(wanted)
        .for_each(|(held, wanted)| *held &= wanted);
    (held != Some(common)).then_some(common)
}

/// The slots that differ from the trees, each with what it is to hold.
pub(super) struct Differences(KVVec<(PortId, (Slot, Data))>);

impl Sweeper<'_> {
    /// Programs the groups whose members have changed.
    pub(crate) fn write_groups(&mut self, groups: &mut Groups) -> Outcome<bool> {
        let Some(routing) = self.subnet.routing.clone().filter(|_| !self.routes_stale) else {
            return Ok(false);
        };
        let differences = self.plan_groups(&routing, groups)?;
        Ok(self.prune(&differences)? && self.graft(&differences, groups)?)
    }

    /// Computes the trees that are out of date, and compares them with what the switches hold.
    pub(super) fn plan_groups(
        &self,
        routing: &Routing,
        groups: &mut Groups,
    ) -> Outcome<Differences> {
        let fabric = &self.subnet.fabric;
        let port = |guid: &Guid| self.subnet.port_by_guid(*guid);
        for (group, is_outdated) in groups.groups.iter_mut().flatten().filter(|group| group.1) {
            self.pause()?;
            let mlid = group.mlid;
            groups.tables.remove(mlid);
            groups
                .unwritten
                .get_mut(mlid.index() / BLOCK_GROUPS)
                .into_iter()
                .for_each(|is| *is = true);
            let (receivers, senders) = (group.receivers.iter(), group.senders.iter());
            let tree = routing.multicast_tree(
                fabric,
                receivers.filter_map(port),
                senders.filter_map(port),
            )?;
            match groups.tables.insert(fabric, mlid, tree) {
                Err(error @ routing::Error::TableTooSmall { .. }) => {
                    self.wire.log.warn(format_args!(
                        "multicast group {mlid} is not routed: {error}"
                    ));
                }
                other => other.map(drop)?,
            }
            *is_outdated = false;
        }
        let mut jobs = KVVec::new();
        for (block, _) in (0u16..).zip(groups.unwritten.iter()).filter(|(_, &is)| is) {
            self.pause()?;
            for (switch, slot) in self.switches().flat_map(|switch| self.slots(switch, block)) {
                let wanted = groups.wanted(switch, slot);
                if self.held(switch, slot) != Some(wanted) {
                    jobs.push((switch, (slot, wanted)), GFP_KERNEL)?;
                }
            }
        }
        Ok(Differences(jobs))
    }

    pub(super) fn prune(&mut self, differences: &Differences) -> Outcome<bool> {
        let slots = differences
            .0
            .iter()
            .map(|&(switch, (slot, _))| (switch, slot));
        let unknown = collect(slots.filter(|&(switch, slot)| self.held(switch, slot).is_none()))?;
        self.exchange(
            (Agent, Attribute::MulticastTable),
            &unknown,
            |_, (_, slot)| Some((slot.modifier(), None)),
            |this, (switch, slot), answer| this.set_held(switch, slot, answer.ok()),
        )?;
        self.write_masks(differences, pruned)
    }

    /// Empties the blocks beyond those of `groups` in which an earlier master may have had trees.
    pub(crate) fn clear_leftovers(&mut self, groups: &Groups) -> Outcome {
        let has_leftovers = |switch: &PortId| {
            self.node_notes(switch.node)
                .is_some_and(|notes| notes.has_leftovers)
        };
        let switches = collect(self.switches().filter(has_leftovers))?;
        let blocks = groups.unwritten.len() as u16..MAX_BLOCKS;
        for block in blocks.take_while(|_| !switches.is_empty()) {
            let jobs = collect(
                switches
                    .iter()
                    .flat_map(|&switch| self.slots(switch, block)),
            )?;
            self.exchange(
                (Agent, Attribute::MulticastTable),
                &jobs,
                |_, (_, slot)| Some((slot.modifier(), Some(Data::default()))),
                |_, _, _| Ok(()),
            )?;
        }
        for switch in switches {
            self.note_node(switch.node, |notes| notes.has_leftovers = false);
        }
        Ok(())
    }

    /// Must follow a pruning that succeeded.
    pub(super) fn graft(
        &mut self,
        differences: &Differences,
        groups: &mut Groups,
    ) -> Outcome<bool> {
        let is_written = self.write_masks(differences, |held, wanted| {
            (held != Some(*wanted)).then_some(*wanted)
        })?;
        if is_written {
            groups.unwritten.fill(false);
        }
        Ok(is_written)
    }

    fn write_masks(
        &mut self,
        differences: &Differences,
        choose: fn(Option<Data>, &Data) -> Option<Data>,
    ) -> Outcome<bool> {
        let writes = differences.0.iter().filter_map(|(switch, (slot, wanted))| {
            Some((*switch, (*slot, choose(self.held(*switch, *slot), wanted)?)))
        });
        self.exchange(
            (Agent, Attribute::MulticastTable),
            &collect(writes)?,
            |_, (_, (slot, data))| Some((slot.modifier(), Some(data))),
            |this, (switch, (slot, data)), answer| {
                this.set_held(switch, slot, answer.ok().map(|_| data))
            },
        )
    }

    fn set_held(&mut self, switch: PortId, slot: Slot, data: Option<Data>) -> Outcome {
        let notes = self.nodes.get_mut(switch.node.index()).ok_or(EINVAL)?;
        Ok(notes.multicast.set(slot, data)?)
    }

    /// The slots that `switch` has for a block of groups.
    fn slots(&self, switch: PortId, block: u16) -> impl Iterator<Item = (PortId, Slot)> {
        let info = self.subnet.node(switch.node).and_then(|node| node.switch);
        let capacity = info.map_or(0, |info| usize::from(info.multicast_cap()));
        (0..=self.subnet.port_count(switch.node) / PortMask::POSITION_PORTS)
            .filter(move |_| usize::from(block) * BLOCK_GROUPS < capacity)
            .map(move |position| (switch, Slot { block, position }))
    }

    fn held(&self, switch: PortId, slot: Slot) -> Option<Data> {
        self.node_notes(switch.node)?.multicast.get(slot)
    }
}

#[kunit_tests(fabric_multicast)]
mod tests {
    use super::*;

    #[test]
    fn pruning_only_removes() {
        assert_eq!(pruned(Some([0b011; 16]), &[0b110; 16]), Some([0b010; 16]));
        assert_eq!(pruned(Some([0b010; 16]), &[0b110; 16]), None);
    }

    #[test]
    fn a_slot_that_is_not_known_is_emptied() {
        assert_eq!(pruned(None, &[0b110; 16]), Some([0; 16]));
    }
}
