// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A device's view of guest memory. An access outside what the host has mapped is a violation.

use crate::violations::Violations;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{fence, Ordering};
use std::sync::Arc;
use vm_memory::{MmapRegion, VolatileMemory, VolatileSlice};

/// An access that failed. If that is a violation, it has already been reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DmaError;

/// A run of bus addresses, and the memory behind it.
#[derive(Clone)]
pub struct Window {
    pub memory: Arc<MmapRegion>,
    pub offset: u64,
    pub size: u64,
    pub readable: bool,
    pub writable: bool,
}

#[derive(Clone, Copy)]
enum Access {
    Read,
    Write,
}

pub struct Dma {
    windows: BTreeMap<u64, Window>,
    bus_master: bool,
    /// Bus mastering has been on since the last reset. A driver may turn it off to silence a card.
    was_master: Cell<bool>,
    pub accesses: Cell<u64>,
    /// The accesses that a card has tried with no driver to want them.
    pub unwanted: Cell<u64>,
    violations: Violations,
}

fn bump(count: &Cell<u64>) {
    count.set(count.get() + 1);
}

impl Dma {
    pub fn new(violations: Violations) -> Self {
        Self {
            windows: BTreeMap::new(),
            bus_master: false,
            was_master: Cell::default(),
            accesses: Cell::default(),
            unwanted: Cell::default(),
            violations,
        }
    }

    pub fn map(&mut self, address: u64, window: Window) {
        self.unmap(address..address.saturating_add(window.size));
        self.windows.insert(address, window);
    }

    /// Removes `range`, and keeps the parts of windows that reach beyond it.
    pub fn unmap(&mut self, range: Range<u64>) {
        let overlapping: Vec<_> = (self.windows.range(..range.end).rev())
            .take_while(|(start, window)| start.saturating_add(window.size) > range.start)
            .map(|(&start, window)| (start, window.clone()))
            .collect();
        for (start, window) in overlapping {
            self.windows.remove(&start);
            let skipped = range.end - start;
            if skipped < window.size {
                let (offset, size) = (window.offset + skipped, window.size - skipped);
                self.windows.insert(
                    range.end,
                    Window {
                        offset,
                        size,
                        ..window.clone()
                    },
                );
            }
            if start < range.start {
                self.windows.insert(
                    start,
                    Window {
                        size: range.start - start,
                        ..window
                    },
                );
            }
        }
    }

    pub(crate) fn set_bus_master(&mut self, enabled: bool) {
        self.bus_master = enabled;
        *self.was_master.get_mut() |= enabled;
    }

    pub(crate) fn forget_bus_master(&self) {
        self.was_master.set(false);
    }

    /// Counts an access by firmware that an earlier owner has left running. It touches no memory.
    pub(crate) fn stray(&self) {
        if self.bus_master {
            bump(&self.accesses);
            bump(&self.unwanted);
        }
    }

    /// As much of `length` bytes at `address` as one window holds.
    fn piece(&self, address: u64, length: usize, access: Access) -> Option<VolatileSlice<'_>> {
        let (start, window) = self.windows.range(..=address).next_back()?;
        let skipped = address - start;
        let allowed = match access {
            Access::Read => window.readable,
            Access::Write => window.writable,
        };
        if !allowed || skipped >= window.size {
            return None;
        }
        let length = length.min((window.size - skipped) as usize);
        window
            .memory
            .get_slice((window.offset + skipped) as usize, length)
            .ok()
    }

    fn transfer(
        &self,
        address: u64,
        length: usize,
        access: Access,
        mut copy: impl FnMut(VolatileSlice<'_>, Range<usize>),
    ) -> Result<(), DmaError> {
        let refuse = |why: &str| {
            let verb = match access {
                Access::Read => "read",
                Access::Write => "write",
            };
            self.violations.report(format_args!(
                "DMA {verb} of {length} bytes at {address:#x} {why}"
            ));
            DmaError
        };
        if !self.bus_master {
            bump(&self.unwanted);
            return Err(if self.was_master.get() {
                DmaError
            } else {
                refuse("with bus mastering off")
            });
        }
        bump(&self.accesses);
        let mut done = 0;
        while done < length {
            let piece = (address.checked_add(done as u64))
                .and_then(|next| self.piece(next, length - done, access))
                .ok_or_else(|| refuse("is outside the memory mapped for it"))?;
            copy(piece, done..done + piece.len());
            done += piece.len();
        }
        // The guest sees accesses in the order in which the model makes them.
        fence(Ordering::SeqCst);
        Ok(())
    }

    /// Reads memory. An aligned read of up to 8 bytes is one access.
    pub fn read(&self, address: u64, data: &mut [u8]) -> Result<(), DmaError> {
        self.transfer(address, data.len(), Access::Read, |piece, range| {
            piece.copy_to(&mut data[range]);
        })
    }

    /// Writes memory. An aligned write of up to 8 bytes is one access.
    pub fn write(&self, address: u64, data: &[u8]) -> Result<(), DmaError> {
        self.transfer(address, data.len(), Access::Write, |piece, range| {
            piece.copy_from(&data[range])
        })
    }

    pub fn read_array<const N: usize>(&self, address: u64) -> Result<[u8; N], DmaError> {
        let mut data = [0; N];
        self.read(address, &mut data)?;
        Ok(data)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mapped(writable: bool) -> (Dma, Violations) {
        let violations = Violations::new(0);
        let mut dma = Dma::new(violations.clone());
        let memory = Arc::new(MmapRegion::new(0x3000).unwrap());
        dma.map(
            0x1000,
            Window {
                memory,
                offset: 0,
                size: 0x3000,
                readable: true,
                writable,
            },
        );
        dma.set_bus_master(true);
        (dma, violations)
    }

    #[test]
    fn a_hole_keeps_both_sides_and_is_stray() {
        let (mut dma, violations) = mapped(true);
        dma.write(0x3000, b"kept").unwrap();
        dma.unmap(0x2000..0x3000);
        assert_eq!(dma.read_array(0x3000), Ok(*b"kept"));
        assert_eq!(dma.write(0x1ffc, &[0; 4]), Ok(()));
        assert_eq!(violations.count(), 0);
        assert_eq!(dma.write(0x1ffd, &[0; 4]), Err(DmaError));
        assert!(violations.take()[0].contains("4 bytes at 0x1ffd is outside"));
    }

    #[test]
    fn permissions_and_bus_mastering_are_checked() {
        let (mut dma, violations) = mapped(false);
        assert_eq!(dma.write(0x1000, &[1]), Err(DmaError));
        assert_eq!(dma.read_array(0x1000), Ok([0]));
        dma.set_bus_master(false);
        assert_eq!(dma.read_array::<1>(0x1000), Err(DmaError));
        assert_eq!((violations.count(), dma.unwanted.get()), (1, 1));
        dma.forget_bus_master();
        assert_eq!(dma.read_array::<1>(0x1000), Err(DmaError));
        assert!(violations.take()[1].contains("bus mastering"));
    }
}
