// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Writes topologies for ibsim, and routed fabrics in the formats of OpenSM's dumps.

use std::{
    fmt,
    io::{Result, Write},
};

use crate::{End, Lids, NodeKind, Rate, Speed, Topology};

/// How one switch forwards one LID.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Route {
    /// The output port.
    pub port: u8,
    /// The links on the shortest path through that port.
    pub hops: u8,
    /// The links on the shortest path.
    pub least_hops: u8,
}

/// A name or a description, with each character that would end its field replaced by a space.
struct Field<'a>(&'a str);

impl fmt::Display for Field<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            &self
                .0
                .replace(|c: char| c.is_control() || "\"{}".contains(c), " "),
        )
    }
}

/// Writes `topology` as `ibnetdiscover` would, which is also what ibsim reads.
pub fn topology(out: &mut impl Write, topology: &Topology) -> Result<()> {
    let lids = |end| topology.port(topology.addressed(end)).lids;
    let lid_and_lmc = |end| {
        lids(end).map_or(String::new(), |lids| {
            format!(" lid {} lmc {}", lids.base(), lids.lmc())
        })
    };
    for (index, node) in topology.nodes.iter().enumerate() {
        let keyword = match node.kind {
            NodeKind::Adapter => "Ca",
            NodeKind::Switch => "Switch",
            NodeKind::Router => "Rt",
        };
        writeln!(out, "{}guid={:#018x}", keyword.to_lowercase(), node.guid)?;
        write!(
            out,
            "{keyword}\t{} \"{}\"",
            node.port_count(),
            Field(&node.name)
        )?;
        let own = lid_and_lmc(End {
            node: index,
            port: 0,
        });
        if node.description != node.name || !own.is_empty() {
            write!(out, "\t# \"{}\"{own}", Field(&node.description))?;
        }
        for (port, far) in node.cables() {
            let near = End { node: index, port };
            write!(out, "\n[{port}]")?;
            if !node.is_switch() {
                write!(out, "({:x})", topology.port(near).guid)?;
            }
            write!(
                out,
                "\t\"{}\"[{}]",
                Field(&topology.nodes[far.node].name),
                far.port
            )?;
            if !node.is_switch() && lids(near).is_some() {
                write!(out, "\t#{}", lid_and_lmc(near))?;
            }
        }
        out.write_all(b"\n\n")?;
    }
    Ok(())
}

/// Each assigned LID with its port, in order.
fn assigned(topology: &Topology) -> Vec<(u16, End)> {
    let ranges = topology
        .end_ports()
        .filter_map(|end| Some((topology.port(end).lids?.range(), end)));
    let mut lids: Vec<_> = ranges
        .flat_map(|(range, end)| range.map(move |lid| (lid, end)))
        .collect();
    lids.sort_unstable();
    lids
}

/// Leaves out those with no cable, which OpenSM would not find.
fn switches(topology: &Topology) -> impl Iterator<Item = (usize, &crate::Node)> {
    topology
        .nodes
        .iter()
        .enumerate()
        .filter(|(_, node)| node.is_switch() && node.is_cabled())
}

/// The last `N` decimal digits of `value`. Tables have too many entries to format each with `write!`.
fn digits<const N: usize>(value: u8) -> [u8; N] {
    std::array::from_fn(|index| b'0' + value / 10u8.pow((N - 1 - index) as u32) % 10)
}

/// Writes `opensm-lfts.dump`. `port` tells where the switch with a node index sends a LID.
pub fn lfts(
    out: &mut impl Write,
    topology: &Topology,
    mut port: impl FnMut(usize, u16) -> Option<u8>,
) -> Result<()> {
    let entry = |(lid, end): (u16, End)| {
        let node = &topology.nodes[end.node];
        let kind = match node.kind {
            NodeKind::Adapter => "Channel Adapter",
            NodeKind::Switch => "Switch",
            NodeKind::Router => "Router",
        };
        let remark = format!(
            " # {kind} portguid {:#018x}: '{}'\n",
            topology.port(end).guid,
            Field(&node.description)
        );
        (lid, format!("{lid:#06x} "), remark)
    };
    let entries: Vec<_> = assigned(topology).into_iter().map(entry).collect();
    let top = entries.last().map_or(0, |entry| entry.0);
    for (index, node) in switches(topology) {
        let own = node.ports[0].lids.map_or(0, |lids| lids.base());
        let (guid, description) = (node.guid, Field(&node.description));
        writeln!(
            out,
            "Unicast lids [0-{top}] of switch Lid {own} guid {guid:#018x} ('{description}'):"
        )?;
        for (lid, label, remark) in &entries {
            if let Some(port) = port(index, *lid) {
                [label.as_bytes(), &digits::<3>(port), remark.as_bytes()]
                    .iter()
                    .try_for_each(|part| out.write_all(part))?;
            }
        }
        writeln!(out, "{top} lids dumped")?;
    }
    Ok(())
}

