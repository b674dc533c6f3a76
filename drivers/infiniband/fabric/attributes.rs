// SPDX-License-Identifier: GPL-2.0

//! The attributes of subnet management, as chapter 14 of the specification lays them out.

use rdma::layout;
use routing::TableKind;

/// The data of one SMP.
pub(crate) type Data = [u32; 16];

/// What an SMP is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
pub(crate) enum Attribute {
    Notice = 0x02,
    NodeDescription = 0x10,
    NodeInfo = 0x11,
    SwitchInfo = 0x12,
    PortInfo = 0x15,
    PKeyTable = 0x16,
    LinearTable = 0x19,
    RandomTable = 0x1a,
    MulticastTable = 0x1b,
    SmInfo = 0x20,
}

layout! {
    pub(crate) struct NodeInfo[64] {
        0x00 15:8 node_type: u8;
        0x00 7:0 port_count: u8;
        0x04 63:0 system_guid: u64;
        0x0c 63:0 node_guid: u64;
        0x14 63:0 port_guid: u64;
        0x1c 31:16 partition_cap: u16;
        0x24 31:24 local_port: u8;
    }

    pub(crate) struct SwitchInfo[64] {
        0x00 31:16 linear_cap: u16;
        0x00 15:0 random_cap: u16;
        0x04 31:16 multicast_cap: u16;
        0x04 15:0 linear_top: u16;
        0x08 31:24 default_port: u8;
        0x08 23:16 default_multicast_primary: u8;
        0x08 15:8 default_multicast_other: u8;
        0x08 7:3 lifetime: u8;
        /// A link has come or gone. Writing 1 clears it.
        0x08 2:2 port_state_change: bool;
        0x0c 15:0 enforcement_cap: u16;
        0x10 31:31 can_enforce_inbound: bool;
        0x10 30:30 can_enforce_outbound: bool;
        0x10 27:27 enhanced_port_0: bool;
        0x10 15:0 multicast_top: u16;
    }

    pub(crate) struct PortInfo[64] {
        0x00 63:0 m_key: u64;
        0x08 63:0 prefix: u64;
        0x10 31:16 lid: u16;
        0x10 15:0 sm_lid: u16;
        0x14 31:0 capabilities: u32;
        0x18 15:0 m_key_lease: u16;
        0x1c 31:24 local_port: u8;
        0x1c 23:16 width_enabled: u8;
        0x1c 7:0 width_active: u8;
        0x20 27:24 state: u8;
        0x20 23:20 physical_state: u8;
        0x20 19:16 link_down_default: u8;
        0x20 15:14 m_key_protection: u8;
        0x20 10:8 lmc: u8;
        0x20 7:4 speed_active: u8;
        0x20 3:0 speed_enabled: u8;
        0x24 31:28 neighbor_mtu: u8;
        0x24 27:24 sm_service_level: u8;
        0x24 23:20 vl_cap: u8;
        0x28 19:16 mtu_cap: u8;
        0x28 15:13 vl_stall_count: u8;
        0x28 12:8 head_of_queue_life: u8;
        0x28 7:4 operational_vls: u8;
        0x28 3:3 enforce_inbound: bool;
        0x28 2:2 enforce_outbound: bool;
        0x30 7:7 client_reregister: bool;
        0x30 4:0 subnet_timeout: u8;
        0x34 28:24 response_time: u8;
        0x34 23:20 physical_error_limit: u8;
        0x34 19:16 overrun_limit: u8;
        0x3c 15:12 extended_speed_active: u8;
        0x3c 4:0 extended_speed_enabled: u8;
    }

    pub(crate) struct SmInfo[64] {
        0x00 63:0 guid: u64;
        0x08 63:0 key: u64;
        0x10 31:0 activity: u32;
        0x14 31:28 priority: u8;
        0x14 27:24 state: u8;
    }

    /// What a trap says.
    pub(crate) struct Notice[64] {
        0x00 31:31 generic: bool;
        0x04 31:16 number: u16;
        0x04 15:0 issuer: u16;
        0x00 30:24 kind: u8;
        0x00 23:0 producer: u32;
        /// This and the rest are the details of a local change.
        0x0c 31:16 changed_lid: u16;
        0x0c 0:0 other_changes: bool;
        0x10 31:0 capabilities: u32;
        0x14 19:19 priority_changed: bool;
    }
}

impl NodeInfo {
    pub(crate) const ADAPTER: u8 = 1;
    pub(crate) const SWITCH: u8 = 2;
    pub(crate) const ROUTER: u8 = 3;

