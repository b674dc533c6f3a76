// SPDX-License-Identifier: GPL-2.0

//! Big-endian structures that are shared with a device.

use kernel::prelude::*;

/// A structure made of big-endian 32-bit words. [`layout!`](crate::layout) declares one.
///
/// # Safety
///
/// The type is an array of `u32` that is [`Self::SIZE`] bytes long, or transparently wraps one and
/// has no invariant of its own.
pub unsafe trait Layout: Copy {
    /// Size in bytes.
    const SIZE: usize;

    /// The structure with every bit clear.
    const ZERO: Self;

    /// The words, in the device's byte order.
    fn words(&self) -> &[u32];

    /// The words, in the device's byte order.
    fn words_mut(&mut self) -> &mut [u32];

    /// The number that a one-word structure is, as a register takes it.
    #[inline(always)]
    fn value(&self) -> u32 {
        u32::from_be(self.cast::<[u32; 1]>()[0])
    }

    /// The one-word structure that a register's `value` is.
    #[inline(always)]
    fn from_value(value: u32) -> Self {
        [value.to_be()].cast()
    }

    /// The same bytes, seen through another layout of the same size.
    #[inline]
    fn cast<L: Layout>(&self) -> L {
        const { assert!(L::SIZE == Self::SIZE) };
        L::load(self.words())
    }

    /// As [`Self::cast`], to change a large structure without copying it.
    #[inline(always)]
    fn cast_mut<L: Layout>(&mut self) -> &mut L {
        const { assert!(L::SIZE == Self::SIZE) };
        // SAFETY: By the trait's requirements, both types are the same array of words.
        unsafe { &mut *core::ptr::from_mut(self).cast() }
    }

    /// The bytes, as the device sees them.
    #[inline]
    fn bytes(&self) -> &[u8] {
        self.words().as_bytes()
    }

    /// The bytes, as the device sees them.
    #[inline]
    fn bytes_mut(&mut self) -> &mut [u8] {
        self.words_mut().as_mut_bytes()
    }
}

/// Words with no structure.
// SAFETY: This is the array itself.
unsafe impl<const N: usize> Layout for [u32; N] {
    const SIZE: usize = N * 4;
    const ZERO: Self = [0; N];

    #[inline]
    fn words(&self) -> &[u32] {
        self
    }

    #[inline]
    fn words_mut(&mut self) -> &mut [u32] {
        self
    }
}

/// The type of a field that is a range of bits.
pub trait Field: Copy {
    /// Converts from the field's bits, shifted down. A device can put any value there.
    fn from_bits(bits: u64) -> Self;

    /// Converts to the field's bits. Those that the field has no room for are dropped.
    fn into_bits(self) -> u64;
}

macro_rules! integer_fields {
    ($($type:ty),*) => {$(
        impl Field for $type {
            #[inline(always)]
            fn from_bits(bits: u64) -> Self {
                bits as Self
            }

            #[inline(always)]
            fn into_bits(self) -> u64 {
                u64::try_from(self).unwrap_or(u64::MAX)
            }
        }
    )*};
}
integer_fields!(u8, u16, u32, u64, usize);

impl Field for bool {
    #[inline(always)]
    fn from_bits(bits: u64) -> Self {
        bits != 0
    }

    #[inline(always)]
    fn into_bits(self) -> u64 {
        self.into()
    }
}

/// The type of a field that is whole words: a byte array, or another [`Layout`].
pub trait Words: Copy {
    /// The number of words.
    const COUNT: usize;

    /// Reads the value from exactly [`Self::COUNT`] words.
    fn load(words: &[u32]) -> Self;

    /// Writes the value to exactly [`Self::COUNT`] words.
    fn store(&self, words: &mut [u32]);
}

impl<L: Layout> Words for L {
    const COUNT: usize = L::SIZE / 4;

    #[inline]
    fn load(words: &[u32]) -> Self {
        let mut value = L::ZERO;
        value.words_mut().copy_from_slice(words);
        value
    }

    #[inline]
    fn store(&self, words: &mut [u32]) {
        words.copy_from_slice(self.words());
    }
}

impl<const N: usize> Words for [u8; N] {
    const COUNT: usize = {
        assert!(N % 4 == 0);
        N / 4
    };

    #[inline]
    fn load(words: &[u32]) -> Self {
        let mut value = [0; N];
        value.copy_from_slice(words.as_bytes());
        value
    }

    #[inline]
    fn store(&self, words: &mut [u32]) {
        words.as_mut_bytes().copy_from_slice(self);
    }
}

#[inline(always)]
const fn mask(high: u32, low: u32) -> u64 {
    (u64::MAX >> (63 - high)) & (u64::MAX << low)
}

#[doc(hidden)]
#[inline(always)]
pub fn get_bits(words: &[u32], index: usize, high: u32, low: u32) -> u64 {
    let word = |index: usize| u64::from(u32::from_be(words[index]));
    let whole = match high {
        ..32 => word(index),
        _ => (word(index) << 32) | word(index + 1),
    };
    (whole & mask(high, low)) >> low
}

#[doc(hidden)]
#[inline(always)]
pub fn set_bits(words: &mut [u32], index: usize, high: u32, low: u32, bits: u64) {
    let (mask, bits) = (mask(high, low), bits << low);
    if high < 32 {
        merge(&mut words[index], mask as u32, bits as u32);
    } else {
        merge(&mut words[index], (mask >> 32) as u32, (bits >> 32) as u32);
        merge(&mut words[index + 1], mask as u32, bits as u32);
    }
}

#[inline(always)]
fn merge(word: &mut u32, mask: u32, bits: u32) {
    *word = (*word & !mask.to_be()) | (bits & mask).to_be();
}

