// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which port has which LID, according to forwarding tables or to OpenSM's `guid2lid`.

use std::collections::HashMap;

use crate::{scan, Error, Lids, Result, Topology};

/// The port GUID behind each LID.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LidOwners {
    /// By LID; 0 where unknown.
    guids: Vec<u64>,
}

impl LidOwners {
    /// Adds the lines of a `guid2lid` file: a port GUID, its first LID and its last.
    pub fn parse_guid2lid(&mut self, text: &str) -> Result<()> {
        let mut entries = 0;
        for mut scan in scan::lines(text).filter(|scan| !scan.rest().starts_with('#')) {
            let guid = scan.hex("a port GUID")?;
            let (first, last): (u16, u16) =
                (scan.number("the first LID")?, scan.number("the last LID")?);
            if !scan.rest().is_empty() {
                return Err(scan.expected("the end of the line"));
            }
            span(first, last).map_err(|error| scan.error(error.message))?;
            (first..=last).try_for_each(|lid| self.note(lid, guid, scan.line))?;
            entries += 1;
        }
        if entries == 0 {
            return Err(Error::whole("no LID found: expected OpenSM's guid2lid"));
        }
        Ok(())
    }

    pub(crate) fn note(&mut self, lid: u16, guid: u64, line: usize) -> Result<()> {
        let index = usize::from(lid);
        if lid == 0 || guid == 0 {
            return Ok(());
        } else if index >= self.guids.len() {
            self.guids.resize(index + 1, 0);
        }
        match std::mem::replace(&mut self.guids[index], guid) {
            other if other == 0 || other == guid => Ok(()),
            other => Err(Error::at(
                line,
                format!("LID {lid} belongs to {guid:#018x} here, but to {other:#018x} before"),
            )),
        }
    }

    /// The first and last LID of each port GUID.
    pub fn spans(&self) -> HashMap<u64, (u16, u16)> {
        let mut spans = HashMap::new();
        for (lid, &guid) in (0..=u16::MAX)
            .zip(&self.guids)
            .filter(|(_, &guid)| guid != 0)
        {
            spans.entry(guid).or_insert((lid, lid)).1 = lid;
        }
        spans
    }

    /// Gives the ports of `topology` their LIDs. A base LID that it already has must agree.
    ///
    /// GUIDs that it lacks are passed over, since OpenSM remembers hosts that have gone.
    pub fn apply(&self, topology: &mut Topology) -> Result<()> {
        let spans = self.spans();
        for end in topology.end_ports().collect::<Vec<_>>() {
            let port = *topology.port(end);
            let Some(&(first, last)) = spans.get(&port.guid) else {
                continue;
            };
            let fault = |fault| Error::whole(format!("{}: {fault}", topology.describe(end)));
            match port.lids {
                Some(own) if own.range().contains(&first) && own.range().contains(&last) => {}
                // `ibnetdiscover -p` gives base LIDs without their LMC.
                Some(own) if own.base() != first || own.lmc() != 0 => {
                    return Err(fault(format!(
                        "its LID is {} in the topology, but {first} here",
                        own.base()
                    )));
                }
                _ => {
                    topology.port_mut(end).lids =
                        Some(span(first, last).map_err(|error| fault(error.message))?)
                }
            }
        }
        topology.check_lids(|_| None)
    }
}

fn span(first: u16, last: u16) -> Result<Lids> {
    match last.checked_sub(first).map(|rest| u32::from(rest) + 1) {
        Some(count) if count.is_power_of_two() => Lids::new(first, count.ilog2() as u8),
        _ => Err(Error::whole(format!(
            "no LMC gives a port the LIDs {first} to {last}"
        ))),
    }
}
