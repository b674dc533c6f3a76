// SPDX-License-Identifier: GPL-2.0

//! Talks to other managers.

use kernel::prelude::*;
use rdma::{ib::Mad, platform::Layout};
use routing::{sort_by_key, Guid, PortId};

use super::{exchange::Target::Manager, Sweeper};
use crate::{
    attributes::{Attribute, Notice, PortInfo, SmInfo},
    election::Command,
    failure::Outcome,
    inbox::Miss,
    memory::collect,
    smp::Smp,
    subnet::ManagerRecord,
};

impl Sweeper<'_> {
    /// Asks each port that claims to have a manager for its state. Says whether any was silent.
    pub(crate) fn read_managers(&mut self) -> Outcome<bool> {
        let local = self.subnet.local;
        let has_manager = |&port: &PortId| {
            let info = self.subnet.port_info(port);
            port != local && info.is_some_and(|info| info.has(PortInfo::IS_SM))
        };
        let ports = collect(self.subnet.end_ports().filter(has_manager))?;
        let mut managers = collect([self.own_record()])?;
        let mut is_silent = false;
        self.exchange(
            (Manager, Attribute::SmInfo),
            &ports,
            |_, _| Some((0, None)),
            |this, port, answer| {
                is_silent |= answer == Err(Miss::Silent);
                let info = answer.ok().map(|data| data.cast::<SmInfo>());
                if let Some(info) =
                    info.filter(|info| this.subnet.guid(port) == Some(Guid(info.guid())))
                {
                    managers.push(ManagerRecord { port, info }, GFP_KERNEL)?;
                }
                Ok(())
            },
        )?;
        sort_by_key(&mut managers, |manager| manager.port);
        let essence = |manager: &ManagerRecord| (manager.port, manager.info.with_activity(0));
        self.changed |= !managers
            .iter()
            .map(essence)
            .eq(self.subnet.managers.iter().map(essence));
        self.subnet.managers = managers;
        self.managers_stale = false;
        Ok(is_silent)
    }

    /// Brings this manager's own entry up to date.
    pub(crate) fn refresh_own_record(&mut self) {
        let own = self.own_record();
        let managers = self.subnet.managers.iter_mut();
        managers
            .filter(|manager| manager.port == own.port)
            .for_each(|manager| *manager = own);
    }

    fn own_record(&self) -> ManagerRecord {
        ManagerRecord {
            port: self.subnet.local,
            info: self.wire.inbox.sm_info(),
        }
    }

    /// Asks the manager at `port` for its state, or gives it a command in the name of `sender`.
    pub(crate) fn ask_manager(
        &mut self,
        port: PortId,
        command: Option<(Command, SmInfo)>,
    ) -> Outcome<Option<SmInfo>> {
        let request = command.map_or((0, None), |(command, sender)| {
            (command as u32, Some(sender.cast()))
        });
        let mut info = None;
        self.exchange(
            (Manager, Attribute::SmInfo),
            &[port],
            |_, _| Some(request),
            |_, _, answer| {
                info = answer.ok().map(|data| data.cast());
                Ok(())
            },
        )?;
        Ok(info)
    }

    /// Makes the master look at this manager again, by a trap that says its priority has changed.
    pub(crate) fn alert_master(&self) -> Result {
        let port = self.wire.port.query()?;
        if routing::Lid::new(port.lid.0)
            .and(routing::Lid::new(port.sm_lid.0))
            .is_none()
        {
            return Ok(());
        }
        let notice = Notice::priority_change(port.lid.0, port.capabilities);
        let trap = Smp::new(Mad::CLASS_LID_ROUTED, Smp::TRAP, Attribute::Notice)
            .with_transaction(self.wire.clock.micros())
            .with_m_key(self.wire.settings.m_key)
            .with_data(notice.cast());
        self.wire.tell(port.sm_lid.0, trap)
    }
}
