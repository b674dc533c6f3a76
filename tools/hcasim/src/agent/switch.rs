// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A switch's forwarding tables and SwitchInfo.

use super::subnet::table_block;
use crate::bits::Field;
use crate::mad::{attribute, Block, Refusal};
use crate::packet::Lid;
use std::collections::HashMap;

const LINEAR_CAP: Field = Field::bytes(0, 2);
const RANDOM_CAP: Field = Field::bytes(2, 2);
const MULTICAST_CAP: Field = Field::bytes(4, 2);
const LINEAR_TOP: Field = Field::bytes(6, 2);
const DEFAULT_PORT: Field = Field::bytes(8, 1);
const DEFAULT_MULTICAST_PORTS: Field = Field::bytes(9, 2);
const LIFETIME: Field = Field::bits(88, 5);
const PORT_STATE_CHANGE: Field = Field::bits(93, 1);
const LIDS_PER_PORT: Field = Field::bytes(12, 2);
const PARTITION_CAP: Field = Field::bytes(14, 2);
const ENFORCES_BOTH_WAYS: Field = Field::bits(128, 2);

const RANDOM_LID: Field = Field::bytes(0, 2);
const RANDOM_VALID: Field = Field::bits(16, 1);
const RANDOM_LMC: Field = Field::bits(17, 3);
const RANDOM_PORT: Field = Field::bytes(3, 1);

/// The P_Keys that each external port can enforce.
pub(super) const ENFORCEMENT_CAP: u16 = 32;
const UNICAST_ENTRIES: u16 = Lid::FIRST_MULTICAST.0;
const MULTICAST_ENTRIES: u16 = 1024;
const PORTS_PER_MASK: usize = 16;
const MASKS_PER_BLOCK: u16 = 32;
const MULTICAST_BLOCK: u32 = 0x1ff;
const NO_PORT: u8 = 0xff;

/// The kind of unicast table that a switch has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableKind {
    Linear,
    Random,
}

/// The LIDs in the block of a multicast table that an attribute modifier names.
pub(crate) fn multicast_block(modifier: u32) -> impl Iterator<Item = Lid> {
    let first = Lid::FIRST_MULTICAST.0 + (modifier & MULTICAST_BLOCK) as u16 * MASKS_PER_BLOCK;
    (0..MASKS_PER_BLOCK).map(move |index| Lid(first + index))
}

pub struct Switch {
    info: Block,
    linear: Vec<u8>,
    random: Vec<u32>,
    /// The random table by LID, made when it is first needed after a change.
    random_index: Option<HashMap<Lid, u8>>,
    /// One table of port masks for each group of 16 ports.
    multicast: [Vec<u16>; 16],
    /// The transaction of a link-state trap that has not been repressed.
    pub(super) open_trap: Option<u64>,
}

impl Switch {
    pub fn new(kind: TableKind) -> Self {
        let mut info = [0; 64];
        match kind {
            TableKind::Linear => LINEAR_CAP.set(&mut info, UNICAST_ENTRIES),
            TableKind::Random => {
                RANDOM_CAP.set(&mut info, UNICAST_ENTRIES);
                LIDS_PER_PORT.set(&mut info, UNICAST_ENTRIES);
                DEFAULT_PORT.set(&mut info, NO_PORT);
            }
        }
        MULTICAST_CAP.set(&mut info, MULTICAST_ENTRIES);
        PARTITION_CAP.set(&mut info, ENFORCEMENT_CAP);
        ENFORCES_BOTH_WAYS.set(&mut info, 0b11u8);
        PORT_STATE_CHANGE.set(&mut info, true);
        Self {
            info,
            linear: Vec::new(),
            random: Vec::new(),
            random_index: None,
            multicast: Default::default(),
            open_trap: None,
        }
    }

    pub(super) fn note_port_state_change(&mut self) {
        PORT_STATE_CHANGE.set(&mut self.info, true);
    }

    /// The port for a unicast LID. It may be one that does not exist.
    pub(crate) fn route(&mut self, lid: Lid) -> u8 {
        if LINEAR_CAP.is_set(&self.info) {
            let entry = self.linear.get(usize::from(lid.0));
            return entry
                .copied()
                .filter(|_| u64::from(lid.0) <= LINEAR_TOP.get(&self.info))
                .unwrap_or(NO_PORT);
        }
        let index = self.random_index.get_or_insert_with(|| {
            let valid = self
                .random
                .iter()
                .map(|entry| entry.to_be_bytes())
                .filter(|entry| RANDOM_VALID.is_set(entry));
            let lids = |entry: [u8; 4]| {
                let count = 1 << RANDOM_LMC.get(&entry);
                let base = RANDOM_LID.get(&entry) & !(count - 1);
                (base..base + count)
                    .map(move |lid| (Lid(lid as u16), RANDOM_PORT.get(&entry) as u8))
            };
            valid.flat_map(lids).collect()
        });
        index
            .get(&lid)
            .copied()
            .unwrap_or(DEFAULT_PORT.get(&self.info) as u8)
    }

    pub(crate) fn replicates_to(&self, lid: Lid, port: u8) -> bool {
        let (table, bit) = (
            usize::from(port) / PORTS_PER_MASK,
            usize::from(port) % PORTS_PER_MASK,
        );
        let mask = self.multicast[table].get(usize::from(lid.0 - Lid::FIRST_MULTICAST.0));
        mask.is_some_and(|mask| (mask >> bit) & 1 == 1)
    }

    /// Serves the attributes that only a switch has.
    pub(super) fn manage(
        &mut self,
        attribute: u16,
        modifier: u32,
        new: Option<&Block>,
        ports: u8,
    ) -> Result<Block, Refusal> {
        let (linear_cap, random_cap) = (
            LINEAR_CAP.get(&self.info) as usize,
            RANDOM_CAP.get(&self.info) as usize,
        );
        match attribute {
            attribute::SWITCH_INFO => self.switch_info(new),
            attribute::LINEAR_TABLE if linear_cap > 0 => {
                table_block(&mut self.linear, linear_cap, NO_PORT, modifier, new)
            }
            attribute::RANDOM_TABLE if random_cap > 0 => {
                self.random_index.take_if(|_| new.is_some());
                table_block(&mut self.random, random_cap, 0, modifier, new)
            }
            attribute::MULTICAST_TABLE => {
                let (position, block) = (modifier as usize >> 28, modifier & MULTICAST_BLOCK);
                if position > usize::from(ports) / PORTS_PER_MASK {
                    return Err(Refusal::BadValue);
                }
                table_block(
                    &mut self.multicast[position],
                    MULTICAST_ENTRIES.into(),
                    0,
                    block,
                    new,
                )
            }
            _ => Err(Refusal::BadAttribute),
        }
    }

    fn switch_info(&mut self, new: Option<&Block>) -> Result<Block, Refusal> {
        if let Some(new) = new {
            if LINEAR_TOP.get(new) >= UNICAST_ENTRIES.into() {
                return Err(Refusal::BadValue);
            }
            for field in [LINEAR_TOP, DEFAULT_PORT, DEFAULT_MULTICAST_PORTS, LIFETIME] {
                field.copy(new, &mut self.info);
            }
            if PORT_STATE_CHANGE.is_set(new) {
                PORT_STATE_CHANGE.set(&mut self.info, false);
            }
        }
        Ok(self.info)
    }
}
