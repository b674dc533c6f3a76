// SPDX-License-Identifier: GPL-2.0

//! The RDMA device.
//!
//! Nothing is mapped into programs, and no verb has private data. The card never sees a pointer:
//! an object's *context*, which comes back in events and completions, is a number that is not
//! used twice. A late or invented one finds nothing.

mod cq;
mod listener;
mod memory;
mod objects;
mod qp;

pub(crate) use self::objects::Objects;

use core::net::SocketAddrV4;

use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};
use rdma::{
    ib::{Gid, Guid, Mtu, Port, PortState},
    net::NetDevice,
    verbs::{
        Capability, Config, ConnectionRequests, DeviceAttributes, FirmwareVersion, IWarp, Incoming,
        Link, Outgoing, PortAttributes, Provider, QpAliases, QpHandle, ReadDepths, Registration,
        RequestHandle, Unsupported, UserContext, UserData, UserLibrary,
    },
};

use self::{
    cq::Cq,
    listener::Listener,
    memory::{Domain, Domains, Region},
    qp::Qp,
};
use crate::firmware::message::{Kind, Properties};

type Device = rdma::verbs::Device<Rnic>;
type User<'a> = rdma::verbs::User<'a, Rnic>;

const ABI_VERSION: u32 = 1;
/// The segments of a request, other than a read.
const MAX_SEGMENTS: usize = 4;
/// The read depths that a QP starts with. The firmware does not negotiate them with the peer.
const READ_DEPTHS: ReadDepths = ReadDepths {
    outbound: 128,
    inbound: 128,
};

/// The verbs provider.
pub(crate) struct Rnic {
    objects: Arc<Objects>,
    domains: Arc<Domains>,
    aliases: QpAliases,
    mac: [u8; 6],
}

fn attributes(properties: &Properties, guid: Guid) -> DeviceAttributes {
    // A queue's position has 16 bits, and the slot that stays empty comes on top of the depth.
    let entries = |depth: u32| depth.min(u32::from(u16::MAX) - 1);
    let count = |count: u32| count.min(i32::MAX.unsigned_abs());
    DeviceAttributes {
        firmware: FirmwareVersion {
            major: properties.major(),
            minor: properties.minor(),
            patch: properties.patch(),
        },
        system_image_guid: guid,
        vendor_id: properties.vendor(),
        vendor_part_id: properties.part(),
        hardware_revision: properties.revision(),
        capabilities: Capability::SystemImageGuid.into(),
        max_mr_size: memory::LONGEST_REGION,
        page_sizes: PAGE_SIZE as u64,
        max_pd: count(properties.domains()),
        max_mr: count(properties.regions()),
        max_cq: count(properties.cqs()),
        max_cqe: entries(properties.cq_depth()),
        max_qp: properties.qps().min(objects::QP_NUMBERS.len() as u32),
        max_qp_wr: entries(properties.qp_depth()),
        max_send_sge: MAX_SEGMENTS as u32,
        max_recv_sge: MAX_SEGMENTS as u32,
        max_read_sge: 1,
        max_responder_resources: properties.ird().min(READ_DEPTHS.inbound.into()),
        max_initiator_depth: properties.ord().min(READ_DEPTHS.outbound.into()),
        ..Default::default()
    }
}

/// The deepest reads that a connection of `device` can have.
fn max_depths(device: &Device) -> ReadDepths {
    let limits = &device.config().attributes;
    // `attributes` has kept both within `READ_DEPTHS`.
    ReadDepths {
        outbound: limits.max_initiator_depth as u8,
        inbound: limits.max_responder_resources as u8,
    }
}

/// `bytes`, followed by zeros.
fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    core::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))
}

impl Rnic {
    pub(crate) fn register(
        objects: &Arc<Objects>,
        netdev: &NetDevice,
    ) -> Result<Registration<Self>> {
        let card = objects.firmware.card();
        let mac = card.page().rdma_mac();
        let guid = Guid(u64::from_be_bytes(padded(&mac)));
        let attributes = attributes(&objects.firmware.query()?, guid);
        let config = Config {
            module: kernel::module::this_module::<crate::LocalModule>(),
            name: "amso",
            library: UserLibrary::Other,
            abi_version: ABI_VERSION,
            node_guid: guid,
            node_description: padded(b"Ammasso AMSO1100"),
            hca_type: c"AMSO1100".try_into()?,
            board_id: c"AMSO1100".try_into()?,
            ports: 1,
            gid_table_len: 1,
            pkey_table_len: 0,
            completion_vectors: 1,
            attributes,
            counters: Default::default(),
            events: objects.events.clone(),
        };
        let rnic = Self {
            objects: objects.clone(),
            domains: Domains::new()?,
            aliases: QpAliases::new(objects::QP_NUMBERS.end)?,
            mac,
        };
        let registration = Registration::iwarp(card.function().clone(), config, rnic, netdev)?;
        dev_info!(card.device(), "firmware {}\n", attributes.firmware);
        Ok(registration)
    }
}

impl Drop for Rnic {
    fn drop(&mut self) {
        // With every QP gone, the card has no way left to reach any region.
        self.domains.release_retained();
    }
}

/// A program needs nothing of its own.
pub(crate) struct Context;

impl UserContext<Rnic> for Context {
    fn create(_device: &Device, _data: &UserData) -> Result<Self> {
        Ok(Self)
    }
}

impl Provider for Rnic {
    type Context = Context;
    type Pd = Domain;
    type Mr = Region;
    type Cq = Cq;
    type Qp = Qp;
    type Srq = Unsupported;
    type Ah = Unsupported;
    type Xrcd = Unsupported;

    fn query_port(device: &Device, _port: Port) -> Result<PortAttributes> {
        const DISABLED: Link = Link {
            state: PortState::Down,
            physical_state: 3,
            max_mtu: Mtu::Bytes4096,
            active_mtu: Mtu::Bytes1024,
        };

        Ok(PortAttributes {
            link: device.objects.firmware.is_abandoned().then_some(DISABLED),
            max_message_size: u32::MAX,
            // One lane at the slowest speed that there is a code for.
            width: 1,
            speed: 1,
            ..Default::default()
        })
    }

    fn query_gid(device: &Device, _port: Port, _index: u16) -> Result<Gid> {
        Ok(Gid(padded(&device.mac)))
    }
}

impl IWarp for Rnic {
    type Listener = Listener;

    fn aliases(device: &Device) -> &QpAliases {
        &device.aliases
    }

    fn find_qp(device: &Device, number: u32) -> Option<QpHandle> {
        device
            .objects
            .qps
            .with(number as usize, |qp| qp.handle.clone())
    }

    fn listen(
        device: &Device,
        address: SocketAddrV4,
        backlog: u32,
        requests: ConnectionRequests,
    ) -> Result<Listener> {
        Listener::new(device, address, backlog, requests)
    }

    fn connect(_device: &Device, qp: &Qp, call: Outgoing<'_>) -> Result {
        qp.connect(call)
    }

    fn accept(_device: &Device, qp: &Qp, call: Incoming<'_>) -> Result {
        qp.accept(call)
    }

    /// The firmware's request has no room for private data.
    fn reject(device: &Device, request: RequestHandle, _data: &[u8]) -> Result {
        device
            .objects
            .firmware
            .release(Kind::ConnectionRequest, request.0)
    }

    fn retire_qp(device: &Device, qp: &Qp) {
        qp.retire();
        device.domains.retry_retained(&device.objects.firmware);
    }
}
