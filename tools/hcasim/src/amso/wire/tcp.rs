// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The card's own ARP, IP and TCP, from smoltcp.

use crate::ethernet::{self, Mac};
use smoltcp::iface::{Config, Interface, PollResult, SocketHandle, SocketSet};
use smoltcp::phy::{self, DeviceCapabilities, Medium};
use smoltcp::socket::tcp::{Socket, SocketBuffer, State};
use smoltcp::time::Instant;
use smoltcp::wire::{
    EthernetAddress, EthernetFrame, EthernetProtocol, IpCidr, IpProtocol, Ipv4Cidr, Ipv4Packet,
    TcpPacket,
};
use std::collections::{BTreeMap, VecDeque};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

/// The driver never tells the card of another MTU than 1500.
const FRAME_SIZE: usize = 1514;
pub const SEGMENT_SIZE: usize = 1460;
/// Less than any peer's first window, so that each write leaves at once as a segment of its own.
const SEND_BUFFER: usize = 60 << 10;
const RECEIVE_BUFFER: usize = 128 << 10;
/// A peer that says nothing for this long is lost.
pub const TIMEOUT: Duration = Duration::from_secs(10);
const KEEP_ALIVE: Duration = Duration::from_secs(2);
const FIRST_FREE_PORT: u16 = 49152;

#[derive(Default)]
struct Cable {
    incoming: VecDeque<Vec<u8>>,
    outgoing: Vec<Vec<u8>>,
}

struct Received(Vec<u8>);
struct Sending<'a>(&'a mut Vec<Vec<u8>>);

impl phy::RxToken for Received {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(&self.0)
    }
}

impl phy::TxToken for Sending<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, fill: F) -> R {
        let mut frame = vec![0; length];
        let result = fill(&mut frame);
        self.0.push(frame);
        result
    }
}

impl phy::Device for Cable {
    type RxToken<'a> = Received;
    type TxToken<'a> = Sending<'a>;

    fn receive(&mut self, _: Instant) -> Option<(Received, Sending<'_>)> {
        Some((
            Received(self.incoming.pop_front()?),
            Sending(&mut self.outgoing),
        ))
    }

    fn transmit(&mut self, _: Instant) -> Option<Sending<'_>> {
        Some(Sending(&mut self.outgoing))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ethernet;
        capabilities.max_transmission_unit = FRAME_SIZE;
        capabilities
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ends {
    pub local: SocketAddrV4,
    pub remote: SocketAddrV4,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Opening,
    Open,
    /// The peer has sent all that it will.
    PeerClosed,
    Reset,
    Lost,
}

struct Entry {
    socket: SocketHandle,
    was_reset: bool,
    /// Set when its owner has let go: the time at which it is reset, unless it has closed by then.
    abandoned_until: Option<Duration>,
}

/// One TCP connection. Its owner hands it back with [`Tcp::close`] or [`Tcp::abort`].
pub struct Connection {
    pub ends: Ends,
    socket: SocketHandle,
    /// What has arrived and is not yet used.
    pub input: Vec<u8>,
    /// The length of all that has been sent.
    pub written: u64,
}

pub struct Tcp {
    mac: Mac,
    interface: Interface,
    sockets: SocketSet<'static>,
    entries: BTreeMap<Ends, Entry>,
    cable: Cable,
    last_port: u16,
    pub now: Duration,
}

fn instant(time: Duration) -> Instant {
    Instant::from_micros(time.as_micros() as i64)
}

/// The connection of a TCP segment, and whether it is a first SYN, and whether it is a reset.
fn peek(frame: &[u8]) -> Option<(Ends, bool, bool)> {
    let frame = EthernetFrame::new_checked(frame)
        .ok()
        .filter(|frame| frame.ethertype() == EthernetProtocol::Ipv4)?;
    let ip = Ipv4Packet::new_checked(frame.payload())
        .ok()
        .filter(|ip| ip.next_header() == IpProtocol::Tcp)?;
    let tcp = TcpPacket::new_checked(ip.payload()).ok()?;
    let local = SocketAddrV4::new(ip.dst_addr(), tcp.dst_port());
    let remote = SocketAddrV4::new(ip.src_addr(), tcp.src_port());
    Some((Ends { local, remote }, tcp.syn() && !tcp.ack(), tcp.rst()))
}

impl Tcp {
    pub fn new(mac: Mac, now: Duration) -> Self {
        let mut cable = Cable::default();
        let mut config = Config::new(EthernetAddress(mac).into());
        config.random_seed = now.as_nanos() as u64 + u64::from(mac[5]);
        Self {
            mac,
            interface: Interface::new(config, &mut cable, instant(now)),
            sockets: SocketSet::new(Vec::new()),
            entries: BTreeMap::new(),
            cable,
            // A peer may still remember the connections from before a restart.
            last_port: FIRST_FREE_PORT | now.as_millis() as u16,
            now,
        }
    }

