// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What each firmware offers, and what INIT_HCA turns on.

use super::doorbells::LOG_BLUEFLAME_REGISTER;
use super::{
    clock, ports, ALTERNATE_ENTRY, AUXILIARY_ENTRY, CMPT_ENTRY, EQS_PER_UAR, RESPONDER_ENTRY,
};
use crate::device::Context;
use crate::mlx::chip::Generation::{ConnectX, ConnectX2, ConnectX3};
use crate::mlx::chip::PAGE_SHIFT;
use crate::mlx::command::{firmware_report, limits_report, Request, REPORT_SIZE};
use crate::mlx::counters::INTERFACE_COUNTERS;
use crate::mlx::error::{require, Result};
use crate::mlx::field::{bit, bits, byte, compose, fill, half, quad, word, Field, Narrow};
use crate::mlx::memory::Tables;
use crate::mlx::{Card, Hca};

/// The revision of the command interface that brought QUERY_PORT.
pub const NEW_PORT_COMMANDS: u16 = 3;
/// XRC, LSO with long headers, and memory windows.
const FEATURES: u64 = (1 << 3) | (1 << 15) | (1 << 16);
/// Windows of type 2B, local and remote invalidation, the reserved L_Key and fast registration.
const MEMORY_EXTENSIONS: u64 = (1 << 1) | (1 << 6) | (1 << 7) | (1 << 9) | (1 << 10) | (1 << 11);
/// No limit, and 2.5 to 40 Gb/s.
const STATIC_RATES: u64 = 0x1f81;

/// A bit of the 64 flags in the answer to QUERY_DEV_CAP.
const fn flag(number: usize) -> Field {
    bit(0x44 - number / 32 * 4, number % 32)
}

/// Ports of different types, and sensing of the type.
const WITH_ETHERNET: &[Field] = &[flag(12), flag(55)];
/// Time stamps, and leave to map the clock for users.
const WITH_CLOCK: &[Field] = &[bit(0x3c, 15), bit(0xc0, 23)];
/// The two kinds of steering for virtual ports, and interface counters.
const SINCE_CONNECTX2: &[Field] = &[flag(41), flag(42), flag(48)];
const SINCE_CONNECTX3: &[Field] = &[
    // Port management events, and those for SL-to-VL tables.
    flag(59),
    bit(0x78, 29),
    // EQEs and CQEs of 64 bytes.
    flag(61),
    flag(62),
    // CONFIG_DEV and MAD_DEMUX.
    bit(0x94, 29),
    bit(0xb0, 0),
    // Events for bad cables, the driver's name in INIT_HCA, and diagnostic counters for each port.
    bit(0x9c, 7),
    bit(0x9c, 8),
    bit(0x9c, 17),
];

pub(super) fn interface_revision(hca: &Hca) -> u16 {
    let faults = &hca.card.faults;
    let oldest = faults.old_firmware && hca.card.chip.spec().generation == ConnectX;
    faults
        .interface_revision
        .unwrap_or(NEW_PORT_COMMANDS - u16::from(oldest))
}

pub fn query_fw(hca: &mut Hca, cx: &mut Context, request: &mut Request) -> Result {
    let mut report = firmware_report(&hca.card, 0);
    half(0x0a).set(&mut report, interface_revision(hca));
    if clock::exists(&hca.card) {
        quad(0x50).set(&mut report, clock::HIGH);
    }
    request.answer(cx, report, hca.card.faults.garbage_firmware)
}

