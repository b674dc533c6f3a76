// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Disjoint sets.

use crate::{memory::Array, Memory, Result};

/// The numbers below some limit, each at first in a set of its own.
pub(crate) struct Sets<M: Memory>(Array<M, u32>);

impl<M: Memory> Sets<M> {
    pub(crate) fn new(len: usize) -> Result<Self> {
        Array::collect(0..len as u32).map(Self)
    }

    /// The least member of the set that holds `member`.
    pub(crate) fn find(&mut self, mut member: usize) -> usize {
        while self.0[member] as usize != member {
            self.0[member] = self.0[self.0[member] as usize];
            member = self.0[member] as usize;
        }
        member
    }

    /// Joins the sets of `a` and `b`, and returns whether they were apart.
    pub(crate) fn unite(&mut self, a: usize, b: usize) -> bool {
        let (a, b) = (self.find(a), self.find(b));
        self.0[a.max(b)] = a.min(b) as u32;
        a != b
    }
}
