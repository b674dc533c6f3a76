// SPDX-License-Identifier: GPL-2.0

//! Limits on the sending rate, which Arbel takes as a fraction of the rate of its link.
//!
//! Rates are multiples of 2.5 Gb/s. `supported` has a bit for each code that the firmware knows.

use kernel::prelude::*;
use rdma::ib::Rate;

const FULL: u8 = 0;
const QUARTER: u8 = 1;
/// Each code, with what it divides the rate by, from the fastest.
const FRACTIONS: [(u8, u32); 4] = [(FULL, 1), (3, 2), (QUARTER, 4), (2, 8)];
/// Old firmware has only one limit, of 2.5 Gb/s.
const OLD_FIRMWARE: u16 = 1 << FULL | 1 << QUARTER;

/// The fastest fraction of `link` that keeps to `limit`, or else the slowest.
pub(super) fn encode(limit: Rate, link: u32, supported: u16) -> u8 {
    let Some(limit) = limit.multiple() else {
        return FULL;
    };
    let [faster @ .., slowest] = FRACTIONS;
    let fits = |&(_, divisor): &(u8, u32)| link <= limit.saturating_mul(divisor);
    match faster.into_iter().find(fits).unwrap_or(slowest).0 {
        code if code == FULL || supported & (1 << code) != 0 => code,
        _ => QUARTER,
    }
}

pub(super) fn decode(code: u8, link: u32, supported: u16) -> Rate {
    if supported == OLD_FIRMWARE && code != FULL {
        return Rate::from_multiple(1);
    }
    let divisor = FRACTIONS
        .iter()
        .find(|known| known.0 == code)
        .map_or(1, |known| known.1);
    Rate::from_multiple((link >> divisor.trailing_zeros()) as u16)
}

#[kunit_tests(arbel_rate)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_is_never_exceeded() {
        let codes = [1, 2, 4, 8, 12].map(|limit| encode(Rate::from_multiple(limit), 8, 0xf));
        assert_eq!(codes, [2, 1, 3, 0, 0]);
        assert_eq!(encode(Rate::UNLIMITED, 8, 0xf), FULL);
        assert_eq!(decode(3, 8, 0xf), Rate::from_multiple(4));
    }

    #[test]
    fn old_firmware_has_one_limit() {
        assert_eq!(encode(Rate::from_multiple(2), 4, OLD_FIRMWARE), QUARTER);
        assert_eq!(decode(QUARTER, 8, OLD_FIRMWARE), Rate::from_multiple(1));
    }
}