pub fn query_dev_cap(hca: &mut Hca, cx: &mut Context, request: &mut Request) -> Result {
    let (card, spec) = (&hca.card, hca.card.chip.spec());
    let (second, third) = (card.is_at_least(ConnectX2), card.is_at_least(ConnectX3));
    let mut report = limits_report(spec, FEATURES, STATIC_RATES);
    let own = [
        // The EQs of all functions together.
        (half(0x26), u64::from(third) * u64::from(spec.eqs.max)),
        // The logarithms of the longest send with LSO, and of the longest message.
        (byte(0x2d), 17),
        (byte(0x38), 30),
        (bit(0x4c, 31), 1),
        (byte(0x4d), LOG_BLUEFLAME_REGISTER.into()),
        (byte(0x4e), (PAGE_SHIFT - LOG_BLUEFLAME_REGISTER).into()),
        (byte(0x4f), spec.uars.ilog2().into()),
        // The logarithm of the number of XRC domains. None is reserved, which mlx4 relies on.
        (byte(0x67), 16),
        (word(0x68), u64::from(second) * INTERFACE_COUNTERS as u64),
        (bit(0x70, 23), card.lets_host_prepare_cqs().into()),
        (half(0x80), RESPONDER_ENTRY),
        (half(0x84), AUXILIARY_ENTRY),
        (half(0x86), ALTERNATE_ENTRY),
        (half(0x8e), CMPT_ENTRY),
        (word(0x94), MEMORY_EXTENSIONS),
    ];
    fill(&mut report, &own);
    for (flags, offered) in [
        (WITH_ETHERNET, ports::knows_ethernet(card)),
        (WITH_CLOCK, clock::exists(card)),
        (SINCE_CONNECTX2, second),
        (SINCE_CONNECTX3, third),
    ] {
        flags.iter().for_each(|flag| flag.set(&mut report, offered));
    }
    request.answer(cx, report, card.faults.garbage_limits)
}

pub fn query_hca(hca: &mut Hca, cx: &mut Context, request: &mut Request) -> Result {
    let mut report = hca.firmware.parameters.clone();
    if clock::exists(&hca.card) {
        half(0x0c).set(&mut report, clock::megahertz(&hca.card));
    }
    request.outbox(cx, &report)
}

/// This function's share of the EQs, which is all of them.
pub fn query_func(hca: &mut Hca, cx: &mut Context, request: &mut Request) -> Result {
    hca.card.check_generation(ConnectX3)?;
    let spec = hca.card.chip.spec();
    let report: [u8; REPORT_SIZE] = compose(&[
        (half(0x04), (spec.reserved_uars * EQS_PER_UAR).into()),
        (half(0x06), spec.eqs.max.into()),
        (byte(0x0b), spec.reserved_uars.into()),
    ]);
    request.outbox(cx, &report)
}

/// The mailbox of INIT_HCA, with the size of the EQ table in its usual place. A ConnectX-3 also
/// takes it as the number of EQs of all functions.
pub(super) fn with_eq_count(card: &Card, mailbox: &[u8]) -> Result<Vec<u8>> {
    const LOG_EQS: Field = bits(0x84, 4, 0);
    let mut mailbox = mailbox.to_vec();
    if card.is_at_least(ConnectX3) && LOG_EQS.get(&mailbox) == LOG_EQS.max() {
        let (count, offered) = (bits(0x88, 11, 0).u32(&mailbox), card.chip.spec().eqs.max);
        require!(
            count == offered,
            "the system has {offered} EQs, not {count}"
        );
        LOG_EQS.set(&mut mailbox, count.ilog2());
    }
    Ok(mailbox)
}

/// Takes the options in the mailbox of INIT_HCA.
pub(super) fn enable(card: &Card, mailbox: &[u8], tables: &mut Tables) -> Result {
    tables.wide_eqes = bit(0x58, 29).is_set(mailbox);
    tables.wide_cqes = bit(0x58, 30).is_set(mailbox);
    tables.interface_counters = bit(0x14, 4).is_set(mailbox);
    tables.windows = bit(0xf8, 31).is_set(mailbox);
    require!(
        card.is_at_least(ConnectX3) || !(tables.wide_eqes || tables.wide_cqes),
        "this firmware has no entries of 64 bytes"
    );
    require!(
        !byte(0x5b).is_set(mailbox),
        "this firmware has no other strides for its entries"
    );
    require!(
        card.is_at_least(ConnectX2) || !tables.interface_counters,
        "this firmware has no interface counters"
    );
    Ok(())
}
