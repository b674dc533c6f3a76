// SPDX-License-Identifier: GPL-2.0

//! Host memory that is lent to the card, which has none of its own.
//!
//! The card keeps its contexts in a sparse address space, the ICM. [`Plan`] divides that into
//! tables, and [`Table`] backs each with memory where it is in use.

mod plan;
mod table;

pub use self::plan::{InitHca, Plan, Region, EXTRA_TABLES};
pub(crate) use self::table::Table;

use kernel::{prelude::*, sizes::SZ_256K, sync::Arc};
use rdma::{
    layout,
    platform::{DmaBlock, DmaView, Layout},
};

use crate::command::{Command, Commands, Filled, Undo, MAILBOX_SIZE};

/// The unit in which the card counts memory, as a power of two.
pub const ICM_PAGE_SHIFT: u32 = 12;
/// The unit in which the card counts memory.
pub const ICM_PAGE_SIZE: usize = 1 << ICM_PAGE_SHIFT;

const LARGEST_BLOCK: usize = SZ_256K;

type Map = Command<Filled, ()>;
type Unmap = Command<u64, ()>;

const MAP_FA: Map = Command::new("MAP_FA", 0xfff);
const UNMAP_FA: Unmap = Command::new("UNMAP_FA", 0xffe);
const SET_ICM_SIZE: Command<u64, u64> = Command::new("SET_ICM_SIZE", 0xffd);
const MAP_ICM_AUX: Map = Command::new("MAP_ICM_AUX", 0xffc);
const UNMAP_ICM_AUX: Unmap = Command::new("UNMAP_ICM_AUX", 0xffb);
const MAP_ICM: Map = Command::new("MAP_ICM", 0xffa);
const UNMAP_ICM: Unmap = Command::new("UNMAP_ICM", 0xff9);

layout! {
    /// One block in a mapping command. Both its addresses are aligned to its size.
    struct Mapping[0x10] {
        0x00 63:0 icm_address: u64;
        0x08 63:12 bus_page: u64;
        0x0c 4:0 log_pages: u32;
    }
}

impl Mapping {
    fn new(icm_address: u64, bus_address: u64, size: usize) -> Self {
        Self::zeroed()
            .with_icm_address(icm_address)
            .with_bus_page(bus_address >> ICM_PAGE_SHIFT)
            .with_log_pages((size / ICM_PAGE_SIZE).trailing_zeros())
    }
}

/// Zeroed blocks, as Arbel's firmware needs them, each no larger than the one before.
///
/// Laid end to end from an aligned address, every block is therefore aligned to its size.
struct Memory(KVVec<DmaBlock>);

impl Memory {
    fn new(commands: &Commands, size: usize) -> Result<Self> {
        let mut blocks = KVVec::new();
        let (mut missing, mut limit) = (size, LARGEST_BLOCK);
        while missing > 0 {
            let block = DmaBlock::largest(commands.card().function(), limit.min(missing))?;
            limit = block.size();
            missing = missing.saturating_sub(limit);
            blocks.push(block, GFP_KERNEL)?;
        }
        Ok(Self(blocks))
    }

    /// Adds the blocks to `list`, from `icm_address` on if they have a place in the ICM.
    fn describe(&self, mut icm_address: Option<u64>, list: &mut KVVec<Mapping>) -> Result {
        for block in &self.0 {
            let mapping = Mapping::new(icm_address.unwrap_or(0), block.address(), block.size());
            list.push(mapping, GFP_KERNEL)?;
            icm_address = icm_address.map(|address| address + block.size() as u64);
        }
        Ok(())
    }

    fn pages(&self) -> u32 {
        let pages = |block: &DmaBlock| (block.size() / ICM_PAGE_SIZE) as u32;
        self.0.iter().map(pages).sum()
    }

    /// The memory from `offset` to the end of its block.
    fn view(&self, mut offset: usize) -> Option<DmaView<'_>> {
        for block in &self.0 {
            if offset < block.size() {
                return Some(block.view().at(offset));
            }
            offset -= block.size();
        }
        None
    }
}

/// Hands `list` to the card. After an error, the card holds none of it.
fn map(commands: &Commands, command: Map, list: &[Mapping]) -> Result {
    for (index, batch) in list.chunks(MAILBOX_SIZE / Mapping::SIZE).enumerate() {
        let fill = |mailbox: DmaView<'_>| {
            for (index, mapping) in batch.iter().enumerate() {
                mailbox.write(index * Mapping::SIZE, mapping);
            }
        };
        commands
            .run(command, batch.len() as u32, &fill)
            .inspect_err(|_| {
                if index > 0 {
                    commands.stop(fmt!("a mapping was left half done"));
                }
            })?;
    }
    Ok(())
}

/// Puts the page at `bus_address` into the ICM, until the result is dropped.
pub fn map_page(commands: &Arc<Commands>, icm_address: u64, bus_address: u64) -> Result<Undo> {
    let mapping = Mapping::new(icm_address, bus_address, ICM_PAGE_SIZE);
    map(commands, MAP_ICM, &[mapping])?;
    Ok(commands.undo(UNMAP_ICM, 1, icm_address))
}

/// Memory that the card holds until this is dropped.
pub(crate) struct Area {
    _unmap: Undo,
    memory: Memory,
}

impl Area {
    /// Lends the firmware the `pages` that it runs in.
    pub(crate) fn for_firmware(commands: &Arc<Commands>, pages: u64) -> Result<Self> {
        Self::new(commands, pages, MAP_FA, UNMAP_FA)
    }

    /// Declares the size of the ICM, and lends the card what it needs to translate its addresses.
    pub(crate) fn for_translation(commands: &Arc<Commands>, icm_size: u64) -> Result<Self> {
        let pages = commands.run(SET_ICM_SIZE, 0, &icm_size)?;
        Self::new(commands, pages, MAP_ICM_AUX, UNMAP_ICM_AUX)
    }

    fn new(commands: &Arc<Commands>, pages: u64, lend: Map, take_back: Unmap) -> Result<Self> {
        let size = usize::try_from(pages)?.saturating_mul(ICM_PAGE_SIZE);
        if size / kernel::page::PAGE_SIZE > rdma::platform::ram_pages() / 2 {
            refuse!(
                commands.device(),
                "the firmware asks for {} pages: over half of RAM",
                pages
            );
        }
        let memory = Memory::new(commands, size)?;
        let mut list = KVVec::new();
        memory.describe(None, &mut list)?;
        map(commands, lend, &list)?;
        Ok(Self {
            _unmap: commands.undo(take_back, 0, 0),
            memory,
        })
    }
}

#[kunit_tests(mlx_hca_icm)]
mod tests {
    use super::*;

    #[test]
    fn mapping_carries_its_size_in_the_address() {
        let mapping = Mapping::new(0x1_0004_0000, 0x2_1234_0000, SZ_256K);
        assert!(mapping.bytes() == [0, 0, 0, 1, 0, 4, 0, 0, 0, 0, 0, 2, 0x12, 0x34, 0, 6]);
    }
}
