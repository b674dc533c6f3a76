// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An established connection: work requests out, the peer's messages in, and how it all ends.

use super::messages::{event, Report, Status};
use super::qp::{flag, Qp, State, Surroundings};
use super::regions::Right;
use super::work::{Operation, Work, READ_FENCE};
use crate::amso::wire::ddp::{
    Cause, Header, ReadRequest, Segment, SendKind, Tagged, UNTAGGED_HEADER,
};
use crate::amso::wire::mpa;
use crate::amso::wire::tcp::{Condition, Connection, SEGMENT_SIZE};
use std::collections::VecDeque;

/// Each frame fits in one TCP segment.
const MAX_PAYLOAD: u32 = (SEGMENT_SIZE - mpa::OVERHEAD - UNTAGGED_HEADER) as u32;

enum Ending {
    /// The peer must be told of an error.
    Fault(Cause),
    /// The peer has told of one.
    Terminated,
    /// TCP has ended, as this event says.
    Disconnected(u8),
}

impl From<Cause> for Ending {
    fn from(cause: Cause) -> Self {
        Self::Fault(cause)
    }
}

fn source_fault(status: Status) -> Cause {
    match status {
        Status::InvalidStag => Cause::SOURCE_STAG,
        Status::Bounds => Cause::SOURCE_BOUNDS,
        Status::InvalidPd => Cause::SOURCE_DOMAIN,
        Status::Access => Cause::ACCESS_RIGHTS,
        _ => Cause::LOCAL_FAILURE,
    }
}

fn sink_fault(status: Status) -> Cause {
    match status {
        Status::InvalidStag => Cause::SINK_STAG,
        Status::Bounds => Cause::SINK_BOUNDS,
        Status::InvalidPd => Cause::SINK_DOMAIN,
        other => source_fault(other),
    }
}

fn insist(rule: bool, otherwise: Cause) -> Result<(), Cause> {
    rule.then_some(()).ok_or(otherwise)
}

/// Makes `work` the one that carries the blame for the end of the connection.
fn blame(work: &mut Work, status: Status) -> Cause {
    work.failure = status;
    Cause::LOCAL_FAILURE
}

/// The messages that have passed in one direction.
#[derive(Default)]
struct Counts {
    sends: u32,
    reads: u32,
}

pub struct Stream {
    pub connection: Connection,
    sent: Counts,
    received: Counts,
    /// How many of the QP's oldest sends are wholly on the wire.
    issued: usize,
    /// How many of its newest sends the host has not yet announced with a hint.
    pub unannounced: usize,
    /// The peer's reads, each with how much of it has been answered.
    responses: VecDeque<(ReadRequest, u32)>,
}

impl Stream {
    pub fn new(connection: Connection) -> Self {
        let (sent, received) = Default::default();
        Self {
            connection,
            sent,
            received,
            issued: 0,
            unannounced: 0,
            responses: VecDeque::new(),
        }
    }

    /// Moves what data it can. Gives itself back unless the connection has ended.
    pub fn run(mut self, qp: &mut Qp, around: &mut Surroundings) -> Option<Self> {
        let Err(ending) = self.exchange(qp, around) else {
            return Some(self);
        };
        let why = match ending {
            Ending::Fault(cause) => {
                self.send(
                    around,
                    Segment {
                        header: Header::Terminate(cause),
                        last: true,
                        payload: &[],
                    },
                );
                event::CONNECTION_RESET
            }
            Ending::Terminated => {
                qp.state = State::Terminate;
                around.reports.push(Report::Event(
                    qp.event(event::TERMINATE_RECEIVED, Status::Ok),
                ));
                qp.sends
                    .work
                    .iter_mut()
                    .take(1)
                    .for_each(|oldest| oldest.failure = Status::RemoteTermination);
                event::CONNECTION_RESET
            }
            Ending::Disconnected(why) => why,
        };
        around.tcp.close(self.connection);
        qp.disconnected(why, around.reports);
        None
    }

    fn exchange(&mut self, qp: &mut Qp, around: &mut Surroundings) -> Result<(), Ending> {
        self.retire(qp, around);
        self.receive(qp, around)?;
        let is_quiet = qp.sends.work.is_empty() && self.responses.is_empty();
        let why = match around.tcp.condition(&self.connection) {
            Condition::Opening | Condition::Open if is_quiet && qp.state == State::Closing => {
                around.tcp.shut_down(&self.connection);
                return Ok(());
            }
            Condition::Opening | Condition::Open => return Ok(self.transmit(qp, around)?),
            Condition::PeerClosed if is_quiet && self.connection.input.is_empty() => {
                event::CLOSE_COMPLETE
            }
            Condition::PeerClosed => event::BAD_CLOSE,
            Condition::Reset => event::CONNECTION_RESET,
            Condition::Lost => event::CONNECTION_LOST,
        };
        Err(Ending::Disconnected(why))
    }

