// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Multicast trees and tables.

use routing::{
    generate, Error, Heap, Mlid, MulticastTables, MulticastTree, PortId, SwitchInfo, Unwatched,
};

use crate::{fabrics::*, oracle};

/// Floods a packet from `sender`. Returns the ports that receive it, and adds its turns.
fn flood(
    fabric: &Fabric,
    tree: &MulticastTree<Heap>,
    sender: PortId,
    turns: &mut oracle::Turns,
) -> Vec<PortId> {
    let (mut pending, mut receivers, mut sent) = (vec![sender], Vec::new(), 0);
    while let Some(exit) = pending.pop() {
        sent += 1;
        assert!(sent <= 2 * fabric.node_count(), "the packet circles");
        let entry = fabric.peer(exit).unwrap();
        if !fabric.is_switch(entry.node) {
            receivers.push(entry);
        }
        for number in tree.ports(entry.node).iter().filter(|&n| n != entry.number) {
            turns.insert((exit, entry.node.port(number)));
            pending.push(entry.node.port(number));
        }
    }
    receivers.sort();
    receivers
}

#[test]
fn each_member_gets_one_copy_and_no_credit_loop_forms_with_unicast() {
    for_seeds(100, |dice| {
        let mut fabric = random(dice);
        let mut routing = route(&fabric);
        if generate::fail_links(&mut fabric, dice.roll(0..=1), dice.seed()).is_ok() {
            routing = routing.repair(&fabric, &mut Unwatched).unwrap().routing;
        }
        let (parts, mut turns) = (
            oracle::parts(&fabric),
            oracle::turns(&fabric, routing.tables()),
        );
        let part = |port| parts[&fabric.peer(port).unwrap().node];
        for odds in [0, 2, 9] {
            let some = |dice: &mut Dice| -> Vec<_> {
                hosts(&fabric)
                    .into_iter()
                    .filter(|_| dice.roll(0..=odds) == 0)
                    .collect()
            };
            let (members, senders) = (some(dice), some(dice));
            let tree = routing
                .multicast_tree(&fabric, members.clone(), senders.clone())
                .unwrap();
            for &sender in senders.iter().chain(&members).step_by(3) {
                let others = members
                    .iter()
                    .copied()
                    .filter(|&m| m != sender && part(m) == part(sender));
                assert_eq!(
                    flood(&fabric, &tree, sender, &mut turns),
                    others.collect::<Vec<_>>()
                );
            }
        }
        assert!(!oracle::has_loop(turns));
    });
}

#[test]
fn tables_give_blocks_and_refuse_a_group_that_does_not_fit() {
    let mut fabric = addressed(generate::mesh(&[1], 20), 0);
    let (routing, hosts) = (route(&fabric), hosts(&fabric));
    let switch = fabric.switches().next().unwrap().0;
    let info = SwitchInfo {
        multicast_capacity: 34,
        ..Default::default()
    };
    fabric.set_switch_info(switch, info).unwrap();
    let tree = |a: usize, b: usize| {
        routing
            .multicast_tree(&fabric, [hosts[a], hosts[b]], [])
            .unwrap()
    };
    let [last, beyond] = [0xc021, 0xc022].map(|raw| Mlid::new(raw).unwrap());

    let mut tables = MulticastTables::default();
    tables.insert(&fabric, last, tree(0, 17)).unwrap();
    assert_eq!(
        [0, 1].map(|position| tables.block(switch, 1, position)[1]),
        [1 << 1, 1 << 2]
    );
    let refusal = tables.insert(&fabric, beyond, tree(0, 1)).err();
    assert!(matches!(
        refusal,
        Some(Error::TableTooSmall { needed: 35, .. })
    ));
    let common = tables
        .remove(last)
        .unwrap()
        .intersection(&tree(0, 5))
        .unwrap();
    assert_eq!(common.ports(switch).iter().collect::<Vec<_>>(), [1]);
    assert_eq!(tables.iter().count(), 0);
}
