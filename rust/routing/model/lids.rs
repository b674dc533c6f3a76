// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which port has which LIDs.

use crate::{memory::Array, Error, Fabric, Lid, LidRange, Memory, PortId, Result};

impl<M: Memory> Fabric<M> {
    /// Gives `lids` to a host's port, or to port 0 of a switch, in place of any that it had.
    pub fn set_lids(&mut self, port: PortId, lids: LidRange) -> Result {
        self.end_port_mut(port)?;
        let taken = |&lid: &Lid| self.owner(lid).is_some_and(|owner| owner != port);
        if let Some(lid) = lids.iter().find(taken) {
            return Err(Error::DuplicateLid(lid));
        }
        self.owners.grow(lids.indices().end, None)?;
        self.clear_lids(port)?;
        self.owners[lids.indices()].fill(Some(port));
        self.end_port_mut(port)?.lids = Some(lids);
        Ok(())
    }

    /// Frees the LIDs of `port`.
    pub fn clear_lids(&mut self, port: PortId) -> Result {
        if let Some(old) = self.end_port_mut(port)?.lids.take() {
            self.owners[old.indices()].fill(None);
        }
        Ok(())
    }

    /// The LIDs of `port`. Every port of a switch answers with those of port 0.
    pub fn lids(&self, port: PortId) -> Option<LidRange> {
        let lids = self.port(port)?.lids;
        lids.or_else(|| self.port(port.node.port(0))?.lids)
    }

    /// The port that has `lid`.
    pub fn owner(&self, lid: Lid) -> Option<PortId> {
        *self.owners.get(lid.index())?
    }

    /// The highest LID in use.
    pub fn top_lid(&self) -> Option<Lid> {
        Lid::from_index(self.owners.iter().rposition(Option::is_some)?)
    }

    /// Gives the lowest free LIDs to each end port that has none: 2^`lmc` to a host's port, and
    /// one to a switch. After a failure, some ports may have theirs.
    pub fn assign_lids(&mut self, lmc: u8) -> Result {
        if lmc > LidRange::MAX_LMC {
            return Err(Error::BadLmc(lmc));
        }
        let bare = self.end_ports().filter(|(_, port)| port.lids.is_none());
        let bare = Array::<M, _>::collect(bare.map(|(id, _)| id))?;
        // Wide ranges go first, so that switches fill the gaps that alignment leaves.
        for (switches, lmc) in [(false, lmc), (true, 0)] {
            let mut ranges = (1..=Lid::MAX.get())
                .filter_map(Lid::new)
                .filter_map(|base| LidRange::new(base, lmc).ok());
            for &port in bare.iter().filter(|port| (port.number == 0) == switches) {
                let free = ranges.find(|range| range.iter().all(|lid| self.owner(lid).is_none()));
                self.set_lids(port, free.ok_or(Error::OutOfLids)?)?;
            }
        }
        Ok(())
    }
}
