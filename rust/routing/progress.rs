// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The hook through which long computations report, yield and stop.

use crate::Result;

/// What a computation is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Counting hops between switches.
    Measuring,
    /// Choosing the turns that packets may take.
    Planning,
    /// Choosing and balancing paths.
    Routing,
    /// Mending the paths that a change broke.
    Repairing,
    /// Checking tables.
    Verifying,
}

/// Told often how far a computation has come: about once for each pass over the links.
///
/// A closure with the signature of [`Progress::step`] is one.
pub trait Progress {
    /// Reports `done` steps out of `total`. A stage may run more than once.
    ///
    /// It may sleep. An error, normally [`Error::Cancelled`](crate::Error::Cancelled), ends the
    /// computation with that error.
    fn step(&mut self, stage: Stage, done: usize, total: usize) -> Result;
}

impl<F: FnMut(Stage, usize, usize) -> Result> Progress for F {
    fn step(&mut self, stage: Stage, done: usize, total: usize) -> Result {
        self(stage, done, total)
    }
}

/// Lets a computation run to its end in silence.
pub struct Unwatched;

impl Progress for Unwatched {
    fn step(&mut self, _: Stage, _: usize, _: usize) -> Result {
        Ok(())
    }
}
