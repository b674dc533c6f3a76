// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

mod entries;
mod entry;
mod polling;
mod ring;

pub(super) use self::ring::{Attachment, CqRing, Origin};
pub use self::{
    entry::{Addressing, Cqe, CqeFormat, Failure},
    ring::ArmDoorbell,
};

use kernel::{
    prelude::*,
    sync::{rcu, Arc, Mutex},
};
use rdma::{
    layout, new_mutex,
    platform::Layout,
    verbs::{Access, Arm, CompletionQueue, Completions, CqHandle, CqInit, Moderation},
};

use super::{
    context::{reply, uar_of},
    events::{CqListener, Listeners, Listening},
    Backing, DataPath, Device, Shape, User, Verbs,
};
use crate::{
    command::{Command, Mailbox, Undo},
    eq::EqShare,
    Hca, Number,
};

const SW2HW_CQ: Command<Mailbox<CqContext>, ()> = Command::new("SW2HW_CQ", 0x16);
const HW2SW_CQ: Command<u64, Mailbox<CqContext>> = Command::new("HW2SW_CQ", 0x17);
const RESIZE_CQ: Command<Mailbox<CqContext>, ()> = Command::new("RESIZE_CQ", 0x2c);
const MODERATE_CQ: Command<Mailbox<Delay>, ()> = Command::new("MODIFY_CQ", 0x2c).op_mod(1);

layout! {
    /// The context of a CQ: the fields that both families have.
    pub struct CqContext[0x40] {
        0x0c 28:24 log_entries: u32;
        0x0c 23:0 uar: u32;
        0x14 7:0 eqn: u32;
    }

    /// The part of the context that holds events back, in a family that has it.
    struct Delay[0x40] {
        0x10 31:16 period: u16;
        0x10 15:0 count: u16;
    }
}

/// A new CQ, for [`DataPath::finish_cq`].
pub struct CqSetup<'a, C: DataPath> {
    /// Its number.
    pub number: u32,
    /// Its memory.
    pub backing: &'a Backing<C>,
    /// Whether its entries are to have time stamps.
    pub time_stamps: bool,
}

/// As [`CqInit`], for a queue that need not have a consumer.
struct Request {
    entries: u32,
    vector: u32,
    time_stamps: bool,
    handle: Option<CqHandle>,
}

/// What a resize changes.
struct Storage<C: DataPath> {
    shape: Shape,
    backing: Backing<C>,
}

/// The way from the card to a CQ's consumer.
struct Subscription<C: DataPath> {
    _listening: Option<Listening<CqListener>>,
    eq: EqShare<C>,
}

impl<C: DataPath> Drop for Subscription<C> {
    fn drop(&mut self) {
        // Events can still be on their way. None must reach the next CQ with this number.
        self.eq.synchronize();
    }
}

/// A completion queue.
pub struct Cq<C: DataPath> {
    _take_back: Undo,
    _events: Subscription<C>,
    storage: Pin<KBox<Mutex<Storage<C>>>>,
    /// A program's library polls for itself.
    ring: Option<Arc<CqRing>>,
    number: Number,
}

/// An entry that is larger than a [`Cqe`] ends with it.
fn shape_for<C: DataPath>(hca: &Hca<C>, entries: u32) -> Shape {
    let size = hca.limits().cqe_size as u32;
    Shape {
        offset: size - Cqe::SIZE as u32,
        ..Shape::with_spare(entries, size)
    }
}

fn context_of<C: DataPath>(shape: &Shape, ring: &C::Ring) -> CqContext {
    C::locate_cq(
        CqContext::zeroed().with_log_entries(shape.log_entries()),
        ring,
    )
}

impl<C: DataPath> Cq<C> {
    pub(super) fn number(&self) -> u32 {
        self.number.get()
    }

    /// The ring, unless the queue is a program's.
    #[inline]
    pub(super) fn ring(&self) -> Result<&Arc<CqRing>> {
        self.ring.as_ref().ok_or(EINVAL)
    }

    /// Creates a queue for QPs that must name one, but complete nothing.
    pub(super) fn stand_in(device: &Device<C>) -> Result<Self> {
        let request = Request {
            entries: 1,
            vector: 0,
            time_stamps: false,
            handle: None,
        };
        Self::new(device, request, None)
    }

