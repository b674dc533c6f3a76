// SPDX-License-Identifier: GPL-2.0

//! MTUs, rates and packet lifetimes: what links allow, and what a request selects.

use core::ops::RangeInclusive;

use kernel::prelude::*;
use routing::PortId;

use super::{access::end_port, query::Components};
use crate::{attributes::PortInfo, subnet::Subnet};

/// The code of each rate and its tenths of Gb/s, slowest first. The codes are in no order.
const RATES: [(u8, u16); 24] = [
    (2, 25),
    (5, 50),
    (3, 100),
    (11, 140),
    (6, 200),
    (15, 250),
    (19, 280),
    (4, 300),
    (7, 400),
    (20, 500),
    (12, 560),
    (8, 600),
    (9, 800),
    (16, 1000),
    (13, 1120),
    (10, 1200),
    (14, 1680),
    (17, 2000),
    (18, 3000),
    (21, 4000),
    (22, 6000),
    (23, 8000),
    (24, 12000),
    (25, 16000),
];
const MTUS: RangeInclusive<u8> = 1..=5;
const LONGEST_LIFE: u8 = 63;

/// A quantity that comes with a selector.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Quantity {
    Mtu,
    Rate,
    Life,
}

impl Quantity {
    /// The place of a code among the values of the quantity, from 0.
    fn rank(self, code: u8) -> Option<u8> {
        match self {
            Self::Mtu => MTUS.contains(&code).then(|| code - 1),
            Self::Rate => Some(RATES.iter().position(|rate| rate.0 == code)? as u8),
            Self::Life => Some(code),
        }
    }

    fn code(self, rank: u8) -> Option<u8> {
        match self {
            Self::Mtu => rank.checked_add(1),
            Self::Rate => Some(RATES.get(usize::from(rank))?.0),
            Self::Life => Some(rank),
        }
    }
}

/// A selector in two bits, and a code in six.
#[derive(Clone, Copy)]
pub(super) struct Selection(Quantity, u8);

impl Selection {
    const GREATER: u8 = 0;
    const LESS: u8 = 1;
    const EXACTLY: u8 = 2;
    const BEST: u8 = 3;

    /// What a request selects with `byte`. Its selector is the component `first`, and its code the
    /// next one.
    pub(super) fn new(quantity: Quantity, given: Components, first: u32, byte: u8) -> Self {
        let byte = match (given.has(first), given.has(first + 1)) {
            (true, true) => byte,
            (false, true) => exactly(byte),
            (_, false) => Self::BEST << 6,
        };
        Self(quantity, byte)
    }

    /// Whether the code of a fixed value, such as a group's, is selected.
    pub(super) fn admits(self, code: u8) -> bool {
        let rank = self.0.rank(code & 0x3f);
        rank.is_some_and(|rank| self.ranks().is_some_and(|ranks| ranks.contains(&rank)))
    }

    /// The selected value that is nearest to `preferred` and no better than `best`, as the byte
    /// for an answer.
    pub(super) fn choose(self, preferred: u8, best: u8) -> Option<u8> {
        let (mut low, mut high) = self.ranks()?.into_inner();
        let best = self.0.rank(best)?;
        match self.0 {
            Quantity::Life => low = low.max(best),
            _ => high = high.min(best),
        }
        let rank = self.0.rank(preferred)?.max(low).min(high);
        self.0.code(rank).filter(|_| low <= high).map(exactly)
    }

    fn ranks(self) -> Option<RangeInclusive<u8>> {
        let asked = || self.0.rank(self.1 & 0x3f);
        Some(match self.1 >> 6 {
            Self::GREATER => asked()? + 1..=LONGEST_LIFE,
            Self::LESS => 0..=asked()?.checked_sub(1)?,
            Self::EXACTLY => asked()?..=asked()?,
            _ => 0..=LONGEST_LIFE,
        })
    }
}

/// The byte that says that a value is exactly `code`.
pub(super) const fn exactly(code: u8) -> u8 {
    Selection::EXACTLY << 6 | code & 0x3f
}

/// The largest packets and the highest rate that some links all carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Limits {
    mtu: u8,
    /// In tenths of Gb/s.
    speed: u16,
}

impl Limits {
    pub(super) const NONE: Self = Self::new(*MTUS.end(), u16::MAX);

    pub(super) const fn new(mtu: u8, speed: u16) -> Self {
        Self { mtu, speed }
    }

