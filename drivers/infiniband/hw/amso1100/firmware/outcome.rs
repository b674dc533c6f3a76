// SPDX-License-Identifier: GPL-2.0

//! The result byte of replies, events and completions.

use kernel::prelude::*;
use rdma::{platform::Field, verbs::Status};

/// How the firmware says that something ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Outcome(pub(crate) u8);

impl Outcome {
    pub(crate) const OK: Self = Self(0);
    /// What the host writes into a work request.
    pub(crate) const PENDING: Self = Self(98);

    /// The result of a request, or of an attempt to connect.
    pub(crate) fn result(self) -> Result {
        Err(match self.0 {
            0 => return Ok(()),
            // Out of resources, of read resources, of page list entries, of buffers.
            1 | 47 | 56 | 68 => ENOMEM,
            // In use: any object, a PD, a QP, a QP's requests, an STag.
            4 | 12 | 28..=30 => EBUSY,
            10 => EOPNOTSUPP,
            // The adapter's time-out, and TCP's.
            33 | 69 => ETIMEDOUT,
            // Out of bounds, or not allowed by the region.
            42 | 43 => EFAULT,
            48 | 75 => EPERM,
            62 => EADDRINUSE,
            63 => EADDRNOTAVAIL,
            64 => ENETDOWN,
            65 => ENETUNREACH,
            66 => ECONNABORTED,
            // Also when the peer's program rejects a connection.
            67 => ECONNRESET,
            70 => ECONNREFUSED,
            71 => EHOSTUNREACH,
            76 => EPROTO,
            // The other low codes each name an argument or a state that is not valid.
            code if code < 80 => EINVAL,
            _ => EIO,
        })
    }

    /// The status of a work request.
    pub(crate) fn status(self) -> Status {
        match self.0 {
            0 => Status::Success,
            38 => Status::Flushed,
            // A bad list length or buffer size, or too many bytes in all.
            21 | 51 | 54 | 60 => Status::LocalLength,
            // A bad request type, list or entry, a failed QP, or a read with a depth of 0.
            20 | 32 | 39 | 40 | 47 => Status::LocalQpOperation,
            // A bad STag or index; outside, not allowed by, or in another PD than the region.
            27 | 31 | 42..=46 | 48 => Status::LocalProtection,
            // The peer sent a Terminate message.
            41 => Status::RemoteOperation,
            _ => Status::General,
        }
    }
}

impl Field for Outcome {
    fn from_bits(bits: u64) -> Self {
        Self(u8::from_bits(bits))
    }

    fn into_bits(self) -> u64 {
        self.0.into()
    }
}
