// SPDX-License-Identifier: GPL-2.0

//! Queue pairs: creating them, and their data path.

mod connection;
mod ledger;
mod request;
mod work_queue;

pub(super) use self::work_queue::Side;

use core::ops::Deref;

use kernel::{
    new_mutex, new_spinlock_irq,
    prelude::*,
    sync::{Arc, Mutex, SpinLockIrq},
};
use rdma::verbs::{
    self, Completions, QpAttributes, QpCapacity, QpChange, QpHandle, QpInit, QpType, ReadDepths,
    ReceiveRequests, SendFlag, SendRequests,
};

use self::{
    connection::Control,
    request::WorkRequest,
    work_queue::{Demand, Mode, WorkQueue},
};
use super::{
    cq::{Completer, Entry},
    memory::Domain,
    objects::QP_NUMBERS,
    Device, Objects, Rnic, User,
};
use crate::firmware::{
    message::{CreateQp, Kind},
    Firmware, Owned,
};

/// What a QP is made from, at first and after each reset.
struct Plan {
    number: usize,
    capacity: QpCapacity,
    max_depths: ReadDepths,
    domain: Domain,
    send_cq: Arc<Completer>,
    receive_cq: Arc<Completer>,
    objects: Arc<Objects>,
}

/// A QP of the firmware, and the context that it reports with.
struct Instance {
    object: Owned,
    context: u64,
}

impl Plan {
    /// Returns a new QP of the firmware, with its send and receive queues.
    fn build(&self) -> Result<(Instance, WorkQueue, WorkQueue)> {
        let (firmware, capacity) = (&self.objects.firmware, &self.capacity);
        let context = self.objects.new_context(self.number);
        let (send_index, receive_index) = (firmware.index_word()?, firmware.index_word()?);
        let request = CreateQp::zeroed()
            .with_send_index(send_index.address())
            .with_receive_index(receive_index.address())
            .with_context(context)
            .with_send_cq(self.send_cq.handle)
            .with_receive_cq(self.receive_cq.handle)
            .with_send_depth(capacity.send_requests + 1)
            .with_receive_depth(capacity.receive_requests + 1)
            .with_reads(true)
            .with_writes(true)
            .with_answers_reads(true)
            .with_send_segments(capacity.send_segments)
            .with_write_segments(capacity.send_segments)
            .with_receive_segments(capacity.receive_segments)
            .with_ord(self.max_depths.outbound.into())
            .with_ird(self.max_depths.inbound.into())
            .with_domain(self.domain.id());
        let created = firmware.call(request)?;
        let object = Owned::new(firmware, Kind::Qp, created.handle());

        let send = Demand {
            side: Side::Send,
            requests: capacity.send_requests,
            slot_size: request::send_size(capacity.send_segments as usize),
            context,
        };
        let receive = Demand {
            side: Side::Receive,
            requests: capacity.receive_requests,
            slot_size: request::receive_size(capacity.receive_segments as usize),
            context,
        };
        let card = firmware.card();
        Ok((
            Instance { object, context },
            WorkQueue::new(card, send, send_index, created.send_depth(), created.send())?,
            WorkQueue::new(
                card,
                receive,
                receive_index,
                created.receive_depth(),
                created.receive(),
            )?,
        ))
    }
}

impl Drop for Plan {
    fn drop(&mut self) {
        self.objects.qp_numbers.free(self.number);
    }
}

/// A QP, as the verbs, its CQs and its events share it.
#[pin_data]
pub(crate) struct QueuePair {
    /// It goes first: the queues hold memory that the card may write to.
    #[pin]
    control: Mutex<Control>,
    #[pin]
    send: SpinLockIrq<WorkQueue>,
    #[pin]
    receive: SpinLockIrq<WorkQueue>,
    signal_all: bool,
    plan: Plan,
    /// It goes last: destruction waits for it.
    pub(super) handle: QpHandle,
}

impl QueuePair {
    fn firmware(&self) -> &Firmware {
        &self.plan.objects.firmware
    }

    fn queue(&self, side: Side) -> &SpinLockIrq<WorkQueue> {
        match side {
            Side::Send => &self.send,
            Side::Receive => &self.receive,
        }
    }

    /// Runs `change` on a queue, and tells its CQ if it then has requests to flush.
    fn announce_flush(&self, side: Side, change: impl FnOnce(&mut WorkQueue)) {
        let cq = match side {
            Side::Send => &self.plan.send_cq,
            Side::Receive => &self.plan.receive_cq,
        };
        cq.flush(self.plan.number, side, || {
            let mut queue = self.queue(side).lock();
            change(&mut queue);
            queue.has_flushes()
        });
    }

