// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The witnesses on which the tests of subnet managers rely must notice faults.

use super::{End, Fabric, NodeId};
use crate::agent::{port_info, PortState};
use crate::bench::Bench;
use crate::bits::Field;
use crate::mad::attribute;
use crate::world::World;
use fabric_files::Topology;

const SWITCHES: [NodeId; 3] = [NodeId(0), NodeId(2), NodeId(4)];

/// Three active switches, with port 1 to a host, port 2 clockwise and port 3 the other way. The
/// hosts have LIDs 1 to 3.
fn ring() -> Bench {
    let record = |n| {
        let (next, previous) = ((n + 1) % 3, (n + 2) % 3);
        format!(
            "Switch 3 \"s{n}\"\n[1] \"h{n}\"[1]\n[2] \"s{next}\"[3]\n[3] \"s{previous}\"[2]\n\n\
             Hca 1 \"h{n}\"\n[1] \"s{n}\"[1]\n\n"
        )
    };
    let topology = Topology::parse(&(0..3).map(record).collect::<String>()).unwrap();
    let fabric = Fabric::from_topology(&topology, &[]).unwrap();
    let ends: Vec<_> = fabric.cabled_ends().collect();
    let mut bench = Bench::with_world(World::new(Vec::new(), fabric, None));
    for End { node, port } in ends {
        for state in [PortState::Armed, PortState::Active] {
            bench.manage(node, attribute::PORT_INFO, port.into(), |info| {
                port_info::LID.set(info, node.0 as u16 / 2 + 1);
                port_info::STATE.set(info, state as u8);
            });
        }
    }
    bench
}

fn route_clockwise(bench: &mut Bench) {
    for (index, switch) in SWITCHES.into_iter().enumerate() {
        bench.manage(switch, attribute::SWITCH_INFO, 0, |info| {
            Field::bytes(6, 2).set(info, 3u8)
        });
        bench.manage(switch, attribute::LINEAR_TABLE, 0, |table| {
            table.fill(2);
            table[index + 1] = 1;
        });
    }
}

fn lost_routes(bench: &mut Bench) -> (u64, u64) {
    let (routes, lost, _) = bench.world.fabric.reach();
    (lost, routes)
}

#[test]
fn counts_lost_routes() {
    let mut bench = ring();
    assert_eq!(lost_routes(&mut bench), (6, 6));
    route_clockwise(&mut bench);
    assert_eq!(lost_routes(&mut bench), (0, 6));
    let cable = End {
        node: SWITCHES[0],
        port: 2,
    };
    bench.world.fabric.cut(cable).unwrap();
    assert_eq!(lost_routes(&mut bench), (3, 6));
}

#[test]
fn notices_the_write_that_closes_a_multicast_loop() {
    let mut bench = ring();
    for (switch, loops) in SWITCHES.into_iter().zip([0, 0, 1]) {
        bench.manage(switch, attribute::MULTICAST_TABLE, 1, |masks| {
            masks[7] = 0b1110
        });
        assert_eq!(bench.world.fabric.census.period.multicast_loops, loops);
    }
}

#[test]
fn counts_a_lid_that_moves_but_not_a_first_one() {
    let mut bench = ring();
    assert_eq!(bench.world.fabric.census.period.lid_changes, 0);
    bench.manage(NodeId(1), attribute::PORT_INFO, 1, |info| {
        port_info::LID.set(info, 9u8)
    });
    assert_eq!(bench.world.fabric.census.period.lid_changes, 1);
}

#[test]
fn a_restarted_switch_forgets_its_table_and_trains_again() {
    let mut bench = ring();
    route_clockwise(&mut bench);
    let fabric = &mut bench.world.fabric;
    fabric.power_cycle(SWITCHES[1]).unwrap();
    let in_init = |&end: &End| fabric.port(end).state() == PortState::Init;
    assert_eq!(fabric.cabled_ends().filter(in_init).count(), 6);
    let switch = fabric.agent_mut(SWITCHES[1]).switch.as_mut().unwrap();
    assert_eq!(switch.route(crate::packet::Lid(2)), 0xff);
}
