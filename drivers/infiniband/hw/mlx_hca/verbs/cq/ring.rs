// SPDX-License-Identifier: GPL-2.0

//! Polling, arming and cleaning the kernel's completion queues.

use core::marker::PhantomData;

use kernel::{
    pr_warn_once,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{
        atomic::{Atomic, Relaxed},
        barrier::{dma_mb, mb, Write},
        Arc, SpinLockIrq,
    },
};
use rdma::{
    layout, new_spinlock_irq,
    platform::{DmaPages, Layout, Mmio},
    verbs::{Arm, Completion, Completions, QpHandle, Status},
};

use super::{entries::Entries, Cqe, CqeFormat};
use crate::{
    eq::Ownership,
    verbs::{
        ledger::Consumer, srq::SrqRing, DataPath, Formats, RecordKind, Records, Shape, Slots, Verbs,
    },
};

const ARM_REGISTER: usize = 0x20;
const ARM_SOLICITED: u8 = 1;
const ARM_NEXT: u8 = 2;

layout! {
    /// Asks for a completion event.
    pub struct ArmDoorbell[8] {
        /// Tells this request from one that an event has already answered.
        0x00 29:28 sequence: u32;
        0x00 26:24 command: u8;
        0x00 23:0 cqn: u32;
        0x04 31:0 consumer: u32;
        0x00 31:0 first_word: u32;
        0x00 63:0 whole: u64;
    }
}

/// Where the requests come from that one half of a QP completes.
pub(crate) enum Origin {
    Sends(Consumer),
    Receives(Consumer),
    Shared(Arc<SrqRing>),
}

impl Origin {
    /// Retires the request that `entry` is for, and returns its identifier if there is one.
    #[inline(always)]
    fn complete<C: Formats>(&mut self, entry: &C::Cqe) -> Option<u64> {
        match self {
            Self::Receives(queue) if !C::Cqe::NAMES_RECEIVES => queue.complete(None),
            Self::Sends(queue) | Self::Receives(queue) => {
                queue.complete(Some(entry.counter(queue.shape())))
            }
            Self::Shared(srq) => srq.complete::<C>(entry),
        }
    }

    /// The QP's own queue. What waits in an SRQ belongs to no QP, and is never flushed.
    fn queue(&mut self) -> Option<&mut Consumer> {
        match self {
            Self::Sends(queue) | Self::Receives(queue) => Some(queue),
            Self::Shared(_) => None,
        }
    }
}

/// One half of one QP.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Half(u32);

impl Half {
    #[inline]
    fn new(qpn: u32, sends: bool) -> Self {
        Self((qpn << 1) | u32::from(sends))
    }

    #[inline]
    fn of<C: Formats>(entry: &Cqe) -> Self {
        Self::new(entry.qpn(), entry.cast::<C::Cqe>().completes_send())
    }
}

struct Member {
    qp: QpHandle,
    origin: Origin,
}

struct State {
    /// Counts the entries taken.
    consumer: u32,
    /// An entry can complete only what is in here, whatever the card writes.
    members: RBTree<Half, Member>,
}

/// A completion queue of the kernel.
#[pin_data]
pub(crate) struct CqRing {
    #[pin]
    state: SpinLockIrq<State>,
    /// One more than the number of completion events so far.
    sequence: Atomic<u32>,
    /// A consumer that never arms the queue has no handler fit to be called.
    was_armed: Atomic<bool>,
    number: u32,
    shape: Shape,
    pub(super) pages: DmaPages,
    pub(super) records: Records,
}

impl CqRing {
    pub(super) fn new<C: DataPath>(
        verbs: &Verbs<C>,
        number: u32,
        shape: Shape,
    ) -> Result<Arc<Self>> {
        let state = State {
            consumer: 0,
            members: RBTree::new(),
        };
        let ring = try_pin_init!(Self {
            state <- new_spinlock_irq!(state),
            sequence: Atomic::new(1),
            was_armed: Atomic::new(false),
            pages: DmaPages::new(verbs.hca.function(), shape.size())?,
            records: verbs.records(number, RecordKind::Consumer, Some(RecordKind::Arming))?,
            number,
            shape,
        });
        let ring = Arc::pin_init(ring, GFP_KERNEL)?;
        ring.entries::<C>().prepare();
        Ok(ring)
    }

