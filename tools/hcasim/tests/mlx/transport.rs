// SPDX-License-Identifier: GPL-2.0 OR MIT

//! XRC, masked atomics, windows, LSO, path migration and draining.

use crate::driver::*;

const XRC: u32 = 6;
const DOMAIN: u32 = 9;
const TARGET: u32 = (1 << 23) | (QP + 1);
const WRITE: u32 = 0x08;
const LSO: u32 = 0x0e;
const MASKED_SWAP: u32 = 0x14;
const MASKED_ADD: u32 = 0x15;
const RTS2SQD: u32 = 0x1f;
const SQD2RTS: u32 = 0x20;
const REMOTE_RIGHTS: u32 = 0b111 << 13;
const MIGRATED_EVENT: u64 = 0x01;
const DRAINED_EVENT: u64 = 0x03;
const MIGRATION_FAILED_EVENT: u64 = 0x07;
const REMOTE_INVALID_REQUEST: u64 = 0x12;
const REMOTE_ACCESS: u64 = 0x13;
const RETRIES_EXCEEDED: u64 = 0x15;
const ARMED: u32 = 0;
const REARM: u32 = 1;
const MIGRATED: u32 = 3;
const NOWHERE: u32 = 30;

/// A reliable QP that is open to requests, with its context as `change` leaves it.
fn reliable(host: &mut Host, service: u32, change: impl FnOnce(Block) -> Block) -> Qp {
    let mut qp = host.prepare_qp(service);
    qp.context = change(qp.context.word(0x90, REMOTE_RIGHTS));
    host.start(&qp);
    qp
}

/// Starts a second Hermon QP, like `qp` and connected to it.
fn add_peer(host: &mut Host, qp: &Qp, number: u32, change: impl FnOnce(Block) -> Block) {
    let rings = host.prepare_qp(RC).context;
    let context = qp
        .context
        .clone()
        .word(0x14, QP)
        .put(0xc8, &rings.0[0xc8..]);
    let mailbox = block().put(8, &change(context).0);
    host.must(RST2INIT, number, &mailbox);
    host.must(INIT2RTR, number, &mailbox);
}

fn write(key: u32, address: u64, length: u32) -> Wqe {
    let body = block()
        .quad(0, address)
        .word(8, key)
        .put(16, &segment(KEY, 0, length).0);
    Wqe {
        opcode: WRITE,
        ..Wqe::send(body)
    }
}

#[test]
fn xrc_keeps_to_its_domain() {
    for (domain, lawful) in [(DOMAIN, true), (DOMAIN + 1, false)] {
        let mut host = host(Hermon, Stage::Ready);
        let record =
            host.create_srq_with(|context| context.word(0x04, (2 << 24) | DOMAIN).word(0x08, CQ));
        host.store(record.address, 1);
        let mut qp = reliable(&mut host, XRC, |context| context.word(0x14, TARGET));
        add_peer(&mut host, &qp, TARGET, |context| context.word(0x98, domain));
        host.post(
            &mut qp,
            &Wqe {
                flags: (SRQ << 8) | SIGNALLED,
                ..empty_send()
            },
        );
        if lawful {
            let found: Vec<_> = host
                .completions()
                .iter()
                .map(|cqe| [0x00, 0x08].map(|at| cqe.get(at, 4) as u32))
                .collect();
            assert_eq!(found, [[TARGET, SRQ], [QP, 0]]);
        } else {
            assert_eq!(host.syndromes(), [REMOTE_INVALID_REQUEST]);
        }
        [QP, TARGET]
            .into_iter()
            .for_each(|qp| host.must(TO_RESET, qp, &block()));
        host.must(HW2SW_CQ, CQ, &block());
        host.expect("SRQ 0x40 still uses it");
    }
}

#[test]
fn arbel_has_no_xrc() {
    let mut host = host(Arbel, Stage::Ready);
    let qp = host.prepare_qp(XRC);
    host.refused(RST2INIT, QP, &qp.mailbox(), "no service type 6");
}

