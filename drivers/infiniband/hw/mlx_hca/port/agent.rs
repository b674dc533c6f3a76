// SPDX-License-Identifier: GPL-2.0

//! MADs for the adapter itself.
//!
//! They arrive on QP0 and QP1 like any others, and the driver passes them down to the firmware. So
//! it sees the changes that a subnet manager makes, and turns those into events unless the
//! firmware does.

use kernel::{prelude::*, sync::atomic::Relaxed};
use rdma::{
    ib::{Mad, Port},
    platform::{Layout, Words},
    verbs::{Device, InfiniBand, MadOutcome, MadRequest, PortEvent},
};

use super::{
    mad::{self, Packet, PortInfo, SlToVlTable},
    PortData, Settings,
};
use crate::{Chip, Family, Hca};

const CLASS_VENDOR_1: u8 = 0x09;
const CLASS_VENDOR_2: u8 = 0x0a;
const CLASS_CONGESTION: u8 = 0x21;

fn is_subnet_management(packet: &Packet) -> bool {
    matches!(
        packet.class(),
        Mad::CLASS_LID_ROUTED | Mad::CLASS_DIRECTED_ROUTE
    )
}

fn is_for_firmware(packet: &Packet, family: &Family) -> bool {
    let is_access = matches!(packet.method(), mad::GET | mad::SET);
    if is_subnet_management(packet) {
        let is_known = match packet.attribute_id() {
            mad::SM_INFO => false,
            id => id < mad::FIRST_VENDOR_ATTRIBUTE || family.has_vendor_smps,
        };
        return is_known && (is_access || packet.method() == mad::TRAP_REPRESS);
    }
    match packet.class() {
        Mad::CLASS_PERFORMANCE | CLASS_VENDOR_1 | CLASS_VENDOR_2 => is_access,
        CLASS_CONGESTION => is_access && family.has_congestion_agent,
        _ => false,
    }
}

impl<C: Chip> Hca<C> {
    /// Offers a MAD to the firmware's agents, or passes their own trap on to the subnet manager.
    pub fn process_mad<P: InfiniBand>(
        &self,
        device: &Device<P>,
        request: &MadRequest<'_>,
        reply: &mut Mad,
    ) -> Result<MadOutcome> {
        let packet = Packet::from(request.mad);
        let is_from_firmware = request
            .arrival
            .as_ref()
            .is_some_and(|it| it.source.lid.0 == 0);
        if packet.method() == mad::TRAP && is_from_firmware {
            // The firmware repeats a trap until it is repressed, so losing one does no harm.
            let _ = device.forward_trap(request.port, request.mad);
            return Ok(MadOutcome::Consumed);
        }
        if !is_for_firmware(&packet, &C::FAMILY) {
            return Ok(MadOutcome::Declined);
        }
        let is_smp = is_subnet_management(&packet);
        let answer = match is_smp && packet.method() == mad::SET {
            true => self.set_attribute(request, &packet),
            false => mad::exchange(self.commands(), request),
        };
        let mut answer = match answer {
            Err(EBADMSG) => return Ok(MadOutcome::Declined),
            result => result?,
        };
        if packet.method() == mad::TRAP_REPRESS {
            return Ok(MadOutcome::Consumed);
        }
        if is_smp && answer.status() == 0 && packet.attribute_id() == mad::NODE_DESCRIPTION {
            let mut attribute = mad::Attribute::ZERO;
            device.node_description().store(&mut attribute);
            answer.set_attribute(attribute);
        }
        if packet.class() == Mad::CLASS_DIRECTED_ROUTE {
            answer.set_is_returning(true);
        }
        reply.0.copy_from_slice(answer.bytes());
        Ok(MadOutcome::Replied)
    }

    fn set_attribute(&self, request: &MadRequest<'_>, packet: &Packet) -> Result<Packet> {
        let (port, data) = (request.port, self.port_data(request.port)?);
        let mut settings = data.settings.lock();
        settings.forget();
        let answer = mad::exchange(self.commands(), request)?;
        if answer.status() != 0 {
            return Ok(answer);
        }
        let events = self.commands().events();
        match packet.attribute_id() {
            mad::SL_TO_VL_TABLE => {
                let table: SlToVlTable = answer.attribute().cast();
                data.notes.lanes.store(table.lanes(), Relaxed);
            }
            _ if self.limits().features.reports_port_changes => {}
            mad::PKEY_TABLE => events.port(port, PortEvent::PKeysChanged),
            mad::GUID_INFO => events.port(port, PortEvent::GidsChanged),
            mad::PORT_INFO => {
                if packet.attribute().cast::<PortInfo>().asks_to_reregister() {
                    events.port(port, PortEvent::Reregister);
                }
                self.report_changes(port, data, &mut settings, &answer.attribute().cast());
            }
            _ => {}
        }
        Ok(answer)
    }

    fn report_changes(
        &self,
        port: Port,
        data: &PortData,
        settings: &mut Settings,
        info: &PortInfo,
    ) {
        data.note_rate(info);
        let events = self.commands().events();
        if core::mem::replace(&mut settings.lid, info.lid()) != info.lid() {
            events.port(port, PortEvent::LidChanged);
        }
        if core::mem::replace(&mut settings.gid_prefix, info.gid_prefix()) != info.gid_prefix() {
            events.port(port, PortEvent::GidsChanged);
        }
    }
}
