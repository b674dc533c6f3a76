// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Follows one packet.

use super::{Cause, Fault};
use crate::{memory::Array, Fabric, Lid, Memory, PortId, Result, Tables};

/// The way that one packet goes.
pub struct Trace<M: Memory> {
    exits: Array<M, PortId>,
    fault: Option<Fault>,
}

impl<M: Memory> Trace<M> {
    /// The sending port of each link that it crosses.
    pub fn exits(&self) -> &[PortId] {
        &self.exits
    }

    /// Why it does not arrive.
    pub fn fault(&self) -> Option<Fault> {
        self.fault
    }
}

/// Follows a packet to `lid` from `source`: a host's port, or port 0 of a switch.
pub fn trace<M: Memory>(
    fabric: &Fabric<M>,
    tables: &Tables<M>,
    source: PortId,
    lid: Lid,
) -> Result<Trace<M>> {
    let owner = fabric.owner(lid);
    let mut exits = Array::<M, PortId>::new();
    let mut at = source.node;
    let cause = loop {
        if owner == Some(source) {
            break None;
        }
        if exits.iter().any(|exit| exit.node == at) {
            break Some(Cause::ForwardingLoop);
        }
        let exit = match tables.get(at, lid) {
            Some(number) => at.port(number),
            None if fabric.is_switch(at) => break Some(Cause::NoEntry),
            None => source,
        };
        let entry = match fabric.peer(exit) {
            _ if exit.number == 0 => exit,
            Some(peer) => exits.push(exit).map(|()| peer)?,
            None => break Some(Cause::DeadPort(exit.number)),
        };
        if entry.number == 0 || !fabric.is_switch(entry.node) {
            break (owner != Some(entry)).then_some(Cause::Misdelivered(entry));
        }
        at = entry.node;
    };
    let fault = cause.map(|cause| Fault {
        source,
        lid,
        at,
        cause,
    });
    Ok(Trace { exits, fault })
}