/// Writes `opensm.fdbs`. `route` tells how the switch with a node index forwards a LID.
pub fn fdbs(
    out: &mut impl Write,
    topology: &Topology,
    mut route: impl FnMut(usize, u16) -> Option<Route>,
) -> Result<()> {
    let top = assigned(topology).last().map_or(0, |&(lid, _)| lid);
    let labels: Vec<_> = (1..=top)
        .map(|lid| (lid, format!("0x{lid:04X} : ")))
        .collect();
    for (index, node) in switches(topology) {
        writeln!(
            out,
            "dump_ucast_routes: Switch {:#018x}\nLID    : Port : Hops : Optimal",
            node.guid
        )?;
        for (lid, label) in &labels {
            out.write_all(label.as_bytes())?;
            let Some(Route {
                port,
                hops,
                least_hops,
            }) = route(index, *lid)
            else {
                out.write_all(b"UNREACHABLE\n")?;
                continue;
            };
            out.write_all(&digits::<3>(port))?;
            out.write_all(b"  : ")?;
            out.write_all(&digits::<3>(hops)[usize::from(hops < 100)..])?;
            if hops == least_hops {
                out.write_all(b"   : yes\n")?;
            } else {
                writeln!(out, "   : No {least_hops} hop path possible")?;
            }
        }
    }
    Ok(())
}

/// Writes `guid2lid`, from which OpenSM takes the LIDs that it assigns.
pub fn guid2lid(out: &mut impl Write, topology: &Topology) -> Result<()> {
    let ports = topology.end_ports().map(|end| topology.port(end));
    lid_map(out, ports.filter_map(|port| Some((port.guid, port.lids?))))
}

/// Writes `guid2lid` from port GUIDs and their LIDs.
pub fn lid_map(out: &mut impl Write, mut ports: impl Iterator<Item = (u64, Lids)>) -> Result<()> {
    ports.try_for_each(|(guid, lids)| {
        let (first, last) = lids.range().into_inner();
        writeln!(out, "{guid:#018x} {first:#06x} {last:#06x}\n")
    })
}

/// Writes `opensm-subnet.lst`. A link of unknown rate is listed as 4x SDR, as ibsim would run it.
pub fn subnet(out: &mut impl Write, topology: &Topology) -> Result<()> {
    for (near, far) in topology.links().flat_map(|(a, b)| [(a, b), (b, a)]) {
        for end in [near, far] {
            let node = &topology.nodes[end.node];
            write!(
                out,
                "{{ {} Ports:{:02X} SystemGUID:{:016x} NodeGUID:{:016x} PortGUID:{:016x} \
                 VenID:{:06X} DevID:{:04X} Rev:00000000 {{{}}} LID:{:04X} PN:{:02X} }} ",
                match node.kind {
                    NodeKind::Adapter => "CA",
                    NodeKind::Switch => "SW",
                    NodeKind::Router => "Rt",
                },
                node.port_count(),
                node.system_guid,
                node.guid,
                topology.port(end).guid,
                node.vendor_id,
                node.device_id,
                Field(&node.description),
                topology
                    .port(topology.addressed(end))
                    .lids
                    .map_or(0, |lids| lids.base()),
                end.port,
            )?;
        }
        let rate = topology.port(near).rate.unwrap_or(Rate {
            lanes: 4,
            speed: Speed::Sdr,
        });
        writeln!(
            out,
            "PHY={}x LOG=ACT SPD={}",
            rate.lanes,
            rate.speed.opensm_name()
        )?;
    }
    Ok(())
}
