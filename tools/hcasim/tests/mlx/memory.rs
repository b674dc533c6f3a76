// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Context memory and translation.

use crate::driver::*;

const OTHER_MPT: u32 = MPT + 1;
const OTHER_KEY: u32 = OTHER_MPT << 8;
const LOCAL_PROTECTION: u64 = 0x04;
const REGION_BOUND: u8 = 0x21;

/// An MPT entry for one page at address 0, whose MTT entry has the number `mtt`.
fn one_page(host: &Host, mtt: u64) -> Block {
    all_memory(OTHER_MPT)
        .word(0, 0xf000_fd00)
        .quad(0x18, PAGE)
        .quad(0x2c, host.mtt_name(mtt))
        .byte(0x3b, 12)
}

#[test]
fn blocks_are_aligned() {
    for mut host in both(Stage::Mapped) {
        let (icm, size) = (64 * SLOT, 4 * PAGE);
        let bus = host.allocate(2 * size);
        host.refused(
            MAP_ICM,
            1,
            &mapping(icm, bus + PAGE, size),
            "not aligned to its size",
        );
        host.refused(MAP_ICM, 1, &mapping(icm + 512, bus, size), "not a page");
        host.must(MAP_ICM, 1, &mapping(icm, bus, size));
        host.refused(MAP_ICM, 1, &mapping(icm, bus, size), "mapped already");
    }
}

#[test]
fn tables_are_aligned() {
    for mut host in both(Stage::Mapped) {
        for (base, mistake) in [
            (CQ_TABLE + PAGE, "not aligned to its size"),
            (QP_TABLE, "overlaps the QP table"),
        ] {
            host.refused(
                INIT_HCA,
                0,
                &host.parameters().quad(0x50, base | 8),
                mistake,
            );
        }
    }
}

#[test]
fn arbel_pages_are_zero() {
    let mut host = host(Arbel, Stage::Mapped);
    host.store(behind(CQ_TABLE + 100), 1);
    host.refused(INIT_HCA, 0, &host.parameters(), "is not zeroed");
    host.store(behind(CQ_TABLE + 100), 0);
    host.must(INIT_HCA, 0, &host.parameters());
    let page = host.allocate(PAGE);
    host.store(page + PAGE - 4, 1);
    host.refused(MAP_ICM, 1, &mapping(64 * SLOT, page, PAGE), "is not zeroed");
}

#[test]
fn reserved_stay_mapped() {
    for (table, name) in [(QP_TABLE, "QP"), (CQ_TABLE, "CQ"), (MTT_TABLE, "MTT")] {
        for mut host in both(Stage::Mapped) {
            host.unmap_page(table);
            host.refused(INIT_HCA, 0, &host.parameters(), "the reserved");
            host.must(MAP_ICM, 1, &mapping(table, behind(table), PAGE));
            host.must(INIT_HCA, 0, &host.parameters());
            host.unmap_page(table);
            host.expect(&format!("reserved {name} entries"));
        }
    }
}

#[test]
fn companions_are_mapped() {
    for (chip, table, entry_size, name) in [
        (Arbel, SECOND_QP_TABLE, 32, "extended QP table"),
        (Arbel, RESPONDER_TABLE, 32, "RDB table"),
        (Hermon, SECOND_QP_TABLE, 64, "alternate path table"),
        (Hermon, RESPONDER_TABLE, 32, "RDMARC table"),
        (Hermon, CMPT_TABLES, 64, "QP cMPT table"),
    ] {
        let mut host = host(chip, Stage::Ready);
        let qp = host.prepare_qp(UC);
        host.unmap_page(table + entry_size * u64::from(QP));
        host.refused(RST2INIT, QP, &qp.mailbox(), name);
    }
}

#[test]
fn a_live_context_stays_mapped() {
    for mut host in both(Stage::Ready) {
        host.started_qp(UC);
        host.unmap_page(QP_TABLE + 256 * u64::from(QP));
        host.expect("which is in use");
    }
}

#[test]
fn mtts_are_present() {
    for mut host in both(Stage::Ready) {
        let (mut qp, page) = (host.started_qp(UC), host.allocate(PAGE));
        let mtt = host.write_mtts(page, PAGE);
        host.must(SW2HW_MPT, OTHER_MPT, &one_page(&host, mtt));
        let send = Wqe::send(segment(OTHER_KEY, 0, 8));
        host.post(&mut qp, &send);
        assert_eq!(host.syndromes(), [0]);
        host.store(behind(MTT_TABLE + 8 * mtt + 4), page as u32);
        host.post(&mut qp, &send);
        host.expect("lacks the present bit");
    }
}

