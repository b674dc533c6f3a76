// SPDX-License-Identifier: GPL-2.0

//! Polling, arming and cleaning the kernel's completion queues.

use core::marker::PhantomData;

use kernel::{
    pr_warn_once,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{atomic::Atomic, Arc},
};
use rdma::{
    layout, new_irq_lock,
    platform::{
        inline::{dma_wmb, rarely, wmb, Access},
        DmaPages, IrqLock, Layout, Mmio,
    },
    verbs::{Arm, Completion, Completions, QpHandle, Status},
};

use super::{
    entries::{CqSlots, Entries},
    polling::Polling,
    Cqe, CqeFormat,
};
use crate::{
    eq::Ownership,
    verbs::{
        ledger::{Awaits, Consumer},
        srq::SrqRing,
        wqe::{self, LINE, SEGMENT},
        DataPath, Formats, RecordKind, Records, Shape, Verbs,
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
    Sends(Consumer<{ LINE as usize }>),
    Receives(Consumer<{ SEGMENT as usize }>),
    Shared(Arc<SrqRing>),
}

impl Origin {
    /// Retires a request whose completion should have come before `entry`.
    #[cold]
    fn overtaken<C: Formats>(&self, entry: &C::Cqe) -> Option<u64> {
        match self {
            Self::Sends(queue) => queue.overtaken(queue.named_by(entry), Awaits::Signaled),
            Self::Receives(queue) if C::Cqe::NAMES_RECEIVES => {
                queue.overtaken(queue.named_by(entry), Awaits::All)
            }
            Self::Receives(_) | Self::Shared(_) => None,
        }
    }

    /// Retires the oldest request. What waits in an SRQ belongs to no QP, and is never flushed.
    fn flush(&self) -> Option<u64> {
        match self {
            Self::Sends(queue) => queue.oldest(),
            Self::Receives(queue) => queue.oldest(),
            Self::Shared(_) => None,
        }
    }

    fn is_busy(&self) -> bool {
        match self {
            Self::Sends(queue) => queue.is_busy(),
            Self::Receives(queue) => queue.is_busy(),
            Self::Shared(_) => false,
        }
    }

    fn reset(&self) {
        match self {
            Self::Sends(queue) => queue.reset(),
            Self::Receives(queue) => queue.reset(),
            Self::Shared(_) => {}
        }
    }
}

/// One half of one QP.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Half(u32);

impl Half {
    #[inline]
    fn new(qpn: u32, sends: bool) -> Self {
        // The number stays in the card's byte order, which saves swapping it.
        Self((qpn.swap_bytes() & !0xff) | u32::from(sends))
    }

    fn qpn(self) -> u32 {
        (self.0 & !0xff).swap_bytes()
    }

    #[inline(always)]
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
    state: IrqLock<State>,
    /// One more than the number of completion events so far.
    sequence: Atomic<u32>,
    /// A consumer that never arms the queue has no handler fit to be called.
    was_armed: Atomic<bool>,
    number: u32,
    slots: CqSlots,
    pub(super) pages: Arc<DmaPages>,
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
        let pages = DmaPages::new(verbs.hca.function(), shape.size())?;
        let pages = Arc::new(pages, GFP_KERNEL)?;
        let slots = CqSlots::new(Some(&pages), shape, || ())?;
        let ring = try_pin_init!(Self {
            state <- new_irq_lock!(state),
            sequence: Atomic::new(1),
            was_armed: Atomic::new(false),
            pages,
            records: verbs.records(number, RecordKind::Consumer, Some(RecordKind::Arming))?,
            number,
            slots,
        });
        let ring = Arc::pin_init(ring, GFP_KERNEL)?;
        ring.entries::<C>().prepare();
        Ok(ring)
    }

    #[inline(always)]
    fn entries<C: Formats>(&self) -> Entries<'_> {
        Entries {
            slots: &self.slots,
            ownership: C::FAMILY.event_ownership,
        }
    }

    #[inline(always)]
    pub(super) fn poll<C: Formats>(&self, out: &mut Completions<'_>) {
        self.state.with(
            #[inline(always)]
            |state| {
                let consumer = self.take::<C>(state, out);
                self.advance::<C>(state, consumer);
            },
        );
    }

    /// Moves entries to `out`, and returns the counter of the next.
    #[inline(always)]
    fn take<C: Formats>(&self, state: &State, out: &mut Completions<'_>) -> u32 {
        let mut polling = Polling::<C> {
            entries: self.entries::<C>(),
            consumer: state.consumer,
            out,
            _chip: PhantomData,
        };
        while !polling.out.is_full() {
            let Some(entry) = polling.entries.get(polling.consumer) else {
                break;
            };
            let half = Half::of::<C>(&entry.brief);
            let member = state.members.get(&half);
            let is_sound = match member {
                Some(Member { qp, origin }) => match origin {
                    Origin::Sends(queue) => polling.take_run::<true>(
                        entry,
                        qp,
                        #[inline(always)]
                        |it, _| queue.complete(Some(queue.named_by(it)), Awaits::Signaled, |_| 0),
                    ),
                    Origin::Receives(queue) => polling.take_run::<false>(
                        entry,
                        qp,
                        #[inline(always)]
                        |it, length| {
                            queue.complete(
                                C::Cqe::NAMES_RECEIVES.then(|| queue.named_by(it)),
                                Awaits::All,
                                #[inline(always)]
                                |wqe| wqe::room(wqe, C::RULES.receive_header, length),
                            )
                        },
                    ),
                    Origin::Shared(srq) => polling.take_run::<false>(
                        entry,
                        qp,
                        #[inline(always)]
                        |it, length| srq.complete::<C>(it, length),
                    ),
                },
                None => false,
            };
            if !is_sound {
                rarely();
                let entry = polling.entries.get(polling.consumer);
                let lost = member.zip(entry).and_then(|(member, entry)| {
                    let is_same = Half::of::<C>(&entry.brief) == half;
                    let id = is_same.then(|| member.origin.overtaken::<C>(&entry.brief.cast()))?;
                    Some((&member.qp, id?))
                });
                if let Some((qp, id)) = lost {
                    polling
                        .out
                        .push(qp, Completion::failure(id, Status::General, 0));
                    continue;
                }
                report_stray(self.number, half);
                polling.skip();
                // A card that works cannot get further before it is told of the new index.
                if polling.consumer.wrapping_sub(state.consumer) > self.slots.mask() {
                    break;
                }
            }
        }
        polling.consumer
    }

    /// Completes the requests that a failed card has left.
    #[inline(always)]
    pub(super) fn flush(&self, out: &mut Completions<'_>) {
        rarely();
        // This is inline so that `out` can stay in registers while the card works.
        self.state.with(
            #[inline(always)]
            |state| {
                for Member { qp, origin } in state.members.values() {
                    for id in core::iter::from_fn(|| origin.flush()).take(out.room()) {
                        out.push(qp, Completion::failure(id, Status::Flushed, 0));
                    }
                }
            },
        );
    }

    /// Whether the consumer relies on events, and has requests outstanding.
    pub(crate) fn is_awaited(&self) -> bool {
        let is_busy = |state: &mut State| state.members.values().any(|it| it.origin.is_busy());
        self.was_armed.read_once() && self.state.with(is_busy)
    }

    /// Tells the card that it may reuse the slots before `consumer`.
    #[inline(always)]
    fn advance<C: Formats>(&self, state: &mut State, consumer: u32) {
        if consumer == state.consumer {
            return;
        }
        state.consumer = consumer;
        // Orders our stores to the ring before the index: they must not land on a new entry.
        dma_wmb();
        self.records
            .counter()
            .write32(0, consumer & C::RULES.consumer_mask);
        if matches!(C::FAMILY.event_ownership, Ownership::HandedBack) {
            // Orders the index before later requests, whose entries need the room that it makes.
            dma_wmb();
        }
    }

    /// Notes that the card has answered the last arming. Calls do not overlap.
    #[inline]
    pub(crate) fn count_event(&self) {
        self.sequence
            .write_once(self.sequence.read_once().wrapping_add(1));
    }

    #[inline]
    pub(super) fn arm<C: Formats>(&self, doorbells: Option<&Mmio>, arm: Arm) {
        self.was_armed.write_once(true);
        let Some(doorbells) = doorbells else {
            return;
        };
        let doorbell = ArmDoorbell::zeroed()
            .with_sequence(self.sequence.read_once())
            .with_command(match arm {
                Arm::Solicited => ARM_SOLICITED,
                Arm::Next => ARM_NEXT,
            })
            .with_cqn(self.number)
            .with_consumer(self.records.counter().read32(0));
        C::record_arming(&self.records, doorbell);
        // Orders the record before the doorbell: the card reads the record if it drops the latter.
        wmb();
        doorbells.write64(ARM_REGISTER, doorbell.whole());
    }
}

