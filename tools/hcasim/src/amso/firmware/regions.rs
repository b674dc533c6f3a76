// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory regions, and access through them.

use super::messages::{refuse_if, require, Failure, Status};
use super::table::Table;
use crate::amso::packed::{Reader, Writer};
use crate::amso::wire::ddp::Tagged;
use crate::dma::{Dma, DmaError};
use std::ops::Range;

pub const MAX_REGIONS: u32 = 32768;
pub const MAX_PAGES: u32 = 131_072;
pub const SMALLEST_PAGE: u32 = 1024;

pub const VIRTUAL: u16 = 0x02;
pub const LIST_COMPLETE: u16 = 0x04;
/// An STag is the region's handle, then a key of 8 bits.
const KEY_BITS: u32 = 8;

#[derive(Clone, Copy)]
pub enum Right {
    LocalRead = 0x08,
    LocalWrite = 0x10,
    RemoteRead = 0x20,
    RemoteWrite = 0x40,
}

/// Who asks for access.
#[derive(Clone, Copy)]
pub struct Domain {
    pub pd: u32,
    /// Whether STag 0 stands for bus addresses, in local access.
    pub has_stag_zero: bool,
}

struct Region {
    stag: u32,
    pd: u32,
    flags: u16,
    start: u64,
    length: u64,
    page_size: u64,
    first_byte: u64,
    pages: Vec<u64>,
    expected_pages: usize,
    invalidated: bool,
}

impl Region {
    fn add_pages(&mut self, request: &mut Reader, is_last: bool) -> Result<(), Failure> {
        let count = request.u32() as usize;
        require(
            count <= request.0.len() / 8,
            "more pages are counted than the message holds",
        )?;
        require(
            self.pages.len() + count <= self.expected_pages,
            "more pages are listed than were announced",
        )?;
        self.pages.extend((0..count).map(|_| request.u64()));
        let aligned = self
            .pages
            .iter()
            .rev()
            .take(count)
            .all(|page| page % u64::from(SMALLEST_PAGE) == 0);
        require(aligned, "a page's address is not aligned")?;
        require(
            is_last == self.is_complete(),
            "PBL_COMPLETE must mark the message with the last page, and no other",
        )
    }

    fn is_complete(&self) -> bool {
        self.pages.len() == self.expected_pages
    }
}

pub struct Regions(Table<Region>);

impl Regions {
    pub fn new() -> Self {
        Self(Table::new("region", 1, MAX_REGIONS))
    }

    pub fn count(&self) -> usize {
        self.0.entries.len()
    }

    pub fn register(&mut self, start: u64, request: &mut Reader) -> Result<Writer, Failure> {
        let (flags, key, _, pd) = (request.u16(), request.u8(), request.u8(), request.u32());
        let (depth, page_size, first_byte, length) =
            (request.u32(), request.u32(), request.u32(), request.u32());
        refuse_if(depth > MAX_PAGES, Status::PblTooBig)?;
        require(
            flags & VIRTUAL != 0,
            "only regions with a virtual address are known to work",
        )?;
        require(
            page_size.is_power_of_two() && page_size >= SMALLEST_PAGE,
            "the page size is impossible",
        )?;
        let (page_size, first_byte, length) =
            (page_size.into(), u64::from(first_byte), u64::from(length));
        require(length > 0, "the region is empty")?;
        require(
            first_byte < page_size,
            "the first byte is beyond the first page",
        )?;
        require(
            first_byte + length <= u64::from(depth) * page_size,
            "the pages do not cover the region",
        )?;
        let place = self.0.vacancy()?;
        let stag = (self.0.handle(place) << KEY_BITS) | u32::from(key);
        let (pages, expected_pages) = (Vec::new(), depth as usize);
        let mut region = Region {
            stag,
            pd,
            flags,
            start,
            length,
            page_size,
            first_byte,
            pages,
            expected_pages,
            invalidated: false,
        };
        region.add_pages(request, flags & LIST_COMPLETE != 0)?;
        self.0.entries.insert(place, region);
        Ok(Writer::default().words(&[depth, stag]))
    }

    pub fn extend(&mut self, request: &mut Reader, is_last: bool) -> Result<(), Failure> {
        self.0
            .get(request.u32() >> KEY_BITS)?
            .add_pages(request, is_last)
    }

    pub fn deregister(&mut self, stag: u32) -> Result<(), Failure> {
        self.0.remove(stag >> KEY_BITS).map(drop)
    }

    fn usable(&self, stag: u32, domain: Domain) -> Result<&Region, Status> {
        let region = self.0.entries.get(&self.0.place(stag >> KEY_BITS));
        let region = region
            .filter(|region| region.stag == stag && region.is_complete() && !region.invalidated);
        let region = region.ok_or(Status::InvalidStag)?;
        (region.pd == domain.pd)
            .then_some(region)
            .ok_or(Status::InvalidPd)
    }

    /// Invalidates a region for a peer, which must have had some access to it.
    pub fn invalidate(&mut self, stag: u32, domain: Domain) -> Result<(), Status> {
        if self.usable(stag, domain)?.flags & (Right::RemoteRead as u16 | Right::RemoteWrite as u16)
            == 0
        {
            return Err(Status::Access);
        }
        self.0
            .entries
            .entry(self.0.place(stag >> KEY_BITS))
            .and_modify(|region| region.invalidated = true);
        Ok(())
    }

    /// Checks an access, and gives `transfer` the bus address of each part of it.
    fn walk(
        &self,
        (domain, right): (Domain, Right),
        place: Tagged,
        length: usize,
        mut transfer: impl FnMut(u64, Range<usize>) -> Result<(), DmaError>,
    ) -> Result<(), Status> {
        if length == 0 {
            return Ok(());
        }
        if place.stag == 0
            && domain.has_stag_zero
            && matches!(right, Right::LocalRead | Right::LocalWrite)
        {
            return transfer(place.offset, 0..length).map_err(|_| Status::Catastrophic);
        }
        let region = self.usable(place.stag, domain)?;
        if region.flags & right as u16 == 0 {
            return Err(Status::Access);
        }
        let within = |skipped: &u64| skipped.saturating_add(length as u64) <= region.length;
        let skipped = place
            .offset
            .checked_sub(region.start)
            .filter(within)
            .ok_or(Status::Bounds)?;
        let mut done = 0;
        while done < length {
            let position = region.first_byte + skipped + done as u64;
            let (page, offset) = (
                region.pages[(position / region.page_size) as usize],
                position % region.page_size,
            );
            let end = length.min(done + (region.page_size - offset) as usize);
            transfer(page.wrapping_add(offset), done..end).map_err(|_| Status::Catastrophic)?;
            done = end;
        }
        Ok(())
    }

    pub fn check(&self, access: (Domain, Right), place: Tagged, length: u32) -> Result<(), Status> {
        self.walk(access, place, length as usize, |_, _| Ok(()))
    }

    pub fn read(
        &self,
        dma: &Dma,
        access: (Domain, Right),
        place: Tagged,
        data: &mut [u8],
    ) -> Result<(), Status> {
        self.walk(access, place, data.len(), |address, range| {
            dma.read(address, &mut data[range])
        })
    }

    pub fn write(
        &self,
        dma: &Dma,
        access: (Domain, Right),
        place: Tagged,
        data: &[u8],
    ) -> Result<(), Status> {
        self.walk(access, place, data.len(), |address, range| {
            dma.write(address, &data[range])
        })
    }
}
