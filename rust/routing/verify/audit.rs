// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Follows every route through tables that may be wrong in any way.

use super::{
    flow::{Counts, Flow, Sign},
    trace,
    turns::Turns,
    wiring::{Destination, Wiring},
    Report, Scope,
};
use crate::{memory::Array, Error, Fabric, Lid, Memory, Progress, Result, Stage, Tables};

/// What becomes of packets for one LID at one switch.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Unknown,
    Arrives,
    Lost,
}

pub(super) struct Audit<'a, M: Memory> {
    fabric: &'a Fabric<M>,
    pub(super) report: Report<M>,
    pub(super) flow: Flow<M>,
}

impl<'a, M: Memory> Audit<'a, M> {
    #[inline(never)]
    pub(super) fn new(fabric: &'a Fabric<M>, tables: &Tables<M>) -> Result<Self> {
        let wiring = Wiring::new(fabric)?;
        if *wiring.switches != *tables.switches() {
            return Err(Error::WrongFabric);
        }
        let mut direct = (0, 0);
        for (id, port) in fabric.end_ports() {
            if fabric.attachment(id).is_none() {
                direct.0 += usize::from(Some(id) < port.peer);
                direct.1 += port.lids.map_or(0, |lids| 1 << lids.lmc());
            }
        }
        let mut counts = Counts {
            loads: Array::filled(wiring.next.len(), 0)?,
            lengths: Array::new(),
        };
        counts.add_length(1, direct.1)?;
        Ok(Self {
            fabric,
            flow: Flow::new(&wiring)?,
            report: Report {
                turns: Turns::new(&wiring)?,
                wiring,
                counts,
                unreachable: 0,
                faults: Array::new(),
                credit_loop: Array::new(),
                direct,
            },
        })
    }

    /// Follows each route in `scope`, and explains every failure.
    pub(super) fn thorough(
        mut self,
        tables: &Tables<M>,
        scope: Scope,
        progress: &mut dyn Progress,
    ) -> Result<Report<M>> {
        let mut fates = Array::<M, _>::filled(tables.switches().len(), Fate::Unknown)?;
        let (mut path, mut arriving) = (Array::new(), Array::<M, _>::new());
        for index in 0..self.report.wiring.destinations.len() {
            let destinations = &self.report.wiring.destinations;
            progress.step(Stage::Verifying, index, destinations.len())?;
            let destination = destinations[index];
            if destination.port == 0 && scope == Scope::HostToHost {
                continue;
            }
            let column = tables.column(destination.lid.into());
            fates.fill(Fate::Unknown);
            arriving.clear();
            for switch in 0..column.len() {
                let hosts = self.report.wiring.hosts[switch];
                let sends = hosts > 0 || scope == Scope::Everything;
                if !sends || !self.report.wiring.joined(switch, destination) {
                    continue;
                }
                if self.follow(switch, destination, column, &mut fates, &mut path)? == Fate::Lost {
                    self.blame(tables, switch, destination, scope)?;
                } else if hosts > 0 {
                    arriving.push((switch as u16, hosts))?;
                }
            }
            if destination.port != 0 {
                let Report { counts, wiring, .. } = &mut self.report;
                self.flow
                    .count(counts, wiring, &[column], &arriving, Sign::Add)?;
            }
        }
        self.report.credit_loop = self.report.turns.find_loop(&self.report.wiring)?;
        Ok(self.report)
    }

    /// Walks from `start` until the outcome is known, and records the turns on the way.
    fn follow(
        &mut self,
        start: usize,
        destination: Destination,
        column: &[u8],
        fates: &mut [Fate],
        path: &mut Array<M, usize>,
    ) -> Result<Fate> {
        let Report { turns, wiring, .. } = &mut self.report;
        let mut switch = start;
        while fates[switch] == Fate::Unknown {
            // A walk that meets itself is lost.
            fates[switch] = Fate::Lost;
            path.push(switch)?;
            let slot = wiring.slot(switch, column[switch]);
            if let Some(next) = wiring.behind(slot) {
                turns.add(wiring, slot, column[next]);
                switch = next;
            } else if (switch, column[switch]) == (destination.switch.into(), destination.port) {
                fates[switch] = Fate::Arrives;
            }
        }
        while let Some(passed) = path.pop() {
            fates[passed] = fates[switch];
        }
        Ok(fates[switch])
    }

    /// Records that the routes from `switch` and its hosts do not reach `destination`.
    fn blame(
        &mut self,
        tables: &Tables<M>,
        switch: usize,
        destination: Destination,
        scope: Scope,
    ) -> Result {
        let (wiring, faults) = (&self.report.wiring, &mut self.report.faults);
        let routes = u64::from(wiring.hosts[switch]) + u64::from(scope == Scope::Everything);
        self.report.unreachable += routes - u64::from(switch == destination.switch.into());
        let Some(lid) = Lid::new(destination.lid) else {
            return Ok(());
        };
        for (id, port) in self.fabric.ports(wiring.switches[switch]) {
            if faults.len() >= Report::<M>::MAX_FAULTS {
                break;
            }
            let host = port.peer.filter(|peer| !self.fabric.is_switch(peer.node));
            let own = (id.number == 0 && scope == Scope::Everything).then_some(id);
            if let Some(source) = host.or(own) {
                let fault = trace(self.fabric, tables, source, lid)?.fault();
                fault.map_or(Ok(()), |fault| faults.push(fault))?;
            }
        }
        Ok(())
    }
}
