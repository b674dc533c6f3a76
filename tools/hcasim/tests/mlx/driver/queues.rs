// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Keys, doorbell records, the EQ and CQs.

use super::*;

pub const PD: u32 = 7;
/// The first MPT that neither chip reserves. It covers all memory.
pub const MPT: u32 = 256;
pub const KEY: u32 = MPT << 8;
pub const EQ: u32 = 8;
pub const EQ_SIZE: u32 = 256;
pub const CQ: u32 = 128;
pub const CQ_SIZE: u32 = 8;
const ENTRY: u64 = 32;
const LAST_WORD: u64 = 0x1c;
const OWNER: u32 = 0x80;
const RESERVED_MTTS: u64 = 16;

pub const COMPLETION_EVENT: u64 = 0x00;
pub const CQ_ERROR_EVENT: u64 = 0x04;
pub const PORT_EVENT: u64 = 0x09;
pub const SRQ_LIMIT_EVENT: u64 = 0x14;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    CqIndex = 1,
    CqArm,
    Send,
    Receive,
    Srq,
}

#[derive(Clone, Copy, Default)]
pub struct Record {
    pub address: u64,
    /// How Arbel's contexts name it.
    pub index: u32,
}

/// An EQ or a CQ.
#[derive(Clone, Copy, Default)]
pub struct Entries {
    pub address: u64,
    size: u32,
    pub consumed: u32,
}

#[derive(Clone, Default)]
pub struct Cq {
    pub entries: Entries,
    pub index: Record,
    pub arm: Record,
    pub context: Block,
}

#[derive(Default)]
pub struct Queues {
    pub eq: Entries,
    pub cq: Cq,
    mtts: u64,
    records: u32,
}

/// An MPT entry with every right, whose addresses are bus addresses.
pub fn all_memory(index: u32) -> Block {
    block()
        .word(0, 0xf000_ff00)
        .word(8, index)
        .word(0x0c, PD)
        .quad(0x18, u64::MAX)
}

impl Host {
    pub fn uar(&self) -> u32 {
        self.pick(128, 1)
    }

    /// How contexts name the MTT entry with this number.
    pub fn mtt_name(&self, entry: u64) -> u64 {
        self.pick(0, MTT_TABLE) + 8 * entry
    }

    /// Writes MTT entries straight into context memory, and returns the number of the first.
    pub fn write_mtts(&mut self, address: u64, size: u64) -> u64 {
        let first = RESERVED_MTTS + self.queues.mtts;
        for (entry, page) in (first..).zip((address..address + size).step_by(PAGE as usize)) {
            self.bench
                .write(behind(MTT_TABLE + 8 * entry), &(page | 1).to_be_bytes());
            self.queues.mtts += 1;
        }
        first
    }

    pub fn record_at(&mut self, index: u32, kind: Kind, queue: u32) -> Record {
        let address = behind(UAR_CONTEXTS + PAGE + 8 * u64::from(index));
        self.store(
            address + 4,
            self.pick(0, (queue << 8) | ((kind as u32) << 5)),
        );
        Record { address, index }
    }

    pub fn record(&mut self, kind: Kind, queue: u32) -> Record {
        self.queues.records += 1;
        let index = match kind {
            Kind::CqArm | Kind::Send => self.queues.records,
            _ => 512 - self.queues.records,
        };
        self.record_at(index, kind, queue)
    }

    /// A ring that the card owns, and the part of its context that EQs and CQs share.
    fn entries(&mut self, size: u32, uar: u32) -> (Entries, Block) {
        let bytes = u64::from(size) * ENTRY;
        let address = self.allocate(bytes);
        (0..size.into())
            .for_each(|slot: u64| self.store(address + slot * ENTRY + LAST_WORD, OWNER));
        let context = block().word(0x0c, (size.ilog2() << 24) | uar);
        let context = match self.chip {
            Hermon => context.quad(0x18, 8 * self.write_mtts(address, bytes)),
            _ => context.quad(0x04, address).word(0x18, PD).word(0x1c, KEY),
        };
        (
            Entries {
                address,
                size,
                consumed: 0,
            },
            context,
        )
    }

    /// An armed EQ on the first MSI-X vector.
    pub fn prepare_eq(&mut self) -> (Entries, Block) {
        let (entries, context) = self.entries(EQ_SIZE, 0);
        (
            entries,
            context.word(0, 0x900).byte(0x17, self.pick(0, 128)),
        )
    }

