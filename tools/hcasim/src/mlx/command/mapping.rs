// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Giving host memory to the card, and taking it back.

use super::Request;
use crate::device::Context;
use crate::mlx::chip::PAGE_SIZE;
use crate::mlx::error::{require, violation, Result};
use crate::mlx::field::{bits, quad, Field};
use crate::mlx::memory::{Kind, Table};
use crate::mlx::Hca;
use std::ops::Range;

const BLOCK_ENTRY_SIZE: usize = 16;
const BLOCK_ICM: Field = quad(0);
const BLOCK_BUS: Field = quad(8);
const BLOCK_LOG_PAGES: Field = bits(0x0c, 5, 0);
const MAX_LOG_PAGES: u64 = 20;

/// One entry in the mailbox of a mapping command.
struct Block {
    icm: u64,
    bus: u64,
    size: u64,
}

fn blocks(cx: &Context, request: &Request) -> Result<Vec<Block>> {
    let parse = |entry: &[u8]| {
        let log_pages = BLOCK_LOG_PAGES.get(entry);
        require!(
            log_pages <= MAX_LOG_PAGES,
            "a block has 2^{log_pages} pages"
        );
        let (bus, size) = (
            BLOCK_BUS.get(entry) & !BLOCK_LOG_PAGES.max(),
            PAGE_SIZE << log_pages,
        );
        require!(
            bus % size == 0,
            "the block at {bus:#x} is not aligned to its size, {size:#x}"
        );
        // The card may use any of it at once, so both ends must be mapped for DMA.
        cx.dma.read_array::<1>(bus)?;
        cx.dma.read_array::<1>(bus + (size - 1))?;
        Ok(Block {
            icm: BLOCK_ICM.get(entry),
            bus,
            size,
        })
    };
    request
        .inbox_list(cx, 0, BLOCK_ENTRY_SIZE)?
        .chunks(BLOCK_ENTRY_SIZE)
        .map(parse)
        .collect()
}

/// The bus address of the first block in a mailbox.
pub(super) fn first_page(cx: &Context, request: &Request) -> Result<u64> {
    Ok(BLOCK_BUS.get(&request.inbox::<BLOCK_ENTRY_SIZE>(cx)?) & !BLOCK_LOG_PAGES.max())
}

impl Hca {
    /// Takes memory for the firmware's own use, and counts its pages.
    pub(super) fn take_pages(&self, cx: &Context, request: &Request) -> Result<u64> {
        let mut pages = 0;
        for Block { bus, size, .. } in blocks(cx, request)? {
            self.card.chip.check_new_memory(cx, &self.card, bus, size)?;
            pages += size / PAGE_SIZE;
        }
        Ok(pages)
    }

    /// Checks the contents of the pages in `range`, but for the EQ table and doorbell records.
    pub(super) fn check_new_icm(&self, cx: &Context, range: Range<u64>) -> Result {
        let tables = &self.card.memory.tables;
        let records = tables.records();
        let eqs = tables.of(Kind::Eq);
        for (icm, bus) in self.card.memory.icm.pages(range) {
            if !records.contains(&icm) && eqs.entries_in(&(icm..icm + PAGE_SIZE)).is_empty() {
                let checked = self
                    .card
                    .chip
                    .check_new_memory(cx, &self.card, bus, PAGE_SIZE);
                checked.map_err(|error| error.blame(format_args!("ICM address {icm:#x}")))?;
            }
        }
        Ok(())
    }

    pub(super) fn map_icm(&mut self, cx: &mut Context, request: &mut Request) -> Result {
        self.firmware.check_aux()?;
        for Block { icm, bus, size } in blocks(cx, request)? {
            require!(
                icm % PAGE_SIZE == 0 && icm.saturating_add(size) <= self.card.chip.spec().max_icm,
                "ICM address {icm:#x} is not a page of the card's address space"
            );
            // mthca maps a page of a user's doorbell records again each time that it is used anew.
            let memory = &self.card.memory;
            if size == PAGE_SIZE
                && memory.tables.records().contains(&icm)
                && memory.icm.translate(icm).is_ok_and(|old| old == bus)
            {
                continue;
            }
            self.card.memory.icm.map(icm..icm + size, bus)?;
            if self.firmware.is_open() {
                self.check_new_icm(cx, icm..icm + size)?;
            }
        }
        Ok(())
    }

    pub(super) fn unmap_icm(&mut self, cx: &mut Context, request: &mut Request) -> Result {
        let start = request.input;
        let range = start..start.saturating_add(u64::from(request.modifier) * PAGE_SIZE);
        // With the HCA closed, drivers unmap whole chunks that reach beyond small tables.
        if self.firmware.is_open() {
            if let Err(error) = self.check_unused(&range) {
                self.untidy(
                    cx,
                    format_args!("UNMAP_ICM at {start:#x}: {}", error.reason),
                );
            }
            let memory = &mut self.card.memory;
            memory
                .regions
                .forget(memory.tables.of(Kind::Mpt).entries_in(&range));
        }
        self.card.memory.icm.unmap(range);
        Ok(())
    }

    fn check_unused(&self, range: &Range<u64>) -> Result {
        let memory = &self.card.memory;
        memory.icm.translate(range.start)?;
        let mtts = memory.tables.reserved_mtts();
        require!(
            range.end <= mtts.start || range.start >= mtts.end,
            "it holds the reserved MTT entries"
        );
        for table in &memory.tables.all {
            let (Table { name, reserved, .. }, entries) = (table, table.entries_in(range));
            require!(
                entries.is_empty() || entries.start >= *reserved,
                "it holds reserved {name} entries"
            );
            if let Some(index) = self.first_live(table.kind, entries) {
                return Err(violation!(
                    "it holds {name} entry {index:#x}, which is in use"
                ));
            }
        }
        Ok(())
    }

    fn first_live(&self, kind: Kind, indices: Range<u32>) -> Option<u32> {
        let card = &self.card;
        match kind {
            Kind::Qp => self.qps.first_in(indices),
            Kind::Srq => card.srqs.range(indices).next().map(|(&index, _)| index),
            Kind::Cq => card.cqs.range(indices).next().map(|(&index, _)| index),
            Kind::Eq => card.events.first_in(indices),
            Kind::Mpt => card.memory.regions.first_in(indices),
            Kind::Group => card.groups.first_in(card.chip, indices),
        }
    }
}
