// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Configuration space: its contents, the bits that may be written, and what a reset loses.

use super::{Bar, Capability, Description};

pub const CONFIG_SIZE: usize = 4096;
pub const COMMAND: usize = 0x04;
const STATUS: usize = 0x06;
const CLASS: usize = 0x08;
const CACHE_LINE: usize = 0x0c;
const BARS: usize = 0x10;
const SUBSYSTEM: usize = 0x2c;
const CAPABILITIES: usize = 0x34;
const INTERRUPT: usize = 0x3c;

const COMMAND_MEMORY: u32 = 1 << 1;
const COMMAND_MASTER: u32 = 1 << 2;
const COMMAND_ERROR_REPORTS: u32 = (1 << 6) | (1 << 8);
const COMMAND_NO_INTX: u32 = 1 << 10;
const STATUS_INTERRUPT: u8 = 1 << 3;
const STATUS_CAPABILITIES: u8 = 1 << 4;
const BAR_64_BIT: u32 = 1 << 2;
const BAR_PREFETCHABLE: u32 = 1 << 3;
const MSIX_ENABLE: u32 = 1 << 31;
const MSIX_MASK_ALL: u32 = 1 << 30;
const VPD_FLAG: u32 = 1 << 31;

const EXPRESS_DEVICE_CONTROL: usize = 0x08;
const EXPRESS_LINK_CONTROL: usize = 0x10;
/// The extended capability for advanced error reporting.
const ERROR_REPORTING: usize = 0x100;
/// Eight lanes at 2.5 GT/s.
const EXPRESS_LINK: u32 = (8 << 4) | 1;

pub struct Config {
    bytes: Vec<u8>,
    writable: Vec<u8>,
    defaults: Vec<u8>,
    /// The contents before the last [`Config::clear`].
    before_clear: Vec<u8>,
    responding: bool,
    bars: Vec<Bar>,
    express: Option<usize>,
    msix: Option<usize>,
    vpd: Option<(usize, Vec<u8>)>,
}

fn word_at(bytes: &[u8], offset: usize) -> u32 {
    u32::from_le_bytes(std::array::from_fn(|i| {
        bytes.get(offset + i).copied().unwrap_or(0)
    }))
}

fn bar_register(bar: &Bar) -> usize {
    BARS + 4 * usize::from(bar.index)
}

impl Config {
    pub(super) fn new(description: &Description) -> Self {
        let mut config = Self {
            bytes: vec![0; CONFIG_SIZE],
            writable: vec![0; CONFIG_SIZE],
            defaults: Vec::new(),
            before_clear: Vec::new(),
            responding: true,
            bars: description.bars.clone(),
            express: None,
            msix: None,
            vpd: None,
        };
        let ids = (u32::from(description.device) << 16) | u32::from(description.vendor);
        config.define(0, ids, 0);
        config.define(SUBSYSTEM, ids, 0);
        let command = COMMAND_MEMORY | COMMAND_MASTER | COMMAND_ERROR_REPORTS | COMMAND_NO_INTX;
        config.define(COMMAND, 0, command);
        config.define(
            CLASS,
            (description.class << 8) | u32::from(description.revision),
            0,
        );
        config.define(CACHE_LINE, 0, 0xffff);
        // Pin A, and a line number that the host chooses.
        config.define(INTERRUPT, 1 << 8, 0xff);
        description
            .bars
            .iter()
            .for_each(|bar| config.define_bar(bar));
        let mut link = CAPABILITIES;
        for (offset, capability) in &description.capabilities {
            config.define_capability(usize::from(*offset), capability);
            config.bytes[link] = *offset;
            config.bytes[STATUS] |= STATUS_CAPABILITIES;
            link = usize::from(*offset) + 1;
        }
        config.defaults = config.bytes.clone();
        config.before_clear = config.bytes.clone();
        config
    }

    fn define(&mut self, offset: usize, value: u32, writable: u32) {
        self.bytes[offset..offset + 4].copy_from_slice(&value.to_le_bytes());
        self.writable[offset..offset + 4].copy_from_slice(&writable.to_le_bytes());
    }

    fn define_bar(&mut self, bar: &Bar) {
        let address_bits = !(bar.size - 1);
        let mut kind = if bar.prefetchable {
            BAR_PREFETCHABLE
        } else {
            0
        };
        if bar.is_64_bit {
            kind |= BAR_64_BIT;
            self.define(bar_register(bar) + 4, 0, (address_bits >> 32) as u32);
        }
        self.define(bar_register(bar), kind, address_bits as u32);
    }

    fn define_capability(&mut self, at: usize, capability: &Capability) {
        match capability {
            Capability::PowerManagement => {
                // Version 3. Configuration space survives a return to D0.
                self.define(at, (3 << 16) | 0x01, 0);
                self.define(at + 4, 1 << 3, 0b11);
            }
            Capability::Vpd(contents) => {
                self.define(at, 0x03, 0xffff_0000);
                self.vpd = Some((at, contents.clone()));
            }
            Capability::Express => {
                // A version 1 endpoint, with payloads of up to 256 bytes and reads of 512.
                self.define(at, (1 << 16) | 0x10, 0);
                self.define(at + 4, 1, 0);
                self.define(at + EXPRESS_DEVICE_CONTROL, 2 << 12, 0x7fff);
                self.define(at + 0x0c, EXPRESS_LINK, 0);
                self.define(at + EXPRESS_LINK_CONTROL, EXPRESS_LINK << 16, 0xcb);
                // Its header, the masks of the two kinds of error, and their severity. None is ever logged.
                self.define(ERROR_REPORTING, (1 << 16) | 0x01, 0);
                self.define(ERROR_REPORTING + 0x08, 0, u32::MAX);
                self.define(ERROR_REPORTING + 0x14, 0, u32::MAX);
                self.define(ERROR_REPORTING + 0x0c, 0x0006_2030, u32::MAX);
                self.express = Some(at);
            }
            &Capability::MsiX {
                vectors,
                bar,
                table,
                pending,
            } => {
                self.define(
                    at,
                    (u32::from(vectors - 1) << 16) | 0x11,
                    MSIX_ENABLE | MSIX_MASK_ALL,
                );
                self.define(at + 4, table | u32::from(bar), 0);
                self.define(at + 8, pending | u32::from(bar), 0);
                self.msix = Some(at);
            }
        }
    }

