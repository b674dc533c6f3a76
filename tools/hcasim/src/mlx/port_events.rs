// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Port management events, by which a ConnectX-3 tells its driver what a subnet manager has set.

use super::chip::{Entry, Generation};
use super::eq::{Event, EVENT_TYPE};
use super::field::{byte, compose, fill, half, quad, word, Field};
use super::Card;
use crate::agent::{port_info, Origin};
use crate::device::Context;
use crate::mad::{attribute, class, method, Block, Mad, STATUS};

const MANAGEMENT_CHANGE: u64 = 0x1d;
/// The number of the attribute.
const SUBTYPE: Field = byte(3);
const PORT: Field = byte(7);

/// The fields of PortInfo that an event reports, in the order of the bits of its mask.
const WATCHED: [Field; 5] = [
    port_info::SM_LID,
    port_info::GID_PREFIX,
    port_info::LID,
    port_info::CLIENT_REREGISTER,
    port_info::SM_SL,
];

/// A bit for each of `fields` that differs.
fn changes(fields: impl Iterator<Item = Field>, old: &Block, new: &Block) -> u64 {
    fields
        .enumerate()
        .map(|(bit, field)| u64::from(field.get(old) != field.get(new)) << bit)
        .sum()
}

/// The body of the event for a Set, unless that changed nothing of interest.
fn describe(set: &Mad, old: &Block, new: &Block) -> Option<Entry> {
    let table = |size: usize| {
        let entries = (0..old.len() / size).map(|index| Field::bytes(0, size).nth(index));
        let changed = changes(entries, old, new);
        (changed != 0).then(|| {
            compose(&[
                (word(0x08), (set.modifier() & 0xffff).into()),
                (word(0x0c), changed),
            ])
        })
    };
    match set.attribute() {
        attribute::PORT_INFO => {
            let changed = changes(WATCHED.into_iter(), old, new);
            (changed != 0).then(|| {
                compose(&[
                    (half(0x08), port_info::SM_LID.get(new)),
                    (half(0x0a), port_info::LID.get(new)),
                    (word(0x0c), changed),
                    (byte(0x13), port_info::SM_SL.get(new)),
                    (quad(0x14), port_info::GID_PREFIX.get(new)),
                ])
            })
        }
        attribute::PKEY_TABLE => table(size_of::<u16>()),
        attribute::GUID_INFO => table(size_of::<u64>()),
        attribute::SL_TO_VL => (old != new).then(|| compose(&[(quad(0x08), quad(0).get(new))])),
        _ => None,
    }
}

impl Card {
    /// Passes a MAD to the agents, and raises the event for what it changes.
    pub(super) fn manage(
        &mut self,
        cx: &mut Context,
        port: u8,
        request: &Mad,
        origin: Origin,
    ) -> Option<Mad> {
        if !(self.is_at_least(Generation::ConnectX3)
            && request.is_smp()
            && request.method() == method::SET)
        {
            return cx.process_mad(port, request, origin);
        }
        let get = Mad::new(
            class::SUBNET,
            method::GET,
            request.attribute(),
            request.modifier(),
        );
        let old = cx.process_mad(port, &get, Origin { check_m_key: false })?;
        let answer = cx.process_mad(port, request, origin)?;
        let entry = describe(request, &old.block(), &answer.block());
        if let Some(mut entry) = entry.filter(|_| answer.get(STATUS) == 0) {
            // Only PortInfo can be about another port than the one that it came in at.
            let port = match (request.attribute(), request.modifier() as u8) {
                (attribute::PORT_INFO, named @ 1..) => named,
                _ => port,
            };
            fill(
                &mut entry,
                &[
                    (EVENT_TYPE, MANAGEMENT_CHANGE),
                    (SUBTYPE, request.attribute().into()),
                    (PORT, port.into()),
                ],
            );
            self.raise(cx, Event::Raw(entry));
        }
        Some(answer)
    }
}
