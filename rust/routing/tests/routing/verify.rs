// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verifier, on tables that have been spoiled.

use routing::{audit, generate, trace, Cause, Error, PortId, Scope, Unwatched, Verified, NO_PORT};

use crate::{fabrics::*, oracle};

#[test]
fn the_verifier_agrees_with_the_oracle_on_spoiled_tables() {
    let verdicts = std::cell::Cell::new([0; 2]);
    for_seeds(200, |dice| {
        let fabric = random(dice);
        let mut tables = route(&fabric).tables().try_clone().unwrap();
        let parts = oracle::parts(&fabric);
        // No route leads to a switch that is alone.
        let joined = |node| parts.values().filter(|&part| *part == parts[&node]).count() > 1;
        let reached = |&(_, owner): &(_, PortId)| owner.number != 0 || joined(owner.node);
        for _ in 0..dice.roll(1..=2) {
            let Some((lid, owner)) = dice.pick(oracle::lids(&fabric).filter(reached)) else {
                return;
            };
            let home = fabric.attachment(owner).unwrap().node;
            let (switch, node) = dice
                .pick(fabric.switches().filter(|s| parts[&s.0] == parts[&home]))
                .unwrap();
            tables
                .set(
                    switch,
                    lid,
                    dice.roll(0..=usize::from(node.port_count()) + 1) as u8,
                )
                .unwrap();
        }
        let loads = oracle::loads(&fabric, &tables);
        let looped = oracle::has_loop(oracle::turns(&fabric, &tables));
        let report = audit(&fabric, &tables, Scope::Everything, &mut Unwatched).unwrap();
        assert_eq!(report.unreachable() == 0, loads.is_some());
        assert_eq!(!report.credit_loop().is_empty(), looped);
        match Verified::new(&fabric, tables, &mut Unwatched) {
            Ok(verified) => {
                assert!(report.is_safe());
                assert!(verified.report().loads().eq(report.loads()));
                assert_eq!(verified.report().path_lengths(), report.path_lengths());
            }
            Err(error) => assert_eq!((error, report.is_safe()), (Error::Unsafe, false)),
        }
        let mut counts = verdicts.get();
        counts[usize::from(report.is_safe())] += 1;
        verdicts.set(counts);
    });
    assert!(verdicts.get().iter().all(|&count| count > 0));
}

#[test]
fn each_kind_of_fault_is_named() {
    let fabric = addressed(generate::mesh(&[3], 1), 0);
    let (routing, hosts) = (route(&fabric), hosts(&fabric));
    let (lid, middle) = (
        fabric.lids(hosts[2]).unwrap().base(),
        fabric.peer(hosts[1]).unwrap().node,
    );
    for (port, cause) in [
        (NO_PORT, Cause::NoEntry),
        (9, Cause::DeadPort(9)),
        (1, Cause::Misdelivered(hosts[1])),
        (2, Cause::ForwardingLoop),
    ] {
        let mut tables = routing.tables().try_clone().unwrap();
        tables.set(middle, lid, port).unwrap();
        let fault = trace(&fabric, &tables, hosts[0], lid)
            .unwrap()
            .fault()
            .unwrap();
        let report = audit(&fabric, &tables, Scope::HostToHost, &mut Unwatched).unwrap();
        assert_eq!(
            (fault.cause, report.unreachable(), report.faults()[0]),
            (cause, 2, fault)
        );
    }
}
