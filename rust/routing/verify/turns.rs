// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The channel dependency graph: which link's buffers wait for which.

use super::wiring::Wiring;
use crate::{memory::Array, Memory, PortId, Result};

/// For each slot, the ports by which its packets leave the next switch, one bit each.
pub(super) struct Turns<M: Memory> {
    bits: Array<M, u64>,
    words: usize,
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

    /// The same for one switch and many `columns`. Returns whether each leads to another switch.
    #[inline]
    pub(super) fn add_all(&mut self, wiring: &Wiring<M>, switch: usize, columns: &[&[u8]]) -> bool {
        let (stride, words) = (wiring.stride, self.words);
        let behind = &wiring.next[switch * stride..][..stride];
        let bits = &mut self.bits[switch * stride * words..][..stride * words];
        let mut inside = true;
        for column in columns {
            let port = usize::from(column[switch]).min(stride - 1);
            match column.get(usize::from(behind[port])) {
                Some(&onward) => {
                    let onward = usize::from(onward).min(stride - 1);
                    let (word, bit) = (&mut bits[port * words + onward / 64], 1 << (onward % 64));
                    // Nearly every turn is known already, and a store would hold up the next load.
                    if *word & bit == 0 {
                        *word |= bit;
                    }
                }
                None => inside = false,
            }
        }
        inside
    }

    /// Adds the turns that `other` has from `slot`.
    pub(super) fn inherit(&mut self, other: &Self, slot: usize) {
        for word in slot * self.words..(slot + 1) * self.words {
            self.bits[word] |= other.bits[word];
        }
    }

    /// The ports that packets from `slot` turn into.
    pub(super) fn ports(&self, slot: usize) -> impl Iterator<Item = u8> + '_ {
        let words = self.bits[slot * self.words..][..self.words].iter();
        words.enumerate().flat_map(|(index, &word)| {
            let rests =
                core::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
            let rests = rests.take_while(|&rest| rest != 0);
            rests.map(move |rest| (index * 64) as u8 + rest.trailing_zeros() as u8)
        })
    }

    /// The sending port of each link of one cycle, in order. Empty if there is no cycle.
    pub(super) fn find_loop(&self, wiring: &Wiring<M>) -> Result<Array<M, PortId>> {
        let (stride, words) = (wiring.stride, self.words);
        // For each switch, one bit for each port that is known to lead into no cycle.
        let mut cleared = Array::<M, u64>::filled(wiring.switches.len() * words, 0)?;
        let mut visited = Array::<M, _>::filled(wiring.next.len(), false)?;
        let mut path = Array::<M, usize>::new();
        for start in 0..visited.len() {
            if !visited[start] {
                path.push(start)?;
            }
            while let Some(&slot) = path.last() {
                visited[slot] = true;
                let onward = wiring.behind(slot).and_then(|next| {
                    let open = |word: usize| {
                        self.bits[slot * words + word] & !cleared[next * words + word]
                    };
                    let word = (0..words).find(|&word| open(word) != 0)?;
                    Some(next * stride + word * 64 + open(word).trailing_zeros() as usize)
                });
                match onward {
                    Some(onward) if visited[onward] => {
                        let cycle = path.iter().skip_while(|&&slot| slot != onward);
                        return Array::collect(cycle.map(|&slot| wiring.port_of(slot)));
                    }
                    Some(onward) => path.push(onward)?,
                    None => {
                        let (switch, port) = wiring.locate(slot);
                        cleared[switch * words + port / 64] |= 1 << (port % 64);
                        path.pop();
                    }
                }
            }
        }
        Ok(Array::new())
    }
}
