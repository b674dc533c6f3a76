// SPDX-License-Identifier: GPL-2.0

//! The verbs objects and the data path.
//!
//! A program's queues are filled and polled by its library, so the driver only hands them to the
//! card. The kernel's queues are run here. All of it is generic over [`DataPath`], through which a
//! chip supplies its layouts, doorbells and user interface.
//!
//! Spin locks nest in this order: a work queue's, a CQ's, an SRQ's. Only a reset takes all three.
//!
//! Queues are coherent memory, so `dma_wmb` and `dma_rmb` order one access to them against another.
//! The heavier `wmb` comes before each doorbell.

mod address;
mod backing;
mod chip;
mod context;
mod cq;
mod domain;
mod events;
#[cfg(CONFIG_KUNIT)]
pub mod fixtures;
mod ledger;
mod provider;
mod qp;
mod records;
mod shape;
mod slots;
mod srq;
pub mod wqe;
mod xrcd;

pub use self::{
    address::Address,
    backing::{Backing, Places},
    chip::{DataPath, Formats, Rules, UserAbi},
    context::{Context, UserRecord},
    cq::{Addressing, ArmDoorbell, CqContext, CqSetup, Cqe, CqeFormat, Failure},
    provider::{Adapter, Verbs},
    qp::{Changes, Paths, QpContext, QpDraft, QpFacts, QpSetup},
    records::{Place, RecordKind, Records, RECORD_PAGE_SIZE, RECORD_SIZE},
    shape::{QpRequest, QpShape, QueueLimits, Shape},
    slots::{ReceiveSlots, SendSlots, Slots},
    srq::{SrqContext, SrqSetup, XrcNumbers},
};

/// A program that is calling a verb.
pub type User<'a, C> = rdma::verbs::User<'a, Verbs<C>>;

type Device<C> = rdma::verbs::Device<Verbs<C>>;
