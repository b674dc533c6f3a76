// SPDX-License-Identifier: GPL-2.0

//! The debugfs file `subnet`: the last published subnet, as records of a fixed size.

use kernel::{
    debugfs::BinaryWriter,
    fs::file::Offset,
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
    task::might_sleep,
    uaccess::UserSliceWriter,
};
use rdma::{layout, platform::Layout};
use routing::{Guid, NodeId, PortId};

use crate::{
    attributes::{pack_u16, Attribute},
    status::{Board, Published},
    subnet::{NodeRecord, Subnet},
};

layout! {
    /// Its kind is an attribute's number, with that attribute as the data, or one of those below.
    struct Record[80] {
        0x00 31:16 kind: u16;
        0x00 15:8 port: u8;
        0x04 31:0 modifier: u32;
        0x08 63:0 guid: u64;
        0x10 data: [u8; 64];
    }
}

/// The first and last record: the manager's own port, and the generation of the subnet.
const BOUNDARY: u16 = 0xff00;
/// One end of a link. The data is the other end's node GUID and port number.
const LINK: u16 = 0xff01;
/// A port GUID and its base LID. The data is its LMC.
const LID: u16 = 0xff02;
/// A host's port. The data is its GUID.
const PORT_GUID: u16 = 0xff03;
/// A port GUID, with the LID that it has and the one that it is to get.
const LID_CHANGE: u16 = 0xff04;

#[derive(Default)]
struct Records(KVVec<u8>);

impl Records {
    fn add(
        &mut self,
        kind: u16,
        (guid, port): (Guid, u8),
        modifier: u32,
        parts: &[&[u8]],
    ) -> Result {
        let mut data = [0; 64];
        for (slot, byte) in data.iter_mut().zip(parts.iter().copied().flatten()) {
            *slot = *byte;
        }
        let record = Record::zeroed()
            .with_kind(kind)
            .with_port(port)
            .with_modifier(modifier);
        let record = record.with_guid(guid.0).with_data(data);
        Ok(self.0.extend_from_slice(record.bytes(), GFP_KERNEL)?)
    }

    fn add_all(&mut self, published: &Published) -> Result {
        let (subnet, fabric) = (&*published.subnet, &published.subnet.fabric);
        let own = subnet.name(subnet.local);
        self.add(BOUNDARY, (own.node, own.number), published.generation, &[])?;
        for (id, node) in subnet.nodes() {
            self.add_node(subnet, id, node)?;
            might_sleep();
        }
        for &(guid, lid) in published.lids.entries() {
            let lids = fabric.find_port(guid).and_then(|port| fabric.lids(port));
            self.add(
                LID,
                (guid, 0),
                lid.get().into(),
                &[&[lids.map_or(0, |lids| lids.lmc())]],
            )?;
        }
        self.add(BOUNDARY, (own.node, own.number), published.generation, &[])
    }

    fn add_node(&mut self, subnet: &Subnet, id: NodeId, node: &NodeRecord) -> Result {
        let whole = (Guid(node.info.node_guid()), 0);
        let description = subnet.fabric.node(id).ok_or(EINVAL)?.description();
        self.add(Attribute::NodeInfo as u16, whole, 0, &[node.info.bytes()])?;
        self.add(
            Attribute::NodeDescription as u16,
            whole,
            0,
            &[description.as_bytes()],
        )?;
        if let Some(info) = node.switch {
            self.add(Attribute::SwitchInfo as u16, whole, 0, &[info.bytes()])?;
        }
        for (port, _) in subnet.fabric.ports(id) {
            self.add_port(subnet, port)?;
        }
        if let Some(routing) = subnet.routing.as_ref().filter(|_| node.is_switch()) {
            for block in 0..routing.tables().block_count() {
                let ports = routing.tables().block(id, block);
                self.add(
                    Attribute::LinearTable as u16,
                    whole,
                    block as u32,
                    &[&ports],
                )?;
            }
        }
        Ok(())
    }

    /// In a dry run, the PortInfo shows the LID that the port would get.
    fn add_port(&mut self, subnet: &Subnet, port: PortId) -> Result {
        let Some(mut info) = subnet.port_info(port).copied() else {
            return Ok(());
        };
        let name = (subnet.name(port).node, port.number);
        if let Some((guid, lids)) = subnet.guid(port).zip(subnet.fabric.lids(port)) {
            let (old, new) = (info.lid(), lids.base().get());
            if old != new {
                self.add(
                    LID_CHANGE,
                    (guid, 0),
                    u32::from(old) << 16 | u32::from(new),
                    &[],
                )?;
            }
            info = info.with_lid(new).with_lmc(lids.lmc());
        }
        self.add(
            Attribute::PortInfo as u16,
            name,
            0,
            &[info.with_m_key(0).bytes()],
        )?;
        if let Some(guid) = subnet.guid(port).filter(|_| port.number != 0) {
            self.add(PORT_GUID, name, 0, &[&guid.0.to_be_bytes()])?;
        }
        for (block, keys) in (0..).zip(subnet.pkeys(port).chunks(32)) {
            self.add(
                Attribute::PKeyTable as u16,
                name,
                block,
                &[pack_u16(keys).bytes()],
            )?;
        }
        if let Some(peer) = subnet.fabric.peer(port).map(|peer| subnet.name(peer)) {
            self.add(LINK, name, 0, &[&peer.node.0.to_be_bytes(), &[peer.number]])?;
        }
        Ok(())
    }
}

/// The file. Its contents are made when it is read from the start, and freed at its end.
#[pin_data]
pub(super) struct Dump {
    board: Arc<Board>,
    #[pin]
    contents: Mutex<Option<Records>>,
}

impl Dump {
    pub(super) fn new(board: Arc<Board>) -> impl PinInit<Self> {
        pin_init!(Self { board, contents <- new_mutex!(None) })
    }
}

impl BinaryWriter for Dump {
    fn write_to_slice(&self, writer: &mut UserSliceWriter, offset: &mut Offset) -> Result<usize> {
        let mut contents = self.contents.lock();
        let records = match contents.take().filter(|_| *offset != 0) {
            Some(records) => records,
            None => {
                let published = self.board.lock().published.clone().ok_or(ENODATA)?;
                let mut records = Records::default();
                records.add_all(&published)?;
                records
            }
        };
        let written = writer.write_slice_file(&records.0, offset)?;
        *contents = (written > 0).then_some(records);
        Ok(written)
    }
}