    fn post(&self, side: Side, id: u64, request: &WorkRequest) -> Result {
        let mut queue = self.queue(side).lock();
        queue.post(self.firmware().card(), id, request)?;
        let has_flushes = queue.has_flushes();
        drop(queue);
        if has_flushes {
            self.announce_flush(side, |_| {});
        }
        Ok(())
    }

    /// Adds the completion that the card has reported in `entry`, if it is genuine.
    pub(super) fn complete(&self, entry: &Entry, out: &mut Completions<'_>) {
        let side = Side::from_bit(entry.header().cookie());
        if let Some(completion) = self.queue(side).lock().complete(entry) {
            out.push(&self.handle, completion);
        }
    }

    /// Adds the completions of requests that are to be flushed. Returns whether that was all.
    pub(super) fn flush(&self, side: Side, out: &mut Completions<'_>) -> bool {
        let mut queue = self.queue(side).lock();
        for completion in (0..out.room()).map_while(|_| queue.flush_one()) {
            out.push(&self.handle, completion);
        }
        !queue.has_flushes()
    }
}

/// The consumer's reference to a [`QueuePair`].
pub(crate) struct Qp(Arc<QueuePair>);

impl Deref for Qp {
    type Target = QueuePair;

    fn deref(&self) -> &QueuePair {
        &self.0
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        self.plan.objects.qps.remove(self.plan.number);
    }
}

/// Checks the size that a consumer wants. The firmware has no empty queue or list.
fn grant(device: &Device, wanted: QpCapacity) -> Result<QpCapacity> {
    let limits = &device.config().attributes;
    let within = |value: u32, limit| {
        Some(value.max(1))
            .filter(|&value| value <= limit)
            .ok_or(EINVAL)
    };
    Ok(QpCapacity {
        send_requests: within(wanted.send_requests, limits.max_qp_wr)?,
        send_segments: within(wanted.send_segments, limits.max_send_sge)?,
        // Programs ask for this as an option, and look at what they got.
        inline_bytes: 0,
        receive_requests: within(wanted.receive_requests, limits.max_qp_wr)?,
        receive_segments: within(wanted.receive_segments, limits.max_recv_sge)?,
    })
}

impl verbs::QueuePair<Rnic> for Qp {
    fn create(device: &Device, init: QpInit<'_, Rnic>, _user: Option<&User<'_>>) -> Result<Self> {
        if init.kind != QpType::Rc {
            return Err(EOPNOTSUPP);
        }
        let (objects, capacity) = (&device.objects, grant(device, init.capacity)?);
        let plan = Plan {
            number: objects.qp_numbers.take(1, QP_NUMBERS)?,
            capacity,
            max_depths: super::max_depths(device),
            domain: init.pd.clone(),
            send_cq: init.send_cq.completer.clone(),
            receive_cq: init.receive_cq.completer.clone(),
            objects: objects.clone(),
        };
        let (instance, send, receive) = plan.build()?;
        let control = Control::new(instance, plan.max_depths);
        let qp = pin_init!(QueuePair {
            control <- new_mutex!(control),
            send <- new_spinlock_irq!(send),
            receive <- new_spinlock_irq!(receive),
            signal_all: init.signal_all,
            plan,
            handle: init.handle,
        });
        let qp = Self(Arc::pin_init(qp, GFP_KERNEL)?);
        objects.qps.insert(qp.plan.number, qp.0.clone())?;
        // The watchdog fails the QPs of an abandoned card once, and may have missed this one.
        match objects.firmware.is_abandoned() {
            true => Err(EIO),
            false => Ok(qp),
        }
    }

    fn number(&self) -> u32 {
        self.plan.number as u32
    }

    fn capacity(&self) -> QpCapacity {
        self.plan.capacity
    }

    fn modify(&self, _device: &Device, change: &QpChange) -> Result {
        self.change(change)
    }

    fn query(&self, _device: &Device) -> Result<QpAttributes> {
        Ok(self.control.lock().attributes())
    }

    fn post_send(&self, _device: &Device, requests: &mut SendRequests<'_, Rnic>) -> Result {
        requests.try_for_each(|wr| {
            if wr.segments().len() > self.plan.capacity.send_segments as usize {
                return Err(EINVAL);
            }
            let flags = wr.flags().with(SendFlag::Signaled, self.signal_all);
            let request = WorkRequest::send(wr.operation()?, flags, wr.segments())?;
            self.post(Side::Send, wr.id(), &request)
        })
    }

    fn post_receive(&self, _device: &Device, requests: &mut ReceiveRequests<'_>) -> Result {
        requests.try_for_each(|wr| {
            if wr.segments.len() > self.plan.capacity.receive_segments as usize {
                return Err(EINVAL);
            }
            self.post(Side::Receive, wr.id, &WorkRequest::receive(wr.segments)?)
        })
    }
}
