// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Forwarding tables and LID assignments.

use fabric_files::{write, LidOwners, Lids, Result, Table, Topology};

const PLAIN: &str = include_str!("samples/plain.topo");
const DUMP: &str = include_str!("samples/dump_fts.txt");

fn read(text: &str) -> Result<(Vec<Table>, LidOwners)> {
    let mut owners = LidOwners::default();
    Ok((Table::read_all(text.as_bytes(), &mut owners)?, owners))
}

#[test]
fn dump_fts() {
    let (tables, _) = read(DUMP).unwrap();
    assert_eq!(
        tables.iter().map(|table| table.guid).collect::<Vec<_>>(),
        [0x8f10500200010, 0x8f10500200020]
    );
    assert_eq!(
        tables[1].ports,
        [255, 8, 0, 255, 8, 8, 1, 1, 255, 255, 255, 255, 2, 2]
    );
    assert_eq!(read(&DUMP.replace('\n', "\r\n")).unwrap().0, tables);
}

#[test]
fn our_dump_and_guid2lid_read_back() {
    let topology = Topology::parse(PLAIN).unwrap();
    let (tables, owners) = read(DUMP).unwrap();
    let mut bytes = Vec::new();
    write::lfts(&mut bytes, &topology, |switch, lid| {
        Some(tables[switch].ports[usize::from(lid)])
    })
    .unwrap();
    let (again, owners_again) = read(&String::from_utf8(bytes).unwrap()).unwrap();
    assert!(again
        .iter()
        .map(|table| &table.ports)
        .eq(tables.iter().map(|table| &table.ports)));
    assert_eq!(owners_again, owners);

    let (mut bytes, mut listed) = (Vec::new(), LidOwners::default());
    write::guid2lid(&mut bytes, &topology).unwrap();
    listed
        .parse_guid2lid(&String::from_utf8(bytes).unwrap())
        .unwrap();
    assert_eq!(listed, owners);
}

#[test]
fn tables_supply_the_lmc_that_the_port_list_lacks() {
    let mut topology = Topology::parse(include_str!("samples/ports.topo")).unwrap();
    read(DUMP).unwrap().1.apply(&mut topology).unwrap();
    assert_eq!(topology.nodes[0].ports[1].lids, Lids::new(12, 1).ok());
}

#[test]
fn lids_that_contradict_the_topology_are_refused() {
    let mut topology = Topology::parse(&PLAIN.replace("lid 12", "lid 14")).unwrap();
    let error = read(DUMP).unwrap().1.apply(&mut topology).unwrap_err();
    assert!(
        error.message.contains("beta") && error.message.contains("14 in the topology, but 12"),
        "{error}"
    );
}

#[test]
fn no_truncation_gives_part_of_a_table() {
    let (whole, _) = read(DUMP).unwrap();
    for length in 0..DUMP.len() {
        assert!(
            read(&DUMP[..length]).map_or(true, |(tables, _)| whole.starts_with(&tables)),
            "{length}"
        );
    }
}

#[test]
fn faults_are_refused_with_their_line() {
    for (from, to, line, cause) in [
        ("0x0005 001", "0x0004 001", 7, "a second entry"),
        ("0x0005 001", "0x0005 256", 7, "too large"),
        ("0x0005 001", "0xc005 001", 7, "not a unicast LID"),
        ("0x0005 001", "x0005 001", 7, "expected a table entry"),
        ("0x0-0xd", "0x0-0xc", 11, "too small for LID 13"),
        ("0x0004 008", "0x0006 008", 18, "LID 6 belongs to"),
        (
            "Unicast",
            "\x1b[1mUnicast",
            4,
            "line 1 has a terminal's colour code",
        ),
        ("Unicast lids", "Multicast mlids", 1, "only unicast"),
    ] {
        let error = read(&DUMP.replace(from, to)).unwrap_err();
        assert!(
            error.line == Some(line) && error.message.contains(cause),
            "{to:?}: {error}"
        );
    }
    let error = LidOwners::default()
        .parse_guid2lid("\n0x11 0x0004 0x0006\n")
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "line 2: no LMC gives a port the LIDs 4 to 6"
    );
}
