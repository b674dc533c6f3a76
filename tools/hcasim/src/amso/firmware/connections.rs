// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Making connections: listen, connect, accept and reject.

use super::messages::{event, refuse_if, require, Failure, Report, Resource, Status, Subject};
use super::qp::{Link, Qp, State, Surroundings};
use super::stream::Stream;
use super::Firmware;
use crate::amso::packed::{Reader, Writer};
use crate::amso::wire::mpa::{Greeting, Kind};
use crate::amso::wire::tcp::{Condition, Connection, Ends, Tcp};
use std::net::{Ipv4Addr, SocketAddrV4};

const MAX_PRIVATE_DATA: usize = 200;

pub struct Listener {
    address: SocketAddrV4,
    context: u64,
    backlog: u32,
}

/// A connection that has come in and has no QP yet.
pub struct Caller {
    listener: u32,
    pub connection: Connection,
    /// Its greeting, once the host has been told of it.
    greeting: Option<Greeting>,
}

fn address(request: &mut Reader) -> SocketAddrV4 {
    let (address, port, _) = (request.u32(), request.u16(), request.u16());
    SocketAddrV4::new(address.into(), port)
}

fn private_data(request: &mut Reader) -> Result<Vec<u8>, Failure> {
    let length = request.u32() as usize;
    require(
        length <= MAX_PRIVATE_DATA,
        "there are more than 200 bytes of private data",
    )?;
    Ok(request.bytes(length).to_vec())
}

/// Ends an event about a new connection.
fn describe(event: Writer, Ends { local, remote }: Ends, private_data: &[u8]) -> Report {
    let event = event
        .bytes(&local.ip().octets())
        .bytes(&remote.ip().octets())
        .u16(local.port())
        .u16(remote.port());
    Report::Event(event.u32(private_data.len() as u32).bytes(private_data))
}

/// The peer's greeting, once it has come, or else why it never will.
fn hear(
    tcp: &mut Tcp,
    connection: &mut Connection,
    kind: Kind,
) -> Result<Option<Greeting>, Status> {
    tcp.read(connection);
    match (
        Greeting::take(&mut connection.input, kind),
        tcp.condition(connection),
    ) {
        (Ok(Some(greeting)), _)
            if !greeting.rejects && greeting.private_data.len() <= MAX_PRIVATE_DATA =>
        {
            Ok(Some(greeting))
        }
        (Ok(None), Condition::Opening | Condition::Open) => Ok(None),
        (Ok(None), Condition::Lost) => Err(Status::TimedOut),
        (Ok(None), Condition::Reset) if connection.written == 0 => Err(Status::Refused),
        _ => Err(Status::ConnectionReset),
    }
}

impl Qp {
    /// Moves an outgoing connection along.
    pub fn dial(&mut self, around: &mut Surroundings) {
        let Link::Dialling(mut connection, mut unsent) =
            std::mem::replace(&mut self.link, Link::None)
        else {
            return;
        };
        if let Some(private_data) =
            unsent.take_if(|_| around.tcp.condition(&connection) == Condition::Open)
        {
            around.tcp.send(
                &mut connection,
                &Greeting {
                    rejects: false,
                    read_limits: around
                        .speaks_mpa2
                        .then_some((self.inbound_reads as u16, self.outbound_reads as u16)),
                    private_data,
                }
                .encode(Kind::Request),
            );
        }
        let ends = connection.ends;
        match hear(around.tcp, &mut connection, Kind::Reply) {
            Ok(None) => self.link = Link::Dialling(connection, unsent),
            Ok(Some(greeting)) => {
                (self.state, self.link) =
                    (State::Ready, Link::Established(Stream::new(connection)));
                around
                    .reports
                    .push(self.connect_results(Status::Ok, ends, &greeting.private_data));
            }
            Err(status) => {
                self.state = State::Idle;
                around.tcp.close(connection);
                around.reports.push(self.connect_results(status, ends, &[]));
            }
        }
    }

    fn connect_results(&self, status: Status, ends: Ends, private_data: &[u8]) -> Report {
        describe(
            self.event(event::CONNECT_RESULTS, status),
            ends,
            private_data,
        )
    }
}

