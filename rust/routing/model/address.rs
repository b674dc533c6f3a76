// SPDX-License-Identifier: GPL-2.0 OR MIT

//! GUIDs and LIDs.

use core::{fmt, num::NonZeroU16};

use crate::{Error, Result};

/// The permanent name of a node or a port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Guid(pub u64);

impl fmt::Display for Guid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#018x}", self.0)
    }
}

/// A unicast LID: 1 to 49,151.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lid(NonZeroU16);

impl Lid {
    /// The highest unicast LID.
    pub const MAX: Self = Self(NonZeroU16::MIN.saturating_add(Mlid::FIRST.0 - 2));

    /// The LID with this number, if it is a unicast one.
    pub const fn new(raw: u16) -> Option<Self> {
        match NonZeroU16::new(raw) {
            Some(lid) if raw <= Self::MAX.get() => Some(Self(lid)),
            _ => None,
        }
    }

    /// Its number.
    pub const fn get(self) -> u16 {
        self.0.get()
    }

    /// Its place in a linear table.
    pub const fn index(self) -> usize {
        self.get() as usize
    }

    pub(crate) fn from_index(index: usize) -> Option<Self> {
        Self::new(index.try_into().ok()?)
    }
}

impl fmt::Display for Lid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The LIDs of one port: an aligned run of 2^LMC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LidRange {
    base: Lid,
    lmc: u8,
}

impl LidRange {
    /// The highest LMC.
    pub const MAX_LMC: u8 = 7;

    /// The 2^`lmc` LIDs from `base`, which must be a multiple of their number.
    pub fn new(base: Lid, lmc: u8) -> Result<Self> {
        if lmc > Self::MAX_LMC || base.get().trailing_zeros() < lmc.into() {
            return Err(Error::BadLmc(lmc));
        }
        Ok(Self { base, lmc })
    }

    /// The first LID.
    pub fn base(self) -> Lid {
        self.base
    }

    /// The number of path bits.
    pub fn lmc(self) -> u8 {
        self.lmc
    }

    /// Whether `lid` is one of them.
    pub fn contains(self, lid: Lid) -> bool {
        self.indices().contains(&lid.index())
    }

    /// Each LID, in order.
    pub fn iter(self) -> impl Iterator<Item = Lid> {
        self.indices().filter_map(Lid::from_index)
    }

    pub(crate) fn indices(self) -> core::ops::Range<usize> {
        self.base.index()..self.base.index() + (1 << self.lmc)
    }
}

impl From<Lid> for LidRange {
    fn from(base: Lid) -> Self {
        Self { base, lmc: 0 }
    }
}

/// A multicast LID: 0xc000 to 0xfffe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mlid(u16);

impl Mlid {
    /// The lowest multicast LID.
    pub const FIRST: Self = Self(0xc000);

    /// The LID with this number, if it is a multicast one.
    pub const fn new(raw: u16) -> Option<Self> {
        if raw >= Self::FIRST.0 && raw != u16::MAX {
            Some(Self(raw))
        } else {
            None
        }
    }

    /// Its number.
    pub const fn get(self) -> u16 {
        self.0
    }

    /// Its place in a multicast table.
    pub const fn index(self) -> usize {
        (self.0 - Self::FIRST.0) as usize
    }
}

impl fmt::Display for Mlid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#06x}", self.0)
    }
}
