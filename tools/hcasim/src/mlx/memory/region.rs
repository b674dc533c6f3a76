// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory regions: MPT entries, and the checks on keys.

use super::{Extents, Kind, Memory, Pages};
use crate::device::Context;
use crate::dma::Dma;
use crate::mlx::command::Request;
use crate::mlx::error::{refusal, require, violation, Result};
use crate::mlx::field::{bit, bits, number, quad, word, Field, Narrow};
use crate::mlx::{Card, Hca};
use std::collections::BTreeMap;
use std::ops::Range;

const ENTRY_SIZE: usize = 0x40;
type MptEntry = [u8; ENTRY_SIZE];

const STATUS: Field = bits(0, 31, 28);
const STATUS_HARDWARE: u8 = 0x0;
const STATUS_FREE: u8 = 0x3;
const STATUS_SOFTWARE: u8 = 0xf;
/// A bit for each kind of [`Access`].
const RIGHTS: Field = bits(0, 15, 10);
const PHYSICAL: Field = bit(0, 9);
const IS_REGION: Field = bit(0, 8);
/// The key, rotated so that the index is in the low bits.
const KEY: Field = word(0x08);
const FAST_REGISTER: Field = bit(0x0c, 27);
const PD: Field = number(0x0c);
const START: Field = quad(0x10);
const LENGTH: Field = quad(0x18);
const COVERS_EVERYTHING: Field = bit(0x28, 22);
const MTT_CAPACITY: Field = word(0x34);

/// What a key is used for, numbered as the bits of an entry's rights.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    LocalRead = 0,
    LocalWrite = 1,
    RemoteRead = 2,
    RemoteWrite = 3,
    Atomic = 4,
    Bind = 5,
    /// The card reads a ring, which takes no right.
    Fetch,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Plain,
    /// Made by a work request, from up to `capacity` pages.
    FastRegister {
        capacity: u32,
    },
    /// Bound to the region at index `parent`. A window of type 2 can be invalidated.
    Window {
        parent: Option<u32>,
        type_2: bool,
    },
}

#[derive(Clone, Copy)]
pub struct Region {
    pub(super) role: Role,
    pub(super) valid: bool,
    pub(super) key: u32,
    pub(super) pd: u32,
    pub(super) rights: u8,
    pub(super) start: u64,
    pub(super) length: u64,
    /// None if addresses are bus addresses.
    pub(super) pages: Option<Pages>,
    /// Where `start` lies in the pages, or on the bus.
    pub(super) first_byte: u64,
    /// The QP that bound a window of type 2, and alone may use it.
    pub(super) qp: Option<u32>,
    /// The windows bound to this region.
    pub(super) windows: u32,
}

impl Region {
    fn parse(card: &Card, index: u32, entry: &MptEntry) -> Result<Self> {
        let tables = &card.memory.tables;
        let rotated = KEY.u32(entry);
        require!(
            tables.index(Kind::Mpt, rotated) == index,
            "the entry's key field {rotated:#x} does not end in its index, {index:#x}"
        );
        require!(
            !tables.mirrored_keys || (rotated >> 3) & 1 == (rotated >> 23) & 1,
            "in fast-key mode, bit 23 of the key field {rotated:#x} must repeat bit 3"
        );
        require!(
            IS_REGION.is_set(entry) || tables.windows,
            "INIT_HCA has not enabled memory windows"
        );
        let valid = STATUS.u8(entry) != STATUS_FREE;
        let start = START.get(entry);
        let (role, pages, first_byte) = if !IS_REGION.is_set(entry) {
            (
                Role::Window {
                    parent: None,
                    type_2: !valid,
                },
                None,
                0,
            )
        } else if PHYSICAL.is_set(entry) {
            (Role::Plain, None, start)
        } else if FAST_REGISTER.is_set(entry) && !valid {
            let pages = card.chip.region_pages(tables, entry);
            tables.check_mtt(pages.mtt)?;
            (
                Role::FastRegister {
                    capacity: MTT_CAPACITY.u32(entry),
                },
                Some(pages),
                0,
            )
        } else {
            let pages = tables.check_pages(card.chip.region_pages(tables, entry))?;
            (Role::Plain, Some(pages), start % (1 << pages.shift))
        };
        Ok(Self {
            role,
            valid: valid && IS_REGION.is_set(entry),
            key: rotated.rotate_left(8),
            pd: card.check_pd(PD.u32(entry))?,
            rights: RIGHTS.u8(entry),
            start,
            length: if COVERS_EVERYTHING.is_set(entry) {
                u64::MAX
            } else {
                LENGTH.get(entry)
            },
            pages,
            first_byte,
            qp: None,
            windows: 0,
        })
    }

    pub(super) fn allows(&self, access: Access) -> bool {
        access == Access::Fetch || (self.rights >> access as u8) & 1 != 0
    }

    /// Where `address` lies in the pages, or on the bus.
    pub(super) fn position(&self, address: u64) -> u64 {
        self.first_byte
            .wrapping_add(address.wrapping_sub(self.start))
    }
}

#[derive(Default)]
pub struct Regions {
    /// The entries that the hardware owns, as it last read them.
    pub(super) live: BTreeMap<u32, Region>,
    /// What the firmware last left in each entry, so that SYNC_TPT can find the driver's edits.
    stored: BTreeMap<u32, MptEntry>,
}

impl Regions {
    pub fn count(&self) -> usize {
        self.live.len()
    }

    pub fn first_in(&self, indices: Range<u32>) -> Option<u32> {
        self.live.range(indices).next().map(|(&index, _)| index)
    }

