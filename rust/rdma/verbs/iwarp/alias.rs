// SPDX-License-Identifier: GPL-2.0

//! What a program's completions point to, in place of their QPs.
//!
//! The core reads `wc->qp->qp_num` for a program after the poll has returned, with nothing held
//! that keeps another thread from destroying the QP. It reads no other field.

use crate::{
    new_table,
    platform::Table,
    verbs::QpHandle, //
};
use kernel::{
    prelude::*,
    types::Opaque, //
};
use rdma_bindings as bindings;

/// An `ib_qp` that is zero but for its number.
struct Alias(KBox<Opaque<bindings::ib_qp>>);

// SAFETY: It holds no pointer, and is never written again.
unsafe impl Send for Alias {}

/// An alias for each number that a device has given to a QP. They stay until this is dropped.
pub struct QpAliases(Table<Alias>);

impl QpAliases {
    /// Makes room for the numbers below `limit`.
    pub fn new(limit: usize) -> Result<Self> {
        new_table!(limit).map(Self)
    }

    pub(super) fn add(&self, qp_num: u32) -> Result {
        let raw = bindings::ib_qp {
            qp_num,
            ..Default::default()
        };
        let alias = Alias(KBox::new(Opaque::new(raw), GFP_KERNEL)?);
        match self.0.insert(qp_num as usize, alias) {
            Err(error) if error != EEXIST => Err(error),
            _ => Ok(()),
        }
    }

    /// Returns the alias of a QP whose creation has finished.
    pub(crate) fn of(&self, qp: &QpHandle) -> Option<*mut bindings::ib_qp> {
        // SAFETY: The handle keeps the QP allocated, and its number no longer changes.
        let number = unsafe { (*qp.as_raw()).qp_num };
        self.0.with(number as usize, |alias| alias.0.get())
    }
}
