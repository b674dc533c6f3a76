// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The channel dependency graph: which link's buffers wait for which.

use super::wiring::Wiring;
use crate::{memory::Array, Memory, PortId, Result};

/// For each slot, the ports by which its packets leave the next switch, one bit each.
pub(super) struct Turns<M: Memory> {
    bits: Array<M, u64>,
    words: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Visit {
    Never,
    Open,
    Closed,
}

impl<M: Memory> Turns<M> {
    pub(super) fn new(wiring: &Wiring<M>) -> Result<Self> {
        let words = wiring.stride.div_ceil(64);
        Ok(Self {
            bits: Array::filled(wiring.next.len() * words, 0)?,
            words,
        })
    }

    /// Records that a packet sent from `slot` leaves the next switch by `port`.
    #[inline]
    pub(super) fn add(&mut self, wiring: &Wiring<M>, slot: usize, port: u8) {
        let port = usize::from(port).min(wiring.stride - 1);
        self.bits[slot * self.words + port / 64] |= 1 << (port % 64);
    }

    /// Adds the turns that `other` has from `slot`.
    pub(super) fn inherit(&mut self, other: &Self, slot: usize) {
        for word in slot * self.words..(slot + 1) * self.words {
            self.bits[word] |= other.bits[word];
        }
    }

    /// The lowest port, from `port` on, that packets from `slot` turn into.
    pub(super) fn next_port(&self, slot: usize, port: usize) -> Option<usize> {
        (port / 64..self.words).find_map(|word| {
            let skipped = port.saturating_sub(word * 64);
            let bits = self.bits[slot * self.words + word] >> skipped;
            (bits != 0).then(|| word * 64 + skipped + bits.trailing_zeros() as usize)
        })
    }

    /// The sending port of each link of one cycle, in order. Empty if there is no cycle.
    pub(super) fn find_loop(&self, wiring: &Wiring<M>) -> Result<Array<M, PortId>> {
        let mut visits = Array::<M, _>::filled(wiring.next.len(), Visit::Never)?;
        // The slots of the current path, each with the port to try next.
        let mut path = Array::<M, (usize, usize)>::new();
        for start in 0..visits.len() {
            if visits[start] == Visit::Never {
                path.push((start, 0))?;
            }
            while let Some((slot, port)) = path.pop() {
                visits[slot] = Visit::Open;
                let Some((switch, port)) = wiring.behind(slot).zip(self.next_port(slot, port))
                else {
                    visits[slot] = Visit::Closed;
                    continue;
                };
                path.push((slot, port + 1))?;
                let onward = switch * wiring.stride + port;
                match visits[onward] {
                    Visit::Never => path.push((onward, 0))?,
                    Visit::Closed => {}
                    Visit::Open => {
                        let cycle = path.iter().skip_while(|&&(slot, _)| slot != onward);
                        return Array::collect(cycle.map(|&(slot, _)| wiring.port_of(slot)));
                    }
                }
            }
        }
        Ok(Array::new())
    }
}
