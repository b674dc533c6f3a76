// SPDX-License-Identifier: GPL-2.0

//! LID assignment, and the map that remembers it.

use kernel::prelude::*;
use routing::{sort_by_key, Guid, Lid, LidRange, PortId};

use crate::{
    failure::{Failure, Outcome},
    memory::{collect, copy, Fabric},
};

/// The base LID of each port GUID, present or not.
#[derive(Default)]
pub(crate) struct LidMap {
    /// In order of GUID.
    entries: KVVec<(Guid, Lid)>,
}

impl LidMap {
    /// A map of `entries`. It is `EINVAL` for a GUID or a LID to appear in two that differ.
    pub(crate) fn new(entries: &[(Guid, Lid)]) -> Result<Self> {
        let mut entries = copy(entries)?;
        sort_by_key(&mut entries, |&entry| entry);
        let mut previous = None;
        entries.retain(|entry| previous.replace(*entry) != Some(*entry));
        let mut lids = collect(entries.iter().map(|entry| entry.1))?;
        sort_by_key(&mut lids, |&lid| lid);
        let mut guids = entries.iter().zip(entries.iter().skip(1));
        if guids.any(|(a, b)| a.0 == b.0) || !lids.is_sorted_by(|a, b| a < b) {
            return Err(EINVAL);
        }
        Ok(Self { entries })
    }

    pub(crate) fn entries(&self) -> &[(Guid, Lid)] {
        &self.entries
    }

    fn get(&self, guid: Guid) -> Option<Lid> {
        let place = self.entries.binary_search_by_key(&guid, |entry| entry.0);
        Some(self.entries.get(place.ok()?)?.1)
    }

    /// The LIDs of `fabric`, and those of this map that it has not overtaken.
    pub(crate) fn merged(&self, fabric: &Fabric) -> Result<Self> {
        let ports = fabric.nodes().flat_map(|(node, _)| fabric.ports(node));
        let current = ports.filter_map(|(_, port)| Some((port.guid?, port.lids?.base())));
        let remembered = self.entries.iter().copied().filter(|&(guid, lid)| {
            let lids = fabric.find_port(guid).and_then(|port| fabric.lids(port));
            lids.is_none() && fabric.owner(lid).is_none()
        });
        let mut entries = collect(Iterator::chain(current, remembered))?;
        sort_by_key(&mut entries, |&entry| entry);
        Ok(Self { entries })
    }
}

/// How to choose LIDs.
pub(crate) struct Policy<'a> {
    pub(crate) map: &'a LidMap,
    /// Whether the map overrides the LID that a port is found with.
    pub(crate) map_first: bool,
    pub(crate) lmc: u8,
    /// Every LID is below this, so that the smallest linear table can hold it.
    pub(crate) limit: u16,
}

impl Policy<'_> {
    /// Gives LIDs to the end ports that have none, and says whether there were any.
    ///
    /// A port gets its LID from the map, or keeps the one that it was `found` with. Failing both
    /// it gets the lowest that is free; one that the map holds for another port goes last.
    pub(crate) fn assign(
        &self,
        fabric: &mut Fabric,
        found: &dyn Fn(PortId) -> Option<Lid>,
    ) -> Outcome<bool> {
        let bare = fabric.end_ports().filter(|(_, port)| port.lids.is_none());
        let mut bare = collect(bare.map(|(id, port)| (id, port.guid.unwrap_or_default())))?;
        if bare.is_empty() {
            return Ok(false);
        }
        // The order of discovery is down to chance, but a plan must be the same each time.
        sort_by_key(&mut bare, |&(port, guid)| (port.node.index() != 0, guid));
        for from_map in [self.map_first, !self.map_first] {
            bare.retain(|&mut (port, guid)| {
                let wish = if from_map {
                    self.map.get(guid)
                } else {
                    found(port)
                };
                !wish.is_some_and(|base| self.give(fabric, port, base, &[]))
            });
        }
        let mut reserved = KVVec::from_elem(false, Lid::MAX.index() + 1, GFP_KERNEL)?;
        for (_, lid) in self.map.entries() {
            reserved
                .get_mut(lid.index())
                .into_iter()
                .for_each(|is| *is = true);
        }
        // Hosts go first, so that switches fill the gaps that aligned ranges leave.
        for reserved in [&reserved[..], &[]] {
            for switches in [false, true] {
                let mut bases = (1..self.limit).filter_map(Lid::new);
                bare.retain(|&mut (port, _)| {
                    (port.number == 0) != switches
                        || !bases.any(|base| self.give(fabric, port, base, reserved))
                });
            }
        }
        match bare.is_empty() {
            true => Ok(true),
            false => Err(Failure::TooLarge(
                usize::from(self.limit).saturating_sub(1),
                "LIDs to assign",
            )),
        }
    }

    /// Gives `port` the LIDs from `base`, if they suit it and are free.
    fn give(&self, fabric: &mut Fabric, port: PortId, base: Lid, reserved: &[bool]) -> bool {
        let lmc = if port.number == 0 { 0 } else { self.lmc };
        let is_usable =
            |lid: Lid| lid.get() < self.limit && reserved.get(lid.index()) != Some(&true);
        LidRange::new(base, lmc)
            .is_ok_and(|lids| lids.iter().all(is_usable) && fabric.set_lids(port, lids).is_ok())
    }
}

