// SPDX-License-Identifier: GPL-2.0

//! Hands out single segments of the translation table, which is all that most queues need.
//!
//! They come from blocks with one bit for each. That is much quicker than a search for a gap, and
//! stays so when there are many.

use kernel::{prelude::*, rbtree::RBTree};

use crate::mtt::MTT_SEGMENT;

/// The entries in a block.
pub(crate) const BLOCK: u32 = u64::BITS * MTT_SEGMENT;

/// The free segments of each block, by the last entry of the block.
type Blocks = RBTree<u32, u64>;

/// A block moves between the two trees with its node, so that freeing never allocates.
#[derive(Default)]
pub(crate) struct Segments {
    with_room: Blocks,
    full: Blocks,
}

/// What became of a segment that was given back.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Freed {
    /// It is in none of the blocks.
    Unknown,
    /// Its block stays.
    Kept,
    /// It was the last in use of the block that starts here, which is now the caller's again.
    Block(u32),
}

fn first_of(last: u32) -> u32 {
    last - (BLOCK - 1)
}

/// Marks the segment at `start` as free, if it is in one of `blocks`, and returns that block.
fn mark_free(blocks: &mut Blocks, start: u32) -> Option<(u32, u64)> {
    let mut cursor = blocks.cursor_lower_bound_mut(&start)?;
    let (&last, free) = cursor.current_mut();
    *free |= 1 << (start.checked_sub(first_of(last))? / MTT_SEGMENT);
    Some((last, *free))
}

impl Segments {
    /// Adds the free block that starts at `first`.
    pub(crate) fn add(&mut self, first: u32) -> Result {
        let last = first + (BLOCK - 1);
        (self.with_room).try_create_and_insert(last, u64::MAX, GFP_KERNEL)?;
        Ok(())
    }

    /// Takes the lowest free segment, and returns its first entry.
    pub(crate) fn take(&mut self) -> Option<u32> {
        let mut cursor = self.with_room.cursor_front_mut()?;
        let (&last, free) = cursor.current_mut();
        let position = free.trailing_zeros();
        *free &= *free - 1;
        if *free == 0 {
            self.full.insert(cursor.remove_current().1);
        }
        Some(first_of(last) + position * MTT_SEGMENT)
    }

    /// Gives back the segment at `start`. An empty block is kept only if no other has room.
    pub(crate) fn free(&mut self, start: u32) -> Freed {
        if let Some((last, free)) = mark_free(&mut self.with_room, start) {
            if free != u64::MAX || self.with_room.keys().nth(1).is_none() {
                return Freed::Kept;
            }
            self.with_room.remove(&last);
            return Freed::Block(first_of(last));
        }
        let found = mark_free(&mut self.full, start);
        let Some(block) = found.and_then(|(last, _)| self.full.remove_node(&last)) else {
            return Freed::Unknown;
        };
        self.with_room.insert(block);
        Freed::Kept
    }
}

#[kunit_tests(mlx_hca_segments)]
mod tests {
    use super::*;

    #[test]
    fn blocks_fill_and_go_back() -> Result {
        let (low, high) = (24, 4000);
        let starts = |first: u32| (first..first + BLOCK).step_by(MTT_SEGMENT as usize);
        let mut segments = Segments::default();
        segments.add(high)?;
        segments.add(low)?;
        let all = [low, high].into_iter().flat_map(starts);
        assert!(core::iter::from_fn(|| segments.take()).eq(all));

        for outside in [low - 8, low + BLOCK, high + BLOCK] {
            assert_eq!(segments.free(outside), Freed::Unknown);
        }
        assert_eq!(segments.free(high + 16), Freed::Kept);
        assert_eq!(segments.take(), Some(high + 16));

        assert!(starts(low).all(|start| segments.free(start) == Freed::Kept));
        let last = starts(high).map(|start| segments.free(start)).last();
        assert_eq!(last, Some(Freed::Block(high)));
        assert_eq!(segments.take(), Some(low));
        Ok(())
    }
}
