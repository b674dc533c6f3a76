// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The subnet management agent.

use super::{port_info, Agent, Change};
use crate::bits::Field;
use crate::mad::{attribute, method, Block, Mad, Refusal};

/// The bit of PortInfo's modifier by which a manager says so.
const KNOWS_EXTENDED_SPEEDS: u32 = 1 << 31;

mod node_info {
    use super::Field;

    pub const BASE_VERSION: Field = Field::bytes(0, 1);
    pub const CLASS_VERSION: Field = Field::bytes(1, 1);
    pub const TYPE: Field = Field::bytes(2, 1);
    pub const PORTS: Field = Field::bytes(3, 1);
    pub const SYSTEM_GUID: Field = Field::bytes(4, 8);
    pub const NODE_GUID: Field = Field::bytes(12, 8);
    pub const PORT_GUID: Field = Field::bytes(20, 8);
    pub const PARTITION_CAP: Field = Field::bytes(28, 2);
    pub const DEVICE_ID: Field = Field::bytes(30, 2);
    pub const REVISION: Field = Field::bytes(32, 4);
    pub const LOCAL_PORT: Field = Field::bytes(36, 1);
    pub const VENDOR_ID: Field = Field::bytes(37, 3);
}

/// Reads block `number` of a table that has room for `capacity` entries, after writing it if there
/// is a `new` one. The table grows as it is written, and holds `blank` beyond its end.
pub(super) fn table_block<T: Copy + Into<u64> + TryFrom<u64>>(
    table: &mut Vec<T>,
    capacity: usize,
    blank: T,
    number: u32,
    new: Option<&Block>,
) -> Result<Block, Refusal> {
    let entry = Field::bytes(0, size_of::<T>());
    let per_block = size_of::<Block>() / size_of::<T>();
    let first = number as usize * per_block;
    if first >= capacity {
        return Err(Refusal::BadValue);
    }
    let end = capacity.min(first + per_block);
    if let Some(new) = new {
        table.resize(table.len().max(end), blank);
        for (i, slot) in table[first..end].iter_mut().enumerate() {
            *slot = T::try_from(entry.nth(i).get(new)).unwrap_or(blank);
        }
    }
    let mut block = [0; 64];
    for i in 0..end - first {
        entry
            .nth(i)
            .set(&mut block, table.get(first + i).copied().unwrap_or(blank));
    }
    Ok(block)
}

impl Agent {
    /// Serves a Get or a Set that came in at `port`. Only a `trusted` one sees the M_Key.
    pub(super) fn manage_subnet(
        &mut self,
        port: u8,
        request: &Mad,
        trusted: bool,
    ) -> Result<Block, Refusal> {
        let block = request.block();
        let new = (request.method() == method::SET).then_some(&block);
        let modifier = request.modifier();
        match (request.attribute(), new) {
            (attribute::NODE_DESCRIPTION, None) => Ok(self.description),
            (attribute::NODE_INFO, None) => Ok(self.node_info(port)),
            (attribute::GUID_INFO, _) => self.guid_info(port, modifier, new),
            (attribute::PORT_INFO, _) => self.port_info(port, modifier, new, trusted),
            (attribute::PKEY_TABLE, _) => self.pkey_table(port, modifier, new),
            (attribute::SL_TO_VL, _) => self.sl_to_vl(port, modifier, new),
            (attribute::VL_ARBITRATION, _) => self.vl_arbitration(port, modifier, new),
            (attribute::MELLANOX_PORT_INFO, _) => {
                self.port(self.named_port(port, modifier)?).vendor_info()
            }
            (other, _) => {
                let switch = self.switch.as_mut().ok_or(Refusal::BadAttribute)?;
                switch.manage(other, modifier, new, self.spec.ports)
            }
        }
    }

    fn node_info(&self, port: u8) -> Block {
        use node_info::*;
        let mut info = [0; 64];
        BASE_VERSION.set(&mut info, 1u8);
        CLASS_VERSION.set(&mut info, 1u8);
        TYPE.set(&mut info, self.node_type as u8);
        PORTS.set(&mut info, self.spec.ports);
        SYSTEM_GUID.set(&mut info, self.system_guid);
        NODE_GUID.set(&mut info, self.node_guid);
        PORT_GUID.set(&mut info, self.port(self.end_port(port)).guid());
        PARTITION_CAP.set(&mut info, self.spec.pkeys);
        DEVICE_ID.set(&mut info, self.spec.device_id);
        REVISION.set(&mut info, self.spec.revision);
        LOCAL_PORT.set(&mut info, port);
        VENDOR_ID.set(&mut info, self.vendor_id);
        info
    }

