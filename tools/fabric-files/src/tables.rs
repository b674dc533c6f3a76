// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Unicast forwarding tables, as OpenSM (`opensm-lfts.dump`), `ibroute` and `dump_fts` print them.
//!
//! ```text
//! Unicast lids [0x0-0x91] of switch Lid 142 guid 0x0008f10500108c9e (leaf):
//! 0x0001 001 : (Channel Adapter portguid 0x0002c9030002da23: 'node20 HCA-1')
//! 1 valid lids dumped
//! ```

use std::io::BufRead;

use crate::{
    scan::{self, Scan},
    Error, LidOwners, Lids, Result,
};

/// The linear forwarding table of one switch.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Table {
    /// The switch's node GUID.
    pub guid: u64,
    /// The line of its heading.
    pub line: usize,
    /// The highest LID that the heading admits.
    pub top: u16,
    /// The output port for each LID, up to the last that is listed, or [`Table::NO_PORT`].
    pub ports: Vec<u8>,
}

impl Table {
    /// The entry for a LID that the switch drops.
    pub const NO_PORT: u8 = 255;

    /// Reads every table in `input`, a line at a time, and notes in `owners` whose LIDs it says they are.
    ///
    /// Text between the tables is skipped.
    pub fn read_all(mut input: impl BufRead, owners: &mut LidOwners) -> Result<Vec<Self>> {
        let mut parser = Parser::default();
        let mut bytes = Vec::new();
        let (mut line, mut hint) = (0, None);
        while input.read_until(b'\n', &mut bytes)? > 0 {
            line += 1;
            let text = String::from_utf8_lossy(&bytes);
            let scan = Scan::new(&text, line);
            let result = parser.line(scan, owners);
            if result.is_err() || !scan.rest().starts_with("0x") {
                hint = hint.or_else(|| scan::invisible([scan].into_iter()));
            }
            result.map_err(|error| error.with_hint(hint.take()))?;
            bytes.clear();
        }
        parser.finish(line).map_err(|error| error.with_hint(hint))
    }

    fn start(mut scan: Scan<'_>, owners: &mut LidOwners) -> Result<Self> {
        scan.expect("[")?;
        scan.number::<u16>("the first LID")?;
        scan.expect("-")?;
        let top = scan.number("the last LID")?;
        let mut lid = 0;
        loop {
            match scan.word() {
                "guid" => break,
                "Lid" => lid = scan.number("the switch's LID")?,
                "" => return Err(scan.expected("the switch's GUID")),
                _ => {}
            }
        }
        let guid = scan.hex("the switch's GUID")?;
        owners.note(lid, guid, scan.line)?;
        Ok(Self {
            guid,
            line: scan.line,
            top,
            ports: Vec::new(),
        })
    }

    fn entry(&mut self, mut scan: Scan<'_>, owners: &mut LidOwners) -> Result<()> {
        let lid: u16 = scan.hex("a LID")?;
        let port = scan.number("a port number")?;
        if lid > Lids::MAX {
            return Err(scan.error(format!("{lid:#06x} is not a unicast LID")));
        }
        if lid > self.top {
            let (guid, top) = (self.guid, self.top);
            return Err(scan.error(format!(
                "the table of switch {guid:#018x} is too small for LID {lid}: it ends at {top}"
            )));
        }
        let index = usize::from(lid);
        if index >= self.ports.len() {
            self.ports.resize(index + 1, Self::NO_PORT);
        }
        if std::mem::replace(&mut self.ports[index], port) != Self::NO_PORT {
            return Err(scan.error(format!("a second entry for LID {lid:#06x}")));
        }
        // What follows a quote is a node description, which may say anything.
        let remark = scan.rest().split('\'').next().unwrap_or_default();
        match remark.split_once("portguid") {
            Some((_, guid)) => owners.note(lid, scan.part(guid).hex("a port GUID")?, scan.line),
            None => Ok(()),
        }
    }
}

#[derive(Default)]
struct Parser {
    tables: Vec<Table>,
    /// Whether the last table still lacks its closing count.
    open: bool,
    counts_seen: bool,
}

impl Parser {
    fn line(&mut self, mut scan: Scan<'_>, owners: &mut LidOwners) -> Result<()> {
        let text = scan.rest();
        let open = self.tables.last_mut().filter(|_| self.open);
        if text.starts_with("0x") || text.starts_with("0X") {
            let stray = || scan.error("an entry with no `Unicast lids` heading above it");
            return open.ok_or_else(stray)?.entry(scan, owners);
        }
        if scan.eat("Unicast lids") {
            self.tables.push(Table::start(scan, owners)?);
            self.open = true;
        } else if scan.eat("Multicast mlids") {
            return Err(scan.error("this is a multicast table: only unicast tables can be read"));
        } else if text.starts_with(|c: char| c.is_ascii_digit()) && text.ends_with("dumped") {
            (self.open, self.counts_seen) = (false, true);
        } else if self.open
            && !(matches!(scan.letters(), "Lid" | "Port")
                || text.is_empty()
                || text.starts_with('#'))
        {
            let whole = scan.part(text);
            if !whole.is_tool_chatter() {
                return Err(whole.expected("a table entry"));
            }
        }
        Ok(())
    }

    fn finish(self, line: usize) -> Result<Vec<Table>> {
        let Some(last) = self.tables.last() else {
            return Err(Error::whole(
                "no table found: expected opensm-lfts.dump, or the output of ibroute or dump_fts",
            ));
        };
        // Files written for `opensm -R file` may leave out every closing count.
        if self.open && (self.counts_seen || self.tables.len() == 1) {
            let guid = last.guid;
            let message = format!("the table of switch {guid:#018x} has no `lids dumped` line: is the file truncated?");
            return Err(Error::at(line, message));
        }
        Ok(self.tables)
    }
}