    /// Those of the link at `port`, or of a switch's port 0. What is not known sets no limit.
    pub(super) fn of(subnet: &Subnet, port: PortId) -> Self {
        let Some(info) = subnet.port_info(port) else {
            return Self::NONE;
        };
        let owner = subnet.port_info(end_port(subnet, port));
        let extended = owner.is_some_and(|owner| owner.has(PortInfo::HAS_EXTENDED_SPEEDS));
        let mtu = match port.number {
            0 => info.mtu_cap(),
            _ => info.neighbor_mtu().min(info.mtu_cap()),
        };
        Self {
            mtu: if mtu == 0 { Self::NONE.mtu } else { mtu },
            speed: link_speed(info, extended).unwrap_or(u16::MAX),
        }
        .and(Self::NONE)
    }

    /// Those that both allow.
    pub(super) fn and(self, other: Self) -> Self {
        Self::new(self.mtu.min(other.mtu), self.speed.min(other.speed))
    }

    pub(super) fn mtu(self) -> u8 {
        self.mtu
    }

    /// The code of the highest rate that is not too fast.
    pub(super) fn rate(self) -> u8 {
        let fitting = RATES.iter().rfind(|rate| rate.1 <= self.speed);
        fitting.unwrap_or(&RATES[0]).0
    }

    /// Whether the links carry a group with these bytes for its MTU and rate.
    pub(super) fn carry(self, mtu: u8, rate: u8) -> bool {
        let rank = |code: u8| Quantity::Rate.rank(code & 0x3f);
        mtu & 0x3f <= self.mtu && rank(rate) <= rank(self.rate())
    }
}

fn link_speed(info: &PortInfo, has_extended_speeds: bool) -> Option<u16> {
    let lanes = match info.width_active() {
        0x01 => 1,
        0x10 => 2,
        0x02 => 4,
        0x04 => 8,
        0x08 => 12,
        _ => return None,
    };
    let extended = info.extended_speed_active() * u8::from(has_extended_speeds);
    let lane = match (extended, info.speed_active()) {
        (0, 1) => 25,
        (0, 2) => 50,
        (0, 4) => 100,
        (1, _) => 140,
        (2, _) => 250,
        (4, _) => 500,
        (8, _) => 1000,
        _ => return None,
    };
    Some(lanes * lane)
}

#[kunit_tests(fabric_sa_limits)]
mod tests {
    use super::*;

    fn select(quantity: Quantity, selector: u8, code: u8) -> Selection {
        Selection::new(quantity, Components(3), 0, selector << 6 | code)
    }

    #[test]
    fn an_mtu_is_lowered_but_never_raised() {
        let choose = |selector, code| select(Quantity::Mtu, selector, code).choose(4, 4);
        assert_eq!(choose(Selection::BEST, 0), Some(0x84));
        assert_eq!(choose(Selection::EXACTLY, 2), Some(0x82));
        assert_eq!(choose(Selection::LESS, 4), Some(0x83));
        assert_eq!(choose(Selection::GREATER, 3), Some(0x84));
        assert_eq!(choose(Selection::GREATER, 4), None);
        assert_eq!(choose(Selection::EXACTLY, 5), None);
        assert_eq!(choose(Selection::LESS, 1), None);
        assert_eq!(choose(Selection::EXACTLY, 63), None);
    }

    #[test]
    fn rates_compare_by_speed_and_not_by_code() {
        // 5 is 5 Gb/s, 3 is 10 Gb/s, and 7 is 40 Gb/s.
        assert!(select(Quantity::Rate, Selection::GREATER, 5).admits(3));
        assert!(!select(Quantity::Rate, Selection::LESS, 5).admits(3));
        let slower = select(Quantity::Rate, Selection::LESS, 3);
        assert_eq!(slower.choose(7, 7), Some(0x85));
        assert!(Limits::new(4, 100).carry(0x84, 0x85));
        assert!(!Limits::new(4, 50).carry(0x84, 0x83));
    }

    #[test]
    fn a_lifetime_is_raised_but_never_lowered() {
        let choose = |selector, code| select(Quantity::Life, selector, code).choose(18, 18);
        assert_eq!(choose(Selection::GREATER, 20), Some(0x80 | 21));
        assert_eq!(choose(Selection::LESS, 19), Some(0x80 | 18));
        assert_eq!(choose(Selection::LESS, 18), None);
        assert_eq!(choose(Selection::GREATER, 63), None);
    }

    #[test]
    fn a_link_is_its_lanes_times_their_speed() {
        let qdr = PortInfo::zeroed().with_width_active(2).with_speed_active(4);
        let fdr = qdr.with_extended_speed_active(1);
        assert_eq!(link_speed(&fdr, false), Some(400));
        assert_eq!(link_speed(&fdr, true), Some(560));
        assert_eq!(link_speed(&qdr.with_width_active(3), true), None);
        assert_eq!(Limits::new(4, 560).rate(), 12);
    }
}