#[test]
fn atomics_may_be_masked() {
    let mut host = host(Hermon, Stage::Ready);
    let (mut qp, place) = (
        reliable(&mut host, RC, |context| context),
        host.allocate(PAGE),
    );
    host.bench.write(place, &0x12ff_34ffu64.to_le_bytes());
    let steps: [(u32, &[u64], u64); 3] = [
        (MASKED_ADD, &[0x0001_0001, 0x80], 0x1300_3400),
        (MASKED_SWAP, &[0xaaaa, 0x35ff, 0xff, 0xff00], 0x1300_3400),
        (MASKED_SWAP, &[0xaaaa, 0x34ff, 0xff, 0xff00], 0x1300_34aa),
    ];
    for (opcode, operands, expected) in steps {
        let before = host.bench.read(place, 8);
        let operands: Vec<_> = operands
            .iter()
            .flat_map(|operand| operand.to_be_bytes())
            .collect();
        let body = block().quad(0, place).word(8, KEY).put(16, &operands);
        let body = body.put(16 + operands.len(), &segment(KEY, place + 8, 8).0);
        host.post(
            &mut qp,
            &Wqe {
                opcode,
                ..Wqe::send(body)
            },
        );
        assert_eq!(host.syndromes(), [0]);
        assert_eq!(
            host.bench.read(place, 16),
            [&expected.to_le_bytes(), &before[..]].concat()
        );
    }
}

#[test]
fn a_window_of_type_2_belongs_to_its_qp() {
    const WINDOW: u32 = MPT + 1;
    for (peer, expected) in [(QP, 0), (QP + 1, REMOTE_ACCESS)] {
        let mut host = host(Hermon, Stage::Ready);
        let (mut qp, place) = (
            reliable(&mut host, RC, |context| context.word(0x14, peer)),
            host.allocate(PAGE),
        );
        add_peer(&mut host, &qp, QP + 1, |context| context);
        host.must(SW2HW_MPT, WINDOW, &all_memory(WINDOW).word(0, 0x3000_0000));
        let bind = block()
            .word(0, 1 << 30)
            .word(4, 1 << 31)
            .word(8, WINDOW << 8)
            .word(0x0c, KEY)
            .quad(0x10, place)
            .quad(0x18, PAGE);
        host.post(&mut qp, &Wqe::local(BIND, bind));
        host.post(&mut qp, &write(WINDOW << 8, place, 8));
        assert_eq!(host.syndromes(), [0, expected]);
    }
}

#[test]
fn windows_are_enabled_first() {
    let mut host = host(Hermon, Stage::Mapped);
    host.must(INIT_HCA, 0, &host.parameters().byte(0xf8, 0));
    host.refused(
        SW2HW_MPT,
        MPT,
        &all_memory(MPT).word(0, 0),
        "has not enabled memory windows",
    );
}

#[test]
fn a_large_send_is_cut_into_segments() {
    const GRH: u64 = 40;
    let mut host = host(Hermon, Stage::Mapped);
    host.must(INIT_HCA, 0, &host.parameters().word(0x14, 1 << 3));
    host.make_ready();
    let (mut qp, data) = (host.started_qp(UD), host.allocate(PAGE));
    let buffers = [(); 3].map(|()| host.allocate(PAGE));
    buffers
        .iter()
        .for_each(|&buffer| host.receive(&mut qp, buffer, END_OF_LIST));
    let bytes: Vec<_> = (0..250).collect();
    host.bench.write(data, &bytes);
    // IPoIB, IPv4 with identifier 7, and TCP at sequence number 1000 with CWR, ACK, PSH and FIN.
    let headers = block()
        .byte(0, 8)
        .byte(4, 0x45)
        .word(8, 7 << 16)
        .byte(13, 6)
        .word(28, 1000)
        .word(36, 0x5099 << 16);
    let body = to_itself()
        .word(48, (100 << 16) | 44)
        .put(52, &headers.0)
        .put(96, &segment(KEY, data, 250).0);
    let wqe = Wqe {
        opcode: LSO,
        flags: 0b11 << 4,
        body,
    };
    host.post(&mut qp, &wqe);
    let checksums: Vec<_> = host
        .completions()
        .iter()
        .map(|cqe| (cqe.get(0x10, 2) >> 12, cqe.get(0x1a, 2)))
        .collect();
    assert_eq!(checksums, [(1, 0xffff); 3]);
    let frames = buffers.map(|buffer| host.load(buffer + GRH, 144));
    let fields = frames
        .each_ref()
        .map(|frame| [(6, 2), (8, 2), (28, 4), (37, 1)].map(|(at, size)| frame.get(at, size)));
    assert_eq!(
        fields,
        [
            [140, 7, 1000, 0x90],
            [140, 8, 1100, 0x10],
            [90, 9, 1200, 0x19]
        ]
    );
    assert_eq!(
        frames.map(|frame| frame.0[44..].to_vec()).concat()[..250],
        bytes
    );
    assert_eq!(host.stat("lso"), 1);
    host.post(
        &mut qp,
        &Wqe {
            opcode: LSO | (1 << 6),
            ..wqe
        },
    );
    host.expect("the flag for long headers");
}

