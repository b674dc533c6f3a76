// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The three ways to check tables: thoroughly, quickly, and by difference.

use super::{
    flow::{Counts, Flow, Sign},
    trace,
    turns::Turns,
    wiring::{Destination, Wiring},
    Report, Scope, Verified,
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
    report: Report<M>,
    flow: Flow<M>,
    /// The switches that have hosts, with their numbers of hosts, part by part.
    sources: Array<M, (u16, u32)>,
}

impl<'a, M: Memory> Audit<'a, M> {
    pub(super) fn new(fabric: &'a Fabric<M>, tables: &Tables<M>) -> Result<Self> {
        let wiring = Wiring::new(fabric)?;
        if *wiring.switches != *tables.switches() {
            return Err(Error::WrongFabric);
        }
        let sources = (0u16..).zip(wiring.hosts.iter().copied());
        let mut sources = Array::<M, _>::collect(sources.filter(|&(_, hosts)| hosts > 0))?;
        sources.sort_unstable_by_key(|&(switch, _)| (wiring.parts[usize::from(switch)], switch));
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
            sources,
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
            let destination = self.start(index, progress)?;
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
                    .count(counts, wiring, (destination, column), &arriving, Sign::Add)?;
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

    /// Proves the tables safe without following routes, or fails with [`Error::Unsafe`].
    ///
    /// If only the right entry leads out of the switches, a packet either arrives or circles for
    /// ever; and a circle is a credit loop.
    pub(super) fn quick(
        mut self,
        tables: &Tables<M>,
        progress: &mut dyn Progress,
    ) -> Result<Report<M>> {
        for index in 0..self.report.wiring.destinations.len() {
            let destination = self.start(index, progress)?;
            self.admit(destination, tables.column(destination.lid.into()))?;
        }
        match self.report.turns.find_loop(&self.report.wiring)?.is_empty() {
            true => Ok(self.report),
            false => Err(Error::Unsafe),
        }
    }

    /// Like [`Audit::quick`], but relies on `old` for each LID whose routes are the same.
    ///
    /// The old turns are kept, even if no route takes them now, so it can fail to prove safe
    /// tables safe. It then gives `None`, as it does if the switches or hosts differ.
    pub(super) fn amend(
        mut self,
        old: &Verified<M>,
        tables: &Tables<M>,
        progress: &mut dyn Progress,
    ) -> Result<Option<Report<M>>> {
        let (was, now) = (&old.report.wiring, &self.report.wiring);
        if (was.stride, &*was.hosts, &*was.parts) != (now.stride, &*now.hosts, &*now.parts)
            || *was.destinations != *now.destinations
            || old.report.direct != self.report.direct
        {
            return Ok(None);
        }
        let mut recabled = Array::<M, _>::new();
        for slot in 0..now.next.len() {
            if was.next[slot] == now.next[slot] {
                self.report.turns.inherit(&old.report.turns, slot);
            } else {
                recabled.push((slot / now.stride, slot % now.stride))?;
            }
        }
        self.report.counts = Counts {
            loads: Array::copy_of(&old.report.counts.loads)?,
            lengths: Array::copy_of(&old.report.counts.lengths)?,
        };
        for index in 0..was.destinations.len() {
            let destination = self.start(index, progress)?;
            let [before, after] = [&old.tables, tables].map(|t| t.column(destination.lid.into()));
            let moved = |&(switch, port): &(usize, usize)| port == after[switch].into();
            if before != after || recabled.iter().any(moved) {
                self.count(Some(was), destination, before)?;
                self.admit(destination, after)?;
            }
        }
        let safe = self.report.turns.find_loop(&self.report.wiring)?.is_empty();
        Ok(safe.then_some(self.report))
    }

    /// Checks that only the right entry of `column` leads out, and adds its turns and routes.
    fn admit(&mut self, destination: Destination, column: &[u8]) -> Result {
        let Report { turns, wiring, .. } = &mut self.report;
        let home = usize::from(destination.switch);
        if column[home] != destination.port {
            return Err(Error::Unsafe);
        }
        for (switch, &port) in column.iter().enumerate() {
            let slot = wiring.slot(switch, port);
            match column.get(usize::from(wiring.next[slot])) {
                Some(&onward) => turns.add(wiring, slot, onward),
                None if switch == home || !wiring.joined(switch, destination) => {}
                None => return Err(Error::Unsafe),
            }
        }
        self.count(None, destination, column)
    }

    /// Adds the host-to-host routes of `column`, or removes those that it had under `former`.
    fn count(
        &mut self,
        former: Option<&Wiring<M>>,
        destination: Destination,
        column: &[u8],
    ) -> Result {
        if destination.port == 0 {
            return Ok(());
        }
        let (wiring, sign) = former.map_or((&self.report.wiring, Sign::Add), |w| (w, Sign::Remove));
        let part = |switch: u16| wiring.parts[usize::from(switch)];
        let before = |end| self.sources.partition_point(|&(s, _)| part(s) < end);
        let part = part(destination.switch);
        let sources = &self.sources[before(part)..before(part + 1)];
        let counts = &mut self.report.counts;
        self.flow
            .count(counts, wiring, (destination, column), sources, sign)
    }

    fn start(&self, index: usize, progress: &mut dyn Progress) -> Result<Destination> {
        let destinations = &self.report.wiring.destinations;
        progress.step(Stage::Verifying, index, destinations.len())?;
        Ok(destinations[index])
    }
}
