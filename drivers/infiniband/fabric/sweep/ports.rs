// SPDX-License-Identifier: GPL-2.0

//! Writes PortInfo, and takes ports from Init through Armed to Active.

use kernel::prelude::*;
use rdma::platform::Layout;
use routing::PortId;

use super::{exchange::Target::Agent, PortNotes, Sweeper};
use crate::{
    attributes::{Attribute, PortInfo},
    failure::Outcome,
    subnet::SUBNET_TIMEOUT,
};

/// How long a packet may wait at the head of a switch's queue, coded like [`SUBNET_TIMEOUT`]. It
/// is shorter towards a host, so that one that has hung does not stall the links behind it.
const QUEUE_LIFE: u8 = 18;
const EDGE_QUEUE_LIFE: u8 = 16;
/// After this many packets in a row have timed out, the lane drops all for a while.
const STALL_COUNT: u8 = 7;
/// The errors after which a link trains again.
const ERROR_LIMIT: u8 = 8;

/// Adds the settings of a new link to `info`: the most that both of its ends can do.
fn agree(info: PortInfo, peer: &PortInfo) -> PortInfo {
    info.with_neighbor_mtu(info.mtu_cap().min(peer.mtu_cap()).clamp(1, 5))
        .with_operational_vls(info.vl_cap().min(peer.vl_cap()).clamp(1, 5))
        .with_physical_error_limit(ERROR_LIMIT)
        .with_overrun_limit(ERROR_LIMIT)
}

