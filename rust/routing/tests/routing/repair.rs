// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Repairs, and every state of the switches on the way.

use routing::{generate, BlockWrite, Heap, Lid, PortId, Repair, Tables, Unwatched};

use crate::{fabrics::*, oracle};

fn write(tables: &mut Tables<Heap>, block: &BlockWrite) {
    for (raw, &port) in (block.block * 64..).zip(&block.ports) {
        if let Some(lid) = Lid::new(raw) {
            tables.set(block.switch, lid, port).unwrap();
        }
    }
}

fn is_cabled(fabric: &Fabric, switch: routing::NodeId) -> bool {
    fabric
        .ports(switch)
        .any(|(_, port)| port.peer.is_some_and(|peer| peer.node != switch))
}

/// Writes the update into what the switches of `old` hold, in a random order within each round.
fn replay(old: (&Fabric, &Routing), fabric: &Fabric, repair: &Repair<Heap>, dice: &mut Dice) {
    let mut live = Tables::new(fabric).unwrap();
    let blocks = old
        .1
        .tables()
        .block_count()
        .max(repair.routing.tables().block_count());
    for (was, node) in old.0.switches().filter(|&(id, _)| is_cabled(old.0, id)) {
        let switch = fabric.find_node(node.guid()).unwrap();
        for block in 0..blocks as u16 {
            let ports = old.1.tables().block(was, block.into());
            write(
                &mut live,
                &BlockWrite {
                    switch,
                    block,
                    ports,
                },
            );
        }
    }
    // New links carry nothing until the first round is complete.
    let mut early = fabric.try_clone().unwrap();
    let was = |port: PortId| {
        Some(
            old.0
                .find_node(fabric.node(port.node)?.guid())?
                .port(port.number),
        )
    };
    for (a, b) in fabric.links() {
        if was(a)
            .zip(was(b))
            .is_none_or(|(a, b)| old.0.peer(a) != Some(b))
        {
            early.unlink(a);
        }
    }
    for (round, fabric) in repair.update.rounds().into_iter().zip([&early, fabric]) {
        let mut writes: Vec<_> = round.iter().map(|block| (dice.seed(), block)).collect();
        writes.sort_by_key(|write| write.0);
        for some in writes.chunks(writes.len().div_ceil(4).max(1)) {
            some.iter().for_each(|(_, block)| write(&mut live, block));
            assert!(
                !oracle::has_loop(oracle::turns(fabric, &live)),
                "loop on the way"
            );
        }
    }
    for (switch, _) in fabric.switches().filter(|&(id, _)| is_cabled(fabric, id)) {
        for block in 0..blocks {
            assert_eq!(
                live.block(switch, block),
                repair.routing.tables().block(switch, block)
            );
        }
    }
}

/// One event in the life of a fabric. `lost` holds the cables that may return.
fn disturb(fabric: &mut Fabric, lost: &mut Vec<(PortId, PortId)>, dice: &mut Dice) {
    let before: Vec<_> = fabric.links().collect();
    match dice.roll(0..=9) {
        0..=2 => {
            let inner = |link: &&(PortId, PortId)| {
                [link.0, link.1]
                    .iter()
                    .all(|end| fabric.is_switch(end.node))
            };
            dice.pick(before.iter().filter(inner))
                .map(|link| fabric.unlink(link.0));
        }
        3 => fabric.isolate(dice.pick(fabric.switches()).unwrap().0),
        4 => {
            if let Some(port) = dice.pick(hosts(fabric)) {
                fabric.unlink(port);
                plug(fabric, port, dice);
            }
        }
        5 | 6 => {
            let node = [switch, host][dice.roll(0..=1)](fabric, 2);
            (1..=2).for_each(|number| {
                if fabric.peer(node.port(number)).is_none() {
                    plug(fabric, node.port(number), dice);
                }
            });
        }
        // A cable whose port has been taken meanwhile stays lost.
        _ => (lost.drain(..dice.roll(0..=lost.len()))).for_each(|(a, b)| _ = fabric.link(a, b)),
    }
    lost.extend(
        before
            .into_iter()
            .filter(|&(a, _)| fabric.peer(a).is_none()),
    );
    fabric.assign_lids(0).unwrap();
}

#[test]
fn any_sequence_of_changes_is_repaired_without_a_loop_on_the_way() {
    for_seeds(60, |dice| {
        let mut fabric = random(dice);
        let (mut routing, mut lost) = (route(&fabric), Vec::new());
        for _ in 0..8 {
            let old = fabric.try_clone().unwrap();
            (0..dice.roll(1..=2)).for_each(|_| disturb(&mut fabric, &mut lost, dice));
            let repair = match dice.roll(0..=7) {
                0 => routing.reroute(&fabric, &mut Unwatched),
                _ => routing.repair(&fabric, &mut Unwatched),
            };
            let repair = repair.unwrap();
            oracle::approve(&fabric, &repair.routing);
            replay((&old, &routing), &fabric, &repair, dice);
            routing = repair.routing;
        }
    });
}

/// The same fabric, as a sweep from elsewhere would find it.
fn rediscovered(fabric: &Fabric, dice: &mut Dice) -> Fabric {
    let mut nodes: Vec<_> = fabric.nodes().map(|node| (dice.seed(), node)).collect();
    nodes.sort_by_key(|node| node.0);
    let mut copy = Fabric::new();
    for (_, (_, node)) in nodes {
        copy.add_node(node.guid(), node.kind(), node.port_count())
            .unwrap();
    }
    let names: Vec<_> = fabric
        .nodes()
        .map(|(_, node)| copy.find_node(node.guid()).unwrap())
        .collect();
    let rename = |port: PortId| names[port.node.index()].port(port.number);
    for (a, b) in fabric.links() {
        copy.link(rename(a), rename(b)).unwrap();
    }
    for (id, port) in fabric.end_ports() {
        copy.set_lids(rename(id), port.lids.unwrap()).unwrap();
    }
    copy
}

