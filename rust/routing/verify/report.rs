// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the verifier found.

use super::{flow::Counts, turns::Turns, wiring::Wiring};
use crate::{memory::Array, Lid, Memory, NodeId, PortId};

/// Why a packet does not arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The switch has no entry for the LID.
    NoEntry,
    /// The entry names this port, which does not exist or has no link.
    DeadPort(u8),
    /// The packet is handed to this port, which does not have the LID.
    Misdelivered(PortId),
    /// The packet comes back to the switch.
    ForwardingLoop,
}

impl core::fmt::Display for Cause {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        match self {
            Self::NoEntry => f.write_str("no entry"),
            Self::DeadPort(port) => write!(f, "port {port} has no link"),
            Self::Misdelivered(_) => f.write_str("delivered to the wrong port"),
            Self::ForwardingLoop => f.write_str("forwarding loop"),
        }
    }
}

/// A route that does not arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    /// The port that sends.
    pub source: PortId,
    /// The LID that it sends to.
    pub lid: Lid,
    /// The node at which the packet goes astray.
    pub at: NodeId,
    /// What happens there.
    pub cause: Cause,
}

/// The verifier's findings. A *route* runs from one end port to one LID of another.
pub struct Report<M: Memory> {
    pub(super) wiring: Wiring<M>,
    pub(super) turns: Turns<M>,
    pub(super) counts: Counts<M>,
    pub(super) unreachable: u64,
    pub(super) faults: Array<M, Fault>,
    pub(super) credit_loop: Array<M, PortId>,
    /// Links that join two hosts, and the routes over them.
    pub(super) direct: (usize, i64),
}

impl<M: Memory> Report<M> {
    /// The most faults that a report lists.
    pub const MAX_FAULTS: usize = 4096;

    /// Whether every route arrives and there is no credit loop.
    pub fn is_safe(&self) -> bool {
        self.unreachable == 0 && self.credit_loop.is_empty()
    }

    /// The number of routes that do not arrive.
    pub fn unreachable(&self) -> u64 {
        self.unreachable
    }

    /// The first of those routes, in order of LID.
    pub fn faults(&self) -> &[Fault] {
        &self.faults
    }

    /// The sending port of each link of one credit loop, in order. Empty if there is none.
    pub fn credit_loop(&self) -> &[PortId] {
        &self.credit_loop
    }

    /// The host-to-host routes that arrive, and leave `port` for another switch on the way.
    pub fn load(&self, port: PortId) -> u32 {
        let slot = self.wiring.slot_of(port);
        slot.map_or(0, |slot| self.counts.loads[slot])
    }

    /// The same for a port of the switch at `place` in a column.
    pub(crate) fn load_at(&self, place: usize, port: u8) -> u32 {
        self.counts.loads[self.wiring.slot(place, port)]
    }

    /// The ports by which packets from that port leave the next switch.
    pub(crate) fn turns_after(&self, place: usize, port: u8) -> impl Iterator<Item = u8> + '_ {
        self.turns.ports(self.wiring.slot(place, port))
    }

    /// The load of each direction of each link between switches, by its sending port.
    pub fn loads(&self) -> impl Iterator<Item = (PortId, u32)> + '_ {
        (0..self.wiring.next.len())
            .filter(|&slot| self.wiring.behind(slot).is_some())
            .map(|slot| (self.wiring.port_of(slot), self.counts.loads[slot]))
    }

    /// The highest of those loads.
    pub fn busiest(&self) -> u32 {
        self.counts.loads.iter().copied().max().unwrap_or(0)
    }

    /// The host-to-host routes that arrive, indexed by their number of links. Two hosts on one
    /// switch are 2 links apart.
    pub fn path_lengths(&self) -> &[u64] {
        let lengths = &self.counts.lengths;
        &lengths[..lengths.iter().rposition(|&n| n > 0).map_or(0, |i| i + 1)]
    }

    /// The number of parts that no link joins. Two hosts back to back are a part.
    pub fn part_count(&self) -> usize {
        self.wiring.part_count + self.direct.0
    }

    /// The part that `switch` is in. Parts with switches are numbered first, from 0.
    pub fn part(&self, switch: NodeId) -> Option<usize> {
        let switch = self.wiring.switches.binary_search(&switch).ok()?;
        Some(self.wiring.parts[switch].into())
    }
}
