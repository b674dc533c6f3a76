// SPDX-License-Identifier: GPL-2.0

//! The state of the service, and what each request does with it.

use kernel::{
    new_mutex, pr_warn_once,
    prelude::*,
    sync::{Arc, Mutex},
    task::might_sleep,
};
use rdma::{
    client::{Peer, Retry, Sender},
    platform::Layout,
};

use super::{
    access::Asker,
    counters::{Counter, Counters},
    events::{Event, InformInfo, Subscriptions},
    message::{Answer, Attribute, Message, Method, Status},
    multicast::{Groups, Joiner, MemberQuery},
    path::PathQuery,
    query::Table,
    records,
};
use crate::{inbox::Inbox, subnet::Subnet};

/// The most MADs that one agent leaves with the core. A table counts until it is acknowledged.
const MAX_UNSENT: usize = 65536;
/// Reports stop well before that, which leaves room for answers.
const MAX_UNSENT_FOR_REPORTS: usize = 8192;
const REPORT_RETRY: Retry = Retry {
    timeout_ms: 1000,
    retries: 3,
};
/// The most answers that wait for the switches. Further ones go at once.
const MAX_HELD: usize = 4096;

/// A MAD, and the other end of it.
pub(super) struct Letter {
    pub(super) sender: Sender,
    pub(super) peer: Peer,
    pub(super) message: Message,
}

/// The answers to joins, each with the change that it waits for.
#[derive(Default)]
struct Held {
    answers: KVVec<(u64, Letter)>,
    /// The last change that nothing needs to wait for.
    released: u64,
}

#[pin_data]
pub(super) struct Service {
    #[pin]
    subnet: Mutex<Arc<Subnet>>,
    /// Taken before `subnet`, so that no change is made against a subnet that has been replaced.
    #[pin]
    pub(super) groups: Mutex<Groups>,
    #[pin]
    pub(super) subscriptions: Mutex<Subscriptions>,
    #[pin]
    held: Mutex<Held>,
    pub(super) counters: Counters,
    inbox: Arc<Inbox>,
}

impl Service {
    pub(super) fn new(subnet: Arc<Subnet>, inbox: Arc<Inbox>) -> Result<Arc<Self>> {
        let mut groups = Groups::new();
        adapt(&mut groups, &subnet);
        groups.take_events();
        let service = pin_init!(Self {
            subnet <- new_mutex!(subnet),
            groups <- new_mutex!(groups),
            subscriptions <- new_mutex!(Subscriptions::default()),
            held <- new_mutex!(Held::default()),
            counters: Counters::new(),
            inbox,
        });
        Arc::pin_init(service, GFP_KERNEL)
    }

    pub(super) fn subnet(&self) -> Arc<Subnet> {
        self.subnet.lock().clone()
    }

    pub(super) fn publish(&self, sender: &Sender, new: Arc<Subnet>) {
        let old = self.change_groups(sender, |groups| {
            adapt(groups, &new);
            core::mem::replace(&mut *self.subnet.lock(), new.clone())
        });
        let mut subscriptions = self.subscriptions.lock();
        subscriptions.adapt(&new);
        if subscriptions.len() == 0 {
            return;
        }
        drop(subscriptions);
        for (has, lacks, came) in [(&old, &new, false), (&new, &old, true)] {
            let ports = has.end_ports().filter(|&port| {
                let guid = has.guid(port);
                guid.is_some_and(|guid| lacks.port_by_guid(guid).is_none())
            });
            for event in ports.filter_map(|port| Event::port(has, port, came)) {
                self.report(sender, &new, &event);
            }
        }
    }

    pub(super) fn report(&self, sender: &Sender, subnet: &Subnet, event: &Event<'_>) {
        let report = event.report().to_mad();
        for (id, peer) in self.subscriptions.lock().recipients(subnet, event) {
            let is_sent = sender.backlog() < MAX_UNSENT_FOR_REPORTS
                && sender.request(&peer, &report, REPORT_RETRY, id).is_ok();
            self.counters.count(match is_sent {
                true => Counter::Report,
                false => Counter::ReportLost,
            });
        }
        might_sleep();
    }

    /// Sends the answers that waited for no later change than `generation`.
    pub(super) fn release(&self, generation: u64) {
        let mut held = self.held.lock();
        held.released = held.released.max(generation);
        held.answers.retain(|(awaited, answer)| {
            if *awaited <= generation {
                self.send(&answer.sender, &answer.peer, answer.message);
            }
            *awaited > generation
        });
    }

    /// Sends every answer that waits, because the switches are taking too long.
    pub(super) fn release_all(&self) {
        let answers = core::mem::take(&mut self.held.lock().answers);
        for (_, answer) in answers {
            self.send(&answer.sender, &answer.peer, answer.message);
        }
    }

    /// Answers anything but a Set or a Delete.
    pub(super) fn answer(&self, sender: &Sender, peer: &Peer, request: &Message) {
        let subnet = self.subnet();
        let Some(asker) = self.identify(&subnet, peer, request) else {
            return;
        };
        let mut table = Table::for_request(request);
        let found = self.find(&asker, request, &mut table);
        let records = table.bytes();
        let segments = records.len().div_ceil(Message::DATA);
        let response = request.response(match found {
            Err(status) => status,
            Ok(()) if table.is_single() && records.is_empty() => Status::NO_RECORDS,
            Ok(()) if sender.backlog() + segments > MAX_UNSENT => Status::NO_RESOURCES,
            Ok(()) => Status::OK,
        });
        if response.status() != 0 {
            self.send(sender, peer, response);
        } else if table.is_single() {
            self.send(sender, peer, response.with_record(records));
        } else {
            let headers = response.with_record_size((table.record_size() / 8) as u16);
            self.post(sender, Counter::Answered, || {
                sender.send_table(peer, &headers.to_mad(), records)
            });
        }
    }