#[test]
fn the_order_of_discovery_changes_nothing() {
    for_seeds(40, |dice| {
        let fabric = random(dice);
        let routing = route(&fabric);
        let mut same = rediscovered(&fabric, dice);
        let update = routing.repair(&same, &mut Unwatched).unwrap().update;
        assert_eq!(update.rounds().map(<[_]>::len), [0, 0]);

        disturb(&mut same, &mut Vec::new(), dice);
        let repair = routing.repair(&same, &mut Unwatched).unwrap();
        oracle::approve(&same, &repair.routing);
        replay((&fabric, &routing), &same, &repair, dice);
    });
}

#[test]
fn a_lost_link_of_a_tree_moves_only_the_routes_that_used_it() {
    let whole = addressed(tree(4, &[(4, 4, 1), (6, 4, 1)]), 0);
    let routing = route(&whole);
    let leaves: Vec<_> = hosts(&whole)
        .iter()
        .step_by(4)
        .map(|&h| whole.peer(h).unwrap().node)
        .collect();
    for (a, b) in whole
        .links()
        .filter(|link| whole.is_switch(link.1.node))
        .step_by(5)
    {
        let mut fabric = whole.try_clone().unwrap();
        fabric.unlink(a);
        let repaired = routing.repair(&fabric, &mut Unwatched).unwrap().routing;
        assert_eq!(
            repaired.report().path_lengths(),
            routing.report().path_lengths()
        );
        assert!(
            repaired.report().busiest() <= routing.report().busiest() * 3 / 2,
            "{a:?}"
        );
        for (lid, _) in oracle::lids(&whole).filter(|(_, owner)| owner.number != 0) {
            for &leaf in &leaves {
                let was = oracle::path(&whole, routing.tables(), leaf, lid).unwrap();
                if !was.contains(&a) && !was.contains(&b) {
                    assert_eq!(
                        oracle::path(&fabric, repaired.tables(), leaf, lid),
                        Some(was)
                    );
                }
            }
        }
        let restored = repaired.repair(&whole, &mut Unwatched).unwrap().routing;
        assert_eq!(restored.report().busiest(), routing.report().busiest());
    }
}

#[test]
fn links_that_return_are_used_again() {
    let mut damaged = tree(6, &[(6, 6, 1), (4, 6, 1)]).unwrap();
    generate::fail_links(&mut damaged, 4, 1).unwrap();
    for fabric in [
        Ok(damaged),
        generate::torus(&[6, 6], 3),
        generate::irregular(40, 160, 4, 1),
    ] {
        let whole = addressed(fabric, 0);
        let mut routing = route(&whole);
        let (first, entries) = (
            routing.report().busiest(),
            whole.switches().count() * whole.node_count(),
        );
        for seed in 0..10 {
            let mut fabric = whole.try_clone().unwrap();
            generate::fail_links(&mut fabric, 1, seed).unwrap();
            let (port, _) = whole
                .links()
                .find(|link| fabric.peer(link.0).is_none())
                .unwrap();
            for fabric in [&fabric, &whole] {
                let repair = routing.repair(fabric, &mut Unwatched).unwrap();
                assert!(repair.update.changed_entries() < entries / 5);
                routing = repair.routing;
            }
            assert!(routing.report().load(port) > 0);
        }
        assert!(routing.report().busiest() <= first * 5 / 4);
    }
}

#[test]
fn a_lost_link_of_a_grid_at_most_doubles_the_load() {
    for (fabric, is_mended) in [
        (generate::mesh(&[8, 8], 1), false),
        (generate::torus(&[2; 6], 1), true),
    ] {
        let whole = addressed(fabric, 0);
        let (routing, entries) = (route(&whole), 64 * 128);
        let first = routing.report().busiest();
        for (port, _) in whole
            .links()
            .filter(|link| whole.is_switch(link.1.node))
            .step_by(7)
        {
            let mut fabric = whole.try_clone().unwrap();
            fabric.unlink(port);
            let repair = routing.repair(&fabric, &mut Unwatched).unwrap();
            assert!(repair.routing.report().busiest() <= 2 * first);
            if is_mended {
                assert!(repair.update.changed_entries() < entries / 50);
                let restored = repair
                    .routing
                    .repair(&whole, &mut Unwatched)
                    .unwrap()
                    .routing;
                assert_eq!(restored.report().busiest(), first);
            }
        }
    }
}

#[test]
fn a_tree_whose_hosts_start_one_by_one_ends_well_balanced() {
    let whole = addressed(tree(4, &[(4, 4, 1), (6, 4, 1)]), 0);
    let mut fabric = whole.try_clone().unwrap();
    hosts(&whole)
        .into_iter()
        .for_each(|port| _ = fabric.unlink(port));
    let mut routing = route(&fabric);
    for port in hosts(&whole) {
        fabric.link(port, whole.peer(port).unwrap()).unwrap();
        routing = routing.repair(&fabric, &mut Unwatched).unwrap().routing;
    }
    oracle::approve(&fabric, &routing);
    let busiest = routing.report().busiest();
    assert!(
        busiest <= route(&whole).report().busiest() * 3 / 2,
        "{busiest}"
    );
}
