// SPDX-License-Identifier: GPL-2.0

//! Queue pairs.

mod context;
mod headers;
mod queues;
mod state;

pub use self::context::{Changes, Paths, QpContext, QpDraft};

use kernel::{
    prelude::*,
    sync::{Arc, Mutex},
};
use rdma::{
    ib::Port,
    new_mutex,
    verbs::{
        AccessFlags, QpAttributes, QpCapacity, QpChange, QpEvent, QpHandle, QpInit, QpState,
        QpType, QueuePair, ReceiveRequests, SendRequests, SharedReceiveQueue, Transition,
    },
};

use self::{queues::Queues, state::State};
use super::{
    context::uar_of,
    events::{Listeners, Listening},
    xrcd::TARGET_MARK,
    Backing, DataPath, Device, QpRequest, QpShape, User, Verbs,
};
use crate::{eq::EventSink, Hca, Number, SpecialQp};

/// What never changes about a QP, and goes into each of its contexts.
pub struct QpFacts {
    /// Its service.
    pub kind: QpType,
    /// Its number.
    pub number: Number,
    /// The number of its protection domain.
    pub pd: u32,
    /// The number of the domain of an XRC target.
    pub xrc_domain: Option<u32>,
    /// Whether programs control it.
    pub is_user: bool,
    /// Whether every send request has a completion.
    pub signal_all: bool,
    /// Its rings.
    pub shape: QpShape,
    /// If it cuts datagrams into segments, how long they can be.
    max_segmented_size: Option<u32>,
    uar: u32,
    send_cqn: u32,
    receive_cqn: u32,
    srqn: Option<u32>,
}

impl QpFacts {
    /// Whether it is QP0 or QP1 of a port.
    pub fn is_special(&self) -> bool {
        matches!(self.kind, QpType::Smi | QpType::Gsi)
    }

    /// Whether it has one peer.
    pub fn is_connected(&self) -> bool {
        !self.is_special() && self.kind != QpType::Ud
    }

    /// Its number, as commands and packets carry it.
    fn qpn(&self) -> u32 {
        match self.kind {
            QpType::XrcTarget => self.number.get() | TARGET_MARK,
            _ => self.number.get(),
        }
    }
}

/// A change to a QP, for [`DataPath::finish_qp`].
pub struct QpSetup<'a, C: DataPath> {
    /// The QP.
    pub facts: &'a QpFacts,
    /// Its memory.
    pub backing: &'a Backing<C>,
    /// The states before and after.
    pub transition: Transition,
    /// The attributes that change.
    pub change: &'a QpAttributes,
    /// The port that the QP has after the change.
    pub port: Port,
}

/// A queue pair.
pub struct Qp<C: DataPath> {
    _listening: Listening<QpHandle>,
    backing: Backing<C>,
    /// A program's library posts for itself.
    queues: Option<Pin<KBox<Queues<C>>>>,
    state: Pin<KBox<Mutex<State>>>,
    facts: QpFacts,
    pub(super) blocks_loopback: bool,
    hca: Arc<Hca<C>>,
}

impl<C: DataPath> Qp<C> {
    /// The number that the card knows the QP by.
    pub(super) fn qpn(&self) -> u32 {
        self.facts.qpn()
    }

    #[inline]
    fn queues(&self) -> Result<&Queues<C>> {
        self.queues.as_deref().ok_or(EINVAL)
    }
}

fn take_number<C: DataPath>(hca: &Hca<C>, kind: QpType, port: Option<Port>) -> Result<Number> {
    match (kind, port) {
        (QpType::Smi, Some(port)) => hca.special_qp(SpecialQp::Subnet, port),
        (QpType::Gsi, Some(port)) => hca.special_qp(SpecialQp::General, port),
        _ => hca.alloc_qp(),
    }
}

impl<C: DataPath> QueuePair<Verbs<C>> for Qp<C> {
    fn create(
        device: &Device<C>,
        init: QpInit<'_, Verbs<C>>,
        user: Option<&User<'_, C>>,
    ) -> Result<Self> {
        let (hca, pd) = (&device.hca, &*init.pd.pd);
        let is_xrc = matches!(init.kind, QpType::XrcInitiator | QpType::XrcTarget);
        if is_xrc && init.capacity.receive_requests != 0 {
            return Err(EINVAL);
        }
        let request = QpRequest {
            kind: init.kind,
            capacity: match init.kind {
                // It never sends, and its ring is kernel memory that no program is charged for.
                QpType::XrcTarget => QpCapacity::default(),
                _ => init.capacity,
            },
            has_srq: init.srq.is_some() || is_xrc,
            segmentation: init.segmentation,
        };
        let number = take_number(hca, init.kind, init.port)?;
        let qpn = number.get();
        let state = KBox::pin_init(new_mutex!(State::new(init.port)), GFP_KERNEL)?;
        let listening = Listeners::add(&device.events.qps, qpn, init.handle.clone())?;
        let (queues, (shape, backing)) = match user {
            Some(user) => (None, C::user_qp(device, user, &request)?),
            None => {
                let shape = device.limits.fit_kernel_qp(&request)?;
                let queues = Queues::new(device, &init, qpn, shape)?;
                let (pages, records) = (&queues.pages, &queues.records);
                let backing = Backing::kernel(hca, pd, AccessFlags::empty(), pages, records)?;
                (Some(queues), (shape, backing))
            }
        };
        let facts = QpFacts {
            kind: init.kind,
            number,
            pd: pd.number(),
            xrc_domain: init.xrc_domain.map(|domain| domain.number()),
            // The receive requests that a target carries out are those of programs.
            is_user: user.is_some() || is_xrc,
            signal_all: init.signal_all,
            shape,
            max_segmented_size: (init.segmentation)
                .then_some(device.config().attributes.max_segmented_size),
            uar: uar_of(hca, user.map(User::context)).index(),
            send_cqn: init.send_cq.number(),
            receive_cqn: init.receive_cq.number(),
            srqn: init.srq.map(|srq| srq.number()),
        };
        Ok(Self {
            _listening: listening,
            backing,
            queues,
            state,
            facts,
            blocks_loopback: init.block_multicast_loopback,
            hca: hca.clone(),
        })
    }

    fn number(&self) -> u32 {
        self.qpn()
    }

    fn capacity(&self) -> QpCapacity {
        self.facts.shape.capacity()
    }

    fn modify(&self, device: &Device<C>, change: &QpChange) -> Result {
        self.apply(&mut self.state.lock(), change)?;
        if self.facts.kind == QpType::Smi {
            device.forget_clock();
        }
        // Whoever drains a QP that has an SRQ waits for this event, which a failed card never sends.
        let drains = change.state == Some(QpState::Error) && self.facts.srqn.is_some();
        if drains && self.hca.commands().is_quiet() {
            (device.events).qp_event(self.qpn(), QpEvent::LastRequestReached);
        }
        Ok(())
    }

    fn query(&self, _device: &Device<C>) -> Result<QpAttributes> {
        self.read_back(&mut self.state.lock())
    }

    #[inline(always)]
    fn post_send(&self, device: &Device<C>, requests: &mut SendRequests<'_, Verbs<C>>) -> Result {
        self.queues()?.post_send(device, &self.backing, requests)
    }

    #[inline(always)]
    fn post_receive(&self, _device: &Device<C>, requests: &mut ReceiveRequests<'_>) -> Result {
        self.queues()?.post_receive(requests)
    }
}

impl<C: DataPath> Drop for Qp<C> {
    fn drop(&mut self) {
        self.take_back(&self.state.lock());
    }
}
