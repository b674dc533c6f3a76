// SPDX-License-Identifier: GPL-2.0

//! The records that describe nodes, ports, links, tables and managers.

use kernel::prelude::*;
use rdma::{layout, platform::Layout};
use routing::{PortId, BLOCK_LIDS};

use super::{
    access::{Asker, Keys, Ports},
    message::{padded, Answer, Attribute, Message, Status},
    query::{Components, Filter, Record, Table},
};
use crate::{
    attributes::PortInfo,
    subnet::{Subnet, SUBNET_TIMEOUT},
};

layout! {
    struct ClassPortInfo[72] {
        0x00 31:24 base_version: u8;
        0x00 23:16 class_version: u8;
        0x00 13:13 matches_capability_masks: bool;
        0x00 9:9 has_multicast: bool;
        0x04 17:17 has_send_only_full_members: bool;
        0x04 12:12 has_extended_speeds: bool;
        0x04 4:0 response_time: u8;
    }

    struct NodeRecord[112] {
        0x00 31:16 lid: u16;
        0x04 info: [u8; 40];
        0x2c description: [u8; 64];
    }

    struct PortRecord[72] {
        0x00 31:16 lid: u16;
        0x00 15:8 port: u8;
        0x04 info: PortInfo;
    }

    struct SwitchRecord[24] {
        0x00 31:16 lid: u16;
        0x04 info: [u8; 20];
    }

    struct LinkRecord[8] {
        0x00 31:16 from_lid: u16;
        0x00 15:8 from_port: u8;
        0x00 7:0 to_port: u8;
        0x04 31:16 to_lid: u16;
    }

    struct ManagerRecord[32] {
        0x00 31:16 lid: u16;
        0x04 info: [u8; 24];
    }

    struct PKeyRecord[72] {
        0x00 31:16 lid: u16;
        0x00 15:0 block: u16;
        0x04 31:24 port: u8;
        0x08 keys: [u8; 64];
    }

    struct LinearRecord[72] {
        0x00 31:16 lid: u16;
        0x00 15:0 block: u16;
        0x08 ports: [u8; BLOCK_LIDS];
    }
}

impl Record for NodeRecord {
    const WIDTHS: &'static [u16] = &[16, 16, 8, 8, 8, 8, 64, 64, 64, 16, 16, 32, 8, 24, 512];
}

impl Record for PortRecord {
    const WIDTHS: &'static [u16] = &[
        16, 8, 8, 64, 64, 16, 16, 32, 16, 16, 8, 8, 8, 8, 4, 4, 4, 4, 2, 3, 3, 4, 4, 4, 4, 4, 4, 8,
        8, 8, 4, 4, 3, 5, 4, 1, 1, 1, 1, 16, 16, 16, 8, 1, 2, 5, 3, 5, 4, 4, 16, 8, 24, 16, 4, 4,
        3, 5,
    ];
}

impl Record for SwitchRecord {
    const WIDTHS: &'static [u16] = &[
        16, 16, 16, 16, 16, 16, 8, 8, 8, 5, 1, 2, 16, 16, 1, 1, 1, 1, 1,
    ];
}

impl Record for LinkRecord {
    const WIDTHS: &'static [u16] = &[16, 8, 8, 16];
}

impl Record for ManagerRecord {
    const WIDTHS: &'static [u16] = &[16, 16, 64, 64, 32, 4, 4];
}

impl Record for PKeyRecord {
    const WIDTHS: &'static [u16] = &[16, 16, 8, 24, 512];
}

impl Record for LinearRecord {
    const WIDTHS: &'static [u16] = &[16, 16, 32, 512];
}

/// Every record here starts with the LID of an end port.
const LID: u32 = 0;
const PORT_OPTIONS: u32 = 2;
/// In the modifier of a query for ports: match those that have at least the given capabilities.
const MATCH_CAPABILITIES: u32 = 1 << 31;
const BLOCK_KEYS: usize = 32;

pub(super) fn class_port_info(table: &mut Table) -> Answer {
    let info = ClassPortInfo::zeroed()
        .with_base_version(1)
        .with_class_version(Message::VERSION)
        .with_matches_capability_masks(true)
        .with_has_multicast(true)
        .with_has_send_only_full_members(true)
        .with_has_extended_speeds(true)
        .with_response_time(SUBNET_TIMEOUT);
    table.push(&info)
}

