// SPDX-License-Identifier: GPL-2.0

//! Posting to the kernel's QPs.

use kernel::{prelude::*, sync::Arc};
use rdma::{
    ib::Port,
    new_irq_lock,
    platform::{inline::rarely, DmaPages, DmaSlot, IrqLock},
    verbs::{
        Destination, QpAttributes, QpInit, QpState, QpType, ReceiveRequests, SendFlag, SendRequest,
        SendRequests,
    },
};

use super::headers::Envelope;
use crate::{
    verbs::{
        cq::{Attachment, Origin},
        ledger::{self, Posting, Producer},
        wqe::{self, Addressee, Batch, Options, Packet, Written, LINE, SEGMENT},
        Backing, DataPath, Device, QpShape, ReceiveSlots, RecordKind, Records, SendSlots, Verbs,
    },
    Hca,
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
    producer: Producer<{ LINE as usize }>,
    special: Option<Special>,
    /// Whether the consumer has put the QP into the error state, and expects flushes.
    is_draining: bool,
}

/// The send and receive queues of a kernel QP.
#[pin_data]
pub(super) struct Queues<C: DataPath> {
    #[pin]
    sender: IrqLock<Sender>,
    #[pin]
    receiver: IrqLock<Producer<{ SEGMENT as usize }>>,
    attachments: [Attachment<C>; 2],
    qpn: u32,
    kind: QpType,
    options: Options,
    pub(super) pages: Arc<DmaPages>,
    pub(super) records: Records,
}

impl<C: DataPath> Queues<C> {
    pub(super) fn new(
        verbs: &Verbs<C>,
        init: &QpInit<'_, Verbs<C>>,
        qpn: u32,
        shape: QpShape,
    ) -> Result<Pin<KBox<Self>>> {
        let pages = DmaPages::new(verbs.hca.function(), shape.size())?;
        let pages = Arc::new(pages, GFP_KERNEL)?;
        let receives = ReceiveSlots::empty(Some(&pages), shape.receive)?;
        wqe::terminate_all(&receives, C::RULES.receive_header);
        C::prepare_receives(&receives);
        let (producer, sends) = ledger::new(SendSlots::empty(Some(&pages), shape.send)?)?;
        let (receiver, receives) = ledger::new(receives)?;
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
            sender <- new_irq_lock!(Sender { producer, special, is_draining: false }),
            receiver <- new_irq_lock!(receiver),
            attachments,
            pages,
            records: verbs.records(qpn, RecordKind::Receive, Some(RecordKind::Send))?,
            qpn,
            kind: init.kind,
            options: Options::new::<C>(init.signal_all),
        });
        KBox::pin_init(queues, GFP_KERNEL)
    }

    /// Removes what an earlier life has left in the send queue, before the card gets the QP.
    pub(super) fn prepare_sends(&self) {
        let ledger = self.sender.with(|sender| sender.producer.share());
        C::prepare_sends(&ledger.slots);
    }

    /// Follows a change that the card has accepted.
    pub(super) fn follow(&self, state: QpState, change: &QpAttributes) {
        self.sender.with(|sender| {
            sender.is_draining = state == QpState::Error;
            if let Some(special) = &mut sender.special {
                special.pkey_index = change.pkey_index.unwrap_or(special.pkey_index);
                special.qkey = change.qkey.unwrap_or(special.qkey);
                special.psn = change.send_psn.unwrap_or(special.psn);
            }
        });
        if state == QpState::Reset {
            let [sends, receives] = &self.attachments;
            self.sender.with(|sender| {
                sends.reset();
                sender.producer.reset();
            });
            self.receiver.with(|producer| {
                receives.reset();
                producer.reset();
            });
            self.records.reset();
        }
    }

    #[inline(always)]
    pub(super) fn post_receive(&self, requests: &mut ReceiveRequests<'_>) -> Result {
        self.receiver.with(
            #[inline(always)]
            |producer| {
                let mut posting = producer.begin();
                let room = posting.slots().shape.segments;
                let result = requests.try_each(
                    #[inline(always)]
                    |request| {
                        let wqe = posting.reserve(request.id)?;
                        wqe::scatter(wqe, C::RULES.receive_header, room, request.segments)?;
                        posting.push();
                        Ok(())
                    },
                );
                posting.commit();
                self.records.count_receives(posting.head());
                result
            },
        )
    }

    #[inline(always)]
    pub(super) fn post_send(
        &self,
        device: &Device<C>,
        backing: &Backing<C>,
        requests: &mut SendRequests<'_, Verbs<C>>,
    ) -> Result {
        self.sender.with(
            #[inline(always)]
            |sender| {
                let hca = &*device.hca;
                // A flushed MAD counts as sent, so its sender would wait out every retry.
                if hca.commands().is_stopped() && !sender.is_draining {
                    rarely();
                    return Err(EIO);
                }
                let mut sending = Sending::new(self, hca, sender.producer.begin());
                let slots = sending.posting.slots();
                // Each kind of QP gets a loop of its own.
                let result = match self.kind {
                    QpType::Rc | QpType::Uc => requests.try_each(
                        #[inline(always)]
                        |request| sending.connected(request),
                    ),
                    QpType::Ud => requests.try_each(
                        #[inline(always)]
                        |request| sending.datagram(request),
                    ),
                    _ => requests.try_each(
                        #[inline(always)]
                        |request| {
                            let (wqe, counter) =
                                (sending.reserve(&request)?, sending.posting.head());
                            let special = sender.special.as_mut().ok_or(EINVAL)?;
                            self.write_special(device, backing, special, slots, counter, request)
                                .map(|written| sending.publish(wqe, written))
                        },
                    ),
                };
                sending.announce();
                result
            },
        )
    }

    #[inline(never)]
    fn write_special(
        &self,
        device: &Device<C>,
        backing: &Backing<C>,
        special: &mut Special,
        slots: &SendSlots,
        counter: u32,
        request: SendRequest<'_, Verbs<C>>,
    ) -> Result<Written> {
        let to = request.destination()?;
        let immediate = wqe::immediate_of(request.operation()?)?;
        let (flags, segments) = (request.flags(), request.segments());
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
            solicited: flags.contains(SendFlag::Solicited),
            immediate,
            payload_bytes: segments.iter().map(|piece| piece.length as usize).sum(),
        };
        special.psn = special.psn.wrapping_add(1);
        let headers = envelope.headers();
        let packet = Packet {
            headers: headers.bytes(),
            has_immediate: immediate.is_some(),
            route,
            on_lane_15: is_qp0,
            ring_key: C::ring_key(&backing.ring).unwrap_or(0),
        };
        let message = self.options.message(flags, segments, |written| written);
        message.write_packet::<C>(slots, counter, &packet)
    }
}

