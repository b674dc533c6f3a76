// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The part of the card's memory that starts at the register page, and what lies where in it.
//! Offsets are from the start of that page.

use super::packed::{Reader, Writer};
use crate::ethernet::Mac;

/// Where the register page is in BAR4.
pub const WINDOW: u64 = 0x1_0000;

/// The depth and slot size of the request, reply and event queues.
pub const VERBS_DEPTH: u16 = 64;
pub const VERBS_SLOT: usize = 256;
pub const SEND_SLOT: usize = 128;
pub const RECEIVE_SLOT: usize = 96;
pub const MAX_CQS: u32 = 1024;
pub const MAX_QPS: u32 = 512;
pub const MAX_QP_DEPTH: u32 = 512;

/// Each queue has a control block on the card. Any slots follow it.
pub const CONTROL_SIZE: usize = 64;
pub const ARMED: usize = 2;
pub const NOTIFICATION: usize = 3;
pub const HOST_INDEX: usize = 8;

const PAGE: usize = 4096;
const CRASH_FIELDS: usize = 0x5c;
const RECEIVE_POSITION: usize = 0x6c;
/// The receive ring, as the card addresses it.
const RECEIVE_RING: u32 = 0xffff_c000;

const REPLIES: usize = PAGE;
const EVENTS: usize = 2 * PAGE;
const LOG: usize = 3 * PAGE;
const REQUESTS: usize = 4 * PAGE;
const CQS: usize = REQUESTS + area(VERBS_DEPTH as usize, VERBS_SLOT);
const QPS: usize = CQS + MAX_CQS as usize * PAGE;
const SEND_AREA: usize = area(MAX_QP_DEPTH as usize + 1, SEND_SLOT);
const QP_AREA: usize = SEND_AREA + area(MAX_QP_DEPTH as usize + 1, RECEIVE_SLOT);
pub const SIZE: usize = QPS + MAX_QPS as usize * QP_AREA;

const FIRST_CQ_NUMBER: u32 = 3;
const FIRST_QP_NUMBER: u32 = FIRST_CQ_NUMBER + MAX_CQS;

const fn area(depth: usize, slot: usize) -> usize {
    (CONTROL_SIZE + depth * slot).next_multiple_of(PAGE)
}

/// A message queue. CQs and QPs are known by their places in the firmware's tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    Requests,
    Replies,
    Events,
    Completions(u32),
    Sends(u32),
    Receives(u32),
}

impl Queue {
    /// Its number in hints.
    pub fn number(self) -> u32 {
        match self {
            Self::Requests => 0,
            Self::Replies => 1,
            Self::Events => 2,
            Self::Completions(cq) => FIRST_CQ_NUMBER + cq,
            Self::Sends(qp) => FIRST_QP_NUMBER + 2 * qp,
            Self::Receives(qp) => FIRST_QP_NUMBER + 2 * qp + 1,
        }
    }

    /// The send or receive queue with this number.
    pub fn of_qp(number: u32) -> Option<Self> {
        let n = number.checked_sub(FIRST_QP_NUMBER)?;
        Some(if n % 2 == 0 {
            Self::Sends(n / 2)
        } else {
            Self::Receives(n / 2)
        })
    }

    /// The offset of its control block.
    pub fn control(self) -> usize {
        match self {
            Self::Requests => REQUESTS,
            Self::Replies => REPLIES,
            Self::Events => EVENTS,
            Self::Completions(cq) => CQS + cq as usize * PAGE,
            Self::Sends(qp) => QPS + qp as usize * QP_AREA,
            Self::Receives(qp) => QPS + qp as usize * QP_AREA + SEND_AREA,
        }
    }

    /// The queue whose area holds `offset`.
    pub fn at(offset: usize) -> Option<Self> {
        match offset {
            REPLIES..EVENTS => Some(Self::Replies),
            EVENTS..LOG => Some(Self::Events),
            REQUESTS..CQS => Some(Self::Requests),
            CQS..QPS => Some(Self::Completions(((offset - CQS) / PAGE) as u32)),
            QPS..SIZE => {
                let qp = ((offset - QPS) / QP_AREA) as u32;
                Some(if offset < Self::Receives(qp).control() {
                    Self::Sends(qp)
                } else {
                    Self::Receives(qp)
                })
            }
            _ => None,
        }
    }
}

pub struct Memory {
    pub bytes: Vec<u8>,
    logged: usize,
}

impl Memory {
    pub fn new(host_mac: Mac, rdma_mac: Mac) -> Self {
        let (version, interface) = (4, 18);
        let mut page =
            Writer::default()
                .bytes(b"CEPHEUS\0")
                .words(&[version, interface, SIZE as u32]);
        for (queue, slots) in [
            (Queue::Requests, REQUESTS + CONTROL_SIZE),
            (Queue::Replies, 0),
            (Queue::Events, 0),
        ] {
            page = page.words(&[
                VERBS_DEPTH.into(),
                VERBS_SLOT as u32,
                slots as u32,
                queue.control() as u32,
            ]);
        }
        let page = page
            .words(&[LOG as u32, PAGE as u32])
            .bytes(&host_mac)
            .u16(0)
            .bytes(&rdma_mac);
        let mut memory = Self {
            bytes: vec![0; SIZE],
            logged: 0,
        };
        memory.put(0, &page.0);
        memory.set_receive_position(0);
        memory.log("hcasim firmware started");
        memory
    }

    pub fn put(&mut self, offset: usize, data: &[u8]) {
        self.bytes[offset..][..data.len()].copy_from_slice(data);
    }

    pub fn set_receive_position(&mut self, ring_offset: usize) {
        self.put(
            RECEIVE_POSITION,
            &(RECEIVE_RING + ring_offset as u32).to_be_bytes(),
        );
    }

    /// Adds a line to the log, if it fits.
    fn log(&mut self, line: &str) {
        if self.logged + line.len() < PAGE {
            self.put(LOG + self.logged, format!("{line}\n").as_bytes());
            self.logged += line.len() + 1;
        }
    }

    /// Nothing shows what the three crash fields mean. They become 1, 2 and 3.
    pub fn record_crash(&mut self) {
        self.put(CRASH_FIELDS, &Writer::default().words(&[1, 2, 3]).0);
        self.log("hcasim firmware crashed");
    }

    pub fn clear_control(&mut self, queue: Queue) {
        self.put(queue.control(), &[0; CONTROL_SIZE]);
    }

    /// The index that the host last wrote: the next slot that it will fill, or will read.
    pub fn host_index(&self, queue: Queue) -> u16 {
        Reader(&self.bytes[queue.control() + HOST_INDEX..]).u16()
    }
}
