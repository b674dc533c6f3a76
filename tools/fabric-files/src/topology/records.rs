// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The format of ibsim and of plain `ibnetdiscover`: a record for each node, with a line for each cable.
//!
//! ```text
//! caguid=0x24be05ffff98aba0
//! Ca  2 "H-24be05ffff98aba0"  # "stage1 mlx4_0"
//! [1](24be05ffff98aba1)  "S-f452140300115da0"[32]  # lid 57 lmc 0 "ib1" lid 64 4xQDR
//! ```

use super::{
    link::{Claim, Linker},
    End, Lids, Node, NodeKind, Rate, Topology,
};
use crate::{scan::Scan, Error, Result};

/// What a line's first word introduces.
enum Keyword {
    Node(NodeKind),
    Guid(NodeKind),
    SystemGuid,
    Vendor,
    Device,
    /// A setting of ibsim's that does not change the cabling.
    Setting,
    /// A heading of `ibnetdiscover -g`.
    Heading,
    /// A directive of ibsim's that changes the fabric from outside the records.
    Script,
}

fn keyword(scan: &mut Scan<'_>) -> Option<Keyword> {
    Some(match scan.letters() {
        "Switch" => Keyword::Node(NodeKind::Switch),
        "Ca" | "Hca" => Keyword::Node(NodeKind::Adapter),
        "Rt" => Keyword::Node(NodeKind::Router),
        "switchguid" | "switchguids" => Keyword::Guid(NodeKind::Switch),
        "caguid" | "hcaguids" => Keyword::Guid(NodeKind::Adapter),
        "rtguid" => Keyword::Guid(NodeKind::Router),
        "sysimgguid" => Keyword::SystemGuid,
        "vendid" => Keyword::Vendor,
        "devid" => Keyword::Device,
        "width" | "speed" | "extspeed" | "pdebug" => Keyword::Setting,
        "Chassis" | "Hostname" => Keyword::Heading,
        "Non" if scan.eat("-Chassis") => Keyword::Heading,
        "include" | "module" | "do" => Keyword::Script,
        _ => return None,
    })
}

/// Whether a file in this format can start with this line.
pub(super) fn starts(mut scan: Scan<'_>) -> bool {
    match keyword(&mut scan) {
        Some(Keyword::Node(_)) => scan.rest().starts_with(|c: char| c.is_ascii_digit()),
        Some(Keyword::Script) => true,
        Some(_) => scan.rest().starts_with(['=', '+']),
        None => scan.eat("[") && scan.number::<u8>("").is_ok() && scan.eat("]"),
    }
}

/// ibsim's way of numbering the nodes of one kind.
#[derive(Clone, Copy)]
struct Numbering {
    base: u64,
    next: u64,
}

/// What the lines above a node's header say about it.
#[derive(Default)]
struct Preamble {
    line: Option<usize>,
    guid_given: bool,
    system_guid: Option<u64>,
    vendor_id: u32,
}

struct Parser<'a> {
    linker: Linker<'a>,
    /// By [`NodeKind`].
    numbering: [Numbering; 3],
    device_id: u16,
    preamble: Preamble,
    /// The node to which port lines belong.
    current: Option<usize>,
}

pub(super) fn parse<'a>(mut lines: impl Iterator<Item = Scan<'a>>) -> Result<Topology> {
    let mut parser = Parser {
        linker: Linker::default(),
        numbering: [0x10_0000, 0x20_0000, 0x30_0000].map(|base| Numbering { base, next: base }),
        device_id: 0,
        preamble: Preamble::default(),
        current: None,
    };
    lines.try_for_each(|scan| parser.line(scan))?;
    if let Some(line) = parser.preamble.line {
        return Err(Error::at(
            line,
            "the file ends before the node that starts here: is it truncated?",
        ));
    }
    if parser.linker.topology.nodes.is_empty() {
        return Err(Error::whole("no node found"));
    }
    parser.linker.finish()
}

