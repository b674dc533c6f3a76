// SPDX-License-Identifier: GPL-2.0

//! A table in the ICM, backed by memory only where it has entries in use.

use core::ops::Range;

use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{Arc, Mutex},
};
use rdma::{new_mutex, platform::DmaView};

use super::{map, Area, Memory, Region, MAP_ICM, UNMAP_ICM};
use crate::command::Commands;

/// How many unused chunks stay mapped, so that objects that come and go cost no mapping commands.
const IDLE_CHUNKS: usize = 2;

/// The memory for a run of entries: one area in each region.
struct Chunk {
    users: usize,
    areas: KVec<Area>,
}

struct Chunks {
    slots: KVVec<Option<KBox<Chunk>>>,
    /// The chunks that most recently lost their last user, oldest first.
    idle: [Option<usize>; IDLE_CHUNKS],
}

/// The contexts of one kind of object.
///
/// An object can have an entry in several regions. They are mapped together, by one command.
#[pin_data]
pub(crate) struct Table {
    #[pin]
    chunks: Mutex<Chunks>,
    regions: KVec<Region>,
    /// The logarithm of the entries per chunk.
    chunk_shift: u32,
    commands: Arc<Commands>,
}

impl Table {
    /// Creates a table of `usable.end` entries, mapped about `per_chunk` at a time. Both are
    /// powers of two.
    ///
    /// Those below `usable.start` are for the card's own use, and stay mapped.
    pub(crate) fn new(
        commands: &Arc<Commands>,
        regions: &[Region],
        usable: Range<u32>,
        per_chunk: usize,
    ) -> Result<Arc<Self>> {
        let entries = usable.end as usize;
        let whole_pages = regions
            .iter()
            .map(|region| PAGE_SIZE >> region.entry_size.trailing_zeros());
        let per_chunk = whole_pages.fold(per_chunk, usize::max).min(entries);
        let chunk_shift = per_chunk.trailing_zeros();
        let count = entries >> chunk_shift;
        let mut slots = KVVec::with_capacity(count, GFP_KERNEL)?;
        for _ in 0..count {
            slots.push(None, GFP_KERNEL)?;
        }
        let mut own_regions = KVec::new();
        own_regions.extend_from_slice(regions, GFP_KERNEL)?;
        let table = Arc::pin_init(
            pin_init!(Self {
                chunks <- new_mutex!(Chunks { slots, idle: [None; IDLE_CHUNKS] }),
                regions: own_regions,
                chunk_shift,
                commands: commands.clone(),
            }),
            GFP_KERNEL,
        )?;
        table.acquire(0..usable.start)?;
        Ok(table)
    }

    fn chunks_of(&self, entries: Range<u32>) -> Range<usize> {
        let end = entries.end as usize + (1 << self.chunk_shift) - 1;
        entries.start as usize >> self.chunk_shift..end >> self.chunk_shift
    }

    /// Backs `entries` with memory until they are released.
    pub(crate) fn acquire(&self, entries: Range<u32>) -> Result {
        let wanted = self.chunks_of(entries);
        let mut chunks = self.chunks.lock();
        for index in wanted.clone() {
            if let Err(error) = self.add_user(&mut chunks, index) {
                (wanted.start..index).for_each(|index| chunks.remove_user(index));
                return Err(error);
            }
        }
        Ok(())
    }

    /// Undoes [`Self::acquire`].
    pub(crate) fn release(&self, entries: Range<u32>) {
        let mut chunks = self.chunks.lock();
        self.chunks_of(entries)
            .for_each(|index| chunks.remove_user(index));
    }

    fn add_user(&self, chunks: &mut Chunks, index: usize) -> Result {
        match chunks.slots.get_mut(index).ok_or(ERANGE)? {
            Some(chunk) => chunk.users += 1,
            slot => *slot = Some(self.map_chunk(index)?),
        }
        Ok(())
    }

    fn map_chunk(&self, index: usize) -> Result<KBox<Chunk>> {
        // Nothing may fail once the card has the memory, so everything is allocated first.
        let areas = KVec::with_capacity(self.regions.len(), GFP_KERNEL)?;
        let mut chunk = KBox::new(Chunk { users: 1, areas }, GFP_KERNEL)?;
        let (mut parts, mut list) = (KVec::new(), KVVec::new());
        for region in &self.regions {
            let size = region.entry_size << self.chunk_shift;
            let address = region.base + (index * size) as u64;
            let memory = Memory::new(&self.commands, size)?;
            memory.describe(Some(address), &mut list)?;
            parts.push((address, memory), GFP_KERNEL)?;
        }
        map(&self.commands, MAP_ICM, &list)?;
        for (address, memory) in parts {
            let _unmap = self.commands.undo(UNMAP_ICM, memory.pages(), address);
            chunk.areas.push(Area { _unmap, memory }, GFP_KERNEL)?;
        }
        Ok(chunk)
    }

    /// Calls `access` on the first region, from the acquired `entry` to where its memory breaks.
    pub(crate) fn with<R>(&self, entry: u32, access: impl FnOnce(DmaView<'_>) -> R) -> Option<R> {
        let index = entry as usize >> self.chunk_shift;
        let within = entry as usize - (index << self.chunk_shift);
        let offset = within * self.regions.first()?.entry_size;
        let chunks = self.chunks.lock();
        let chunk = chunks.slots.get(index)?.as_ref()?;
        chunk.areas.first()?.memory.view(offset).map(access)
    }
}

impl Chunks {
    fn remove_user(&mut self, index: usize) {
        let Some(Some(chunk)) = self.slots.get_mut(index) else {
            return;
        };
        chunk.users -= 1;
        if chunk.users > 0 || self.idle.contains(&Some(index)) {
            return;
        }
        let oldest = self.idle[0].replace(index);
        self.idle.rotate_left(1);
        if let Some(slot) = oldest.and_then(|oldest| self.slots.get_mut(oldest)) {
            slot.take_if(|chunk| chunk.users == 0);
        }
    }
}
