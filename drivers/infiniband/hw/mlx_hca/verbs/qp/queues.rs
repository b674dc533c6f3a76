// SPDX-License-Identifier: GPL-2.0

//! Posting to the kernel's QPs.

use kernel::{prelude::*, sync::SpinLockIrq};
use rdma::{
    ib::Port,
    new_spinlock_irq,
    platform::DmaPages,
    verbs::{
        Destination, QpAttributes, QpInit, QpState, QpType, ReceiveRequests, SendFlag, SendRequest,
        SendRequests,
    },
};

use super::headers::Envelope;
use crate::verbs::{
    cq::{Attachment, Origin},
    ledger::{self, Producer},
    wqe::{self, Batch, Message, Packet, Written},
    Backing, DataPath, Device, QpShape, RecordKind, Records, Shape, Slots, Verbs,
};

const MANAGEMENT_LANE: u8 = 15;
/// A Q_Key with this bit stands for the sending QP's own.
const OWN_QKEY: u32 = 1 << 31;

/// The attributes that the card would put into the headers of any QP but QP0 and QP1.
struct Special {
    port: Port,
    pkey_index: u16,
    qkey: u32,
    psn: u32,
}

struct Sender {
    producer: Producer,
    special: Option<Special>,
    /// Whether the consumer has put the QP into the error state, and expects flushes.
    is_draining: bool,
}

/// The send and receive queues of a kernel QP.
#[pin_data]
pub(super) struct Queues<C: DataPath> {
    #[pin]
    sender: SpinLockIrq<Sender>,
    #[pin]
    receiver: SpinLockIrq<Producer>,
    attachments: [Attachment<C>; 2],
    qpn: u32,
    kind: QpType,
    signal_all: bool,
    shape: QpShape,
    pub(super) pages: DmaPages,
    pub(super) records: Records,
}

impl<C: DataPath> Queues<C> {
    pub(super) fn new(
        verbs: &Verbs<C>,
        init: &QpInit<'_, Verbs<C>>,
        qpn: u32,
        shape: QpShape,
    ) -> Result<Pin<KBox<Self>>> {
        let (producer, sends) = ledger::new(&shape.send)?;
        let (receiver, receives) = ledger::new(&shape.receive)?;
        let receives = match init.srq {
            Some(srq) => Origin::Shared(srq.ring()?.clone()),
            None => Origin::Receives(receives),
        };
        let attachments = [
            Attachment::new(
                init.send_cq.ring()?,
                qpn,
                init.handle.clone(),
                Origin::Sends(sends),
            )?,
            Attachment::new(init.receive_cq.ring()?, qpn, init.handle.clone(), receives)?,
        ];
        let special = init.port.map(|port| Special {
            port,
            pkey_index: 0,
            qkey: 0,
            psn: 0,
        });
        let queues = try_pin_init!(Self {
            sender <- new_spinlock_irq!(Sender { producer, special, is_draining: false }),
            receiver <- new_spinlock_irq!(receiver),
            attachments,
            pages: DmaPages::new(verbs.hca.function(), shape.size())?,
            records: verbs.records(qpn, RecordKind::Receive, Some(RecordKind::Send))?,
            qpn,
            kind: init.kind,
            signal_all: init.signal_all,
            shape,
        });
        let queues = KBox::pin_init(queues, GFP_KERNEL)?;
        let receives = queues.slots(&queues.shape.receive);
        wqe::terminate_all(receives, C::RULES.receive_header);
        C::prepare_receives(receives);
        Ok(queues)
    }

    #[inline(always)]
    fn slots<'a>(&'a self, shape: &'a Shape) -> Slots<'a, DmaPages> {
        Slots {
            memory: &self.pages,
            shape,
        }
    }

    /// Removes what an earlier life has left in the send queue, before the card gets the QP.
    pub(super) fn prepare_sends(&self) {
        C::prepare_sends(self.slots(&self.shape.send));
    }

    /// Follows a change that the card has accepted.
    pub(super) fn follow(&self, state: QpState, change: &QpAttributes) {
        self.sender.lock().is_draining = state == QpState::Error;
        if let Some(special) = &mut self.sender.lock().special {
            special.pkey_index = change.pkey_index.unwrap_or(special.pkey_index);
            special.qkey = change.qkey.unwrap_or(special.qkey);
            special.psn = change.send_psn.unwrap_or(special.psn);
        }
        if state == QpState::Reset {
            self.attachments.iter().for_each(Attachment::reset);
            self.sender.lock().producer.reset();
            self.receiver.lock().reset();
            self.records.reset();
        }
    }

    #[inline]
    pub(super) fn post_receive(&self, requests: &mut ReceiveRequests<'_>) -> Result {
        let slots = self.slots(&self.shape.receive);
        let mut producer = self.receiver.lock();
        let result = requests.try_for_each(|request| {
            let wqe = slots.at(producer.reserve()?);
            wqe::scatter(wqe, C::RULES.receive_header, slots.shape, request.segments)?;
            producer.push(request.id);
            Ok(())
        });
        self.records.count_receives(producer.head());
        result
    }

