// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A fabric as a file describes it.

mod link;
mod ports;
mod rate;
mod records;
mod subnet;

use std::{fmt, ops::RangeInclusive, path::Path};

pub use rate::{Rate, Speed};

use crate::{
    scan::{self, Scan},
    Error, Result,
};

/// Nodes and the cables between them.
///
/// In a parsed topology both ends of each link agree, no GUID is repeated and no LIDs overlap.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Topology {
    /// The nodes, in the order of the file.
    pub nodes: Vec<Node>,
}

/// What a node is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NodeKind {
    /// A channel adapter.
    Adapter,
    /// A switch.
    Switch,
    /// A router to another subnet.
    Router,
}

/// A switch, an adapter or a router.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Node {
    /// What it is.
    pub kind: NodeKind,
    /// Its node GUID. Where the file gives none, the one that ibsim would choose.
    pub guid: u64,
    /// The GUID of its chassis or host.
    pub system_guid: u64,
    /// Its maker, or 0.
    pub vendor_id: u32,
    /// Its model, or 0.
    pub device_id: u16,
    /// The name by which the file refers to it, such as `S-0002c9020040b0e0`.
    pub name: String,
    /// Its node description, or else its name.
    pub description: String,
    /// Its ports by number. Port 0 holds a switch's LIDs, and is unused in other nodes.
    pub ports: Vec<Port>,
}

/// One port of a node.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Port {
    /// Its port GUID. The ports of a switch share one.
    pub guid: u64,
    /// Its addresses, if the file gives any.
    pub lids: Option<Lids>,
    /// The other end of its cable.
    pub peer: Option<End>,
    /// The width and speed of its link, if the file gives them.
    pub rate: Option<Rate>,
}

/// Names a port in a [`Topology`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct End {
    /// An index into [`Topology::nodes`].
    pub node: usize,
    /// An index into [`Node::ports`].
    pub port: u8,
}

/// The 2^`lmc` consecutive unicast LIDs of a port.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lids {
    base: u16,
    lmc: u8,
}

impl Lids {
    /// The highest unicast LID.
    pub const MAX: u16 = 0xbfff;

    /// Checks that `base` is a unicast LID and suits `lmc`.
    pub fn new(base: u16, lmc: u8) -> Result<Self> {
        if !(1..=Self::MAX).contains(&base) {
            Err(Error::whole(format!(
                "LID {base} is outside the unicast range, 1 to {}",
                Self::MAX
            )))
        } else if lmc > 7 {
            Err(Error::whole(format!("LMC {lmc} is above 7")))
        } else if base % (1 << lmc) != 0 {
            Err(Error::whole(format!(
                "LID {base} is not a multiple of {}, as LMC {lmc} requires",
                1 << lmc
            )))
        } else {
            Ok(Self { base, lmc })
        }
    }

    /// As [`Lids::new`], for a line of a file, where LID 0 means that none is assigned.
    pub(crate) fn read(base: u16, lmc: u8, line: usize) -> Result<Option<Self>> {
        let lids = (base != 0).then(|| Self::new(base, lmc)).transpose();
        lids.map_err(|error| Error::at(line, error.message))
    }

    /// The first LID.
    pub fn base(self) -> u16 {
        self.base
    }

    /// The LID mask control.
    pub fn lmc(self) -> u8 {
        self.lmc
    }

    /// Every LID.
    pub fn range(self) -> RangeInclusive<u16> {
        self.base..=self.base + ((1 << self.lmc) - 1)
    }
}

impl Node {
    /// The most ports that a node can have.
    pub const MAX_PORTS: u8 = 254;

    /// A node with no cables, named and given port GUIDs as ibsim does.
    pub fn new(kind: NodeKind, guid: u64, ports: u8) -> Self {
        let letter = kind.letter();
        Self::named(kind, guid, ports, &format!("{letter}-{guid:016x}"))
    }

    fn named(kind: NodeKind, guid: u64, ports: u8, name: &str) -> Self {
        let mut node = Self {
            kind,
            guid,
            system_guid: guid,
            vendor_id: 0,
            device_id: 0,
            name: name.to_owned(),
            description: name.to_owned(),
            ports: Vec::new(),
        };
        node.grow(ports);
        node
    }

    fn describe_as(&mut self, description: &str) {
        if !description.is_empty() {
            description.clone_into(&mut self.description);
        }
    }

    /// Adds ports, so that port `last` exists.
    fn grow(&mut self, last: u8) {
        let (guid, step) = (self.guid, u64::from(!self.is_switch()));
        let numbers = self.ports.len() as u64..u64::from(last) + 1;
        self.ports.extend(numbers.map(|number| Port {
            guid: guid.wrapping_add(step * number),
            ..Port::default()
        }));
    }

    /// Whether it is a switch.
    pub fn is_switch(&self) -> bool {
        self.kind == NodeKind::Switch
    }

