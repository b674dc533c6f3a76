// SPDX-License-Identifier: GPL-2.0

//! Memory regions, and the protection domains that they belong to.

use kernel::{page::PAGE_SHIFT, prelude::*, sync::Arc};
use rdma::{
    layout,
    platform::DmaPages,
    verbs::{Access, AccessFlags},
};

use crate::{
    command::{Command, Commands, Mailbox, Undo},
    icm::{self, ICM_PAGE_SHIFT},
    limits::Limits,
    mtt::{Mtt, MttTable},
    numbers::{Number, Pool},
    Chip,
};

const SW2HW_MPT: Command<Mailbox<Mpt>, ()> = Command::new("SW2HW_MPT", 0xd);
/// This variant does not write the entry back.
const HW2SW_MPT: Command<u64, ()> = Command::new("HW2SW_MPT", 0xf).op_mod(1);

const MPTS_PER_CHUNK: usize = 1024;
const OWNED_BY_SOFTWARE: u8 = 0xf;

layout! {
    /// An entry of the memory protection table: the fields that both families have.
    pub struct Mpt[0x40] {
        0x00 31:28 status: u8;
        0x00 17:17 in_memory_space: bool;
        0x00 14:14 atomic: bool;
        0x00 13:13 remote_write: bool;
        0x00 12:12 remote_read: bool;
        0x00 11:11 local_write: bool;
        0x00 10:10 local_read: bool;
        /// Addresses are bus addresses, with no translation.
        0x00 9:9 physical: bool;
        /// This is a region and not a window.
        0x00 8:8 region: bool;
        /// The key, rotated so that the index is in the low bits.
        0x08 31:0 number: u32;
        0x0c 23:0 pd: u32;
        0x10 63:0 start: u64;
        0x18 63:0 length: u64;
        0x2c 63:0 mtt_address: u64;
    }
}

/// A protection domain. To the card it is only a number.
pub struct Pd(Number);

impl Pd {
    /// The number.
    #[inline]
    pub fn number(&self) -> u32 {
        self.0.get()
    }
}

/// A memory region. Once it is dropped, the card no longer touches its pages.
pub struct Mr {
    key: u32,
    _take_back: Undo,
    _number: Number,
    _mtt: Option<Mtt>,
}

impl Mr {
    /// Its local key, which is also its remote key.
    #[inline]
    pub fn key(&self) -> u32 {
        self.key
    }
}

/// The memory that a region covers.
pub enum Extent {
    /// Every bus address, untranslated.
    Physical,
    /// `length` bytes of translated pages, known as `start`. That has the same offset in its page
    /// as the first byte.
    Translated {
        /// The address of the first byte in work requests.
        start: u64,
        /// The number of bytes.
        length: u64,
        /// The pages.
        mtt: Mtt,
    },
}

/// The protection domains, regions and translations of one card.
pub struct Regions {
    driver_pd: Pd,
    pds: Arc<Pool>,
    mpts: Arc<Pool>,
    mtts: Arc<MttTable>,
    commands: Arc<Commands>,
}

impl Regions {
    pub(crate) fn new(commands: &Arc<Commands>, plan: &icm::Plan, limits: &Limits) -> Result<Self> {
        let entries = icm::Table::new(commands, &[plan.mpt], limits.mpts.clone(), MPTS_PER_CHUNK)?;
        let pds = Pool::new(limits.pds.clone(), 0, None)?;
        Ok(Self {
            driver_pd: Pd(pds.take()?),
            pds,
            mpts: Pool::new(limits.mpts.clone(), u32::MAX, Some(entries))?,
            mtts: MttTable::new(commands, plan, limits.mtts.clone())?,
            commands: commands.clone(),
        })
    }

    /// The domain of the queues that belong to no program.
    pub fn driver_pd(&self) -> &Pd {
        &self.driver_pd
    }

    /// Allocates a protection domain.
    pub fn alloc_pd(&self) -> Result<Pd> {
        self.pds.take().map(Pd)
    }

    /// Translates `count` pages of `1 << page_shift` bytes, given their bus addresses.
    pub fn translate(
        &self,
        count: usize,
        page_shift: u32,
        pages: impl Iterator<Item = u64>,
    ) -> Result<Mtt> {
        if !(ICM_PAGE_SHIFT..32).contains(&page_shift) {
            return Err(EINVAL);
        }
        self.mtts.translate(count, page_shift, pages)
    }

    /// Translates a queue that the kernel allocated.
    pub fn translate_pages(&self, pages: &DmaPages) -> Result<Mtt> {
        let addresses = pages.addresses();
        self.translate(addresses.len(), PAGE_SHIFT as u32, addresses)
    }

    /// Registers a region in the domain numbered `pd`. Local reads are always allowed.
    pub fn register<C: Chip>(
        &self,
        chip: &C,
        pd: u32,
        access: AccessFlags,
        extent: Extent,
    ) -> Result<Mr> {
        let number = self.mpts.take()?;
        let (start, length, mtt) = match extent {
            Extent::Physical => (0, u64::MAX, None),
            Extent::Translated { start, length, mtt } => (start, length, Some(mtt)),
        };
        let mpt = Mpt::zeroed()
            .with_status(OWNED_BY_SOFTWARE)
            .with_in_memory_space(true)
            .with_region(true)
            .with_local_read(true)
            .with_local_write(access.contains(Access::LocalWrite))
            .with_remote_read(access.contains(Access::RemoteRead))
            .with_remote_write(access.contains(Access::RemoteWrite))
            .with_atomic(access.contains(Access::RemoteAtomic))
            .with_physical(mtt.is_none())
            .with_number(number.get())
            .with_pd(pd)
            .with_start(start)
            .with_length(length)
            .with_mtt_address(mtt.as_ref().map_or(0, Mtt::address));
        let mpt = chip.finish_mpt(mpt, mtt.as_ref().map_or(ICM_PAGE_SHIFT, Mtt::page_shift));
        self.commands.run(SW2HW_MPT, number.index(), &mpt)?;
        Ok(Mr {
            key: mpt.number().rotate_left(8),
            _take_back: self.commands.undo(HW2SW_MPT, number.index(), 0),
            _number: number,
            _mtt: mtt,
        })
    }
}
