// SPDX-License-Identifier: GPL-2.0

//! Being master: sweeps, repairs and multicast groups.

use core::mem;

use kernel::{prelude::*, sync::Arc};

use super::{
    standby::{acknowledge, Watch},
    Office, Stage, Start,
};
use crate::{
    attributes::Notice,
    election::{decide, Command, Role, Verdict},
    failure::{Failure, Outcome},
    inbox::Mail,
    log::Millis,
    sa::Administrator,
    status::{Board, Tally},
    subnet::ManagerRecord,
    sweep::{Groups, Sweeper},
};

/// How soon to look again at a manager that is about to take over or to hand over.
const ELECTION_POLL: Millis = 1000;
/// A junior master has this long to hand over.
const PATIENCE: Millis = 30_000;

fn next_light_sweep(office: &Office<'_>) -> Millis {
    match office.wire.settings.sweep_interval {
        0 => Millis::MAX,
        seconds => office.wire.clock.now() + Millis::from(seconds) * 1000,
    }
}

/// Subnet administration, with its counters on show for as long as it runs.
struct Service {
    administrator: Arc<Administrator>,
    board: Arc<Board>,
}

impl Drop for Service {
    fn drop(&mut self) {
        let mut shown = self.board.lock();
        let _withdrawn = (shown.administrator.take(), shown.published.take());
    }
}

/// All that only a master has.
pub(super) struct Mastery<'a> {
    /// `None` between a handover and the end of this.
    sweeper: Option<KBox<Sweeper<'a>>>,
    service: Option<Service>,
    groups: Groups,
    /// The last change of groups that administration has reported, until it is programmed.
    ticket: Option<u64>,
    /// The start of the sweep that is not yet complete.
    started: Option<Start>,
    /// That sweep is a full one.
    is_full: bool,
    must_restart: bool,
    must_reroute: bool,
    /// Until then, nothing is written: a junior master has yet to hand over.
    awaited_until: Option<Millis>,
    /// Another master, which does not share this one's key.
    stranger: Option<u64>,
    survey_at: Millis,
    light_sweep_at: Millis,
    election_at: Millis,
}

impl<'a> Mastery<'a> {
    #[inline(never)]
    pub(super) fn new(
        office: &mut Office<'a>,
        mut sweeper: KBox<Sweeper<'a>>,
        start: Start,
    ) -> Result<KBox<Self>> {
        sweeper.allow_writes();
        let mastery = Self {
            sweeper: Some(sweeper),
            service: None,
            groups: Groups::default(),
            ticket: None,
            started: Some(start),
            is_full: true,
            must_restart: false,
            must_reroute: false,
            awaited_until: None,
            stranger: None,
            survey_at: 0,
            light_sweep_at: next_light_sweep(office),
            election_at: Millis::MAX,
        };
        let mastery = KBox::new(mastery, GFP_KERNEL)?;
        office.take_role(Role::Master, "master", office.status.guid);
        Ok(mastery)
    }

    /// Whether a sweep has failed and is to be tried again.
    pub(super) fn is_behind(&self) -> bool {
        self.started.is_some()
    }

    pub(super) fn due(&self, retry_at: Millis) -> Millis {
        match self.is_behind() {
            true => retry_at,
            false => self
                .survey_at
                .min(self.light_sweep_at)
                .min(self.election_at),
        }
    }

