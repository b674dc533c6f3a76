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
    let mut exits = Array::<M, PortId>::new();
    let mut pushed = Ok(());
    let fault = follow(fabric, tables, source, lid, |exit| {
        !exits.contains(&exit) && {
            pushed = exits.push(exit);
            pushed.is_ok()
        }
    });
    pushed.map(|()| Trace { exits, fault })
}

/// Like [`trace`], but keeps nothing. `cross` is given the sending port of each link, and must
/// end a forwarding loop by returning false.
pub fn follow<M: Memory>(
    fabric: &Fabric<M>,
    tables: &Tables<M>,
    source: PortId,
    lid: Lid,
    mut cross: impl FnMut(PortId) -> bool,
) -> Option<Fault> {
    let owner = fabric.owner(lid);
    if owner == Some(source) {
        return None;
    }
    let mut at = source.node;
    let cause = loop {
        let exit = match tables.get(at, lid) {
            Some(number) => at.port(number),
            None if fabric.is_switch(at) => break Cause::NoEntry,
            None => source,
        };
        let entry = match fabric.peer(exit) {
            _ if exit.number == 0 => exit,
            Some(peer) if cross(exit) => peer,
            Some(_) => break Cause::ForwardingLoop,
            None => break Cause::DeadPort(exit.number),
        };
        if owner == Some(entry) {
            return None;
        }
        if entry.number == 0 || !fabric.is_switch(entry.node) {
            break Cause::Misdelivered(entry);
        }
        at = entry.node;
    };
    Some(Fault {
        source,
        lid,
        at,
        cause,
    })
}