/// One call's posting to a send queue.
struct Sending<'a, C: DataPath> {
    queues: &'a Queues<C>,
    hca: &'a Hca<C>,
    posting: Posting<'a, { LINE as usize }>,
    /// The counter of the first WQE that has not been announced, and that WQE.
    start: u32,
    first: Written,
}

impl<'a, C: DataPath> Sending<'a, C> {
    #[inline(always)]
    fn new(
        queues: &'a Queues<C>,
        hca: &'a Hca<C>,
        posting: Posting<'a, { LINE as usize }>,
    ) -> Self {
        Self {
            queues,
            hca,
            start: posting.head(),
            first: Written::default(),
            posting,
        }
    }

    /// Returns the slot for `request`, if there is one that its gather list fits.
    #[inline(always)]
    fn reserve(&mut self, request: &SendRequest<'_, Verbs<C>>) -> Result<DmaSlot<'a>> {
        let wqe = self.posting.reserve(request.id())?;
        if request.segments().len() > self.posting.slots().shape.segments as usize {
            rarely();
            return Err(EINVAL);
        }
        Ok(wqe)
    }

    #[inline(always)]
    fn connected(&mut self, request: SendRequest<'_, Verbs<C>>) -> Result {
        let (queues, wqe) = (self.queues, self.reserve(&request)?);
        let message = queues.options.message(
            request.flags(),
            request.segments(),
            #[inline(always)]
            |written| self.publish(wqe, written),
        );
        request.with_operation(
            #[inline(always)]
            |operation| message.write_connected::<C>(wqe, operation, queues.kind == QpType::Rc),
        )
    }

    #[inline(always)]
    fn datagram(&mut self, request: SendRequest<'_, Verbs<C>>) -> Result {
        let (queues, wqe) = (self.queues, self.reserve(&request)?);
        let Destination { ah, qpn, qkey, .. } = request.destination()?;
        let address = &ah.address;
        let to = Addressee { address, qpn, qkey };
        let message = queues.options.message(
            request.flags(),
            request.segments(),
            #[inline(always)]
            |written| self.publish(wqe, written),
        );
        match request.segmentation() {
            Some(how) => message.write_segmented::<C>(wqe, &to, how),
            None => request.with_operation(
                #[inline(always)]
                |operation| message.write_datagram(wqe, &to, wqe::immediate_of(operation)?),
            ),
        }
    }

    /// Makes the reserved slot part of the queue.
    #[inline(always)]
    fn publish(&mut self, wqe: DmaSlot<'_>, written: Written) {
        let counter = self.posting.head();
        self.posting.push();
        self.posting.commit();
        C::publish(self.posting.slots(), counter, wqe, written);
        if counter == self.start {
            self.first = written;
        } else if Some(self.posting.head().wrapping_sub(self.start)) == C::RULES.max_batch {
            rarely();
            self.announce();
        }
    }

    /// Tells the card about the WQEs that were published since the last time.
    #[inline(always)]
    fn announce(&mut self) {
        let start = core::mem::replace(&mut self.start, self.posting.head());
        let batch = Batch {
            start,
            count: self.start.wrapping_sub(start),
            first: self.first,
        };
        if batch.count != 0 {
            if let Some(doorbells) = self.hca.doorbells() {
                C::announce(doorbells, &self.queues.records, self.queues.qpn, batch);
            }
        }
    }
}
