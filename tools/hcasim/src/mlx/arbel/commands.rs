// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Arbel's own commands.

use super::{EQ_ARM, EQ_INDICES, EXTENDED_QP_ENTRY};
use crate::device::Context;
use crate::mlx::chip::CONTROL_BAR;
use crate::mlx::command::Stage::{Halted, Open, Running};
use crate::mlx::command::{command, firmware_report, limits_report, Command, Request};
use crate::mlx::error::{refusal, require, Result};
use crate::mlx::field::{bit, bits, byte, fill, half, quad, word, Narrow};
use crate::mlx::Hca;

pub const COMMANDS: &[Command] = &[
    command(0xff8, "ENABLE_LAM", Halted, |_, _, _| {
        Err(refusal!(NoLocalMemory, "the card has no memory"))
    }),
    command(0x03, "QUERY_DEV_LIM", Running, query_dev_lim),
    command(0x04, "QUERY_FW", Halted, query_fw),
    command(0x09, "INIT_IB", Open, init_ib),
    command(0x0c, "SET_IB", Open, set_ib),
    command(0x23, "CONF_SPECIAL_QP", Open, conf_special_qp),
    command(0x2c, "RESIZE_CQ", Open, resize_cq),
];

/// Where BAR0 is on the card's own side of the bus.
const CARD_SIDE_BASE: u64 = 0x7e_d3b0_0000;
/// The full rate, and a quarter, an eighth and a half of it.
const STATIC_RATES: u64 = 0xf;

fn query_fw(hca: &mut Hca, cx: &mut Context, request: &mut Request) -> Result {
    // iPXE takes the addresses as they are.
    let base = if hca.card.faults.ipxe {
        cx.pci.config.bar_address(CONTROL_BAR)
    } else {
        CARD_SIDE_BASE
    };
    let mut report = firmware_report(&hca.card, base);
    fill(
        &mut report,
        &[
            (half(0x0a), 1),
            (quad(0x40), base + EQ_ARM),
            (quad(0x48), base + EQ_INDICES),
        ],
    );
    request.answer(cx, report, hca.card.faults.garbage_firmware)
}

fn query_dev_lim(hca: &mut Hca, cx: &mut Context, request: &mut Request) -> Result {
    let faults = &hca.card.faults;
    let mut report = limits_report(
        hca.card.chip.spec(),
        0,
        if faults.old_firmware { 0 } else { STATIC_RATES },
    );
    let own = [
        // A count, which iPXE takes as such and mthca takes as a logarithm.
        (byte(0x1e), hca.card.chip.spec().eqs.reserved.into()),
        // The number of EE contexts, and the entries of their two tables.
        (byte(0x17), 24),
        (half(0x80), 256),
        (half(0x84), 32),
        (half(0x86), EXTENDED_QP_ENTRY),
        // The entries of the UAR scratch table.
        (half(0x8e), 32),
    ];
    fill(&mut report, &own);
    request.answer(cx, report, faults.garbage_limits)
}

fn init_ib(hca: &mut Hca, cx: &mut Context, request: &mut Request) -> Result {
    let (port, mailbox) = (hca.port(request)?, request.inbox::<12>(cx)?);
    let (mtu, lanes) = (bits(0, 15, 12).u8(&mailbox), bits(0, 7, 4).u8(&mailbox));
    let (gids, pkeys) = (half(0x06).u16(&mailbox), half(0x0a).u16(&mailbox));
    let spec = hca.card.chip.spec();
    require!(
        (1..=spec.mtu).contains(&mtu) && (1..=4).contains(&lanes),
        "MTU code {mtu} with VL code {lanes}"
    );
    require!(
        gids <= spec.gids && pkeys <= spec.pkeys,
        ExceedsLimit,
        "{gids} GIDs and {pkeys} P_Keys are too many"
    );
    cx.agent_mut().port_mut(port).set_limits(mtu, lanes);
    hca.open_port(cx, request)
}

fn set_ib(hca: &mut Hca, cx: &mut Context, request: &mut Request) -> Result {
    let (port, mailbox) = (hca.port(request)?, request.inbox::<16>(cx)?);
    if bit(0, 18).is_set(&mailbox) {
        cx.agent_mut().system_guid = quad(8).get(&mailbox);
    }
    hca.set_port(cx, port, bit(0, 0).is_set(&mailbox), word(4).u32(&mailbox));
    Ok(())
}

fn conf_special_qp(hca: &mut Hca, _: &mut Context, request: &mut Request) -> Result {
    require!(request.variant < 2, BadOpcode, "the card has no raw QPs");
    require!(
        request.modifier % 2 == 0,
        "the pair of special QPs does not begin at an even number"
    );
    hca.place_special_qps(request.variant.into(), request.modifier)
}

fn resize_cq(hca: &mut Hca, cx: &mut Context, request: &mut Request) -> Result {
    require!(
        request.variant == 1,
        BadOpcode,
        "the opcode modifier is not 1"
    );
    hca.resize_cq(cx, request)
}