/// Declares big-endian structures, each with its size in bytes.
///
/// A field is the byte offset of its word, its bits, its name and its type, which is a [`Field`].
/// Bits above 31 make the word a 64-bit one. A field with no bits is whole [`Words`]. Each field
/// `x` gets the methods `x`, `set_x` and `with_x`; one that does not fit fails the build.
///
/// ```ignore
/// layout! {
///     /// An entry of a scatter list.
///     pub struct Segment[0x20] {
///         0x00 31:31 inline: bool;
///         0x00 30:0 length: u32;
///         0x08 63:0 address: u64;
///         0x10 gid: [u8; 16];
///     }
/// }
///
/// let segment = Segment::zeroed().with_length(64).with_address(0x1000);
/// ```
#[macro_export]
macro_rules! layout {
    ($(
        $(#[$attribute:meta])*
        $vis:vis struct $name:ident[$size:expr] {$(
            $(#[$doc:meta])*
            $offset:literal $($high:literal : $low:literal)? $field:ident : $type:ty;
        )*}
    )*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Copy, PartialEq, Eq)]
        #[repr(transparent)]
        $vis struct $name([u32; $size / 4]);

        // SAFETY: The type transparently wraps the array, and any bits are valid.
        unsafe impl $crate::platform::Layout for $name {
            const SIZE: usize = $size / 4 * 4;
            const ZERO: Self = Self([0; $size / 4]);

            #[inline(always)]
            fn words(&self) -> &[u32] {
                &self.0
            }

            #[inline(always)]
            fn words_mut(&mut self) -> &mut [u32] {
                &mut self.0
            }
        }

        // Most fields are only read or only written, and their names say what they are.
        #[allow(dead_code, missing_docs, unreachable_pub, clippy::wrong_self_convention)]
        impl $name {
            /// Returns the structure with every bit clear.
            #[inline(always)]
            pub const fn zeroed() -> Self {
                const { assert!($size % 4 == 0) };
                <Self as $crate::platform::Layout>::ZERO
            }

            $(::kernel::macros::paste! {
                $(#[$doc])*
                #[inline(always)]
                pub fn $field(&self) -> $type {
                    $crate::layout!(@get self.0, $offset, $type $(, $high, $low)?)
                }

                #[inline(always)]
                pub fn [<set_ $field>](&mut self, value: $type) {
                    $crate::layout!(@set self.0, value, $offset, $type $(, $high, $low)?)
                }

                #[inline(always)]
                #[must_use]
                pub fn [<with_ $field>](mut self, value: $type) -> Self {
                    self.[<set_ $field>](value);
                    self
                }
            })*
        }

        const _: () = {$(
            assert!($offset % 4 == 0);
            assert!($offset + $crate::layout!(@size $type $(, $high, $low)?) <= $size);
        )*};
    )*};

    (@size $type:ty) => { <$type as $crate::platform::Words>::COUNT * 4 };
    (@size $type:ty, $high:literal, $low:literal) => {{
        let (high, low): (usize, usize) = ($high, $low);
        assert!(low <= high && high < 64 && high - low < 8 * ::core::mem::size_of::<$type>());
        (high / 32 + 1) * 4
    }};

    (@get $words:expr, $offset:literal, $type:ty) => {
        $crate::platform::Words::load(
            &$words[$offset / 4..][..<$type as $crate::platform::Words>::COUNT],
        )
    };
    (@get $words:expr, $offset:literal, $type:ty, $high:literal, $low:literal) => {
        $crate::platform::Field::from_bits(
            $crate::platform::get_bits(&$words, $offset / 4, $high, $low),
        )
    };

    (@set $words:expr, $value:expr, $offset:literal, $type:ty) => {
        $crate::platform::Words::store(
            &$value,
            &mut $words[$offset / 4..][..<$type as $crate::platform::Words>::COUNT],
        )
    };
    (@set $words:expr, $value:expr, $offset:literal, $type:ty, $high:literal, $low:literal) => {
        $crate::platform::set_bits(
            &mut $words,
            $offset / 4,
            $high,
            $low,
            $crate::platform::Field::into_bits($value),
        )
    };
}

#[kunit_tests(rdma_layout)]
mod tests {
    use super::*;

    layout! {
        struct Inner[4] {
            0x00 15:0 low: u16;
        }

        struct Sample[0x14] {
            0x00 31:31 flag: bool;
            0x00 23:4 number: u32;
            0x04 39:3 address: u64;
            0x0c text: [u8; 4];
            0x10 inner: Inner;
        }
    }

    #[test]
    fn fields_are_big_endian() {
        let sample = Sample::zeroed()
            .with_flag(true)
            .with_number(0x12345)
            .with_address(0xab_0102_0308 >> 3)
            .with_text(*b"text")
            .with_inner(Inner::zeroed().with_low(0xbeef));
        assert!(sample.bytes() == b"\x80\x12\x34\x50\0\0\0\xab\x01\x02\x03\x08text\0\0\xbe\xef");
        assert_eq!(sample.number(), 0x12345);
        assert_eq!(sample.address(), 0xab_0102_0308 >> 3);
        assert_eq!(sample.text(), *b"text");
        assert_eq!(sample.inner().low(), 0xbeef);
    }

    #[test]
    fn a_field_leaves_its_neighbours_alone() {
        let wide = Sample::zeroed().with_number(u32::MAX);
        assert!(wide.bytes()[..4] == [0x00, 0xff, 0xff, 0xf0]);

        let mut ones = Sample::zeroed();
        ones.words_mut().fill(u32::MAX);
        assert!(ones.with_address(0).bytes()[4..12] == [0xff, 0xff, 0xff, 0, 0, 0, 0, 7]);
    }
}