#[kunit_tests(fabric_lids)]
mod tests {
    use routing::{NodeKind, SwitchInfo};

    use super::*;

    fn map(entries: &[(u64, u16)]) -> Result<LidMap> {
        let entries = entries.iter();
        LidMap::new(&collect(
            entries.filter_map(|&(guid, lid)| Some((Guid(guid), Lid::new(lid)?))),
        )?)
    }

    /// Assigns LIDs to a switch and three hosts, whose GUIDs are 1 to 4.
    fn assigned(policy: &Policy<'_>, found: [u16; 4]) -> Option<[u16; 4]> {
        let mut fabric = Fabric::new();
        let kind = NodeKind::Switch(SwitchInfo::default());
        let switch = fabric.add_node(Guid(1), kind, 4).ok()?;
        fabric.set_port_guid(switch.port(0), Guid(1)).ok()?;
        for number in 2..=4 {
            let guid = Guid(number.into());
            let port = fabric.add_node(guid, NodeKind::Adapter, 1).ok()?.port(1);
            fabric.set_port_guid(port, guid).ok()?;
            fabric.link(port, switch.port(number)).ok()?;
        }
        let found = |port: PortId| Lid::new(found[port.node.index()]);
        policy.assign(&mut fabric, &found).ok()?;
        let map = policy.map.merged(&fabric).ok()?;
        Some([1, 2, 3, 4].map(|guid| map.get(Guid(guid)).map_or(0, Lid::get)))
    }

    fn policy(map: &LidMap, map_first: bool, lmc: u8, limit: u16) -> Policy<'_> {
        Policy {
            map,
            map_first,
            lmc,
            limit,
        }
    }

    #[test]
    fn lids_are_kept_unless_they_clash_or_do_not_fit() {
        let none = LidMap::default();
        let lids = assigned(&policy(&none, true, 0, 100), [7, 9, 9, 100]);
        assert_eq!(lids, Some([7, 9, 1, 2]));
    }

    #[test]
    fn the_map_yields_to_a_live_subnet() -> Result {
        let map = map(&[(2, 20), (3, 30), (99, 1)])?;
        let lids = |first| assigned(&policy(&map, first, 0, 100), [0, 30, 0, 0]);
        assert_eq!(lids(true), Some([3, 20, 30, 2]));
        assert_eq!(lids(false), Some([4, 30, 2, 3]));
        Ok(())
    }

    #[test]
    fn reserved_lids_go_last_and_ranges_are_aligned() -> Result {
        let map = map(&[(99, 2)])?;
        assert_eq!(
            assigned(&policy(&map, true, 1, 8), [0; 4]),
            Some([1, 4, 6, 2])
        );
        assert_eq!(assigned(&policy(&map, true, 1, 7), [0; 4]), None);
        Ok(())
    }

    #[test]
    fn a_map_may_repeat_but_not_contradict_itself() {
        assert!(map(&[(1, 1), (1, 1)]).is_ok());
        assert!(map(&[(1, 1), (1, 2)]).is_err());
        assert!(map(&[(1, 1), (2, 1)]).is_err());
    }
}