    fn new(device: &Device<C>, request: Request, user: Option<&User<'_, C>>) -> Result<Self> {
        let hca = &*device.hca;
        let shape = shape_for(hca, request.entries);
        let number = hca.alloc_cq()?;
        let cqn = number.get();
        let (ring, backing) = match user {
            Some(user) => (None, C::user_cq(device, user, shape.size())?),
            None => {
                let ring = CqRing::new(device, cqn, shape)?;
                let (pd, access) = (hca.regions().driver_pd(), Access::LocalWrite.into());
                let backing = Backing::kernel(hca, pd, access, &ring.pages, &ring.records)?;
                (Some(ring), backing)
            }
        };
        let eq = hca.bind_completion_eq(request.vector)?;
        let context = context_of::<C>(&shape, &backing.ring)
            .with_uar(uar_of(hca, user.map(User::context)).index())
            .with_eqn(eq.eqn());
        let setup = CqSetup {
            number: cqn,
            backing: &backing,
            time_stamps: request.time_stamps,
        };
        let context = C::finish_cq(hca, context, &setup);
        let storage = KBox::pin_init(new_mutex!(Storage { shape, backing }), GFP_KERNEL)?;
        let listen = |handle| {
            let ring = ring.clone();
            Listeners::add(&device.events.cqs, cqn, CqListener { handle, ring })
        };
        let events = Subscription {
            _listening: request.handle.map(listen).transpose()?,
            eq,
        };
        reply(user, cqn)?;
        hca.commands().run(SW2HW_CQ, cqn, &context)?;
        Ok(Self {
            _take_back: hca.commands().undo(HW2SW_CQ, cqn, 0),
            _events: events,
            storage,
            ring,
            number,
        })
    }
}

impl<C: DataPath> CompletionQueue<Verbs<C>> for Cq<C> {
    const RESIZABLE: bool = true;
    const MODERATED: bool = C::HAS_EXTENDED_CQS;
    const STAMPED: bool = C::HAS_EXTENDED_CQS;

    fn create(device: &Device<C>, init: CqInit, user: Option<&User<'_, C>>) -> Result<Self> {
        let request = Request {
            entries: init.entries,
            vector: init.vector.into(),
            time_stamps: init.time_stamps,
            handle: Some(init.handle),
        };
        Self::new(device, request, user)
    }

    fn capacity(&self) -> u32 {
        self.storage.lock().shape.requests
    }

    #[inline(always)]
    fn poll(&self, device: &Device<C>, out: &mut Completions<'_>) -> Result {
        let ring = self.ring()?;
        ring.poll::<C>(out);
        if !out.is_full() && device.hca.commands().is_quiet() {
            ring.flush(out);
        }
        Ok(())
    }

    #[inline]
    fn arm(&self, device: &Device<C>, arm: Arm) -> Result {
        // Holds off the reset of a card that is being stopped, until the doorbell has been rung.
        let _reading = rcu::read_lock();
        self.ring()
            .map(|ring| ring.arm::<C>(device.hca.doorbells(), arm))
    }

    fn moderate(&self, device: &Device<C>, Moderation { count, period }: Moderation) -> Result {
        let delay = Delay::zeroed().with_count(count).with_period(period);
        (device.hca.commands()).run(MODERATE_CQ, self.number(), &delay)
    }

    /// The library copies the entries that are still in the old ring.
    fn resize(&self, device: &Device<C>, entries: u32, user: &User<'_, C>) -> Result {
        let shape = shape_for(&device.hca, entries);
        let mut storage = self.storage.lock();
        if shape != storage.shape {
            let ring = C::user_cq_ring(device, user, &storage.backing.ring, shape.size())?;
            let command = RESIZE_CQ.op_mod(C::RULES.resize_cq_modifier);
            let context = context_of::<C>(&shape, &ring);
            device
                .hca
                .commands()
                .run(command, self.number(), &context)?;
            storage.backing.ring = ring;
            storage.shape = shape;
        }
        Ok(())
    }
}
