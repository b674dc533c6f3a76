// SPDX-License-Identifier: GPL-2.0

//! How a firmware command ended.

use kernel::{fmt, prelude::*};
use rdma::platform::Field;

/// The status byte of a finished command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Status(u8);

impl Status {
    pub(super) const OK: Self = Self(0x00);
    /// The request is more than the card can do. It becomes `ENOMEM`.
    pub const EXCEEDS_LIMIT: Self = Self(0x08);
    /// The card has no memory of its own. It becomes `EAGAIN`.
    pub const NO_LOCAL_MEMORY: Self = Self(0x22);
    /// The firmware discarded a management packet. It becomes `EBADMSG`.
    pub const BAD_PACKET: Self = Self(0x30);

    fn meaning(self) -> (Error, &'static str) {
        match self {
            Self(0x01) => (EIO, "internal error"),
            Self(0x02) => (EPERM, "unsupported operation"),
            Self(0x03) => (EINVAL, "bad parameter"),
            Self(0x04) => (ENXIO, "bad system state"),
            Self(0x05) => (EBADF, "reserved or unallocated resource"),
            Self(0x06) => (EBUSY, "resource busy"),
            Self(0x07) => (ENOMEM, "memory error"),
            Self::EXCEEDS_LIMIT => (ENOMEM, "limit exceeded"),
            Self(0x09) => (EBADF, "bad resource state"),
            Self(0x0a) => (EBADF, "index out of range"),
            Self(0x0b) => (EFAULT, "corrupt firmware image"),
            Self(0x0c) => (ENFILE, "context memory error"),
            Self(0x10) => (EINVAL, "bad QP state"),
            Self(0x20) => (EFAULT, "bad segment"),
            Self(0x21) => (EBUSY, "region has windows bound"),
            Self::NO_LOCAL_MEMORY => (EAGAIN, "no local memory"),
            Self::BAD_PACKET => (EBADMSG, "bad management packet"),
            Self(0x40) => (EINVAL, "more completions than the new size"),
            Self(0x50) => (EACCES, "not the primary function"),
            _ => (EIO, "unknown error"),
        }
    }

    pub(super) fn error(self) -> Error {
        self.meaning().0
    }
}

impl Field for Status {
    fn from_bits(bits: u64) -> Self {
        Self(u8::from_bits(bits))
    }

    fn into_bits(self) -> u64 {
        self.0.into()
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (status {:#04x})", self.meaning().1, self.0)
    }
}
