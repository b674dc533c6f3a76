// SPDX-License-Identifier: GPL-2.0

//! Writes P_Key tables: those of end ports, and those that switches enforce towards hosts.

use kernel::{prelude::*, sync::Arc};
use routing::PortId;

use super::{exchange::Target::Agent, Sweeper};
use crate::{
    attributes::{pack_u16, unpack_u16, Attribute, Data},
    failure::Outcome,
    memory::collect,
    partitions::{Candidate, FULL},
};

const BLOCK_KEYS: usize = 32;
/// The most entries of one table that are used.
const MAX_KEYS: usize = 2048;

/// Fits `keys` into a table of `capacity` entries that now holds `old`. A partition keeps its
/// index, since that is what queue pairs refer to. Says whether all keys found room.
fn arrange(old: &[u16], keys: &[u16], capacity: usize, table: &mut KVec<u16>) -> Result<bool> {
    table.clear();
    table.extend_from_slice(old, GFP_KERNEL)?;
    for place in 0..table.len() {
        if let Some((key, before)) = table.get_mut(..=place).and_then(<[_]>::split_last_mut) {
            let fitting = [*key, *key ^ FULL].into_iter();
            let mut fitting = fitting.filter(|key| keys.contains(key) && !before.contains(key));
            *key = fitting.next().unwrap_or(0);
        }
    }
    let mut fits = true;
    for &key in keys {
        if table.contains(&key) {
            continue;
        }
        let has_room = table.len() < capacity;
        match table.iter_mut().find(|entry| **entry == 0) {
            Some(free) => *free = key,
            None if has_room => table.push(key, GFP_KERNEL)?,
            None => fits = false,
        }
    }
    table.truncate(trimmed(table).len());
    Ok(fits)
}

fn trimmed(table: &[u16]) -> &[u16] {
    let end = table.iter().rposition(|&key| key != 0);
    end.and_then(|end| table.get(..=end)).unwrap_or_default()
}

fn block(table: &[u16], number: usize) -> Data {
    pack_u16(table.chunks(BLOCK_KEYS).nth(number).unwrap_or_default())
}

/// The modifier for one block of a port's table.
fn modifier(port: PortId, is_switch: bool, block: usize) -> u32 {
    u32::from(if is_switch { port.number } else { 0 }) << 16 | block as u32
}

/// A table to be written.
struct Change {
    port: PortId,
    table: Arc<KVec<u16>>,
    enforces: bool,
    /// The blocks that are not yet written.
    pending: usize,
}

