// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The output of `ibnetdiscover -p`: a line for each port.
//!
//! ```text
//! SW  2  7 0x000b8cffff004939 4x DDR - CA  120  1 0x003048ffffcb285d ( 'leaf' - 'devel08 HCA-1' )
//! SW  2  5 0x000b8cffff004939 4x SDR                                   'leaf'
//! ```
//!
//! It gives neither node GUIDs nor LMCs, so each port of an adapter becomes a node of its own, with one LID.

use super::{
    link::{Claim, Linker},
    End, Lids, Node, NodeKind, Rate, Topology,
};
use crate::{scan::Scan, Result};

/// One of the two ports on a line.
struct Side<'a> {
    kind: NodeKind,
    lid: u16,
    port: u8,
    guid: u64,
    /// The GUID as written, which serves as the node's name.
    key: &'a str,
}

fn kind(scan: &mut Scan<'_>) -> Result<NodeKind> {
    let kinds = [
        ("SW", NodeKind::Switch),
        ("CA", NodeKind::Adapter),
        ("RT", NodeKind::Router),
    ];
    let found = kinds.into_iter().find(|(word, _)| scan.eat(word));
    found
        .map(|(_, kind)| kind)
        .ok_or_else(|| scan.expected("SW, CA or RT"))
}

impl<'a> Side<'a> {
    fn parse(scan: &mut Scan<'a>) -> Result<Self> {
        let kind = kind(scan)?;
        let lid = scan.number("a LID")?;
        let port = scan.number("a port number")?;
        if !(1..=Node::MAX_PORTS).contains(&port) {
            return Err(scan.error(format!("port {port} is outside 1 to {}", Node::MAX_PORTS)));
        }
        let key = { *scan }.word();
        Ok(Self {
            kind,
            lid,
            port,
            key,
            guid: scan.hex("a port GUID")?,
        })
    }
}

/// Whether a file in this format can start with this line.
pub(super) fn starts(mut scan: Scan<'_>) -> bool {
    kind(&mut scan).is_ok() && scan.rest().starts_with(|c: char| c.is_ascii_digit())
}

pub(super) fn parse<'a>(lines: impl Iterator<Item = Scan<'a>>) -> Result<Topology> {
    let mut linker = Linker::default();
    for scan in lines
        .filter(|scan| !scan.rest().starts_with('#') && (starts(*scan) || !scan.is_tool_chatter()))
    {
        line(&mut linker, scan)?;
    }
    linker.finish()
}

fn line<'a>(linker: &mut Linker<'a>, mut scan: Scan<'a>) -> Result<()> {
    let near = Side::parse(&mut scan)?;
    let rate = Rate::parse(scan.word(), scan.word());
    let far = scan.eat("-").then(|| Side::parse(&mut scan)).transpose()?;
    let description = description(scan, far.is_some())?;
    let lids = Lids::read(near.lid, 0, scan.line)?;

    let known = linker
        .find(near.key)
        .filter(|&node| near.kind == NodeKind::Switch && linker.topology.nodes[node].is_switch());
    let node = match known {
        Some(node) => node,
        None => {
            let mut node = Node::new(near.kind, near.guid, near.port);
            if !description.is_empty() {
                description.clone_into(&mut node.description);
            }
            linker.add(near.key, node, scan.line)?
        }
    };
    let topology = &mut linker.topology;
    topology.nodes[node].grow(near.port);
    let end = End {
        node,
        port: near.port,
    };
    let addressed = topology.port_mut(topology.addressed(end));
    if known.is_some() && addressed.lids != lids {
        return Err(scan.error(format!(
            "{} has LID {} here, and another above",
            topology.nodes[node], near.lid
        )));
    }
    (addressed.guid, addressed.lids) = (near.guid, lids);

    if let Some(far) = far {
        topology.port_mut(end).rate = rate;
        linker.claims.push(Claim {
            line: scan.line,
            near: end,
            far_name: far.key,
            far_port: far.port,
            far_guid: Some(far.guid),
            far_lid: Some(far.lid),
        });
    }
    Ok(())
}

/// The near node's description, from `( 'near' - 'far' )` or, for a port with no cable, `'near'`.
fn description(scan: Scan<'_>, cabled: bool) -> Result<&str> {
    let mut text = Some(scan.rest());
    if cabled {
        text = text.and_then(|text| Some(text.strip_prefix('(')?.strip_suffix(')')?.trim_ascii()));
    }
    let text = text.and_then(|text| text.strip_prefix('\'')?.strip_suffix('\''));
    let text = text.ok_or_else(|| {
        scan.error("the node descriptions are cut short or missing: is the file truncated?")
    })?;
    Ok(text.split_once("' - '").map_or(text, |(near, _)| near))
}