    pub fn prepare_cq(&mut self, number: u32) -> Cq {
        let (entries, context) = self.entries(CQ_SIZE, self.uar());
        let index = self.record(Kind::CqIndex, number);
        let mut arm = self.record(Kind::CqArm, number);
        let context = context.byte(0x17, EQ as u8);
        let context = if self.chip == Hermon {
            arm.address = index.address + 4;
            context.quad(0x38, index.address)
        } else {
            context.word(0x34, index.index).word(0x38, arm.index)
        };
        Cq {
            entries,
            index,
            arm,
            context,
        }
    }

    pub fn start_events(&mut self) {
        self.must(SW2HW_MPT, MPT, &all_memory(MPT));
        let (eq, context) = self.prepare_eq();
        self.must(SW2HW_EQ, EQ, &context);
        assert_eq!(self.call(MAP_EQ, EQ, u64::MAX), 0);
        self.queues.eq = eq;
    }

    pub fn make_ready(&mut self) {
        self.start_events();
        let cq = self.prepare_cq(CQ);
        self.must(SW2HW_CQ, CQ, &cq.context);
        self.queues.cq = cq;
        self.open_port();
        self.bench.bring_up();
        assert_eq!(self.event_types(), [PORT_EVENT]);
    }

    /// Takes the entries that the card has written, and gives them back if the chip wants that.
    fn consume(&self, ring: &mut Entries) -> Vec<Block> {
        let mut taken = Vec::new();
        loop {
            let address = ring.address + u64::from(ring.consumed % ring.size) * ENTRY;
            let entry = self.load(address, ENTRY as usize);
            let owner = entry.get(LAST_WORD as usize, 4) as u32 & OWNER != 0;
            if owner != self.pick(ring.consumed & ring.size != 0, false) {
                return taken;
            }
            if self.chip != Hermon {
                self.store(address + LAST_WORD, OWNER);
            }
            ring.consumed += 1;
            taken.push(entry);
        }
    }

    /// Reports the EQ's consumer index, and arms it.
    pub fn report_events(&mut self, index: u32) {
        if self.chip == Hermon {
            self.write_uar(EQ / 4, 0x800, &((1 << 31) | index).to_be_bytes());
        } else {
            let (arm, indices) = (self.reported_register(0x40), self.reported_register(0x48));
            self.write(indices + 8 * u64::from(EQ), index);
            self.write(arm + 4, 1 << EQ);
        }
    }

    pub fn events(&mut self) -> Vec<Block> {
        let mut eq = self.queues.eq;
        let events = self.consume(&mut eq);
        self.queues.eq = eq;
        if !events.is_empty() {
            self.report_events(eq.consumed);
        }
        events
    }

    pub fn event_types(&mut self) -> Vec<u64> {
        self.events().iter().map(|event| event.get(1, 1)).collect()
    }

    pub fn completions(&mut self) -> Vec<Block> {
        let mut cq = self.queues.cq.entries;
        let completions = self.consume(&mut cq);
        self.queues.cq.entries = cq;
        self.store(self.queues.cq.index.address, cq.consumed);
        completions
    }

    /// The syndrome of each new CQE, which is zero for a success.
    pub fn syndromes(&mut self) -> Vec<u64> {
        let at = self.pick(0x1b, 0x10);
        self.completions()
            .iter()
            .map(|entry| entry.get(at, 1))
            .collect()
    }

    pub fn write_arm_record(&mut self, sequence: u32) {
        let address = self.queues.cq.arm.address;
        match self.chip {
            Hermon => self.store(address, (sequence << 28) | (2 << 24)),
            _ => self.store(address + 4, (CQ << 8) | (2 << 5) | (sequence << 3) | 2),
        }
    }

    /// The doorbell that asks for an event at the next CQE.
    pub fn arm_doorbell(&self, sequence: u32) -> Vec<u8> {
        let consumed = self.queues.cq.entries.consumed;
        block()
            .word(0, (sequence << 28) | (2 << 24) | CQ)
            .word(4, consumed)
            .0
    }

    pub fn ring_arm(&mut self, sequence: u32) {
        self.write_uar(self.uar(), 0x20, &self.arm_doorbell(sequence));
    }
}
