// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Each topology format, and the faults that must be refused.

use fabric_files::{write, End, Lids, NodeKind, Rate, Speed, Topology};

const PLAIN: &str = include_str!("samples/plain.topo");
const PORTS: &str = include_str!("samples/ports.topo");
const IBSIM: &str = include_str!("samples/ibsim.net");

fn parse(text: &str) -> Topology {
    Topology::parse(text).unwrap()
}

/// Each cable as the port GUID, port number and LID of its ends.
fn cabling(topology: &Topology) -> Vec<[(u64, u8, Option<u16>); 2]> {
    let side = |end: End| {
        let port = topology.port(topology.addressed(end));
        (port.guid, end.port, port.lids.map(Lids::base))
    };
    let mut links: Vec<_> = topology
        .links()
        .map(|(a, b)| [side(a).min(side(b)), side(a).max(side(b))])
        .collect();
    links.sort();
    links
}

#[test]
fn ibnetdiscover() {
    let topology = parse(PLAIN);
    let [left, _, beta, alpha] = &topology.nodes[..] else {
        panic!("{topology:?}")
    };
    assert_eq!(
        (left.kind, left.guid, left.port_count()),
        (NodeKind::Switch, 0x8f10500200010, 8)
    );
    assert_eq!(
        (left.system_guid, left.vendor_id, left.device_id),
        (0x8f10500200013, 0x2c9, 0xc738)
    );
    assert_eq!(left.description, "left # lid 9");
    assert_eq!(left.ports[0].lids, Lids::new(1, 0).ok());
    assert_eq!(left.ports[7].peer, Some(End { node: 1, port: 8 }));
    assert_eq!(
        left.ports[7].rate,
        Some(Rate {
            lanes: 4,
            speed: Speed::Fdr10
        })
    );
    assert_eq!(beta.description, "beta \"b\" HCA-1");
    assert_eq!(
        (alpha.ports[2].guid, alpha.ports[2].lids),
        (0x2c90300000102, Lids::new(6, 1).ok())
    );
    assert_eq!(topology.links().count(), 4);
}

#[test]
fn grouping_by_chassis_changes_nothing() {
    let grouped = PLAIN
        .replacen(
            "\nvendid",
            "\nChassis 1 (guid 0x8f10500200013)\nHostname: rack\n\n# Spine Nodes\nvendid",
            1,
        )
        .replace("=0x8f10500200013", "=0x8f10500200013\t\t# Chassis 1")
        .replace(
            "(8f10500200010)",
            "(8f10500200010)\t# ISR2004 Spine 1 Chip 1",
        )
        .replace("[7]", "[7][ext 13]")
        .replacen(
            "\nvendid=0x2c9\ndevid=0x1003",
            "\nNon-Chassis Nodes\n\nvendid=0x2c9\ndevid=0x1003",
            1,
        );
    assert_eq!(parse(&grouped), parse(PLAIN));
}

#[test]
fn the_port_list_gives_the_same_cabling() {
    let topology = parse(PORTS);
    assert_eq!(cabling(&topology), cabling(&parse(PLAIN)));
    assert_eq!(
        (
            topology.nodes[2].description.as_str(),
            topology.nodes[2].port_count()
        ),
        ("left", 8)
    );
}

#[test]
fn ibsim_nodes_get_the_guids_that_ibsim_gives_them() {
    let topology = parse(IBSIM);
    let guids: Vec<_> = topology.nodes.iter().map(|node| node.guid).collect();
    assert_eq!(guids, [0x200000, 0x200001, 0x100000, 0x100003]);
    assert_eq!(topology.nodes[2].ports[2].guid, 0x100002);
    assert_eq!(topology.nodes[1].description, "upper shelf");
    assert_eq!(topology.nodes[1].ports[0].lids, Lids::new(20, 0).ok());
    assert_eq!(
        topology.nodes[1].ports[2].peer,
        Some(End { node: 3, port: 1 })
    );
}

#[test]
fn copying_and_pasting_changes_nothing() {
    for text in [PLAIN, PORTS, IBSIM] {
        for variant in [
            text.replace('\n', "\r\n"),
            text.replace('\t', "    "),
            text.replace('\n', " \n\n  "),
            text.trim_end().to_owned(),
            format!("\u{feff}{text}"),
            format!("admin@login:~$ sudo ibnetdiscover\n{text}ibwarn: [71] mad_rpc: _do_madrpc failed\n"),
        ] {
            assert_eq!(parse(&variant), parse(text), "{variant}");
        }
    }
}

