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
    link::{Linker, Side},
    Node, NodeKind, Rate, Topology,
};
use crate::{scan::Scan, Result};

fn side<'a>(scan: &mut Scan<'a>) -> Result<(NodeKind, Side<'a>)> {
    let kind = NodeKind::abbreviated(scan)?;
    let lid = scan.number("a LID")?;
    let port = scan.number("a port number")?;
    if !(1..=Node::MAX_PORTS).contains(&port) {
        return Err(scan.error(format!("port {port} is outside 1 to {}", Node::MAX_PORTS)));
    }
    let name = { *scan }.word();
    Ok((
        kind,
        Side {
            name,
            port,
            lid,
            guid: scan.hex("a port GUID")?,
        },
    ))
}

/// Whether a file in this format can start with this line.
pub(super) fn starts(mut scan: Scan<'_>) -> bool {
    NodeKind::abbreviated(&mut scan).is_ok()
        && scan.rest().starts_with(|c: char| c.is_ascii_digit())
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
    let (kind, near) = side(&mut scan)?;
    let rate = Rate::parse(scan.word(), scan.word());
    let far = scan.eat("-").then(|| side(&mut scan)).transpose()?;
    let mut node = Node::new(kind, near.guid, near.port);
    node.describe_as(description(scan, far.is_some())?);
    linker.merge(node, near, far.map(|(_, far)| far), rate, scan.line)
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
