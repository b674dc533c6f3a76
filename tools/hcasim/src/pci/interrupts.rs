// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Delivery of interrupts through the event descriptors that QEMU supplies.

use std::fs::File;
use std::io::Write;

#[derive(Default)]
struct Line {
    event: Option<File>,
    count: u64,
}

impl Line {
    fn signal(&mut self) {
        self.count += 1;
        if let Some(event) = &mut self.event {
            // This fails only if QEMU is gone or already has a signal waiting.
            let _ = event.write(&1u64.to_ne_bytes());
        }
    }
}

/// INTx follows VFIO's rule for a level: it masks itself when it fires, and fires again if it is
/// still asserted when unmasked.
pub struct Interrupts {
    vectors: Vec<Line>,
    intx: Line,
    level: bool,
    masked: bool,
    /// Counts assertions of the pin, which QEMU may sample many times each.
    assertions: u64,
}

impl Interrupts {
    pub(super) fn new(vectors: u16) -> Self {
        Self {
            vectors: (0..vectors).map(|_| Line::default()).collect(),
            intx: Line::default(),
            level: false,
            masked: false,
            assertions: 0,
        }
    }

    pub(super) fn signal(&mut self, vector: u16) {
        if let Some(line) = self.vectors.get_mut(usize::from(vector)) {
            line.signal();
        }
    }

    pub(super) fn set_level(&mut self, level: bool) {
        self.assertions += u64::from(level && !self.level);
        self.level = level;
        self.mask_intx(self.masked);
    }

    pub fn mask_intx(&mut self, masked: bool) {
        self.masked = masked;
        if self.level && !masked {
            self.masked = true;
            self.intx.signal();
        }
    }

    pub fn connect_intx(&mut self, event: Option<File>) {
        self.intx.event = event;
        self.mask_intx(false);
    }

    pub fn connect_vector(&mut self, vector: usize, event: Option<File>) {
        if let Some(line) = self.vectors.get_mut(vector) {
            line.event = event;
        }
    }

    pub fn disconnect_vectors(&mut self) {
        self.vectors.iter_mut().for_each(|line| line.event = None);
    }

    pub fn intx_asserted(&self) -> bool {
        self.level
    }

    /// The messages sent on one MSI-X vector.
    pub fn messages(&self, vector: u16) -> u64 {
        self.vectors
            .get(usize::from(vector))
            .map_or(0, |line| line.count)
    }

    /// All MSI-X messages and assertions of INTx.
    pub fn total(&self) -> u64 {
        self.assertions + self.vectors.iter().map(|line| line.count).sum::<u64>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_level_fires_again_only_while_asserted() {
        let mut interrupts = Interrupts::new(0);
        interrupts.set_level(true);
        interrupts.set_level(true);
        assert_eq!(interrupts.intx.count, 1);
        interrupts.mask_intx(false);
        assert_eq!(interrupts.intx.count, 2);
        interrupts.set_level(false);
        interrupts.mask_intx(false);
        assert_eq!((interrupts.intx.count, interrupts.total()), (2, 1));
    }
}
