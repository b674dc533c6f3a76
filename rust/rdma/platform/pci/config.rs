// SPDX-License-Identifier: GPL-2.0

//! Configuration space across a reset that the PCI core does not know about.

use kernel::{bindings, prelude::*};

use super::Function;

const HEADER_WORDS: usize = 16;
const COMMAND_WORD: usize = bindings::PCI_COMMAND as usize / 4;
const EXPRESS_CONTROLS: [u32; 2] = [bindings::PCI_EXP_DEVCTL, bindings::PCI_EXP_LNKCTL];

/// The header and the PCI Express device and link controls of a function.
///
/// Nothing else is touched, because vendors hide registers with side effects in the rest.
pub struct SavedConfig<'a> {
    function: &'a Function,
    header: [u32; HEADER_WORDS],
    controls: [u16; 2],
}

fn check(status: c_int) -> Result {
    (status == 0).then_some(()).ok_or(ENODEV)
}

impl Function {
    fn read_header(&self, word: usize) -> Result<u32> {
        let mut value = 0;
        // SAFETY: The device is live, and `value` is valid for writing.
        check(unsafe {
            bindings::pci_read_config_dword(self.raw(), word as c_int * 4, &mut value)
        })?;
        Ok(value)
    }

    /// Saves what a reset clears.
    pub fn save_config(&self) -> Result<SavedConfig<'_>> {
        let mut saved = SavedConfig {
            function: self,
            header: [0; HEADER_WORDS],
            controls: [0; 2],
        };
        for (word, value) in saved.header.iter_mut().enumerate() {
            *value = self.read_header(word)?;
        }
        for (register, value) in EXPRESS_CONTROLS.into_iter().zip(&mut saved.controls) {
            // SAFETY: The device is live, and `value` is valid for writing.
            check(unsafe {
                bindings::pcie_capability_read_word(self.raw(), register as c_int, value)
            })?;
        }
        Ok(saved)
    }
}

impl SavedConfig<'_> {
    /// Writes everything back. The command register goes last, since it enables the BARs.
    pub fn restore(self) -> Result {
        let raw = self.function.raw();
        for (register, value) in EXPRESS_CONTROLS.into_iter().zip(self.controls) {
            // SAFETY: The device is live, and gets back a value that the PCI core gave it.
            check(unsafe { bindings::pcie_capability_write_word(raw, register as c_int, value) })?;
        }
        let others = (0..HEADER_WORDS).filter(|&word| word != COMMAND_WORD);
        for word in Iterator::chain(others, [COMMAND_WORD]) {
            let (offset, value) = (word as c_int * 4, self.header[word]);
            // SAFETY: As above.
            check(unsafe { bindings::pci_write_config_dword(raw, offset, value) })?;
        }
        Ok(())
    }
}