    /// Forgets entries whose memory is no longer mapped.
    pub fn forget(&mut self, indices: Range<u32>) {
        let gone: Vec<_> = self
            .stored
            .range(indices)
            .map(|(&index, _)| index)
            .collect();
        for index in gone {
            self.stored.remove(&index);
        }
    }
}

impl Memory {
    pub(super) fn key_index(&self, key: u32) -> u32 {
        self.tables.index(Kind::Mpt, key.rotate_right(8))
    }

    /// The region of `key`, if it allows this use of these bytes.
    pub fn check(
        &self,
        key: u32,
        pd: u32,
        access: Access,
        address: u64,
        length: u64,
    ) -> Result<&Region> {
        let refuse = |why: &str| Err(refusal!(BadParameter, "key {key:#x} {why}"));
        let region = self.regions.live.get(&self.key_index(key));
        let Some(region) = region.filter(|region| region.valid && region.key == key) else {
            return refuse("is not valid");
        };
        if region.pd != pd {
            return refuse(&format!("belongs to PD {}, not {pd}", region.pd));
        }
        if !region.allows(access) {
            return refuse(&format!("does not allow {access:?}"));
        }
        let end = address
            .checked_sub(region.start)
            .and_then(|offset| offset.checked_add(length));
        if end.is_none_or(|end| end > region.length) {
            return refuse(&format!("does not cover {length} bytes at {address:#x}"));
        }
        Ok(region)
    }

    pub fn resolve(
        &self,
        dma: &Dma,
        key: u32,
        pd: u32,
        access: Access,
        address: u64,
        length: u64,
    ) -> Result<Extents> {
        let region = self.check(key, pd, access, address, length)?;
        match region.pages {
            Some(pages) => self.walk(dma, pages, region.position(address), length),
            None => Ok(Extents::contiguous(region.position(address), length)),
        }
    }

    fn store_mpt(&mut self, dma: &Dma, index: u32, mut entry: MptEntry, status: u8) -> Result {
        STATUS.set(&mut entry, status);
        self.regions.stored.insert(index, entry);
        self.store(dma, Kind::Mpt, index, &entry)
    }

    fn load_mpt(&self, dma: &Dma, index: u32) -> Result<MptEntry> {
        self.icm
            .read(dma, self.tables.of(Kind::Mpt).span(index..index).start)
    }
}

impl Card {
    pub(in crate::mlx) fn check_pd(&self, pd: u32) -> Result<u32> {
        require!(
            pd >= self.chip.spec().reserved_pds,
            BadResource,
            "PD {pd} is reserved"
        );
        Ok(pd)
    }
}

impl Hca {
    pub(in crate::mlx) fn sw2hw_mpt(&mut self, cx: &mut Context, request: &mut Request) -> Result {
        let (index, entry) = (request.modifier, request.inbox(cx)?);
        self.card.memory.admit(Kind::Mpt, index)?;
        let region = Region::parse(&self.card, index, &entry)?;
        let memory = &mut self.card.memory;
        require!(
            !memory.regions.live.contains_key(&index),
            BadResourceState,
            "the hardware owns this MPT already"
        );
        memory.store_mpt(cx.dma, index, entry, STATUS_HARDWARE)?;
        memory.regions.live.insert(index, region);
        Ok(())
    }

    pub(in crate::mlx) fn hw2sw_mpt(&mut self, cx: &mut Context, request: &mut Request) -> Result {
        let (index, memory) = (request.modifier, &mut self.card.memory);
        let region = memory.regions.live.get(&index);
        let region = region
            .ok_or_else(|| violation!(BadResourceState, "the hardware does not own this MPT"))?;
        if region.windows > 0 {
            return Err(refusal!(RegionBound, "windows are bound to the region"));
        }
        memory.regions.unbind(index);
        memory.regions.live.remove(&index);
        let entry = memory.load_mpt(cx.dma, index)?;
        memory.store_mpt(cx.dma, index, entry, STATUS_SOFTWARE)?;
        // iPXE passes neither a mailbox nor the modifier that declines one.
        if request.output == 0 && self.card.faults.ipxe {
            return Ok(());
        }
        request.return_context(cx, &entry)
    }

    /// Takes up the entries that the driver has edited in place.
    pub(in crate::mlx) fn sync_tpt(&mut self, cx: &mut Context, _: &mut Request) -> Result {
        for (index, stored) in self.card.memory.regions.stored.clone() {
            let entry = self.card.memory.load_mpt(cx.dma, index)?;
            if entry == stored {
                continue;
            }
            self.card.memory.regions.stored.insert(index, entry);
            if STATUS.u8(&entry) == STATUS_SOFTWARE {
                self.card.memory.regions.live.remove(&index);
            } else {
                let region = Region::parse(&self.card, index, &entry)?;
                self.card.memory.regions.live.insert(index, region);
            }
        }
        Ok(())
    }

    pub(in crate::mlx) fn write_mtt(&mut self, cx: &mut Context, request: &mut Request) -> Result {
        const HEADER: usize = 16;
        let mailbox = request.inbox_list(cx, HEADER, super::MTT_SIZE as usize)?;
        let Memory { icm, tables, .. } = &self.card.memory;
        let first = self.card.chip.mtt_address(tables, quad(0).get(&mailbox));
        tables.check_mtt(first)?;
        for (index, entry) in (0..).zip(mailbox[HEADER..].chunks(super::MTT_SIZE as usize)) {
            icm.write(cx.dma, first.wrapping_add(index * super::MTT_SIZE), entry)?;
        }
        Ok(())
    }
}