#[test]
fn mpts_are_cached() {
    let mut host = host(Hermon, Stage::Ready);
    let mut qp = host.started_qp(UC);
    host.must(SW2HW_MPT, OTHER_MPT, &all_memory(OTHER_MPT));
    host.store(behind(MPT_TABLE + 64 * u64::from(OTHER_MPT)) + 0x0c, PD + 1);
    let send = Wqe::send(segment(OTHER_KEY, INBOX, 8));
    host.post(&mut qp, &send);
    host.must(SYNC_TPT, 0, &block());
    host.post(&mut qp, &send);
    assert_eq!(host.syndromes(), [0, LOCAL_PROTECTION]);
}

#[test]
fn reserved_are_not_used() {
    for mut host in both(Stage::Ready) {
        let (qp, cq, (_, eq)) = (
            host.prepare_qp(UC),
            host.prepare_cq(CQ + 1),
            host.prepare_eq(),
        );
        host.refused(RST2INIT, 2, &qp.mailbox(), "QP entries are reserved");
        host.refused(RST2INIT, QP, &qp.mailbox_with(0x0c, 0), "UAR 0 is reserved");
        host.refused(SW2HW_CQ, CQ - 1, &cq.context, "CQ entries are reserved");
        host.refused(SW2HW_SRQ, SRQ - 1, &block(), "SRQ entries are reserved");
        host.refused(SW2HW_EQ, 0, &eq, "EQ entries are reserved");
        host.refused(SW2HW_MPT, 1, &all_memory(1), "MPT entries are reserved");
        host.refused(
            SW2HW_MPT,
            OTHER_MPT,
            &all_memory(OTHER_MPT).word(0x0c, 1),
            "PD 1 is reserved",
        );
        host.refused(SW2HW_MPT, OTHER_MPT, &one_page(&host, 15), "is reserved");
        host.refused(
            WRITE_MTT,
            1,
            &block().quad(0, host.mtt_name(15)),
            "is reserved",
        );
    }
}

#[test]
fn low_uars_are_for_eqs() {
    let mut host = host(Hermon, Stage::Ready);
    let (qp, (_, eq)) = (host.prepare_qp(UC), host.prepare_eq());
    host.refused(
        RST2INIT,
        QP,
        &qp.mailbox_with(0x0c, 127),
        "UAR 127 is reserved",
    );
    host.refused(SW2HW_EQ, EQ - 1, &eq, "in UAR 1, which is reserved");
    host.write_uar(127, 0x14, &[0; 4]);
    host.expect("has no doorbell");
}

#[test]
fn windows_pin_a_region() {
    let mut host = host(Hermon, Stage::Ready);
    let mut qp = host.started_qp(UC);
    host.must(
        SW2HW_MPT,
        OTHER_MPT,
        &all_memory(OTHER_MPT).word(0, 0xf000_0000),
    );
    let bind = block()
        .word(0, 1 << 29)
        .word(8, OTHER_KEY + 1)
        .word(0x0c, KEY)
        .quad(0x18, PAGE);
    host.post(&mut qp, &Wqe::local(BIND, bind));
    assert_eq!(host.syndromes(), [0]);
    assert_eq!(host.call(HW2SW_MPT, MPT, 0), REGION_BOUND);
    host.must(HW2SW_MPT, OTHER_MPT, &block());
    host.must(HW2SW_MPT, MPT, &block());
}

#[test]
fn page_lists_fit_a_page() {
    for (offset, lawful) in [(PAGE - 128, true), (PAGE - 64, false), (8, false)] {
        let mut host = host(Hermon, Stage::Ready);
        let (mut qp, list) = (host.started_qp(UC), host.allocate(2 * PAGE));
        let mtt = host.write_mtts(0, 16 * PAGE);
        let free = one_page(&host, mtt)
            .word(0, 0x3000_0100)
            .word(0x0c, (1 << 27) | PD)
            .word(0x34, 16);
        host.must(SW2HW_MPT, OTHER_MPT, &free);
        let request = block()
            .word(4, OTHER_KEY)
            .quad(8, list + offset)
            .quad(0x18, 16 * PAGE)
            .word(0x24, 12);
        host.post(&mut qp, &Wqe::local(REGISTER, request));
        assert_eq!(host.syndromes() == [0], lawful);
        if !lawful {
            host.expect("stay within one page");
        }
    }
}

#[test]
fn only_a_page_of_records_is_mapped_twice() {
    let mut host = host(Arbel, Stage::Open);
    let again = |icm| mapping(icm, behind(icm), PAGE);
    host.must(MAP_ICM, 1, &again(UAR_CONTEXTS));
    host.refused(
        MAP_ICM,
        1,
        &mapping(UAR_CONTEXTS, behind(0), PAGE),
        "mapped already",
    );
    host.refused(MAP_ICM, 1, &again(CQ_TABLE), "mapped already");
}
