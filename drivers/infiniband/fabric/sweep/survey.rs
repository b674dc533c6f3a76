// SPDX-License-Identifier: GPL-2.0

//! Reads whatever is stale, until nothing is.

use kernel::prelude::*;
use rdma::platform::Layout;
use routing::{Lid, NodeId, PortId};

use super::{damping::QUIET, exchange::Target::Agent, Exclusion, Reason, Sweeper};
use crate::{
    attributes::{Attribute, PortInfo, SwitchInfo},
    failure::{Failure, Outcome},
    inbox::Miss,
    memory::collect,
    smp::Path,
};

/// Each round goes one hop further. The rest are for second looks.
const MAX_ROUNDS: usize = 4 * Path::MAX_HOPS;

impl Sweeper<'_> {
    /// Brings the model up to date. As master, it clears each switch's flag for link changes
    /// before it reads the ports; it writes nothing else.
    pub(crate) fn survey(&mut self) -> Outcome {
        let now = self.wire.clock.now();
        for (_, notes) in self.ports.iter_mut() {
            notes.strikes = 0;
            notes.stale |= notes.excluded.is_some_and(|excluded| excluded.until <= now);
        }
        self.review_writes()?;
        for _ in 0..MAX_ROUNDS {
            self.wire.inbox.check()?;
            let mut is_busy = self.review_silence()?;
            is_busy |= self.read_switches()?;
            is_busy |= self.read_ports()?;
            self.find_paths()?;
            is_busy |= self.explore()?;
            if !is_busy {
                return Ok(());
            }
        }
        Err(Failure::Unsettled)
    }

    fn read_switches(&mut self) -> Outcome<bool> {
        let is_stale = |port: &PortId| self.node_notes(port.node).is_some_and(|notes| notes.stale);
        let switches = collect(self.switches().filter(is_stale))?;
        self.exchange(
            (Agent, Attribute::SwitchInfo),
            &switches,
            |_, _| Some((0, None)),
            |this, port, answer| match answer {
                Ok(data) => this.record_switch(port.node, data.cast()),
                Err(_) => {
                    this.strike(port);
                    Ok(())
                }
            },
        )?;
        if self.may_write {
            self.write_switch_info(&switches, |_, _, info| info)?;
        }
        Ok(!switches.is_empty())
    }

    fn record_switch(&mut self, switch: NodeId, info: SwitchInfo) -> Outcome {
        let old = self.subnet.set_switch_info(switch, info)?;
        self.note_node(switch, |notes| notes.stale = false);
        if old.map(|old| old.tables()) != Some(info.tables()) {
            self.routes_stale = true;
        }
        if old.is_some_and(|old| old.linear_top() != info.linear_top()) {
            self.note_node(switch, |notes| notes.forget_tables());
        }
        let settings = |info: SwitchInfo| info.with_port_state_change(false);
        self.changed |= old.map(settings) != Some(settings(info));
        Ok(())
    }

    /// Writes the SwitchInfo that is `wanted` where it differs, or where the flag for link changes
    /// is set. That clears the flag, so the ports of such a switch become stale.
    pub(super) fn write_switch_info(
        &mut self,
        switches: &[PortId],
        wanted: impl Fn(&Self, PortId, SwitchInfo) -> SwitchInfo,
    ) -> Outcome<bool> {
        let known = |this: &Self, port: PortId| this.subnet.node(port.node)?.switch;
        self.exchange(
            (Agent, Attribute::SwitchInfo),
            switches,
            |this, port| {
                let old = known(this, port)?;
                let new = wanted(this, port, old);
                (new != old || old.port_state_change()).then(|| (0, Some(new.cast())))
            },
            |this, port, answer| {
                // A Set whose answer was lost has cleared the flag all the same.
                if known(this, port).is_some_and(|old| old.port_state_change()) {
                    for number in 0..=this.subnet.port_count(port.node) {
                        this.doubt(port.node.port(number));
                    }
                }
                if let Ok(data) = answer {
                    this.subnet.set_switch_info(port.node, data.cast())?;
                }
                Ok(())
            },
        )
    }

    fn read_ports(&mut self) -> Outcome<bool> {
        let ports = self.ports_where(|_, notes| notes.stale)?;
        self.exchange(
            (Agent, Attribute::PortInfo),
            &ports,
            |this, port| this.notes(port).stale.then_some((port.number.into(), None)),
            |this, port, answer| match answer {
                Ok(data) => this.record_port(port, data.cast()),
                // A switch may refuse for a port that is not fitted.
                Err(Miss::Refused) if port != this.end_port(port) => {
                    this.record_port(port, PortInfo::zeroed().with_state(PortInfo::DOWN))
                }
                Err(_) => {
                    this.strike(this.end_port(port));
                    Ok(())
                }
            },
        )?;
        if ports.is_empty() {
            return Ok(false);
        }
        self.exchange(
            (Agent, Attribute::NodeDescription),
            &ports,
            |this, port| this.notes(port).undescribed.then_some((0, None)),
            |this, port, answer| {
                this.note(port, |notes| {
                    notes.undescribed = answer == Err(Miss::Silent)
                });
                let Ok(data) = answer else { return Ok(()) };
                this.changed |= this.subnet.describe(port.node, data.bytes())?;
                Ok(())
            },
        )?;
        Ok(true)
    }

    fn record_port(&mut self, port: PortId, info: PortInfo) -> Outcome {
        let is_local = port == self.subnet.local;
        if !is_local && !self.subnet.is_present(port) {
            return Ok(());
        }
        let old = self.subnet.port_info(port).copied();
        self.subnet
            .change_port(port, |record| record.info = Some(info));
        self.note(port, |notes| {
            notes.stale = false;
            // A change of state that was refused because it had already happened is no failure.
            if old.is_some_and(|old| old.state() < info.state()) {
                notes.failed_writes = 0;
            }
        });
        self.changed |= old.map(PortInfo::essence) != Some(info.essence());
        if port == self.end_port(port) {
            self.record_end_port(port, old, info);
        }
        if port.number == 0 {
            return Ok(());
        }
        if old.is_some_and(|old| info.has_fallen_from(&old)) || !info.is_up() {
            if is_local {
                return Err(Failure::LinkDown);
            }
            self.lose_link(port, old.is_some_and(|old| old.is_up()));
        }
        if self.is_switch(port) || is_local {
            self.review_link(
                port,
                old.is_some_and(|old| old.is_up() != info.is_up()),
                info.is_up(),
            );
        }
        Ok(())
    }

    fn record_end_port(&mut self, port: PortId, old: Option<PortInfo>, info: PortInfo) {
        self.managers_stale |=
            old.is_some_and(|old| old.has(PortInfo::IS_SM)) != info.has(PortInfo::IS_SM);
        if old.is_some_and(|old| (old.lid(), old.sm_lid()) == (info.lid(), info.sm_lid())) {
            return;
        }
        // It is new, has been reset, or has been in other hands.
        self.subnet.change_port(port, |record| record.pkeys = None);
        let is_served = self.is_served(port, &info);
        self.note(port, |notes| {
            (notes.configured, notes.has_pkeys) = (false, false);
            notes.must_reregister =
                port.number != 0 && info.state() == PortInfo::ACTIVE && !is_served;
        });
        if port.number == 0 {
            self.note_node(port.node, |notes| {
                notes.forget_tables();
                notes.random = info.is_untouched().then(KVVec::new);
                notes.has_leftovers = !info.is_untouched() && !is_served;
            });
        }
    }

    /// Whether administration knows `port`, and the port looks to this manager for it.
    fn is_served(&self, port: PortId, info: &PortInfo) -> bool {
        let Some((served, guid)) = self.served.as_ref().zip(self.subnet.guid(port)) else {
            return false;
        };
        let own_lid = served.lid(served.local).map(Lid::get);
        served.port_by_guid(guid).is_some() && own_lid == Some(info.sm_lid())
    }

    /// Removes the link at `port`. One that `was_up` and keeps failing is damped.
    fn lose_link(&mut self, port: PortId, was_up: bool) {
        let Some(peer) = self.unlink(port) else {
            return;
        };
        if !was_up {
            return self.note_denial(peer);
        }
        // The trap from the other end may have been sent over this very link.
        let is_switch = self.is_switch(peer);
        self.note_node(peer.node, |notes| notes.stale |= is_switch);
        if is_switch {
            self.subnet.change_port(peer, |record| {
                record.info = record.info.map(|info| info.with_state(PortInfo::DOWN));
            });
        }
        let now = self.wire.clock.now();
        let (near, far) = (self.subnet.name(port), self.subnet.name(peer));
        let mut is_flapping = false;
        for end in [port, peer] {
            self.note(end, |notes| is_flapping |= notes.damper.note_loss(now));
        }
        if !is_flapping || peer == self.subnet.local {
            return self
                .wire
                .log
                .info(format_args!("link down: {near} to {far}"));
        }
        self.wire.log.warn(format_args!(
            "link flapping: {near} to {far}; leaving it out"
        ));
        self.exclude(port, Reason::Damped);
        self.exclude(peer, Reason::Damped);
    }

    /// Decides whether to look through a port that has just been read.
    fn review_link(&mut self, port: PortId, has_changed: bool, is_up: bool) {
        let now = self.wire.clock.now();
        let in_range = self
            .node_notes(port.node)
            .is_some_and(|notes| notes.depth < Path::MAX_HOPS);
        let is_open = is_up && in_range && self.peer(port).is_none();
        self.note(port, |notes| {
            notes.excluded = match notes.excluded {
                Some(Exclusion {
                    reason: Reason::Damped,
                    until,
                }) => {
                    let until = if has_changed { now + QUIET } else { until };
                    (until > now).then_some(Exclusion {
                        reason: Reason::Damped,
                        until,
                    })
                }
                other => other.filter(|_| is_open),
            };
            notes.unexplored =
                is_open && notes.excluded.is_none_or(|excluded| excluded.until <= now);
            notes.suspect &= is_open;
        });
    }

    /// Removes the link at `port` from the model, and returns its other end.
    pub(super) fn unlink(&mut self, port: PortId) -> Option<PortId> {
        let peer = self.subnet.fabric.unlink(port)?;
        (self.paths_stale, self.routes_stale, self.changed) = (true, true, true);
        for end in [port, peer] {
            if self.is_switch(end) || end == self.subnet.local {
                self.doubt(end);
            } else {
                let info = self.subnet.port_info(end);
                self.managers_stale |= info.is_some_and(|info| info.has(PortInfo::IS_SM));
                self.forget_port(end);
            }
        }
        Some(peer)
    }
}
