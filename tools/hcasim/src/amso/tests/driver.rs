// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Just enough of a driver. It finds everything through the register page and the replies.

use crate::amso::create;
use crate::amso::firmware::messages::{event, request, Header, Status};
use crate::amso::firmware::regions::{LIST_COMPLETE, VIRTUAL};
use crate::amso::firmware::verbs::{ADD_ADDRESS, NO_CHANGE, RNIC_HANDLE};
use crate::amso::firmware::work::{RECEIVE, SIGNALED};
use crate::amso::memory::WINDOW;
use crate::amso::packed::{Reader, Writer};
use crate::amso::registers::{DISABLE, HINTS_TO_CARD, HINTS_TO_HOST, RNIC_STATUS, UNAVAILABLE};
use crate::bench::Bench;
use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;

pub const ALL_ACCESS: u16 = 0x78;
pub const PD: u32 = 7;
pub const PORT: u16 = 7174;
pub const DEPTH: u32 = 16;

pub fn message() -> Writer {
    Writer::default()
}

pub fn word(bytes: &[u8], offset: usize) -> u32 {
    Reader(&bytes[offset..]).u32()
}

#[derive(Default)]
pub struct Ring {
    pub number: u32,
    pub control: u64,
    pub depth: u32,
    slot: u32,
    slots: u64,
    /// The card's index, in host memory.
    index: u64,
    count: Cell<u32>,
}

impl Ring {
    fn next_slot(&self) -> u64 {
        self.slots + u64::from(self.count.get() % self.depth * self.slot)
    }
}

pub struct Qp {
    pub handle: u32,
    pub cq_handle: u32,
    pub cq: Ring,
    pub sends: Ring,
    pub receives: Ring,
}

/// A registered buffer, whose address is also its bus address.
#[derive(Clone, Copy)]
pub struct Buffer {
    pub stag: u32,
    pub address: u64,
    pub length: u32,
}

impl Buffer {
    pub fn entry(self) -> Writer {
        message().u32(self.stag).u32(self.length).u64(self.address)
    }

    pub fn part(self, offset: u32, length: u32) -> Self {
        Self {
            address: self.address + u64::from(offset),
            length,
            ..self
        }
    }
}

pub struct Host {
    bench: Rc<RefCell<Bench>>,
    adapter: usize,
    free: Cell<u64>,
    pub requests: Ring,
    pub replies: Ring,
    events: Ring,
}

/// Two started cards, at 192.0.2.1 and 192.0.2.2.
pub fn hosts() -> [Host; 2] {
    hosts_on(Bench::new(vec![create(0), create(1)]))
}

pub fn hosts_on(bench: Bench) -> [Host; 2] {
    let bench = Rc::new(RefCell::new(bench));
    [0, 1].map(|adapter| {
        let (requests, replies, events) = Default::default();
        let free = Cell::new((adapter as u64 + 1) << 26);
        let mut host = Host {
            bench: bench.clone(),
            adapter,
            free,
            requests,
            replies,
            events,
        };
        host.start();
        host
    })
}

/// Connects a new QP of the first host to one of the second.
pub fn connected(a: &Host, b: &Host) -> (Qp, Qp) {
    let (caller, callee) = (a.create_qp(DEPTH * 2), b.create_qp(DEPTH * 2));
    assert_eq!(b.listen(PORT).0, 0);
    a.connect(&caller, b.address(), PORT, b"");
    assert_eq!(
        b.accept(
            &callee,
            &b.expect_event(event::CONNECTION_REQUEST, Status::Ok),
            b""
        ),
        0
    );
    a.expect_event(event::CONNECT_RESULTS, Status::Ok);
    (caller, callee)
}

impl Drop for Host {
    fn drop(&mut self) {
        assert!(std::thread::panicking() || self.bench().violations().is_empty());
    }
}

