// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Gather and scatter lists.

use super::Engine;
use crate::mlx::error::{require, Result};
use crate::mlx::field::{bit, bits, quad, word, Field, Narrow};
use crate::mlx::memory::{Access, Extents};

/// Segments are multiples of this size.
pub const UNIT: usize = 16;
const IS_INLINE: Field = bit(0, 31);
const SEGMENT_LENGTH: Field = bits(0, 30, 0);
const SEGMENT_KEY: Field = word(4);
const SEGMENT_ADDRESS: Field = quad(8);
const INLINE_HEADER: usize = 4;

pub enum Segment {
    Inline(Vec<u8>),
    Memory { key: u32, address: u64, length: u64 },
}

impl Segment {
    pub fn memory(bytes: &[u8]) -> Self {
        Self::Memory {
            key: SEGMENT_KEY.u32(bytes),
            address: SEGMENT_ADDRESS.get(bytes),
            length: SEGMENT_LENGTH.get(bytes),
        }
    }

    fn length(&self) -> u64 {
        match self {
            Self::Inline(data) => data.len() as u64,
            Self::Memory { length, .. } => *length,
        }
    }
}

/// A gather or scatter list.
#[derive(Default)]
pub struct Buffer {
    pub pd: u32,
    pub segments: Vec<Segment>,
}

impl Buffer {
    pub fn length(&self) -> u64 {
        self.segments.iter().map(Segment::length).sum()
    }

    /// The segments that hold `length` bytes from `offset`, each with the part of it that counts.
    pub fn pieces(
        &self,
        mut offset: u64,
        mut length: u64,
    ) -> impl Iterator<Item = (&Segment, u64, u64)> {
        self.segments.iter().filter_map(move |segment| {
            let skipped = offset.min(segment.length());
            let taken = length.min(segment.length() - skipped);
            offset -= skipped;
            length -= taken;
            (taken > 0).then_some((segment, skipped, taken))
        })
    }
}

impl Engine<'_, '_> {
    /// Parses the data segments, which begin `at` bytes into `wqe`.
    pub(super) fn parse_segments(&self, wqe: &[u8], mut at: usize) -> Result<Vec<Segment>> {
        let boundary = self.qp.queues.send.inline_boundary();
        let mut segments = Vec::new();
        while let Some(bytes) = wqe.get(at..).filter(|bytes| !bytes.is_empty()) {
            require!(
                word(0).u32(bytes) != u32::MAX,
                "the segment at byte {at} still holds the stamp"
            );
            if !IS_INLINE.is_set(bytes) {
                segments.push(Segment::memory(bytes));
                at += UNIT;
                continue;
            }
            let size = INLINE_HEADER + SEGMENT_LENGTH.get(bytes) as usize;
            require!(
                size <= bytes.len(),
                "the inline segment at byte {at} runs past the WQE's size"
            );
            require!(
                size <= boundary - at % boundary,
                "the inline segment at byte {at} crosses a {boundary}-byte line"
            );
            segments.push(Segment::Inline(bytes[INLINE_HEADER..size].to_vec()));
            at += size.next_multiple_of(UNIT);
        }
        Ok(segments)
    }

    pub(super) fn is_reserved_key(&self, key: u32) -> bool {
        self.qp.queues.privileged && self.card.chip.spec().reserved_lkey == Some(key)
    }

    fn locate(
        &self,
        key: u32,
        pd: u32,
        access: Access,
        address: u64,
        length: u64,
    ) -> Result<Extents> {
        if self.is_reserved_key(key) {
            return Ok(Extents::contiguous(address, length));
        }
        self.card
            .memory
            .resolve(self.cx.dma, key, pd, access, address, length)
    }

    pub(super) fn gather(&self, buffer: &Buffer, offset: u64, length: u64) -> Result<Vec<u8>> {
        let mut data = Vec::with_capacity(length as usize);
        for (segment, skipped, length) in buffer.pieces(offset, length) {
            match segment {
                Segment::Inline(bytes) => {
                    data.extend(&bytes[skipped as usize..][..length as usize])
                }
                &Segment::Memory { key, address, .. } => self
                    .locate(
                        key,
                        buffer.pd,
                        Access::LocalRead,
                        address.wrapping_add(skipped),
                        length,
                    )?
                    .append_to(self.cx.dma, &mut data)?,
            }
        }
        Ok(data)
    }

    pub(super) fn scatter(&self, buffer: &Buffer, offset: u64, mut data: &[u8]) -> Result {
        for (segment, skipped, length) in buffer.pieces(offset, data.len() as u64) {
            let (piece, rest) = data.split_at(length as usize);
            if let &Segment::Memory { key, address, .. } = segment {
                self.locate(
                    key,
                    buffer.pd,
                    Access::LocalWrite,
                    address.wrapping_add(skipped),
                    length,
                )?
                .write(self.cx.dma, piece)?;
            }
            data = rest;
        }
        Ok(())
    }
}