#[test]
fn what_is_written_reads_back() {
    for topology in [PLAIN, PORTS, IBSIM].map(parse) {
        for writer in [write::topology, write::subnet] {
            let mut bytes = Vec::new();
            writer(&mut bytes, &topology).unwrap();
            assert_eq!(
                cabling(&parse(&String::from_utf8(bytes).unwrap())),
                cabling(&topology)
            );
        }
    }
}

#[test]
fn a_description_cannot_break_out_of_its_field() {
    let mut topology = parse(PLAIN);
    topology.nodes[0].description = "x} LID:0009 PN:01 }\"\nSwitch 8 \"y".into();
    for writer in [write::topology, write::subnet] {
        let mut bytes = Vec::new();
        writer(&mut bytes, &topology).unwrap();
        assert_eq!(
            cabling(&parse(&String::from_utf8(bytes).unwrap())),
            cabling(&topology)
        );
    }
}

#[test]
fn no_truncation_gives_another_fabric() {
    for text in [PLAIN, PORTS] {
        let whole = cabling(&parse(text));
        for length in 0..text.len() {
            let Ok(topology) = Topology::parse(&text[..length]) else {
                continue;
            };
            // A first node that is cut off before its first cable looks like one with none.
            let lone = topology.nodes.len() == 1;
            assert!(lone || cabling(&topology) == whole, "{}", &text[..length]);
        }
    }
}

#[test]
fn faults_are_refused_with_their_line() {
    for (text, from, to, line, cause) in [
        (
            IBSIM,
            "[8]\t\"left\"[7]",
            "[8]\t\"left\"[6]",
            4,
            "line 9 cables that port to \"left\" port 6",
        ),
        (
            IBSIM,
            "[8]\t\"left\"[7]",
            "",
            4,
            "lists no cable on that port",
        ),
        (
            IBSIM,
            "[8]\t\"left\"[7]",
            "[8]\t\"left\"[9]",
            9,
            "which has ports 1 to 8",
        ),
        (
            IBSIM,
            "[8]\t\"left\"[7]",
            "[9]\t\"left\"[7]",
            9,
            "no port 9",
        ),
        (
            IBSIM,
            "[8]\t\"left\"[7]",
            "[8]\t\"right\"[8]",
            9,
            "leads to itself",
        ),
        (
            IBSIM,
            "[8]\t\"left\"[7]",
            "[2]\t\"beta\"",
            9,
            "also described on line 8",
        ),
        (IBSIM, "1 \"beta\"", "1 \"gamma\"", 8, "never described"),
        (IBSIM, "1 \"beta\"", "1 \"alpha\"", 15, "duplicate name"),
        (IBSIM, "1 \"beta\"", "255 \"beta\"", 15, "1 to 254 ports"),
        (
            IBSIM,
            "Hca\t1",
            "caguid=0x200001\nHca\t1",
            16,
            "duplicate GUID 0x0000000000200001",
        ),
        (
            IBSIM,
            "Hca\t1",
            "include \"more\"\nHca\t1",
            15,
            "not supported",
        ),
        (IBSIM, "Hca\t1", "Hub\t1", 15, "expected a node"),
        (
            IBSIM,
            "Hca\t1",
            "Hca\u{a0}1",
            15,
            "line 15 has a no-break space",
        ),
        (IBSIM, "lid 20", "lid 49152", 6, "outside the unicast range"),
        (
            PLAIN,
            "(2c90300000102)",
            "(2c90300000101)",
            36,
            "duplicate GUID 0x0002c90300000101",
        ),
        (PLAIN, "lid 12", "lid 4", 35, "duplicate LID 4"),
        (PLAIN, "lid 12", "lid 13", 28, "not a multiple of 2"),
        (
            PLAIN,
            "lid 12 lmc",
            "lid 14 lmc",
            20,
            "line 28 gives it LID 14",
        ),
        (PORTS, "SW     2  3", "SW     3  3", 4, "has LID 3 here"),
        (
            PORTS,
            "SW     1  7 0x0008f10500200010 (",
            "SW     1  8 0x0008f10500200010 (",
            3,
            "lists no cable",
        ),
    ] {
        let error = Topology::parse(&text.replace(from, to)).unwrap_err();
        assert!(
            error.line == Some(line) && error.message.contains(cause),
            "{to:?}: {error}"
        );
    }
}

#[test]
fn more_nodes_than_lids_are_refused() {
    let text: String = (0..50_000)
        .flat_map(|n| ["Hca 1 \"", &n.to_string(), "\"\n"].map(str::to_owned))
        .collect();
    assert_eq!(Topology::parse(&text).unwrap_err().line, Some(49_152));
}
