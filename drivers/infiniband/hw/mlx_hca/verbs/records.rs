// SPDX-License-Identifier: GPL-2.0

//! The doorbell records of the kernel's queues: words in memory that the card reads when it likes.
//!
//! A queue has up to two. The *counter* says how far the driver has got with a receive queue or a
//! CQ. The *backup* repeats the last send or arming doorbell, in case the card has dropped it.

use kernel::{
    prelude::*,
    sync::{Arc, Mutex},
};
use rdma::{
    new_mutex,
    platform::{inline::dma_wmb, DmaBlock, DmaPlace, DmaSlot, DmaView},
};

use super::{DataPath, Places};
use crate::{command::Undo, Hca};

/// The size of a record in bytes.
pub const RECORD_SIZE: u32 = 8;
/// The size of a page of records in bytes.
pub const RECORD_PAGE_SIZE: u32 = 4096;
pub(super) const RECORDS_PER_PAGE: u32 = RECORD_PAGE_SIZE / RECORD_SIZE;

/// What a record is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RecordKind {
    /// The counter of a CQ.
    Consumer,
    /// The backup of a CQ.
    Arming,
    /// The backup of a QP.
    Send,
    /// The counter of a QP.
    Receive,
    /// The counter of an SRQ.
    SharedReceive,
}

/// The two ways in which a context can name a record.
#[derive(Clone, Copy, Default)]
pub struct Place {
    /// Its bus address.
    pub address: u64,
    /// Its index among the records of its doorbell page.
    pub index: u32,
}

/// Where records are named by index, backups fill from the bottom and counters from the top.
#[derive(Clone, Copy)]
enum End {
    Bottom,
    Top,
}

impl End {
    /// Of `count` things, the position of the one that is `rank` places from this end.
    fn position(self, rank: u32, count: u32) -> u32 {
        match self {
            Self::Bottom => rank,
            Self::Top => count - 1 - rank,
        }
    }
}

struct Page {
    _mapping: Option<Undo>,
    memory: Arc<DmaBlock>,
}

/// The pages at one end. They are kept until the device goes.
#[derive(Default)]
struct Group {
    pages: KVec<Page>,
    /// The ranks of the unused records. It has room for all, so that freeing cannot fail.
    free: KVVec<u32>,
}

/// The records that go with the kernel's doorbell page.
#[pin_data]
pub(super) struct RecordPool {
    #[pin]
    groups: Mutex<[Group; 2]>,
}

impl RecordPool {
    pub(super) fn new() -> Result<Arc<Self>> {
        let pool = pin_init!(Self { groups <- new_mutex!(<[Group; 2]>::default()) });
        Arc::pin_init(pool, GFP_KERNEL)
    }
}

struct Record {
    memory: DmaPlace<{ RECORD_SIZE as usize }>,
    address: u64,
    index: u32,
    pool: Arc<RecordPool>,
    end: End,
    rank: u32,
}

impl Record {
    fn new<C: DataPath>(pool: &Arc<RecordPool>, hca: &Hca<C>, end: End) -> Result<Self> {
        let pages = C::RULES.record_pages.unwrap_or(u32::MAX / RECORDS_PER_PAGE);
        let mut groups = pool.groups.lock();
        let used: usize = groups.iter().map(|group| group.pages.len()).sum();
        let group = &mut groups[end as usize];
        if group.free.is_empty() {
            // The ends never meet: a page that is not mapped separates them.
            if used + 2 >= pages as usize {
                return Err(ENOMEM);
            }
            group.grow(hca, end.position(group.pages.len() as u32, pages))?;
        }
        let rank = group.free.pop().ok_or(ENOMEM)?;
        let index = end.position(rank, pages * RECORDS_PER_PAGE);
        let page = &group.pages[(rank / RECORDS_PER_PAGE) as usize].memory;
        let offset = index % RECORDS_PER_PAGE * RECORD_SIZE;
        Ok(Self {
            memory: DmaPlace::new(page, offset as usize)?,
            address: page.address() + u64::from(offset),
            index,
            pool: pool.clone(),
            end,
            rank,
        })
    }

    #[inline]
    fn view(&self) -> DmaView<'_> {
        *self.memory.slot()
    }

    fn place(&self) -> Place {
        Place {
            address: self.address,
            index: self.index,
        }
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        self.view().write64(0, 0);
        let free = &mut self.pool.groups.lock()[self.end as usize].free;
        // `grow` has made room for every record.
        let _ = free.push_within_capacity(self.rank);
    }
}

impl Group {
    /// Adds a page, as number `position` of the doorbell page's, to a group with no free record.
    fn grow<C: DataPath>(&mut self, hca: &Hca<C>, position: u32) -> Result {
        let first = self.pages.len() as u32 * RECORDS_PER_PAGE;
        let ranks = first..first + RECORDS_PER_PAGE;
        self.free.reserve(ranks.end as usize, GFP_KERNEL)?;
        let memory = DmaBlock::new(hca.function(), RECORD_PAGE_SIZE as usize)?;
        let memory = Arc::new(memory, GFP_KERNEL)?;
        let page = Page {
            _mapping: C::map_records(hca, hca.kernel_uar(), position, memory.address())?,
            memory,
        };
        self.pages.push(page, GFP_KERNEL)?;
        ranks
            .rev()
            .try_for_each(|rank| self.free.push(rank, GFP_KERNEL))?;
        Ok(())
    }
}

/// The records of one kernel queue.
pub struct Records {
    counter: Record,
    backup: Option<Record>,
}

impl Records {
    /// Allocates the records of the object `number`.
    ///
    /// A backup is a record of its own only where records are named by index.
    pub(super) fn new<C: DataPath>(
        pool: &Arc<RecordPool>,
        hca: &Hca<C>,
        number: u32,
        counter: RecordKind,
        backup: Option<RecordKind>,
    ) -> Result<Self> {
        let new = |end, kind| {
            Record::new(pool, hca, end).inspect(|record| C::label(record.view(), kind, number))
        };
        let backup = backup.filter(|_| C::RULES.record_pages.is_some());
        Ok(Self {
            counter: new(End::Top, counter)?,
            backup: backup.map(|kind| new(End::Bottom, kind)).transpose()?,
        })
    }

    /// The counter.
    #[inline]
    pub fn counter(&self) -> DmaView<'_> {
        self.counter.view()
    }

    /// The backup, if it is a record of its own.
    #[inline]
    pub fn backup(&self) -> Option<DmaSlot<'_>> {
        self.backup.as_ref().map(|record| record.memory.slot())
    }

    /// Tells the card that `posted` receive requests have been written in all.
    #[inline]
    pub(super) fn count_receives(&self, posted: u32) {
        // Orders the WQEs before the counter: the card may use them as soon as it reads that.
        dma_wmb();
        self.counter().write32(0, (posted as u16).into());
    }

    pub(super) fn places(&self) -> Places {
        Places {
            counter: self.counter.place(),
            backup: self.backup.as_ref().map(Record::place).unwrap_or_default(),
        }
    }

    /// Goes back to nothing having been posted.
    pub(super) fn reset(&self) {
        for record in [Some(self.counter()), self.backup().map(|slot| *slot)]
            .into_iter()
            .flatten()
        {
            record.write32(0, 0);
        }
    }
}
