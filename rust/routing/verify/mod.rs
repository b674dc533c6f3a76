// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verifier. It reads a fabric and its tables, and shares no code with the router.

mod audit;
mod flow;
mod proof;
mod report;
mod trace;
mod turns;
mod wiring;

pub use report::{Cause, Fault, Report};
pub use trace::{follow, trace, Trace};

use crate::{Error, Fabric, Memory, Progress, Result, Tables};
use audit::Audit;

/// The routes that an audit follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// From each host to each host.
    HostToHost,
    /// From each host to each host and each switch.
    FromHosts,
    /// From each host and each switch to each host and each switch.
    Everything,
}

/// Follows every route in `scope` through `tables`, which may come from anywhere.
///
/// Ports without a LID are not destinations, and ports in different parts of a split fabric are
/// not expected to reach each other.
pub fn audit<M: Memory>(
    fabric: &Fabric<M>,
    tables: &Tables<M>,
    scope: Scope,
    progress: &mut dyn Progress,
) -> Result<Report<M>> {
    Audit::new(fabric, tables)?.thorough(tables, scope, progress)
}

/// Tables that fit each cabled switch, deliver every route in [`Scope::Everything`], and have no
/// credit loop on one virtual lane. Only the verifier makes one, and it cannot be changed.
pub struct Verified<M: Memory>(M::Shared<(Tables<M>, Report<M>)>);

impl<M: Memory> Verified<M> {
    /// Verifies `tables`. If they are [`Error::Unsafe`], [`audit`] says why.
    #[inline(never)]
    pub fn new(fabric: &Fabric<M>, tables: Tables<M>, progress: &mut dyn Progress) -> Result<Self> {
        let mut audit = Audit::new(fabric, &tables)?;
        match audit.prove(&tables, progress)? {
            true => Self::fitting(fabric, tables, audit),
            false => Err(Error::Unsafe),
        }
    }

    /// Verifies `tables`, following only the routes that differ from these.
    #[inline(never)]
    pub(crate) fn amend(
        &self,
        fabric: &Fabric<M>,
        tables: Tables<M>,
        progress: &mut dyn Progress,
    ) -> Result<Self> {
        let mut audit = Audit::new(fabric, &tables)?;
        match audit.amend(self, &tables, progress)? {
            true => Self::fitting(fabric, tables, audit),
            false => Self::new(fabric, tables, progress),
        }
    }

    #[inline(never)]
    fn fitting(fabric: &Fabric<M>, tables: Tables<M>, audit: Audit<'_, M>) -> Result<Self> {
        if let Some((id, _)) = fabric.end_ports().find(|(_, port)| port.lids.is_none()) {
            return Err(Error::MissingLid(fabric.guid(id.node), id.number));
        }
        let top = fabric.top_lid().map_or(0, |lid| lid.get());
        for (id, node) in fabric.switches() {
            let is_small = node.switch_info().is_some_and(|info| info.capacity <= top);
            if is_small && fabric.ports(id).any(|(_, port)| port.peer.is_some()) {
                tables.table(fabric, id)?;
            }
        }
        M::share((tables.into_shared()?, audit.report)).map(Self)
    }

    /// The tables.
    pub fn tables(&self) -> &Tables<M> {
        &self.0 .0
    }

    /// Their loads and path lengths.
    pub fn report(&self) -> &Report<M> {
        &self.0 .1
    }
}
