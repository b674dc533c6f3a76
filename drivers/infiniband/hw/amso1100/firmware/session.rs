// SPDX-License-Identifier: GPL-2.0

//! Starting and stopping the firmware.

use kernel::{
    io::poll::read_poll_timeout,
    prelude::*,
    sizes::SZ_4M,
    sync::{
        atomic::{Relaxed, Release},
        Arc,
    },
    time::Delta,
};
use rdma::platform::{DmaBlock, Layout};

use super::{
    inbox::Inbox,
    message::{body, AnyReply, Close, Header, Init, Open, Request, Terminate, LONGEST_REQUEST},
    Event, Firmware,
};
use crate::{
    card::{Card, QueueFields, Region, Register},
    queue::{IndexPool, IndexWord, Outbound, Queue, Shape, CONTROL_SIZE},
};

/// The most memory that one of the firmware's own queues may ask for.
const LARGEST_QUEUE: usize = SZ_4M;

/// How long the firmware gets to act on [`Terminate`], which has no reply.
const TERMINATE_TIME: Delta = Delta::from_secs(2);
const TERMINATE_PAUSE: Delta = Delta::from_millis(1);

/// Checks the register page's description of the three queues, and builds them.
pub(super) fn queues(card: &Card, indices: &Arc<IndexPool>) -> Result<(Outbound, Inbox)> {
    let (device, page) = (card.device(), card.page());
    let window = page.pci_window_size();
    if card.find_region(window & !3, 0).is_none() {
        dev_err!(device, "bad window size: {window} bytes\n");
        return Err(EPROTO);
    }
    let region = |name: &str, offset: u32, size: usize| -> Result<Region> {
        if offset as usize + size > window as usize {
            dev_err!(
                device,
                "bad offset of the {name}: {size} bytes at {offset:#x} leave the window\n"
            );
            return Err(EPROTO);
        }
        card.region(name, offset, size)
    };
    let common = |name: &str, fields: QueueFields, needed: usize| {
        let (depth, slot) = (fields.q_size(), fields.msg_size());
        let shape = Shape::new(depth, slot, needed).filter(|shape| shape.size() <= LARGEST_QUEUE);
        let Some(shape) = shape else {
            dev_err!(
                device,
                "bad size of the {name}: {depth} slots of {slot} bytes\n"
            );
            return Err(EPROTO);
        };
        let control = region(name, fields.shared(), CONTROL_SIZE)?;
        Ok((shape, IndexWord::new(indices)?, control))
    };
    let inbound = |name, fields, needed| -> Result<_> {
        let (shape, peer, control) = common(name, fields, needed)?;
        let slots = DmaBlock::new(card.function(), shape.size())?;
        Ok(Queue::new(shape, slots, peer, control))
    };

    let (shape, peer, control) = common("request queue", page.q0(), LONGEST_REQUEST)?;
    let slots = region("request queue", page.q0().pool_start(), shape.size())?;
    let replies = inbound("reply queue", page.q1(), AnyReply::SIZE)?;
    let events = inbound("event queue", page.q2(), Event::SHORTEST)?;
    Ok((
        Queue::new(shape, slots, peer, control),
        Inbox::new(replies, events),
    ))
}

/// The time in which the firmware runs for this driver. Afterwards, it cannot reach host memory.
pub(crate) struct Session {
    firmware: Arc<Firmware>,
    is_open: bool,
}

impl Session {
    /// Starts the firmware. Its interrupt must already have a handler.
    pub(crate) fn open(firmware: &Arc<Firmware>) -> Result<Self> {
        let init = Self::prepare(firmware)?;
        let mut session = Self {
            firmware: firmware.clone(),
            is_open: false,
        };
        firmware.card.function().set_bus_master(true);
        firmware.card.write(Register::InterruptDisable, 0);
        firmware.post(init, &[])?;
        let opened = firmware.call(Open::zeroed().with_context(1).with_privileged(true));
        let opened = opened.inspect_err(|error| {
            dev_err!(
                firmware.card.device(),
                "cannot open the adapter: {error:?}\n"
            );
        })?;
        firmware.rnic.store(opened.handle(), Relaxed);
        session.is_open = true;
        Ok(session)
    }

    fn prepare(firmware: &Firmware) -> Result<Init> {
        let requests = &firmware.requests.lock().queue;
        // A firmware that has not terminated would go on writing to an earlier driver's memory.
        let position = || Ok(requests.published());
        if read_poll_timeout(position, |&at| at == 0, TERMINATE_PAUSE, TERMINATE_TIME).is_err() {
            dev_err!(
                firmware.card.device(),
                "the firmware has not shut down since its last use; the card needs a reset\n"
            );
            return Err(EBUSY);
        }
        let inbox = firmware.inbox.lock();
        let (replies, events) = inbox.queues();
        Ok(Init::zeroed()
            .with_hint_count(firmware.hint_count.address())
            .with_request_index(requests.peer().address())
            .with_reply_index(replies.peer().address())
            .with_reply_slots(replies.slots().address())
            .with_event_index(events.peer().address())
            .with_event_slots(events.slots().address()))
    }

    /// Queues [`Terminate`] even for an abandoned firmware, which may yet wake up and read it.
    fn terminate(&self, queue: &mut Outbound) -> Result {
        let header = Header::zeroed().with_id(Terminate::ID);
        let send = |queue: &mut Outbound| {
            if queue.is_full()? {
                return Err(EBUSY);
            }
            queue.push(&[header.bytes(), body(&Terminate::zeroed())])
        };
        send(queue)?;
        if self.firmware.is_abandoned() {
            // The next probe must not mistake a position that has wrapped for one that was cleared.
            return match queue.position() {
                0 => send(queue),
                _ => Ok(()),
            };
        }
        let is_cleared = || queue.position() != 0 && queue.published() == 0;
        let taken = || Ok(queue.is_empty()? || is_cleared());
        read_poll_timeout(taken, |&taken| taken, TERMINATE_PAUSE, TERMINATE_TIME).map(drop)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.is_open {
            // Whatever the answer, the card is isolated below.
            let _ = self.firmware.call(Close::zeroed());
        }
        let mut requests = self.firmware.requests.lock();
        if let Err(error) = self.terminate(&mut requests.queue) {
            dev_warn!(
                self.firmware.card.device(),
                "the firmware does not shut down: {error:?}\n"
            );
        }
        self.firmware.card.isolate();
        // Events that are still waiting must not lead to further requests.
        self.firmware.abandoned.store(true, Release);
    }
}
