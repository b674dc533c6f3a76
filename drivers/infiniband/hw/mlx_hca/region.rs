// SPDX-License-Identifier: GPL-2.0

//! Memory regions and windows, and the protection domains that they belong to.

use kernel::{
    page::PAGE_SHIFT,
    prelude::*,
    sync::{
        atomic::{Atomic, Full, Relaxed},
        Arc,
    },
};
use rdma::{
    layout,
    platform::{DmaPages, Layout},
    verbs::{Access, AccessFlags, WindowType},
};

use crate::{
    command::{Command, Commands, Mailbox, Undo},
    icm::{self, ICM_PAGE_SHIFT},
    limits::Limits,
    mtt::{Mtt, MttTable, MTT_SEGMENT},
    numbers::{Number, Pool},
    Chip, Extensions,
};

const SW2HW_MPT: Command<Mailbox<Mpt>, ()> = Command::new("SW2HW_MPT", 0xd);
/// This variant does not write the entry back.
const HW2SW_MPT: Command<u64, ()> = Command::new("HW2SW_MPT", 0xf).op_mod(1);

const MPTS_PER_CHUNK: usize = 256;
const OWNED_BY_SOFTWARE: u8 = 0xf;
/// The status of an entry that waits for a work request to fill it.
const FREE: u8 = 0x3;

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

    /// The fields of an entry that go with [`Extensions`].
    struct ExtendedMpt[0x40] {
        0x00 15:15 allows_windows: bool;
        /// The window belongs to the QP that binds it.
        0x04 7:7 is_for_one_qp: bool;
        /// A fast registration may give peers access.
        0x0c 28:28 allows_remote_access: bool;
        0x0c 27:27 allows_fast_registration: bool;
        0x0c 25:25 allows_remote_invalidate: bool;
        0x0c 24:24 allows_invalidate: bool;
        0x34 31:0 mtt_count: u32;
    }
}

impl Mpt {
    fn key(&self) -> u32 {
        self.number().rotate_left(8)
    }
}

/// A protection domain. To the card it is only a number.
pub struct Pd {
    number: Number,
    /// How many windows it has ever had, and how many of them are gone.
    windows_made: Atomic<u64>,
    windows_gone: Atomic<u64>,
}

impl Pd {
    fn new(number: Number) -> Self {
        Self {
            number,
            windows_made: Atomic::new(0),
            windows_gone: Atomic::new(0),
        }
    }

    /// The number.
    #[inline]
    pub fn number(&self) -> u32 {
        self.number.get()
    }
}

/// A memory region. Once it is dropped, the card no longer touches its pages.
///
/// Windows keep the card from giving it back, so one that allows them must be withdrawn first.
pub struct Mr {
    is_held: bool,
    has_windows: bool,
    key: u32,
    access: AccessFlags,
    number: Number,
    extent: Extent,
    commands: Arc<Commands>,
}

impl Mr {
    /// Its local key, which is also its remote key.
    #[inline]
    pub fn key(&self) -> u32 {
        self.key
    }

    pub(crate) fn access(&self) -> AccessFlags {
        self.access
    }

    fn allows_windows(&self) -> bool {
        self.has_windows && self.access.contains(Access::BindWindows)
    }

    /// Takes the region of `pd` from the card, or fails with `EBUSY` if a window is bound to it.
    pub(crate) fn withdraw(&mut self, pd: &Pd) -> Result {
        if self.is_held && self.allows_windows() {
            let gone = pd.windows_gone.load(Relaxed);
            match self.commands.run(HW2SW_MPT, self.number.index(), &0) {
                Ok(()) => self.is_held = false,
                // The card is believed only if there was a window meanwhile. The command's locks
                // order the two loads.
                Err(EBUSY) if pd.windows_made.load(Relaxed) != gone => return Err(EBUSY),
                Err(_) => {}
            }
        }
        self.insist();
        Ok(())
    }

    fn insist(&mut self) {
        if core::mem::take(&mut self.is_held) {
            self.commands.teardown(HW2SW_MPT, self.number.index(), &0);
        }
    }

    /// Changes the memory of a region that has been withdrawn.
    pub(crate) fn set_extent(&mut self, extent: Extent) {
        self.insist();
        self.extent = extent;
    }

    /// Gives a new or withdrawn region to the card.
    pub(crate) fn hand_over<C: Chip>(&mut self, chip: &C, pd: u32, access: AccessFlags) -> Result {
        self.access = access;
        let mpt = Mpt::zeroed()
            .with_status(OWNED_BY_SOFTWARE)
            .with_in_memory_space(true)
            .with_region(true)
            .with_local_read(true)
            .with_local_write(access.contains(Access::LocalWrite))
            .with_remote_read(access.contains(Access::RemoteRead))
            .with_remote_write(access.contains(Access::RemoteWrite))
            .with_atomic(access.contains(Access::RemoteAtomic))
            .with_number(self.number.get())
            .with_pd(pd)
            .cast::<ExtendedMpt>()
            .with_allows_windows(self.allows_windows());
        let (mpt, page_shift) = self.extent.describe(mpt).ok_or(EINVAL)?;
        let mpt = chip.finish_mpt(mpt, page_shift);
        self.commands.run(SW2HW_MPT, self.number.index(), &mpt)?;
        (self.key, self.is_held) = (mpt.key(), true);
        Ok(())
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        self.insist();
    }
}

