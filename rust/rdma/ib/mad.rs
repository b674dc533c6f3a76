// SPDX-License-Identifier: GPL-2.0

//! Management datagrams.

/// A management datagram as it is on the wire.
#[derive(Clone)]
#[repr(transparent)]
pub struct Mad(pub [u8; Mad::SIZE]);

impl Mad {
    /// The size of every MAD.
    pub const SIZE: usize = 256;

    /// The class of subnet management packets that are routed by LID.
    pub const CLASS_LID_ROUTED: u8 = 0x01;
    /// The class of performance management.
    pub const CLASS_PERFORMANCE: u8 = 0x04;
    /// The class of subnet management packets that follow a directed route.
    pub const CLASS_DIRECTED_ROUTE: u8 = 0x81;

    /// Returns the management class.
    #[inline]
    pub fn class(&self) -> u8 {
        self.0[1]
    }
}
