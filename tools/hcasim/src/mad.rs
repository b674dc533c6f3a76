// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Management datagrams.

use crate::bits::Field;

pub const MAD_SIZE: usize = 256;
/// Where the attribute starts, in both subnet and performance management.
const DATA: usize = 64;

const BASE_VERSION: Field = Field::bytes(0, 1);
const CLASS: Field = Field::bytes(1, 1);
pub const CLASS_VERSION: Field = Field::bytes(2, 1);
const METHOD: Field = Field::bytes(3, 1);
const RESPONSE: Field = Field::bits(24, 1);
pub const STATUS: Field = Field::bits(33, 15);
pub const TRANSACTION: Field = Field::bytes(8, 8);
const ATTRIBUTE: Field = Field::bytes(16, 2);
const MODIFIER: Field = Field::bytes(20, 4);
pub const M_KEY: Field = Field::bytes(24, 8);

/// The fields of a directed-route SMP.
pub mod directed {
    use super::Field;

    pub const RETURNING: Field = Field::bits(32, 1);
    pub const HOP_POINTER: Field = Field::bytes(6, 1);
    pub const HOP_COUNT: Field = Field::bytes(7, 1);
    pub const SLID: Field = Field::bytes(32, 2);
    pub const DLID: Field = Field::bytes(34, 2);
    pub const INITIAL_PATH: Field = Field::bytes(128, 1);
    pub const RETURN_PATH: Field = Field::bytes(192, 1);
    pub const MAX_HOPS: usize = 63;
}

pub mod class {
    pub const SUBNET: u8 = 0x01;
    pub const ADMINISTRATION: u8 = 0x03;
    pub const PERFORMANCE: u8 = 0x04;
    pub const DIRECTED: u8 = 0x81;
}

pub mod method {
    pub const GET: u8 = 0x01;
    pub const SET: u8 = 0x02;
    pub const TRAP: u8 = 0x05;
    pub const TRAP_REPRESS: u8 = 0x07;
    pub const GET_RESPONSE: u8 = 0x81;
}

/// Attributes of subnet management.
pub mod attribute {
    pub const NOTICE: u16 = 0x02;
    pub const NODE_DESCRIPTION: u16 = 0x10;
    pub const NODE_INFO: u16 = 0x11;
    pub const SWITCH_INFO: u16 = 0x12;
    pub const GUID_INFO: u16 = 0x14;
    pub const PORT_INFO: u16 = 0x15;
    pub const PKEY_TABLE: u16 = 0x16;
    pub const SL_TO_VL: u16 = 0x17;
    pub const VL_ARBITRATION: u16 = 0x18;
    pub const LINEAR_TABLE: u16 = 0x19;
    pub const RANDOM_TABLE: u16 = 0x1a;
    pub const MULTICAST_TABLE: u16 = 0x1b;
    pub const SM_INFO: u16 = 0x20;
    pub const MELLANOX_PORT_INFO: u16 = 0xff90;

    pub fn name(attribute: u16) -> &'static str {
        match attribute {
            NOTICE => "Notice",
            NODE_DESCRIPTION => "NodeDescription",
            NODE_INFO => "NodeInfo",
            SWITCH_INFO => "SwitchInfo",
            GUID_INFO => "GUIDInfo",
            PORT_INFO => "PortInfo",
            PKEY_TABLE => "P_KeyTable",
            SL_TO_VL => "SLtoVLMappingTable",
            VL_ARBITRATION => "VLArbitrationTable",
            LINEAR_TABLE => "LinearForwardingTable",
            RANDOM_TABLE => "RandomForwardingTable",
            MULTICAST_TABLE => "MulticastForwardingTable",
            SM_INFO => "SMInfo",
            _ => "other",
        }
    }
}

/// Why an agent refuses a request, as the status of its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    BadVersion = 0x04,
    BadMethod = 0x08,
    BadAttribute = 0x0c,
    BadValue = 0x1c,
}

/// The attribute of an SMP.
pub type Block = [u8; 64];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mad(pub [u8; MAD_SIZE]);

impl Mad {
    pub fn new(class: u8, method: u8, attribute: u16, modifier: u32) -> Self {
        let mut bytes = [0; MAD_SIZE];
        BASE_VERSION.set(&mut bytes, 1u8);
        CLASS.set(&mut bytes, class);
        CLASS_VERSION.set(&mut bytes, 1u8);
        METHOD.set(&mut bytes, method);
        ATTRIBUTE.set(&mut bytes, attribute);
        MODIFIER.set(&mut bytes, modifier);
        Self(bytes)
    }

    pub fn get(&self, field: Field) -> u64 {
        field.get(&self.0)
    }

    pub fn set(&mut self, field: Field, value: impl Into<u64>) {
        field.set(&mut self.0, value);
    }

    pub fn has_known_versions(&self) -> bool {
        self.get(BASE_VERSION) == 1 && self.get(CLASS_VERSION) == 1
    }

    pub fn class(&self) -> u8 {
        self.get(CLASS) as u8
    }

    pub fn is_smp(&self) -> bool {
        matches!(self.class(), class::SUBNET | class::DIRECTED)
    }

    pub fn method(&self) -> u8 {
        self.get(METHOD) as u8
    }

    pub fn is_response(&self) -> bool {
        RESPONSE.is_set(&self.0)
    }

    pub fn attribute(&self) -> u16 {
        self.get(ATTRIBUTE) as u16
    }

    pub fn modifier(&self) -> u32 {
        self.get(MODIFIER) as u32
    }

    /// The first 64 bytes of the attribute, which is all that any agent here reads.
    pub fn block(&self) -> Block {
        std::array::from_fn(|i| self.0[DATA + i])
    }

    pub fn with_block(mut self, block: &[u8]) -> Self {
        self.0[DATA..][..block.len()].copy_from_slice(block);
        self
    }

    /// The answer to this request.
    pub fn answer<const N: usize>(&self, outcome: Result<[u8; N], Refusal>) -> Self {
        let mut answer = self.clone().with_block(&outcome.unwrap_or([0; N]));
        answer.set(METHOD, method::GET_RESPONSE);
        answer.set(STATUS, outcome.err().map_or(0, |refusal| refusal as u16));
        answer
    }
}
