// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Seeded random fabrics of every family.

use routing::{
    generate::{self, Level},
    Guid, Heap, NodeId, NodeKind, PortId, Unwatched,
};

pub type Fabric = routing::Fabric<Heap>;
pub type Routing = routing::Routing<Heap>;

/// A linear congruential generator.
pub struct Dice(u64);

impl Dice {
    pub fn roll(&mut self, range: std::ops::RangeInclusive<usize>) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1);
        range.start() + (self.0 >> 33) as usize % (range.end() - range.start() + 1)
    }

    pub fn seed(&mut self) -> u64 {
        self.roll(0..=1 << 30) as u64
    }

    pub fn pick<T>(&mut self, items: impl IntoIterator<Item = T>) -> Option<T> {
        let mut items: Vec<_> = items.into_iter().collect();
        let last = items.len().checked_sub(1)?;
        Some(items.swap_remove(self.roll(0..=last)))
    }
}

/// Runs `test` with each seed, and prints the seed so that a failure names it.
pub fn for_seeds(count: u64, test: impl Fn(&mut Dice)) {
    let count = std::env::var("ROUTING_SEEDS").map_or(count, |text| text.parse().unwrap());
    for seed in 0..count {
        println!("seed {seed}");
        test(&mut Dice(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15)));
    }
}

pub fn addressed(fabric: routing::Result<Fabric>, lmc: u8) -> Fabric {
    let mut fabric = fabric.unwrap();
    fabric.assign_lids(lmc).unwrap();
    fabric
}

pub fn route(fabric: &Fabric) -> Routing {
    routing::route(fabric, &mut Unwatched).unwrap()
}

/// A tree with `(children, parents, parallel links)` at each level.
pub fn tree(hosts: usize, levels: &[(usize, usize, usize)]) -> routing::Result<Fabric> {
    let level = |&(children, parents, links)| Level {
        children,
        parents,
        links,
    };
    generate::fat_tree(hosts, &levels.iter().map(level).collect::<Vec<_>>())
}

pub fn switch(fabric: &mut Fabric, ports: u8) -> NodeId {
    let kind = NodeKind::Switch(Default::default());
    fabric.add_node(unused_guid(fabric), kind, ports).unwrap()
}

pub fn host(fabric: &mut Fabric, ports: u8) -> NodeId {
    fabric
        .add_node(unused_guid(fabric), NodeKind::Adapter, ports)
        .unwrap()
}

fn unused_guid(fabric: &Fabric) -> Guid {
    Guid(0x90_0000 + fabric.node_count() as u64)
}

/// The cabled ports of hosts.
pub fn hosts(fabric: &Fabric) -> Vec<PortId> {
    let ports = fabric.end_ports().map(|(id, _)| id);
    ports.filter(|id| id.number != 0).collect()
}

/// The ports of switches that have no cable.
pub fn free_ports(fabric: &Fabric) -> Vec<PortId> {
    let ports = fabric.switches().flat_map(|(id, _)| fabric.ports(id));
    let free = ports.filter(|(id, port)| id.number != 0 && port.peer.is_none());
    free.map(|(id, _)| id).collect()
}

/// Cables `port` to a free port of a switch, if there is one.
pub fn plug(fabric: &mut Fabric, port: PortId, dice: &mut Dice) {
    let others = free_ports(fabric).into_iter().filter(|&free| free != port);
    if let Some(free) = dice.pick(others) {
        fabric.link(port, free).unwrap();
    }
}

/// A small fabric of any family, perhaps damaged, split, miscabled or with hosts in odd places.
pub fn random(dice: &mut Dice) -> Fabric {
    let hosts = dice.roll(1..=4);
    let sizes: Vec<_> = (0..dice.roll(1..=3)).map(|_| dice.roll(2..=5)).collect();
    let fabric = match dice.roll(0..=6) {
        0..=2 => {
            let level = |_| (dice.roll(2..=4), dice.roll(1..=3), dice.roll(1..=5) / 5 + 1);
            tree(hosts, &sizes.iter().map(level).collect::<Vec<_>>())
        }
        3 => generate::torus(&sizes, hosts.min(2)),
        4 => generate::mesh(&sizes, hosts.min(2)),
        5 => generate::dragonfly(dice.roll(2..=7), dice.roll(1..=4), hosts),
        _ => {
            let switches = dice.roll(2..=30);
            let links = dice.roll(switches - 1..=3 * switches);
            generate::irregular(switches, links, hosts, dice.seed())
        }
    };
    let mut fabric = generate::shuffle(&fabric.unwrap(), dice.seed()).unwrap();
    if dice.roll(0..=1) == 1 {
        for _ in 0..dice.roll(1..=8) {
            if let Some((port, _)) = dice.pick(fabric.links()) {
                fabric.unlink(port);
            }
        }
        if let Some(port) = dice.pick(free_ports(&fabric)) {
            plug(&mut fabric, port, dice);
        }
        let dual = host(&mut fabric, 2);
        (1..=2).for_each(|number| plug(&mut fabric, dual.port(number), dice));
    }
    addressed(Ok(fabric), (dice.roll(0..=7) as u8).saturating_sub(5))
}
