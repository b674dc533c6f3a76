// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The unicast routes of every switch in a fabric.

use super::{routed, ForwardingTable, RandomTable, BLOCK_LIDS, NO_PORT};
use crate::{memory::Array, Error, Fabric, Lid, Memory, NodeId, Result, TableKind};

/// The port by which each switch forwards each LID, in one byte an entry.
///
/// Routing and checking both work on one destination at a time, so the entries of all switches
/// for one LID lie together, as a *column*.
pub struct Tables<M: Memory> {
    /// The switch at each place in a column.
    switches: Array<M, NodeId>,
    /// The columns of each block of LIDs. A block that was never written is empty.
    blocks: Array<M, Array<M, u8>>,
    /// A column with no routes.
    blank: Array<M, u8>,
}

impl<M: Memory> Tables<M> {
    /// Empty tables for the switches of `fabric`.
    pub fn new(fabric: &Fabric<M>) -> Result<Self> {
        Self::for_switches(Array::collect(fabric.switches().map(|(id, _)| id))?)
    }

    pub(crate) fn for_switches(switches: Array<M, NodeId>) -> Result<Self> {
        Ok(Self {
            blank: Array::filled(switches.len(), NO_PORT)?,
            blocks: Array::new(),
            switches,
        })
    }

    /// A copy.
    pub fn try_clone(&self) -> Result<Self> {
        let mut copy = Self::for_switches(Array::copy_of(&self.switches)?)?;
        for block in self.blocks.iter() {
            copy.blocks.push(Array::copy_of(block)?)?;
        }
        Ok(copy)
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
        self.blocks.len()
    }

    /// The entries of `switch` for the 64 LIDs from 64 × `index`; [`NO_PORT`] where it has none.
    pub fn block(&self, switch: NodeId, index: usize) -> [u8; BLOCK_LIDS] {
        let mut ports = [NO_PORT; BLOCK_LIDS];
        if let (Ok(place), Some(block)) = (self.place(switch), self.blocks.get(index)) {
            for (port, column) in ports.iter_mut().zip(block.chunks(self.switches.len())) {
                *port = column[place];
            }
        }
        ports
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

    pub(crate) fn column(&self, lid: usize) -> &[u8] {
        let block = self.blocks.get(lid / BLOCK_LIDS);
        block
            .and_then(|block| block.get(self.span(lid)))
            .unwrap_or(&self.blank)
    }

    pub(crate) fn column_mut(&mut self, lid: usize) -> Result<&mut [u8]> {
        while self.blocks.len() <= lid / BLOCK_LIDS {
            self.blocks.push(Array::new())?;
        }
        let span = self.span(lid);
        let block = &mut self.blocks[lid / BLOCK_LIDS];
        if block.is_empty() {
            block.resize(BLOCK_LIDS * self.switches.len(), NO_PORT)?;
        }
        Ok(&mut block[span])
    }

    fn span(&self, lid: usize) -> core::ops::Range<usize> {
        let start = lid % BLOCK_LIDS * self.switches.len();
        start..start + self.switches.len()
    }

    fn place(&self, switch: NodeId) -> Result<usize> {
        let place = self.switches.binary_search(&switch);
        place.map_err(|_| Error::NoSuchNode)
    }
}
