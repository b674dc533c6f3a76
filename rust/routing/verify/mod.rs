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
pub use trace::{trace, Trace};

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

/// Tables that fit their switches, deliver every route in [`Scope::Everything`], and have no
/// credit loop on one virtual lane. Only the verifier makes one, and it cannot be changed.
pub struct Verified<M: Memory> {
    tables: Tables<M>,
    report: Report<M>,
}

impl<M: Memory> Verified<M> {
    /// Verifies `tables`. If they are [`Error::Unsafe`], [`audit`] says why.
    pub fn new(fabric: &Fabric<M>, tables: Tables<M>, progress: &mut dyn Progress) -> Result<Self> {
        let report = Audit::new(fabric, &tables)?.quick(&tables, progress)?;
        Self::fitting(fabric, tables, report)
    }

    /// Verifies `tables`, following only the routes that differ from these.
    pub(crate) fn amend(
        &self,
        fabric: &Fabric<M>,
        tables: Tables<M>,
        progress: &mut dyn Progress,
    ) -> Result<Self> {
        match Audit::new(fabric, &tables)?.amend(self, &tables, progress)? {
            Some(report) => Self::fitting(fabric, tables, report),
            None => Self::new(fabric, tables, progress),
        }
    }

    fn fitting(fabric: &Fabric<M>, tables: Tables<M>, report: Report<M>) -> Result<Self> {
        if let Some((id, _)) = fabric.end_ports().find(|(_, port)| port.lids.is_none()) {
            return Err(Error::MissingLid(fabric.guid(id.node), id.number));
        }
        let top = fabric.top_lid().map_or(0, |lid| lid.get());
        for (id, node) in fabric.switches() {
            if node.switch_info().is_some_and(|info| info.capacity <= top) {
                tables.table(fabric, id)?;
            }
        }
        let tables = tables.into_shared()?;
        Ok(Self { tables, report })
    }

    /// The tables.
    pub fn tables(&self) -> &Tables<M> {
        &self.tables
    }

    /// Their loads and path lengths.
    pub fn report(&self) -> &Report<M> {
        &self.report
    }
}
