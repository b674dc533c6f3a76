// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `route` and `generate`.

use serde_json::json;

use crate::{ring, Desk, PLAIN};

#[test]
fn the_report_counts_routes_and_loads() {
    let desk = Desk::generated("tree --radix 4");
    let report = desk.json(0, "route fabric");
    assert_eq!(
        [&report["switches"], &report["hosts"], &report["links"]],
        [6, 8, 16]
    );
    assert_eq!(report["path_lengths"], json!({"2": 8, "4": 48}));
    assert_eq!(report["lower_bound"], 6);
    assert_eq!(report["busiest_link"], report["busiest_links"][0]["routes"]);
    let text = desk.text(0, "route fabric");
    assert!(
        text.contains("(lower bound 6)") && text.contains("Verdict: safe"),
        "{text}"
    );
}

#[test]
fn the_five_files_are_written_and_always_the_same() {
    let desk = Desk::generated("irregular --switches 12 --links 24");
    assert_eq!(
        desk.json(0, "route fabric --out a"),
        desk.json(0, "route fabric --out b/c")
    );
    assert_eq!(
        desk.list("a"),
        [
            "guid2lid",
            "opensm-lfts.dump",
            "opensm-subnet.lst",
            "opensm.fdbs",
            "opensm.mcfdbs"
        ]
    );
    for name in desk.list("a") {
        assert_eq!(
            desk.read(&format!("a/{name}")),
            desk.read(&format!("b/c/{name}"))
        );
    }
}

#[test]
fn lids_are_kept_unless_they_are_to_be_reassigned() {
    let desk = Desk::with(PLAIN);
    desk.text(0, "route fabric --out a");
    assert!(desk
        .read("a/guid2lid")
        .contains("0x0002c90300000201 0x000c 0x000d\n"));
    desk.refuses(
        "route fabric --lmc 2",
        "has LMC 1, not 2: add --reassign-lids",
    );
    desk.text(0, "route fabric --lmc 2 --reassign-lids --out b");
    assert!(desk
        .read("b/guid2lid")
        .contains("0x0002c90300000201 0x0004 0x0007\n"));
}

#[test]
fn guid2lid_supplies_lids() {
    let desk = Desk::with(&ring());
    desk.write(
        "lids",
        "0x0000000000100003 0x0123 0x0123\n\n0x00000000deadbeef 0x0001 0x0001\n\n",
    );
    assert_eq!(
        desk.json(0, "trace fabric h0 h1 --guid2lid lids")["lid"],
        0x123
    );
}

#[test]
fn a_split_fabric_is_routed_part_by_part() {
    let pair = "Hca 1 \"a\"\n[1] \"b\"[1]\n\nHca 1 \"b\"\n[1] \"a\"[1]\n\nHca 1 \"alone\"\n\n";
    let desk = Desk::with(
        &[
            &ring(),
            pair,
            &ring().replace("\"s", "\"t").replace("\"h", "\"i"),
        ]
        .concat(),
    );
    let report = desk.json(0, "route fabric --out a");
    assert_eq!(
        [&report["parts"], &report["routes"], &report["uncabled"]],
        [3, 12 + 12 + 2, 1]
    );
    assert_eq!(report["largest_parts"][2]["first"]["node"], "a");
    assert_eq!(desk.json(0, "check fabric a --guid2lid a/guid2lid"), report);
    assert!(desk.text(0, "route fabric").contains("Split: 3 parts"));
}

#[test]
fn bad_input_leaves_no_output() {
    for (text, cause) in [
        (
            &PLAIN[..PLAIN.find("caguid").unwrap()],
            "fabric: line 23: the file ends",
        ),
        (
            &PLAIN.replace("0020\"[8]", "0020\"[5]"),
            "fabric: line 12: ",
        ),
        (
            &PLAIN.replace("caguid=0x2c90300000200", "caguid=0x2c90300000100"),
            "line 34: duplicate GUID",
        ),
        ("Switch 8 \"s\"\n", "no link found"),
        ("", "no node found"),
    ] {
        Desk::with(text).refuses("route fabric --out tables", cause);
    }
    let desk = Desk::with(PLAIN);
    desk.refuses(
        "route fabric --table-size 13 --out tables",
        "switch 0x0008f10500200010 is too small",
    );
    desk.text(0, "route fabric --table-size 14");
    desk.refuses("route absent", "absent: No such file");
    Desk::generated("tree").refuses("route fabric --lmc 7", "more than 49151 LIDs");
}

#[test]
fn a_failed_write_keeps_the_old_files() {
    let desk = Desk::with(PLAIN);
    std::fs::create_dir_all(desk.0.path().join("a/guid2lid")).unwrap();
    desk.write("a/opensm-lfts.dump", "old");
    desk.refuses("route fabric --out a", "cannot write a/guid2lid");
    assert_eq!(desk.list("a"), ["guid2lid", "opensm-lfts.dump"]);
    assert_eq!(desk.read("a/opensm-lfts.dump"), "old");
}

#[test]
fn each_family_has_its_size() {
    for (recipe, size) in [
        ("tree", [54, 648, 1296]),
        ("tree --radix 8 --levels 1", [1, 8, 8]),
        ("tree --radix 4 --levels 3 --fail 1 --shuffle", [20, 16, 47]),
        ("tree --hosts 5 --level 3:2:2", [5, 15, 27]),
        ("torus 3x4 --hosts 1", [12, 12, 36]),
        ("mesh 3x4 --hosts 1", [12, 12, 29]),
        ("dragonfly --groups 4 --switches 3", [12, 48, 66]),
        ("irregular --switches 10 --links 15 --seed 9", [10, 40, 55]),
    ] {
        let report = Desk::generated(recipe).json(0, "route fabric");
        assert_eq!(
            [&report["switches"], &report["hosts"], &report["links"]],
            size,
            "{recipe}"
        );
    }
}

#[test]
fn impossible_shapes_are_refused() {
    let desk = Desk::with("");
    desk.refuses("generate tree --radix 7 --out new", "even radix");
    desk.refuses(
        "generate torus 9999x9999x9999 --out new",
        "more nodes than a subnet can address",
    );
    desk.refuses("generate tree --radix 4 --fail 9 --out new", "fewer links");
}
