// SPDX-License-Identifier: GPL-2.0

//! The ways of reaching memory that only Hermon has, and only if its firmware says so.

use rdma::verbs::{Capability, DeviceAttributes};

/// The most pages of a fast registration. The card reads one entry past their list, which must
/// not take it into another page.
pub(crate) const MAX_FAST_PAGES: u32 = 511;

/// What a card can do beyond the base verbs. The default is nothing.
#[derive(Clone, Copy, Default)]
pub struct Extensions {
    /// Memory windows of type 1.
    pub domain_windows: bool,
    /// Memory windows of type 2.
    pub qp_windows: bool,
    /// Whether those also check the protection domain, which makes them type 2B.
    pub qp_windows_check_domain: bool,
    /// Fast registration, with local and remote invalidation.
    pub fast_registration: bool,
    /// Atomic operations on some of the bits of a word.
    pub masked_atomics: bool,
    /// The key under which the kernel's QPs reach any bus address, with no region.
    pub local_dma_key: Option<u32>,
    /// The longest TCP packet that a UD QP can cut into segments, or zero.
    pub max_segmented_size: u32,
}

impl Extensions {
    /// Whether there are windows of any type.
    pub fn has_windows(&self) -> bool {
        self.domain_windows || self.qp_windows
    }

    pub(crate) fn advertise(&self, base: DeviceAttributes) -> DeviceAttributes {
        let qp_windows = match self.qp_windows_check_domain {
            true => Capability::WindowsType2B,
            false => Capability::WindowsType2A,
        };
        DeviceAttributes {
            capabilities: base
                .capabilities
                .with(Capability::Windows, self.domain_windows)
                .with(qp_windows, self.qp_windows)
                .with(Capability::FastRegistration, self.fast_registration),
            max_fast_pages: MAX_FAST_PAGES * u32::from(self.fast_registration),
            masked_atomics: self.masked_atomics,
            local_dma_key: self.local_dma_key,
            max_segmented_size: self.max_segmented_size,
            ..base
        }
    }
}