impl Sweeper<'_> {
    /// Gives each port in use the table that the partition list calls for.
    pub(super) fn write_pkeys(&mut self) -> Outcome<bool> {
        let (mut changes, jobs) = self.plan_pkeys()?;
        let tables = collect(changes.iter().map(|change| change.table.clone()))?;
        self.exchange(
            (Agent, Attribute::PKeyTable),
            &jobs,
            |this, (port, (change, number))| {
                let data = block(tables.get(change)?, number);
                Some((modifier(port, this.is_switch(port), number), Some(data)))
            },
            |_, (_, (change, _)), answer| {
                if let Some(change) = changes.get_mut(change).filter(|_| answer.is_ok()) {
                    change.pending -= 1;
                }
                Ok(())
            },
        )?;
        for change in changes {
            let is_written = change.pending == 0;
            let table = is_written.then_some(change.table);
            self.subnet
                .change_port(change.port, |record| record.pkeys = table);
            self.finish_pkeys(change.port, is_written, change.enforces);
        }
        Ok(!self
            .ports
            .iter()
            .any(|(port, notes)| !notes.has_pkeys && self.is_in_use(*port)))
    }

    /// The ports whose tables differ from what the list calls for.
    pub(super) fn pkey_changes(&mut self) -> Outcome<KVVec<PortId>> {
        let (changes, _) = self.plan_pkeys()?;
        let differing = changes.iter().filter(|change| change.pending > 0);
        Ok(collect(differing.map(|change| change.port))?)
    }

    /// Returns the new tables, and a job for each block that differs: its change and its number.
    #[expect(clippy::type_complexity)]
    fn plan_pkeys(&mut self) -> Outcome<(KVVec<Change>, KVVec<(PortId, (usize, usize))>)> {
        let mut ports = KVVec::new();
        for port in self.ports_where(|port, notes| !notes.has_pkeys && self.is_in_use(port))? {
            match self.pkey_capacity(port) {
                0 => self.finish_pkeys(port, true, false),
                _ => ports.push(port, GFP_KERNEL)?,
            }
        }
        self.read_pkeys(&ports)?;
        let (mut changes, mut jobs) = (KVVec::<Change>::new(), KVVec::new());
        let (mut keys, mut table) = (KVec::new(), KVec::new());
        for port in ports {
            self.pause()?;
            let is_known = self
                .subnet
                .port(port)
                .is_some_and(|record| record.pkeys.is_some());
            let Some(member) = self
                .member(port)
                .filter(|_| is_known || self.is_blank(port))
            else {
                continue;
            };
            self.subnet.partitions.keys_of(member, &mut keys)?;
            let (old, capacity) = (self.subnet.pkeys(port), self.pkey_capacity(port));
            let fits = arrange(old, &keys, capacity, &mut table)?;
            if !fits {
                let name = self.subnet.name(port);
                self.wire
                    .log
                    .warn(format_args!("{name} has room for only {capacity} P_Keys"));
            }
            let before = jobs.len();
            for number in 0..old.len().max(table.len()).div_ceil(BLOCK_KEYS) {
                if block(old, number) != block(&table, number) {
                    jobs.push((port, (changes.len(), number)), GFP_KERNEL)?;
                }
            }
            let change = Change {
                port,
                table: share(changes.last().map(|last| &last.table), &table)?,
                enforces: port != self.end_port(port),
                pending: jobs.len() - before,
            };
            changes.push(change, GFP_KERNEL)?;
        }
        Ok((changes, jobs))
    }

    /// Reads the tables of those of `ports` that may hold anything.
    fn read_pkeys(&mut self, ports: &[PortId]) -> Outcome {
        let unknown = ports.iter().copied().filter(|&port| {
            !self.is_blank(port)
                && self
                    .subnet
                    .port(port)
                    .is_some_and(|record| record.pkeys.is_none())
        });
        let blocks = unknown.flat_map(|port| {
            (0..self.pkey_capacity(port).div_ceil(BLOCK_KEYS)).map(move |number| (port, number))
        });
        let jobs = collect(
            blocks
                .enumerate()
                .map(|(place, (port, number))| (port, (place, number))),
        )?;
        let mut blocks = KVVec::from_elem(None, jobs.len(), GFP_KERNEL)?;
        self.exchange(
            (Agent, Attribute::PKeyTable),
            &jobs,
            |this, (port, (_, number))| Some((modifier(port, this.is_switch(port), number), None)),
            |_, (_, (place, _)), answer| {
                blocks
                    .get_mut(place)
                    .into_iter()
                    .for_each(|block| *block = answer.ok());
                Ok(())
            },
        )?;
        let (mut blocks, mut table, mut last) = (blocks.iter(), KVec::new(), None);
        for jobs in jobs.chunk_by(|a, b| a.0 == b.0) {
            table.clear();
            for data in blocks.by_ref().take(jobs.len()).flatten() {
                table.extend_from_slice(&unpack_u16(data), GFP_KERNEL)?;
            }
            if let Some(&(port, _)) = jobs
                .first()
                .filter(|_| table.len() == jobs.len() * BLOCK_KEYS)
            {
                table.truncate(self.pkey_capacity(port));
                last = Some(share(last.as_ref(), trimmed(&table))?);
                self.subnet
                    .change_port(port, |record| record.pkeys = last.clone());
            }
        }
        Ok(())
    }

    /// Whether the table of `port` need not be read: nothing has configured the port since it was
    /// reset, and there is no partition that a leftover key could break into.
    fn is_blank(&self, port: PortId) -> bool {
        let info = self.subnet.port_info(port);
        self.subnet.partitions.is_open() && info.is_some_and(|info| info.is_untouched())
    }

    /// The entries of the table of `port`, or 0 if it has none to fill.
    fn pkey_capacity(&self, port: PortId) -> usize {
        let Some(node) = self.subnet.node(port.node) else {
            return 0;
        };
        let is_edge = self.peer(port).is_some_and(|peer| !self.is_switch(peer));
        let capacity = match node.switch.filter(|_| port.number != 0) {
            None => node.info.partition_cap(),
            Some(info) if is_edge && info.can_enforce() && !self.subnet.partitions.is_open() => {
                info.enforcement_cap()
            }
            Some(_) => 0,
        };
        usize::from(capacity).min(MAX_KEYS)
    }

    /// The end port whose keys `port` is to hold.
    fn member(&self, port: PortId) -> Option<Candidate> {
        let end = if port == self.end_port(port) {
            port
        } else {
            self.peer(port)?
        };
        Some(Candidate {
            guid: self.subnet.guid(end)?,
            is_switch: end.number == 0,
            is_manager: end == self.subnet.local,
        })
    }

    fn finish_pkeys(&mut self, port: PortId, is_written: bool, enforces: bool) {
        self.note(port, |notes| {
            notes.has_pkeys = is_written;
            if is_written && notes.enforces != enforces {
                (notes.enforces, notes.configured) = (enforces, false);
            }
        });
    }
}

/// A copy of `table`, which is `other` itself if that is equal.
fn share(other: Option<&Arc<KVec<u16>>>, table: &[u16]) -> Result<Arc<KVec<u16>>> {
    if let Some(other) = other.filter(|other| other.as_slice() == table) {
        return Ok(other.clone());
    }
    let mut copy = KVec::new();
    copy.extend_from_slice(table, GFP_KERNEL)?;
    Ok(Arc::new(copy, GFP_KERNEL)?)
}

#[kunit_tests(fabric_pkeys)]
mod tests {
    use super::*;

    fn check(old: &[u16], keys: &[u16], fits: bool, new: &[u16]) -> Result<bool> {
        let mut table = KVec::new();
        Ok(arrange(old, keys, 4, &mut table)? == fits && table.as_slice() == new)
    }

    #[test]
    fn a_partition_keeps_its_index() -> Result {
        assert!(check(
            &[0xffff, 5, 0x8006],
            &[0x7fff, 6, 7],
            true,
            &[0x7fff, 7, 6]
        )?);
        assert!(check(
            &[0xffff, 0, 5, 0x8005],
            &[0xffff, 0x8005, 5],
            true,
            &[0xffff, 0, 5, 0x8005]
        )?);
        Ok(())
    }

    #[test]
    fn leftovers_and_repeats_are_cleared() -> Result {
        assert!(check(
            &[0xffff, 0xffff, 0x8000, 9],
            &[0xffff],
            true,
            &[0xffff]
        )?);
        Ok(())
    }

    #[test]
    fn a_full_table_is_reported() -> Result {
        assert!(check(
            &[],
            &[0xffff, 1, 2, 3, 4],
            false,
            &[0xffff, 1, 2, 3]
        )?);
        Ok(())
    }
}