/// A QP whose primary path leads to `lid`, and whose alternate path leads back to itself.
fn with_two_paths(host: &mut Host, lid: u32, state: u32) -> Qp {
    let (primary, alternate) = host.pick((0x18, 0x44), (0x20, 0x40));
    reliable(host, RC, |context| {
        let context = context
            .word(0, state << 11)
            .word(primary + 4, lid)
            .byte(primary + 8, 1 << 3);
        context.byte(alternate, 1).word(alternate + 4, LID)
    })
}

fn migration_state(host: &mut Host) -> u32 {
    host.must(QUERY_QP, QP, &block());
    (host.load(OUTBOX + 8, 4).get(0, 4) as u32 >> 11) & 3
}

#[test]
fn only_an_armed_qp_migrates() {
    for (state, syndrome, events) in [
        (ARMED, 0, &[MIGRATED_EVENT][..]),
        (REARM, RETRIES_EXCEEDED, &[]),
        (MIGRATED, RETRIES_EXCEEDED, &[]),
    ] {
        for mut host in both(Stage::Ready) {
            let mut qp = with_two_paths(&mut host, NOWHERE, state);
            host.post(&mut qp, &write(0, 0, 0));
            host.wait(1000);
            assert_eq!(host.syndromes(), [syndrome]);
            assert_eq!(host.event_types(), events);
            assert_eq!(host.stat("migrations"), events.len() as u64);
        }
    }
}

#[test]
fn traffic_arms_a_qp_and_its_driver_may_move_it() {
    for mut host in both(Stage::Ready) {
        let mut qp = with_two_paths(&mut host, LID, REARM);
        assert_eq!(migration_state(&mut host), REARM);
        host.post(&mut qp, &write(0, 0, 0));
        assert_eq!(migration_state(&mut host), ARMED);
        host.must(
            RTS2RTS,
            QP,
            &qp.mailbox_with(0, MIGRATED << 11).word(0, 1 << 10),
        );
        assert_eq!(host.event_types(), [MIGRATED_EVENT]);
    }
}

#[test]
fn a_qp_follows_its_peer_only_to_its_alternate_path() {
    for (lid, event) in [(LID, MIGRATED_EVENT), (NOWHERE, MIGRATION_FAILED_EVENT)] {
        let mut host = host(Hermon, Stage::Ready);
        let mut qp = reliable(&mut host, RC, |context| {
            context.word(0, MIGRATED << 11).word(0x14, QP + 1)
        });
        add_peer(&mut host, &qp, QP + 1, |context| {
            context
                .word(0, ARMED << 11)
                .word(0x1c, NOWHERE)
                .word(0x48, lid)
        });
        host.post(&mut qp, &write(0, 0, 0));
        assert_eq!(host.event_types()[0], event);
        assert_eq!(host.syndromes().len(), usize::from(lid == LID));
    }
}

#[test]
fn a_drained_queue_holds_its_work() {
    for mut host in both(Stage::Ready) {
        let mut qp = host.started_qp(UC);
        host.must(RTS2SQD, (1 << 31) | QP, &qp.mailbox());
        assert_eq!(host.event_types(), [DRAINED_EVENT]);
        host.post(&mut qp, &empty_send());
        assert_eq!(host.syndromes(), [0; 0]);
        host.must(SQD2RTS, QP, &qp.mailbox());
        assert_eq!(host.syndromes(), [0]);
    }
}

#[test]
fn errors_are_counted() {
    for mut host in both(Stage::Ready) {
        let mut qp = reliable(&mut host, RC, |context| context);
        host.post(&mut qp, &write(KEY + 1, 0, 8));
        let report = host.query(DIAG_RPRT);
        // A QP that refuses its own request has flushed it before the refusal arrives.
        assert_eq!([0x24, 0x50, 0x5c].map(|at| report.get(at, 4)), [1, 1, 0]);
    }
}