    #[inline(always)]
    fn entries<C: Formats>(&self) -> Entries<'_, DmaPages> {
        Entries {
            slots: Slots {
                memory: &self.pages,
                shape: &self.shape,
            },
            ownership: C::FAMILY.event_ownership,
        }
    }

    #[inline]
    pub(super) fn poll<C: Formats>(&self, out: &mut Completions<'_>) {
        let entries = self.entries::<C>();
        let mut state = self.state.lock();
        let mut consumer = state.consumer;
        // A card that works cannot get further than this before it is told of the new index.
        let limit = consumer.wrapping_add(self.shape.entries);
        while !out.is_full() && consumer != limit {
            let Some(shared) = entries.get(consumer) else {
                break;
            };
            let entry: C::Cqe = shared.cast();
            let member = state.members.get_mut(&Half::of::<C>(&shared));
            match member.and_then(|member| Some((member.origin.complete::<C>(&entry)?, member))) {
                Some((id, member)) => out.push(&member.qp, entry.completion(id)),
                None => report_stray(self.number, shared.qpn()),
            }
            entries.release(consumer);
            consumer = consumer.wrapping_add(1);
        }
        self.advance::<C>(&mut state, consumer);
    }

    /// Completes the requests that a failed card has left.
    #[cold]
    pub(super) fn flush(&self, out: &mut Completions<'_>) {
        for Member { qp, origin } in self.state.lock().members.values_mut() {
            let left = core::iter::from_fn(|| origin.queue()?.complete(None));
            for id in left.take(out.room()) {
                out.push(qp, Completion::failure(id, Status::Flushed, 0));
            }
        }
    }

    /// Whether the consumer relies on events, and has requests outstanding.
    pub(crate) fn is_awaited(&self) -> bool {
        let is_busy = |member: &mut Member| member.origin.queue().is_some_and(|it| it.is_busy());
        self.was_armed.load(Relaxed) && self.state.lock().members.values_mut().any(is_busy)
    }

    /// Tells the card that it may reuse the slots before `consumer`.
    #[inline(always)]
    fn advance<C: Formats>(&self, state: &mut State, consumer: u32) {
        if consumer == state.consumer {
            return;
        }
        state.consumer = consumer;
        // Orders our stores to the ring before the index: they must not land on a new entry.
        dma_mb(Write);
        self.records
            .counter()
            .write32(0, consumer & C::RULES.consumer_mask);
        if matches!(C::FAMILY.event_ownership, Ownership::HandedBack) {
            // Orders the index before later requests, whose entries need the room that it makes.
            dma_mb(Write);
        }
    }

    /// Notes that the card has answered the last arming. Calls do not overlap.
    #[inline]
    pub(crate) fn count_event(&self) {
        self.sequence
            .store(self.sequence.load(Relaxed).wrapping_add(1), Relaxed);
    }

    #[inline]
    pub(super) fn arm<C: Formats>(&self, doorbells: Option<&Mmio>, arm: Arm) {
        self.was_armed.store(true, Relaxed);
        let Some(doorbells) = doorbells else {
            return;
        };
        let doorbell = ArmDoorbell::zeroed()
            .with_sequence(self.sequence.load(Relaxed))
            .with_command(match arm {
                Arm::Solicited => ARM_SOLICITED,
                Arm::Next => ARM_NEXT,
            })
            .with_cqn(self.number)
            .with_consumer(self.records.counter().read32(0));
        C::record_arming(&self.records, doorbell);
        // Orders the record before the doorbell: the card reads the record if it drops the latter.
        mb(Write);
        doorbells.write64(ARM_REGISTER, doorbell.whole());
    }
}

#[cold]
fn report_stray(cqn: u32, qpn: u32) {
    pr_warn_once!(
        "CQ {:#x}: dropped an entry for no request of QP {:#x}\n",
        cqn,
        qpn
    );
}

/// Lets one half of a kernel QP complete in a CQ. The QP must be in reset when this is dropped.
pub(crate) struct Attachment<C: Formats> {
    ring: Arc<CqRing>,
    half: Half,
    _chip: PhantomData<C>,
}

impl<C: Formats> Attachment<C> {
    pub(crate) fn new(ring: &Arc<CqRing>, qpn: u32, qp: QpHandle, origin: Origin) -> Result<Self> {
        let half = Half::new(qpn, matches!(origin, Origin::Sends(_)));
        let node = RBTreeNode::new(half, Member { qp, origin }, GFP_KERNEL)?;
        ring.state.lock().members.insert(node);
        Ok(Self {
            ring: ring.clone(),
            half,
            _chip: PhantomData,
        })
    }

    /// Removes the entries of a QP that has been reset, and forgets its requests.
    pub(crate) fn reset(&self) {
        let state = &mut *self.ring.state.lock();
        let Some(Member { origin, .. }) = state.members.get_mut(&self.half) else {
            return;
        };
        let consumer = self.ring.entries::<C>().remove(state.consumer, |entry| {
            let ours = Half::of::<C>(entry) == self.half;
            if ours {
                // An SRQ needs its slot back.
                origin.complete::<C>(&entry.cast());
            }
            ours
        });
        if let Some(queue) = origin.queue() {
            queue.reset();
        }
        self.ring.advance::<C>(state, consumer);
    }
}

impl<C: Formats> Drop for Attachment<C> {
    fn drop(&mut self) {
        self.reset();
        // Freed only after the lock is released, since that may sleep.
        let _member = self.ring.state.lock().members.remove_node(&self.half);
    }
}
