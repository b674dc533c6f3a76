// SPDX-License-Identifier: GPL-2.0

//! The provider side of the verbs.
//!
//! A driver implements [`Provider`] for its adapter and one small trait for each kind of object,
//! then keeps a [`Registration`]. An object is a value: `create` returns it, the RDMA core's
//! allocation stores it, and its `Drop` destroys it. Destruction therefore cannot fail.
//!
//! The core destroys objects before what they were created from, and all of them before
//! [`Registration`] has been dropped.
//!
//! # What stays the driver's duty
//!
//! Like the addresses that a driver gives to a device, these are beyond the type system:
//!
//! - The adapter has stopped using an object's memory when its `Drop` releases that memory.
//! - A posted request completes at most once, with the identifier that it was posted with.
//!
//! C header: `include/rdma/ib_verbs.h`

mod ah;
mod attributes;
mod completion;
mod context;
mod counters;
mod cq;
mod device;
mod event;
mod infiniband;
mod iwarp;
mod mr;
mod mw;
mod object;
mod pd;
mod qp;
mod qp_state;
mod registration;
mod request;
mod srq;
mod sysfs;
mod trap;
mod umem;
mod user;
mod xrcd;

pub(crate) use self::trap::TrapClient;
pub use self::{
    ah::*,
    attributes::*,
    completion::*,
    context::*,
    counters::*,
    cq::*,
    device::*,
    event::*,
    infiniband::*,
    iwarp::*,
    mr::*,
    mw::*,
    pd::*,
    qp::*,
    qp_state::*,
    registration::*,
    request::*,
    srq::*,
    umem::*,
    user::*,
    xrcd::*, //
};

use crate::ib::{
    Gid,
    Port, //
};
use kernel::prelude::*;

/// An adapter that provides verbs.
///
/// Methods may sleep unless they say otherwise. A [`Port`] that they are given exists.
pub trait Provider: Sized + Send + Sync + 'static {
    /// What the driver keeps for each process that opens the device.
    type Context: UserContext<Self>;
    /// A protection domain.
    type Pd: ProtectionDomain<Self>;
    /// A memory region.
    type Mr: MemoryRegion<Self>;
    /// A completion queue.
    type Cq: CompletionQueue<Self>;
    /// A queue pair.
    type Qp: QueuePair<Self>;
    /// A shared receive queue, which an [`InfiniBand`] provider implements.
    type Srq: Send + Sync;
    /// An address handle, which an [`InfiniBand`] provider implements.
    type Ah: Send + Sync;
    /// An XRC domain.
    type Xrcd: XrcDomain<Self>;

    /// Gives a library the driver's own part of the answer to a query of the device.
    fn describe(_device: &Device<Self>, data: &UserData) -> Result {
        // An empty reply clears the library's buffer, which tells it that there are no extensions.
        data.write(())
    }

    /// Returns the clock that stamps completions, if there is one.
    fn clock(_device: &Device<Self>) -> Option<Clock> {
        None
    }

    /// Returns the present state of a port.
    fn query_port(device: &Device<Self>, port: Port) -> Result<PortAttributes>;

    /// Returns an entry of a port's GID table. `index` is below [`Config::gid_table_len`].
    ///
    /// The core reads whole tables in order, at registration and after some [`PortEvent`]s.
    fn query_gid(device: &Device<Self>, port: Port, index: u16) -> Result<Gid>;
}

/// The type of a kind of object that a provider does not have.
pub enum Unsupported {}
