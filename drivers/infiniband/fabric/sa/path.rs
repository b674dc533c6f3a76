// SPDX-License-Identifier: GPL-2.0

//! Path records. Each is worked out from the forwarding tables when it is asked for.

use rdma::layout;
use routing::{Lid, Mlid, PortId};

use super::{
    access::{gid, is_multicast, port_by_gid, same_partition, Asker, Gid, Keys, Ports},
    limits::{Limits, Quantity, Selection},
    message::{Answer, Message, Status},
    multicast::{Groups, Member},
    query::{Components, Table, MAX_TABLE},
};
use crate::subnet::{Subnet, SUBNET_TIMEOUT};

layout! {
    struct Path[64] {
        0x00 63:0 service: u64;
        0x08 destination_gid: Gid;
        0x18 source_gid: Gid;
        0x28 31:16 destination_lid: u16;
        0x28 15:0 source_lid: u16;
        0x2c 31:31 is_raw: bool;
        0x2c 27:8 flow_label: u32;
        0x2c 7:0 hop_limit: u8;
        0x30 31:24 traffic_class: u8;
        0x30 23:23 is_reversible: bool;
        0x30 22:16 most_paths: u8;
        0x30 15:0 pkey: u16;
        0x34 31:20 qos_class: u16;
        0x34 19:16 service_level: u8;
        0x34 15:8 mtu: u8;
        0x34 7:0 rate: u8;
        0x38 31:24 life: u8;
    }
}

const SERVICE: Components = Components::of(&[0, 1]);
const DESTINATION_GID: u32 = 2;
const SOURCE_GID: u32 = 3;
const DESTINATION_LID: u32 = 4;
const SOURCE_LID: u32 = 5;
const RAW: u32 = 6;
const FLOW_LABEL: u32 = 8;
const HOP_LIMIT: u32 = 9;
const TRAFFIC_CLASS: u32 = 10;
const MOST_PATHS: u32 = 12;
const PKEY: u32 = 13;
const QOS_CLASS: u32 = 14;
const SERVICE_LEVEL: u32 = 15;
const MTU_SELECTOR: u32 = 16;
const RATE_SELECTOR: u32 = 18;
const LIFE_SELECTOR: u32 = 20;

/// The most paths that one query may consider: as many as fit in an answer.
const MAX_PATHS: usize = MAX_TABLE / size_of::<Path>();

/// One end of the paths that a request asks for.
#[derive(Clone, Copy)]
struct End {
    ports: Ports,
    /// The one to use of a named port's LIDs.
    lid: Option<u16>,
}

impl End {
    fn new(subnet: &Subnet, gid: Option<Gid>, lid: Option<u16>) -> Answer<Self> {
        let by_gid = gid.map(|gid| port_by_gid(subnet, gid)).transpose()?;
        let ports = match (by_gid, lid.map(|lid| subnet.port_by_lid(lid))) {
            (None, None) => Ports::All,
            (Some(port), None) | (None, Some(port)) => Ports::Named(port),
            (Some(port), Some(other)) => Ports::Named(port.filter(|_| port == other)),
        };
        Ok(Self { ports, lid })
    }

    /// The first LID to use for `port`, and the path bits that may be added to it.
    fn lids(self, subnet: &Subnet, port: PortId) -> Option<(u16, u16)> {
        let lids = subnet.fabric.lids(port)?;
        let all = (lids.base().get(), (1 << lids.lmc()) - 1);
        Some(self.lid.map_or(all, |lid| (lid, 0)))
    }

    /// The number of its ports, and the most LIDs that one of them has.
    fn size(self, asker: &Asker<'_>) -> (usize, usize) {
        let lids = asker
            .visible(self.ports)
            .filter_map(|port| self.lids(asker.subnet, port));
        lids.fold((0, 0), |(ports, most), (_, bits)| {
            (ports + 1, most.max(usize::from(bits) + 1))
        })
    }
}

/// A request for paths.
pub(super) struct PathQuery {
    template: Path,
    given: Components,
}

impl PathQuery {
    pub(super) fn new(request: &Message) -> Self {
        Self {
            template: request.record(),
            given: Components(request.components()),
        }
    }

    /// Whether it names two ports, so that the answer is short and takes no lock.
    pub(super) fn is_quick(&self) -> bool {
        let has = |number| self.given.has(number);
        (has(SOURCE_GID) || has(SOURCE_LID))
            && (has(DESTINATION_GID) || has(DESTINATION_LID))
            && !self.is_multicast()
    }

