// SPDX-License-Identifier: GPL-2.0 OR MIT

//! OpenSM's `partitions.conf`.
//!
//! ```text
//! Default=0x7fff, ipoib : ALL=limited, SELF=full ;
//! storage=0x10, defmember=full : 0x0002c90300a00001, 0x0002c90300a00011=limited ;
//! ```

use std::ops::RangeInclusive;

use crate::{
    scan::{self, Scan},
    Error, Result,
};

/// One partition, from all the definitions that have its key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Partition {
    /// The name in its first definition.
    pub name: String,
    /// Its P_Key, without the membership bit.
    pub key: u16,
    /// Whether it has an IPoIB broadcast group.
    pub ipoib: bool,
    /// That group's MTU, as the specification encodes it.
    pub mtu: u8,
    /// That group's rate, as the specification encodes it.
    pub rate: u8,
    /// That group's service level.
    pub service_level: u8,
    /// Its members. Where two entries cover a port, the later one holds.
    pub members: Vec<(Ports, Membership)>,
}

/// Some end ports.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ports {
    /// The port with this GUID.
    Guid(u64),
    /// Every one.
    All,
    /// Those of channel adapters.
    Hosts,
    /// Those of switches.
    Switches,
    /// The subnet manager's own.
    Manager,
}

/// How a port belongs to a partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Membership {
    /// It can talk only to full members.
    Limited,
    /// It can talk to every member.
    Full,
    /// It has both keys.
    Both,
}

const DEFAULT_KEY: u16 = 0x7fff;
/// Flags that are accepted only with the value that holds anyway.
const FIXED_FLAGS: [(&str, u64); 4] = [
    ("scope", 2),
    ("Q_Key", 0xb1b),
    ("TClass", 0),
    ("FlowLabel", 0),
];

impl Partition {
    fn new(name: &str, key: u16) -> Self {
        Self {
            name: name.to_owned(),
            key,
            ipoib: false,
            mtu: 4,
            rate: 3,
            service_level: 0,
            members: Vec::new(),
        }
    }

    /// Reads a whole file. As with OpenSM, the result begins with the default partition, in which
    /// the manager is a full member and every other port at least a limited one.
    pub fn parse_all(text: &str) -> Result<Vec<Self>> {
        let mut default = Self::new("Default", DEFAULT_KEY);
        default.members.push((Ports::All, Membership::Limited));
        let mut parser = Parser {
            partitions: vec![default],
            chosen_keys: Vec::new(),
            open: None,
            any: false,
        };
        scan::lines(text)
            .try_for_each(|line| parser.line(line))
            .and_then(|()| parser.finish())
            .map_err(|error| error.with_hint(scan::invisible(scan::lines(text))))
    }
}

/// `NAME` or `NAME=VALUE`.
struct Item<'a> {
    name: Scan<'a>,
    value: Option<Scan<'a>>,
}

/// A definition whose `;` is still to come.
struct Definition {
    line: usize,
    partition: usize,
    in_members: bool,
    membership: Membership,
}

struct Parser {
    partitions: Vec<Partition>,
    /// The keys of the partitions for which the file gives none.
    chosen_keys: Vec<u16>,
    open: Option<Definition>,
    any: bool,
}

