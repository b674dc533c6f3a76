// SPDX-License-Identifier: GPL-2.0

//! Leaves out what misbehaves, so that it cannot hold up the rest of the subnet.

use core::mem;

use rdma::platform::Layout;
use routing::PortId;

use super::{damping::QUIET, exchange::Target::Agent, Exclusion, Reason, Sweeper};
use crate::{
    attributes::{Attribute, PortInfo},
    failure::{Failure, Outcome},
};

/// What fails in this many rounds of one survey is left out.
const MAX_STRIKES: u8 = 2;
/// So is what fails a Set in this many sweeps in a row.
const MAX_FAILED_WRITES: u8 = 3;

impl Sweeper<'_> {
    /// Gives silent agents their next chance, or cuts them off. Says whether there were any.
    pub(super) fn review_silence(&mut self) -> Outcome<bool> {
        let silent = self.ports_where(|_, notes| notes.rest > 0)?;
        for &end in silent.iter() {
            self.note(end, |notes| notes.rest = notes.rest.saturating_sub(1));
            if end == self.subnet.local {
                return Err(Failure::Silence);
            }
            if self.notes(end).strikes >= MAX_STRIKES {
                self.cut_off(end, "does not answer");
            }
        }
        if !silent.is_empty() {
            self.find_paths()?;
        }
        Ok(!silent.is_empty())
    }

    /// Cuts off the ports and switches that can be read, but not written.
    pub(super) fn review_writes(&mut self) -> Outcome {
        let failing = self.ports_where(|_, notes| notes.write_failed || notes.failed_writes > 0)?;
        for &port in failing.iter() {
            let mut count = 0;
            self.note(port, |notes| {
                count = u8::from(mem::take(&mut notes.write_failed)) * (notes.failed_writes + 1);
                notes.failed_writes = count % MAX_FAILED_WRITES;
            });
            if count >= MAX_FAILED_WRITES && port != self.subnet.local {
                self.cut_off(port, "cannot be configured (has it another M_Key?)");
            }
        }
        match failing.is_empty() {
            true => Ok(()),
            false => self.find_paths(),
        }
    }

    /// What has just answered from behind `near` says that it has no link.
    pub(super) fn note_denial(&mut self, near: PortId) {
        self.note(near, |notes| {
            notes.strikes = notes.strikes.saturating_add(1)
        });
        if self.notes(near).strikes > MAX_STRIKES && self.exclude(near, Reason::Unresponsive) {
            let name = self.subnet.name(near);
            self.wire.log.warn(format_args!(
                "the port behind {name} denies its link; leaving it out"
            ));
        }
    }

    /// Removes the link of `port`, or every link of a switch if it is port 0.
    fn cut_off(&mut self, port: PortId, fault: &str) {
        let numbers = match port.number {
            0 => 1..=self.subnet.port_count(port.node),
            number => number..=number,
        };
        let mut was_linked = false;
        for near in numbers.map(|number| port.node.port(number)) {
            if let Some(peer) = self.unlink(near) {
                self.exclude(near, Reason::Unresponsive);
                self.exclude(peer, Reason::Unresponsive);
                was_linked = true;
            }
        }
        if was_linked {
            let name = self.subnet.name(port);
            self.wire
                .log
                .warn(format_args!("{name} {fault}; leaving it out"));
        }
    }

    /// Makes each link that is left out train again, if it carries data. It then stays in Init.
    pub(super) fn isolate_excluded(&mut self) -> Outcome {
        let ports = self.ports_where(|port, notes| {
            notes.excluded.is_some() && self.is_switch(port) && self.state(port) > PortInfo::INIT
        })?;
        self.exchange(
            (Agent, Attribute::PortInfo),
            &ports,
            |this, port| {
                let info = this
                    .subnet
                    .port_info(port)?
                    .unchanged()
                    .with_state(PortInfo::DOWN);
                Some((this.port_info_modifier(port), Some(info.cast())))
            },
            |this, port, _| {
                this.doubt(port);
                Ok(())
            },
        )
        .map(drop)
    }

    /// Leaves the link at `port` out for a while: longer each time, up to about a minute. Says
    /// whether that is news.
    pub(super) fn exclude(&mut self, port: PortId, reason: Reason) -> bool {
        if !self.is_switch(port) && port != self.subnet.local {
            return false;
        }
        let now = self.wire.clock.now();
        let mut old = None;
        self.note(port, |notes| {
            let until = match reason {
                Reason::Damped => now + QUIET,
                _ => now + (1000 << notes.exclusions.min(6)),
            };
            notes.exclusions = notes.exclusions.saturating_add(1);
            (notes.unexplored, notes.suspect) = (false, false);
            old = notes.excluded.replace(Exclusion { reason, until });
        });
        old.is_none_or(|old| old.reason != reason)
    }
}