    /// The port that a request is about: on a switch the one that it names, and on a host the one
    /// where it came in.
    fn subject(&self, arrival: u8, named: u32) -> Result<u8, Refusal> {
        self.existing_port(if self.is_switch() {
            named
        } else {
            arrival.into()
        })
    }

    /// The port with this number, where 0 stands for the one that answers.
    pub(super) fn named_port(&self, arrival: u8, named: u32) -> Result<u8, Refusal> {
        match named {
            0 => Ok(self.end_port(arrival)),
            _ => self.existing_port(named),
        }
    }

    fn guid_info(&mut self, port: u8, block: u32, new: Option<&Block>) -> Result<Block, Refusal> {
        let capacity = self.spec.guids.into();
        let port = self.port_mut(self.end_port(port));
        let burnt_in = port.guid();
        table_block(&mut port.guids, capacity, 0, block, new)?;
        port.set_guid(burnt_in);
        table_block(&mut port.guids, capacity, 0, block, None)
    }

    fn port_info(
        &mut self,
        arrival: u8,
        modifier: u32,
        new: Option<&Block>,
        trusted: bool,
    ) -> Result<Block, Refusal> {
        let number = self.named_port(arrival, modifier & !KNOWS_EXTENDED_SPEEDS)?;
        match new {
            Some(new) if number == 0 => self.ports[0].set_management_info(new)?,
            Some(new) => {
                let before = self.port(number).state();
                if self.port_mut(number).set_info(new)? {
                    self.changes.push(Change::Retrain(number));
                } else if self.port(number).state() != before {
                    self.changes.push(Change::State(number));
                }
                if modifier & KNOWS_EXTENDED_SPEEDS != 0 {
                    self.port_mut(number).enable_extended_speeds(new);
                }
            }
            None => {}
        }
        let mut info = self.port(number).info();
        port_info::LOCAL_PORT.set(&mut info, arrival);
        if let Some(new) = new {
            port_info::CLIENT_REREGISTER.copy(new, &mut info);
        }
        if !trusted {
            port_info::M_KEY.set(&mut info, 0u8);
        }
        Ok(info)
    }

    fn pkey_table(
        &mut self,
        arrival: u8,
        modifier: u32,
        new: Option<&Block>,
    ) -> Result<Block, Refusal> {
        let number = self.subject(arrival, modifier >> 16)?;
        let external = self.is_switch() && number != 0;
        let capacity = if external {
            super::switch::ENFORCEMENT_CAP
        } else {
            self.spec.pkeys
        };
        table_block(
            &mut self.port_mut(number).pkeys,
            capacity.into(),
            0,
            modifier & 0xffff,
            new,
        )
    }

    fn sl_to_vl(
        &mut self,
        arrival: u8,
        modifier: u32,
        new: Option<&Block>,
    ) -> Result<Block, Refusal> {
        const TABLE: Field = Field::bytes(0, 8);
        let output = self.subject(arrival, modifier & 0xff)?;
        let input = if self.is_switch() {
            self.existing_port(modifier >> 8)?
        } else {
            0
        };
        let tables = &mut self.port_mut(output).sl_to_vl;
        if let Some(new) = new {
            tables.insert(input, TABLE.get(new));
        }
        let mut block = [0; 64];
        TABLE.set(&mut block, tables.get(&input).copied().unwrap_or(0));
        Ok(block)
    }

    fn vl_arbitration(
        &mut self,
        arrival: u8,
        modifier: u32,
        new: Option<&Block>,
    ) -> Result<Block, Refusal> {
        let number = self.subject(arrival, modifier & 0xffff)?;
        let part = (modifier >> 16) as u16;
        if !(1..=4).contains(&part) {
            return Err(Refusal::BadValue);
        }
        let tables = &mut self.port_mut(number).vl_arbitration;
        tables.extend(new.map(|new| (part, *new)));
        Ok(tables.get(&part).copied().unwrap_or([0; 64]))
    }
}
