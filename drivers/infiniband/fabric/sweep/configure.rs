// SPDX-License-Identifier: GPL-2.0

//! Plans LIDs and routes, and writes the plan in an order that is safe for running traffic.

use kernel::{prelude::*, sync::Arc};
use routing::{sort_by_key, Lid, Mlid, PortId, Repair, Stage, TableKind, Update, BLOCK_LIDS};

use super::{Groups, Sweeper};
use crate::{
    attributes::{PortInfo, SwitchInfo},
    failure::{Failure, Outcome},
    lids::{LidMap, Policy},
    memory::{collect, Kernel, Routing},
    subnet::SUBNET_TIMEOUT,
};

/// Verified tables, and the way to them from those that the switches hold.
pub(crate) struct Plan {
    routing: Arc<Routing>,
    update: Option<Update<Kernel>>,
}

/// What is left to do when the tables are written.
pub(crate) struct Remainder {
    ports: KVVec<PortId>,
    has_ports_written: bool,
    is_complete: bool,
}

impl Remainder {
    pub(crate) fn has_ports(&self) -> bool {
        !self.ports.is_empty()
    }
}

impl Sweeper<'_> {
    /// Gives LIDs to new ports, in the model alone. If there were any, returns the new map.
    pub(crate) fn assign_lids(&mut self, map: &LidMap, map_first: bool) -> Outcome<Option<LidMap>> {
        if !self.routes_stale {
            return Ok(None);
        }
        let tables = self
            .subnet
            .nodes()
            .filter_map(|(_, node)| Some(node.switch?.tables()));
        let linear = tables.filter(|info| info.table == TableKind::Linear);
        let policy = Policy {
            map,
            map_first,
            lmc: self.wire.settings.lmc,
            limit: linear
                .map(|info| info.capacity)
                .fold(Mlid::FIRST.get(), u16::min),
        };
        match self.subnet.assign_lids(&policy) {
            Ok(true) => Ok(Some(map.merged(&self.subnet.fabric)?)),
            Ok(false) => Ok(None),
            Err(failure) => Err(self.unless_outdated(failure)),
        }
    }

    /// Computes and verifies tables, unless the present ones still serve. To `reroute` is to
    /// start afresh for the best balance, rather than to change as little as may be.
    pub(crate) fn plan(&mut self, reroute: bool) -> Outcome<Plan> {
        let old = self.subnet.routing.clone();
        if let Some(routing) = old.clone().filter(|_| !self.routes_stale && !reroute) {
            return Ok(Plan {
                routing,
                update: None,
            });
        }
        let (fabric, started) = (&self.subnet.fabric, self.wire.clock.micros());
        let progress =
            &mut |_: Stage, _: usize, _: usize| self.pause().map_err(|_| routing::Error::Cancelled);
        let split = |repair: Repair<Kernel>| (repair.routing, Some(repair.update));
        let outcome = match old {
            None => routing::route(fabric, progress).map(|routing| (routing, None)),
            Some(old) if reroute => old.reroute(fabric, progress).map(split),
            Some(old) => old.repair(fabric, progress).map(split),
        };
        let (routing, update) = outcome.map_err(|error| match error {
            routing::Error::TableTooSmall { .. } => self.unless_outdated(error.into()),
            _ => error.into(),
        })?;
        self.tally.route_micros += self.wire.clock.micros() - started;
        let routing = Arc::new(routing, GFP_KERNEL)?;
        Ok(Plan { routing, update })
    }

    /// Writes all of `plan` but the last step for hosts, which is left to [`Sweeper::finish`].
    ///
    /// Routes and branches that conflict with the plan go first. Then new switches are filled, and
    /// their links made active, before any route of an old switch leads there.
    pub(crate) fn configure(&mut self, plan: Plan, groups: &mut Groups) -> Outcome<Remainder> {
        let Plan { routing, update } = plan;
        let mut is_complete =
            self.write_switch_info(&collect(self.switches())?, Self::wanted_switch_info)?;
        self.isolate_excluded()?;
        is_complete &= self.write_pkeys()?;
        let ports = self.unfinished_ports()?;
        let mut has_ports_written = self.arm(&ports)?;

        let [first, second] = update.as_ref().map_or([&[][..]; 2], Update::rounds);
        let blank = self.blank_switches()?;
        if !(self.withdraw_random(first)? && self.withdraw_routes(&routing, first)?) {
            return Err(Failure::Incomplete);
        }
        self.outdate(second);
        self.tally.entries += update.as_ref().map_or(0, Update::changed_entries) as u64;
        if self.routes_stale || update.is_some() {
            groups.outdate();
        }
        (self.subnet.routing, self.routes_stale) = (Some(routing.clone()), false);
        groups.doubt();
        let branches = self.plan_groups(&routing, groups)?;
        let is_pruned = self.prune(&branches)?;

        let random = self.plan_random(&routing)?;
        if !(self.write_linear(&routing, &blank)? && self.write_random(&random, true)?) {
            return Err(Failure::Incomplete);
        }
        has_ports_written &= self.activate(&ports, true)?;
        is_complete &= self.write_linear(&routing, &self.outdated_switches()?)?;
        is_complete &= self.write_random(&random, false)?;
        is_complete &= is_pruned && self.graft(&branches, groups)?;
        Ok(Remainder {
            ports,
            has_ports_written,
            is_complete,
        })
    }

    /// Activates hosts, or tells them to register again. Administration must be ready for them.
    pub(crate) fn finish(&mut self, remainder: Remainder) -> Outcome {
        let has_ports_written =
            self.activate(&remainder.ports, false)? && remainder.has_ports_written;
        if !(self.finish_ports(&remainder.ports, has_ports_written) && remainder.is_complete) {
            return Err(Failure::Incomplete);
        }
        for &port in remainder.ports.iter() {
            self.note(port, |notes| notes.exclusions = 0);
        }
        self.changed = false;
        Ok(())
    }

    /// Counts what `plan` would change, and writes nothing.
    pub(crate) fn rehearse(&mut self, plan: Plan) -> Outcome {
        let mut ports = self.pkey_changes()?;
        for port in self.unfinished_ports()? {
            let (Some(known), Some(wanted)) = (self.subnet.port_info(port), self.wanted_info(port))
            else {
                continue;
            };
            self.tally.lids += u64::from(known.lid() != wanted.lid());
            if wanted != known.unchanged() || self.state(port) != PortInfo::ACTIVE {
                ports.push(port, GFP_KERNEL)?;
            }
        }
        sort_by_key(&mut ports, |&port| port);
        self.tally.ports = ports.chunk_by(PortId::eq).count() as u64;
        self.count_random(&self.plan_random(&plan.routing)?);
        if !self.compare_linear(&plan.routing)? {
            return Err(Failure::Silence);
        }
        self.subnet.routing = Some(plan.routing);
        Ok(())
    }

    fn wanted_switch_info(&self, switch: PortId, mut info: SwitchInfo) -> SwitchInfo {
        info.set_lifetime(SUBNET_TIMEOUT);
        if info.tables().table == TableKind::Linear {
            let top = self.subnet.fabric.top_lid().map_or(0, Lid::get);
            // `dump_fts` and `ibroute` skip the last block if the top is its first entry.
            let top = top | u16::from(usize::from(top) % BLOCK_LIDS == 0 && top != 0);
            info.set_linear_top(top.min(info.linear_cap().saturating_sub(1)));
        }
        let port = self.subnet.port_info(switch);
        if port.is_some_and(|port| port.has(PortInfo::HAS_MULTICAST_TOP)) {
            info.set_multicast_top(
                Lid::MAX
                    .get()
                    .saturating_add(info.multicast_cap())
                    .min(0xfffe),
            );
        }
        info
    }
}
