// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The performance management agent.

use super::Agent;
use crate::bits::Field;
use crate::mad::{method, Mad, Refusal};

#[derive(Clone, Copy, Debug)]
pub enum Counter {
    LinkDowned,
    ReceiveErrors,
    RelayErrors,
    TransmitDiscards,
    TransmitConstraintErrors,
    ReceiveConstraintErrors,
    TransmitWords,
    ReceiveWords,
    TransmitPackets,
    ReceivePackets,
    UnicastTransmitPackets,
    UnicastReceivePackets,
    MulticastTransmitPackets,
    MulticastReceivePackets,
}

/// The counters that an agent has.
#[derive(Clone, Copy, PartialEq)]
pub enum CounterSet {
    /// Only those of up to 32 bits.
    Basic,
    /// Also 64-bit counts of data and packets.
    Extended,
    /// Also 64-bit counts that tell unicast from multicast.
    Full,
}

pub(super) type Counters = [u64; Counter::MulticastReceivePackets as usize + 1];

const CLASS_PORT_INFO: u16 = 0x01;
const PORT_COUNTERS: u16 = 0x12;
const PORT_COUNTERS_EXTENDED: u16 = 0x1d;

const VERSIONS: Field = Field::bytes(0, 2);
const CAPABILITY_MASK: Field = Field::bytes(2, 2);
const RESPONSE_TIME: Field = Field::bits(59, 5);
const EXTENDED_WIDTH: u16 = 1 << 9;
const EXTENDED_WIDTH_NO_IETF: u16 = 1 << 10;

const PORT_SELECT: Field = Field::bytes(1, 1);
const COUNTER_SELECT: Field = Field::bytes(2, 2);

/// Each counter of an attribute, with its bit in CounterSelect and its place.
type Layout = [(Counter, u8, Field)];

const BASIC: &Layout = &[
    (Counter::LinkDowned, 2, Field::bytes(7, 1)),
    (Counter::ReceiveErrors, 3, Field::bytes(8, 2)),
    (Counter::RelayErrors, 5, Field::bytes(12, 2)),
    (Counter::TransmitDiscards, 6, Field::bytes(14, 2)),
    (Counter::TransmitConstraintErrors, 7, Field::bytes(16, 1)),
    (Counter::ReceiveConstraintErrors, 8, Field::bytes(17, 1)),
    (Counter::TransmitWords, 12, Field::bytes(24, 4)),
    (Counter::ReceiveWords, 13, Field::bytes(28, 4)),
    (Counter::TransmitPackets, 14, Field::bytes(32, 4)),
    (Counter::ReceivePackets, 15, Field::bytes(36, 4)),
];

const EXTENDED: &Layout = &[
    (Counter::TransmitWords, 0, Field::bytes(8, 8)),
    (Counter::ReceiveWords, 1, Field::bytes(16, 8)),
    (Counter::TransmitPackets, 2, Field::bytes(24, 8)),
    (Counter::ReceivePackets, 3, Field::bytes(32, 8)),
    (Counter::UnicastTransmitPackets, 4, Field::bytes(40, 8)),
    (Counter::UnicastReceivePackets, 5, Field::bytes(48, 8)),
    (Counter::MulticastTransmitPackets, 6, Field::bytes(56, 8)),
    (Counter::MulticastReceivePackets, 7, Field::bytes(64, 8)),
];

/// PortCountersExtended is longer than an SMP's attribute.
type Attribute = [u8; 72];

impl Agent {
    pub(super) fn manage_performance(
        &mut self,
        arrival: u8,
        request: &Mad,
    ) -> Result<Attribute, Refusal> {
        let (capabilities, extended) = match self.counter_set {
            CounterSet::Basic => (0, None),
            CounterSet::Extended => (EXTENDED_WIDTH_NO_IETF, Some(&EXTENDED[..4])),
            CounterSet::Full => (EXTENDED_WIDTH, Some(EXTENDED)),
        };
        match request.attribute() {
            CLASS_PORT_INFO => {
                let mut info = [0; size_of::<Attribute>()];
                VERSIONS.set(&mut info, 0x0101u16);
                CAPABILITY_MASK.set(&mut info, capabilities);
                RESPONSE_TIME.set(&mut info, 18u8);
                Ok(info)
            }
            PORT_COUNTERS => self.counters(arrival, request, BASIC),
            PORT_COUNTERS_EXTENDED => {
                self.counters(arrival, request, extended.ok_or(Refusal::BadAttribute)?)
            }
            _ => Err(Refusal::BadAttribute),
        }
    }

    /// Reads counters, which stop at their largest value. A Set first clears those that it selects.
    fn counters(
        &mut self,
        arrival: u8,
        request: &Mad,
        layout: &Layout,
    ) -> Result<Attribute, Refusal> {
        let asked = request.block();
        let number = self.named_port(arrival, PORT_SELECT.get(&asked) as u32)?;
        let counters = &mut self.port_mut(number).counters;
        let mut block = [0; size_of::<Attribute>()];
        PORT_SELECT.copy(&asked, &mut block);
        COUNTER_SELECT.copy(&asked, &mut block);
        for &(counter, bit, field) in layout {
            let value = &mut counters[counter as usize];
            if request.method() == method::SET && (COUNTER_SELECT.get(&asked) >> bit) & 1 == 1 {
                *value = 0;
            }
            field.set(&mut block, field.max().min(*value));
        }
        Ok(block)
    }
}