impl Firmware {
    pub(super) fn connect(&mut self, request: &mut Reader) -> Result<(), Failure> {
        let qp = self.qps.get(request.u32())?;
        let (remote, private_data) = (address(request), private_data(request)?);
        let outcome = match qp.state {
            State::Idle => self.tcp.connect(remote).ok_or(Status::NetworkUnreachable),
            _ => Err(Status::InvalidQpState),
        };
        match outcome {
            Ok(connection) => {
                (qp.state, qp.link) = (
                    State::Connecting,
                    Link::Dialling(connection, Some(private_data)),
                )
            }
            Err(status) => {
                let local = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0);
                self.reports
                    .push(qp.connect_results(status, Ends { local, remote }, &[]));
            }
        }
        Ok(())
    }

    pub(super) fn listen(&mut self, context: u64, request: &mut Reader) -> Result<Writer, Failure> {
        let (mut address, backlog) = (address(request), request.u32());
        let is_any = address.ip().is_unspecified();
        refuse_if(
            !is_any && !self.tcp.has_address(*address.ip()),
            Status::AddressNotAvailable,
        )?;
        if address.port() == 0 {
            address.set_port(self.tcp.free_port());
        }
        let clashes = |other: &Listener| {
            other.takes(address) || is_any && other.address.port() == address.port()
        };
        refuse_if(
            self.listeners.entries.values().any(clashes),
            Status::AddressInUse,
        )?;
        let place = self.listeners.vacancy()?;
        self.listeners.entries.insert(
            place,
            Listener {
                address,
                context,
                backlog: backlog.max(1),
            },
        );
        Ok(Writer::default()
            .u32(self.listeners.handle(place))
            .u16(address.port())
            .u16(0))
    }

    /// Takes a frame for the card's own stack. A call beyond the backlog is refused.
    pub fn receive(&mut self, frame: Vec<u8>) {
        let listener = |local| {
            let (&place, listener) = self
                .listeners
                .entries
                .iter()
                .find(|(_, listener)| listener.takes(local))?;
            let waiting = self
                .callers
                .entries
                .values()
                .filter(|caller| caller.listener == place)
                .count();
            (waiting < listener.backlog as usize && !self.callers.is_full()).then_some(place)
        };
        if let Some((listener, connection)) = self.tcp.receive(frame, listener) {
            let place = self.callers.vacancy().expect("the table was not full");
            self.callers.entries.insert(
                place,
                Caller {
                    listener,
                    connection,
                    greeting: None,
                },
            );
        }
    }

    /// Tells the host of callers that have sent their greetings, and drops those that never will.
    pub(super) fn greet_callers(&mut self, speaks_mpa2: bool) {
        let mut failed = Vec::new();
        let first_handle = self.callers.handle(0);
        for (&place, caller) in self
            .callers
            .entries
            .iter_mut()
            .filter(|(_, caller)| caller.greeting.is_none())
        {
            let listener = self.listeners.entries.get(&caller.listener);
            match (
                listener,
                hear(&mut self.tcp, &mut caller.connection, Kind::Request),
            ) {
                (Some(_), Ok(None)) => {}
                (Some(&Listener { context, .. }), Ok(Some(greeting)))
                    if speaks_mpa2 || greeting.read_limits.is_none() =>
                {
                    let handle = self.listeners.handle(caller.listener);
                    let subject = Subject {
                        resource: Resource::Listener,
                        handle,
                        context,
                        qp_state: 0,
                    };
                    let event = subject
                        .event(event::CONNECTION_REQUEST, Status::Ok)
                        .u32(first_handle + place);
                    self.reports.push(describe(
                        event,
                        caller.connection.ends,
                        &greeting.private_data,
                    ));
                    caller.greeting = Some(greeting);
                }
                _ => failed.push(place),
            }
        }
        for caller in failed
            .iter()
            .filter_map(|place| self.callers.entries.remove(place))
        {
            self.tcp.abort(caller.connection);
        }
    }

    /// Takes a caller out of the table. Its handle is stale after a failed accept, and the kernel
    /// then rejects it, so a stale one is no violation.
    fn take_caller(&mut self, handle: u32) -> Result<(Connection, Greeting), Status> {
        let caller = self
            .callers
            .remove(handle)
            .map_err(|_| Status::InvalidEndpoint)?;
        Ok((caller.connection, caller.greeting.unwrap_or_default()))
    }

    pub(super) fn accept(&mut self, request: &mut Reader) -> Result<(), Failure> {
        let (qp, caller, private_data) = (request.u32(), request.u32(), private_data(request)?);
        refuse_if(
            self.qps.get(qp)?.state != State::Idle,
            Status::InvalidQpState,
        )?;
        let (mut connection, greeting) = self.take_caller(caller)?;
        if self.tcp.condition(&connection) != Condition::Open {
            self.tcp.abort(connection);
            return Err(Status::ConnectionReset.into());
        }
        let qp = self.qps.get(qp)?;
        let read_limits = greeting.read_limits.map(|(theirs, _)| {
            (
                qp.inbound_reads as u16,
                theirs.min(qp.outbound_reads as u16),
            )
        });
        self.tcp.send(
            &mut connection,
            &Greeting {
                rejects: false,
                read_limits,
                private_data,
            }
            .encode(Kind::Reply),
        );
        (qp.state, qp.link) = (State::Ready, Link::Established(Stream::new(connection)));
        Ok(())
    }

    pub(super) fn reject(&mut self, caller: u32) -> Result<(), Failure> {
        let (mut connection, _) = self.take_caller(caller)?;
        self.tcp.send(
            &mut connection,
            &Greeting {
                rejects: true,
                ..Greeting::default()
            }
            .encode(Kind::Reply),
        );
        self.tcp.close(connection);
        Ok(())
    }
}

impl Listener {
    fn takes(&self, local: SocketAddrV4) -> bool {
        self.address == local
            || self.address.ip().is_unspecified() && self.address.port() == local.port()
    }
}
