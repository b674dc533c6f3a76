// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Work requests that change keys: fast registration, binding and invalidation.

use super::region::{Region, Role};
use super::{Access, Memory, Pages, Regions, MTT_SIZE};
use crate::dma::Dma;
use crate::mlx::chip::PAGE_SIZE;
use crate::mlx::error::{refusal, require, Result};
use crate::mlx::field::{bit, bits, quad, word, Field, Narrow};

/// A bit for each kind of [`Access`], in the segments that register and bind.
const RIGHTS: Field = bits(0, 31, 27);
const START: Field = quad(0x10);
const LENGTH: Field = quad(0x18);
const REGISTER_KEY: Field = word(0x04);
const REGISTER_LIST: Field = quad(0x08);
const REGISTER_PAGE_SHIFT: Field = word(0x24);
const LIST_ALIGNMENT: u64 = 64;
const BIND_TYPE_2: Field = bit(0x04, 31);
const BIND_ZERO_BASED: Field = bit(0x04, 30);
const BIND_KEY: Field = word(0x08);
const BIND_REGION: Field = word(0x0c);
const INVALIDATE_KEY: Field = word(0x08);

/// A work request of this kind, with its segment.
pub enum KeyChange {
    Register([u8; 48]),
    Bind([u8; 32]),
    Invalidate([u8; 32]),
}

impl Regions {
    /// Parts a window from its region.
    pub(super) fn unbind(&mut self, index: u32) {
        let Some(Region {
            role: Role::Window { parent, .. },
            valid,
            ..
        }) = self.live.get_mut(&index)
        else {
            return;
        };
        *valid = false;
        if let Some(region) = parent.take().and_then(|parent| self.live.get_mut(&parent)) {
            region.windows = region.windows.saturating_sub(1);
        }
    }
}

impl Memory {
    pub fn change_key(&mut self, dma: &Dma, pd: u32, qp: u32, change: &KeyChange) -> Result {
        match change {
            KeyChange::Register(segment) => self.register(dma, pd, segment),
            KeyChange::Bind(segment) => self.bind(pd, qp, segment),
            KeyChange::Invalidate(segment) => self.invalidate(INVALIDATE_KEY.u32(segment), pd),
        }
    }

    /// Checks that a key is not that of a window which belongs to another QP.
    pub fn check_reachable(&self, key: u32, qp: u32) -> Result {
        match self
            .regions
            .live
            .get(&self.key_index(key))
            .and_then(|region| region.qp)
        {
            Some(owner) if owner != qp => Err(refusal!(
                BadParameter,
                "key {key:#x} is bound to QP {owner:#x}"
            )),
            _ => Ok(()),
        }
    }

    /// The entry that a key points to, whatever the key's low byte.
    fn entry_for(&self, key: u32, pd: u32) -> Result<(u32, Region)> {
        let index = self.key_index(key);
        let region = self
            .regions
            .live
            .get(&index)
            .filter(|region| region.pd == pd);
        Ok((
            index,
            *region
                .ok_or_else(|| refusal!(BadParameter, "PD {pd} has no entry for key {key:#x}"))?,
        ))
    }

    fn register(&mut self, dma: &Dma, pd: u32, segment: &[u8]) -> Result {
        let key = REGISTER_KEY.u32(segment);
        let (index, free) = self.entry_for(key, pd)?;
        let (Role::FastRegister { capacity }, Some(pages), false) =
            (free.role, free.pages, free.valid)
        else {
            return Err(refusal!(
                BadParameter,
                "key {key:#x} is not free for fast registration"
            ));
        };
        let pages = self.tables.check_pages(Pages {
            shift: REGISTER_PAGE_SHIFT.u8(segment),
            ..pages
        })?;
        let (start, length) = (START.get(segment), LENGTH.get(segment));
        let first_byte = start % (1 << pages.shift);
        let count = first_byte.saturating_add(length).div_ceil(1 << pages.shift);
        require!(
            count <= capacity.into(),
            "{count} pages are registered in an MPT made for {capacity}"
        );
        let list = REGISTER_LIST.get(segment);
        require!(
            list % LIST_ALIGNMENT == 0 && list % PAGE_SIZE + count * MTT_SIZE <= PAGE_SIZE,
            "the page list at {list:#x} must be aligned to 64 bytes and stay within one page"
        );
        for offset in (0..count).map(|page| page * MTT_SIZE) {
            let entry: [u8; MTT_SIZE as usize] = dma.read_array(list + offset)?;
            self.icm
                .write(dma, pages.mtt.wrapping_add(offset), &entry)?;
        }
        let (rights, pages) = (RIGHTS.u8(segment), Some(pages));
        let region = Region {
            valid: true,
            key,
            rights,
            start,
            length,
            pages,
            first_byte,
            ..free
        };
        self.regions.live.insert(index, region);
        Ok(())
    }

    fn bind(&mut self, pd: u32, qp: u32, segment: &[u8]) -> Result {
        let key = BIND_KEY.u32(segment);
        let (index, window) = self.entry_for(key, pd)?;
        let type_2 = match window.role {
            Role::Window { type_2, .. }
                if type_2 == BIND_TYPE_2.is_set(segment) && !(type_2 && window.valid) =>
            {
                type_2
            }
            _ => {
                return Err(refusal!(
                    BadParameter,
                    "key {key:#x} is not a window that may be bound"
                ))
            }
        };
        let (address, length) = (START.get(segment), LENGTH.get(segment));
        if length == 0 {
            self.regions.unbind(index);
            return Ok(());
        }
        let region_key = BIND_REGION.u32(segment);
        let region = *self.check(region_key, pd, Access::Bind, address, length)?;
        let parent = self.key_index(region_key);
        let bound = Region {
            role: Role::Window {
                parent: Some(parent),
                type_2,
            },
            key,
            rights: RIGHTS.u8(segment),
            start: if BIND_ZERO_BASED.is_set(segment) {
                0
            } else {
                address
            },
            length,
            first_byte: region.position(address),
            qp: type_2.then_some(qp),
            windows: 0,
            ..region
        };
        if (bound.allows(Access::RemoteWrite) || bound.allows(Access::Atomic))
            && !region.allows(Access::LocalWrite)
        {
            return Err(refusal!(
                BadParameter,
                "a writable window needs a writable region"
            ));
        }
        self.regions.unbind(index);
        self.regions.live.insert(index, bound);
        self.regions
            .live
            .entry(parent)
            .and_modify(|region| region.windows += 1);
        Ok(())
    }

    pub fn invalidate(&mut self, key: u32, pd: u32) -> Result {
        let (index, region) = self.entry_for(key, pd)?;
        let revocable = matches!(
            region.role,
            Role::FastRegister { .. } | Role::Window { type_2: true, .. }
        );
        if !revocable || region.valid && region.key != key {
            return Err(refusal!(BadParameter, "key {key:#x} cannot be invalidated"));
        }
        self.regions.unbind(index);
        self.regions
            .live
            .entry(index)
            .and_modify(|region| region.valid = false);
        Ok(())
    }
}
