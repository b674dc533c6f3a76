// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The random table of one switch.

use super::{routed, NO_PORT};
use crate::{memory::Array, sort_by_key, Error, Lid, LidRange, Memory, Result};

/// One entry of a random table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RandomEntry {
    /// The LIDs that it matches.
    pub lids: LidRange,
    /// The port by which they leave.
    pub port: u8,
}

impl RandomEntry {
    /// The entries in one block.
    pub const PER_BLOCK: usize = 16;
}

/// LID and port pairs, in order of LID, and a port for all other LIDs.
pub struct RandomTable<M: Memory> {
    entries: Array<M, RandomEntry>,
    default_port: Option<u8>,
    capacity: u16,
}

impl<M: Memory> RandomTable<M> {
    /// An empty table with room for `capacity` entries.
    pub fn new(capacity: u16) -> Self {
        Self {
            entries: Array::new(),
            default_port: None,
            capacity,
        }
    }

    /// Packs a linear table's `ports`, indexed by LID, joining aligned runs into one entry.
    ///
    /// A default port also forwards LIDs that nobody has, so there is one only if the entries
    /// exceed `capacity` without it. They may exceed it even so.
    pub(super) fn pack(ports: &[u8], capacity: u16) -> Result<Self> {
        let mut table = Self::new(capacity);
        let mut uses = Array::<M, u16>::filled(NO_PORT.into(), 0)?;
        let mut next = 1;
        while let (Some(base), Some(&port)) = (Lid::from_index(next), ports.get(next)) {
            let uniform = |lids: &LidRange| {
                let run = ports.get(lids.indices());
                run.is_some_and(|run| run.iter().all(|&other| other == port))
            };
            let ranges = (1..).map_while(|lmc| LidRange::new(base, lmc).ok());
            let lids = ranges.take_while(uniform).last().unwrap_or(base.into());
            if port != NO_PORT {
                table.entries.push(RandomEntry { lids, port })?;
                uses[usize::from(port)] += 1;
            }
            next = lids.indices().end;
        }
        if table.entries.len() > capacity.into() {
            table.default_port = (1..NO_PORT).max_by_key(|&port| uses[usize::from(port)]);
            let others = table.entries.iter().copied();
            table.entries =
                Array::collect(others.filter(|entry| Some(entry.port) != table.default_port))?;
        }
        Ok(table)
    }

    /// The most entries that it can hold.
    pub fn capacity(&self) -> u16 {
        self.capacity
    }

    /// The port for LIDs that have no entry.
    pub fn default_port(&self) -> Option<u8> {
        self.default_port
    }

    /// Changes the port for LIDs that have no entry.
    pub fn set_default_port(&mut self, port: Option<u8>) {
        self.default_port = port.and_then(routed);
    }

    /// The port by which `lid` leaves.
    pub fn get(&self, lid: Lid) -> Option<u8> {
        match self.entries[self.overlapping(lid.into())].first() {
            Some(entry) => routed(entry.port),
            None => self.default_port,
        }
    }

    /// Sends `lids` out of `port`. Entries for other LIDs keep their meaning.
    pub fn set(&mut self, lids: LidRange, port: u8) -> Result {
        let old = self.overlapping(lids);
        let mut new = Array::<M, _>::collect([RandomEntry { lids, port }])?;
        // A wider entry leaves one piece of each size: the halves that do not hold `lids`.
        if let [wide] = self.entries[old.clone()] {
            for lmc in lids.lmc()..wide.lids.lmc() {
                let base = Lid::new(((lids.base().get() >> lmc) ^ 1) << lmc);
                let lids = LidRange::new(base.ok_or(Error::BadLmc(lmc))?, lmc)?;
                new.push(RandomEntry { lids, ..wide })?;
            }
            sort_by_key(&mut new, |entry| entry.lids.base());
        }
        let (before, after) = (
            self.entries.len(),
            self.entries.len() + new.len() - old.len(),
        );
        if after > self.capacity.into() {
            return Err(Error::TableFull);
        }
        self.entries.grow(after, new[0])?;
        let end = old.start + new.len();
        self.entries.copy_within(old.end..before, end);
        self.entries[old.start..end].copy_from_slice(&new);
        self.entries.truncate(after);
        Ok(())
    }

    /// Every entry. Each [`RandomEntry::PER_BLOCK`] of them make a block.
    pub fn entries(&self) -> &[RandomEntry] {
        &self.entries
    }

    fn overlapping(&self, lids: LidRange) -> core::ops::Range<usize> {
        let (entries, lids) = (&self.entries, lids.indices());
        entries.partition_point(|entry| entry.lids.indices().end <= lids.start)
            ..entries.partition_point(|entry| entry.lids.indices().start < lids.end)
    }
}