/// Answers a query for any of the records here.
pub(super) fn find(asker: &Asker<'_>, request: &Message, table: &mut Table) -> Answer {
    let mut search = Search {
        asker,
        subnet: asker.subnet,
        request,
        table,
    };
    match request.attribute() {
        Attribute::NODE => search.nodes(),
        Attribute::PORT => search.ports(),
        Attribute::SWITCH => search.switches(),
        Attribute::LINK => search.links(),
        Attribute::MANAGER => search.managers(),
        Attribute::PKEY_TABLE => search.pkey_tables(),
        Attribute::LINEAR_TABLE => search.linear_tables(),
        _ => Err(Status::UNSUPPORTED),
    }
}

struct Search<'a> {
    asker: &'a Asker<'a>,
    subnet: &'a Subnet,
    request: &'a Message,
    table: &'a mut Table,
}

impl<'a> Search<'a> {
    /// The request's filter, but for `ignored` and the LID, which [`Search::end_ports`] applies.
    fn filter<R: Record>(&self, ignored: &[u32]) -> Filter<R> {
        let given = Components(self.request.components()).without(Components::of(&[LID]));
        Filter::new(
            self.request.record(),
            given.without(Components::of(ignored)),
        )
    }

    /// The end ports that the request is about and may see, with their base LIDs.
    fn end_ports(&self) -> impl Iterator<Item = (PortId, u16)> + 'a {
        let subnet = self.subnet;
        let lid = self.request.record::<LinkRecord>().from_lid();
        let ports = match Components(self.request.components()).has(LID) {
            true => Ports::Named(subnet.port_by_lid(lid)),
            false => Ports::All,
        };
        let ports = self.asker.visible(ports);
        ports.filter_map(move |port| Some((port, subnet.lid(port)?.get())))
    }

    /// The same, with every other port of each switch.
    fn all_ports(&self) -> impl Iterator<Item = (PortId, u16)> + 'a {
        let subnet = self.subnet;
        self.end_ports().flat_map(move |(port, lid)| {
            let last = match subnet.node(port.node) {
                Some(node) if port.number == 0 => node.info.port_count(),
                _ => port.number,
            };
            (port.number..=last).map(move |number| (port.node.port(number), lid))
        })
    }

    fn nodes(&mut self) -> Answer {
        let (subnet, filter) = (self.subnet, self.filter(&[]));
        let describe = |port: PortId, lid| {
            let mut info = subnet.node(port.node)?.info;
            info.set_port_guid(subnet.guid(port)?.0);
            info.set_local_port(port.number);
            let description = subnet.fabric.node(port.node)?.description();
            let record = NodeRecord::zeroed()
                .with_lid(lid)
                .with_info(padded(info.bytes()))
                .with_description(padded(description.as_bytes()));
            Some(record)
        };
        self.end_ports()
            .filter_map(|(port, lid)| describe(port, lid))
            .try_for_each(|record| self.table.offer(&filter, &record))
    }

    fn ports(&mut self) -> Answer {
        let mut filter = self.filter::<PortRecord>(&[PORT_OPTIONS]);
        if self.request.modifier() & MATCH_CAPABILITIES != 0 {
            let bits = filter.bits.info();
            let wanted = bits.capabilities() & filter.template.info().capabilities();
            filter.bits.set_info(bits.with_capabilities(wanted));
        }
        for (port, lid) in self.all_ports() {
            if let Some(info) = self.subnet.port_info(port) {
                // The key goes before the filter sees it, or one could guess it.
                let record = PortRecord::zeroed()
                    .with_lid(lid)
                    .with_port(port.number)
                    .with_info(info.with_m_key(0));
                self.table.offer(&filter, &record)?;
            }
        }
        Ok(())
    }

    fn switches(&mut self) -> Answer {
        let filter = self.filter(&[]);
        for (port, lid) in self.end_ports() {
            if let Some(info) = self.subnet.node(port.node).and_then(|node| node.switch) {
                let record = SwitchRecord::zeroed()
                    .with_lid(lid)
                    .with_info(padded(info.bytes()));
                self.table.offer(&filter, &record)?;
            }
        }
        Ok(())
    }

    fn links(&mut self) -> Answer {
        let (subnet, mut filter) = (self.subnet, self.filter::<LinkRecord>(&[]));
        let target = subnet.port_by_lid(filter.template.to_lid());
        if let Some(base) = target.and_then(|port| subnet.lid(port)) {
            filter.template.set_to_lid(base.get());
        }
        for (port, lid) in self.all_ports() {
            let peer = subnet.fabric.peer(port);
            let peer = peer.filter(|&peer| self.asker.sees(peer));
            if let Some((peer, to_lid)) = peer.and_then(|peer| Some((peer, subnet.lid(peer)?))) {
                let record = LinkRecord::zeroed()
                    .with_from_lid(lid)
                    .with_from_port(port.number)
                    .with_to_port(peer.number)
                    .with_to_lid(to_lid.get());
                self.table.offer(&filter, &record)?;
            }
        }
        Ok(())
    }

    fn managers(&mut self) -> Answer {
        let filter = self.filter(&[]);
        for (port, lid) in self.end_ports() {
            for manager in self.subnet.managers.iter().filter(|it| it.port == port) {
                // A trusted asker knows our key. Another manager's is not ours to tell.
                let is_known = self.asker.is_trusted && port == self.subnet.local;
                let key = if is_known { self.subnet.sm_key } else { 0 };
                let record = ManagerRecord::zeroed()
                    .with_lid(lid)
                    .with_info(padded(manager.info.with_key(key).bytes()));
                self.table.offer(&filter, &record)?;
            }
        }
        Ok(())
    }

    fn pkey_tables(&mut self) -> Answer {
        Status::DENIED.unless(self.asker.is_trusted)?;
        let filter = self.filter(&[]);
        for (port, lid) in self.all_ports() {
            let keys = match self.subnet.guid(port) {
                Some(_) => Keys::of(self.subnet, port).0,
                None => self.subnet.pkeys(port),
            };
            for (keys, block) in keys.chunks(BLOCK_KEYS).zip(0..=u16::MAX) {
                let key = |index| {
                    keys.get(index)
                        .map_or([0; 2], |key: &u16| key.to_be_bytes())
                };
                let record = PKeyRecord::zeroed()
                    .with_lid(lid)
                    .with_block(block)
                    .with_port(port.number)
                    .with_keys(core::array::from_fn(|byte| key(byte / 2)[byte % 2]));
                self.table.offer(&filter, &record)?;
            }
        }
        Ok(())
    }

    fn linear_tables(&mut self) -> Answer {
        let (subnet, filter) = (self.subnet, self.filter(&[]));
        let tables = subnet.routing.as_ref().ok_or(Status::NO_RECORDS)?.tables();
        for (port, lid) in self.end_ports() {
            let switch = subnet.node(port.node).and_then(|node| node.switch);
            let capacity = switch.map_or(0, |info| usize::from(info.linear_cap()));
            for block in 0..tables.block_count().min(capacity.div_ceil(BLOCK_LIDS)) {
                let record = LinearRecord::zeroed()
                    .with_lid(lid)
                    .with_block(block as u16)
                    .with_ports(tables.block(port.node, block));
                self.table.offer(&filter, &record)?;
            }
        }
        Ok(())
    }
}

#[kunit_tests(fabric_sa_records)]
mod tests {
    use super::*;

    fn bytes<R: Record>() -> u16 {
        R::WIDTHS.iter().sum::<u16>() / 8
    }

    #[test]
    fn components_cover_their_records() {
        assert_eq!(bytes::<NodeRecord>(), 108);
        assert_eq!(bytes::<PortRecord>(), 68);
        assert_eq!(bytes::<ManagerRecord>(), 25);
        assert_eq!(bytes::<PKeyRecord>(), 72);
        assert_eq!(bytes::<LinearRecord>(), 72);
    }

    #[test]
    fn port_components_are_numbered_as_in_the_specification() {
        let bits = |number| Filter::new(PortRecord::zeroed(), Components::of(&[number])).bits;
        let none = PortInfo::zeroed();
        assert!(bits(7).info() == none.with_capabilities(!0));
        assert!(bits(31).info() == none.with_mtu_cap(!0));
        assert!(bits(54).info() == none.with_extended_speed_active(!0));
    }
}
