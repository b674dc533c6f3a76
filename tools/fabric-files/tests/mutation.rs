// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Feeds every parser damaged files. None may panic, or accept a fabric that contradicts itself.
//!
//! `FUZZ_ROUNDS` and `FUZZ_SEED` make a longer or a different run.

use std::collections::HashSet;

use fabric_files::{write, LidOwners, Table, Topology};

const PLAIN: &str = include_str!("samples/plain.topo");
const TOKENS: &str = "0 1 7 254 255 256 49151 49152 65535 0x 0xffffffffffffffff ffffffffffffffffff \" ' [ ] ( ) { } # - = + \
                      \n \r \0 é \u{feff} lid lmc guid portguid Switch Ca Rt SW CA [ext 4x dumped caguid+";

struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self
            .0
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % limit
    }

    /// Any run of bytes in `text` between two that `splits` accepts.
    fn span(&mut self, text: &[u8], splits: impl Fn(&u8) -> bool) -> std::ops::Range<usize> {
        let at = self.below(text.len() + 1);
        let start = text[..at]
            .iter()
            .rposition(&splits)
            .map_or(0, |index| index + 1);
        start
            ..text[at..]
                .iter()
                .position(splits)
                .map_or(text.len(), |index| at + index)
    }

    fn mutate(&mut self, text: &mut Vec<u8>, tokens: &[&str]) {
        let splits = [
            |_: &u8| true,
            |byte: &u8| !byte.is_ascii_alphanumeric(),
            |byte: &u8| *byte == b'\n',
        ][self.below(3)];
        let mut span = self.span(text, splits);
        span.end = text.len().min(span.end + self.below(2));
        let new = match self.below(8) {
            0 => return text.truncate(span.end),
            1 => Vec::new(),
            2 => vec![self.below(256) as u8],
            3 | 4 => text[self.span(text, splits)].to_vec(),
            _ => tokens[self.below(tokens.len())].into(),
        };
        text.splice(span, new);
    }
}

fn assert_consistent(topology: &Topology) {
    for (near, far) in topology.links() {
        assert_eq!(topology.port(far).peer, Some(near));
    }
    assert_eq!(
        topology.nodes.iter().flat_map(|node| node.cables()).count(),
        2 * topology.links().count()
    );
    let (mut nodes, mut ports, mut lids) = (HashSet::new(), HashSet::new(), HashSet::new());
    assert!(topology.nodes.iter().all(|node| nodes.insert(node.guid)));
    for port in topology.end_ports().map(|end| topology.port(end)) {
        assert!(ports.insert(port.guid));
        assert!(port
            .lids
            .iter()
            .flat_map(|lids| lids.range())
            .all(|lid| lids.insert(lid)));
    }
}

/// Returns whether any parser accepted `bytes`.
fn feed(bytes: &[u8], reference: &Topology) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let topology = Topology::parse(&text).inspect(assert_consistent);
    let mut owners = LidOwners::default();
    let lids = Table::read_all(bytes, &mut owners).is_ok() | owners.parse_guid2lid(&text).is_ok();
    let mut changed = reference.clone();
    if owners.apply(&mut changed).is_ok() {
        assert_consistent(&changed);
    }
    topology.is_ok() || lids
}

#[test]
fn damaged_files_are_refused_or_consistent() {
    let setting =
        |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let (rounds, mut random) = (
        setting("FUZZ_ROUNDS", 30_000),
        Random(setting("FUZZ_SEED", 1)),
    );
    let reference = Topology::parse(PLAIN).unwrap();
    let (mut subnet, mut guid2lid) = (Vec::new(), Vec::new());
    write::subnet(&mut subnet, &reference).unwrap();
    write::guid2lid(&mut guid2lid, &reference).unwrap();
    let samples: [&[u8]; 6] = [
        PLAIN.as_bytes(),
        include_bytes!("samples/ports.topo"),
        include_bytes!("samples/ibsim.net"),
        include_bytes!("samples/dump_fts.txt"),
        &subnet,
        &guid2lid,
    ];
    let tokens: Vec<_> = TOKENS.split(' ').collect();

    let mut accepted = 0;
    for _ in 0..rounds {
        let mut bytes = samples[random.below(samples.len())].to_vec();
        for _ in 0..=random.below(4) {
            random.mutate(&mut bytes, &tokens);
        }
        let outcome = std::panic::catch_unwind(|| feed(&bytes, &reference));
        accepted += u64::from(
            outcome.unwrap_or_else(|_| panic!("input:\n{}", String::from_utf8_lossy(&bytes))),
        );
    }
    assert!(
        (rounds / 20..rounds * 19 / 20).contains(&accepted),
        "{accepted} of {rounds} accepted: the test is blunt"
    );
}
