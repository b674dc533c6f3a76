// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The tables that INIT_HCA lays out in context memory.

use super::{Icm, Memory, Pages, MTT_SIZE};
use crate::dma::Dma;
use crate::mlx::checksum::Offload;
use crate::mlx::chip::{Quota, Spec, PAGE_SHIFT};
use crate::mlx::error::{require, violation, Result};
use crate::mlx::field::{bits, byte, quad, Field, Narrow};
use std::ops::Range;

const MULTICAST_BASE: Field = quad(0xc0);
const LOG_MULTICAST_ENTRY: Field = byte(0xd3);
const LOG_MULTICAST_ENTRIES: Field = byte(0xdb);
const MPT_BASE: Field = quad(0xf0);
const LOG_MPTS: Field = byte(0xfb);
const MTT_BASE: Field = quad(0x100);
const LOG_UARS: Field = byte(0x12a);
const UAR_PAGE_SIZE: Field = byte(0x12b);
const HOST_IS_BIG_ENDIAN: Field = bits(0x14, 1, 1);
const CHECKSUMS: Field = bits(0x14, 3, 3);
const MAX_MULTICAST_ENTRIES: u32 = 1 << 16;
const MAX_PAGE_SHIFT: u8 = 31;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Qp,
    Srq,
    Cq,
    Eq,
    Mpt,
    Group,
}

/// A table with an entry for each object of one kind.
#[derive(Clone, Copy)]
pub struct Table {
    pub name: &'static str,
    pub kind: Kind,
    pub base: u64,
    pub entry_size: u64,
    pub count: u32,
    pub reserved: u32,
}

impl Table {
    fn new(name: &'static str, kind: Kind, base: u64, log_count: u8, quota: Quota) -> Result<Self> {
        let count = 1u32.checked_shl(log_count.into()).unwrap_or(0);
        require!(
            (quota.reserved.max(1)..=quota.max).contains(&count),
            "the {name} table has 2^{log_count} entries, outside the card's {} to {}",
            quota.reserved,
            quota.max
        );
        Ok(Self {
            name,
            kind,
            base,
            entry_size: quota.entry_size,
            count,
            reserved: quota.reserved,
        })
    }

    /// The ICM addresses of some entries.
    pub fn span(&self, entries: Range<u32>) -> Range<u64> {
        let address = |index| self.base.saturating_add(u64::from(index) * self.entry_size);
        address(entries.start)..address(entries.end)
    }

    /// The entries that lie in `range`, wholly or in part.
    pub fn entries_in(&self, range: &Range<u64>) -> Range<u32> {
        let clamp = |index: u64| index.min(self.count.into()) as u32;
        let first = range.start.saturating_sub(self.base) / self.entry_size;
        clamp(first)
            ..clamp(
                range
                    .end
                    .saturating_sub(self.base)
                    .div_ceil(self.entry_size),
            )
    }

    fn check_mapped(&self, icm: &Icm, entries: Range<u32>, what: &str) -> Result {
        let mapped = icm.check_mapped(self.span(entries));
        mapped.map_err(|error| error.blame(format_args!("{what} in the {} table", self.name)))
    }
}

#[derive(Default)]
pub struct Tables {
    /// The table of each kind's contexts, followed by any companions.
    pub all: Vec<Table>,
    pub mtt_base: u64,
    reserved_mtts: u64,
    pub uars: u32,
    /// The part of the multicast table that hashes point into.
    pub hash_size: u32,
    /// Arbel's doorbell records: where they begin, and the bytes for each UAR.
    pub uar_contexts: (u64, u64),
    /// Sinai's faster keys.
    pub mirrored_keys: bool,
    pub checksums: Option<Offload>,
    /// Slots of 64 bytes.
    pub wide_cqes: bool,
    pub wide_eqes: bool,
    pub interface_counters: bool,
    /// Memory windows are enabled.
    pub windows: bool,
}