    #[inline(never)]
    pub(super) fn step(
        &mut self,
        office: &mut Office<'a>,
        mail: Mail,
        may_retry: bool,
    ) -> Outcome<Option<Stage<'a>>> {
        let Some(mut sweeper) = self.sweeper.take() else {
            return Ok(Some(Stage::Discovering));
        };
        match self.work(office, &mut sweeper, mail, may_retry) {
            Ok(Some(successor)) => Ok(Some(Stage::Standby(Watch::new(office, sweeper, successor)))),
            outcome => {
                self.sweeper = Some(sweeper);
                if let Err(failure) = outcome {
                    self.must_restart |= failure == Failure::Outdated;
                    self.started.get_or_insert(office.start());
                }
                outcome.map(|_| None)
            }
        }
    }

    /// Returns the manager that this one has handed over to, if any.
    fn work(
        &mut self,
        office: &mut Office<'a>,
        sweeper: &mut KBox<Sweeper<'a>>,
        mut mail: Mail,
        may_retry: bool,
    ) -> Outcome<Option<ManagerRecord>> {
        if let Some((_, predecessor)) = mail.order {
            // It may have written to any port or switch.
            mail.full_sweep = true;
            acknowledge(office, sweeper, predecessor)?;
        }
        let has_news = self.read_mail(office, sweeper, &mail);
        let is_due = match self.is_behind() {
            true => may_retry,
            false => office.wire.clock.now() >= self.survey_at,
        };
        if mail.groups_changed {
            self.fetch_groups()?;
        }
        if has_news || is_due {
            office.show(|status| status.busy = true);
            let start = *self.started.get_or_insert(office.start());
            if self.must_restart {
                self.restart(office, sweeper)?;
            }
            sweeper.survey()?;
            if let Some(successor) = self.hold_election(office, sweeper)? {
                return Ok(Some(successor));
            }
            if (sweeper.changed || self.must_reroute) && self.awaited_until.is_none() {
                self.configure(office, sweeper, start)?;
            }
            self.rest(office, sweeper);
        }
        self.program_groups(sweeper)?;
        Ok(None)
    }

    /// Marks what the mail and the clock put in doubt, and says whether there is any of that.
    #[inline(never)]
    fn read_mail(
        &mut self,
        office: &mut Office<'a>,
        sweeper: &mut Sweeper<'a>,
        mail: &Mail,
    ) -> bool {
        let now = office.wire.clock.now();
        for (lid, notice) in mail.traps.iter() {
            sweeper.note_trap(*lid, notice);
            // Ports and groups coming and going are for administration itself to report.
            let is_own = notice.issuer() == *lid
                && !(notice.generic() && notice.number() < Notice::LINK_STATE);
            if let Some(service) = self.service.as_ref().filter(|_| is_own) {
                service.administrator.report(notice);
            }
        }
        let is_light = mail.light_sweep || now >= self.light_sweep_at;
        if is_light {
            sweeper.doubt_switches();
            self.light_sweep_at = next_light_sweep(office);
            office.status.light_sweeps += 1;
        }
        if mail.link_changed {
            sweeper.doubt(sweeper.subnet().local);
        }
        if let Some(partitions) = &mail.partitions {
            sweeper.set_partitions(partitions.clone());
        }
        let is_election = mail.priority_changed || now >= self.election_at;
        sweeper.managers_stale |= is_election;
        self.must_restart |= mail.full_sweep;
        self.must_reroute |= mail.reroute;
        let is_asked = mail.full_sweep || mail.reroute || mail.partitions.is_some();
        is_light || is_election || is_asked || mail.link_changed || !mail.traps.is_empty()
    }

    /// Starts a new model, which trusts nothing but the last tables.
    fn restart(&mut self, office: &Office<'a>, sweeper: &mut KBox<Sweeper<'a>>) -> Outcome {
        let (routing, served) = (sweeper.subnet().routing.clone(), sweeper.served.clone());
        *sweeper = Sweeper::new(office.wire, office.mandate.partitions.clone(), routing)?;
        sweeper.served = served;
        sweeper.allow_writes();
        (self.must_restart, self.is_full) = (false, true);
        Ok(())
    }

    /// Returns the manager that this one has handed over to, if any.
    #[inline(never)]
    fn hold_election(
        &mut self,
        office: &mut Office<'a>,
        sweeper: &mut Sweeper<'a>,
    ) -> Outcome<Option<ManagerRecord>> {
        if !sweeper.managers_stale {
            return Ok(None);
        }
        sweeper.read_managers()?;
        let (wire, ours) = (office.wire, office.wire.inbox.sm_info());
        let managers = &sweeper.subnet().managers;
        let verdict = decide(&ours, managers, office.stuck);
        let mut others = managers.iter().map(|manager| manager.info);
        let stranger =
            others.find(|other| other.role() == Role::Master && other.key() != ours.key());
        let stranger = stranger.map(|other| other.guid());
        if let Some(guid) = stranger.filter(|_| self.stranger != stranger) {
            wire.log.warn(format_args!(
                "{guid:#018x} is master too, with another SM_Key; stop one of the two"
            ));
        }
        self.stranger = stranger;
        let awaited_until = self.awaited_until.take();
        self.election_at = wire.clock.now() + ELECTION_POLL;
        match verdict {
            Verdict::HandOver(senior) => {
                let answer = sweeper.ask_manager(senior.port, Some((Command::Handover, ours)))?;
                if answer.is_some() || senior.info.role() == Role::Master {
                    return Ok(Some(senior));
                }
            }
            Verdict::Await(rival) => {
                let (guid, now) = (rival.info.guid(), wire.clock.now());
                if awaited_until.is_none() {
                    wire.log.warn(format_args!(
                        "{guid:#018x} is master too; waiting for it to hand over"
                    ));
                }
                self.awaited_until =
                    Some(awaited_until.unwrap_or(now + PATIENCE)).filter(|&until| now < until);
                if self.awaited_until.is_none() {
                    wire.log
                        .warn(format_args!("{guid:#018x} does not hand over; ignoring it"));
                    office.stuck = Some((guid, Role::Master));
                }
            }
            Verdict::Rule => self.election_at = Millis::MAX,
            _ => {}
        }
        Ok(None)
    }

    fn configure(
        &mut self,
        office: &mut Office<'a>,
        sweeper: &mut Sweeper<'a>,
        start: Start,
    ) -> Outcome {
        sweeper.changed = true;
        office.assign_lids(sweeper)?;
        office.trusts_map = true;
        let plan = sweeper.plan(self.must_reroute)?;
        let remainder = sweeper.configure(plan, &mut self.groups)?;
        self.must_reroute = false;
        if remainder.has_ports() {
            self.publish(office, sweeper)?;
        }
        let outcome = sweeper.finish(remainder);
        let tally = office.cost(start, sweeper.tally);
        self.publish(office, sweeper)?;
        outcome.inspect_err(|_| office.show_census(sweeper))?;
        self.report(office, sweeper, tally);
        office.show_census(sweeper);
        sweeper.clear_leftovers(&self.groups)
    }

    fn publish(&mut self, office: &mut Office<'a>, sweeper: &mut Sweeper<'a>) -> Result {
        sweeper.refresh_own_record();
        let subnet = office.publish(sweeper)?;
        sweeper.served = Some(subnet.clone());
        if let Some(service) = &self.service {
            service.administrator.publish(subnet);
            return Ok(());
        }
        let (wire, board) = (office.wire, office.mandate.board.clone());
        let administrator = Administrator::start(&wire.port, subnet, wire.inbox.clone())?;
        let administrator = Arc::new(administrator, GFP_KERNEL)?;
        board.lock().administrator = Some(administrator.clone());
        self.service = Some(Service {
            administrator,
            board,
        });
        Ok(())
    }

    /// Logs and counts a sweep that is complete, if it has changed anything.
    fn report(&mut self, office: &mut Office<'a>, sweeper: &Sweeper<'a>, tally: Tally) {
        let (log, status) = (&office.wire.log, &mut office.status);
        let census = sweeper.census();
        if mem::take(&mut self.is_full) {
            log.info(format_args!("subnet up: {census}; wrote {tally}"));
            if !status.subnet_up {
                status.first = tally;
            }
            (status.sweeps, status.subnet_up, status.last) = (status.sweeps + 1, true, tally);
        } else if tally.ports + tally.blocks > 0 || census.links != status.census.links {
            log.info(format_args!("repaired: {census}; wrote {tally}"));
            (status.repairs, status.last) = (status.repairs + 1, tally);
        }
    }

    /// Ends a sweep, and works out when the next is due.
    fn rest(&mut self, office: &mut Office<'a>, sweeper: &mut Sweeper<'a>) {
        (self.started, sweeper.tally) = (None, Tally::default());
        self.survey_at = match sweeper.managers_stale {
            true => 0,
            false => sweeper.next_survey().unwrap_or(Millis::MAX),
        };
        office.status.error = None;
        office.show_census(sweeper);
    }

    fn fetch_groups(&mut self) -> Result {
        if let Some(service) = &self.service {
            let (ticket, groups) = service.administrator.take_changed_groups()?;
            groups
                .into_iter()
                .try_for_each(|group| self.groups.update(group))?;
            self.ticket = Some(ticket);
        }
        Ok(())
    }

    /// Lets administration answer the joins that wait. It is not kept waiting for a switch that
    /// fails: the next sweep sees to that.
    fn program_groups(&mut self, sweeper: &mut Sweeper<'a>) -> Outcome {
        let Some((service, ticket)) = self.service.as_ref().zip(self.ticket.take()) else {
            return Ok(());
        };
        let is_written = match self.awaited_until.is_some() {
            true => Ok(false),
            false => sweeper.write_groups(&mut self.groups),
        };
        service.administrator.programmed(ticket);
        if is_written != Ok(true) {
            (sweeper.changed, self.survey_at) = (true, 0);
        }
        is_written.map(drop)
    }
}
