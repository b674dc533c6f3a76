// SPDX-License-Identifier: GPL-2.0

//! The changes to ports that newer firmware reports by event.
//!
//! Such firmware may answer the subnet manager itself, so the driver cannot rely on seeing the MADs.
//! An interrupt handler cannot ask for details. It marks what is out of date, and the queries that
//! the RDMA core makes before it tells its clients bring that up to date.

use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};
use rdma::{
    ib::Port,
    layout,
    verbs::{DeviceEvents, PortEvent},
};

use super::mad;
use crate::limits::{Features, MAX_PORTS};

layout! {
    /// A port management change event.
    pub(crate) struct Change[0x20] {
        /// The attribute that was set. It decides which of the other fields there are.
        0x00 7:0 attribute_id: u16;
        0x04 7:0 port: u8;
        0x08 63:0 lanes: u64;
        0x0c 3:3 asks_to_reregister: bool;
        0x0c 2:2 has_new_lid: bool;
        0x0c 1:1 has_new_prefix: bool;
    }
}

/// The part of a port's state that an interrupt handler can change.
pub(super) struct Notes {
    /// Sixteen lanes of four bits each, that of service level 0 on top.
    pub(super) lanes: Atomic<u64>,
    pub(super) attributes_are_stale: Atomic<bool>,
    pub(super) lanes_are_stale: Atomic<bool>,
    /// Covers the GID prefix, the GUIDs and the P_Keys.
    pub(super) tables_are_stale: Atomic<bool>,
}

/// The notes of all ports.
pub(crate) struct PortNews {
    ports: [Arc<Notes>; MAX_PORTS],
    /// The firmware may change the lanes with no event, and no MAD that the driver sees.
    hides_lane_changes: bool,
}

impl PortNews {
    pub(crate) fn new(features: Features) -> Result<Arc<Self>> {
        let notes = || {
            let notes = Notes {
                lanes: Atomic::new(0),
                attributes_are_stale: Atomic::new(false),
                lanes_are_stale: Atomic::new(false),
                tables_are_stale: Atomic::new(false),
            };
            Arc::new(notes, GFP_KERNEL)
        };
        let news = Self {
            ports: [notes()?, notes()?],
            hides_lane_changes: features.reports_port_changes && !features.reports_lane_changes,
        };
        Ok(Arc::new(news, GFP_KERNEL)?)
    }

    pub(super) fn of(&self, port: Port) -> Option<&Arc<Notes>> {
        self.ports.get(port.index())
    }

    /// Takes note that a link has come up or gone down. Does not sleep.
    pub(crate) fn link_changed(&self, port: Port) {
        if let Some(notes) = self.of(port) {
            notes.attributes_are_stale.store(true, Relaxed);
            notes
                .lanes_are_stale
                .store(self.hides_lane_changes, Relaxed);
        }
    }

    /// Takes note of a change, and reports it. Does not sleep.
    pub(crate) fn receive(&self, change: &Change, events: &DeviceEvents) {
        if let Some(port) = Port::new(change.port()) {
            self.note(port, change, |event| events.port(port, event));
        }
    }

    fn note(&self, port: Port, change: &Change, mut report: impl FnMut(PortEvent)) {
        let Some(notes) = self.of(port) else {
            return;
        };
        // Reporting queues work, which orders these stores before the queries that it makes.
        notes.attributes_are_stale.store(true, Relaxed);
        let stale = |event| {
            notes.tables_are_stale.store(true, Relaxed);
            event
        };
        match change.attribute_id() {
            mad::GUID_INFO => report(stale(PortEvent::GidsChanged)),
            mad::PKEY_TABLE => report(stale(PortEvent::PKeysChanged)),
            mad::SL_TO_VL_TABLE => notes.lanes.store(change.lanes(), Relaxed),
            mad::PORT_INFO => {
                if change.has_new_lid() {
                    report(PortEvent::LidChanged);
                }
                if change.has_new_prefix() {
                    report(stale(PortEvent::GidsChanged));
                }
                if change.asks_to_reregister() {
                    notes
                        .lanes_are_stale
                        .store(self.hides_lane_changes, Relaxed);
                    report(PortEvent::Reregister);
                }
            }
            _ => {}
        }
    }
}

#[kunit_tests(mlx_hca_port_news)]
mod tests {
    use rdma::platform::Layout;

    use super::*;

    #[test]
    fn one_event_can_hold_three_changes() -> Result {
        let news = PortNews::new(Features {
            reports_port_changes: true,
            ..Features::default()
        })?;
        let change = [0x1d_0015, 1, 0, 0b1110, 0, 0, 0, 0].map(u32::to_be).cast();
        let mut heard = KVec::with_capacity(4, GFP_KERNEL)?;
        news.note(Port::FIRST, &change, |event| {
            let _ = heard.push_within_capacity(event);
        });
        let expected = [
            PortEvent::LidChanged,
            PortEvent::GidsChanged,
            PortEvent::Reregister,
        ];
        assert!(heard[..] == expected);
        let stale = |notes: &Notes| notes.tables_are_stale.load(Relaxed);
        assert!(stale(&news.ports[0]) && !stale(&news.ports[1]));
        assert!(news.ports[0].lanes_are_stale.load(Relaxed));
        Ok(())
    }
}