impl Tables {
    /// Reads the parts of INIT_HCA that the chips share.
    pub fn parse(spec: &Spec, mailbox: &[u8], hash_size: u32) -> Result<Self> {
        // These keep the logarithm of their size in the low bits of their base.
        let packed = |name, kind, offset, quota| {
            let log_count = bits(offset + 4, 4, 0);
            let base = quad(offset).get(mailbox) & !log_count.max();
            Table::new(name, kind, base, log_count.u8(mailbox), quota)
        };
        let apart = |name, kind, base: Field, log_count: Field, quota| {
            Table::new(name, kind, base.get(mailbox), log_count.u8(mailbox), quota)
        };
        let log_entry = LOG_MULTICAST_ENTRY.u8(mailbox);
        require!(
            (6..=PAGE_SHIFT).contains(&log_entry),
            "a multicast entry has 2^{log_entry} bytes"
        );
        let groups = Quota {
            max: MAX_MULTICAST_ENTRIES,
            reserved: 0,
            entry_size: 1 << log_entry,
        };
        let groups = apart(
            "multicast",
            Kind::Group,
            MULTICAST_BASE,
            LOG_MULTICAST_ENTRIES,
            groups,
        )?;
        require!(
            (1..=groups.count).contains(&hash_size),
            "a multicast hash of {hash_size} entries does not fit a table of {}",
            groups.count
        );
        let uars = 1u32.checked_shl(LOG_UARS.u32(mailbox)).unwrap_or(u32::MAX);
        require!(
            uars <= spec.uars,
            "{uars} UARs are more than the card's {}",
            spec.uars
        );
        require!(!UAR_PAGE_SIZE.is_set(mailbox), "UAR pages are not 4 KiB");
        require!(
            !HOST_IS_BIG_ENDIAN.is_set(mailbox),
            "the host is declared big-endian"
        );
        Ok(Self {
            all: vec![
                packed("QP", Kind::Qp, 0x30, spec.qps)?,
                packed("SRQ", Kind::Srq, 0x48, spec.srqs)?,
                packed("CQ", Kind::Cq, 0x50, spec.cqs)?,
                packed("EQ", Kind::Eq, 0x80, spec.eqs)?,
                apart("MPT", Kind::Mpt, MPT_BASE, LOG_MPTS, spec.mpts)?,
                groups,
            ],
            mtt_base: MTT_BASE.get(mailbox),
            reserved_mtts: spec.reserved_mtts,
            uars,
            hash_size,
            checksums: CHECKSUMS.is_set(mailbox).then_some(Offload {
                sends_pseudo_header: true,
                receives_pseudo_header: true,
            }),
            ..Self::default()
        })
    }

    /// The table of contexts. Only an open HCA has tables.
    pub fn of(&self, kind: Kind) -> Table {
        *self
            .all
            .iter()
            .find(|table| table.kind == kind)
            .expect("the HCA is open")
    }

    /// Adds a table whose entries go with the contexts of `kind`.
    pub fn add_companion(&mut self, name: &'static str, kind: Kind, base: u64, entry_size: u64) {
        self.all.push(Table {
            name,
            base,
            entry_size,
            ..self.of(kind)
        });
    }

    /// The index of an object whose number has further bits above it.
    pub fn index(&self, kind: Kind, number: u32) -> u32 {
        let table = self.all.iter().find(|table| table.kind == kind);
        table.map_or(number, |table| number % table.count)
    }

    /// The ICM addresses of Arbel's doorbell records.
    pub fn records(&self) -> Range<u64> {
        let (base, per_uar) = self.uar_contexts;
        base..base.saturating_add(per_uar * u64::from(self.uars))
    }

    /// The ICM addresses of the firmware's own MTT entries.
    pub fn reserved_mtts(&self) -> Range<u64> {
        self.mtt_base..self.mtt_base.saturating_add(self.reserved_mtts * MTT_SIZE)
    }

    pub fn check(&self, icm: &Icm) -> Result {
        for (position, table) in self.all.iter().enumerate() {
            let (name, span) = (table.name, table.span(0..table.count));
            let size = u64::from(table.count) * table.entry_size;
            require!(
                table.base % size == 0,
                "the {name} table at {:#x} is not aligned to its size, {size:#x}",
                table.base
            );
            require!(
                !span.contains(&self.mtt_base),
                "the MTT table overlaps the {name} table"
            );
            if let Some(other) = self.all[..position]
                .iter()
                .find(|other| !other.entries_in(&span).is_empty())
            {
                return Err(violation!(
                    "the {name} table overlaps the {} table",
                    other.name
                ));
            }
            table.check_mapped(icm, 0..table.reserved, "the reserved entries")?;
        }
        icm.check_mapped(self.reserved_mtts())
            .map_err(|error| error.blame("the reserved MTT entries"))
    }

    pub fn check_pages(&self, pages: Pages) -> Result<Pages> {
        let Pages { mtt, shift } = pages;
        require!(
            (PAGE_SHIFT..=MAX_PAGE_SHIFT).contains(&shift),
            "pages of 2^{shift} bytes"
        );
        self.check_mtt(mtt)?;
        Ok(pages)
    }

    pub fn check_mtt(&self, mtt: u64) -> Result {
        require!(
            mtt % MTT_SIZE == 0,
            "the MTT address {mtt:#x} is not aligned"
        );
        require!(
            mtt >= self.reserved_mtts().end,
            "the MTT entry at ICM address {mtt:#x} is reserved, or lies before the table"
        );
        Ok(())
    }
}

impl Memory {
    /// Checks that an object may go to the hardware as entry `index` of its tables.
    pub fn admit(&self, kind: Kind, index: u32) -> Result {
        let Table {
            name,
            count,
            reserved,
            ..
        } = self.tables.of(kind);
        require!(
            index < count,
            BadIndex,
            "the {name} table has only {count} entries"
        );
        require!(
            index >= reserved,
            BadResource,
            "the first {reserved} {name} entries are reserved"
        );
        (self.tables.all.iter().filter(|table| table.kind == kind))
            .try_for_each(|table| table.check_mapped(&self.icm, index..index + 1, "its entry"))
    }

    /// Keeps a context in its table, as the firmware does.
    pub fn store(&self, dma: &Dma, kind: Kind, index: u32, context: &[u8]) -> Result {
        let table = self.tables.of(kind);
        let length = context.len().min(table.entry_size as usize);
        self.icm
            .write(dma, table.span(index..index).start, &context[..length])
    }
}
