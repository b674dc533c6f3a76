// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verifier's view of a fabric: what lies behind each port of each switch.

use crate::{memory::Array, Error, Fabric, Memory, NodeId, PortId, Result};

/// What [`Wiring::next`] holds for a port that leads to no switch.
pub(super) const OUTSIDE: u16 = u16::MAX;

/// Where a LID leaves the switches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Destination {
    pub(super) lid: u16,
    pub(super) switch: u16,
    /// 0 if the LID is the switch's own.
    pub(super) port: u8,
}

/// Each switch has `stride` *slots*: one for each port, and a last one for all other numbers.
pub(super) struct Wiring<M: Memory> {
    pub(super) switches: Array<M, NodeId>,
    pub(super) stride: usize,
    /// The switch behind each slot.
    pub(super) next: Array<M, u16>,
    /// The number of host ports on each switch.
    pub(super) hosts: Array<M, u32>,
    /// In order of LID.
    pub(super) destinations: Array<M, Destination>,
    /// The part of the fabric that each switch is in.
    pub(super) parts: Array<M, u16>,
    pub(super) part_count: usize,
}

impl<M: Memory> Wiring<M> {
    pub(super) fn new(fabric: &Fabric<M>) -> Result<Self> {
        let switches = Array::<M, _>::collect(fabric.switches().map(|(id, _)| id))?;
        let ports = fabric.switches().map(|(_, node)| node.port_count());
        let stride = usize::from(ports.max().unwrap_or(0)) + 2;
        let mut numbers = Array::<M, _>::filled(fabric.node_count(), OUTSIDE)?;
        for (number, node) in (0..).zip(switches.iter()) {
            numbers[node.index()] = number;
        }
        let mut wiring = Self {
            next: Array::filled(switches.len() * stride, OUTSIDE)?,
            hosts: Array::filled(switches.len(), 0)?,
            destinations: Array::new(),
            parts: Array::filled(switches.len(), OUTSIDE)?,
            part_count: 0,
            switches,
            stride,
        };
        for (switch, &node) in wiring.switches.iter().enumerate() {
            for (id, port) in fabric.ports(node) {
                let Some(peer) = port.peer else { continue };
                let next = numbers[peer.node.index()];
                wiring.next[switch * stride + usize::from(id.number)] = next;
                wiring.hosts[switch] += u32::from(next == OUTSIDE);
            }
        }
        for lid in (1..=fabric.top_lid().map_or(0, |top| top.get())).filter_map(crate::Lid::new) {
            if let Some(last) = fabric.owner(lid).and_then(|port| fabric.attachment(port)) {
                wiring.destinations.push(Destination {
                    lid: lid.get(),
                    switch: numbers[last.node.index()],
                    port: last.number,
                })?;
            }
        }
        wiring.find_parts()?;
        Ok(wiring)
    }

    fn find_parts(&mut self) -> Result {
        let mut pending = Array::<M, u16>::new();
        for start in 0..self.switches.len() {
            if self.parts[start] != OUTSIDE {
                continue;
            }
            self.parts[start] = self.part_count as u16;
            pending.push(start as u16)?;
            while let Some(switch) = pending.pop() {
                for &next in &self.next[usize::from(switch) * self.stride..][..self.stride] {
                    if let Some(part @ &mut OUTSIDE) = self.parts.get_mut(usize::from(next)) {
                        *part = self.part_count as u16;
                        pending.push(next)?;
                    }
                }
            }
            self.part_count += 1;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn slot(&self, switch: usize, port: u8) -> usize {
        switch * self.stride + usize::from(port).min(self.stride - 1)
    }

    pub(super) fn slot_of(&self, port: PortId) -> Option<usize> {
        let switch = self.switches.binary_search(&port.node).ok()?;
        Some(self.slot(switch, port.number))
    }

    /// The switch and the port of `slot`.
    pub(super) fn locate(&self, slot: usize) -> (usize, usize) {
        let switch = slot.checked_div(self.stride).unwrap_or(0);
        (switch, slot - switch * self.stride)
    }

    pub(super) fn port_of(&self, slot: usize) -> PortId {
        let (switch, port) = self.locate(slot);
        self.switches[switch].port(port as u8)
    }

    /// The switch behind `slot`.
    #[inline]
    pub(super) fn behind(&self, slot: usize) -> Option<usize> {
        Some(self.next[slot])
            .filter(|&next| next != OUTSIDE)
            .map(usize::from)
    }

    /// The switches whose entries in `column` lead to `switch`, some perhaps more than once.
    pub(super) fn senders<'a>(
        &'a self,
        switch: usize,
        column: &'a [u8],
    ) -> impl Iterator<Item = usize> + 'a {
        let neighbours = self.next[switch * self.stride..][..self.stride].iter();
        neighbours
            .map(|&from| usize::from(from))
            .filter(move |&from| {
                column
                    .get(from)
                    .is_some_and(|&port| usize::from(self.next[self.slot(from, port)]) == switch)
            })
    }

    /// Fails unless the entry of `switch` delivers the LID if it is the last, and otherwise leads
    /// to another switch or is in another part.
    pub(super) fn check(&self, switch: usize, to: Destination, column: &[u8]) -> Result {
        let sound = match switch == to.switch.into() {
            true => column[switch] == to.port,
            false => {
                self.behind(self.slot(switch, column[switch])).is_some() || !self.joined(switch, to)
            }
        };
        sound.then_some(()).ok_or(Error::Unsafe)
    }

    /// Whether `switch` is in the same part as `destination`.
    pub(super) fn joined(&self, switch: usize, destination: Destination) -> bool {
        self.parts[switch] == self.parts[usize::from(destination.switch)]
    }
}
