// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Why an operation was refused.

use core::fmt;

use crate::{Guid, Lid};

/// The result of any operation in this crate.
pub type Result<T = ()> = core::result::Result<T, Error>;

/// Why an operation was refused. Ports are named by their node's GUID and their number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// An allocation failed.
    OutOfMemory,
    /// The caller's [`Progress`](crate::Progress) asked to stop.
    Cancelled,
    /// The fabric has more nodes than a subnet can address.
    TooManyNodes,
    /// Two nodes, or two ports, have this GUID.
    DuplicateGuid(Guid),
    /// The node does not belong to this fabric, or is not of the kind required.
    NoSuchNode,
    /// The node has no such port, or the port cannot be used in this way.
    NoSuchPort(Guid, u8),
    /// The port is already cabled to another one.
    PortInUse(Guid, u8),
    /// Two ports claim this LID.
    DuplicateLid(Lid),
    /// The LMC is above 7, or the base LID is not a multiple of the number of LIDs.
    BadLmc(u8),
    /// The ports need more LIDs than there are.
    OutOfLids,
    /// A switch, or a cabled host port, has no LID.
    MissingLid(Guid, u8),
    /// A switch's table cannot hold its routes.
    TableTooSmall {
        /// The switch.
        switch: Guid,
        /// The entries that it needs.
        needed: u32,
        /// The entries that it has.
        capacity: u32,
    },
    /// A table has no room for this entry.
    TableFull,
    /// The tables were made for a fabric with other switches.
    WrongFabric,
    /// Two switches are further apart than a hop count can express.
    TooManyHops,
    /// The verifier found an unreachable port or a credit loop.
    Unsafe,
    /// No fabric has the shape asked for, for the reason given.
    BadShape(&'static str),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutOfMemory => f.write_str("out of memory"),
            Self::Cancelled => f.write_str("cancelled"),
            Self::TooManyNodes => f.write_str("more nodes than a subnet can address"),
            Self::DuplicateGuid(guid) => write!(f, "duplicate GUID {guid}"),
            Self::NoSuchNode => f.write_str("no such node"),
            Self::NoSuchPort(node, port) => write!(f, "node {node} has no usable port {port}"),
            Self::PortInUse(node, port) => {
                write!(f, "port {port} of node {node} is cabled to two places")
            }
            Self::DuplicateLid(lid) => write!(f, "two ports have LID {lid}"),
            Self::BadLmc(lmc) => write!(f, "LMC {lmc} is above 7 or does not suit the base LID"),
            Self::OutOfLids => write!(f, "the ports need more than {} LIDs", Lid::MAX),
            Self::MissingLid(node, port) => write!(f, "port {port} of node {node} has no LID"),
            Self::TableTooSmall {
                switch,
                needed,
                capacity,
            } => write!(
                f,
                "the table of switch {switch} is too small: it holds {capacity} entries and needs {needed}"
            ),
            Self::TableFull => f.write_str("the table has no room for the entry"),
            Self::WrongFabric => f.write_str("the tables belong to another fabric"),
            Self::TooManyHops => f.write_str("two switches are more than 253 hops apart"),
            Self::Unsafe => f.write_str("the tables leave a port unreachable or a credit loop"),
            Self::BadShape(reason) => f.write_str(reason),
        }
    }
}

impl core::error::Error for Error {}
