// SPDX-License-Identifier: GPL-2.0 OR MIT

//! QPs that send to themselves, SRQs, and work requests.

use super::*;

/// The first number that neither chip reserves.
pub const QP: u32 = 1024;
pub const SRQ: u32 = 64;
pub const RC: u32 = 0;
pub const UC: u32 = 1;
pub const UD: u32 = 3;
pub const LID: u32 = 1;
pub const SEND_SLOTS: u32 = 64;
pub const SEND_STRIDE: u64 = 128;
pub const RECEIVE_SLOTS: u32 = 4;
pub const RECEIVE_STRIDE: u64 = 64;
const SEND_BYTES: u64 = SEND_SLOTS as u64 * SEND_STRIDE;
pub const END_OF_LIST: u32 = 0x100;

pub const SEND: u32 = 0x0a;
pub const BIND: u32 = 0x18;
pub const REGISTER: u32 = 0x19;
pub const INVALIDATE: u32 = 0x1b;
pub const SIGNALLED: u32 = 1 << 3;
pub const STRONG_ORDER: u32 = 1 << 7;

pub struct Wqe {
    pub opcode: u32,
    pub flags: u32,
    /// What follows the control segment.
    pub body: Block,
}

impl Wqe {
    pub fn send(body: Block) -> Self {
        Self {
            opcode: SEND,
            flags: SIGNALLED,
            body,
        }
    }

    pub fn local(opcode: u32, body: Block) -> Self {
        Self {
            opcode,
            flags: SIGNALLED | STRONG_ORDER,
            body,
        }
    }

    fn units(&self) -> u32 {
        1 + self.body.0.len().div_ceil(16) as u32
    }
}

pub fn segment(key: u32, address: u64, length: u32) -> Block {
    block().word(0, length).word(4, key).quad(8, address)
}

/// The segment that addresses a datagram to its own QP, with no GRH.
pub fn to_itself() -> Block {
    block()
        .word(0, (1 << 24) | PD)
        .word(4, LID)
        .word(0x1c, 2)
        .word(0x20, QP)
}

/// A send with no data.
pub fn empty_send() -> Wqe {
    Wqe::send(block())
}

pub struct Qp {
    pub context: Block,
    address: u64,
    pub send_record: Record,
    pub receive_record: Record,
    pub sent: u32,
    received: u32,
}

impl Qp {
    pub fn send_slot(&self, counter: u32) -> u64 {
        self.address + u64::from(counter % SEND_SLOTS) * SEND_STRIDE
    }

    pub fn receive_slot(&self, counter: u32) -> u64 {
        self.address + SEND_BYTES + u64::from(counter % RECEIVE_SLOTS) * RECEIVE_STRIDE
    }

    pub fn mailbox(&self) -> Block {
        block().put(8, &self.context.0)
    }

    /// The mailbox, with one word of the context replaced.
    pub fn mailbox_with(&self, at: usize, word: u32) -> Block {
        self.mailbox().word(8 + at, word)
    }
}

impl Host {
    /// Lays out the rings of a QP in RESET.
    pub fn prepare_qp(&mut self, service: u32) -> Qp {
        let address = self.allocate(SEND_BYTES + PAGE);
        let mut qp = Qp {
            context: block(),
            address,
            send_record: self.record(Kind::Send, QP),
            receive_record: self.record(Kind::Receive, QP),
            sent: 0,
            received: 0,
        };
        let rings =
            (RECEIVE_SLOTS.ilog2() << 19) | (2 << 16) | (SEND_SLOTS.ilog2() << 11) | (3 << 8);
        let shared = block()
            .word(0x00, service << 16)
            // An MTU of 2048 bytes, messages of any size, and fast registration.
            .word(0x08, (4 << 29) | (31 << 24) | rings | self.pick(1 << 4, 0))
            .word(0x0c, self.uar())
            .word(0x14, QP)
            .word(self.pick(0x1c, 0x24), LID)
            .word(0x7c, CQ)
            .word(0x9c, CQ);
        qp.context = if self.chip == Hermon {
            for slot in (0..SEND_SLOTS).map(|slot| qp.send_slot(slot)) {
                self.store(slot, 1 << 31);
                self.store(slot + 4, SEND_STRIDE as u32 / 16);
                self.store(slot + 64, u32::MAX);
            }
            let mtt = self.write_mtts(address, SEND_BYTES + PAGE);
            shared
                .word(0x04, PD)
                .quad(0xa0, qp.receive_record.address)
                .quad(0xc8, 8 * mtt)
        } else {
            for slot in 0..SEND_SLOTS {
                self.store(qp.send_slot(slot), qp.send_slot(slot + 1) as u32);
                self.store(qp.receive_slot(slot), qp.receive_slot(slot + 1) as u32);
            }
            shared
                .byte(0x20, 1)
                .word(0x64, PD)
                .word(0x6c, KEY)
                .word(0x80, qp.send_slot(0) as u32)
                .word(0x84, qp.send_record.index)
                .word(0x98, RESPONDER_TABLE as u32 + 32 * QP)
                .word(0xa0, qp.receive_slot(0) as u32)
                .word(0xa4, qp.receive_record.index)
        };
        qp
    }

