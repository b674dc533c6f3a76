// SPDX-License-Identifier: GPL-2.0

//! A card as a device of the RDMA core.

use kernel::{
    prelude::*,
    str::CString,
    sync::{Arc, Mutex},
    time::Delta,
};
use rdma::{
    ib::{Gid, Lid, Mad, NodeDescription, PKey, Port},
    new_mutex,
    platform::{pci::Function, Work, WorkHandler},
    verbs::{
        Capability, Clock, Config, DeviceAttributes, DeviceEvents, InfiniBand, MadOutcome,
        MadRequest, PortAttributes, PortChange, Provider, Registration, Umem, UserData,
    },
};

use super::{
    address::Ah,
    cq::Cq,
    domain::{Domain, Region},
    events::Events,
    qp::Qp,
    records::RecordPool,
    srq::Srq,
    xrcd::Xrcd,
    Context, DataPath, Device, QueueLimits, RecordKind, Records,
};
use crate::{numbers::Pool, Chip, Hca, Mtt};

/// In seconds.
const SHORTEST_ULTIMATUM: u32 = 10;

/// A running card, with what its verbs objects share.
pub struct Verbs<C: Chip> {
    records: Arc<RecordPool>,
    pub(super) events: Arc<Events>,
    pub(super) xrc_domains: Option<Arc<Pool>>,
    /// What the firmware last said about its clock.
    clock: Pin<KBox<Mutex<Option<Clock>>>>,
    /// The limits of its work queues.
    pub limits: QueueLimits,
    /// The card.
    pub hca: Arc<Hca<C>>,
}

impl<C: DataPath> Verbs<C> {
    /// Lets the card translate a program's pages.
    pub fn translate(&self, pinned: &Umem) -> Result<Mtt> {
        let pages = pinned.pages();
        self.hca
            .regions()
            .translate(pages.len(), pinned.page_shift(), pages)
    }

    /// Allocates the records of the kernel's queue `number`.
    pub(super) fn records(
        &self,
        number: u32,
        counter: RecordKind,
        backup: Option<RecordKind>,
    ) -> Result<Records> {
        Records::new(&self.records, &self.hca, number, counter, backup)
    }

    /// Notes that a port may have been opened, at which the firmware can change the clock's rate.
    pub(super) fn forget_clock(&self) {
        *self.clock.lock() = None;
    }

    fn attributes(&self) -> DeviceAttributes {
        let (limits, card) = (&self.limits, self.hca.attributes());
        DeviceAttributes {
            capabilities: (card.capabilities).with(Capability::Xrc, self.xrc_domains.is_some()),
            max_ah: i32::MAX.unsigned_abs(),
            max_cqe: self.hca.limits().reported.cqes().0 - 1,
            max_qp_wr: limits.requests(),
            max_send_sge: limits.segments,
            max_recv_sge: limits.segments,
            max_read_sge: limits.segments.min(C::RULES.max_read_segments),
            max_srq_wr: limits.srq.requests,
            max_srq_sge: limits.srq.segments,
            ..card
        }
    }

    fn config(&self, module: &'static ThisModule, events: DeviceEvents) -> Result<Config> {
        let (hca, limits) = (&self.hca, self.hca.limits());
        let ports = || limits.port.iter().take(limits.ports.into());
        let part = C::part_number(hca.function().pci().device_id());
        Ok(Config {
            module,
            name: C::DEVICE_NAME,
            library: C::LIBRARY,
            abi_version: C::VERSION,
            node_guid: hca.node().guid,
            node_description: hca.node().description,
            hca_type: CString::try_from_fmt(fmt!("MT{}", part))?,
            board_id: hca.board_id().try_into()?,
            ports: limits.ports,
            gid_table_len: ports().map(|port| port.gids).min().unwrap_or(0),
            pkey_table_len: ports().map(|port| port.pkeys).min().unwrap_or(0),
            completion_vectors: hca.completion_vectors().try_into()?,
            attributes: self.attributes(),
            counters: hca.counter_names()?,
            events,
        })
    }
}

