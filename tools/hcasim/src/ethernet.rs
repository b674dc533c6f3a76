// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An Ethernet segment: one learning switch, which adapters and other machines' NICs join.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::mpsc::SyncSender;

pub type Mac = [u8; 6];

/// The shortest frame, without its checksum.
const MINIMUM_FRAME: usize = 60;
/// The switch forgets every address when it has learnt this many.
const LEARNT: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Station {
    Adapter(usize),
    /// A client of the segment's socket.
    Visitor(u64),
}

pub fn destination(frame: &[u8]) -> Mac {
    frame.first_chunk().copied().unwrap_or_default()
}

pub fn is_group(mac: Mac) -> bool {
    mac[0] & 1 != 0
}

#[derive(Default)]
pub struct Segment {
    /// Each station, with the way to reach it if it is a visitor.
    stations: BTreeMap<Station, Option<SyncSender<Vec<u8>>>>,
    visitors: u64,
    learnt: HashMap<Mac, Station>,
    /// Frames on their way to adapters.
    pub(crate) arrivals: VecDeque<(usize, Vec<u8>)>,
    /// When capturing, the frames sent since this was last drained, with their checksums.
    pub(crate) tapped: Option<Vec<Vec<u8>>>,
}

impl Segment {
    pub(crate) fn attach(&mut self, adapter: usize) {
        self.stations.insert(Station::Adapter(adapter), None);
    }

    pub fn has_stations(&self) -> bool {
        !self.stations.is_empty()
    }

    /// Adds a station whose frames go to `inbox`, and are lost while that is full.
    pub fn join(&mut self, inbox: SyncSender<Vec<u8>>) -> Station {
        self.visitors += 1;
        self.stations
            .insert(Station::Visitor(self.visitors), Some(inbox));
        Station::Visitor(self.visitors)
    }

    pub fn leave(&mut self, station: Station) {
        self.stations.remove(&station);
        self.learnt.retain(|_, known| *known != station);
    }

    pub fn send(&mut self, from: Station, mut frame: Vec<u8>) {
        frame.resize(frame.len().max(MINIMUM_FRAME), 0);
        if let Some(tapped) = &mut self.tapped {
            tapped.push([&frame[..], &crc32fast::hash(&frame).to_le_bytes()].concat());
        }
        let source = destination(&frame[size_of::<Mac>()..]);
        if self.learnt.len() == LEARNT {
            self.learnt.clear();
        }
        if !is_group(source) {
            self.learnt.insert(source, from);
        }
        let known = self.learnt.get(&destination(&frame));
        for (&station, inbox) in &self.stations {
            if station == from || known.is_some_and(|&known| known != station) {
                continue;
            }
            if let Station::Adapter(adapter) = station {
                self.arrivals.push_back((adapter, frame.clone()));
            } else if let Some(inbox) = inbox {
                let _lost_if_full = inbox.try_send(frame.clone());
            }
        }
    }
}
