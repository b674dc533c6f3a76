// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The free-running clock, and the time stamps that it gives to CQEs.

use crate::device::Context;
use crate::mlx::chip::{Entry, Generation};
use crate::mlx::field::{fill, half, word};
use crate::mlx::Card;

/// The high word of the clock, which the low one follows. Users may map its page.
pub const HIGH: u64 = 0x7_8f50;
pub const LOW: u64 = HIGH + 4;

pub(in crate::mlx) fn exists(card: &Card) -> bool {
    card.is_at_least(Generation::ConnectX) && !card.faults.old_firmware
}

pub(in crate::mlx) fn megahertz(card: &Card) -> u16 {
    if card.is_at_least(Generation::ConnectX3) {
        427
    } else {
        156
    }
}

pub(in crate::mlx) fn cycles(cx: &Context, card: &Card) -> u64 {
    (cx.now.as_nanos() * u128::from(megahertz(card)) / 1000) as u64
}

/// Puts 48 bits of the clock in a CQE, which loses its SL and source LID to them.
pub(in crate::mlx) fn stamp(cx: &Context, card: &Card, entry: &mut Entry) {
    let now = cycles(cx, card);
    fill(entry, &[(word(0x0c), now >> 16), (half(0x1d), now)]);
}
