// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The unicast routes of every switch in a fabric.

use super::{columns::Columns, routed, ForwardingTable, RandomTable, BLOCK_LIDS, NO_PORT};
use crate::{memory::Array, Error, Fabric, Lid, Memory, NodeId, Result, TableKind};

/// The port by which each switch forwards each LID, in one byte an entry.
///
/// Routing and checking both work on one destination at a time, so the entries of all switches
/// for one LID lie together, as a *column*.
pub struct Tables<M: Memory> {
    /// The switch at each place in a column.
    switches: Array<M, NodeId>,
    /// Columns that copies of these tables have in common, and that never change.
    shared: Option<M::Shared<Columns<M>>>,
    /// Columns that take the place of those.
    own: Columns<M>,
    /// A column with no routes.
    blank: Array<M, u8>,
}

/// One block of every switch's table.
pub struct BlockReader<'a, M: Memory> {
    tables: &'a Tables<M>,
    columns: [&'a [u8]; BLOCK_LIDS],
}

impl<M: Memory> BlockReader<'_, M> {
    /// The entries of `switch`; [`NO_PORT`] where it has none.
    pub fn get(&self, switch: NodeId) -> [u8; BLOCK_LIDS] {
        let place = self.tables.place(switch).unwrap_or(usize::MAX);
        core::array::from_fn(|lid| self.columns[lid].get(place).copied().unwrap_or(NO_PORT))
    }
}

impl<M: Memory> Tables<M> {
    /// Empty tables for the switches of `fabric`.
    pub fn new(fabric: &Fabric<M>) -> Result<Self> {
        Self::for_switches(Array::collect(fabric.switches().map(|(id, _)| id))?)
    }

    pub(crate) fn for_switches(switches: Array<M, NodeId>) -> Result<Self> {
        Ok(Self {
            blank: Array::filled(switches.len(), NO_PORT)?,
            shared: None,
            own: Columns::new(switches.len()),
            switches,
        })
    }

    /// A copy.
    pub fn try_clone(&self) -> Result<Self> {
        let mut copy = Self::for_switches(Array::copy_of(&self.switches)?)?;
        // Once many shared columns have been replaced, it is not worth keeping them all.
        let pays = |shared: &M::Shared<Columns<M>>| self.own.count() <= shared.count() / 4;
        copy.shared = self.shared.clone().filter(pays);
        for lid in 0..self.block_count() * BLOCK_LIDS {
            let unshared = self.shared.as_ref().filter(|_| copy.shared.is_none());
            if let Some(column) = self.own.get(lid).or_else(|| unshared?.get(lid)) {
                copy.own.get_or_copy(lid, column)?;
            }
        }
        Ok(copy)
    }

    /// Lets copies share the columns, unless these tables already share others.
    pub(crate) fn into_shared(mut self) -> Result<Self> {
        if self.shared.is_none() {
            let own = core::mem::replace(&mut self.own, Columns::new(self.switches.len()));
            self.shared = Some(M::share(own)?);
        }
        Ok(self)
    }

    /// The port by which `switch` forwards `lid`. Port 0 is the switch itself.
    pub fn get(&self, switch: NodeId, lid: Lid) -> Option<u8> {
        routed(self.column(lid.index())[self.place(switch).ok()?])
    }

    /// Makes `switch` forward `lid` by `port`, or drop it if that is [`NO_PORT`].
    pub fn set(&mut self, switch: NodeId, lid: Lid, port: u8) -> Result {
        let place = self.place(switch)?;
        self.column_mut(lid.index())?[place] = port;
        Ok(())
    }

    /// The number of blocks up to the highest one with a route.
    pub fn block_count(&self) -> usize {
        let shared = self.shared.as_ref().map_or(0, |shared| shared.end());
        shared.max(self.own.end()).div_ceil(BLOCK_LIDS)
    }

    /// The entries of `switch` for the 64 LIDs from 64 × `index`; [`NO_PORT`] where it has none.
    pub fn block(&self, switch: NodeId, index: usize) -> [u8; BLOCK_LIDS] {
        let mut ports = [NO_PORT; BLOCK_LIDS];
        if let (Ok(place), true) = (self.place(switch), index < self.block_count()) {
            for (port, lid) in ports.iter_mut().zip(index * BLOCK_LIDS..) {
                *port = self.column(lid)[place];
            }
        }
        ports
    }

    /// [`Tables::block`] for any switch. It is far quicker when many are asked for.
    pub fn block_reader(&self, index: usize) -> BlockReader<'_, M> {
        let first = index.min(self.block_count()) * BLOCK_LIDS;
        BlockReader {
            tables: self,
            columns: core::array::from_fn(|lid| self.column(first + lid)),
        }
    }

    /// The table of one switch, of the kind that it has. Fails if the routes do not fit.
    pub fn table(&self, fabric: &Fabric<M>, switch: NodeId) -> Result<ForwardingTable<M>> {
        let node = fabric.node(switch).ok_or(Error::NoSuchNode)?;
        let info = node.switch_info().ok_or(Error::NoSuchNode)?;
        let blocks = (0..self.block_count()).map(|index| self.block(switch, index));
        let blocks = Array::<M, _>::collect(blocks)?;
        let ports = blocks.as_flattened();
        let fits = |needed: usize| match needed <= info.capacity.into() {
            true => Ok(needed),
            false => Err(Error::TableTooSmall {
                switch: node.guid(),
                needed: needed as u32,
                capacity: info.capacity.into(),
            }),
        };
        if info.table == TableKind::Random {
            let table = RandomTable::pack(ports, info.capacity)?;
            fits(table.entries().len())?;
            return Ok(ForwardingTable::Random(table));
        }
        let top = ports.iter().rposition(|&port| port != NO_PORT);
        let used = fits(top.map_or(0, |top| top + 1))?.div_ceil(BLOCK_LIDS);
        let mut table = super::LinearTable::new(info.capacity);
        for (index, block) in blocks.iter().enumerate().take(used) {
            *table.block_mut(index)? = *block;
        }
        Ok(ForwardingTable::Linear(table))
    }

    pub(crate) fn switches(&self) -> &[NodeId] {
        &self.switches
    }

    #[inline]
    pub(crate) fn column(&self, lid: usize) -> &[u8] {
        let column = self.own.get(lid).or_else(|| self.shared.as_ref()?.get(lid));
        column.unwrap_or(&self.blank)
    }

    pub(crate) fn column_mut(&mut self, lid: usize) -> Result<&mut [u8]> {
        let shared = self.shared.as_ref().and_then(|shared| shared.get(lid));
        self.own.get_or_copy(lid, shared.unwrap_or(&self.blank))
    }

    fn place(&self, switch: NodeId) -> Result<usize> {
        let place = self.switches.binary_search(&switch);
        place.map_err(|_| Error::NoSuchNode)
    }
}

/// The switches whose entries differ between two columns.
pub(crate) fn differences([old, new]: [&[u8]; 2]) -> impl Iterator<Item = usize> + '_ {
    const RUN: usize = 64;
    let len = if core::ptr::eq(old, new) || old == new {
        0
    } else {
        old.len()
    };
    (0..len)
        .step_by(RUN)
        .map(move |start| start..len.min(start + RUN))
        .filter(|run| old[run.clone()] != new[run.clone()])
        .flatten()
        .filter(|&switch| old[switch] != new[switch])
}
