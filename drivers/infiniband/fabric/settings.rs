// SPDX-License-Identifier: GPL-2.0

//! What an administrator can set.

/// The settings of one manager. Only the priority can change while it runs.
#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) priority: u8,
    pub(crate) sm_key: u64,
    pub(crate) m_key: u64,
    pub(crate) m_key_protection: u8,
    /// In seconds.
    pub(crate) m_key_lease: u16,
    pub(crate) lmc: u8,
    pub(crate) subnet_prefix: u64,
    /// Seconds between light sweeps, or 0 for none.
    pub(crate) sweep_interval: u32,
    /// The most SMPs in flight.
    pub(crate) window: usize,
    pub(crate) timeout_ms: u32,
    pub(crate) retries: u8,
    pub(crate) max_nodes: usize,
}

impl Default for Settings {
    /// The priority, keys and prefix are those of OpenSM, so that either can stand by for the
    /// other.
    fn default() -> Self {
        Self {
            priority: 0,
            sm_key: 1,
            m_key: 0,
            m_key_protection: 0,
            m_key_lease: 0,
            lmc: 0,
            subnet_prefix: 0xfe80 << 48,
            sweep_interval: 10,
            window: 32,
            timeout_ms: 200,
            retries: 3,
            max_nodes: 32768,
        }
    }
}
