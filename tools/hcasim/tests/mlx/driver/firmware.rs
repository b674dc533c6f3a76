// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Commands, and the layout of context memory.

use super::*;

pub const QUERY_LIMITS: u32 = 0x03;
pub const QUERY_FW: u32 = 0x04;
pub const INIT_HCA: u32 = 0x07;
pub const CLOSE_HCA: u32 = 0x08;
pub const INIT_PORT: u32 = 0x09;
pub const SET_PORT: u32 = 0x0c;
pub const SW2HW_MPT: u32 = 0x0d;
pub const HW2SW_MPT: u32 = 0x0f;
pub const WRITE_MTT: u32 = 0x11;
pub const MAP_EQ: u32 = 0x12;
pub const SW2HW_EQ: u32 = 0x13;
pub const HW2SW_EQ: u32 = 0x14;
pub const SW2HW_CQ: u32 = 0x16;
pub const HW2SW_CQ: u32 = 0x17;
pub const RST2INIT: u32 = 0x19;
pub const INIT2RTR: u32 = 0x1a;
pub const RTR2RTS: u32 = 0x1b;
pub const RTS2RTS: u32 = 0x1c;
pub const TO_ERROR: u32 = 0x1e;
/// With the opcode modifier for any state and no mailbox.
pub const TO_RESET: u32 = 0x3021;
pub const QUERY_QP: u32 = 0x22;
pub const MAD_IFC: u32 = 0x24;
pub const SYNC_TPT: u32 = 0x2f;
/// With the opcode modifier for the transport's counters.
pub const DIAG_RPRT: u32 = 0x2030;
pub const NOP: u32 = 0x31;
pub const SW2HW_SRQ: u32 = 0x35;
pub const HW2SW_SRQ: u32 = 0x36;
pub const QUERY_PORT: u32 = 0x43;
pub const RUN_FW: u32 = 0xff6;
pub const UNMAP_ICM: u32 = 0xff9;
pub const MAP_ICM: u32 = 0xffa;
pub const UNMAP_ICM_AUX: u32 = 0xffb;
pub const MAP_ICM_AUX: u32 = 0xffc;
pub const SET_ICM_SIZE: u32 = 0xffd;
pub const UNMAP_FA: u32 = 0xffe;
pub const MAP_FA: u32 = 0xfff;

pub const COMMAND_REGISTER: u64 = 0x8_0680;
pub const GO_WORD: u64 = COMMAND_REGISTER + 0x18;
pub const GO: u32 = 1 << 23;
pub const BY_EVENT: u32 = 1 << 22;
pub const TOGGLE: u32 = 1 << 21;
pub const INBOX: u64 = 0x1000;
pub const OUTBOX: u64 = 0x2000;
const AUXILIARY_PAGE: u64 = 0x3000;
pub const FIRMWARE_AREA: u64 = 8 << 20;
const ICM_PAGES: u64 = 32 << 20;

/// Each table has this much of the address space to itself, all mapped.
pub const SLOT: u64 = 512 << 10;
pub const QP_TABLE: u64 = 0;
const SRQ_TABLE: u64 = SLOT;
pub const CQ_TABLE: u64 = 2 * SLOT;
const EQ_TABLE: u64 = 3 * SLOT;
pub const MPT_TABLE: u64 = 4 * SLOT;
const GROUP_TABLE: u64 = 5 * SLOT;
pub const MTT_TABLE: u64 = 6 * SLOT;
/// Arbel's extended QPs, or Hermon's alternate paths.
pub const SECOND_QP_TABLE: u64 = 7 * SLOT;
const AUXILIARY_QP_TABLE: u64 = 8 * SLOT;
pub const RESPONDER_TABLE: u64 = 9 * SLOT;
pub const UAR_CONTEXTS: u64 = 10 * SLOT;
const LOW_SLOTS: u64 = 11;
pub const CMPT_TABLES: u64 = 1 << 32;

/// Where an ICM address below the cMPT tables is in memory.
pub fn behind(icm: u64) -> u64 {
    ICM_PAGES + icm
}

/// The mailbox that maps one block.
pub fn mapping(icm: u64, bus: u64, size: u64) -> Block {
    block()
        .quad(0, icm)
        .quad(8, bus | u64::from((size / PAGE).ilog2()))
}

impl Host {
    pub fn write_arguments(&mut self, modifier: u32, input: u64, token: u16) {
        let words = [
            (input >> 32) as u32,
            input as u32,
            modifier,
            0,
            OUTBOX as u32,
            u32::from(token) << 16,
        ];
        for (offset, word) in (0..).step_by(4).zip(words) {
            self.write(COMMAND_REGISTER + offset, word);
        }
    }

    pub fn go(&mut self, opcode: u32) {
        self.toggle = self.chip == Hermon && !self.toggle;
        self.write(GO_WORD, GO | (u32::from(self.toggle) * TOGGLE) | opcode);
    }