    /// Whether any port has a cable.
    pub fn is_cabled(&self) -> bool {
        self.cables().next().is_some()
    }

    /// The number of its last port.
    pub fn port_count(&self) -> u8 {
        self.ports.len().saturating_sub(1) as u8
    }

    /// The number and the far end of each port that has a cable.
    pub fn cables(&self) -> impl Iterator<Item = (u8, End)> + '_ {
        (0..=u8::MAX)
            .zip(&self.ports)
            .filter_map(|(number, port)| Some((number, port.peer?)))
    }
}

impl NodeKind {
    fn abbreviated(scan: &mut Scan<'_>) -> Result<Self> {
        let kinds = [
            ("SW", Self::Switch),
            ("CA", Self::Adapter),
            ("RT", Self::Router),
            ("Rt", Self::Router),
        ];
        let found = kinds.into_iter().find(|(word, _)| scan.eat(word));
        found
            .map(|(_, kind)| kind)
            .ok_or_else(|| scan.expected("SW, CA or RT"))
    }

    /// What ibnetdiscover puts before the GUID in a node's name.
    fn letter(self) -> char {
        match self {
            Self::Adapter => 'H',
            Self::Switch => 'S',
            Self::Router => 'R',
        }
    }
}

/// Shows the name and any description, quoted and with control characters escaped.
impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.name)?;
        if self.description != self.name {
            write!(f, " ({:?})", self.description)?;
        }
        Ok(())
    }
}

impl Topology {
    /// Reads a file in any format that [`Topology::parse`] knows.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        Self::parse(&String::from_utf8_lossy(&std::fs::read(path)?))
    }

    /// Parses an ibsim file, `opensm-subnet.lst`, or the output of `ibnetdiscover` with or without `-g` or `-p`.
    ///
    /// Text before the first node, such as a shell prompt, is skipped.
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_any(text).map_err(|error| error.with_hint(scan::invisible(scan::lines(text))))
    }

    fn parse_any(text: &str) -> Result<Self> {
        let mut lines = scan::lines(text).peekable();
        while let Some(&line) = lines.peek() {
            if records::starts(line) {
                return records::parse(lines);
            } else if ports::starts(line) {
                return ports::parse(lines);
            } else if subnet::starts(line) {
                return subnet::parse(lines);
            }
            lines.next();
        }
        Err(Error::whole(
            "no node found: expected ibnetdiscover output or an ibsim file, in UTF-8",
        ))
    }

    /// The port at `end`.
    pub fn port(&self, end: End) -> &Port {
        &self.nodes[end.node].ports[usize::from(end.port)]
    }

    /// The port at `end`, to change.
    pub fn port_mut(&mut self, end: End) -> &mut Port {
        &mut self.nodes[end.node].ports[usize::from(end.port)]
    }

    /// The port whose LIDs address `end`: itself, or port 0 of its switch.
    pub fn addressed(&self, end: End) -> End {
        End {
            port: if self.nodes[end.node].is_switch() {
                0
            } else {
                end.port
            },
            ..end
        }
    }

    /// The ports that need a LID: port 0 of each switch, and the cabled ports of other nodes.
    pub fn end_ports(&self) -> impl Iterator<Item = End> + '_ {
        self.nodes.iter().enumerate().flat_map(|(index, node)| {
            let cabled = node
                .cables()
                .map(|(port, _)| port)
                .take_while(|_| !node.is_switch());
            node.is_switch()
                .then_some(0)
                .into_iter()
                .chain(cabled)
                .map(move |port| End { node: index, port })
        })
    }

    /// Each cable once, the lesser end first.
    pub fn links(&self) -> impl Iterator<Item = (End, End)> + '_ {
        let ends = self.nodes.iter().enumerate().flat_map(|(index, node)| {
            node.cables()
                .map(move |(port, far)| (End { node: index, port }, far))
        });
        ends.filter(|(near, far)| near < far)
    }

    /// Names the port at `end` for a message.
    pub fn describe(&self, end: End) -> String {
        match (&self.nodes[end.node], end.port) {
            (node, 0) => node.to_string(),
            (node, port) => format!("{node} port {port}"),
        }
    }

    /// Checks that no two ports share a LID. `line` tells where a port is described.
    pub(crate) fn check_lids(&self, line: impl Fn(End) -> Option<usize>) -> Result<()> {
        let mut owned: Vec<_> = self
            .end_ports()
            .filter_map(|end| Some((self.port(end).lids?, end)))
            .collect();
        owned.sort_by_key(|(lids, _)| lids.base);
        for (&(lids, first), &(next, second)) in owned.iter().zip(owned.iter().skip(1)) {
            if lids.range().contains(&next.base) {
                let message = format!(
                    "duplicate LID {}: both {} and {} have it",
                    next.base,
                    self.describe(first),
                    self.describe(second)
                );
                return Err(Error {
                    line: line(first.max(second)),
                    message,
                });
            }
        }
        Ok(())
    }
}
