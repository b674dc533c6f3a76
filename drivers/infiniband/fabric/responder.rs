// SPDX-License-Identifier: GPL-2.0

//! Takes what arrives on QP0: answers, traps, and other managers' requests.
//!
//! This runs in the core's workqueues, so the manager answers for itself in mid-sweep too.

use kernel::{prelude::*, sync::Arc};
use rdma::{
    client::{Handler, Peer, PortHandler, Sender},
    ib::Mad,
    platform::Layout,
    verbs::PortEvent,
};

use crate::{
    attributes::{Attribute, Notice, SmInfo},
    election::{Command, Role},
    inbox::{Inbox, Miss},
    settings::Settings,
    smp::Smp,
};

/// No reply is sent while this many packets wait to leave.
const MAX_BACKLOG: usize = 2048;

#[derive(Clone)]
pub(crate) struct Responder {
    inbox: Arc<Inbox>,
    m_key: u64,
    m_key_protection: u8,
}

impl Responder {
    pub(crate) fn new(inbox: Arc<Inbox>, settings: &Settings) -> Self {
        Self {
            inbox,
            m_key: settings.m_key,
            m_key_protection: settings.m_key_protection,
        }
    }

    /// The reply to an SMP from `lid`, or `None` to drop it.
    fn serve(&self, lid: u16, smp: Smp) -> Option<Smp> {
        let has_arrived = !smp.is_directed()
            || !smp.returning() && smp.hop_pointer().checked_sub(1) == Some(smp.hop_count());
        if smp.base_version() != Smp::VERSION || smp.status() != 0 || !has_arrived {
            return None;
        }
        let has_key = self.m_key == 0 || smp.m_key() == self.m_key;
        match smp.method() {
            Smp::TRAP if smp.is_about(Attribute::Notice) => self.take_trap(lid, smp),
            Smp::GET | Smp::SET if !smp.is_about(Attribute::SmInfo) => {
                Some(smp.answer(Smp::BAD_ATTRIBUTE, [0; 16]))
            }
            Smp::GET if has_key || self.m_key_protection < 2 => {
                let mut info = self.inbox.sm_info();
                if !has_key {
                    info.set_key(0);
                }
                Some(smp.answer(0, info.cast()))
            }
            Smp::SET if has_key => self.take_command(smp),
            _ => None,
        }
    }

    fn take_trap(&self, lid: u16, smp: Smp) -> Option<Smp> {
        let notice: Notice = smp.data().cast();
        let is_ours = !smp.is_directed()
            && routing::Lid::new(lid).is_some()
            && self.inbox.sm_info().role() == Role::Master;
        let repress = smp.with_method(Smp::TRAP_REPRESS).with_m_key(self.m_key);
        (is_ours && self.inbox.post_trap(lid, notice)).then_some(repress)
    }

    fn take_command(&self, smp: Smp) -> Option<Smp> {
        let sender: SmInfo = smp.data().cast();
        let ours = self.inbox.sm_info();
        if sender.key() != ours.key() {
            return None;
        }
        let command = Command::from_modifier(smp.modifier());
        let Some(role) = command.and_then(|command| command.effect(ours.role(), sender.role()))
        else {
            return Some(smp.answer(Smp::BAD_VALUE, ours.cast()));
        };
        if command != Some(Command::Acknowledge) {
            self.inbox.change_sm_info(|info| info.set_state(role as u8));
            self.inbox
                .post(|mail| mail.order = Some((role, sender.guid())));
        }
        Some(smp.answer(0, ours.with_state(role as u8).cast()))
    }
}

impl Handler for Responder {
    fn receive(&self, sender: &Sender, from: &Peer, mad: &Mad) {
        let reply = self.serve(from.lid.0, Smp::from_mad(mad));
        let has_room = sender.backlog() < MAX_BACKLOG;
        let sent = reply.filter(|reply| has_room && sender.send(from, &reply.to_mad()).is_ok());
        self.inbox
            .count(|counters| match sent.filter(|reply| reply.status() == 0) {
                Some(reply) if reply.method() == Smp::TRAP_REPRESS => counters.traps += 1,
                Some(_) => counters.sm_info_requests += 1,
                None => counters.dropped_mads += 1,
            });
    }

    fn complete(&self, _: &Sender, token: usize, response: Result<&Mad>) {
        let answer = match response.map(Smp::from_mad) {
            Ok(smp) if smp.method() == Smp::RESPONSE && smp.status() == 0 => Ok(smp.data()),
            Ok(smp) if smp.status() & Smp::BUSY == 0 => Err(Miss::Refused),
            _ => Err(Miss::Silent),
        };
        self.inbox.post_answer(token, answer);
    }
}

impl PortHandler for Responder {
    fn event(&self, event: PortEvent) {
        if event == PortEvent::Down {
            self.inbox.post(|mail| mail.link_changed = true);
        }
    }
}

#[kunit_tests(fabric_responder)]
mod tests {
    use super::*;

    fn responder(role: Role, m_key: u64) -> Result<Responder> {
        let inbox = Inbox::new(SmInfo::zeroed().with_key(1).with_state(role as u8))?;
        let settings = Settings {
            m_key,
            ..Settings::default()
        };
        Ok(Responder::new(inbox, &settings))
    }

    fn smp(method: u8, attribute: Attribute) -> Smp {
        Smp::new(Mad::CLASS_LID_ROUTED, method, attribute)
    }

    #[test]
    fn the_key_is_shown_only_for_the_m_key() -> Result {
        let responder = responder(Role::Master, 9)?;
        for (m_key, shown) in [(9, 1), (8, 0)] {
            let get = smp(Smp::GET, Attribute::SmInfo).with_m_key(m_key);
            let reply = responder.serve(1, get).ok_or(EINVAL)?;
            assert_eq!(reply.data().cast::<SmInfo>().key(), shown);
        }
        Ok(())
    }

    #[test]
    fn a_handover_takes_the_key() -> Result {
        let responder = responder(Role::Standby, 0)?;
        for (key, role) in [(2, Role::Standby), (1, Role::Master)] {
            let sender = SmInfo::zeroed().with_state(3).with_key(key);
            let set = smp(Smp::SET, Attribute::SmInfo).with_modifier(1);
            responder.serve(1, set.with_data(sender.cast()));
            assert_eq!(responder.inbox.sm_info().role(), role);
        }
        Ok(())
    }

    #[test]
    fn a_trap_with_no_room_is_not_repressed() -> Result {
        let responder = responder(Role::Master, 0)?;
        let trap = smp(Smp::TRAP, Attribute::Notice);
        let repressed = (0..2000).filter_map(|_| responder.serve(1, trap));
        assert_eq!(repressed.count(), 1024);
        assert!(responder.inbox.post(|mail| mail.light_sweep));
        Ok(())
    }
}
