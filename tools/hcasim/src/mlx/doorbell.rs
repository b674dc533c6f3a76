// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Doorbells that arrive in more than one write.

use super::chip::PAGE_SIZE;
use super::error::{require, Result};
use super::hermon::BlueFlame;
use std::collections::HashMap;

pub const CQ_DOORBELL: u64 = 0x20;

/// What has arrived so far, by UAR.
#[derive(Default)]
pub struct Partial {
    /// The first half of a 64-bit doorbell, and its offset in the page.
    halves: HashMap<u32, (u64, [u8; 4])>,
    pub blueflame: HashMap<u32, BlueFlame>,
}

/// Splits an offset in the UAR BAR into a page and an offset within it.
pub fn locate(offset: u64) -> (u32, u64) {
    ((offset / PAGE_SIZE) as u32, offset % PAGE_SIZE)
}

impl Partial {
    /// Takes a write at `offset` to a 64-bit doorbell, and returns the doorbell once it is whole.
    pub fn assemble(&mut self, uar: u32, offset: u64, data: &[u8]) -> Result<Option<[u8; 8]>> {
        if let Some((start, first)) = self.halves.remove(&uar) {
            require!(
                offset == start + 4 && data.len() == 4,
                "this write comes between the halves of the 64-bit doorbell at {start:#x}"
            );
            return Ok([&first, data].concat().try_into().ok());
        }
        require!(
            offset % 8 == 0 && matches!(data.len(), 4 | 8),
            "a 64-bit doorbell is one write, or its two halves in order"
        );
        if let Ok(first) = data.try_into() {
            self.halves.insert(uar, (offset, first));
        }
        Ok(data.try_into().ok())
    }
}
