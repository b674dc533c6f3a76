// SPDX-License-Identifier: GPL-2.0

//! The manager's thread: which role it has, and what it does next.
//!
//! The router needs much of the stack, so steps that do not lead to it are kept out of line.

mod master;
mod standby;

use kernel::{prelude::*, sync::Arc};

use self::{master::Mastery, standby::Watch};
use crate::{
    election::{decide, Role, Stuck, Verdict},
    failure::{Failure, Outcome},
    inbox::Mail,
    lids::LidMap,
    log::Millis,
    partitions::Partitions,
    status::{Board, Published, Status, Tally},
    subnet::Subnet,
    sweep::{Sweeper, Wire},
};

const LONGEST_SLEEP: Millis = 60_000;
/// How often a port with no link is looked at. No event says that a link has reached Init.
const LINK_POLL: Millis = 250;
/// After each failure in a row the wait doubles, from the first of these to the second.
const RETRY: [Millis; 2] = [25, 10_000];
/// How often a silent port that claims to have a manager is asked, before this one takes over.
const MANAGER_TRIES: usize = 3;

enum Stage<'a> {
    Discovering,
    Standby(Watch<'a>),
    Master(KBox<Mastery<'a>>),
    /// A master has told this manager to keep out.
    Inactive,
    /// A dry run has finished.
    Planned,
}

/// What a manager starts with.
pub(crate) struct Mandate {
    pub(crate) board: Arc<Board>,
    pub(crate) partitions: Arc<Partitions>,
    pub(crate) lids: Arc<LidMap>,
    pub(crate) is_dry_run: bool,
}

/// What outlasts a change of role.
struct Office<'a> {
    wire: &'a Wire,
    mandate: Mandate,
    /// Whether the LID map overrides what ports have. Not so if another master may have been at
    /// work since it was made.
    trusts_map: bool,
    stuck: Stuck,
    status: Status,
    generation: u32,
}

/// The time and the count of SMPs at the start of a sweep.
#[derive(Clone, Copy)]
struct Start {
    micros: u64,
    smps: u64,
}

impl<'a> Office<'a> {
    fn start(&self) -> Start {
        Start {
            micros: self.wire.clock.micros(),
            smps: self.wire.inbox.counters().smps,
        }
    }

    /// Adds the cost since `start` to `tally`.
    fn cost(&self, start: Start, tally: Tally) -> Tally {
        let now = self.start();
        Tally {
            micros: now.micros - start.micros,
            smps: now.smps - start.smps,
            ..tally
        }
    }

    fn show(&mut self, change: impl FnOnce(&mut Status)) {
        change(&mut self.status);
        self.mandate.board.lock().status = self.status;
    }

    fn take_role(&mut self, role: Role, state: &'static str, master_guid: u64) {
        self.wire
            .inbox
            .change_sm_info(|info| info.set_state(role as u8));
        self.show(|status| {
            (status.state, status.master_guid) = (Some(state), master_guid);
            status.subnet_up = false;
        });
    }

    /// Copies the model for others to read.
    fn publish(&mut self, sweeper: &Sweeper<'_>) -> Result<Arc<Subnet>> {
        let subnet = Arc::new(sweeper.subnet().try_clone()?, GFP_KERNEL)?;
        self.generation = self.generation.wrapping_add(1);
        let published = Published {
            subnet: subnet.clone(),
            lids: self.mandate.lids.clone(),
            generation: self.generation,
        };
        let _old = self.mandate.board.lock().published.replace(published);
        Ok(subnet)
    }

    fn assign_lids(&mut self, sweeper: &mut Sweeper<'_>) -> Outcome {
        if let Some(map) = sweeper.assign_lids(&self.mandate.lids, self.trusts_map)? {
            self.mandate.lids = Arc::new(map, GFP_KERNEL)?;
        }
        Ok(())
    }

    fn show_census(&mut self, sweeper: &Sweeper<'_>) {
        let subnet = sweeper.subnet();
        let lid = subnet.port_info(subnet.local).map_or(0, |info| info.lid());
        self.show(|status| (status.census, status.lid) = (sweeper.census(), lid));
    }

    /// Explores the whole subnet without writing to it, and finds the other managers.
    fn discover(&mut self) -> Outcome<KBox<Sweeper<'a>>> {
        if self.wire.port.query()?.link.is_none() {
            return Err(Failure::LinkDown);
        }
        self.show(|status| (status.state, status.busy) = (Some("discovering"), true));
        let mut sweeper = Sweeper::new(self.wire, self.mandate.partitions.clone(), None)?;
        sweeper.survey()?;
        for _ in 0..MANAGER_TRIES {
            if !sweeper.read_managers()? {
                break;
            }
        }
        self.show_census(&sweeper);
        Ok(sweeper)
    }

    #[inline(never)]
    fn dry_run(&mut self) -> Outcome {
        let start = self.start();
        let mut sweeper = self.discover()?;
        let managers = sweeper.subnet().managers.iter().map(|manager| manager.info);
        let master = managers.filter(|info| info.role() == Role::Master).last();
        self.trusts_map = master.is_none();
        self.assign_lids(&mut sweeper)?;
        let plan = sweeper.plan(false)?;
        sweeper.rehearse(plan)?;
        self.publish(&sweeper)?;
        let (census, tally) = (self.status.census, self.cost(start, sweeper.tally));
        self.wire
            .log
            .info(format_args!("dry run: {census}; would write {tally}"));
        self.show(|status| {
            (status.last, status.sweeps, status.error) = (tally, status.sweeps + 1, None);
            status.master_guid = master.map_or(0, |master| master.guid());
            (status.state, status.busy) = (Some("planned"), false);
        });
        Ok(())
    }
}

