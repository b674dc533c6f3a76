// SPDX-License-Identifier: GPL-2.0 OR MIT

//! OpenSM's `opensm-subnet.lst`: a line for each direction of each cable. It gives no LMCs.
//!
//! ```text
//! { CA Ports:01 SystemGUID:… NodeGUID:… PortGUID:… VenID:… DevID:… Rev:… {node1} LID:0002 PN:01 } { SW … } PHY=4x LOG=ACT SPD=10
//! ```

use super::{
    link::{Linker, Side},
    Node, NodeKind, Rate, Topology,
};
use crate::{scan::Scan, Result};

fn kind(scan: &mut Scan<'_>) -> Result<NodeKind> {
    scan.expect("{")?;
    let kind = NodeKind::abbreviated(scan)?;
    scan.eat("-SM");
    Ok(kind)
}

fn field<T: TryFrom<u64>>(scan: &mut Scan<'_>, label: &str) -> Result<T> {
    scan.expect(label)?;
    scan.hex(label)
}

fn side<'a>(scan: &mut Scan<'a>) -> Result<(Node, Side<'a>)> {
    let kind = kind(scan)?;
    let ports: u8 = field(scan, "Ports:")?;
    let system_guid = field(scan, "SystemGUID:")?;
    scan.expect("NodeGUID:")?;
    let name = { *scan }.word();
    let mut node = Node {
        system_guid,
        ..Node::new(kind, scan.hex("a node GUID")?, ports)
    };
    let guid = field(scan, "PortGUID:")?;
    node.vendor_id = field(scan, "VenID:")?;
    // OpenSM prints the far end's 16-bit device ID as if it had 32.
    node.device_id = field::<u32>(scan, "DevID:")? as u16;
    field::<u32>(scan, "Rev:")?;
    scan.expect("{")?;
    let (description, rest) = scan
        .rest()
        .split_once("} LID:")
        .ok_or_else(|| scan.expected("a description and a LID"))?;
    node.describe_as(description);
    *scan = scan.part(rest);
    let (lid, port) = (scan.hex("a LID")?, field(scan, "PN:")?);
    if ports > Node::MAX_PORTS || !(1..=ports).contains(&port) {
        return Err(scan.error(format!("{node} cannot have port {port} of {ports}")));
    }
    scan.expect("}")?;
    Ok((
        node,
        Side {
            name,
            port,
            guid,
            lid,
        },
    ))
}

/// Whether a file in this format can start with this line.
pub(super) fn starts(mut scan: Scan<'_>) -> bool {
    kind(&mut scan).is_ok()
}

pub(super) fn parse<'a>(lines: impl Iterator<Item = Scan<'a>>) -> Result<Topology> {
    let mut linker = Linker::default();
    for mut scan in lines.filter(|scan| !scan.rest().starts_with('#')) {
        let ((node, near), (_, far)) = (side(&mut scan)?, side(&mut scan)?);
        scan.expect("PHY=")?;
        let width = scan.word();
        scan.expect("LOG=")?;
        scan.word();
        scan.expect("SPD=")?;
        let rate = Rate::parse(width, scan.word());
        linker.merge(node, near, Some(far), rate, scan.line)?;
    }
    linker.finish()
}
