// SPDX-License-Identifier: GPL-2.0

//! The little text that the manager reads: words and numbers.

use core::{ops::RangeInclusive, str::SplitAsciiWhitespace};

use kernel::prelude::*;

/// The words of one line. Whatever is not as expected is `EINVAL`.
pub(crate) struct Words<'a>(SplitAsciiWhitespace<'a>);

impl<'a> Words<'a> {
    pub(crate) fn new(line: &'a str) -> Self {
        Self(line.split_ascii_whitespace())
    }

    /// The lines of `page` that are not blank.
    pub(crate) fn lines(page: &'a [u8]) -> Result<impl Iterator<Item = Self>> {
        let lines = core::str::from_utf8(page).map_err(|_| EINVAL)?.lines();
        Ok(lines.map(Self::new).filter(|words| words.peek().is_some()))
    }

    /// The one word that `page` holds.
    pub(crate) fn only(page: &'a [u8]) -> Result<&'a str> {
        let mut words = Self::new(core::str::from_utf8(page).map_err(|_| EINVAL)?);
        let word = words.word()?;
        words.end().map(|()| word)
    }

    pub(crate) fn peek(&self) -> Option<&'a str> {
        self.0.clone().next()
    }

    pub(crate) fn word(&mut self) -> Result<&'a str> {
        self.0.next().ok_or(EINVAL)
    }

    /// A decimal number, or a hexadecimal one after `0x`.
    pub(crate) fn number<T: TryFrom<u64>>(&mut self, range: RangeInclusive<u64>) -> Result<T> {
        let word = self.word()?;
        let number = match word.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16),
            None => word.parse(),
        };
        let number = number.ok().filter(|number| range.contains(number));
        number.and_then(|n| n.try_into().ok()).ok_or(EINVAL)
    }

    /// Checks that no word is left.
    pub(crate) fn end(&self) -> Result {
        self.peek().map_or(Ok(()), |_| Err(EINVAL))
    }
}

#[kunit_tests(fabric_text)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_decimal_or_hexadecimal_and_in_range() {
        let mut words = Words::new("010 0x1f 16 -1 x");
        assert_eq!(words.number(0..=255), Ok(10u8));
        assert_eq!(words.number(0..=255), Ok(31u8));
        for _ in 0..4 {
            assert_eq!(words.number::<u8>(0..=15), Err(EINVAL));
        }
    }

    #[test]
    fn a_value_is_one_word() {
        assert_eq!(Words::only(b" on\r\n"), Ok("on"));
        assert_eq!(Words::only(b"on off"), Err(EINVAL));
        assert_eq!(Words::only(b"\xff"), Err(EINVAL));
    }
}