    /// Fails if there is no room for another address.
    pub fn add_address(&mut self, address: Ipv4Cidr) -> bool {
        let mut added = false;
        self.interface
            .update_ip_addrs(|addresses| added = addresses.push(address.into()).is_ok());
        added
    }

    pub fn remove_address(&mut self, address: Ipv4Addr) {
        self.interface.update_ip_addrs(|addresses| {
            addresses.retain(|known| known.address() != address.into())
        });
    }

    pub fn has_address(&self, address: Ipv4Addr) -> bool {
        self.interface.has_ip_addr(address)
    }

    pub fn free_port(&mut self) -> u16 {
        loop {
            self.last_port = self.last_port.wrapping_add(1).max(FIRST_FREE_PORT);
            if self
                .entries
                .keys()
                .all(|ends| ends.local.port() != self.last_port)
            {
                return self.last_port;
            }
        }
    }

    fn add(
        &mut self,
        ends: Ends,
        open: impl FnOnce(&mut Socket<'static>, &mut Interface) -> bool,
    ) -> Option<Connection> {
        let buffer = |size| SocketBuffer::new(vec![0; size]);
        let mut socket = Socket::new(buffer(RECEIVE_BUFFER), buffer(SEND_BUFFER));
        open(&mut socket, &mut self.interface).then_some(())?;
        socket.set_nagle_enabled(false);
        socket.set_ack_delay(None);
        socket.set_timeout(Some(TIMEOUT.into()));
        socket.set_keep_alive(Some(KEEP_ALIVE.into()));
        let socket = self.sockets.add(socket);
        self.entries.insert(
            ends,
            Entry {
                socket,
                was_reset: false,
                abandoned_until: None,
            },
        );
        Some(Connection {
            ends,
            socket,
            input: Vec::new(),
            written: 0,
        })
    }

    /// Starts to connect, if `remote` is on one of the card's networks. The card has no routes.
    pub fn connect(&mut self, remote: SocketAddrV4) -> Option<Connection> {
        let mut networks = self
            .interface
            .ip_addrs()
            .iter()
            .map(|&IpCidr::Ipv4(network)| network);
        let address = networks
            .find(|network| network.contains_addr(remote.ip()))?
            .address();
        let local = SocketAddrV4::new(address, self.free_port());
        self.add(Ends { local, remote }, |socket, interface| {
            socket.connect(interface.context(), remote, local).is_ok()
        })
    }

    /// Takes a frame. If it asks for a new connection, `listener` may name someone who wants it.
    pub fn receive<T>(
        &mut self,
        frame: Vec<u8>,
        listener: impl FnOnce(SocketAddrV4) -> Option<T>,
    ) -> Option<(T, Connection)> {
        let mut arrival = None;
        if let Some((ends, opens, resets)) = peek(&frame) {
            match self.entries.get_mut(&ends) {
                Some(entry) => entry.was_reset |= resets,
                None if opens => {
                    arrival = listener(ends.local).and_then(|owner| {
                        Some((
                            owner,
                            self.add(ends, |socket, _| socket.listen(ends.local).is_ok())?,
                        ))
                    });
                }
                None => {}
            }
        }
        self.cable.incoming.push_back(frame);
        self.interface
            .poll_ingress_single(instant(self.now), &mut self.cable, &mut self.sockets);
        arrival
    }

    fn socket(&self, connection: &Connection) -> &Socket<'static> {
        self.sockets.get(connection.socket)
    }

