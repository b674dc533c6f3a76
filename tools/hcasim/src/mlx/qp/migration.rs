// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Automatic path migration.
//!
//! A QP that has been given an alternate path clears MigReq in its packets, and is armed once its
//! peer does too. It then moves when its retries run out, when its driver says so, or when its peer
//! has moved.

use super::context::{CONTEXT_SIZE, MIGRATION, VECTOR_DLID};
use super::{Engine, QpLayout};
use crate::mlx::eq::Notice;
use crate::mlx::field::Narrow;
use crate::packet::Packet;

pub const ARMED: u32 = 0;
pub const REARM: u32 = 1;
pub const MIGRATED: u32 = 3;

/// A context as it will be after a migration.
pub fn migrated(layout: &QpLayout, context: &[u8; CONTEXT_SIZE]) -> [u8; CONTEXT_SIZE] {
    let mut moved = *context;
    moved.copy_within(layout.alternate_path.clone(), layout.path);
    // These may lie within the path, but belong to the QP.
    for field in layout.counter.into_iter().chain([layout.rnr_retries]) {
        field.copy(context, &mut moved);
    }
    MIGRATION.set(&mut moved, MIGRATED);
    moved
}

impl Engine<'_, '_> {
    pub(super) fn has_migrated(&self) -> bool {
        !self.qp.service.is_connected() || self.get(MIGRATION) == MIGRATED
    }

    pub(super) fn is_armed(&self) -> bool {
        self.qp.service.is_connected() && self.get(MIGRATION) == ARMED
    }

    /// Moves to the alternate path. False if that names no port.
    pub(super) fn migrate(&mut self) -> bool {
        let moved = migrated(self.layout(), &self.qp.context);
        if !(1..=self.card.chip.spec().ports).contains(&self.card.chip.qp_port(&moved)) {
            return false;
        }
        self.qp.context = moved;
        let requester = &mut self.qp.requester;
        (requester.retries, requester.next) = (0, requester.acknowledged);
        self.cx.tally.migrations += 1;
        self.notify(Notice::Migrated);
        true
    }

    /// Acts on the MigReq bit of a packet that has arrived at `port`. False if it must be dropped.
    pub(super) fn follow_peer(&mut self, port: u8, packet: &Packet) -> bool {
        let layout = self.layout();
        let chip = self.card.chip;
        let came_by = |context: &[u8]| {
            chip.qp_port(context) == port
                && VECTOR_DLID.u16(&context[layout.path..]) == packet.lrh.slid.0
        };
        match (self.get(MIGRATION), packet.bth.migrated) {
            (REARM, false) if came_by(&self.qp.context) => {
                MIGRATION.set(&mut self.qp.context, ARMED)
            }
            (ARMED, true) if came_by(&migrated(layout, &self.qp.context)) => {
                self.migrate();
                self.run();
            }
            (ARMED, true) => {
                self.notify(Notice::MigrationFailed);
                return false;
            }
            _ => {}
        }
        true
    }
}