/// A memory window. Dropping it unbinds it.
pub struct Window {
    key: u32,
    _take_back: Undo,
    _number: Number,
    _counted: CountedWindow,
}

/// Counts a window in its domain, from before the card has it until after.
struct CountedWindow(Arc<Pd>);

impl CountedWindow {
    fn new(pd: &Arc<Pd>) -> Self {
        pd.windows_made.fetch_add(1, Full);
        Self(pd.clone())
    }
}

impl Drop for CountedWindow {
    fn drop(&mut self) {
        self.0.windows_gone.fetch_add(1, Full);
    }
}

impl Window {
    pub(crate) fn key(&self) -> u32 {
        self.key
    }
}

/// The memory that a region covers.
pub enum Extent {
    /// None, in a region that the card does not hold.
    Nothing,
    /// None yet: work requests have the card write pages to these entries.
    Free(Mtt),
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

impl Extent {
    /// Puts the memory into the entry of a region. Returns that with its page shift.
    fn describe(&self, mpt: ExtendedMpt) -> Option<(Mpt, u32)> {
        let translated =
            |mpt: Mpt, mtt: &Mtt| (mpt.with_mtt_address(mtt.address()), mtt.page_shift());
        Some(match self {
            Self::Nothing => return None,
            Self::Physical => {
                let mpt = mpt.cast::<Mpt>().with_physical(true);
                (mpt.with_length(u64::MAX), ICM_PAGE_SHIFT)
            }
            Self::Translated { start, length, mtt } => translated(
                mpt.cast::<Mpt>().with_start(*start).with_length(*length),
                mtt,
            ),
            Self::Free(mtt) => {
                let mpt = mpt
                    .with_allows_fast_registration(true)
                    .with_allows_remote_access(true)
                    .with_mtt_count(mtt.count());
                let mpt = mpt.cast::<Mpt>().with_local_read(false);
                translated(mpt.with_status(FREE), mtt)
            }
        })
    }
}

/// The protection domains, regions and translations of one card.
pub struct Regions {
    driver_pd: Pd,
    pds: Arc<Pool>,
    mpts: Arc<Pool>,
    mtts: Arc<MttTable>,
    extensions: Extensions,
    commands: Arc<Commands>,
}

impl Regions {
    pub(crate) fn new(commands: &Arc<Commands>, plan: &icm::Plan, limits: &Limits) -> Result<Self> {
        let entries = icm::Table::new(commands, &[plan.mpt], limits.mpts.clone(), MPTS_PER_CHUNK)?;
        let pds = Pool::new(limits.pds.clone(), 0, None)?;
        Ok(Self {
            driver_pd: Pd::new(pds.take()?),
            pds,
            mpts: Pool::new(limits.mpts.clone(), u32::MAX, Some(entries))?,
            mtts: MttTable::new(commands, plan, limits.mtts.clone())?,
            extensions: limits.extensions,
            commands: commands.clone(),
        })
    }

    /// The domain of the queues that belong to no program.
    pub fn driver_pd(&self) -> &Pd {
        &self.driver_pd
    }

    /// Allocates a protection domain.
    pub fn alloc_pd(&self) -> Result<Pd> {
        self.pds.take().map(Pd::new)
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

    /// Takes the entries for an [`Extent::Free`] of `count` pages, of a size yet to be chosen.
    pub(crate) fn reserve(&self, count: usize) -> Result<Mtt> {
        self.mtts
            .reserve(count.next_multiple_of(MTT_SEGMENT as usize), 0)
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
        let mut mr = Mr {
            is_held: false,
            has_windows: self.extensions.has_windows(),
            key: 0,
            access,
            number: self.mpts.take()?,
            extent,
            commands: self.commands.clone(),
        };
        mr.hand_over(chip, pd, access).map(|()| mr)
    }

    /// Allocates a window.
    pub(crate) fn alloc_window(&self, pd: &Arc<Pd>, kind: WindowType) -> Result<Window> {
        let (is_offered, is_for_one_qp) = match kind {
            WindowType::Domain => (self.extensions.domain_windows, false),
            WindowType::QueuePair => (self.extensions.qp_windows, true),
        };
        if !is_offered {
            return Err(EOPNOTSUPP);
        }
        let number = self.mpts.take()?;
        let counted = CountedWindow::new(pd);
        let mpt = ExtendedMpt::zeroed()
            .with_is_for_one_qp(is_for_one_qp)
            .with_allows_invalidate(is_for_one_qp)
            .with_allows_remote_invalidate(is_for_one_qp)
            .cast::<Mpt>()
            .with_status(if is_for_one_qp { FREE } else { 0 })
            .with_number(number.get())
            .with_pd(pd.number());
        self.commands.run(SW2HW_MPT, number.index(), &mpt)?;
        Ok(Window {
            key: mpt.key(),
            _take_back: self.commands.undo(HW2SW_MPT, number.index(), 0),
            _number: number,
            _counted: counted,
        })
    }
}