struct Manager<'a> {
    stage: Stage<'a>,
    office: Office<'a>,
    /// The manager that has handed over, and awaits an acknowledgement.
    predecessor: Option<u64>,
    /// The failures in a row, and when to try again.
    failures: u32,
    retry_at: Millis,
}

/// Manages the subnet until the inbox is told to stop.
pub(crate) fn run(wire: &Wire, mandate: Mandate) {
    let status = mandate.board.lock().status;
    let mut manager = Manager {
        stage: Stage::Discovering,
        office: Office {
            wire,
            mandate,
            trusts_map: true,
            stuck: None,
            status,
            generation: 0,
        },
        predecessor: None,
        failures: 0,
        retry_at: 0,
    };
    let mut patience = 0;
    while let Ok(mail) = wire.inbox.take_mail(patience) {
        let due = manager
            .step(mail)
            .unwrap_or_else(|failure| manager.fail(failure));
        patience = due.saturating_sub(wire.clock.now()).min(LONGEST_SLEEP);
        let is_retrying = manager.failures > 0 && manager.office.status.error.is_none();
        manager
            .office
            .show(|status| status.busy &= patience == 0 || is_retrying);
    }
}

impl<'a> Manager<'a> {
    /// Does what the mail and the clock call for, and returns when there is more to do.
    fn step(&mut self, mail: Mail) -> Outcome<Millis> {
        if let Some(partitions) = &mail.partitions {
            self.office.mandate.partitions = partitions.clone();
        }
        match mail.order {
            Some((Role::Inactive, master)) => {
                self.stage = Stage::Inactive;
                self.office.take_role(Role::Inactive, "inactive", master);
                self.office
                    .wire
                    .log
                    .info(format_args!("disabled by {master:#018x}"));
            }
            Some((Role::Master, _)) if matches!(self.stage, Stage::Master(_)) => {}
            Some((role, master)) => {
                self.rediscover(role);
                self.predecessor = (role == Role::Master).then_some(master);
            }
            None => {}
        }
        let may_retry = self.office.wire.clock.now() >= self.retry_at;
        let next = match &mut self.stage {
            Stage::Planned if mail.full_sweep => Some(Stage::Discovering),
            Stage::Planned | Stage::Inactive => return Ok(Millis::MAX),
            Stage::Discovering if !may_retry => return Ok(self.retry_at),
            Stage::Discovering => Some(self.discover()?),
            Stage::Standby(watch) => watch.step(&mut self.office, &mail)?,
            Stage::Master(mastery) => mastery.step(&mut self.office, mail, may_retry)?,
        };
        if self.office.status.error.is_none()
            && !matches!(&self.stage, Stage::Master(mastery) if mastery.is_behind())
        {
            (self.failures, self.retry_at) = (0, 0);
        }
        match next {
            Some(Stage::Discovering) => self.rediscover(Role::Discovering),
            Some(stage) => self.stage = stage,
            None => {}
        }
        Ok(match &self.stage {
            Stage::Standby(watch) => watch.due(),
            Stage::Master(mastery) => mastery.due(self.retry_at),
            _ => 0,
        })
    }

    fn rediscover(&mut self, role: Role) {
        self.stage = Stage::Discovering;
        self.retry_at = 0;
        self.office.take_role(role, "discovering", 0);
    }

    #[inline(never)]
    fn discover(&mut self) -> Outcome<Stage<'a>> {
        let office = &mut self.office;
        if office.mandate.is_dry_run {
            return office.dry_run().map(|()| Stage::Planned);
        }
        let start = office.start();
        let mut sweeper = office.discover()?;
        office.show(|status| status.error = None);
        if let Some(guid) = self.predecessor.take() {
            office.trusts_map = false;
            standby::acknowledge(office, &mut sweeper, guid)?;
        }
        let ours = office.wire.inbox.sm_info();
        Ok(
            match decide(&ours, &sweeper.subnet().managers, office.stuck) {
                Verdict::StandBy(master) => Stage::Standby(Watch::new(office, sweeper, master)),
                _ => Stage::Master(Mastery::new(office, sweeper, start)?),
            },
        )
    }

    /// Reports a failure, and returns when to try again.
    fn fail(&mut self, failure: Failure) -> Millis {
        let wire = self.office.wire;
        let mut wait = (RETRY[0] << self.failures.min(16)).min(RETRY[1]);
        self.failures = self.failures.saturating_add(1);
        // A lost SMP or a link that falls in mid-sweep is not worth a line, unless it persists.
        let is_passing =
            matches!(failure, Failure::Incomplete | Failure::Outdated) && self.failures < 5;
        if failure != Failure::Stopped && !is_passing && self.office.status.error != Some(failure) {
            wire.log.warn(format_args!("{failure}"));
            self.office.show(|status| status.error = Some(failure));
        }
        if failure == Failure::LinkDown {
            self.office.trusts_map &= !matches!(self.stage, Stage::Master(_));
            self.stage = Stage::Discovering;
            self.office.take_role(Role::Discovering, "waiting", 0);
            (self.failures, wait) = (0, LINK_POLL);
        }
        self.retry_at = wire.clock.now() + wait;
        self.retry_at
    }
}
