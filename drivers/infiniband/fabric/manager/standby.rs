// SPDX-License-Identifier: GPL-2.0

//! Standing by for another manager.

use kernel::prelude::*;
use routing::Guid;

use super::{Office, Stage};
use crate::{
    election::{Command, Role},
    failure::Outcome,
    inbox::Mail,
    log::Millis,
    subnet::ManagerRecord,
    sweep::Sweeper,
};

/// The master is asked this often, and taken for gone after so many misses in a row.
const POLL: Millis = 1000;
const MAX_MISSES: u32 = 4;
/// A junior master is reminded this often to hand over.
const REMINDER: Millis = 10_000;
/// A senior manager has this long to become master.
const PATIENCE: Millis = 60_000;

/// Keeps watch on the master.
pub(super) struct Watch<'a> {
    sweeper: KBox<Sweeper<'a>>,
    master: ManagerRecord,
    misses: u32,
    poll_at: Millis,
    remind_at: Millis,
    give_up_at: Millis,
}

impl<'a> Watch<'a> {
    pub(super) fn new(
        office: &mut Office<'a>,
        sweeper: KBox<Sweeper<'a>>,
        master: ManagerRecord,
    ) -> Self {
        let (guid, priority) = (master.info.guid(), master.info.priority());
        office.trusts_map = false;
        office.take_role(Role::Standby, "standby", guid);
        office.wire.log.info(format_args!(
            "standing by for {guid:#018x}, priority {priority}"
        ));
        Self {
            sweeper,
            master,
            misses: 0,
            poll_at: 0,
            remind_at: 0,
            give_up_at: office.wire.clock.now() + PATIENCE,
        }
    }

    pub(super) fn due(&self) -> Millis {
        self.poll_at
    }

    #[inline(never)]
    pub(super) fn step(
        &mut self,
        office: &mut Office<'a>,
        mail: &Mail,
    ) -> Outcome<Option<Stage<'a>>> {
        let (wire, guid) = (office.wire, self.master.info.guid());
        let now = wire.clock.now();
        if mail.priority_changed {
            (self.poll_at, self.remind_at) = (0, 0);
        }
        if now < self.poll_at {
            return Ok(None);
        }
        self.poll_at = now + POLL;
        let ours = wire.inbox.sm_info();
        match self.sweeper.ask_manager(self.master.port, None)? {
            Some(info) if info.guid() == guid && info.keeps_waiting(&ours) => {
                self.misses = 0;
                if info.role() == Role::Master {
                    self.give_up_at = now + PATIENCE;
                } else if now >= self.give_up_at {
                    wire.log
                        .warn(format_args!("{guid:#018x} does not take over; ignoring it"));
                    office.stuck = Some((guid, info.role()));
                    return Ok(Some(Stage::Discovering));
                }
                let lid = wire.port.query()?.lid.0;
                office.show(|status| (status.lid, status.error) = (lid, None));
                if ours.outranks(&info) && ours.key() == info.key() && now >= self.remind_at {
                    self.remind_at = now + REMINDER;
                    self.sweeper.alert_master()?;
                }
            }
            Some(_) => return Ok(Some(Stage::Discovering)),
            None => self.misses += 1,
        }
        if self.misses < MAX_MISSES {
            return Ok(None);
        }
        wire.log
            .warn(format_args!("master {guid:#018x} does not answer"));
        Ok(Some(Stage::Discovering))
    }
}

/// Tells the manager that has handed over that this one has the subnet in view.
pub(super) fn acknowledge(office: &Office<'_>, sweeper: &mut Sweeper<'_>, guid: u64) -> Outcome {
    office
        .wire
        .log
        .info(format_args!("handover from {guid:#018x}"));
    if let Some(port) = sweeper.subnet().port_by_guid(Guid(guid)) {
        let sender = office.wire.inbox.sm_info().with_state(Role::Standby as u8);
        sweeper.ask_manager(port, Some((Command::Acknowledge, sender)))?;
    }
    Ok(())
}