impl Host {
    pub fn bench(&self) -> RefMut<'_, Bench> {
        self.bench.borrow_mut()
    }

    pub fn address(&self) -> u32 {
        0xc000_0201 + self.adapter as u32
    }

    /// Memory that is full of junk.
    pub fn allocate(&self, size: u32) -> u64 {
        let address = self
            .free
            .replace(self.free.get() + u64::from(size.next_multiple_of(4096)));
        self.bench().write(address, &vec![0xee; size as usize]);
        address
    }

    pub fn poke(&self, offset: u64, data: &[u8]) {
        self.bench().bar_write(self.adapter, 4, offset, data);
    }

    pub fn peek<const N: usize>(&self, offset: u64) -> [u8; N] {
        self.bench().bar_read(self.adapter, 4, offset)
    }

    pub fn register(&self, offset: u64) -> u32 {
        u32::from_le_bytes(self.bench().bar_read(self.adapter, 0, offset))
    }

    pub fn set_register(&self, offset: u64, value: u32) {
        self.bench()
            .bar_write(self.adapter, 0, offset, &value.to_le_bytes());
    }

    pub fn fault(&self, name: &str, arguments: &[&str]) {
        self.bench().fault(self.adapter, name, arguments).unwrap();
    }

    pub fn interrupting(&self) -> bool {
        self.bench().world.adapters[self.adapter]
            .pci
            .interrupts
            .intx_asserted()
    }

    pub fn live_objects(&self) -> u64 {
        self.bench().world.adapters[self.adapter]
            .usage()
            .live_objects
    }

    #[track_caller]
    pub fn expect_violation(&self, words: &str) {
        let violations = self.bench().violations();
        assert!(
            violations.len() == 1 && violations[0].contains(words),
            "{violations:?}"
        );
    }

    pub fn start(&mut self) {
        let page = self.peek::<0x44>(WINDOW);
        [self.requests, self.replies, self.events] = [0, 1, 2].map(|number| {
            let [depth, slot, slots, control] =
                [0, 4, 8, 12].map(|at| word(&page, 0x14 + 16 * number as usize + at));
            let slots = if number == 0 {
                WINDOW + u64::from(slots)
            } else {
                self.allocate(depth * slot)
            };
            let (control, index) = (WINDOW + u64::from(control), self.allocate(2));
            Ring {
                number,
                control,
                depth,
                slot,
                slots,
                index,
                ..Ring::default()
            }
        });
        self.set_register(DISABLE, 0);
        let init = message().u64(self.allocate(2)).u64(self.requests.index);
        self.submit(
            request::INIT,
            0,
            [&self.replies, &self.events]
                .iter()
                .fold(init, |init, ring| init.u64(ring.index).u64(ring.slots)),
        );
        assert_eq!(
            word(
                &self.ask(request::RNIC_OPEN, message().u64(1).u16(0x80)).1,
                16
            ),
            RNIC_HANDLE
        );
        assert_eq!(
            self.verb(
                request::RNIC_SETCONFIG,
                &[ADD_ADDRESS, self.address(), 0xffff_ff00, 0]
            ),
            0
        );
        self.hints();
    }

    fn advance(&self, ring: &Ring) {
        ring.count.set(ring.count.get() + 1);
        self.poke(
            ring.control + 8,
            &((ring.count.get() % ring.depth) as u16).to_be_bytes(),
        );
    }

    pub fn produce(&self, ring: &Ring, header: Header, body: Writer) {
        self.poke(ring.next_slot(), &header.write().bytes(&body.0).0);
        self.advance(ring);
    }

    pub fn consume(&self, ring: &Ring) -> Option<(Header, Vec<u8>)> {
        let index = Reader(&self.bench().read(ring.index, 2)).u16();
        (u32::from(index) != ring.count.get() % ring.depth).then(|| {
            let slot = self.bench().read(ring.next_slot(), ring.slot as usize);
            self.advance(ring);
            (Header::read(&mut Reader(&slot)), slot)
        })
    }

    pub fn hints(&self) -> Vec<u32> {
        self.set_register(RNIC_STATUS, self.register(RNIC_STATUS));
        std::iter::repeat_with(|| self.register(HINTS_TO_HOST))
            .take_while(|&hint| hint != UNAVAILABLE)
            .collect()
    }

    pub fn submit(&self, id: u8, cookie: u64, body: Writer) {
        self.produce(
            &self.requests,
            Header {
                id,
                cookie,
                ..Header::default()
            },
            body,
        );
    }

    /// The result of a request, and its whole reply.
    pub fn ask(&self, id: u8, body: Writer) -> (u8, Vec<u8>) {
        self.submit(id, 0xc00c1e, body);
        let (header, reply) = self.consume(&self.replies).expect("a reply");
        assert_eq!((header.id, header.cookie), (id, 0xc00c1e));
        (header.result, reply)
    }

    pub fn verb(&self, id: u8, words: &[u32]) -> u8 {
        self.ask(id, message().u32(RNIC_HANDLE).words(words)).0
    }

    pub fn event(&self) -> Option<(Header, Vec<u8>)> {
        self.consume(&self.events)
    }

    #[track_caller]
    pub fn expect_event(&self, id: u8, status: Status) -> Vec<u8> {
        let (header, event) = self.event().expect("an event");
        assert_eq!((header.id, header.result), (id, status as u8));
        event
    }

    pub fn create_qp(&self, cq_depth: u32) -> Qp {
        let (index, slots) = (self.allocate(2), self.allocate(cq_depth * 64));
        let (_, reply) = self.ask(
            request::CQ_CREATE,
            message()
                .u64(index)
                .u64(0xc9)
                .u64(slots)
                .words(&[RNIC_HANDLE, 64, cq_depth]),
        );
        let (number, control, cq_handle) = (
            word(&reply, 16),
            WINDOW + u64::from(word(&reply, 20)),
            word(&reply, 24),
        );
        let cq = Ring {
            number,
            control,
            depth: cq_depth,
            slot: 64,
            slots,
            index,
            ..Ring::default()
        };
        let body = message()
            .u64(self.allocate(2))
            .u64(self.allocate(2))
            .u64(0x99);
        let body = body.words(&[
            RNIC_HANDLE,
            cq_handle,
            cq_handle,
            DEPTH,
            DEPTH,
            0,
            0,
            0x2f,
            4,
            4,
            4,
            2,
            2,
            PD,
        ]);
        let (result, reply) = self.ask(request::QP_CREATE, body);
        assert_eq!(result, 0);
        let [sends, receives] = [44, 56].map(|at| {
            let control = WINDOW + u64::from(word(&reply, at + 8));
            Ring {
                number: word(&reply, at + 4),
                control,
                depth: DEPTH,
                slot: word(&reply, at),
                slots: control + 64,
                ..Ring::default()
            }
        });
        Qp {
            handle: word(&reply, 68),
            cq_handle,
            cq,
            sends,
            receives,
        }
    }

    pub fn move_to(&self, qp: &Qp, state: u32) -> u8 {
        self.ask(
            request::QP_MODIFY,
            message()
                .u64(0)
                .words(&[0, RNIC_HANDLE, qp.handle, state])
                .words(&[NO_CHANGE; 4]),
        )
        .0
    }

    pub fn buffer(&self, length: u32, access: u16) -> Buffer {
        let (first_byte, count) = (100, (100 + length).div_ceil(4096));
        let start = self.allocate(count * 4096);
        let pages: Vec<_> = (0..count)
            .map(|page| start + u64::from(page) * 4096)
            .collect();
        let list = |head: Writer, pages: &[u64]| {
            pages
                .iter()
                .copied()
                .fold(head.u32(pages.len() as u32), Writer::u64)
        };
        let complete = |is_last| if is_last { LIST_COMPLETE } else { 0 };
        let mut lists = pages.chunks(25).peekable();
        let (first, address) = (lists.next().unwrap(), start + u64::from(first_byte));
        let head = message()
            .u64(address)
            .u32(RNIC_HANDLE)
            .u16(access | VIRTUAL | complete(lists.peek().is_none()))
            .u16(0);
        let (result, reply) = self.ask(
            request::NSMR_REGISTER,
            list(head.words(&[PD, count, 4096, first_byte, length]), first),
        );
        assert_eq!(result, 0);
        let stag = word(&reply, 20);
        while let Some(pages) = lists.next() {
            let body = list(
                message().words(&[RNIC_HANDLE, complete(lists.peek().is_none()).into(), stag]),
                pages,
            );
            match lists.peek() {
                Some(_) => self.submit(request::NSMR_PBL, 0, body),
                None => assert_eq!(self.ask(request::NSMR_PBL, body).0, 0),
            }
        }
        Buffer {
            stag,
            address,
            length,
        }
    }

    pub fn contents(&self, buffer: Buffer) -> Vec<u8> {
        self.bench().read(buffer.address, buffer.length as usize)
    }

    pub fn random_buffer(&self, length: u32) -> Buffer {
        let (buffer, mut data) = (self.buffer(length, ALL_ACCESS), vec![0; length as usize]);
        fastrand::Rng::with_seed(buffer.address).fill(&mut data);
        self.bench().write(buffer.address, &data);
        buffer
    }

    pub fn listen(&self, port: u16) -> (u8, Vec<u8>) {
        self.ask(
            request::LISTEN_CREATE,
            message()
                .u64(0x11)
                .words(&[RNIC_HANDLE, 0])
                .u16(port)
                .u16(0)
                .u32(4),
        )
    }

    pub fn connect(&self, qp: &Qp, address: u32, port: u16, data: &[u8]) {
        let body = message()
            .words(&[RNIC_HANDLE, qp.handle, address])
            .u16(port)
            .u16(0);
        self.submit(
            request::QP_CONNECT,
            0,
            body.u32(data.len() as u32).bytes(data),
        );
    }

    pub fn accept(&self, qp: &Qp, call: &[u8], data: &[u8]) -> u8 {
        let body = message().words(&[RNIC_HANDLE, qp.handle, word(call, 36), data.len() as u32]);
        self.ask(request::CR_ACCEPT, body.bytes(data)).0
    }

    pub fn hint(&self, ring: &Ring) {
        while self.register(HINTS_TO_CARD) & UNAVAILABLE != 0 {}
        self.set_register(HINTS_TO_CARD, (ring.number << 16) | ring.count.get());
    }

    /// Posts a request, with its number in the queue as its cookie.
    pub fn post(&self, ring: &Ring, id: u8, flags: u8, body: Writer, buffers: &[Buffer]) {
        let (entries, cookie) = (buffers.len() as u8, ring.count.get().into());
        let header = Header {
            id,
            result: Status::Pending as u8,
            entries,
            flags,
            cookie,
            count: 0,
        };
        self.produce(
            ring,
            header,
            buffers
                .iter()
                .fold(body, |body, buffer| body.bytes(&buffer.entry().0)),
        );
        self.hint(ring);
    }

    pub fn receive(&self, qp: &Qp, buffers: &[Buffer]) {
        self.post(&qp.receives, RECEIVE, 0, message(), buffers);
    }

    pub fn send(&self, qp: &Qp, id: u8, invalidate: u32, buffers: &[Buffer]) {
        let length = buffers.iter().map(|buffer| buffer.length).sum();
        self.post(
            &qp.sends,
            id,
            SIGNALED,
            message().words(&[length, invalidate]),
            buffers,
        );
    }

    /// The results of all completions.
    pub fn results(&self, qp: &Qp) -> Vec<u8> {
        std::iter::from_fn(|| self.consume(&qp.cq))
            .map(|(header, _)| header.result)
            .collect()
    }

    pub fn arm(&self, qp: &Qp, kind: u8) {
        self.poke(qp.cq.control + 3, &[kind]);
        self.poke(qp.cq.control + 2, &[0x81]);
        self.peek::<1>(qp.cq.control + 2);
    }
}
