// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `trace` and `what-if`, and the names that they take.

use crate::{ring, Desk, PLAIN};

#[test]
fn a_trace_gives_each_link_and_its_hop_count() {
    let path = Desk::with(PLAIN).json(0, "trace fabric alpha beta");
    let hops = path["hops"].as_array().unwrap().iter();
    let hops: Vec<_> = hops
        .map(|hop| [&hop["from"]["port"], &hop["to"]["port"], &hop["least_hops"]])
        .collect();
    assert_eq!(hops, [[1, 1, 3], [7, 8, 2], [2, 1, 1]]);
}

#[test]
fn a_trace_through_other_tables_shows_a_detour_or_a_loss() {
    let desk = Desk::with(&ring());
    desk.text(0, "route fabric --out ours");
    let dump = desk.read("ours/opensm-lfts.dump");
    desk.write("clockwise", &dump.replace(" 003 ", " 002 "));
    assert!(desk
        .text(0, "trace fabric h1 h0 --tables clockwise")
        .ends_with("after 5 hops; the shortest path has 3\n"));
    desk.write("dropped", &dump.replace(" 001 ", " 255 "));
    assert_eq!(
        desk.json(1, "trace fabric h1 h0 --tables dropped")["lost"]["at"]["node"],
        "s0"
    );
}

#[test]
fn ports_have_many_names() {
    let desk = Desk::with(PLAIN);
    for (name, lid) in [
        ("alpha", 4),
        ("alpha:2", 6),
        ("H-0002c90300000100:2", 6),
        ("0x2c90300000100", 4),
        ("0x0002c90300000102", 6),
        ("7", 7),
        ("right", 2),
        ("0x8f10500200010", 1),
    ] {
        assert_eq!(
            desk.json(0, &format!("trace fabric beta {name}"))["lid"],
            lid,
            "{name}"
        );
    }
    desk.refuses("trace fabric beta gamma", "no node is called \"gamma\"");
    desk.refuses("trace fabric beta alpha:3", "has no port 3");
    Desk::with(&PLAIN.replace("beta", "alpha")).refuses("trace fabric right alpha", "could be");
}

#[test]
fn losing_a_link_of_a_ring_makes_a_line() {
    let desk = Desk::with(&ring());
    let effect = desk.json(0, "what-if fabric --link s0:2 --link s1:3 --out after");
    assert_eq!(
        [
            &effect["lost_links"],
            &effect["lost_routes"],
            &effect["after"]["busiest_link"]
        ],
        [1, 0, 4]
    );

    desk.text(0, "route fabric --out before");
    let [before, after] =
        ["before", "after"].map(|name| desk.read(&format!("{name}/opensm-lfts.dump")));
    assert_eq!(
        effect["changed_entries"],
        before
            .lines()
            .zip(after.lines())
            .filter(|(old, new)| old != new)
            .count()
    );
    desk.text(0, "check after/opensm-subnet.lst after");
}

#[test]
fn losing_switches_cuts_off_hosts() {
    let desk = Desk::with(&ring());
    let effect = desk.json(0, "what-if fabric --switch s0");
    assert_eq!(
        [
            &effect["lost_routes"],
            &effect["after"]["hosts"],
            &effect["after"]["parts"]
        ],
        [6, 3, 1]
    );
    assert_eq!(desk.json(0, "what-if fabric --link h0")["lost_routes"], 6);
    assert!(desk
        .text(0, "what-if fabric --link s0:2 --link s2:2")
        .contains("Split: 2 parts"));
}

#[test]
fn only_what_exists_can_be_lost() {
    let desk = Desk::with(PLAIN);
    desk.refuses("what-if fabric", "required");
    desk.refuses("what-if fabric --link right:5", "port 5 has no cable");
    desk.refuses("what-if fabric --link right", "add the port");
    desk.refuses("what-if fabric --switch beta", "is not a switch");
}