    /// The status of the polled command, once it has ended.
    pub fn status(&mut self) -> Option<u8> {
        let word = self.read(GO_WORD);
        (word & GO == 0 && (word & TOGGLE != 0) == self.toggle).then_some((word >> 24) as u8)
    }

    /// Posts a NOP that ends with an event.
    pub fn post_nop(&mut self, token: u16) {
        self.write_arguments(0, 0, token);
        self.go(NOP | BY_EVENT);
    }

    /// Runs a command with an immediate input, and returns its status.
    pub fn call(&mut self, opcode: u32, modifier: u32, input: u64) -> u8 {
        self.write_arguments(modifier, input, 0);
        self.go(opcode);
        self.status().expect("the command has ended")
    }

    /// Runs a command with a mailbox, and returns its status.
    pub fn submit(&mut self, opcode: u32, modifier: u32, mailbox: &Block) -> u8 {
        self.bench.write(INBOX, &[0; PAGE as usize]);
        self.bench.write(INBOX, &mailbox.0);
        self.call(opcode, modifier, INBOX)
    }

    #[track_caller]
    pub fn must(&mut self, opcode: u32, modifier: u32, mailbox: &Block) {
        let status = self.submit(opcode, modifier, mailbox);
        assert_eq!(status, 0, "{:?}: {:?}", self.chip, self.bench.violations());
    }

    /// Runs a command that must fail with a violation that holds `text`.
    #[track_caller]
    pub fn refused(&mut self, opcode: u32, modifier: u32, mailbox: &Block, text: &str) {
        assert_ne!(self.submit(opcode, modifier, mailbox), 0, "{text}");
        self.expect(text);
    }

    pub fn query(&mut self, opcode: u32) -> Block {
        self.must(opcode, 0, &block());
        self.load(OUTBOX, 0x100)
    }

    /// The register in BAR0 whose address is at `offset` in the answer to QUERY_FW.
    pub fn reported_register(&mut self, offset: usize) -> u64 {
        self.query(QUERY_FW).get(offset, 8) % (1 << 20)
    }

    pub fn run_firmware(&mut self) {
        self.must(MAP_FA, 1, &mapping(0, FIRMWARE_AREA, 8 << 20));
        self.must(RUN_FW, 0, &block());
    }

    fn slots(&self) -> impl Iterator<Item = u64> {
        let cmpts = (0..self.pick(4, 0)).map(|kind| CMPT_TABLES + (kind << 30));
        (0..LOW_SLOTS).map(|slot| slot * SLOT).chain(cmpts)
    }

    pub(super) fn map_tables(&mut self) {
        assert_eq!(self.call(SET_ICM_SIZE, 0, 2 * CMPT_TABLES), 0);
        self.read(COMMAND_REGISTER + 0x0c);
        for _ in 0..self.read(COMMAND_REGISTER + 0x10) {
            self.must(MAP_ICM_AUX, 1, &mapping(0, AUXILIARY_PAGE, PAGE));
        }
        for (index, icm) in (0..).zip(self.slots()) {
            self.must(MAP_ICM, 1, &mapping(icm, ICM_PAGES + index * SLOT, SLOT));
        }
    }

    /// Unmaps the page that holds an ICM address.
    pub fn unmap_page(&mut self, icm: u64) {
        assert_eq!(self.call(UNMAP_ICM, 1, icm - icm % PAGE), 0);
    }

    pub fn unmap_tables(&mut self) {
        for icm in self.slots() {
            assert_eq!(self.call(UNMAP_ICM, (SLOT / PAGE) as u32, icm), 0);
        }
    }

    /// The mailbox of INIT_HCA. Most tables keep the logarithm of their size beside their base.
    pub fn parameters(&self) -> Block {
        block()
            .byte(0x00, self.pick(2, 0))
            .quad(0x30, QP_TABLE | 11)
            .quad(0x48, SRQ_TABLE | 7)
            .quad(0x50, CQ_TABLE | 8)
            .quad(0x60, SECOND_QP_TABLE)
            .quad(0x70, AUXILIARY_QP_TABLE)
            .quad(0x80, EQ_TABLE | 6)
            .quad(0x90, RESPONDER_TABLE)
            .quad(0xc0, GROUP_TABLE)
            .byte(0xd3, 6)
            .word(0xd4, self.pick(3, 8))
            .byte(0xdb, 4)
            .quad(0xf0, MPT_TABLE)
            .byte(0xf8, self.pick(0x80, 0))
            .byte(0xfb, 9)
            .quad(0x100, MTT_TABLE)
            .quad(0x108, self.pick(CMPT_TABLES, 0))
            .byte(0x12a, self.pick(8, 2))
            .quad(0x138, self.pick(0, UAR_CONTEXTS))
    }

    pub fn open_port(&mut self) {
        // Only Arbel reads this: an MTU of 2048 bytes, and one VL.
        self.must(INIT_PORT, 1, &block().word(0, 0x4010));
    }
}
