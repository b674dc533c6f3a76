// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reading `partitions.conf`.

use fabric_files::{Membership::*, Partition, Ports::*};

const SAMPLE: &str = "\
# Hosts reach only the switches and the manager, unless they share a partition.
Default=0x7fff, ipoib : ALL, ALL_SWITCHES=full ;
storage = 0x8010 , ipoib, mtu=5, rate=7, sl=1, scope=2, defmember=full :
    0x1001,  # the server
    4098=limi
    0x1003=both ;
lab : ALL_CAS ; storage=0x10 : SELF ;
lab : 0x1001=full;
";

#[test]
fn merges_definitions() {
    let [default, storage, lab] = &Partition::parse_all(SAMPLE).unwrap()[..] else {
        panic!("there are three partitions");
    };
    assert_eq!((default.key, default.ipoib, default.mtu), (0x7fff, true, 4));
    assert_eq!(default.members[2..], [(Switches, Full), (Manager, Full)]);
    assert_eq!((storage.key, storage.mtu), (0x10, 5));
    assert_eq!((storage.rate, storage.service_level), (7, 1));
    assert_eq!(
        storage.members,
        [
            (Guid(0x1001), Full),
            (Guid(0x1002), Limited),
            (Guid(0x1003), Both),
            (Manager, Limited)
        ]
    );
    assert_eq!((lab.key, lab.ipoib), (1, false));
    assert_eq!(lab.members, [(Hosts, Limited), (Guid(0x1001), Full)]);
}

#[test]
fn supplies_the_default_partition() {
    let partitions = Partition::parse_all("0x20 : ;").unwrap();
    assert_eq!(partitions[0].members, [(All, Limited), (Manager, Full)]);
    assert_eq!((partitions[1].key, partitions[1].members.len()), (0x20, 0));
}

#[test]
fn reads_what_windows_saves() {
    let saved = format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"));
    assert_eq!(Partition::parse_all(&saved), Partition::parse_all(SAMPLE));
}

#[test]
fn names_each_fault() {
    for (text, cause) in [
        ("# nothing", "no partition found"),
        (
            "a=1 : ALL;\nb=2 : 0x12",
            "line 2: this definition has no `;`",
        ),
        ("a=1 : ALL\nb=2 : ALL;", "line 2: expected a port GUID"),
        ("a=1, ipoib;", "expected `:`"),
        ("a=0x8000 : ALL;", "low 15 bits"),
        ("a=0x10000 : ALL;", "too large"),
        ("a : ALL; b=1 : ALL;", "went to an earlier partition"),
        ("a=1 : ALL=ful1;", "expected full, limited or both"),
        ("a=1 : 0x1 0x2;", "expected `,`"),
        ("a=1, mtu=2048 : ALL;", "too large"),
        ("a=1, mtu=6 : ALL;", "from 1 to 5"),
        ("a=1, sl : ALL;", "sl needs a value"),
        ("a=1, iboip : ALL;", "expected a flag"),
        ("a=1, Q_Key=7 : ALL;", "only Q_Key=0xb1b"),
        ("a=1 : mgid=ff12::1\nALL;", "\"mgid\" is not supported"),
    ] {
        let error = Partition::parse_all(text).unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn survives_every_truncation() {
    for end in 0..SAMPLE.len() {
        let text = SAMPLE[..end].trim_end();
        assert_eq!(
            Partition::parse_all(text).is_ok(),
            text.ends_with(';'),
            "{text}"
        );
    }
}
