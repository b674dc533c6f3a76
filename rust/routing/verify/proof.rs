// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Proves tables safe without following each route: whole, or by their difference from others.
//!
//! If only the right entry leads out of the switches, a packet either arrives or circles for ever;
//! and a circle is a credit loop. So it is enough to look at each entry and the one after it.

use super::{
    audit::Audit,
    flow::{Counts, Sign, BATCH},
    wiring::Destination,
    Report, Verified,
};
use crate::{
    memory::Array, sort_by_key, tables::differences, Memory, Progress, Result, Stage, Tables,
};

impl<M: Memory> Audit<'_, M> {
    /// Whether the tables are safe. It may also say no by [`Error::Unsafe`](crate::Error::Unsafe).
    pub(super) fn prove(
        &mut self,
        tables: &Tables<M>,
        progress: &mut dyn Progress,
    ) -> Result<bool> {
        let wiring = &self.report.wiring;
        let part = |switch: u16| wiring.parts[usize::from(switch)];
        let sources = (0u16..).zip(wiring.hosts.iter().copied());
        let mut sources = Array::<M, _>::collect(sources.filter(|&(_, hosts)| hosts > 0))?;
        sort_by_key(&mut sources, |&(switch, _)| (part(switch), switch));
        // The hosts of one switch go together, since their columns are much alike.
        let kind = |to: &Destination| (part(to.switch), (to.port != 0).then_some(to.switch));
        let mut destinations =
            Array::<M, _>::collect(wiring.destinations.iter().map(|to| (kind(to), *to)))?;
        sort_by_key(&mut destinations, |&(kind, to)| (kind, to.lid));

        let (mut varies, mut done) = (Array::<M, u8>::filled(wiring.switches.len(), 0)?, 0);
        let kinds = destinations.chunk_by(|a, b| a.0 == b.0);
        for batch in kinds.flat_map(|alike| alike.chunks(BATCH)) {
            progress.step(Stage::Verifying, done, destinations.len())?;
            done += batch.len();
            let mut columns = [&[][..]; BATCH];
            for (column, (_, to)) in columns.iter_mut().zip(batch) {
                *column = tables.column(to.lid.into());
            }
            let columns = &columns[..batch.len()];
            self.admit(batch.iter().map(|&(_, to)| to), columns, &mut varies)?;
            if let (own, Some(_)) = batch[0].0 {
                let Report { wiring, counts, .. } = &mut self.report;
                let before =
                    |end| sources.partition_point(|s| wiring.parts[usize::from(s.0)] < end);
                let sources = &sources[before(own)..before(own + 1)];
                self.flow
                    .count(counts, wiring, columns, sources, Sign::Add)?;
            }
        }
        self.has_no_loop()
    }

    /// Checks that only the right entries of `columns` lead out, and adds their turns.
    fn admit(
        &mut self,
        destinations: impl Iterator<Item = Destination> + Clone,
        columns: &[&[u8]],
        varies: &mut [u8],
    ) -> Result {
        let Report { turns, wiring, .. } = &mut self.report;
        let (first, pairs) = (columns[0], destinations.zip(columns));
        varies.fill(0);
        for (to, column) in pairs.clone() {
            wiring.check(to.switch.into(), to, column)?;
            for (varies, (a, b)) in varies.iter_mut().zip(first.iter().zip(*column)) {
                *varies |= a ^ b;
            }
        }
        for (switch, &port) in first.iter().enumerate() {
            let slot = wiring.slot(switch, port);
            match wiring.behind(slot) {
                Some(next) if varies[switch] | varies[next] == 0 => {
                    turns.add(wiring, slot, first[next])
                }
                _ if turns.add_all(wiring, switch, columns) => {}
                _ => {
                    (pairs.clone()).try_for_each(|(to, column)| wiring.check(switch, to, column))?
                }
            }
        }
        Ok(())
    }

    /// Like [`Audit::prove`], but relies on `old` for each route that is the same.
    ///
    /// The old turns are kept, even if no route takes them now, so it can fail to prove safe
    /// tables safe. It then says no, as it does if the switches or hosts differ.
    pub(super) fn amend(
        &mut self,
        old: &Verified<M>,
        tables: &Tables<M>,
        progress: &mut dyn Progress,
    ) -> Result<bool> {
        let Some(recabled) = self.inherit(old.report())? else {
            return Ok(false);
        };
        let (mut affected, mut sources) = (Array::<M, usize>::new(), Array::<M, _>::new());
        let mut listed = Array::<M, _>::filled(tables.switches().len(), usize::MAX)?;
        let destinations = &old.report().wiring.destinations;
        for (index, &to) in destinations.iter().enumerate() {
            if index % BATCH == 0 || !affected.is_empty() {
                progress.step(Stage::Verifying, index, destinations.len())?;
            }
            let Report {
                turns,
                wiring,
                counts,
                ..
            } = &mut self.report;
            let [before, after] = [old.tables(), tables].map(|t| t.column(to.lid.into()));
            let mut is_new =
                |&switch: &usize| core::mem::replace(&mut listed[switch], index) != index;
            let moved = recabled
                .iter()
                .filter(|&&(switch, port)| port == after[switch].into());
            let changed = differences([before, after]).chain(moved.map(|moved| moved.0));
            affected.clear();
            sources.clear();
            changed
                .filter(&mut is_new)
                .try_for_each(|switch| affected.push(switch))?;

            // New turns start at those switches or one before. Hosts' routes change from further.
            let (changed, mut done) = (affected.len(), 0);
            while let Some(&switch) = affected.get(done) {
                turns.add_all(wiring, switch, &[after]);
                wiring.check(switch, to, after)?;
                if to.port != 0 && wiring.hosts[switch] > 0 && wiring.joined(switch, to) {
                    sources.push((switch as u16, wiring.hosts[switch]))?;
                }
                if to.port != 0 || done < changed {
                    let mut senders = wiring.senders(switch, after).filter(&mut is_new);
                    senders.try_for_each(|sender| affected.push(sender))?;
                }
                done += 1;
            }
            if !sources.is_empty() {
                let was = &old.report().wiring;
                self.flow
                    .count(counts, was, &[before], &sources, Sign::Remove)?;
                self.flow
                    .count(counts, wiring, &[after], &sources, Sign::Add)?;
            }
        }
        self.has_no_loop()
    }

    /// Takes over the findings of `old`, if only links between switches have changed since.
    /// Returns the switches and ports that have.
    fn inherit(&mut self, old: &Report<M>) -> Result<Option<Array<M, (usize, usize)>>> {
        let (was, now) = (&old.wiring, &self.report.wiring);
        if (was.stride, &*was.hosts, &*was.parts) != (now.stride, &*now.hosts, &*now.parts)
            || *was.destinations != *now.destinations
            || old.direct != self.report.direct
        {
            return Ok(None);
        }
        let mut recabled = Array::new();
        for slot in 0..now.next.len() {
            if was.next[slot] == now.next[slot] {
                self.report.turns.inherit(&old.turns, slot);
            } else {
                recabled.push(now.locate(slot))?;
            }
        }
        self.report.counts = Counts {
            loads: Array::copy_of(&old.counts.loads)?,
            lengths: Array::copy_of(&old.counts.lengths)?,
        };
        Ok(Some(recabled))
    }

    fn has_no_loop(&self) -> Result<bool> {
        Ok(self.report.turns.find_loop(&self.report.wiring)?.is_empty())
    }
}