impl<C: DataPath> Provider for Verbs<C> {
    type Context = Context;
    type Pd = Domain;
    type Mr = Region;
    type Cq = Cq<C>;
    type Qp = Qp<C>;
    type Srq = Srq<C>;
    type Ah = Ah;
    type Xrcd = Xrcd<C>;

    fn describe(device: &Device<C>, data: &UserData) -> Result {
        C::describe(&device.hca, data)
    }

    fn clock(device: &Device<C>) -> Option<Clock> {
        let mut known = device.clock.lock();
        *known = known.or_else(|| C::clock(&device.hca));
        *known
    }

    fn query_port(device: &Device<C>, port: Port) -> Result<PortAttributes> {
        device.hca.query_port(port)
    }

    fn query_gid(device: &Device<C>, port: Port, index: u16) -> Result<Gid> {
        device.hca.query_gid(port, index)
    }
}

impl<C: DataPath> InfiniBand for Verbs<C> {
    type Mw = crate::region::Window;

    fn query_pkey(device: &Device<C>, port: Port, index: u16) -> Result<PKey> {
        device.hca.query_pkey(port, index)
    }

    fn modify_port(device: &Device<C>, port: Port, change: PortChange) -> Result {
        device.hca.modify_port(port, change)
    }

    fn node_description_changed(device: &Device<C>, description: &NodeDescription) {
        device
            .hca
            .chip()
            .describe_node(device.hca.commands(), description);
    }

    fn read_counters(device: &Device<C>, port: Option<Port>, values: &mut [u64]) -> Result {
        device.hca.read_counters(port, values)
    }

    fn process_mad(
        device: &Device<C>,
        request: &MadRequest<'_>,
        reply: &mut Mad,
    ) -> Result<MadOutcome> {
        device.hca.process_mad(device, request, reply)
    }

    fn attach_multicast(device: &Device<C>, qp: &Qp<C>, group: Gid, _lid: Lid) -> Result {
        device
            .hca
            .multicast()
            .attach(&group.0, qp.qpn(), qp.blocks_loopback)
    }

    fn detach_multicast(device: &Device<C>, qp: &Qp<C>, group: Gid, _lid: Lid) -> Result {
        device.hca.multicast().detach(&group.0, qp.qpn())
    }
}

/// A card that the RDMA core knows. Dropping it withdraws the device, then stops the card.
pub struct Adapter<C: DataPath> {
    registration: Registration<Verbs<C>>,
    ultimatum: Work<Ultimatum<C>>,
}

/// Ends a withdrawal that waits for a completion which the card has lost.
struct Ultimatum<C: Chip>(Arc<Hca<C>>);

impl<C: Chip> WorkHandler for Ultimatum<C> {
    fn run(&self) -> Option<Delta> {
        self.0.fail("the device's users are slow to leave");
        None
    }
}

impl<C: DataPath> Drop for Adapter<C> {
    fn drop(&mut self) {
        let seconds = crate::module_parameters::command_timeout.value();
        let seconds = seconds.max(SHORTEST_ULTIMATUM).into();
        self.ultimatum.schedule(Delta::from_secs(seconds));
    }
}

impl<C: DataPath> Adapter<C> {
    /// Starts a card for the driver `module`, and registers it.
    pub fn new(
        module: &'static ThisModule,
        function: Arc<Function>,
        variant: C::Variant,
    ) -> Result<Self> {
        let reporter = DeviceEvents::new()?;
        let (hca, events) = Hca::start(function.clone(), variant, reporter.clone(), Events::new)?;
        let verbs = Verbs {
            records: RecordPool::new()?,
            events,
            xrc_domains: (C::xrc_domains(&hca).map(|all| Pool::new(all, 0, None))).transpose()?,
            clock: KBox::pin_init(new_mutex!(None), GFP_KERNEL)?,
            limits: QueueLimits::new(&C::RULES, &hca.limits().reported),
            hca,
        };
        let config = verbs.config(module, reporter)?;
        function.await_earlier_probes();
        Ok(Self {
            ultimatum: Work::new(Ultimatum(verbs.hca.clone()))?,
            registration: Registration::infiniband(function, config, verbs)?,
        })
    }

    /// Stops the card, and flushes the kernel's requests to it.
    pub fn fail(&self, cause: &str) {
        self.registration.device().hca.fail(cause);
    }
}
