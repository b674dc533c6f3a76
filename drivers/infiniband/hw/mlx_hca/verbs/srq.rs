// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues.

mod ring;

pub(super) use self::ring::SrqRing;

use kernel::{prelude::*, sync::Arc};
use rdma::{
    layout,
    verbs::{Access, ReceiveRequests, SharedReceiveQueue, SrqCapacity, SrqHandle, SrqInit},
};

use super::{
    context::{reply, uar_of},
    events::{Listeners, Listening},
    Backing, DataPath, Device, Shape, User, Verbs,
};
use crate::{
    command::{Command, Mailbox, Undo},
    Number, Uar,
};

const SW2HW_SRQ: Command<Mailbox<SrqContext>, ()> = Command::new("SW2HW_SRQ", 0x35);
const HW2SW_SRQ: Command<u64, Mailbox<SrqContext>> = Command::new("HW2SW_SRQ", 0x36);
const QUERY_SRQ: Command<(), Mailbox<SrqContext>> = Command::new("QUERY_SRQ", 0x37);
const ARM_SRQ: Command<u64, ()> = Command::new("ARM_SRQ", 0x40);

layout! {
    /// The context of an SRQ: the fields that both families have.
    pub struct SrqContext[0x40] {
        0x00 27:24 log_entries: u32;
        0x00 23:0 srqn: u32;
        0x18 23:0 pd: u32;
        0x1c 31:16 limit: u32;
    }
}

/// What ties an SRQ to XRC.
#[derive(Clone, Copy)]
pub struct XrcNumbers {
    /// Its domain.
    pub domain: u32,
    /// Its CQ.
    pub cq: u32,
}

/// A new SRQ, for [`DataPath::finish_srq`].
pub struct SrqSetup<'a, C: DataPath> {
    /// Its ring.
    pub shape: &'a Shape,
    /// Its memory.
    pub backing: &'a Backing<C>,
    /// The doorbell page of its owner.
    pub uar: &'a Uar,
    /// Set if it serves XRC.
    pub xrc: Option<XrcNumbers>,
}

/// A shared receive queue.
pub struct Srq<C: DataPath> {
    _take_back: Undo,
    _listening: Listening<SrqHandle>,
    _backing: Backing<C>,
    /// A program's library posts for itself.
    ring: Option<Arc<SrqRing>>,
    shape: Shape,
    number: Number,
}

impl<C: DataPath> Srq<C> {
    /// The ring, unless the queue is a program's.
    #[inline]
    pub(super) fn ring(&self) -> Result<&Arc<SrqRing>> {
        self.ring.as_ref().ok_or(EINVAL)
    }
}

impl<C: DataPath> SharedReceiveQueue<Verbs<C>> for Srq<C> {
    fn create(
        device: &Device<C>,
        init: SrqInit<'_, Verbs<C>>,
        user: Option<&User<'_, C>>,
    ) -> Result<Self> {
        let (hca, pd) = (&*device.hca, &*init.pd.pd);
        let shape = device.limits.fit_srq(init.capacity);
        let number = hca.alloc_srq()?;
        let srqn = number.get();
        let (ring, backing) = match user {
            Some(user) => (None, C::user_srq(device, user, shape.size())?),
            None => {
                let ring = SrqRing::new(device, srqn, shape)?;
                let access = Access::LocalWrite.into();
                let backing = Backing::kernel(hca, pd, access, &ring.pages, &ring.records)?;
                (Some(ring), backing)
            }
        };
        let context = SrqContext::zeroed()
            .with_log_entries(shape.log_entries())
            .with_srqn(srqn)
            .with_pd(pd.number());
        let setup = SrqSetup {
            shape: &shape,
            backing: &backing,
            uar: uar_of(hca, user.map(User::context)),
            xrc: init.xrc.map(|xrc| XrcNumbers {
                domain: xrc.domain.number(),
                cq: xrc.cq.number(),
            }),
        };
        let context = C::finish_srq(hca, context, &setup);
        let listening = Listeners::add(&device.events.srqs, srqn, init.handle)?;
        reply(user, srqn)?;
        hca.commands().run(SW2HW_SRQ, srqn, &context)?;
        Ok(Self {
            _take_back: hca.commands().undo(HW2SW_SRQ, srqn, 0),
            _listening: listening,
            _backing: backing,
            ring,
            shape,
            number,
        })
    }

    fn number(&self) -> u32 {
        self.number.get()
    }

    fn capacity(&self) -> SrqCapacity {
        SrqCapacity {
            requests: self.shape.requests,
            segments: self.shape.segments,
        }
    }

    fn set_limit(&self, device: &Device<C>, limit: u32) -> Result {
        device
            .hca
            .commands()
            .run(ARM_SRQ, self.number(), &limit.into())
    }

    fn limit(&self, device: &Device<C>) -> Result<u32> {
        let context = device.hca.commands().run(QUERY_SRQ, self.number(), &())?;
        Ok(context.limit())
    }

    #[inline(always)]
    fn post(&self, _device: &Device<C>, requests: &mut ReceiveRequests<'_>) -> Result {
        self.ring()?.post(requests)
    }
}
