// SPDX-License-Identifier: GPL-2.0

//! Sends many SMPs at once, and deals with those that go unanswered.

use kernel::{prelude::*, sync::Arc, task::might_sleep};
use rdma::{
    client::{Agent, Class, LocalPort, ManagerFlag, Peer, PortWatch, Retry},
    ib::{Lid, Mad},
    platform::Layout,
};
use routing::PortId;

use super::Sweeper;
use crate::{
    attributes::{Attribute, Data, NodeInfo},
    failure::{Failure, Outcome},
    inbox::{Answer, Inbox, Miss, MAX_WINDOW},
    log::{Clock, Log},
    responder::Responder,
    settings::Settings,
    smp::{Path, Smp},
};

/// A batch is given up after this many SMPs in a row go unanswered.
const MAX_SILENCE: usize = 2 * MAX_WINDOW;

/// The manager's hold on its port.
pub(crate) struct Wire {
    pub(crate) port: LocalPort,
    pub(crate) settings: Settings,
    pub(crate) inbox: Arc<Inbox>,
    pub(crate) clock: Clock,
    pub(crate) log: Log,
    _flag: Option<ManagerFlag>,
    _watch: PortWatch<Responder>,
    lid_routed: Agent<Responder>,
    directed: Agent<Responder>,
}

impl Wire {
    /// Only a manager that `takes_part` can be seen by others, or gets their requests.
    pub(crate) fn open(
        port: LocalPort,
        settings: Settings,
        inbox: Arc<Inbox>,
        log: Log,
        takes_part: bool,
    ) -> Result<Self> {
        let responder = Responder::new(inbox.clone(), &settings);
        let agent = |class, methods: &[u8]| {
            let class = Class {
                class,
                version: Smp::VERSION,
                methods: if takes_part { methods } else { &[] },
                rmpp: false,
            };
            Agent::new(&port, class, responder.clone())
        };
        Ok(Self {
            directed: agent(Mad::CLASS_DIRECTED_ROUTE, &[Smp::GET, Smp::SET])?,
            lid_routed: agent(Mad::CLASS_LID_ROUTED, &[Smp::GET, Smp::SET, Smp::TRAP])?,
            _watch: PortWatch::new(&port, responder)?,
            _flag: takes_part.then(|| ManagerFlag::set(&port)).transpose()?,
            clock: Clock::start(),
            port,
            settings,
            inbox,
            log,
        })
    }

    /// Sends an SMP that is not answered.
    pub(crate) fn tell(&self, lid: u16, smp: Smp) -> Result {
        self.lid_routed.send(&Peer::agent(Lid(lid)), &smp.to_mad())
    }

    pub(super) fn own_node_info(&self) -> Outcome<NodeInfo> {
        self.request(Path::LOCAL.request(Attribute::NodeInfo, 0, None), 0)?;
        let mut answers = KVec::with_capacity(MAX_WINDOW, GFP_KERNEL)?;
        self.inbox.take_answers(1, &mut answers)?;
        let info = answers.pop().and_then(|(_, answer)| answer.ok());
        let info = info.map(|data| data.cast::<NodeInfo>());
        let info = info.map(|info| info.with_local_port(self.port.number().number()));
        info.filter(|info| info.is_valid() && !info.is_switch())
            .ok_or(Failure::Silence)
    }

    fn request(&self, smp: Smp, token: usize) -> Result {
        let retry = Retry {
            timeout_ms: self.settings.timeout_ms,
            retries: self.settings.retries,
        };
        let mad = smp.with_m_key(self.settings.m_key).to_mad();
        self.directed.request(&Peer::DIRECTED, &mad, retry, token)
    }
}

/// One SMP to send: the port that it concerns, and a number for the caller's own use.
pub(super) trait Job: Copy {
    fn port(self) -> PortId;
}

impl Job for PortId {
    fn port(self) -> PortId {
        self
    }
}