    pub fn start(&mut self, qp: &Qp) {
        for opcode in [RST2INIT, INIT2RTR, RTR2RTS] {
            self.must(opcode, QP, &qp.mailbox());
        }
    }

    pub fn started_qp(&mut self, service: u32) -> Qp {
        let qp = self.prepare_qp(service);
        self.start(&qp);
        qp
    }

    /// Makes an SRQ whose WQEs are linked in order and hold nothing, and returns its record.
    pub fn create_srq(&mut self) -> Record {
        self.create_srq_with(|context| context)
    }

    pub fn create_srq_with(&mut self, change: impl FnOnce(Block) -> Block) -> Record {
        let (address, record) = (self.allocate(PAGE), self.record(Kind::Srq, SRQ));
        let slot = |index: u32| address + u64::from(index) * RECEIVE_STRIDE;
        for index in 0..RECEIVE_SLOTS {
            let next = (index + 1) % RECEIVE_SLOTS;
            self.store(slot(index), self.pick(next, slot(next) as u32));
            self.store(slot(index) + 20, END_OF_LIST);
        }
        let shared = block().word(0, RECEIVE_SLOTS.ilog2() << 24).word(0x18, PD);
        let context = if self.chip == Hermon {
            let mtt = self.write_mtts(address, PAGE);
            shared
                .byte(0x04, 2)
                .quad(0x10, 8 * mtt)
                .quad(0x28, record.address)
        } else {
            let stride_and_uar = (2 << 29) | self.uar();
            shared
                .word(0x04, KEY)
                .word(0x08, record.index)
                .word(0x0c, stride_and_uar)
                .quad(0x10, address)
        };
        self.must(SW2HW_SRQ, SRQ, &change(context));
        record
    }

    /// Posts a receive of one entry, and ends its list with `last_key`.
    pub fn receive(&mut self, qp: &mut Qp, buffer: u64, last_key: u32) {
        let list = segment(KEY, buffer, PAGE as u32).word(20, last_key);
        self.bench
            .write(qp.receive_slot(qp.received) + self.pick(0, 16), &list.0);
        qp.received += 1;
        self.store(qp.receive_record.address, qp.received);
    }

    /// A WQE as Hermon has it, both in memory and in a BlueFlame copy.
    pub fn image(&self, qp: &Qp, wqe: &Wqe) -> Block {
        let owner = u32::from(qp.sent & SEND_SLOTS != 0) << 31;
        block()
            .word(0, owner | (qp.sent << 8) | wqe.opcode)
            .word(4, (QP << 8) | wqe.units())
            .quad(8, u64::from(wqe.flags) << 32)
            .put(16, &wqe.body.0)
    }

    /// Puts a WQE in the ring, and rings no doorbell.
    pub fn enqueue(&mut self, qp: &mut Qp, wqe: &Wqe) {
        let (slot, image) = (qp.send_slot(qp.sent), self.image(qp, wqe));
        let link = self.pick(0, 8);
        self.bench.write(slot + link, &image.0[link as usize..]);
        if self.chip != Hermon {
            let previous = qp.send_slot(qp.sent + SEND_SLOTS - 1);
            self.store(previous, slot as u32 | wqe.opcode);
            self.store(previous + 4, wqe.units());
        }
        qp.sent += 1;
    }

    /// Arbel's doorbell for `count` WQEs from `first`, which is like `wqe`.
    pub fn send_doorbell(&self, first: u32, count: u32, wqe: &Wqe) -> Vec<u8> {
        block()
            .word(0, (count << 24) | (first << 8) | wqe.opcode)
            .word(4, (QP << 8) | wqe.units())
            .0
    }

    pub fn post(&mut self, qp: &mut Qp, wqe: &Wqe) {
        self.enqueue(qp, wqe);
        if self.chip == Hermon {
            self.write_uar(self.uar(), 0x14, &(QP << 8).to_be_bytes());
        } else {
            self.store(qp.send_record.address, qp.sent);
            self.write_uar(self.uar(), 0x10, &self.send_doorbell(qp.sent - 1, 1, wqe));
        }
    }
}
