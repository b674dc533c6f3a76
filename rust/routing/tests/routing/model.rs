// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Nodes, links, LIDs, hop counts and the tables of one switch.

use routing::{
    generate, Error, ForwardingTable, Guid, Heap, HopCounts, Lid, LidRange, NodeKind, RandomTable,
    SwitchInfo, TableKind, Unwatched,
};

use crate::{fabrics::*, oracle};

fn lid(raw: u16) -> Lid {
    Lid::new(raw).unwrap()
}

#[test]
fn a_node_knows_its_ports_peers_and_lids() {
    let mut fabric = Fabric::new();
    let (switch, host) = (switch(&mut fabric, 8), host(&mut fabric, 2));
    fabric.link(host.port(2), switch.port(5)).unwrap();
    fabric
        .set_lids(host.port(2), LidRange::new(lid(8), 2).unwrap())
        .unwrap();
    fabric.set_port_guid(host.port(2), Guid(7)).unwrap();
    fabric.assign_lids(0).unwrap();

    let remote = fabric.peer(switch.port(5)).unwrap();
    let node = fabric.node(remote.node).unwrap();
    assert_eq!((node.kind(), node.port_count()), (NodeKind::Adapter, 2));
    assert_eq!(fabric.find_node(node.guid()), Some(host));
    assert_eq!(fabric.find_port(Guid(7)), Some(remote));
    assert_eq!(
        fabric.lids(remote).map(|lids| (lids.base(), lids.lmc())),
        Some((lid(8), 2))
    );
    assert_eq!(
        [11, 12].map(|raw| fabric.owner(lid(raw))),
        [Some(remote), None]
    );
    assert_eq!(fabric.lids(switch.port(5)), Some(lid(1).into()));
    assert_eq!(fabric.attachment(remote), Some(switch.port(5)));
    assert!(fabric.port(host.port(0)).is_none() && fabric.peer(host.port(1)).is_none());

    assert_eq!(
        [(); 2].map(|()| fabric.count_discovery(host)),
        [Ok(1), Ok(2)]
    );
    fabric.reset_discoveries();
    assert_eq!(fabric.node(host).unwrap().discoveries(), 0);
    assert_eq!(fabric.unlink(remote), Some(switch.port(5)));
    assert_eq!(fabric.links().count(), 0);
}

#[test]
fn contradictions_are_refused() {
    let mut fabric = Fabric::new();
    let (switch, host) = (switch(&mut fabric, 2), host(&mut fabric, 2));
    let guid = fabric.node(switch).unwrap().guid();
    fabric.link(host.port(1), switch.port(1)).unwrap();
    assert_eq!(
        fabric.link(host.port(2), switch.port(1)),
        Err(Error::PortInUse(guid, 1))
    );
    assert_eq!(
        fabric.link(host.port(2), switch.port(3)),
        Err(Error::NoSuchPort(guid, 3))
    );
    assert_eq!(
        fabric.add_node(guid, NodeKind::Router, 1),
        Err(Error::DuplicateGuid(guid))
    );
    assert_eq!(
        routing::route(&fabric, &mut Unwatched).err(),
        Some(Error::MissingLid(guid, 0))
    );
    fabric.set_lids(switch.port(0), lid(5).into()).unwrap();
    let wide = LidRange::new(lid(4), 1).unwrap();
    assert_eq!(
        fabric.set_lids(host.port(1), wide),
        Err(Error::DuplicateLid(lid(5)))
    );
    assert_eq!(LidRange::new(lid(6), 2), Err(Error::BadLmc(2)));
    assert_eq!(
        (fabric.node_count(), Lid::new(0), Lid::new(0xc000)),
        (2, None, None)
    );
}

#[test]
fn hop_counts_are_given_by_lid_and_port() {
    let fabric = addressed(generate::torus(&[5], 1), 0);
    let (hops, hosts) = (
        HopCounts::new(&fabric, &mut Unwatched).unwrap(),
        hosts(&fabric),
    );
    let first = fabric.peer(hosts[0]).unwrap().node;
    let least = hosts
        .iter()
        .map(|&host| hops.least(first, fabric.lids(host).unwrap().base()));
    assert_eq!(least.flatten().collect::<Vec<_>>(), [1, 2, 3, 3, 2]);
    let third = fabric.lids(hosts[2]).unwrap().base();
    let by_port = [0, 1, 2, 3].map(|port| hops.by_port(first.port(port), third));
    assert_eq!(by_port, [None, None, Some(3), Some(4)]);
    let route = hops
        .directed_route(hosts[0].node, third)
        .map(|port| port.number);
    assert_eq!(route.collect::<Vec<_>>(), [1, 2, 3, 1]);
}

#[test]
fn both_kinds_of_table_hold_the_routes_or_say_that_they_cannot() {
    let mut fabric = addressed(tree(4, &[(8, 1, 1)]), 2);
    let leaf = fabric.switches().next().unwrap().0;
    for (table, capacity, per_block) in [(TableKind::Linear, 192, 64), (TableKind::Random, 5, 16)] {
        let info = SwitchInfo {
            table,
            capacity,
            ..Default::default()
        };
        fabric.set_switch_info(leaf, info).unwrap();
        let routing = route(&fabric);
        let own = routing.tables().table(&fabric, leaf).unwrap();
        assert_eq!(
            (own.capacity(), own.entries_per_block()),
            (capacity, per_block)
        );
        assert!(
            oracle::lids(&fabric).all(|(lid, _)| own.get(lid) == routing.tables().get(leaf, lid))
        );

        fabric
            .set_switch_info(
                leaf,
                SwitchInfo {
                    capacity: 4,
                    ..info
                },
            )
            .unwrap();
        let refusal = routing::route(&fabric, &mut Unwatched).err();
        assert!(matches!(
            refusal,
            Some(Error::TableTooSmall { capacity: 4, .. })
        ));
        let mut empty = ForwardingTable::<Heap>::new(info);
        assert_eq!(
            (1..=200).try_for_each(|raw| empty.set(lid(raw), 3)),
            Err(Error::TableFull)
        );
    }
}

#[test]
fn a_random_table_behaves_like_an_array_with_a_default() {
    for_seeds(50, |dice| {
        let (mut table, mut array) = (RandomTable::<Heap>::new(64), [200; 64]);
        table.set_default_port(Some(200));
        for port in 0..30 {
            let lmc = dice.roll(0..=4);
            let base = dice.roll(1..=63 >> lmc) << lmc;
            table
                .set(LidRange::new(lid(base as u16), lmc as u8).unwrap(), port)
                .unwrap();
            array[base..][..1 << lmc].fill(port);
            assert!((1..64).all(|raw| table.get(lid(raw)) == Some(array[usize::from(raw)])));
        }
    });
}
