// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Fields of big-endian structures, placed as the InfiniBand specification places them.

/// A field that lies within 8 consecutive bytes.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    offset: usize,
    width: usize,
}

impl Field {
    /// `width` bits, `offset` bits after the most significant bit of the first byte.
    pub const fn bits(offset: usize, width: usize) -> Self {
        assert!(width > 0 && offset % 8 + width <= 64);
        Self { offset, width }
    }

    /// `length` whole bytes from byte `offset`.
    pub const fn bytes(offset: usize, length: usize) -> Self {
        Self::bits(offset * 8, length * 8)
    }

    /// The field `index` places on, in an array of which this field is the first element.
    pub const fn nth(self, index: usize) -> Self {
        Self::bits(self.offset + index * self.width, self.width)
    }

    /// The largest value that fits.
    pub const fn max(self) -> u64 {
        u64::MAX >> (64 - self.width)
    }

    fn span(self) -> std::ops::Range<usize> {
        self.offset / 8..(self.offset + self.width).div_ceil(8)
    }

    fn shift(self) -> usize {
        self.span().end * 8 - self.offset - self.width
    }

    fn word(self, bytes: &[u8]) -> u64 {
        bytes[self.span()]
            .iter()
            .fold(0, |word, &byte| (word << 8) | u64::from(byte))
    }

    pub fn get(self, bytes: &[u8]) -> u64 {
        (self.word(bytes) >> self.shift()) & self.max()
    }

    pub fn is_set(self, bytes: &[u8]) -> bool {
        self.get(bytes) != 0
    }

    /// Stores the low bits of `value`.
    pub fn set(self, bytes: &mut [u8], value: impl Into<u64>) {
        let kept = self.word(bytes) & !(self.max() << self.shift());
        let word = kept | ((value.into() & self.max()) << self.shift());
        let span = self.span();
        bytes[span.clone()].copy_from_slice(&word.to_be_bytes()[8 - span.len()..]);
    }

    pub fn copy(self, from: &[u8], to: &mut [u8]) {
        self.set(to, self.get(from));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_across_bytes_leaves_its_neighbours() {
        let mut bytes = [0xff; 3];
        let field = Field::bits(5, 11);
        field.set(&mut bytes, 0x123u16);
        assert_eq!(bytes, [0xf9, 0x23, 0xff]);
        assert_eq!(field.get(&bytes), 0x123);
    }
}
