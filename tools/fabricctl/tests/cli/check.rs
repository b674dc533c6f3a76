// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `check`, on good, faulty and unreadable tables.

use crate::{ring, Desk, PLAIN};

const DUMP: &str = include_str!("../../../fabric-files/tests/samples/dump_fts.txt");

fn desk(tables: &str) -> Desk {
    let desk = Desk::with(PLAIN);
    desk.write("tables", tables);
    desk
}

#[test]
fn every_form_of_topology_and_tables_gives_the_same_figures() {
    let desk = desk(DUMP);
    let report = desk.json(0, "check fabric tables --top 0");
    assert_eq!([&report["routes"], &report["busiest_link"]], [12, 4]);

    let (left, right) = DUMP.split_at(DUMP.rfind("Unicast").unwrap());
    std::fs::create_dir(desk.0.path().join("each")).unwrap();
    desk.write("each/left", left);
    desk.write("each/right", right);
    desk.write(
        "ports",
        include_str!("../../../fabric-files/tests/samples/ports.topo"),
    );
    desk.text(0, "route fabric --out ours");
    for files in [
        "ports each",
        "fabric each/right each/left",
        "ours/opensm-subnet.lst ours",
    ] {
        assert_eq!(
            desk.json(0, &format!("check {files} --top 0")),
            report,
            "{files}"
        );
    }
}

#[test]
fn lost_routes_are_listed_with_their_cause() {
    for (entry, at, cause) in [
        ("0x000c 255", "left # lid 9", "no entry"),
        ("0x000c 005", "left # lid 9", "port 5 has no link"),
        (
            "0x000c 001",
            "left # lid 9",
            "delivered to H-0002c90300000100:1 \"alpha mlx4_0\"",
        ),
    ] {
        let report = desk(&DUMP.replace("0x000c 007", entry)).json(1, "check fabric tables");
        let first = &report["first_unreachable"][0];
        assert_eq!(
            [&report["unreachable"], &first["from"]["lid"], &first["lid"]],
            [1, 4, 12]
        );
        assert_eq!([&first["at"]["description"], &first["cause"]], [at, cause]);
    }
    let text = desk(&DUMP.replace("0x000c 002", "0x000c 008")).text(1, "check fabric tables");
    assert!(
        text.contains("Unreachable: 2 routes") && text.contains("forwarding loop"),
        "{text}"
    );
}

#[test]
fn the_scope_decides_whether_switches_count() {
    let desk = desk(&DUMP.replace("0x0002 007", "0x0002 255"));
    desk.text(0, "check fabric tables --scope hosts");
    assert_eq!(desk.json(1, "check fabric tables")["unreachable"], 1);
    assert_eq!(
        desk.json(1, "check fabric tables --scope all")["unreachable"],
        2
    );
}

#[test]
fn a_credit_loop_is_listed_link_by_link() {
    let desk = Desk::with(&ring());
    desk.text(0, "route fabric --out ours");
    desk.write(
        "clockwise",
        &desk.read("ours/opensm-lfts.dump").replace(" 003 ", " 002 "),
    );
    let report = desk.json(1, "check fabric clockwise");
    let links = report["credit_loop"].as_array().unwrap();
    assert_eq!((links.len(), &report["unreachable"]), (4, &0.into()));
    for (link, next) in links.iter().zip(links.iter().cycle().skip(1)) {
        assert_eq!(
            (&link["from"]["port"], &link["to"]["node"]),
            (&2.into(), &next["from"]["node"])
        );
    }
    assert!(desk
        .text(1, "check fabric clockwise")
        .contains("\n  s3:2 -> s0:3\n"));
}

#[test]
fn a_port_without_a_lid_is_not_safe() {
    let desk = Desk::with(&ring());
    desk.text(0, "route fabric --out ours");
    let dump = desk.read("ours/opensm-lfts.dump");
    desk.write(
        "tables",
        &dump
            .split_inclusive('\n')
            .filter(|line| !line.contains("'h2'"))
            .collect::<String>(),
    );
    assert_eq!(
        desk.json(1, "check fabric tables")["first_without_lid"][0]["node"],
        "h2"
    );

    desk.write("bare", &dump.replace("portguid", ""));
    desk.refuses("check fabric bare", "use --guid2lid");
    desk.text(0, "check fabric bare --guid2lid ours/guid2lid");
}

#[test]
fn tables_that_do_not_fit_the_fabric_are_refused() {
    let second = DUMP.rfind("Unicast").unwrap();
    let short: String = DUMP
        .split_inclusive('\n')
        .filter(|line| !line.starts_with("0x000d"))
        .collect();
    for (tables, cause) in [
        (&DUMP[..DUMP.len() - 30], "tables: line 23: "),
        (
            &DUMP[..second],
            "no table for switch \"S-0008f10500200020\"",
        ),
        (&DUMP.repeat(2), "line 25: a second table"),
        (
            &DUMP.replace("guid 0x0008f10500200020 (", "guid 0x77 ("),
            "line 13: the topology has no switch",
        ),
        (
            &short.replace("0x0-0xd", "0x0-0xc"),
            "line 1: the table of \"S-0008f10500200010\" (\"left # lid 9\") is too small",
        ),
        (PLAIN, "no table found"),
    ] {
        desk(tables).refuses("check fabric tables", cause);
    }
}