impl<'a> Parser<'a> {
    fn line(&mut self, whole: Scan<'a>) -> Result<()> {
        let mut scan = whole;
        if scan.rest().starts_with('[') {
            return self.port(scan);
        }
        match keyword(&mut scan) {
            Some(Keyword::Node(kind)) => return self.node(kind, scan),
            Some(Keyword::Guid(kind)) => self.guid(kind, &mut scan)?,
            Some(Keyword::SystemGuid) => self.preamble.system_guid = Some(value(&mut scan, "a GUID")?),
            Some(Keyword::Vendor) => self.preamble.vendor_id = value(&mut scan, "a vendor ID")?,
            Some(Keyword::Device) => self.device_id = value(&mut scan, "a device ID")?,
            Some(Keyword::Setting | Keyword::Heading) => return Ok(()),
            Some(Keyword::Script) => {
                return Err(scan.error(
                    "ibsim's include, module and do are not supported: run ibnetdiscover on the simulated fabric",
                ))
            }
            None if whole.rest().starts_with('#') || whole.is_tool_chatter() => return Ok(()),
            None => return Err(whole.expected("a node, a port or a comment")),
        }
        self.preamble.line.get_or_insert(scan.line);
        self.current = None;
        Comment::parse(scan).map(drop)
    }

    fn guid(&mut self, kind: NodeKind, scan: &mut Scan<'a>) -> Result<()> {
        let numbering = &mut self.numbering[kind as usize];
        if scan.eat("+") {
            numbering.next = numbering.base.wrapping_add(scan.number("an offset")?);
        } else {
            numbering.base = value(scan, "a GUID")?;
            numbering.next = numbering.base;
        }
        self.preamble.guid_given = true;
        port_guid(scan).map(drop)
    }

    fn node(&mut self, kind: NodeKind, mut scan: Scan<'a>) -> Result<()> {
        let ports = scan.number("a number of ports")?;
        if !(1..=Node::MAX_PORTS).contains(&ports) {
            return Err(scan.error(format!(
                "a node has 1 to {} ports, not {ports}",
                Node::MAX_PORTS
            )));
        }
        let name = scan.quoted("the node's name in quotes")?;
        let comment = Comment::parse(scan)?;
        let preamble = std::mem::take(&mut self.preamble);

        let numbering = &mut self.numbering[kind as usize];
        let named = (!preamble.guid_given)
            .then(|| guid_in_name(kind, name))
            .flatten();
        let mut node = Node::named(kind, named.unwrap_or(numbering.next), ports, name);
        let reserved = if node.is_switch() {
            1
        } else {
            u64::from(ports) + 1
        };
        numbering.next = numbering.next.wrapping_add(reserved);

        node.system_guid = preamble.system_guid.unwrap_or(node.guid);
        node.vendor_id = preamble.vendor_id;
        node.device_id = self.device_id;
        let (description, details) = comment.about_node();
        node.describe_as(description);
        if node.is_switch() {
            node.ports[0].lids = Details::parse(scan.part(details))?.lids(scan.line)?;
        }
        self.current = Some(self.linker.add(name, node, scan.line)?);
        Ok(())
    }

    fn port(&mut self, mut scan: Scan<'a>) -> Result<()> {
        let index = self
            .current
            .ok_or_else(|| scan.error("a port with no Switch, Ca or Rt line above it"))?;
        let node = &mut self.linker.topology.nodes[index];
        let number = port_number(&mut scan)?;
        if !(1..=node.port_count()).contains(&number) {
            return Err(scan.error(format!(
                "{node} has ports 1 to {}, and no port {number}",
                node.port_count()
            )));
        }
        let guid = port_guid(&mut scan)?;
        let far_name = scan.quoted("the far node's name in quotes")?;
        let far_port = if scan.rest().starts_with('[') {
            port_number(&mut scan)?
        } else {
            1
        };
        let mut claim = Claim {
            line: scan.line,
            near: End {
                node: index,
                port: number,
            },
            far_name,
            far_port,
            far_guid: port_guid(&mut scan)?,
            far_lid: None,
        };
        while matches!(scan.rest().as_bytes(), [b'w' | b's' | b'e', b'=', ..]) {
            scan.word();
        }

        let is_switch = node.is_switch();
        let port = &mut node.ports[usize::from(number)];
        port.guid = guid.unwrap_or(port.guid);
        if !scan.rest().is_empty() {
            let comment = Comment::parse(scan)?;
            let far = Details::parse(scan.part(comment.after))?;
            (claim.far_lid, port.rate) = (far.lid, far.rate);
            if !is_switch {
                port.lids = Details::parse(scan.part(comment.before))?.lids(scan.line)?;
            }
        }
        self.linker.claims.push(claim);
        Ok(())
    }
}