    fn retire(&mut self, qp: &mut Qp, around: &mut Surroundings) {
        let acknowledged = around.tcp.acknowledged(&self.connection);
        while qp
            .sends
            .work
            .front()
            .and_then(|work| work.completes_at)
            .is_some_and(|end| end <= acknowledged)
        {
            self.issued -= 1;
            qp.complete_send(Status::Ok, around.reports);
        }
    }

    fn send(&mut self, around: &mut Surroundings, segment: Segment) {
        around
            .tcp
            .send(&mut self.connection, &mpa::frame(&segment.encode()));
    }

    fn transmit(&mut self, qp: &mut Qp, around: &mut Surroundings) -> Result<(), Cause> {
        // One segment's room is kept for a Terminate.
        while around.tcp.room(&self.connection) >= 2 * SEGMENT_SIZE {
            let mid_message = qp
                .sends
                .work
                .get(self.issued)
                .is_some_and(|work| work.progress > 0);
            if !mid_message && !self.responses.is_empty() {
                self.respond(qp, around)?;
            } else if !self.may_issue(qp) {
                break;
            } else if let Err(status) = self.issue(qp, around) {
                // Earlier work gets to finish before the failure of a later one is acted on.
                if self.issued > 0 {
                    break;
                }
                return Err(blame(&mut qp.sends.work[0], status));
            }
        }
        Ok(())
    }

    fn may_issue(&self, qp: &Qp) -> bool {
        let announced = qp.sends.work.len().saturating_sub(self.unannounced);
        let Some(work) = qp
            .sends
            .work
            .get(self.issued)
            .filter(|_| self.issued < announced)
        else {
            return false;
        };
        let allowed_reads = match work.operation {
            _ if work.header.flags & READ_FENCE != 0 => 0,
            Operation::Read(_) => qp.outbound_reads.saturating_sub(1),
            _ => return true,
        };
        qp.sends
            .work
            .range(..self.issued)
            .filter(|work| work.awaits_response())
            .count()
            <= allowed_reads as usize
    }

    /// Sends the next segment of the next work request.
    fn issue(&mut self, qp: &mut Qp, around: &mut Surroundings) -> Result<(), Status> {
        let domain = qp.domain();
        let work = &mut qp.sends.work[self.issued];
        let header = match work.operation {
            Operation::Send(kind) => Header::Send {
                kind,
                sequence: self.sent.sends.wrapping_add(1),
                offset: work.progress,
            },
            Operation::Write(place) => Header::Write(place.advanced(work.progress)),
            Operation::Read(request) if qp.outbound_reads > 0 && qp.flags & flag::READ != 0 => {
                around
                    .regions
                    .check((domain, Right::LocalWrite), request.sink, request.length)?;
                self.sent.reads = self.sent.reads.wrapping_add(1);
                let header = Header::Read {
                    request,
                    sequence: self.sent.reads,
                };
                self.send(
                    around,
                    Segment {
                        header,
                        last: true,
                        payload: &[],
                    },
                );
                self.issued += 1;
                return Ok(());
            }
            Operation::Read(_) | Operation::Receive => return Err(Status::NoReadResources),
        };
        let length = MAX_PAYLOAD.min(work.length - work.progress);
        let mut payload = vec![0; length as usize];
        for (place, range) in work.parts(work.progress, payload.len()) {
            around.regions.read(
                around.dma,
                (domain, Right::LocalRead),
                place,
                &mut payload[range],
            )?;
        }
        work.progress += length;
        let last = work.progress == work.length;
        self.send(
            around,
            Segment {
                header,
                last,
                payload: &payload,
            },
        );
        if last {
            self.sent.sends = self
                .sent
                .sends
                .wrapping_add(matches!(header, Header::Send { .. }).into());
            work.completes_at = Some(self.connection.written);
            self.issued += 1;
        }
        Ok(())
    }

    /// Sends the next segment of the answer to the peer's oldest read.
    fn respond(&mut self, qp: &Qp, around: &mut Surroundings) -> Result<(), Cause> {
        let Some((request, done)) = self.responses.pop_front() else {
            return Ok(());
        };
        let length = MAX_PAYLOAD.min(request.length - done);
        let mut payload = vec![0; length as usize];
        let access = (qp.domain(), Right::RemoteRead);
        around
            .regions
            .read(
                around.dma,
                access,
                request.source.advanced(done),
                &mut payload,
            )
            .map_err(source_fault)?;
        let last = done + length == request.length;
        self.send(
            around,
            Segment {
                header: Header::ReadResponse(request.sink.advanced(done)),
                last,
                payload: &payload,
            },
        );
        if !last {
            self.responses.push_front((request, done + length));
        }
        Ok(())
    }

