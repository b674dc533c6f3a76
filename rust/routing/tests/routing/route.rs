// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the router promises.

use std::collections::BTreeSet;

use routing::{generate, load_bound, trace, HopCounts, Unwatched};

use crate::{fabrics::*, oracle};

fn assert_shortest(fabric: &Fabric, routing: &Routing) {
    let hops = HopCounts::new(fabric, &mut Unwatched).unwrap();
    for source in hosts(fabric) {
        for (lid, _) in oracle::lids(fabric).filter(|&(_, owner)| owner != source) {
            let path = trace(fabric, routing.tables(), source, lid).unwrap();
            assert_eq!(
                Some(path.exits().len() as u8),
                hops.by_port(source, lid),
                "{source:?} {lid}"
            );
        }
    }
}

#[test]
fn any_fabric_is_routed_safely_and_always_alike() {
    for_seeds(150, |dice| {
        let fabric = random(dice);
        let (routing, again) = (route(&fabric), route(&fabric));
        oracle::approve(&fabric, &routing);
        let bound = load_bound(&fabric, &mut Unwatched).unwrap();
        assert!(u64::from(routing.report().busiest()) >= bound);
        for (switch, _) in fabric.switches() {
            for block in 0..routing.tables().block_count() {
                assert_eq!(
                    routing.tables().block(switch, block),
                    again.tables().block(switch, block)
                );
            }
        }
    });
}

#[test]
fn whole_trees_are_exact_in_any_port_order() {
    for_seeds(30, |dice| {
        // Each switch has as many links up as down.
        let (mut levels, links) = (Vec::new(), dice.roll(1..=2));
        let hosts = links * dice.roll(1..=3);
        let mut below = hosts;
        for _ in 0..dice.roll(1..=3) {
            let children = dice.roll(2..=3);
            levels.push((children, below / links, links));
            below = children * links;
        }
        let fabric = generate::shuffle(&tree(hosts, &levels).unwrap(), dice.seed());
        let fabric = addressed(fabric, 0);
        let routing = route(&fabric);
        let others = crate::fabrics::hosts(&fabric).len() - hosts;
        assert_eq!(
            routing.report().busiest() as usize,
            others,
            "{hosts} {levels:?}"
        );
        assert_shortest(&fabric, &routing);
    });
}

#[test]
fn no_two_routes_of_a_shift_share_a_link_in_a_whole_tree() {
    let fabric = addressed(tree(4, &[(4, 4, 1), (8, 4, 1)]), 0);
    let (routing, hosts) = (route(&fabric), hosts(&fabric));
    for shift in 1..hosts.len() {
        let mut used = BTreeSet::new();
        for (&source, &target) in hosts.iter().zip(hosts.iter().cycle().skip(shift)) {
            let lid = fabric.lids(target).unwrap().base();
            let path = trace(&fabric, routing.tables(), source, lid).unwrap();
            assert!(
                path.exits().iter().all(|&exit| used.insert(exit)),
                "{shift}"
            );
        }
    }
}

#[test]
fn grids_get_shortest_paths_and_the_load_of_their_narrowest_cut() {
    for (fabric, busiest) in [
        (generate::mesh(&[6, 4], 2), 24 * 24 / 4),
        (generate::torus(&[2; 5], 1), 16),
        (generate::torus(&[4, 4, 4], 1), 32),
        (generate::torus(&[3, 3, 3], 1), 9),
    ] {
        let fabric = addressed(generate::shuffle(&fabric.unwrap(), 1), 0);
        let routing = route(&fabric);
        assert_eq!(routing.report().busiest(), busiest);
        assert_shortest(&fabric, &routing);
    }
}

#[test]
fn parallel_links_share_the_load() {
    let fabric = addressed(generate::irregular(2, 4, 8, 0), 0);
    assert_eq!(route(&fabric).report().busiest(), 8 * 8 / 4);
}

#[test]
fn a_leaf_without_hosts_or_a_host_on_a_spine_costs_little() {
    let mut fabric = tree(6, &[(4, 6, 1), (6, 4, 1)]).unwrap();
    for port in &hosts(&fabric)[..6] {
        fabric.unlink(*port);
    }
    let spare = free_ports(&fabric).pop().unwrap();
    let extra = host(&mut fabric, 1);
    fabric.link(extra.port(1), spare).unwrap();
    let fabric = addressed(Ok(fabric), 0);
    let (routing, bound) = (route(&fabric), load_bound(&fabric, &mut Unwatched).unwrap());
    oracle::approve(&fabric, &routing);
    assert!(u64::from(routing.report().busiest()) <= bound * 11 / 10);
}

/// The share, in percent, of pairs of a switch and a host for which two LIDs take different paths.
fn diversity(fabric: &Fabric) -> usize {
    let (routing, mut pairs, mut different) = (route(fabric), 0, 0);
    let hops = HopCounts::new(fabric, &mut Unwatched).unwrap();
    for source in hosts(fabric) {
        for target in hosts(fabric) {
            let lids = fabric.lids(target).unwrap();
            let first = fabric.peer(source).unwrap().node;
            let least = hops.least(first, lids.base());
            let ports = fabric.ports(first);
            if ports
                .filter(|(id, _)| hops.by_port(*id, lids.base()) == least)
                .count()
                > 1
            {
                let path = |lid| oracle::path(fabric, routing.tables(), first, lid);
                different += usize::from(lids.iter().map(path).collect::<BTreeSet<_>>().len() > 1);
                pairs += 1;
            }
        }
    }
    100 * different / pairs
}

#[test]
fn the_lids_of_a_port_take_different_paths_where_there_is_a_choice() {
    let mut damaged = tree(4, &[(4, 4, 1), (4, 4, 1)]).unwrap();
    generate::fail_links(&mut damaged, 5, 1).unwrap();
    let shares = [
        tree(4, &[(4, 4, 1), (4, 4, 1)]),
        Ok(damaged),
        generate::irregular(2, 2, 4, 0),
        generate::torus(&[5, 5], 2),
        generate::irregular(24, 72, 2, 3),
        generate::mesh(&[4, 4], 2),
    ]
    .map(|fabric| diversity(&addressed(fabric, 1)));
    assert!(
        shares
            .iter()
            .zip([100, 100, 100, 60, 60, 60])
            .all(|(&share, least)| share >= least),
        "{shares:?}"
    );
}

#[test]
fn two_hosts_back_to_back_need_no_tables() {
    let mut fabric = Fabric::new();
    assert_eq!(route(&fabric).report().part_count(), 0);
    let [a, b] = [(); 2].map(|()| host(&mut fabric, 1).port(1));
    fabric.link(a, b).unwrap();
    let routing = route(&addressed(Ok(fabric), 0));
    assert_eq!(routing.report().path_lengths(), [0, 2]);
    assert_eq!(routing.report().part_count(), 1);
}

#[test]
fn a_split_fabric_is_routed_part_by_part() {
    let mut fabric = addressed(generate::mesh(&[5], 1), 0);
    let middle = fabric.switches().nth(2).unwrap().0;
    fabric.isolate(middle);
    let routing = route(&fabric);
    oracle::approve(&fabric, &routing);
    assert_eq!(routing.report().part_count(), 3);
    assert_eq!(routing.report().path_lengths(), [0, 0, 0, 4]);
}