    #[inline]
    pub(super) fn post_send(
        &self,
        device: &Device<C>,
        backing: &Backing<C>,
        requests: &mut SendRequests<'_, Verbs<C>>,
    ) -> Result {
        let announce = |batch| {
            if let Some(doorbells) = device.hca.doorbells() {
                C::announce(doorbells, &self.records, self.qpn, batch);
            }
        };
        let mut sender = self.sender.lock();
        // A flushed MAD counts as sent, so its sender would wait out every retry.
        let is_refused = device.hca.commands().is_stopped() && !sender.is_draining;
        let mut batch = Batch::default();
        let result = requests.try_for_each(|request| {
            if is_refused {
                return Err(EIO);
            }
            let counter = sender.producer.reserve()?;
            let written = self.write(device, backing, &mut sender.special, counter, &request)?;
            sender.producer.push(request.id());
            C::publish(self.slots(&self.shape.send), counter, written);
            batch.add(counter, written);
            if Some(batch.count) == C::RULES.max_batch {
                announce(core::mem::take(&mut batch));
            }
            Ok(())
        });
        if batch.count != 0 {
            announce(batch);
        }
        result
    }

    /// Writes the send WQE at `counter`, unless the request does not suit the QP.
    #[inline(always)]
    fn write(
        &self,
        device: &Device<C>,
        backing: &Backing<C>,
        special: &mut Option<Special>,
        counter: u32,
        request: &SendRequest<'_, Verbs<C>>,
    ) -> Result<Written> {
        let slots = self.slots(&self.shape.send);
        let too_long = request.segments().len() > slots.shape.segments as usize;
        if too_long || request.flags().contains(SendFlag::Inline) {
            return Err(EINVAL);
        }
        match self.kind {
            QpType::Rc | QpType::Uc => self
                .message(request)?
                .write_connected::<C>(slots.at(counter), self.kind),
            QpType::Ud => {
                let Destination { ah, qpn, qkey, .. } = request.destination()?;
                self.message(request)?.write_datagram::<C>(
                    slots.at(counter),
                    &ah.address,
                    qpn,
                    qkey,
                )
            }
            QpType::Smi | QpType::Gsi => {
                let ring_key = C::ring_key(&backing.ring).unwrap_or(0);
                let special = special.as_mut().ok_or(EINVAL)?;
                self.write_special(device, ring_key, special, counter, request)
            }
            QpType::XrcInitiator | QpType::XrcTarget => Err(EINVAL),
        }
    }

    #[inline(always)]
    fn message<'a>(&self, request: &SendRequest<'a, Verbs<C>>) -> Result<Message<'a>> {
        let flags = request.flags();
        Ok(Message {
            operation: request.operation()?,
            segments: request.segments(),
            signaled: self.signal_all | flags.contains(SendFlag::Signaled),
            solicited: flags.contains(SendFlag::Solicited),
            fence: flags.contains(SendFlag::Fence),
            checksums: flags.contains(SendFlag::IpChecksums),
        })
    }

    #[inline(never)]
    fn write_special(
        &self,
        device: &Device<C>,
        ring_key: u32,
        special: &mut Special,
        counter: u32,
        request: &SendRequest<'_, Verbs<C>>,
    ) -> Result<Written> {
        let (message, to) = (self.message(request)?, request.destination()?);
        let (route, is_qp0) = (&to.ah.route, self.kind == QpType::Smi);
        let (lane, pkey_index) = match (is_qp0, C::FAMILY.needs_lane) {
            (true, _) => (MANAGEMENT_LANE, special.pkey_index),
            (false, true) => (
                device.hca.lane(special.port, route.service_level),
                to.pkey_index,
            ),
            (false, false) => (0, to.pkey_index),
        };
        // A service level that maps to the management lane is one that must not be used.
        if !is_qp0 && lane == MANAGEMENT_LANE {
            return Err(EINVAL);
        }
        let envelope = Envelope {
            route,
            lane,
            pkey: device.cached_pkey(special.port, pkey_index)?,
            qkey: if to.qkey & OWN_QKEY == 0 {
                to.qkey
            } else {
                special.qkey
            },
            psn: special.psn,
            source_qpn: u32::from(!is_qp0),
            destination_qpn: to.qpn,
            solicited: message.solicited,
            immediate: message.send_opcode()?.1,
            payload_bytes: message
                .segments
                .iter()
                .map(|piece| piece.length as usize)
                .sum(),
        };
        special.psn = special.psn.wrapping_add(1);
        let headers = envelope.headers();
        let packet = Packet {
            headers: headers.bytes(),
            route,
            on_lane_15: is_qp0,
            ring_key,
        };
        message.write_packet::<C>(self.slots(&self.shape.send), counter, &packet)
    }
}
