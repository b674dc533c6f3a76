// SPDX-License-Identifier: GPL-2.0

//! What runs unasked: the interrupt handler, the work that acts on events, and the watchdog.

use kernel::{
    prelude::*,
    str::CString,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
    time::Delta,
};
use rdma::platform::{Irq, IrqHandler, Work, WorkHandler};

use crate::{card::Register, firmware::Cause, verbs::Objects};

/// The numbers of the firmware's own queues, in hints. All others are CQs.
const REQUEST_QUEUE: u32 = 0;
const REPLY_QUEUE: u32 = 1;
const EVENT_QUEUE: u32 = 2;

const WATCHDOG_PERIOD: Delta = Delta::from_secs(1);
/// The unknown events that are logged in full, so that a stream of them cannot flood the log.
const LOGGED_EVENTS: u64 = 16;

pub(crate) struct Dispatcher {
    _irq: Irq<Interrupt>,
    _watchdog: Work<Watchdog>,
}

impl Dispatcher {
    pub(crate) fn new(objects: &Arc<Objects>) -> Result<Self> {
        let card = objects.firmware.card();
        let interrupt = Interrupt {
            objects: objects.clone(),
            hints_taken: Atomic::new(0),
            events: Work::new(Events {
                objects: objects.clone(),
                unknown: Atomic::new(0),
            })?,
        };
        let name = CString::try_from_fmt(fmt!("amso1100-rdma@{}", card.device().name()))?;
        let watchdog = Work::new(Watchdog {
            objects: objects.clone(),
        })?;
        watchdog.schedule(WATCHDOG_PERIOD);
        Ok(Self {
            _irq: Irq::new(card.vectors(), 0, name, interrupt)?,
            _watchdog: watchdog,
        })
    }
}

struct Interrupt {
    objects: Arc<Objects>,
    /// Only the handler uses it, and its runs do not overlap.
    hints_taken: Atomic<u32>,
    events: Work<Events>,
}

impl IrqHandler for Interrupt {
    fn handle(&self) -> bool {
        let firmware = &self.objects.firmware;
        let card = firmware.card();
        let status = card.read(Register::RnicStatus);
        if status == 0 || status == u32::MAX {
            return false;
        }
        card.write(Register::RnicStatus, status);
        // If the write were still on its way, it could clear the interrupt of a later hint.
        card.read(Register::RnicStatus);

        let owed = firmware
            .hint_count()
            .wrapping_sub(self.hints_taken.load(Relaxed) as u16);
        for queue in (0..owed).map_while(|_| card.take_hint()) {
            self.hints_taken.add(1, Relaxed);
            match queue {
                // Whoever waits for room there polls.
                REQUEST_QUEUE => {}
                REPLY_QUEUE => firmware.collect(),
                EVENT_QUEUE => {
                    firmware.collect();
                    self.events.schedule(Delta::ZERO);
                }
                cq => self.objects.signal_cq(cq),
            }
        }
        true
    }
}

/// Acts on the firmware's events, one at a time and in order.
struct Events {
    objects: Arc<Objects>,
    unknown: Atomic<u64>,
}

impl WorkHandler for Events {
    fn run(&self) -> Option<Delta> {
        let firmware = &self.objects.firmware;
        let device = firmware.card().device();
        let events = match firmware.take_events() {
            Ok(events) => events,
            Err(error) if error == EAGAIN => return Some(Delta::from_millis(10)),
            Err(_) => {
                dev_err!(
                    device,
                    "the firmware's position is outside the event queue\n"
                );
                firmware.abandon();
                return None;
            }
        };
        for event in &events {
            let (id, resource) = (event.header().id(), event.resource());
            dev_dbg!(device, "event {id:#04x} for resource type {resource}\n");
            if event.cause() == Cause::AdapterFailed {
                dev_err!(device, "the firmware reports a catastrophic error\n");
                firmware.abandon();
            } else if !self.objects.dispatch(event) {
                let count = self.unknown.fetch_add(1, Relaxed) + 1;
                if count <= LOGGED_EVENTS || count.is_power_of_two() {
                    dev_warn!(
                        device,
                        "unknown event {id:#04x} for resource type {resource} ({count} so far)\n"
                    );
                }
            }
        }
        (!events.is_empty()).then_some(Delta::ZERO)
    }
}

/// Finds a firmware that has stopped while programs only wait, and tells them.
struct Watchdog {
    objects: Arc<Objects>,
}

impl WorkHandler for Watchdog {
    fn run(&self) -> Option<Delta> {
        let objects = &self.objects;
        let is_in_use = objects.is_in_use();
        if is_in_use {
            // Any answer will do. Without one, the request abandons the card.
            let _ = objects.firmware.query();
        }
        if objects.firmware.is_abandoned() {
            objects.report_failure();
            return None;
        }
        if is_in_use {
            objects.end_overdue_connections();
        }
        Some(WATCHDOG_PERIOD)
    }
}
