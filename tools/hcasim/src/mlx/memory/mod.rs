// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Context memory, and the translation of keys and rings to bus addresses.

mod icm;
mod region;
mod ring;
mod tables;
mod window;

pub use icm::Icm;
pub use region::{Access, Regions};
pub use ring::{Ring, Space};
pub use tables::{Kind, Table, Tables};
pub use window::KeyChange;

use super::error::{require, Culprit, Result};
use crate::dma::Dma;

pub const MTT_SIZE: u64 = 8;
const MTT_PRESENT: u64 = 1;

#[derive(Default)]
pub struct Memory {
    pub icm: Icm,
    pub tables: Tables,
    pub regions: Regions,
}

/// A list of pages in the MTT table.
#[derive(Clone, Copy)]
pub struct Pages {
    /// The ICM address of the first entry.
    pub mtt: u64,
    pub shift: u8,
}

/// Runs of bus addresses, each with its length, that make up one buffer.
#[derive(Default)]
pub struct Extents(Vec<(u64, usize)>);

impl Extents {
    pub fn contiguous(address: u64, length: u64) -> Self {
        Self(vec![(address, length as usize)])
    }

    pub fn append_to(&self, dma: &Dma, data: &mut Vec<u8>) -> Result {
        for &(address, length) in &self.0 {
            let start = data.len();
            data.resize(start + length, 0);
            dma.read(address, &mut data[start..])?;
        }
        Ok(())
    }

    pub fn read(&self, dma: &Dma) -> Result<Vec<u8>> {
        let mut data = Vec::new();
        self.append_to(dma, &mut data)?;
        Ok(data)
    }

    pub fn write(&self, dma: &Dma, mut data: &[u8]) -> Result {
        for &(address, length) in &self.0 {
            let (piece, rest) = data.split_at(length);
            dma.write(address, piece)?;
            data = rest;
        }
        Ok(())
    }
}

impl Memory {
    /// Finds `length` bytes that begin `offset` bytes into a list of pages.
    fn walk(&self, dma: &Dma, pages: Pages, offset: u64, length: u64) -> Result<Extents> {
        self.follow_mtts(dma, pages, offset, length)
            .map_err(|error| error.by(Culprit::Driver))
    }

    fn follow_mtts(
        &self,
        dma: &Dma,
        pages: Pages,
        mut offset: u64,
        mut length: u64,
    ) -> Result<Extents> {
        let size = 1 << pages.shift;
        let mut extents = Extents::default();
        while length > 0 {
            let mtt = pages.mtt.wrapping_add(offset / size * MTT_SIZE);
            let entry = self
                .icm
                .translate(mtt)
                .map_err(|error| error.blame("MTT entry"))?;
            let entry = u64::from_be_bytes(dma.read_array(entry)?);
            require!(
                entry & MTT_PRESENT != 0,
                "the MTT entry at ICM address {mtt:#x} lacks the present bit: {entry:#x}"
            );
            let piece = length.min(size - offset % size);
            extents.0.push((
                (entry & !(MTT_SIZE - 1)).wrapping_add(offset % size),
                piece as usize,
            ));
            offset = offset.wrapping_add(piece);
            length -= piece;
        }
        Ok(extents)
    }
}