#[cold]
fn report_stray(cqn: u32, half: Half) {
    pr_warn_once!(
        "CQ {:#x}: dropped an entry for no request of QP {:#x}\n",
        cqn,
        half.qpn()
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
        ring.state.with(|state| state.members.insert(node));
        Ok(Self {
            ring: ring.clone(),
            half,
            _chip: PhantomData,
        })
    }

    /// Removes the entries of a QP that has been reset, and forgets its requests.
    pub(crate) fn reset(&self) {
        self.ring.state.with(|state| {
            let Some(Member { origin, .. }) = state.members.get(&self.half) else {
                return;
            };
            let consumer = self.ring.entries::<C>().remove(state.consumer, |entry| {
                let ours = Half::of::<C>(entry) == self.half;
                if let (true, Origin::Shared(srq)) = (ours, origin) {
                    // An SRQ needs its slot back.
                    srq.complete::<C>(&entry.cast(), 0);
                }
                ours
            });
            origin.reset();
            self.ring.advance::<C>(state, consumer);
        });
    }
}

impl<C: Formats> Drop for Attachment<C> {
    fn drop(&mut self) {
        self.reset();
        // Freed only after the lock is released, since that may sleep.
        let _member = (self.ring.state).with(|state| state.members.remove_node(&self.half));
    }
}
