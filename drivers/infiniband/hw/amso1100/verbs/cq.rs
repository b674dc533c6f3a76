// SPDX-License-Identifier: GPL-2.0

//! Completion queues.
//!
//! Most completions come from the card. Once it has let go of a QP, the requests that are left
//! are flushed by the driver, after everything that the card has reported.
//!
//! Polling locks the CQ, then the QP's slot in the table, then one of its work queues.

use kernel::{
    bitmap::BitmapVec,
    new_spinlock_irq,
    prelude::*,
    sync::{
        atomic::{Atomic, Full},
        Arc, SpinLockIrq,
    },
    time::Delta,
};
use rdma::{
    layout,
    platform::{DmaBlock, Layout, Work, WorkHandler},
    verbs::{Arm, CompletionQueue, Completions, CqHandle, CqInit},
};

use super::{
    objects::{qp_number, Claim, Owner, QP_NUMBERS},
    qp::Side,
    Device, Objects, Rnic, User,
};
use crate::{
    firmware::{
        message::{CreateCq, Header, Kind},
        Owned,
    },
    queue::{Inbound, Queue, Shape, CONTROL_SIZE},
};

layout! {
    pub(super) struct Entry[0x28] {
        /// That of the work request, with its outcome.
        0x00 header: Header;
        /// The QP's context.
        0x10 63:0 context: u64;
        0x20 31:0 received: u32;
    }
}

const SLOT_SIZE: u32 = 64;
/// The lowest queue number that is not one of the firmware's own.
const FIRST_QUEUE: u32 = 3;

/// Two bytes of the control block, and their values.
const ARMED: usize = 2;
const ARMED_AFTER_DMA: u8 = 0x81;
const TRIGGER: usize = 3;
const TRIGGER_NEXT: u8 = 2;
const TRIGGER_SOLICITED: u8 = 3;

/// Gives the consumer one event for each time that it arms, whether the card or a flush causes it.
pub(super) struct Signal {
    armed: Atomic<bool>,
    handle: CqHandle,
}

impl Signal {
    pub(super) fn fire(&self) {
        if self.armed.xchg(false, Full) {
            self.handle.completion();
        }
    }
}

/// Signals a flush. Whoever caused it may be the consumer's handler, or hold its locks.
struct Waker {
    objects: Arc<Objects>,
    queue: u32,
}

impl WorkHandler for Waker {
    fn run(&self) -> Option<Delta> {
        self.objects.signal_cq(self.queue);
        None
    }
}

struct Sources {
    queue: Inbound,
    /// The work queues that may have requests to flush, by [`Sources::mark`].
    flushing: BitmapVec,
    any_flushing: bool,
}

impl Sources {
    const MARKS: usize = QP_NUMBERS.end * 2;

    fn mark(&mut self, qp: usize, side: Side) {
        self.flushing.set_bit(qp * 2 + side as usize);
        self.any_flushing = true;
    }

    fn poll_card(&mut self, objects: &Objects, out: &mut Completions<'_>) -> Result {
        let mut taken = 0..self.queue.shape().depth();
        while !out.is_full() && taken.next().is_some() {
            let Some(entry) = self.queue.peek::<Entry>()? else {
                break;
            };
            // The entries of a QP that was destroyed or reset find nothing, and are dropped.
            objects
                .qps
                .with(qp_number(entry.context()), |qp| qp.complete(&entry, out));
            self.queue.advance();
        }
        Ok(())
    }

    fn poll_flushes(&mut self, objects: &Objects, out: &mut Completions<'_>) {
        while self.any_flushing && !out.is_full() {
            let Some(mark) = self.flushing.last_bit() else {
                self.any_flushing = false;
                break;
            };
            let side = Side::from_bit(mark as u64);
            if objects.qps.with(mark / 2, |qp| qp.flush(side, out)) != Some(false) {
                self.flushing.clear_bit(mark);
            }
        }
    }
}

/// The part of a CQ that its QPs use.
#[pin_data]
pub(super) struct Completer {
    /// The firmware's handle.
    pub(super) handle: u32,
    #[pin]
    sources: SpinLockIrq<Sources>,
    waker: Work<Waker>,
}