    fn word(&self, offset: usize) -> u32 {
        word_at(&self.bytes, offset)
    }

    pub(crate) fn read(&self, offset: usize, data: &mut [u8]) {
        match self.bytes.get(offset..offset.saturating_add(data.len())) {
            Some(bytes) if self.responding => data.copy_from_slice(bytes),
            _ => data.fill(0xff),
        }
    }

    pub(crate) fn write(&mut self, offset: usize, data: &[u8]) {
        let range = offset..offset.saturating_add(data.len());
        if !self.responding || range.end > CONFIG_SIZE {
            return;
        }
        for (at, byte) in range.clone().zip(data) {
            self.bytes[at] = self.bytes[at] & !self.writable[at] | byte & self.writable[at];
        }
        // Writing the VPD address starts a transfer, which ends by inverting the flag beside it.
        if let Some((at, contents)) = self
            .vpd
            .as_ref()
            .filter(|(at, _)| range.contains(&(at + 3)))
        {
            let (at, request) = (*at, self.word(*at));
            let word = word_at(contents, (request & !VPD_FLAG) as usize >> 16);
            self.define(at, request ^ VPD_FLAG, 0xffff_0000);
            self.define(at + 4, word, 0);
        }
    }

    /// While a function does not respond, reads give all-ones and writes are lost.
    pub fn set_responding(&mut self, responding: bool) {
        self.responding = responding;
    }

    /// Returns every register to its power-on value, as a reset of the chip does.
    pub fn clear(&mut self) {
        self.before_clear = std::mem::replace(&mut self.bytes, self.defaults.clone());
    }

    /// The name of the first register, among those that a driver must put back before the command
    /// register, that differs from what it held before [`Config::clear`].
    pub fn unrestored(&self) -> Option<&'static str> {
        let mut registers = vec![(CACHE_LINE, 1, "cache line size"), (BARS, 24, "BARs")];
        if let Some(at) = self.express {
            registers.push((at + EXPRESS_DEVICE_CONTROL, 2, "PCIe device control"));
            registers.push((at + EXPRESS_LINK_CONTROL, 2, "PCIe link control"));
        }
        let differs = |&(at, length, _): &(usize, usize, &str)| {
            self.bytes[at..at + length] != self.before_clear[at..at + length]
        };
        registers.into_iter().find(differs).map(|(_, _, name)| name)
    }

    /// The bus address of BAR `index`, or 0 if there is none.
    pub fn bar_address(&self, index: u8) -> u64 {
        self.bars
            .iter()
            .find(|bar| bar.index == index)
            .map_or(0, |bar| {
                let high = if bar.is_64_bit {
                    self.word(bar_register(bar) + 4)
                } else {
                    0
                };
                ((u64::from(high) << 32) | u64::from(self.word(bar_register(bar))))
                    & !(bar.size - 1)
            })
    }

    pub fn memory_enabled(&self) -> bool {
        self.word(COMMAND) & COMMAND_MEMORY != 0
    }

    pub fn bus_master(&self) -> bool {
        self.word(COMMAND) & COMMAND_MASTER != 0
    }

    pub fn msix_enabled(&self) -> bool {
        self.msix.is_some_and(|at| self.word(at) & MSIX_ENABLE != 0)
    }

    pub(super) fn set_interrupt_status(&mut self, asserted: bool) {
        self.bytes[STATUS] &= !STATUS_INTERRUPT;
        if asserted {
            self.bytes[STATUS] |= STATUS_INTERRUPT;
        }
    }

    pub(super) fn drives_intx(&self) -> bool {
        self.bytes[STATUS] & STATUS_INTERRUPT != 0
            && self.word(COMMAND) & COMMAND_NO_INTX == 0
            && !self.msix_enabled()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config() -> Config {
        Config::new(&Description {
            vendor: 1,
            device: 2,
            revision: 0,
            class: 0,
            bars: vec![Bar {
                index: 2,
                size: 1 << 20,
                is_64_bit: true,
                prefetchable: true,
            }],
            capabilities: vec![
                (0x48, Capability::Vpd(b"abcdefgh".to_vec())),
                (0x60, Capability::Express),
            ],
        })
    }

    #[test]
    fn a_bar_shows_its_size_and_is_lost_by_a_reset() {
        let mut config = config();
        config.write(0x18, &[0xff; 8]);
        assert_eq!(config.word(0x18), 0xfff0_000c);
        assert_eq!(config.bar_address(2), !0xf_ffff);
        config.clear();
        assert_eq!(config.unrestored(), Some("BARs"));
        config.write(0x18, &[0xff; 8]);
        assert_eq!(config.unrestored(), None);
    }

    #[test]
    fn capabilities_are_chained_and_vpd_is_readable() {
        let mut config = config();
        assert_eq!(
            [0x34, 0x49, 0x61].map(|at| config.bytes[at]),
            [0x48, 0x60, 0]
        );
        config.write(0x4a, &[4, 0]);
        assert_eq!(config.bytes[0x48..0x50], *b"\x03\x60\x04\x80efgh");
    }
}