    /// Carries out a Set or a Delete. Returns whether its answer is the first to be held back.
    pub(super) fn change(&self, mut letter: Letter) -> bool {
        let (sender, peer, request) = (&letter.sender, &letter.peer, &letter.message);
        let (response, awaited) = self.change_groups(sender, |groups| {
            let (subnet, before) = (self.subnet(), groups.generation());
            let response = self.identify(&subnet, peer, request).map(|asker| {
                let response = self.apply(groups, &asker, peer, request);
                response.unwrap_or_else(|status| request.response(status))
            });
            let has_joined = request.method() == Method::SET && groups.generation() != before;
            (response, groups.generation() * u64::from(has_joined))
        });
        let Some(response) = response else {
            return false;
        };
        // A member sends as soon as it has its answer, so the switches should be ready by then.
        let mut held = self.held.lock();
        let waits = awaited > held.released
            && held.answers.len() < MAX_HELD
            && held.answers.reserve(1, GFP_KERNEL).is_ok();
        if !waits {
            self.send(sender, peer, response);
            return false;
        }
        letter.message = response;
        held.answers.push_within_capacity((awaited, letter)).is_ok() && held.answers.len() == 1
    }

    /// Who sent a request. One from no known port, or with a wrong key, gets no answer.
    fn identify<'a>(
        &self,
        subnet: &'a Subnet,
        peer: &Peer,
        request: &Message,
    ) -> Option<Asker<'a>> {
        let is_trusted = request.key() != 0;
        if is_trusted && request.key() != subnet.sm_key {
            self.counters.count(Counter::BadKey);
            return None;
        }
        let Some(port) = subnet.port_by_lid(peer.lid.0) else {
            self.counters.count(Counter::Malformed);
            return None;
        };
        Some(Asker {
            subnet,
            port,
            is_trusted,
        })
    }

    fn find(&self, asker: &Asker<'_>, request: &Message, table: &mut Table) -> Answer {
        Status::UNSUPPORTED.unless([Method::GET, Method::GET_TABLE].contains(&request.method()))?;
        match request.attribute() {
            Attribute::CLASS_PORT_INFO if table.is_single() => records::class_port_info(table),
            Attribute::PATH => match PathQuery::new(request) {
                query if query.is_multicast() => {
                    query.find_group(asker, &self.groups.lock(), table)
                }
                query => query.find(asker, table),
            },
            Attribute::MEMBER => MemberQuery::new(request).find(asker, &self.groups.lock(), table),
            Attribute::SUBSCRIPTION => self.subscriptions.lock().find(asker, request, table),
            _ => records::find(asker, request, table),
        }
    }

    fn apply(
        &self,
        groups: &mut Groups,
        asker: &Asker<'_>,
        peer: &Peer,
        request: &Message,
    ) -> Answer<Message> {
        let response = request.response(Status::OK);
        match (request.method(), request.attribute()) {
            (method, Attribute::MEMBER) => {
                let query = MemberQuery::new(request);
                let port = Joiner::new(asker, &query)?;
                let record = match method {
                    Method::SET => groups.join(&port, &query),
                    _ => groups.leave(&port, &query),
                };
                Ok(response.with_record(record?.bytes()))
            }
            (Method::SET, Attribute::INFORM_INFO) => {
                let port = asker.subnet.guid(asker.port).ok_or(Status::INVALID)?;
                let info: InformInfo = request.record();
                let mut subscriptions = self.subscriptions.lock();
                subscriptions.set(port, peer, asker.is_trusted, info)?;
                Ok(response.with_record(info.bytes()))
            }
            _ => Err(Status::UNSUPPORTED),
        }
    }

    /// Runs `change`, then tells the manager and the subscribers of what it did.
    fn change_groups<R>(&self, sender: &Sender, change: impl FnOnce(&mut Groups) -> R) -> R {
        let mut groups = self.groups.lock();
        let before = groups.generation();
        let result = change(&mut groups);
        let (is_changed, events) = (groups.generation() != before, groups.take_events());
        drop(groups);
        if is_changed {
            self.inbox.groups_changed();
        }
        let subnet = self.subnet();
        for event in events.iter().filter_map(|it| Event::group(&subnet, it)) {
            self.report(sender, &subnet, &event);
        }
        result
    }

    fn send(&self, sender: &Sender, peer: &Peer, response: Message) {
        let outcome = match response.status() {
            0 => Counter::Answered,
            _ => Counter::Refused,
        };
        self.post(sender, outcome, || sender.send(peer, &response.to_mad()));
    }

    fn post(&self, sender: &Sender, outcome: Counter, send: impl FnOnce() -> Result) {
        let is_sent = sender.backlog() <= MAX_UNSENT && send().is_ok();
        self.counters
            .count(if is_sent { outcome } else { Counter::Unsent });
    }
}

fn adapt(groups: &mut Groups, subnet: &Subnet) {
    if !groups.adapt(subnet) {
        pr_warn_once!("the switches have too few multicast LIDs for every IPoIB partition\n");
    }
}
