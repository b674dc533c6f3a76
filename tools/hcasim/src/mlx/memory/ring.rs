// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Rings of equal entries in host memory.

use super::{Access, Extents, Memory, Pages};
use crate::dma::Dma;
use crate::mlx::chip::{Entry, Ownership, PAGE_SIZE};
use crate::mlx::error::{require, violation, Culprit, Result};
use crate::mlx::field::{bit, Field};

const OWNER: Field = bit(0x1c, 7);
/// The offset of the word that holds the owner bit.
const LAST_WORD: usize = 0x1c;
/// What the firmware fills a new CQ or EQ with.
const BLANK: u8 = 0xcc;

/// How the card reaches a ring.
#[derive(Clone, Copy)]
pub enum Space {
    Paged(Pages),
    Keyed { key: u32, pd: u32 },
}

#[derive(Clone, Copy)]
pub struct Ring {
    pub space: Space,
    /// An offset into the pages, or an address in the key's region.
    pub start: u64,
    pub log_size: u8,
    pub log_stride: u8,
}

impl Ring {
    pub fn size(&self) -> u32 {
        1 << self.log_size
    }

    pub fn stride(&self) -> u64 {
        1 << self.log_stride
    }

    pub fn bytes(&self) -> u64 {
        self.stride() << self.log_size
    }

    /// Where the entry for a running `index` begins.
    pub fn address(&self, index: u32) -> u64 {
        self.start
            .wrapping_add(u64::from(index % self.size()) * self.stride())
    }

    /// The parity of the lap that a running `index` is on.
    pub fn lap(&self, index: u32) -> bool {
        index & self.size() != 0
    }

    fn locate(
        &self,
        dma: &Dma,
        memory: &Memory,
        address: u64,
        length: u64,
        access: Access,
    ) -> Result<Extents> {
        match self.space {
            Space::Paged(pages) => memory.walk(dma, pages, address, length),
            Space::Keyed { key, pd } => memory.resolve(dma, key, pd, access, address, length),
        }
    }

    /// Checks that the ring has at most `max` entries, and that the card can reach them all.
    pub fn check(
        &self,
        dma: &Dma,
        memory: &Memory,
        name: &str,
        max: u32,
        access: Access,
    ) -> Result {
        if self.size() > max {
            return Err(
                violation!("the {name} has {} entries, more than {max}", self.size())
                    .by(Culprit::Driver),
            );
        }
        let whole = self.locate(dma, memory, self.start, self.bytes(), access);
        whole
            .map(drop)
            .map_err(|error| error.blame(format_args!("the {name}")).by_program())
    }

    /// Reads the first `length` bytes of an entry.
    pub fn read(&self, dma: &Dma, memory: &Memory, index: u32, length: u64) -> Result<Vec<u8>> {
        self.locate(dma, memory, self.address(index), length, Access::Fetch)?
            .read(dma)
    }

    pub fn entry(&self, dma: &Dma, memory: &Memory, index: u32) -> Result<Vec<u8>> {
        self.read(dma, memory, index, self.stride())
    }

    fn write(&self, dma: &Dma, memory: &Memory, address: u64, data: &[u8]) -> Result {
        self.locate(dma, memory, address, data.len() as u64, Access::LocalWrite)?
            .write(dma, data)
    }

    /// The bytes of a slot that come before its CQE or EQE.
    pub fn padding(&self) -> usize {
        self.stride() as usize - size_of::<Entry>()
    }

    /// Makes a CQ or EQ look empty to a driver that will next read entry `first`.
    pub fn prepare(&self, dma: &Dma, memory: &Memory, ownership: Ownership, first: u32) -> Result {
        if ownership == Ownership::HandedBack {
            return Ok(());
        }
        let per_page = ((PAGE_SIZE / self.stride()) as u32).min(self.size());
        for start in (0..self.size()).step_by(per_page as usize) {
            let mut page = vec![BLANK; per_page as usize * self.stride() as usize];
            for (slot, bytes) in (start..).zip(page.chunks_mut(self.stride() as usize)) {
                let next_use = first.wrapping_add(slot.wrapping_sub(first) % self.size());
                OWNER.set(&mut bytes[self.padding()..], !self.lap(next_use));
            }
            self.write(dma, memory, self.address(start), &page)?;
        }
        Ok(())
    }

    /// Checks that the driver has filled a new CQ as the firmware would.
    pub fn check_blank(&self, dma: &Dma, memory: &Memory) -> Result {
        let whole = self.locate(dma, memory, self.start, self.bytes(), Access::Fetch)?;
        require!(
            whole.read(dma)?.iter().all(|&byte| byte == BLANK),
            "a CQ that the host prepares must be filled with {BLANK:#x}"
        );
        Ok(())
    }

    /// Checks that the driver has given a CQE or EQE to the card.
    pub fn check_handed_back(&self, dma: &Dma, memory: &Memory, index: u32) -> Result {
        require!(
            OWNER.is_set(&self.entry(dma, memory, index)?),
            "entry {} was not given to the card: its owner bit is clear",
            index % self.size()
        );
        Ok(())
    }

    /// Writes a CQE or EQE, its owner bit last.
    pub fn publish(
        &self,
        dma: &Dma,
        memory: &Memory,
        ownership: Ownership,
        index: u32,
        mut entry: Entry,
    ) -> Result {
        match ownership {
            Ownership::Laps => OWNER.set(&mut entry, self.lap(index)),
            Ownership::HandedBack => {
                self.check_handed_back(dma, memory, index)?;
                OWNER.set(&mut entry, false);
            }
        }
        let address = self.address(index).wrapping_add(self.padding() as u64);
        self.write(dma, memory, address, &entry[..LAST_WORD])?;
        self.write(
            dma,
            memory,
            address.wrapping_add(LAST_WORD as u64),
            &entry[LAST_WORD..],
        )
    }
}