fn number<T>(mut scan: Scan<'_>, what: &str, range: RangeInclusive<T>) -> Result<T>
where
    T: TryFrom<u64> + PartialOrd + std::fmt::Display,
{
    let value = scan.number(what)?;
    if !scan.rest().is_empty() {
        return Err(scan.expected("`,`, `:` or `;`"));
    } else if !range.contains(&value) {
        let (least, most) = range.into_inner();
        return Err(scan.error(format!("{what} must be from {least} to {most}")));
    }
    Ok(value)
}

/// OpenSM's own examples abbreviate these words.
fn membership(scan: Scan<'_>) -> Result<Membership> {
    let words = [
        ("limited", Membership::Limited),
        ("full", Membership::Full),
        ("both", Membership::Both),
    ];
    let given = scan.rest();
    let found = words
        .into_iter()
        .find(|(word, _)| !given.is_empty() && word.starts_with(given));
    let (_, membership) = found.ok_or_else(|| scan.expected("full, limited or both"))?;
    Ok(membership)
}

fn unsupported(scan: Scan<'_>) -> Error {
    scan.error(format!("{:?} is not supported", scan.rest()))
}

impl Parser {
    fn line(&mut self, line: Scan<'_>) -> Result<()> {
        let text = line.rest().split('#').next().unwrap_or_default();
        for piece in text.split_inclusive([',', ':', ';']) {
            let body = piece.trim_end_matches([',', ':', ';']);
            let (name, value) = body.split_once('=').unzip();
            let item = Item {
                name: line.part(name.unwrap_or(body)),
                value: value.map(|value| line.part(value)),
            };
            if !body.trim_ascii().is_empty() || (self.open.is_none() && piece.ends_with([',', ':']))
            {
                self.item(item)?;
            }
            match (&mut self.open, &piece[body.len()..]) {
                (Some(open), ":") if !open.in_members => open.in_members = true,
                (Some(open), ";") if open.in_members => self.open = None,
                (Some(_), ":") => return Err(line.error("a second `:`: is a `;` missing?")),
                (Some(_), ";") => return Err(line.error("expected `:` and the members before `;`")),
                _ => {}
            }
        }
        Ok(())
    }

    fn item(&mut self, item: Item<'_>) -> Result<()> {
        let Some(open) = &mut self.open else {
            self.any = true;
            self.open = Some(Definition {
                line: item.name.line,
                partition: self.find_or_add(item)?,
                in_members: false,
                membership: Membership::Limited,
            });
            return Ok(());
        };
        let partition = &mut self.partitions[open.partition];
        if open.in_members {
            open.member(partition, item)
        } else {
            open.flag(partition, item)
        }
    }

    fn find_or_add(&mut self, Item { name, value }: Item<'_>) -> Result<usize> {
        let is_key = name.rest().starts_with(|c: char| c.is_ascii_digit());
        let known = |test: &dyn Fn(&Partition) -> bool| self.partitions.iter().position(test);
        let key = match value.or(is_key.then_some(name)) {
            Some(value) => match number(value, "a P_Key", 0..=u16::MAX)? & DEFAULT_KEY {
                0 => return Err(value.error("the low 15 bits of a P_Key must not all be 0")),
                key if self.chosen_keys.contains(&key) => {
                    return Err(value.error(format!(
                        "P_Key {key:#x} went to an earlier partition that has none: give that one a key"
                    )))
                }
                key => key,
            },
            None => {
                if let Some(index) = known(&|old| !old.name.is_empty() && old.name == name.rest()) {
                    return Ok(index);
                }
                let free = (1..DEFAULT_KEY).find(|&key| known(&|old| old.key == key).is_none());
                self.chosen_keys.extend(free);
                free.ok_or_else(|| name.error("no P_Key is left"))?
            }
        };
        Ok(known(&|old| old.key == key).unwrap_or_else(|| {
            self.partitions.push(Partition::new(name.rest(), key));
            self.partitions.len() - 1
        }))
    }

    fn finish(mut self) -> Result<Vec<Partition>> {
        if let Some(open) = self.open {
            let message = "this definition has no `;` at its end: is the file truncated?";
            return Err(Error::at(open.line, message));
        } else if !self.any {
            return Err(Error::whole(
                "no partition found: expected OpenSM's partitions.conf",
            ));
        }
        let manager = (Ports::Manager, Membership::Full);
        self.partitions[0].members.push(manager);
        Ok(self.partitions)
    }
}

impl Definition {
    fn flag(&mut self, partition: &mut Partition, Item { name, value }: Item<'_>) -> Result<()> {
        let value = || value.ok_or_else(|| name.error(format!("{} needs a value", name.rest())));
        match name.rest() {
            "ipoib" => partition.ipoib = true,
            "defmember" => self.membership = membership(value()?)?,
            "mtu" => partition.mtu = number(value()?, "the MTU's code", 1..=5)?,
            "rate" => partition.rate = number(value()?, "the rate's code", 2..=24)?,
            "sl" => partition.service_level = number(value()?, "the service level", 0..=15)?,
            "indx0" => return Err(unsupported(name)),
            other => {
                let fixed = FIXED_FLAGS.into_iter().find(|&(flag, _)| flag == other);
                let (_, only) =
                    fixed.ok_or_else(|| name.expected("a flag, or `:` before the members"))?;
                if number(value()?, other, 0..=u64::MAX)? != only {
                    return Err(name.error(format!("only {other}={only:#x} is supported")));
                }
            }
        }
        Ok(())
    }

    fn member(&self, partition: &mut Partition, Item { name, value }: Item<'_>) -> Result<()> {
        let ports = match name.rest() {
            "NONE" => return Ok(()),
            "ALL" => Ports::All,
            "ALL_CAS" => Ports::Hosts,
            "ALL_SWITCHES" => Ports::Switches,
            "SELF" => Ports::Manager,
            "ALL_ROUTERS" | "mgid" => return Err(unsupported(name)),
            _ => Ports::Guid(number(name, "a port GUID", 1..=u64::MAX)?),
        };
        let membership = value.map_or(Ok(self.membership), membership)?;
        partition.members.push((ports, membership));
        Ok(())
    }
}