impl Sweeper<'_> {
    /// The PortInfo to write to `port`, with no change of state. A link that is past Init keeps
    /// its MTU and lanes.
    pub(super) fn wanted_info(&self, port: PortId) -> Option<PortInfo> {
        let (known, settings) = (self.subnet.port_info(port)?, &self.wire.settings);
        let mut info = known.unchanged();
        if port == self.end_port(port) {
            let lids = self.subnet.fabric.lids(port)?;
            info = info
                .with_lid(lids.base().get())
                .with_lmc(lids.lmc())
                .with_sm_lid(self.subnet.lid(self.subnet.local)?.get())
                .with_sm_service_level(0)
                .with_prefix(settings.subnet_prefix)
                .with_subnet_timeout(SUBNET_TIMEOUT)
                .with_m_key(settings.m_key)
                .with_m_key_protection(settings.m_key_protection)
                .with_m_key_lease(settings.m_key_lease);
        } else {
            let enforces = self.notes(port).enforces;
            info = info
                .with_enforce_inbound(enforces)
                .with_enforce_outbound(enforces);
        }
        if port.number != 0 && known.state() == PortInfo::INIT {
            let peer = self.peer(port)?;
            info = agree(info, self.subnet.port_info(peer)?);
            if self.is_switch(port) {
                info.set_vl_stall_count(STALL_COUNT);
                info.set_head_of_queue_life(match self.is_switch(peer) {
                    true => QUEUE_LIFE,
                    false => EDGE_QUEUE_LIFE,
                });
            }
        }
        Some(info)
    }

    /// The ports in use that still have something to be written.
    pub(super) fn unfinished_ports(&self) -> Result<KVVec<PortId>> {
        self.ports_where(|port, notes| !notes.configured && self.is_in_use(port))
    }

    /// Whether `port` has a link, or is the management port of a switch that is present.
    pub(super) fn is_in_use(&self, port: PortId) -> bool {
        match port.number {
            0 => self.subnet.is_present(port),
            _ => self.peer(port).is_some(),
        }
    }

    /// The state of `port`. The management port of a plain switch has none, and counts as active.
    pub(super) fn state(&self, port: PortId) -> u8 {
        let switch = self.subnet.node(port.node).and_then(|node| node.switch);
        if port.number == 0 && !switch.is_some_and(|info| info.enhanced_port_0()) {
            return PortInfo::ACTIVE;
        }
        self.subnet
            .port_info(port)
            .map_or(PortInfo::DOWN, PortInfo::state)
    }

    /// Gives `ports` their settings, and arms those that are new, once their P_Keys are in place.
    /// A host that must register again hears of its new manager only when it is told to.
    pub(super) fn arm(&mut self, ports: &[PortId]) -> Outcome<bool> {
        self.write_ports(ports, |this, port, notes, known, wanted| {
            if this.state(port) == PortInfo::INIT {
                return notes.has_pkeys.then(|| wanted.with_state(PortInfo::ARMED));
            }
            let can_wait =
                notes.must_reregister && (known.lid(), known.lmc()) == (wanted.lid(), wanted.lmc());
            (wanted != known.unchanged() && !can_wait).then_some(wanted)
        })
    }

    /// Activates those of `ports` that belong to `switches`, or else to hosts.
    pub(super) fn activate(&mut self, ports: &[PortId], switches: bool) -> Outcome<bool> {
        self.write_ports(ports, |this, port, notes, known, wanted| {
            if this.is_switch(port) != switches {
                return None;
            }
            let is_ready = this
                .peer(port)
                .is_none_or(|peer| this.state(peer) >= PortInfo::ARMED);
            match this.state(port) {
                PortInfo::ARMED if is_ready => Some(wanted.with_state(PortInfo::ACTIVE)),
                PortInfo::ACTIVE if notes.must_reregister => {
                    Some(wanted.with_client_reregister(known.has(PortInfo::HAS_CLIENT_REREGISTER)))
                }
                _ => None,
            }
        })
    }

    /// Marks those of `ports` that need nothing more, and says whether that is all of them.
    pub(super) fn finish_ports(&mut self, ports: &[PortId], all_written: bool) -> bool {
        let mut all = true;
        for &port in ports {
            let notes = self.notes(port);
            let is_written = all_written
                || self.wanted_info(port)
                    == self.subnet.port_info(port).map(|info| info.unchanged());
            let is_done =
                is_written && self.state(port) == PortInfo::ACTIVE && !notes.must_reregister;
            if is_done {
                self.note(port, |notes| notes.configured = true);
            }
            all &= is_done;
        }
        all
    }

    /// The modifier for a Set of PortInfo. Its top bit says that extended speeds are understood.
    pub(super) fn port_info_modifier(&self, port: PortId) -> u32 {
        let end = self.subnet.port_info(self.end_port(port));
        let is_extended = end.is_some_and(|info| info.has(PortInfo::HAS_EXTENDED_SPEEDS));
        u32::from(is_extended) << 31 | u32::from(port.number)
    }

    /// Writes what `choose` makes of each port's notes, its PortInfo and the one that is wanted.
    fn write_ports(
        &mut self,
        ports: &[PortId],
        choose: impl Fn(&Self, PortId, PortNotes, &PortInfo, PortInfo) -> Option<PortInfo>,
    ) -> Outcome<bool> {
        self.exchange(
            (Agent, Attribute::PortInfo),
            ports,
            |this, port| {
                let (known, wanted) = (this.subnet.port_info(port)?, this.wanted_info(port)?);
                let info = choose(this, port, this.notes(port), known, wanted)?;
                Some((this.port_info_modifier(port), Some(info.cast())))
            },
            |this, port, answer| {
                this.record_write(port, answer.ok().map(|data| data.cast()));
                Ok(())
            },
        )
    }

    /// Takes the answer to a Set as a fresh reading. A refusal, which is also what the repetition
    /// of a change of state gets, or a link that has fallen, is left for the next survey.
    fn record_write(&mut self, port: PortId, info: Option<PortInfo>) {
        let Some(old) = self.subnet.port_info(port).copied() else {
            return;
        };
        let Some(info) = info.filter(|info| port.number == 0 || !info.has_fallen_from(&old)) else {
            return self.doubt(port);
        };
        let has_moved = port == self.end_port(port) && old.lid() != info.lid();
        self.tally.lids += u64::from(has_moved);
        self.tally.ports += u64::from(old.state() != PortInfo::ARMED);
        self.managers_stale |= old.has(PortInfo::IS_SM) != info.has(PortInfo::IS_SM);
        self.subnet.change_port(port, |record| {
            record.info = Some(info.with_client_reregister(false))
        });
        self.note(port, |notes| {
            notes.stale = notes.undescribed;
            notes.must_reregister &= has_moved || old.lmc() != info.lmc();
        });
    }
}

#[kunit_tests(fabric_ports)]
mod tests {
    use super::*;

    #[test]
    fn a_link_gets_what_both_ends_can_do() {
        let port = |mtu, vls| PortInfo::zeroed().with_mtu_cap(mtu).with_vl_cap(vls);
        let agreed = |a, b| {
            let info = agree(a, &b);
            (info.neighbor_mtu(), info.operational_vls())
        };
        assert_eq!(agreed(port(5, 2), port(4, 4)), (4, 2));
        assert_eq!(agreed(port(0, 15), port(5, 15)), (1, 5));
    }
}
