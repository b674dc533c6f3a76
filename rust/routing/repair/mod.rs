// SPDX-License-Identifier: GPL-2.0 OR MIT

//! New tables for a fabric that has changed.

mod matching;

use crate::{route, Fabric, Memory, Progress, Result, Routing, Update};
use matching::Matching;

/// New tables, and how to get the switches there.
pub struct Repair<M: Memory> {
    /// The new tables, verified for the changed fabric.
    pub routing: Routing<M>,
    /// The writes that lead to them from the old ones.
    pub update: Update<M>,
}

impl<M: Memory> Routing<M> {
    /// Adapts these tables to `fabric`, changing as few entries as it can.
    ///
    /// Links, switches, hosts and LIDs may all have come and gone. Switches are recognised by
    /// their GUIDs, so `fabric` may have been built afresh.
    pub fn repair(&self, fabric: &Fabric<M>, progress: &mut dyn Progress) -> Result<Repair<M>> {
        self.reroute(fabric, progress)
    }

    /// Routes `fabric` afresh, for the best balance, with a safe way there from these tables.
    pub fn reroute(&self, fabric: &Fabric<M>, progress: &mut dyn Progress) -> Result<Repair<M>> {
        let routing = route(fabric, progress)?;
        Matching::new(self, fabric, &routing.graph)?.lead_to(routing, progress)
    }
}