    pub(super) fn is_multicast(&self) -> bool {
        let (gid, lid) = self.destination();
        gid.is_some_and(|gid| is_multicast(&gid)) || lid.and_then(Mlid::new).is_some()
    }

    /// Finds the paths between ports.
    pub(super) fn find(&self, asker: &Asker<'_>, table: &mut Table) -> Answer {
        let (gid, lid) = self.destination();
        let (from, to) = (self.source(asker)?, End::new(asker.subnet, gid, lid)?);
        if self.field(RAW, self.template.is_raw()) == Some(true) {
            return Ok(());
        }
        if !self.is_quick() {
            let (sources, destinations) = (from.size(asker), to.size(asker));
            let pairs = sources.0.saturating_mul(destinations.0);
            let paths = pairs.saturating_mul(sources.1.max(destinations.1));
            Status::NO_RESOURCES.unless(paths <= MAX_PATHS)?;
            if paths == 0 {
                return Ok(());
            }
        }
        for source in asker.visible(from.ports) {
            for destination in asker.visible(to.ports) {
                self.find_between(asker, (from, source), (to, destination), table)?;
            }
        }
        Ok(())
    }

    /// Finds the path from a port, or else from the asker, to a multicast group.
    pub(super) fn find_group(
        &self,
        asker: &Asker<'_>,
        groups: &Groups,
        table: &mut Table,
    ) -> Answer {
        let source = match self.source(asker)?.ports {
            Ports::All => Some(asker.port),
            named => asker.visible(named).next(),
        };
        let (gid, lid) = self.destination();
        let group = groups.records().find(|group| {
            gid.is_none_or(|gid| gid == group.mgid()) && lid.is_none_or(|lid| lid == group.mlid())
        });
        let group = group.filter(|group| asker.sees_partition(group.pkey()));
        let path = || self.to_group(asker.subnet, source?, group?);
        path().map_or(Ok(()), |path| table.push(&path))
    }

    fn to_group(&self, subnet: &Subnet, source: PortId, group: &Member) -> Option<Path> {
        let [mtu, rate, life] = self.selections();
        let pkey = self.field(PKEY, self.template.pkey());
        let level = self.field(SERVICE_LEVEL, self.template.service_level());
        let fits = Keys::of(subnet, source).has(group.pkey())
            && pkey.is_none_or(|pkey| same_partition(pkey, group.pkey()))
            && level.is_none_or(|level| level == group.service_level())
            && mtu.admits(group.mtu())
            && rate.admits(group.rate())
            && life.admits(group.life());
        let path = Path::zeroed()
            .with_destination_gid(group.mgid())
            .with_source_gid(gid(subnet, subnet.guid(source)?))
            .with_destination_lid(group.mlid())
            .with_source_lid(subnet.lid(source)?.get())
            .with_flow_label(group.flow_label())
            .with_hop_limit(group.hop_limit())
            .with_traffic_class(group.traffic_class())
            .with_pkey(group.pkey())
            .with_service_level(group.service_level())
            .with_mtu(group.mtu())
            .with_rate(group.rate())
            .with_life(group.life());
        fits.then_some(path)
    }

    /// Where ports have several LIDs, their first ones are paired, then their second, and so on.
    fn find_between(
        &self,
        asker: &Asker<'_>,
        (from, source): (End, PortId),
        (to, destination): (End, PortId),
        table: &mut Table,
    ) -> Answer {
        let subnet = asker.subnet;
        let (Some(path), Some(sources), Some(destinations)) = (
            self.between(asker, source, destination),
            from.lids(subnet, source),
            to.lids(subnet, destination),
        ) else {
            return Ok(());
        };
        let most = match self.field(MOST_PATHS, self.template.most_paths()) {
            _ if table.is_single() => 1,
            None | Some(0) => usize::MAX,
            Some(most) => most.into(),
        };
        (0..=sources.1.max(destinations.1))
            .filter_map(|index| {
                let path = path
                    .with_source_lid(sources.0 + (index & sources.1))
                    .with_destination_lid(destinations.0 + (index & destinations.1));
                self.fit_to_route(subnet, source, destination, path)
            })
            .take(most)
            .try_for_each(|path| table.push(&path))
    }