impl<T: Copy> Job for (PortId, T) {
    fn port(self) -> PortId {
        self.0
    }
}

/// Whom a batch of SMPs is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Target {
    /// The agent of each job's port. Its silence casts doubt on the way there.
    Agent,
    /// The manager at each job's port, which may well have gone.
    Manager,
    /// Whatever is cabled to each job's port.
    Neighbour,
}

/// The modifier of an SMP, and its data if it is a Set.
pub(super) type Request = (u32, Option<Data>);

impl Sweeper<'_> {
    /// Sends one SMP for each job, a window at a time, and says whether all were answered well.
    /// They are all Gets or all Sets.
    ///
    /// `ask` makes each request when its turn comes, or finds that it is no longer needed. `take`
    /// gets each answer. It is not called for a job whose port cannot be reached for now.
    pub(super) fn exchange<J: Job>(
        &mut self,
        (target, attribute): (Target, Attribute),
        jobs: &[J],
        mut ask: impl FnMut(&Self, J) -> Option<Request>,
        mut take: impl FnMut(&mut Self, J, Answer) -> Outcome,
    ) -> Outcome<bool> {
        if jobs.is_empty() {
            return Ok(true);
        }
        let job = |token: usize| jobs.get(token).copied();
        self.run_batch(
            (target, attribute),
            jobs.len(),
            &|token| job(token).map(J::port),
            &mut |this, token| ask(this, job(token)?),
            &mut |this, token, answer| job(token).map_or(Ok(()), |job| take(this, job, answer)),
        )
    }

    fn run_batch(
        &mut self,
        (target, attribute): (Target, Attribute),
        count: usize,
        port: &dyn Fn(usize) -> Option<PortId>,
        ask: &mut dyn FnMut(&Self, usize) -> Option<Request>,
        take: &mut dyn FnMut(&mut Self, usize, Answer) -> Outcome,
    ) -> Outcome<bool> {
        let wire = self.wire;
        let window = wire.settings.window.clamp(1, MAX_WINDOW);
        let mut answers = KVec::with_capacity(MAX_WINDOW, GFP_KERNEL)?;
        let (mut tokens, mut in_flight, mut silence) = (0..count, 0, 0);
        // After a failure nothing more is sent, but what is in flight must still come back.
        let mut outcome = Ok(true);
        let mut is_write = false;
        loop {
            while in_flight < window && outcome.is_ok() {
                let Some(token) = tokens.next() else { break };
                let Some((modifier, data)) = ask(self, token) else {
                    continue;
                };
                is_write = data.is_some() && target == Target::Agent;
                let is_allowed = self.may_write || !is_write;
                let path = port(token).and_then(|port| self.path(port, target));
                let Some(path) = path.filter(|_| is_allowed) else {
                    outcome = Ok(false);
                    continue;
                };
                match wire.request(path.request(attribute, modifier, data), token) {
                    Ok(()) => in_flight += 1,
                    Err(error) => outcome = Err(error.into()),
                }
            }
            if in_flight == 0 {
                return outcome;
            }
            let awaited = in_flight.min(window.div_ceil(2));
            wire.inbox.take_answers(awaited, &mut answers)?;
            in_flight = in_flight.saturating_sub(answers.len());
            for &(token, answer) in answers.iter() {
                silence = match (answer, port(token)) {
                    (Err(Miss::Silent), Some(port)) => {
                        if target == Target::Agent {
                            self.note_silence(port);
                        }
                        silence + 1
                    }
                    _ => 0,
                };
                if let (Err(_), Some(port), true) = (answer, port(token), is_write) {
                    self.note(port, |notes| notes.write_failed = true);
                }
                let taken = take(self, token, answer);
                outcome = outcome.and_then(|all| taken.map(|()| all && answer.is_ok()));
            }
            if silence >= MAX_SILENCE {
                outcome = outcome.and(Err(Failure::Silence));
            }
            might_sleep();
        }
    }
}
