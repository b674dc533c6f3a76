// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A slow and plain judge of tables, which shares nothing with the verifier.

use std::collections::{BTreeMap, BTreeSet};

use routing::{Heap, Lid, NodeId, PortId, Tables};

use crate::fabrics::Fabric;

/// Pairs of sending ports, of which the first waits for the second.
pub type Turns = BTreeSet<(PortId, PortId)>;

pub fn lids(fabric: &Fabric) -> impl Iterator<Item = (Lid, PortId)> + '_ {
    let ports = fabric.end_ports();
    ports.flat_map(|(id, port)| port.lids.unwrap().iter().map(move |lid| (lid, id)))
}

/// The switch to which `switch` sends `lid`, and by which port.
fn hop(
    fabric: &Fabric,
    tables: &Tables<Heap>,
    switch: NodeId,
    lid: Lid,
) -> Option<(PortId, NodeId)> {
    let exit = switch.port(tables.get(switch, lid)?);
    let next = fabric.peer(exit)?.node;
    fabric.is_switch(next).then_some((exit, next))
}

/// The ports by which `lid` goes from `switch` to other switches, if it arrives.
pub fn path(
    fabric: &Fabric,
    tables: &Tables<Heap>,
    mut switch: NodeId,
    lid: Lid,
) -> Option<Vec<PortId>> {
    let mut exits = Vec::new();
    while let Some((exit, next)) = hop(fabric, tables, switch, lid) {
        if exits.contains(&exit) {
            return None;
        }
        exits.push(exit);
        switch = next;
    }
    let last = fabric.attachment(fabric.owner(lid)?)?;
    (switch.port(tables.get(switch, lid)?) == last).then_some(exits)
}

/// Every turn that any entry takes part in, whether or not anybody has its LID.
pub fn turns(fabric: &Fabric, tables: &Tables<Heap>) -> Turns {
    let mut turns = Turns::new();
    for lid in (1..tables.block_count() as u16 * 64).filter_map(Lid::new) {
        for (switch, _) in fabric.switches() {
            if let Some((exit, next)) = hop(fabric, tables, switch, lid) {
                turns.extend(hop(fabric, tables, next, lid).map(|(onward, _)| (exit, onward)));
            }
        }
    }
    turns
}

/// Strips the turns into ports that wait for nothing, until only loops are left.
pub fn has_loop(mut turns: Turns) -> bool {
    loop {
        let waiting: BTreeSet<_> = turns.iter().map(|turn| turn.0).collect();
        let before = turns.len();
        turns.retain(|turn| waiting.contains(&turn.1));
        if turns.len() == before {
            return before > 0;
        }
    }
}

/// The lowest switch that some path joins to each switch.
pub fn parts(fabric: &Fabric) -> BTreeMap<NodeId, NodeId> {
    let mut parts = BTreeMap::new();
    for (first, _) in fabric.switches() {
        let mut pending = vec![first];
        while let Some(node) = pending.pop() {
            if fabric.is_switch(node) && !parts.contains_key(&node) {
                parts.insert(node, first);
                pending.extend(
                    fabric
                        .ports(node)
                        .filter_map(|(_, port)| Some(port.peer?.node)),
                );
            }
        }
    }
    parts
}

/// The routes between hosts on each port, or `None` if a switch misses a LID in its part.
pub fn loads(fabric: &Fabric, tables: &Tables<Heap>) -> Option<BTreeMap<PortId, u32>> {
    let (parts, mut loads) = (parts(fabric), BTreeMap::new());
    for (switch, _) in fabric.switches() {
        let peers = fabric.ports(switch).filter_map(|(_, port)| port.peer);
        let hosts = peers.filter(|peer| !fabric.is_switch(peer.node)).count() as u32;
        for (lid, owner) in lids(fabric) {
            if fabric
                .attachment(owner)
                .is_some_and(|last| parts[&last.node] == parts[&switch])
            {
                for exit in path(fabric, tables, switch, lid)? {
                    *loads.entry(exit).or_default() += hosts * u32::from(owner.number != 0);
                }
            }
        }
    }
    Some(loads)
}

/// Checks the tables, and what the verifier says of their loads.
pub fn approve(fabric: &Fabric, routing: &crate::fabrics::Routing) {
    assert!(!has_loop(turns(fabric, routing.tables())), "credit loop");
    let loads = loads(fabric, routing.tables()).expect("a route is lost");
    for (port, load) in routing.report().loads() {
        assert_eq!(load, loads.get(&port).copied().unwrap_or(0), "{port:?}");
    }
}
