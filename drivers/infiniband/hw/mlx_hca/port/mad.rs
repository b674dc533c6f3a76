// SPDX-License-Identifier: GPL-2.0

//! The command that passes a MAD to the firmware's agents, and the attributes that the driver reads.

use kernel::prelude::*;
use rdma::{
    ib::{Mad, Port},
    layout,
    platform::{DmaView, Layout},
    verbs::{Arrival, MadRequest},
};

use crate::command::{Command, Commands, Filled, Mailbox, Status};

const MAD_IFC: Command<Filled, Mailbox<Packet>> =
    Command::new("MAD_IFC", 0x24).tolerating(Status::BAD_PACKET);

// The bits of its opcode modifier.
const IGNORE_MKEY: u8 = 1;
const IGNORE_BKEY: u8 = 2;
const HAS_ARRIVAL: u8 = 4;

pub(super) const GET: u8 = 0x01;
pub(super) const SET: u8 = 0x02;
pub(super) const TRAP: u8 = 0x05;
pub(super) const TRAP_REPRESS: u8 = 0x07;

pub(super) const NODE_DESCRIPTION: u16 = 0x10;
pub(super) const NODE_INFO: u16 = 0x11;
pub(super) const GUID_INFO: u16 = 0x14;
pub(super) const PORT_INFO: u16 = 0x15;
pub(super) const PKEY_TABLE: u16 = 0x16;
pub(super) const SL_TO_VL_TABLE: u16 = 0x17;
pub(super) const SM_INFO: u16 = 0x20;
pub(super) const FIRST_VENDOR_ATTRIBUTE: u16 = 0xff00;
pub(super) const EXTENDED_PORT_INFO: u16 = 0xff90;

/// The attribute in a subnet management packet.
pub(super) type Attribute = [u32; 16];

layout! {
    /// A MAD. Only subnet management packets have their attribute in this place.
    pub(super) struct Packet[0x100] {
        0x00 31:24 base_version: u8;
        0x00 23:16 class: u8;
        0x00 15:8 class_version: u8;
        0x00 7:0 method: u8;
        /// On a directed route, whether this is the way back.
        0x04 31:31 is_returning: bool;
        0x04 30:16 status: u16;
        0x10 31:16 attribute_id: u16;
        0x14 31:0 modifier: u32;
        0x40 attribute: Attribute;
    }

    /// What follows the MAD in the mailbox, so that the firmware can say in a trap who sent it.
    struct ArrivalInfo[0x100] {
        0x00 23:0 qpn: u32;
        0x08 23:0 source_qpn: u32;
        0x0c 31:28 service_level: u8;
        0x0c 23:23 has_grh: bool;
        0x0c 22:16 path_bits: u8;
        0x0c 15:0 source_lid: u16;
        0x10 15:0 pkey_index: u16;
        0x40 grh: [u8; 40];
    }

    struct Modifier[4] {
        0x00 31:16 source_lid: u16;
        0x00 7:0 port: u8;
    }

    pub(super) struct NodeInfo[0x40] {
        0x04 63:0 system_image_guid: u64;
        0x0c 63:0 node_guid: u64;
        0x20 31:0 revision: u32;
        0x24 23:0 vendor_id: u32;
    }

    pub(super) struct PortInfo[0x40] {
        0x08 63:0 gid_prefix: u64;
        0x10 31:16 lid: u16;
        0x10 15:0 sm_lid: u16;
        0x14 31:0 capabilities: u32;
        0x1c 3:0 width: u8;
        0x20 27:24 state: u32;
        0x20 23:20 physical_state: u8;
        0x20 10:8 lmc: u8;
        0x20 7:4 speed: u16;
        0x24 31:28 active_mtu: u32;
        0x24 27:24 sm_sl: u8;
        0x24 23:20 vl_capability: u8;
        0x28 23:20 init_type_reply: u8;
        0x28 19:16 max_mtu: u32;
        0x2c 15:0 pkey_violations: u16;
        0x30 31:16 qkey_violations: u16;
        0x30 7:7 asks_to_reregister: bool;
        0x30 4:0 subnet_timeout: u8;
        0x3c 15:12 extended_speed: u8;
    }

    /// Sixteen lanes of four bits each, that of service level 0 on top.
    pub(super) struct SlToVlTable[0x40] {
        0x00 63:0 lanes: u64;
    }
}

impl From<&Mad> for Packet {
    fn from(mad: &Mad) -> Self {
        let mut packet = Self::zeroed();
        packet.bytes_mut().copy_from_slice(&mad.0);
        packet
    }
}

impl From<&Arrival<'_>> for ArrivalInfo {
    fn from(arrival: &Arrival<'_>) -> Self {
        let source = &arrival.source;
        Self::zeroed()
            .with_qpn(arrival.qpn)
            .with_source_qpn(source.qpn)
            .with_service_level(source.service_level)
            .with_has_grh(source.global)
            .with_path_bits(source.path_bits)
            .with_source_lid(source.lid.0)
            .with_pkey_index(source.pkey_index)
            .with_grh(arrival.grh.copied().unwrap_or([0; 40]))
    }
}

/// Passes a MAD to the firmware and returns its answer, or `EBADMSG` if it discards the MAD.
pub(super) fn exchange(commands: &Commands, request: &MadRequest<'_>) -> Result<Packet> {
    let arrival = request.arrival.as_ref();
    let flag = |condition: bool, bit: u8| if condition { bit } else { 0 };
    // A failed key check ends in a trap that names the sender, so it takes one.
    let op_mod = flag(request.ignore_mkey || arrival.is_none(), IGNORE_MKEY)
        | flag(request.ignore_bkey || arrival.is_none(), IGNORE_BKEY)
        | flag(arrival.is_some(), HAS_ARRIVAL);
    let modifier = Modifier::zeroed()
        .with_port(request.port.number())
        .with_source_lid(arrival.map_or(0, |arrival| arrival.source.lid.0));
    let fill = |mailbox: DmaView<'_>| {
        mailbox.write_bytes(0, &request.mad.0);
        if let Some(arrival) = arrival {
            mailbox.write_bytes(Mad::SIZE, ArrivalInfo::from(arrival).bytes());
        }
    };
    commands.run(MAD_IFC.op_mod(op_mod), modifier.value(), &fill)
}

/// Asks the subnet management agent of `port` for an attribute.
pub(super) fn query(commands: &Commands, port: Port, id: u16, modifier: u32) -> Result<Attribute> {
    let packet = Packet::zeroed()
        .with_base_version(1)
        .with_class(Mad::CLASS_LID_ROUTED)
        .with_class_version(1)
        .with_method(GET)
        .with_attribute_id(id)
        .with_modifier(modifier);
    let command = MAD_IFC.op_mod(IGNORE_MKEY | IGNORE_BKEY);
    let fill = |mailbox: DmaView<'_>| mailbox.write_bytes(0, packet.bytes());
    let reply = commands.run(command, port.number().into(), &fill)?;
    match reply.status() {
        0 => Ok(reply.attribute()),
        _ => Err(EIO),
    }
}
