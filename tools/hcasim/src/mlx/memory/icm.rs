// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The sparse address space of context memory, and the host pages behind it.

use crate::dma::Dma;
use crate::mlx::chip::PAGE_SIZE;
use crate::mlx::error::{require, violation, Result};
use std::collections::BTreeMap;
use std::ops::Range;

/// The bus address of each mapped page, by its ICM address.
#[derive(Default)]
pub struct Icm(BTreeMap<u64, u64>);

impl Icm {
    pub fn bytes(&self) -> u64 {
        self.0.len() as u64 * PAGE_SIZE
    }

    /// The mapped pages that begin in `range`, as ICM and bus addresses.
    pub fn pages(&self, range: Range<u64>) -> impl Iterator<Item = (u64, u64)> + '_ {
        self.0.range(range).map(|(&icm, &bus)| (icm, bus))
    }

    pub fn map(&mut self, range: Range<u64>, bus: u64) -> Result {
        if let Some((page, _)) = self.pages(range.clone()).next() {
            return Err(violation!("ICM address {page:#x} is mapped already"));
        }
        let start = range.start;
        self.0.extend(
            range
                .step_by(PAGE_SIZE as usize)
                .map(|page| (page, bus + (page - start))),
        );
        Ok(())
    }

    pub fn unmap(&mut self, range: Range<u64>) {
        let pages: Vec<_> = self.pages(range).collect();
        for (page, _) in pages {
            self.0.remove(&page);
        }
    }

    pub fn translate(&self, address: u64) -> Result<u64> {
        let page = self.0.get(&(address - address % PAGE_SIZE));
        let page = page.ok_or_else(|| violation!("ICM address {address:#x} is not mapped"))?;
        Ok(page + address % PAGE_SIZE)
    }

    pub fn check_mapped(&self, range: Range<u64>) -> Result {
        let next_page = |address: &u64| (address - address % PAGE_SIZE).checked_add(PAGE_SIZE);
        std::iter::successors(Some(range.start), next_page)
            .take_while(|&address| address < range.end)
            .try_for_each(|address| self.translate(address).map(drop))
    }

    pub fn read<const N: usize>(&self, dma: &Dma, address: u64) -> Result<[u8; N]> {
        Ok(dma.read_array(self.translate(address)?)?)
    }

    /// Writes one entry, which lies within a page.
    pub fn write(&self, dma: &Dma, address: u64, data: &[u8]) -> Result {
        require!(
            address % PAGE_SIZE + data.len() as u64 <= PAGE_SIZE,
            "the entry at ICM address {address:#x} crosses a page"
        );
        Ok(dma.write(self.translate(address)?, data)?)
    }
}
