// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The traps that an agent sends to its subnet manager.

use super::{port_info, Agent};
use crate::bits::Field;
use crate::mad::{self, attribute, class, method, Block, Mad};
use crate::packet::Lid;

const GENERIC: Field = Field::bits(0, 1);
const TYPE: Field = Field::bits(1, 7);
const PRODUCER: Field = Field::bytes(1, 3);
const NUMBER: Field = Field::bytes(4, 2);
const ISSUER: Field = Field::bytes(6, 2);
const URGENT: u8 = 1;
const INFORMATIONAL: u8 = 4;

const LINK_STATE: u16 = 128;
const LINK_STATE_LID: Field = Field::bytes(10, 2);
const CAPABILITIES: u16 = 144;
const CAPABILITIES_LID: Field = Field::bytes(12, 2);
const CAPABILITIES_MASK: Field = Field::bytes(16, 4);
const OTHER_CHANGES: Field = Field::bits(127, 1);
const DESCRIPTION_CHANGED: Field = Field::bits(175, 1);

impl Agent {
    /// A trap from `port`, if it has a manager.
    fn trap(&self, port: u8, kind: u8, number: u16, mut notice: Block) -> Option<Mad> {
        let port = self.port(port);
        GENERIC.set(&mut notice, true);
        TYPE.set(&mut notice, kind);
        PRODUCER.set(&mut notice, self.node_type as u8);
        NUMBER.set(&mut notice, number);
        ISSUER.set(&mut notice, port.lid().0);
        let mut trap =
            Mad::new(class::SUBNET, method::TRAP, attribute::NOTICE, 0).with_block(&notice);
        trap.set(mad::TRANSACTION, self.traps_sent);
        trap.set(mad::M_KEY, port.get(port_info::M_KEY));
        (port.sm_lid() != Lid(0)).then_some(trap)
    }

    /// Records that a switch's link has gone down or come up.
    pub(crate) fn note_link_change(&mut self) {
        if let Some(switch) = &mut self.switch {
            self.traps_sent += 1;
            switch.open_trap = Some(self.traps_sent);
            switch.note_port_state_change();
        }
    }

    /// The trap for the last change of a switch's links, until it is repressed.
    pub(crate) fn link_trap(&self) -> Option<Mad> {
        self.switch.as_ref()?.open_trap?;
        let mut details = [0; 64];
        LINK_STATE_LID.set(&mut details, self.port(0).lid().0);
        self.trap(0, URGENT, LINK_STATE, details)
    }

    pub(crate) fn capability_trap(&mut self, port: u8, described: bool) -> Option<Mad> {
        self.traps_sent += 1;
        let mut details = [0; 64];
        CAPABILITIES_LID.set(&mut details, self.port(port).lid().0);
        CAPABILITIES_MASK.set(&mut details, self.port(port).capability_mask());
        OTHER_CHANGES.set(&mut details, described);
        DESCRIPTION_CHANGED.set(&mut details, described);
        self.trap(port, INFORMATIONAL, CAPABILITIES, details)
    }

    pub(super) fn repress_trap(&mut self, request: &Mad) {
        if let Some(switch) = &mut self.switch {
            switch
                .open_trap
                .take_if(|open| *open == request.get(mad::TRANSACTION));
        }
    }
}
