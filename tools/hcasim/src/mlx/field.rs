// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Fields placed as Mellanox places them: by the offset of a big-endian word, and bits within it.

pub use crate::bits::Field;

/// Bits `high` down to `low` of the 32-bit word at byte `offset`.
pub const fn bits(offset: usize, high: usize, low: usize) -> Field {
    Field::bits(offset * 8 + 31 - high, high - low + 1)
}

pub const fn bit(offset: usize, bit: usize) -> Field {
    bits(offset, bit, bit)
}

pub const fn byte(offset: usize) -> Field {
    Field::bytes(offset, 1)
}

pub const fn half(offset: usize) -> Field {
    Field::bytes(offset, 2)
}

pub const fn word(offset: usize) -> Field {
    Field::bytes(offset, 4)
}

pub const fn quad(offset: usize) -> Field {
    Field::bytes(offset, 8)
}

/// The low 24 bits of a word, where the numbers of objects go.
pub const fn number(offset: usize) -> Field {
    bits(offset, 23, 0)
}

/// Reads a field into the type that fits it.
pub trait Narrow {
    fn u8(self, bytes: &[u8]) -> u8;
    fn u16(self, bytes: &[u8]) -> u16;
    fn u32(self, bytes: &[u8]) -> u32;
}

impl Narrow for Field {
    fn u8(self, bytes: &[u8]) -> u8 {
        self.get(bytes) as u8
    }

    fn u16(self, bytes: &[u8]) -> u16 {
        self.get(bytes) as u16
    }

    fn u32(self, bytes: &[u8]) -> u32 {
        self.get(bytes) as u32
    }
}

/// A structure that holds `values` and is otherwise zero.
pub fn compose<const N: usize>(values: &[(Field, u64)]) -> [u8; N] {
    let mut bytes = [0; N];
    fill(&mut bytes, values);
    bytes
}

pub fn fill(bytes: &mut [u8], values: &[(Field, u64)]) {
    values
        .iter()
        .for_each(|&(field, value)| field.set(bytes, value));
}