impl Completer {
    /// Runs `begin` with polling held off. If it returns true, that work queue is to be flushed.
    pub(super) fn flush(&self, qp: usize, side: Side, begin: impl FnOnce() -> bool) {
        let mut sources = self.sources.lock();
        if begin() {
            sources.mark(qp, side);
            self.waker.schedule(Delta::ZERO);
        }
    }
}

pub(crate) struct Cq {
    /// It goes first: the others hold the memory that the card writes to.
    _object: Owned,
    pub(super) completer: Arc<Completer>,
    signal: Arc<Signal>,
    queue: u32,
    capacity: u32,
    objects: Arc<Objects>,
    _claim: Claim,
}

impl CompletionQueue<Rnic> for Cq {
    fn create(device: &Device, init: CqInit, _user: Option<&User<'_>>) -> Result<Self> {
        let objects = &device.objects;
        let (firmware, card) = (&objects.firmware, objects.firmware.card());
        let shape = Shape::new(init.entries + 1, SLOT_SIZE, Entry::SIZE).ok_or(EINVAL)?;
        let claim = Claim::new(objects, Owner::Cq(init.handle.clone()))?;
        let signal = Signal {
            armed: Atomic::new(false),
            handle: init.handle,
        };
        let signal = Arc::new(signal, GFP_KERNEL)?;
        let flushing = BitmapVec::new(Sources::MARKS, GFP_KERNEL)?;
        let (slots, index) = (
            DmaBlock::new(card.function(), shape.size())?,
            firmware.index_word()?,
        );

        let request = CreateCq::zeroed()
            .with_index(index.address())
            .with_context(claim.context())
            .with_slots(slots.address())
            .with_slot_size(shape.slot())
            .with_depth(shape.depth().into());
        let created = firmware.call(request)?;
        // No QP uses it yet, so an error below may free the memory before it is destroyed.
        let object = Owned::new(firmware, Kind::Cq, created.handle());

        let control = card.region("CQ's control block", created.control(), CONTROL_SIZE)?;
        let sources = Sources {
            queue: Queue::new(shape, slots, index, control),
            flushing,
            any_flushing: false,
        };
        let queue = created.queue();
        let completer = try_pin_init!(Completer {
            handle: created.handle(),
            sources <- new_spinlock_irq!(sources),
            waker: Work::new(Waker { objects: objects.clone(), queue })?,
        });
        let completer = Arc::pin_init(completer, GFP_KERNEL)?;
        let inserted = match queue {
            ..FIRST_QUEUE => Err(ERANGE),
            _ => objects.cqs.insert(queue as usize, signal.clone()),
        };
        if inserted == Err(ERANGE) || inserted == Err(EEXIST) {
            dev_err!(card.device(), "bad queue number for a CQ: {queue}\n");
            return Err(EPROTO);
        }
        inserted.map(|()| Self {
            _object: object,
            completer,
            signal,
            queue,
            capacity: init.entries,
            objects: objects.clone(),
            _claim: claim,
        })
    }

    fn capacity(&self) -> u32 {
        self.capacity
    }

    fn poll(&self, _device: &Device, out: &mut Completions<'_>) -> Result {
        let mut sources = self.completer.sources.lock();
        let result = sources.poll_card(&self.objects, out);
        sources.poll_flushes(&self.objects, out);
        result
    }

    fn arm(&self, _device: &Device, arm: Arm) -> Result {
        self.signal.armed.xchg(true, Full);
        let sources = self.completer.sources.lock();
        let control = sources.queue.control();
        let trigger = match arm {
            Arm::Next => TRIGGER_NEXT,
            Arm::Solicited => TRIGGER_SOLICITED,
        };
        control.write8(TRIGGER, trigger);
        control.write8(ARMED, ARMED_AFTER_DMA);
        // Until the write has arrived, a completion could escape both the event and the next poll.
        control.read8(ARMED);
        Ok(())
    }

    fn may_have_missed_events(&self) -> bool {
        let sources = self.completer.sources.lock();
        sources.any_flushing || sources.queue.is_empty() == Ok(false)
    }
}

impl Drop for Cq {
    fn drop(&mut self) {
        // Before the firmware can give the number to another queue.
        self.objects.cqs.remove(self.queue as usize);
    }
}
