// SPDX-License-Identifier: GPL-2.0

//! The memory of a CQ, QP or SRQ, as the card reaches it.

use kernel::prelude::*;
use rdma::{platform::DmaPages, verbs::AccessFlags};

use super::{DataPath, Place, Records, UserAbi, UserRecord};
use crate::{region::Pd, Hca};

/// Where the records of a queue are. One that it lacks is all zeros.
#[derive(Clone, Copy, Default)]
pub struct Places {
    /// The record that counts receive requests or consumed completions.
    pub counter: Place,
    /// The record that repeats the last doorbell.
    pub backup: Place,
}

/// What a context points to. It must outlive the card's use of the queue.
pub struct Backing<C: UserAbi> {
    /// The WQEs or CQEs.
    pub ring: C::Ring,
    /// The records.
    pub places: Places,
    _pinned: [Option<UserRecord>; 2],
}

impl<C: DataPath> Backing<C> {
    /// The memory of a program's queue.
    pub fn user(ring: C::Ring, counter: Option<UserRecord>, backup: Option<UserRecord>) -> Self {
        let place = |record: &Option<UserRecord>| record.as_ref().map(UserRecord::place);
        Self {
            ring,
            places: Places {
                counter: place(&counter).unwrap_or_default(),
                backup: place(&backup).unwrap_or_default(),
            },
            _pinned: [counter, backup],
        }
    }

    /// The memory of a kernel queue in `pd`. It must be dropped before `pages` and `records`.
    pub(super) fn kernel(
        hca: &Hca<C>,
        pd: &Pd,
        access: AccessFlags,
        pages: &DmaPages,
        records: &Records,
    ) -> Result<Self> {
        Ok(Self {
            ring: C::kernel_ring(hca, pd, pages, access)?,
            places: records.places(),
            _pinned: [None, None],
        })
    }
}
