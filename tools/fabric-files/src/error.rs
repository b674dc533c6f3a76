// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What is wrong with a file, and where.

use std::fmt;

/// A fault in a file, or a failure to read it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    /// The line at fault, counted from 1, unless the fault is the whole file's.
    pub line: Option<usize>,
    /// The cause.
    pub message: String,
}

/// The result of reading a file.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn at(line: usize, message: impl Into<String>) -> Self {
        Self {
            line: Some(line),
            message: message.into(),
        }
    }

    pub(crate) fn with_hint(mut self, hint: Option<String>) -> Self {
        self.message
            .extend(hint.map(|hint| format!(" (note that {hint})")));
        self
    }

    pub(crate) fn whole(message: impl Into<String>) -> Self {
        Self {
            line: None,
            message: message.into(),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::whole(error.to_string())
    }
}
