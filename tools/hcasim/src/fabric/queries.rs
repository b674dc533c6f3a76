// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A storm of path queries from the stand-in hosts, as when a job starts on all of them.

use super::{End, Fabric};
use crate::agent::PortState;
use crate::bits::Field;
use crate::mad::{class, method, Mad, CLASS_VERSION, STATUS, TRANSACTION};
use crate::packet::{Deth, Packet, GSI_QKEY};
use anyhow::{ensure, Result};
use serde::Serialize;
use std::collections::HashMap;
use std::time::Duration;

const PATH_RECORD: u16 = 0x35;
const COMPONENTS: Field = Field::bytes(48, 8);
const BY_GIDS: u64 = (1 << 2) | (1 << 3);
const DESTINATION_GID: usize = 64;
const SOURCE_GID: usize = 80;
const DESTINATION_LID: Field = Field::bytes(96, 2);
const SOURCE_LID: Field = Field::bytes(98, 2);

/// How far the last storm has come.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Tally {
    /// Queries that are not yet sent, or not yet answered.
    pub left: u64,
    pub right: u64,
    pub wrong: u64,
    /// From the first query to the last answer.
    pub ms: f64,
}

#[derive(Default)]
pub(super) struct Storm {
    hosts: Vec<End>,
    /// The two ends of each path that has been asked for, by transaction.
    waiting: HashMap<u64, (End, End)>,
    transactions: u64,
    began: Duration,
    tally: Tally,
}

impl Fabric {
    /// Has random stand-in hosts ask for `count` paths to others, `window` at a time.
    pub fn ask_paths(&mut self, count: u64, window: u16) -> Result<()> {
        let is_stand_in =
            |end: &End| !self.is_adapter(end.node) && !self.agent(end.node).is_switch();
        let hosts: Vec<_> = (self.cabled_ends().filter(is_stand_in))
            .filter(|&end| self.port(end).state() == PortState::Active)
            .collect();
        ensure!(!hosts.is_empty(), "no stand-in host is active");
        self.storm = Storm {
            hosts,
            waiting: HashMap::new(),
            transactions: self.storm.transactions,
            began: self.now,
            tally: Tally {
                left: count,
                ..Tally::default()
            },
        };
        (0..window).for_each(|_| self.ask_next_path());
        Ok(())
    }

    pub fn path_answers(&self) -> Tally {
        self.storm.tally
    }

    fn ask_next_path(&mut self) {
        let storm = &mut self.storm;
        if storm.waiting.len() as u64 == storm.tally.left {
            return;
        }
        let [from, to] = [(); 2].map(|()| storm.hosts[self.random.usize(..storm.hosts.len())]);
        storm.transactions += 1;
        storm.waiting.insert(storm.transactions, (from, to));

        let mut query = Mad::new(class::ADMINISTRATION, method::GET, PATH_RECORD, 0);
        query.set(CLASS_VERSION, 2u8);
        query.set(TRANSACTION, storm.transactions);
        query.set(COMPONENTS, BY_GIDS);
        for (offset, end) in [(DESTINATION_GID, to), (SOURCE_GID, from)] {
            query.0[offset..][..16].copy_from_slice(&self.port(end).gid(0));
        }
        let port = self.port(from);
        let mut packet = Packet::smp(port.lid(), port.sm_lid(), &query);
        (packet.lrh.vl, packet.bth.dest_qp) = (0, 1);
        packet.deth = Some(Deth {
            qkey: GSI_QKEY,
            source_qp: 1,
        });
        self.send(from.node, from.port, packet);
    }

    /// Judges an answer that has reached `end`, and asks the next query.
    pub(super) fn take_path(&mut self, end: End, answer: &Mad) {
        let Some((from, to)) = self.storm.waiting.remove(&answer.get(TRANSACTION)) else {
            return;
        };
        let has_lid = |field, end| answer.get(field) == u64::from(self.port(end).lid().0);
        let is_right = end == from
            && answer.get(STATUS) == 0
            && has_lid(SOURCE_LID, from)
            && has_lid(DESTINATION_LID, to);
        let tally = &mut self.storm.tally;
        tally.left -= 1;
        tally.right += u64::from(is_right);
        tally.wrong += u64::from(!is_right);
        tally.ms = (self.now - self.storm.began).as_secs_f64() * 1000.0;
        self.ask_next_path();
    }
}
