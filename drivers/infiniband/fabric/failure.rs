// SPDX-License-Identifier: GPL-2.0

//! Why a sweep did not finish.

use core::fmt;

use kernel::{alloc::AllocError, prelude::*};

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

/// Why a sweep did not finish. Unless it has been stopped, the manager tries again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Failure {
    Stopped,
    /// The manager's own port has no link, or has lost it since the last look.
    LinkDown,
    /// What is remembered of nodes that have gone is in the way.
    Outdated,
    /// The subnet has more than this many of these.
    TooLarge(usize, &'static str),
    /// One SMP after another went unanswered.
    Silence,
    /// Links keep changing while they are explored.
    Unsettled,
    /// Some ports or tables could not be written.
    Incomplete,
    Routing(routing::Error),
    Kernel(Error),
}

impl From<routing::Error> for Failure {
    fn from(error: routing::Error) -> Self {
        match error {
            routing::Error::Cancelled => Self::Stopped,
            _ => Self::Routing(error),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Kernel(error)
    }
}

impl From<AllocError> for Failure {
    fn from(_: AllocError) -> Self {
        Self::Kernel(ENOMEM)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stopped => f.write_str("stopped"),
            Self::LinkDown => f.write_str("the port has no link"),
            Self::Outdated => f.write_str("nodes have been replaced"),
            Self::TooLarge(limit, what) => {
                write!(f, "subnet refused: it has more than {limit} {what}")
            }
            Self::Silence => f.write_str("the subnet has stopped answering"),
            Self::Unsettled => f.write_str("links keep changing"),
            Self::Incomplete => f.write_str("some ports or tables could not be written"),
            Self::Routing(error) => write!(f, "subnet refused: {error}"),
            Self::Kernel(error) => write!(f, "failed with {error:?}"),
        }
    }
}
