// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Why the card refuses something, and whether the driver is to blame.

use super::Card;
use crate::device::Context;
use crate::dma::DmaError;
use std::fmt::Display;

/// The status of a failed command.
#[derive(Clone, Copy, Debug)]
pub enum Status {
    Internal = 0x01,
    BadOpcode = 0x02,
    BadParameter = 0x03,
    BadSystemState = 0x04,
    BadResource = 0x05,
    ExceedsLimit = 0x08,
    BadResourceState = 0x09,
    BadIndex = 0x0a,
    BadQpState = 0x10,
    RegionBound = 0x21,
    NoLocalMemory = 0x22,
    BadPacket = 0x30,
    BadSize = 0x40,
}

/// Who has made the mistake behind a violation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Culprit {
    Driver,
    /// For a program's queue, the program chooses this, and no driver checks it.
    Program,
}

#[derive(Clone, Debug)]
pub struct Error {
    pub status: Status,
    pub reason: String,
    /// False for what a correct driver can meet, such as a user's wrong key.
    pub violation: bool,
    pub culprit: Option<Culprit>,
}

pub type Result<T = ()> = std::result::Result<T, Error>;

impl Error {
    /// Names the culprit, unless that is known already.
    pub fn by(self, culprit: Culprit) -> Self {
        Self {
            culprit: self.culprit.or(Some(culprit)),
            ..self
        }
    }

    pub fn by_program(self) -> Self {
        self.by(Culprit::Program)
    }

    /// Makes this a violation, about `what`.
    pub fn blame(self, what: impl Display) -> Self {
        Self {
            reason: format!("{what}: {}", self.reason),
            violation: true,
            ..self
        }
    }
}

impl From<DmaError> for Error {
    fn from(_: DmaError) -> Self {
        refusal!(Internal, "DMA failed")
    }
}

/// An error that is not the driver's fault.
macro_rules! refusal {
    ($status:ident, $($reason:tt)+) => {
        $crate::mlx::error::Error {
            status: $crate::mlx::error::Status::$status,
            reason: format!($($reason)+),
            violation: false,
            culprit: None,
        }
    };
}

/// An error that is. The status, which only a command shows, may be left out.
macro_rules! violation {
    ($status:ident, $($reason:tt)+) => {
        $crate::mlx::error::Error {
            violation: true,
            ..$crate::mlx::error::refusal!($status, $($reason)+)
        }
    };
    ($($reason:tt)+) => {
        $crate::mlx::error::violation!(BadParameter, $($reason)+)
    };
}

/// Returns a violation unless the condition holds.
macro_rules! require {
    ($condition:expr, $($error:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::mlx::error::violation!($($error)+));
        }
    };
}

pub(super) use {refusal, require, violation};

impl Card {
    /// Reports an error in `what`, as a violation or in the trace.
    pub(super) fn report(&self, cx: &Context, what: impl Display, error: &Error) {
        if error.violation && self.faults.careless && error.culprit == Some(Culprit::Program) {
            cx.violations.report_excused();
        } else if error.violation {
            cx.violation(format_args!("{what}: {}", error.reason));
        } else {
            self.trace(format_args!("{what}: {}", error.reason));
        }
    }

    /// Reports the error in `result`, if there is one.
    pub(super) fn settle<T>(
        &self,
        cx: &Context,
        what: impl Display,
        result: Result<T>,
    ) -> Option<T> {
        result
            .inspect_err(|error| self.report(cx, what, error))
            .ok()
    }

    pub(super) fn trace(&self, what: impl Display) {
        if self.faults.trace {
            eprintln!("trace: {what}");
        }
    }
}
