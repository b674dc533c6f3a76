// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A PCI function: configuration space, BARs and interrupts.

mod config;
mod interrupts;

pub use config::{Config, COMMAND, CONFIG_SIZE};
pub use interrupts::Interrupts;

/// A memory BAR. A 64-bit one also takes the register after its own.
#[derive(Clone, Copy, Debug)]
pub struct Bar {
    pub index: u8,
    /// A power of two.
    pub size: u64,
    pub is_64_bit: bool,
    pub prefetchable: bool,
}

#[derive(Clone, Debug)]
pub enum Capability {
    PowerManagement,
    /// Vital product data, with its contents.
    Vpd(Vec<u8>),
    Express,
    /// `table` and `pending` are offsets in `bar`. QEMU serves both itself.
    MsiX {
        vectors: u16,
        bar: u8,
        table: u32,
        pending: u32,
    },
}

/// What a model looks like on the bus.
#[derive(Clone, Debug)]
pub struct Description {
    pub vendor: u16,
    pub device: u16,
    pub revision: u8,
    /// Class, subclass and programming interface.
    pub class: u32,
    pub bars: Vec<Bar>,
    /// Each with its offset in configuration space, in the order of the list.
    pub capabilities: Vec<(u8, Capability)>,
}

impl Description {
    pub fn msix_vectors(&self) -> u16 {
        let vectors = self
            .capabilities
            .iter()
            .find_map(|(_, capability)| match capability {
                Capability::MsiX { vectors, .. } => Some(*vectors),
                _ => None,
            });
        vectors.unwrap_or(0)
    }
}

pub struct Function {
    pub config: Config,
    pub interrupts: Interrupts,
}

impl Function {
    pub fn new(description: &Description) -> Self {
        Self {
            config: Config::new(description),
            interrupts: Interrupts::new(description.msix_vectors()),
        }
    }

    /// Sends an MSI-X message, if MSI-X is enabled.
    pub fn signal_msix(&mut self, vector: u16) {
        if self.config.msix_enabled() {
            self.interrupts.signal(vector);
        }
    }

    /// Sets the level of INTx.
    pub fn set_intx(&mut self, asserted: bool) {
        self.config.set_interrupt_status(asserted);
        self.update_intx();
    }

    /// Drives the pin from the interrupt status and the bits that gate it.
    pub(crate) fn update_intx(&mut self) {
        self.interrupts.set_level(self.config.drives_intx());
    }
}
