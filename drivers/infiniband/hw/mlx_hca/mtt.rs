// SPDX-License-Identifier: GPL-2.0

//! The translation table, through which the card finds the pages of regions and queues.

use core::ops::Range;

use kernel::{
    prelude::*,
    sync::{
        barrier::{dma_mb, Write},
        Arc, Mutex,
    },
};
use rdma::{new_mutex, platform::Ranges};

use crate::{
    command::Commands,
    icm,
    segments::{Freed, Segments, BLOCK},
};

/// An entry is the bus address of a page, with a flag in its low bit.
pub(crate) const MTT_ENTRY_SIZE: usize = 8;
pub(crate) const PRESENT: u64 = 1;
/// Runs of entries start at a multiple of this, which Arbel requires.
pub(crate) const MTT_SEGMENT: u32 = 8;

const ENTRIES_PER_CHUNK: usize = 1 << 13;

/// Hands out runs of entries.
#[pin_data]
struct Runs {
    #[pin]
    taken: Ranges,
    /// Its blocks are among the ranges that are taken.
    #[pin]
    singles: Mutex<Segments>,
    usable: Range<u32>,
}

impl Runs {
    fn new(usable: Range<u32>) -> impl PinInit<Self> {
        pin_init!(Self {
            taken <- Ranges::new(),
            singles <- new_mutex!(Segments::default()),
            usable,
        })
    }

    fn take(&self, count: usize) -> Result<Range<u32>> {
        if count == 0 {
            return Err(EINVAL);
        }
        if count > self.usable.len() {
            return Err(ENOMEM);
        }
        let size = count.next_multiple_of(MTT_SEGMENT as usize);
        let start = match size == MTT_SEGMENT as usize {
            // A table with no room for a block may still have some for a segment.
            true => self.take_single().or_else(|_| self.take_range(size))?,
            false => self.take_range(size)?,
        };
        Ok(start..start + count as u32)
    }

    fn take_range(&self, size: usize) -> Result<u32> {
        let within = self.usable.start as usize..self.usable.end as usize;
        self.taken.take(size, within).map(|start| start as u32)
    }

    fn take_single(&self) -> Result<u32> {
        let mut singles = self.singles.lock();
        if let Some(start) = singles.take() {
            return Ok(start);
        }
        let block = self.take_range(BLOCK as usize)?;
        (singles.add(block)).inspect_err(|_| self.taken.free(block as usize))?;
        singles.take().ok_or(ENOMEM)
    }

    fn free(&self, run: &Range<u32>) {
        let single =
            (run.len() <= MTT_SEGMENT as usize).then(|| self.singles.lock().free(run.start));
        match single {
            None | Some(Freed::Unknown) => self.taken.free(run.start as usize),
            Some(Freed::Block(start)) => self.taken.free(start as usize),
            Some(Freed::Kept) => {}
        }
    }
}

#[pin_data]
pub(crate) struct MttTable {
    #[pin]
    runs: Runs,
    entries: Arc<icm::Table>,
    origin: u64,
}

impl MttTable {
    pub(crate) fn new(
        commands: &Arc<Commands>,
        plan: &icm::Plan,
        usable: Range<u32>,
    ) -> Result<Arc<Self>> {
        let entries = icm::Table::new(commands, &[plan.mtt], usable.clone(), ENTRIES_PER_CHUNK)?;
        let origin = plan.mtt_origin;
        Arc::pin_init(
            pin_init!(Self { runs <- Runs::new(usable), entries, origin }),
            GFP_KERNEL,
        )
    }

    /// Takes `count` entries, with nothing in them yet.
    pub(crate) fn reserve(self: &Arc<Self>, count: usize, page_shift: u32) -> Result<Mtt> {
        let run = self.runs.take(count)?;
        self.entries
            .acquire(run.clone())
            .inspect_err(|_| self.runs.free(&run))?;
        Ok(Mtt {
            table: self.clone(),
            run,
            page_shift,
        })
    }

    /// Translates the first `count` of `pages`, which are `1 << page_shift` bytes each.
    pub(crate) fn translate(
        self: &Arc<Self>,
        count: usize,
        page_shift: u32,
        pages: impl Iterator<Item = u64>,
    ) -> Result<Mtt> {
        let mtt = self.reserve(count, page_shift)?;
        // The table is host memory, so entries are stored in place and need no command.
        let mut entries = pages.map(|page| page | PRESENT);
        let mut left = mtt.run.clone();
        while !left.is_empty() {
            let written = self.entries.with(left.start, |view| {
                view.write64_each(
                    0,
                    left.len().min(view.size() / MTT_ENTRY_SIZE),
                    &mut entries,
                )
            });
            left.start += written.filter(|&count| count > 0).ok_or(EINVAL)? as u32;
        }
        // Orders the entries before the mailbox and the command that tell the card about them.
        dma_mb(Write);
        Ok(mtt)
    }
}

/// A run of translation entries. Dropping it may sleep, and the card must be done with it.
pub struct Mtt {
    table: Arc<MttTable>,
    run: Range<u32>,
    page_shift: u32,
}

impl Mtt {
    /// The address by which a context of this chip refers to the run.
    pub fn address(&self) -> u64 {
        self.table.origin + u64::from(self.run.start) * MTT_ENTRY_SIZE as u64
    }

    /// The number of entries.
    pub(crate) fn count(&self) -> u32 {
        self.run.len() as u32
    }

    /// The logarithm of the size of each page.
    pub fn page_shift(&self) -> u32 {
        self.page_shift
    }
}

impl Drop for Mtt {
    fn drop(&mut self) {
        self.table.entries.release(self.run.clone());
        self.table.runs.free(&self.run);
    }
}

#[kunit_tests(mlx_hca_mtt)]
mod tests {
    use super::*;

    #[test]
    fn runs_start_on_segments_and_reuse_gaps() -> Result {
        let runs = KBox::pin_init(Runs::new(16..128), GFP_KERNEL)?;
        let (first, second) = (runs.take(9)?, runs.take(1)?);
        assert_eq!((first.clone(), second), (16..25, 32..33));
        runs.free(&first);
        assert_eq!(runs.take(17)?, 40..57);
        assert_eq!(runs.take(16)?, 16..32);
        Ok(())
    }

    #[test]
    fn an_exhausted_table_recovers() -> Result {
        let runs = KBox::pin_init(Runs::new(16..128), GFP_KERNEL)?;
        assert_eq!(runs.take(usize::MAX), Err(ENOMEM));
        let all = runs.take(112)?;
        assert_eq!(runs.take(1), Err(ENOMEM));
        runs.free(&all);
        assert_eq!(runs.take(112)?, all);
        Ok(())
    }
}