fn value<T: TryFrom<u64>>(scan: &mut Scan<'_>, what: &str) -> Result<T> {
    scan.expect("=")?;
    scan.number(what)
}

fn guid_in_name(kind: NodeKind, name: &str) -> Option<u64> {
    let digits = name.strip_prefix(kind.letter())?.strip_prefix('-')?;
    u64::from_str_radix(digits, 16)
        .ok()
        .filter(|_| digits.len() == 16)
}

/// Takes `[3]`, and the `[ext 7]` by which `ibnetdiscover -g` adds the number on the chassis.
#[inline(always)]
fn port_number(scan: &mut Scan<'_>) -> Result<u8> {
    scan.expect("[")?;
    let number = scan.number("a port number")?;
    scan.expect("]")?;
    if scan.eat("[ext") {
        scan.number::<u32>("an external port number")?;
        scan.expect("]")?;
    }
    Ok(number)
}

/// Takes a GUID in brackets, if there is one.
#[inline(always)]
fn port_guid(scan: &mut Scan<'_>) -> Result<Option<u64>> {
    if !scan.eat("(") {
        return Ok(None);
    }
    let guid = scan.hex("a port GUID")?;
    scan.expect(")")?;
    Ok(Some(guid))
}

/// `# before "description" after`. A description can itself hold quotes.
struct Comment<'a> {
    before: &'a str,
    description: Option<&'a str>,
    after: &'a str,
}

impl<'a> Comment<'a> {
    fn parse(mut scan: Scan<'a>) -> Result<Self> {
        if !scan.eat("#") && !scan.rest().is_empty() {
            return Err(scan.expected("a comment or the end of the line"));
        }
        let Some((before, rest)) = scan.rest().split_once('"') else {
            return Ok(Self {
                before: scan.rest(),
                description: None,
                after: "",
            });
        };
        let unclosed = || scan.error("a description has no closing quote: is the file truncated?");
        let (description, after) = rest.rsplit_once('"').ok_or_else(unclosed)?;
        Ok(Self {
            before,
            description: Some(description),
            after,
        })
    }

    /// The description and the details after it. ibsim allows a description without quotes.
    fn about_node(&self) -> (&'a str, &'a str) {
        if let Some(description) = self.description {
            return (description, self.after);
        } else if self.before.is_empty() {
            return ("", "");
        }
        let starts_word = |&at: &usize| at == 0 || self.before[..at].ends_with([' ', '\t']);
        let marks = ["enhanced port ", "base port ", "lid "].iter();
        let start = marks
            .filter_map(|mark| {
                self.before
                    .match_indices(mark)
                    .map(|(at, _)| at)
                    .find(starts_word)
            })
            .min();
        let (description, details) = self.before.split_at(start.unwrap_or(self.before.len()));
        (description.trim_end(), details)
    }
}

/// The facts in a comment, such as `lid 57 lmc 0` or `lid 64 4xQDR`.
#[derive(Default)]
struct Details {
    lid: Option<u16>,
    lmc: u8,
    rate: Option<Rate>,
}

impl Details {
    fn parse(mut scan: Scan<'_>) -> Result<Self> {
        let mut details = Self::default();
        loop {
            match scan.word() {
                "" => return Ok(details),
                "lid" => details.lid = details.lid.or(Some(scan.number("a LID")?)),
                "lmc" => details.lmc = scan.number("an LMC")?,
                word => {
                    let rate = word
                        .find('x')
                        .and_then(|x| Rate::parse(&word[..=x], &word[x + 1..]));
                    details.rate = details.rate.or(rate);
                }
            }
        }
    }

    fn lids(&self, line: usize) -> Result<Option<Lids>> {
        Lids::read(self.lid.unwrap_or(0), self.lmc, line)
    }
}
