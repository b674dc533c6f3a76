// SPDX-License-Identifier: GPL-2.0

//! XRC domains.

use kernel::prelude::*;
use rdma::verbs::{ProtectionDomain, XrcDomain};

use super::{cq::Cq, domain::Domain, DataPath, Device, Verbs};
use crate::Number;

/// Set in the number of an XRC target. By it, a library knows that a completion is an SRQ's.
pub(super) const TARGET_MARK: u32 = 1 << 23;

/// An XRC domain. To the card it is only a number, but the context of every QP names a PD and a CQ.
pub struct Xrcd<C: DataPath> {
    cq: Cq<C>,
    pd: Domain,
    number: Number,
}

impl<C: DataPath> Xrcd<C> {
    pub(super) fn number(&self) -> u32 {
        self.number.get()
    }
}

impl<C: DataPath> XrcDomain<Verbs<C>> for Xrcd<C> {
    fn create(device: &Device<C>) -> Result<Self> {
        Ok(Self {
            number: device.xrc_domains.as_ref().ok_or(EOPNOTSUPP)?.take()?,
            pd: Domain::create(device, None)?,
            cq: Cq::stand_in(device)?,
        })
    }

    fn stand_ins(&self) -> (&Domain, &Cq<C>) {
        (&self.pd, &self.cq)
    }
}
