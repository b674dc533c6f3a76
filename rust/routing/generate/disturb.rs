// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Takes the regularity out of a fabric.

use crate::{memory::Array, random::Random, Error, Fabric, Memory, NodeId, PortId, Result};

/// The same fabric with its nodes in a random order, and each switch cabled in a random order of
/// ports. GUIDs, descriptions and LIDs stay with their nodes.
pub fn shuffle<M: Memory>(fabric: &Fabric<M>, seed: u64) -> Result<Fabric<M>> {
    let mut random = Random::new(seed);
    let mut order = Array::<M, _>::collect(fabric.nodes())?;
    random.shuffle(&mut order);
    let mut shuffled = Fabric::new();
    // For each old node, its new name and where its new port numbers start in `numbers`.
    let mut moved = Array::<M, _>::filled(order.len(), (NodeId(0), 0))?;
    let mut numbers = Array::<M, u8>::new();
    for &(old, node) in order.iter() {
        let new = shuffled.add_node(node.guid(), node.kind(), node.port_count())?;
        shuffled.set_description(new, node.description().as_bytes())?;
        for (id, port) in fabric.ports(old) {
            let id = new.port(id.number);
            port.guid
                .map_or(Ok(()), |guid| shuffled.set_port_guid(id, guid))?;
            port.lids
                .map_or(Ok(()), |lids| shuffled.set_lids(id, lids))?;
        }
        let first = numbers.len();
        moved[old.index()] = (new, first);
        (0..=node.port_count()).try_for_each(|number| numbers.push(number))?;
        if node.is_switch() {
            random.shuffle(&mut numbers[first + 1..]);
        }
    }
    let rename = |port: PortId| {
        let (node, first) = moved[port.node.index()];
        node.port(numbers[first + usize::from(port.number)])
    };
    for (a, b) in fabric.links() {
        shuffled.link(rename(a), rename(b))?;
    }
    Ok(shuffled)
}

/// Removes `count` links between switches, chosen at random. The fabric may split.
pub fn fail_links<M: Memory>(fabric: &mut Fabric<M>, count: usize, seed: u64) -> Result {
    let inner = |&(a, b): &(PortId, PortId)| fabric.is_switch(a.node) && fabric.is_switch(b.node);
    let mut links = Array::<M, _>::collect(fabric.links().filter(inner))?;
    Random::new(seed).shuffle(&mut links);
    let too_many = Error::BadShape("the fabric has fewer links between switches than are to fail");
    for &(port, _) in links.get(..count).ok_or(too_many)? {
        fabric.unlink(port);
    }
    Ok(())
}