    pub fn condition(&self, connection: &Connection) -> Condition {
        match self.socket(connection).state() {
            State::SynSent | State::SynReceived => Condition::Opening,
            State::Established | State::FinWait1 | State::FinWait2 => Condition::Open,
            State::CloseWait | State::Closing | State::LastAck | State::TimeWait => {
                Condition::PeerClosed
            }
            State::Listen | State::Closed if self.entries[&connection.ends].was_reset => {
                Condition::Reset
            }
            State::Listen | State::Closed => Condition::Lost,
        }
    }

    /// Moves what has arrived to the connection's input.
    pub fn read(&mut self, connection: &mut Connection) {
        let socket: &mut Socket = self.sockets.get_mut(connection.socket);
        while socket.can_recv()
            && socket
                .recv(|data| (data.len(), connection.input.extend(&*data)))
                .is_ok()
        {}
    }

    pub fn room(&self, connection: &Connection) -> usize {
        let socket = self.socket(connection);
        usize::from(socket.may_send()) * (socket.send_capacity() - socket.send_queue())
    }

    /// Sends `data`, for which there must be room.
    pub fn send(&mut self, connection: &mut Connection, data: &[u8]) {
        let socket: &mut Socket = self.sockets.get_mut(connection.socket);
        connection.written += socket.send_slice(data).unwrap_or(0) as u64;
        self.transmit();
    }

    /// How much of all that was sent the peer has acknowledged.
    pub fn acknowledged(&self, connection: &Connection) -> u64 {
        connection.written - self.socket(connection).send_queue() as u64
    }

    /// Ends the sending half, after what has been sent.
    pub fn shut_down(&mut self, connection: &Connection) {
        self.sockets.get_mut::<Socket>(connection.socket).close();
    }

    pub fn close(&mut self, connection: Connection) {
        self.shut_down(&connection);
        self.abandon(connection, TIMEOUT);
    }

    pub fn abort(&mut self, connection: Connection) {
        self.abandon(connection, Duration::ZERO);
    }

    fn abandon(&mut self, connection: Connection, grace: Duration) {
        self.entries
            .entry(connection.ends)
            .and_modify(|entry| entry.abandoned_until = Some(self.now + grace));
    }

    fn transmit(&mut self) {
        while self
            .interface
            .poll_egress(instant(self.now), &mut self.cable, &mut self.sockets)
            != PollResult::None
        {}
    }

    /// Sends all that is due, and frees the abandoned connections that have ended.
    pub fn poll(&mut self) {
        self.transmit();
        let mut ended = Vec::new();
        for (&ends, entry) in &self.entries {
            let Some(deadline) = entry.abandoned_until else {
                continue;
            };
            let socket: &mut Socket = self.sockets.get_mut(entry.socket);
            while socket.can_recv() && socket.recv(|data| (data.len(), ())).is_ok() {}
            if socket.is_open() && deadline <= self.now {
                socket.abort();
            }
            ended.extend((!socket.is_open()).then_some((ends, entry.socket)));
        }
        self.transmit();
        for (ends, socket) in ended {
            self.entries.remove(&ends);
            self.sockets.remove(socket);
        }
    }

    /// How long until [`Tcp::poll`] has something to do.
    pub fn delay(&mut self) -> Option<Duration> {
        let own = self
            .interface
            .poll_delay(instant(self.now), &self.sockets)
            .map(Duration::from);
        let abandoned = self
            .entries
            .values()
            .filter_map(|entry| entry.abandoned_until);
        abandoned
            .map(|deadline| deadline.saturating_sub(self.now))
            .chain(own)
            .min()
    }

    pub fn take_frames(&mut self) -> Vec<Vec<u8>> {
        std::mem::take(&mut self.cable.outgoing)
    }

    /// Whether a frame is for this stack.
    pub fn wants(&self, frame: &[u8]) -> bool {
        [self.mac, EthernetAddress::BROADCAST.0].contains(&ethernet::destination(frame))
    }
}
