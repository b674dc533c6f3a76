// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Checksum offload for IPoIB.

use crate::driver::*;

const ENABLED: u32 = 1 << 3;
/// Arbel's flags that include the pseudo-header, when it sends and when it receives.
const PSEUDO_HEADERS: u32 = 0b11 << 4;
const INSERT: u32 = 0b11 << 4;
const GRH: u64 = 40;
const HEADER_CHECKSUM: usize = 14;
const UDP_CHECKSUM: usize = 30;

/// "hello" in UDP from 192.0.2.1 to 192.0.2.2, with both checksums right.
fn frame() -> Block {
    block()
        .put(0, b"\x08\x00\x00\x00")
        .put(
            4,
            b"\x45\x00\x00\x21\x12\x34\x40\x00\x40\x11\xa4\x94\xc0\x00\x02\x01\xc0\x00\x02\x02",
        )
        .put(24, b"\x03\xe8\x07\xd0\x00\x0d\x2c\x46hello")
}

fn enabled(chip: Chip, flags: u32) -> (Host, Qp) {
    let mut host = host(chip, Stage::Mapped);
    host.must(INIT_HCA, 0, &host.parameters().word(0x14, flags));
    host.make_ready();
    let qp = host.started_qp(UD);
    (host, qp)
}

/// Sends a frame to the QP itself. Returns what arrives, and whether the CQE vouches for it.
fn exchange((host, qp): &mut (Host, Qp), frame: &Block, flags: u32) -> Option<(Vec<u8>, bool)> {
    let (from, to) = (host.allocate(PAGE), host.allocate(PAGE));
    host.bench.write(from, &frame.0);
    host.receive(qp, to, END_OF_LIST);
    let body = to_itself().put(48, &segment(KEY, from, frame.0.len() as u32).0);
    host.post(
        qp,
        &Wqe {
            opcode: SEND,
            flags,
            body,
        },
    );
    let cqe = host.completions().pop()?;
    let vouched = match host.chip {
        Hermon => cqe.get(0x10, 2) & 0x1800 == 0x1800 && cqe.get(0x1a, 2) == 0xffff,
        _ => cqe.get(0x0c, 1) & 1 == 1 && [cqe.get(4, 1), cqe.get(8, 1)] == [0xff; 2],
    };
    Some((host.load(to + GRH, frame.0.len()).0, vouched))
}

#[test]
fn checksums_are_inserted_and_checked() {
    for (chip, flags) in [(Hermon, ENABLED), (Arbel, ENABLED | PSEUDO_HEADERS)] {
        let mut card = enabled(chip, flags);
        let wrong = frame().byte(HEADER_CHECKSUM, 1).byte(UDP_CHECKSUM, 1);
        assert_eq!(exchange(&mut card, &wrong, INSERT), Some((frame().0, true)));
        for at in [HEADER_CHECKSUM, UDP_CHECKSUM, 36] {
            let spoilt = frame().byte(at, 1);
            assert_eq!(exchange(&mut card, &spoilt, 0), Some((spoilt.0, false)));
        }
    }
}

#[test]
fn other_frames_pass_unchanged() {
    let mut card = enabled(Hermon, ENABLED);
    let wrong = frame().byte(HEADER_CHECKSUM, 1);
    let cut_short = (1..wrong.0.len()).map(|length| block().put(0, &wrong.0[..length]));
    for other in cut_short.chain([wrong.clone().byte(1, 6), wrong.clone().byte(4, 0x4f)]) {
        assert_eq!(exchange(&mut card, &other, INSERT), Some((other.0, false)));
    }
}

#[test]
fn arbel_may_leave_out_the_pseudo_header() {
    let mut card = enabled(Arbel, ENABLED);
    let seeded = frame().put(UDP_CHECKSUM, b"\x84\x22");
    assert_eq!(
        exchange(&mut card, &seeded, INSERT),
        Some((frame().0, false))
    );
}

#[test]
fn offload_is_enabled_first() {
    for chip in [Hermon, Arbel] {
        let mut card = enabled(chip, 0);
        assert_eq!(exchange(&mut card, &frame(), 0), Some((frame().0, false)));
        exchange(&mut card, &frame(), INSERT);
        card.0.expect("INIT_HCA has not enabled");
    }
}