    /// Whether it describes a node, and was read through a port that the node has.
    pub(crate) fn is_valid(&self) -> bool {
        (Self::ADAPTER..=Self::ROUTER).contains(&self.node_type())
            && self.port_count() <= routing::Node::MAX_PORTS
            && (1..=self.port_count()).contains(&self.local_port())
            && self.node_guid() != 0
            && self.port_guid() != 0
    }

    pub(crate) fn is_switch(&self) -> bool {
        self.node_type() == Self::SWITCH
    }

    /// Whether both can be of one node.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        (self.node_type(), self.port_count()) == (other.node_type(), other.port_count())
    }

    /// The number of the port whose GUID this has.
    pub(crate) fn end_port(&self) -> u8 {
        match self.is_switch() {
            true => 0,
            false => self.local_port(),
        }
    }
}

impl SwitchInfo {
    /// The kind and sizes of the switch's tables.
    pub(crate) fn tables(&self) -> routing::SwitchInfo {
        let (table, capacity) = match self.linear_cap() {
            0 => (TableKind::Random, self.random_cap()),
            capacity => (TableKind::Linear, capacity),
        };
        routing::SwitchInfo {
            table,
            capacity,
            multicast_capacity: self.multicast_cap(),
        }
    }

    pub(crate) fn can_enforce(&self) -> bool {
        self.can_enforce_inbound() && self.can_enforce_outbound()
    }
}

impl PortInfo {
    pub(crate) const DOWN: u8 = 1;
    pub(crate) const INIT: u8 = 2;
    pub(crate) const ARMED: u8 = 3;
    pub(crate) const ACTIVE: u8 = 4;

    pub(crate) const IS_SM: u32 = 1 << 1;
    pub(crate) const HAS_EXTENDED_SPEEDS: u32 = 1 << 14;
    pub(crate) const HAS_CLIENT_REREGISTER: u32 = 1 << 25;
    pub(crate) const HAS_MULTICAST_TOP: u32 = 1 << 30;

    /// Whether the port has this bit in its capability mask.
    pub(crate) fn has(&self, capability: u32) -> bool {
        self.capabilities() & capability != 0
    }

    /// Whether the port has a link.
    pub(crate) fn is_up(&self) -> bool {
        self.state() > Self::DOWN
    }

    /// Whether the link has gone down since the port was `old`, even if it is up again.
    pub(crate) fn has_fallen_from(&self, old: &Self) -> bool {
        self.state() < old.state() && self.state() <= Self::INIT
    }

    /// Whether no manager has configured this end port since it was reset.
    pub(crate) fn is_untouched(&self) -> bool {
        routing::Lid::new(self.lid()).is_none()
    }

    /// Without what depends on the route by which it was read.
    pub(crate) fn essence(self) -> Self {
        self.with_local_port(0)
    }

    /// The value to write so as to change nothing. In these fields, that takes a zero.
    pub(crate) fn unchanged(self) -> Self {
        self.with_state(0)
            .with_physical_state(0)
            .with_link_down_default(0)
            .with_width_enabled(0)
            .with_speed_enabled(0)
            .with_extended_speed_enabled(0)
            .with_client_reregister(false)
    }
}

impl Notice {
    pub(crate) const LINK_STATE: u16 = 128;
    pub(crate) const LOCAL_CHANGE: u16 = 144;
    pub(crate) const BAD_M_KEY: u16 = 256;

    const INFORMATIONAL: u8 = 4;

    /// Says that the manager on the adapter's port at `lid` has another priority.
    pub(crate) fn priority_change(lid: u16, capabilities: u32) -> Self {
        Self::zeroed()
            .with_generic(true)
            .with_kind(Self::INFORMATIONAL)
            .with_producer(NodeInfo::ADAPTER.into())
            .with_number(Self::LOCAL_CHANGE)
            .with_issuer(lid)
            .with_changed_lid(lid)
            .with_other_changes(true)
            .with_capabilities(capabilities)
            .with_priority_changed(true)
    }
}

/// A block of up to 32 entries of 16 bits, padded with zeros.
pub(crate) fn pack_u16(entries: &[u16]) -> Data {
    let entry = |index: usize| u32::from(entries.get(index).copied().unwrap_or(0));
    core::array::from_fn(|word| ((entry(2 * word) << 16) | entry(2 * word + 1)).to_be())
}

pub(crate) fn unpack_u16(data: &Data) -> [u16; 32] {
    let word = |index: usize| data.get(index / 2).copied().map_or(0, u32::from_be);
    core::array::from_fn(|index| (word(index) >> (16 - index % 2 * 16)) as u16)
}