    /// What all paths between two ports have in common, if they share a partition that the
    /// asker may know of.
    fn between(&self, asker: &Asker<'_>, source: PortId, destination: PortId) -> Option<Path> {
        let (subnet, template) = (asker.subnet, &self.template);
        let asked = self.field(PKEY, template.pkey());
        let is_asked = |&key: &u16| {
            asked.is_none_or(|asked| same_partition(asked, key))
                && (asker.is_trusted || asker.sees_partition(key))
        };
        let (own, theirs) = (Keys::of(subnet, source), Keys::of(subnet, destination));
        let pkey = match source == destination {
            true => own.iter().find(is_asked),
            false => own.reaching(theirs).find(is_asked),
        }?;
        let level = self.field(SERVICE_LEVEL, template.service_level());
        let level = level.or_else(|| {
            let mut partitions = subnet.partitions.all().iter();
            let partition = partitions.find(|partition| same_partition(partition.pkey, pkey))?;
            Some(partition.service_level)
        });
        let has_service = self.given.has_all(SERVICE);
        let path = Path::zeroed()
            .with_service(if has_service { template.service() } else { 0 })
            .with_destination_gid(gid(subnet, subnet.guid(destination)?))
            .with_source_gid(gid(subnet, subnet.guid(source)?))
            .with_flow_label(self.echo(FLOW_LABEL, template.flow_label()))
            .with_hop_limit(self.echo(HOP_LIMIT, template.hop_limit()))
            .with_traffic_class(self.echo(TRAFFIC_CLASS, template.traffic_class()))
            .with_is_reversible(true)
            .with_pkey(asked.unwrap_or(pkey))
            .with_qos_class(self.echo(QOS_CLASS, template.qos_class()))
            .with_service_level(level.unwrap_or(0));
        Some(path)
    }

    /// Adds what depends on the links, there and back, unless they cannot give what is asked.
    fn fit_to_route(
        &self,
        subnet: &Subnet,
        source: PortId,
        destination: PortId,
        path: Path,
    ) -> Option<Path> {
        let there = route_limits(subnet, source, path.destination_lid())?;
        let limits = there.and(route_limits(subnet, destination, path.source_lid())?);
        let lifetime = SUBNET_TIMEOUT * u8::from(source != destination);
        let [mtu, rate, life] = self.selections();
        let path = path
            .with_mtu(mtu.choose(limits.mtu(), limits.mtu())?)
            .with_rate(rate.choose(limits.rate(), limits.rate())?)
            .with_life(life.choose(lifetime, lifetime)?);
        Some(path)
    }

    fn selections(&self) -> [Selection; 3] {
        let (given, path) = (self.given, &self.template);
        [
            Selection::new(Quantity::Mtu, given, MTU_SELECTOR, path.mtu()),
            Selection::new(Quantity::Rate, given, RATE_SELECTOR, path.rate()),
            Selection::new(Quantity::Life, given, LIFE_SELECTOR, path.life()),
        ]
    }

    fn source(&self, asker: &Asker<'_>) -> Answer<End> {
        End::new(
            asker.subnet,
            self.field(SOURCE_GID, self.template.source_gid()),
            self.field(SOURCE_LID, self.template.source_lid()),
        )
    }

    fn destination(&self) -> (Option<Gid>, Option<u16>) {
        (
            self.field(DESTINATION_GID, self.template.destination_gid()),
            self.field(DESTINATION_LID, self.template.destination_lid()),
        )
    }

    fn field<T>(&self, number: u32, value: T) -> Option<T> {
        self.given.has(number).then_some(value)
    }

    /// A field that makes no difference within a subnet, so that any value is granted.
    fn echo<T: Default>(&self, number: u32, value: T) -> T {
        self.field(number, value).unwrap_or_default()
    }
}

/// What the links from `source` to `lid` allow, if packets arrive.
fn route_limits(subnet: &Subnet, source: PortId, lid: u16) -> Option<Limits> {
    let tables = subnet.routing.as_ref()?.tables();
    let (mut limits, mut hops) = (Limits::of(subnet, source), 0..=u16::MAX);
    let fault = routing::follow(&subnet.fabric, tables, source, Lid::new(lid)?, |exit| {
        if exit != source {
            limits = limits.and(Limits::of(subnet, exit));
        }
        hops.next().is_some()
    });
    fault.is_none().then_some(limits)
}