    fn receive(&mut self, qp: &mut Qp, around: &mut Surroundings) -> Result<(), Ending> {
        around.tcp.read(&mut self.connection);
        let input = std::mem::take(&mut self.connection.input);
        let mut rest = input.as_slice();
        while let Some(contents) = mpa::unframe(&mut rest).map_err(|_| Cause::CRC)? {
            let segment = Segment::parse(contents)?;
            match segment.header {
                Header::Write(place) => {
                    insist(qp.flags & flag::WRITE != 0, Cause::ACCESS_RIGHTS)?;
                    let access = (qp.domain(), Right::RemoteWrite);
                    around
                        .regions
                        .write(around.dma, access, place, segment.payload)
                        .map_err(sink_fault)?;
                }
                Header::Send {
                    kind,
                    sequence,
                    offset,
                } => {
                    insist(
                        sequence == self.received.sends.wrapping_add(1),
                        Cause::SEQUENCE,
                    )?;
                    self.take_send(qp, around, kind, offset, segment)?;
                }
                Header::Read { request, sequence } => {
                    self.take_read(qp, around, request, sequence)?
                }
                Header::ReadResponse(place) => self.take_response(qp, around, place, segment)?,
                Header::Terminate(_) => return Err(Ending::Terminated),
            }
        }
        self.connection.input = rest.to_vec();
        Ok(())
    }

    fn take_send(
        &mut self,
        qp: &mut Qp,
        around: &mut Surroundings,
        kind: SendKind,
        offset: u32,
        segment: Segment,
    ) -> Result<(), Cause> {
        let domain = qp.domain();
        let work = qp.receives.work.front_mut().ok_or(Cause::NO_BUFFER)?;
        let Some(end) = offset
            .checked_add(segment.payload.len() as u32)
            .filter(|&end| end <= work.length)
        else {
            work.failure = Status::TooLong;
            return Err(Cause::TOO_LONG);
        };
        let placed = work
            .parts(offset, segment.payload.len())
            .try_for_each(|(place, range)| {
                around.regions.write(
                    around.dma,
                    (domain, Right::LocalWrite),
                    place,
                    &segment.payload[range],
                )
            });
        placed.map_err(|status| blame(work, status))?;
        work.progress = end;
        if segment.last {
            if let Some(stag) = kind.invalidate {
                around
                    .regions
                    .invalidate(stag, domain)
                    .map_err(|_| Cause::CANNOT_INVALIDATE)?;
            }
            self.received.sends = self.received.sends.wrapping_add(1);
            qp.complete_receive(Ok(kind), around.reports);
        }
        Ok(())
    }

    fn take_read(
        &mut self,
        qp: &Qp,
        around: &Surroundings,
        request: ReadRequest,
        sequence: u32,
    ) -> Result<(), Cause> {
        self.received.reads = self.received.reads.wrapping_add(1);
        insist(sequence == self.received.reads, Cause::SEQUENCE)?;
        insist(qp.flags & flag::READ_RESPONSE != 0, Cause::ACCESS_RIGHTS)?;
        insist(
            self.responses.len() < qp.inbound_reads as usize,
            Cause::NO_BUFFER,
        )?;
        around
            .regions
            .check(
                (qp.domain(), Right::RemoteRead),
                request.source,
                request.length,
            )
            .map_err(source_fault)?;
        self.responses.push_back((request, 0));
        Ok(())
    }

    fn take_response(
        &mut self,
        qp: &mut Qp,
        around: &mut Surroundings,
        place: Tagged,
        segment: Segment,
    ) -> Result<(), Cause> {
        let domain = qp.domain();
        let work = qp
            .sends
            .work
            .range_mut(..self.issued)
            .find(|work| work.awaits_response());
        let work = work.ok_or(Cause::UNEXPECTED_OPCODE)?;
        let length = segment.payload.len();
        let expected = work.parts(work.progress, length).next();
        insist(
            length == 0 || expected == Some((place, 0..length)),
            Cause::SINK_BOUNDS,
        )?;
        let placed = around.regions.write(
            around.dma,
            (domain, Right::LocalWrite),
            place,
            segment.payload,
        );
        placed.map_err(|status| blame(work, status))?;
        work.progress += length as u32;
        if segment.last {
            insist(work.progress == work.length, Cause::SINK_BOUNDS)?;
            work.completes_at = Some(0);
            self.retire(qp, around);
        }
        Ok(())
    }
}
