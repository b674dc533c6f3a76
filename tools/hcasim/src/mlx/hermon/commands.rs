// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Hermon's own commands.

use super::doorbells::LOG_BLUEFLAME_REGISTER;
use super::{ALTERNATE_ENTRY, AUXILIARY_ENTRY, CMPT_ENTRY, RESPONDER_ENTRY, SPEC};
use crate::device::Context;
use crate::mlx::chip::PAGE_SHIFT;
use crate::mlx::command::Stage::{Halted, Open, Running};
use crate::mlx::command::{command, firmware_report, limits_report, Command, Request, REPORT_SIZE};
use crate::mlx::error::{refusal, require, violation, Result};
use crate::mlx::field::{bit, bits, byte, compose, fill, half, word, Field, Narrow};
use crate::mlx::Hca;

pub const COMMANDS: &[Command] = &[
    command(0x03, "QUERY_DEV_CAP", Running, query_dev_cap),
    command(0x04, "QUERY_FW", Halted, query_fw),
    command(0x09, "INIT_PORT", Open, init_port),
    command(0x0b, "QUERY_HCA", Open, |hca, cx, request| {
        request.outbox(cx, &hca.firmware.parameters)
    }),
    command(0x0c, "SET_PORT", Open, set_port),
    command(0x23, "CONF_SPECIAL_QP", Open, conf_special_qp),
    command(0x2c, "MODIFY_CQ", Open, modify_cq),
    command(0x30, "DIAG_RPRT", Open, diag_rprt),
    command(0x34, "MOD_STAT_CFG", Running, mod_stat_cfg),
    command(0x43, "QUERY_PORT", Running, query_port),
    command(0x5a, "SET_NODE", Open, set_node),
];

/// The revision of the command interface that brought QUERY_PORT.
const NEW_PORT_COMMANDS: u16 = 3;
const MEMORY_WINDOWS: u64 = 1 << 16;
/// Local and remote invalidation, type 2 windows, the reserved L_Key and fast registration.
const MEMORY_EXTENSIONS: u64 = (1 << 6) | (1 << 7) | (1 << 9) | (1 << 10) | (1 << 11);
/// No limit, and 2.5 to 40 Gb/s.
const STATIC_RATES: u64 = 0x1f81;

fn interface_revision(hca: &Hca) -> u16 {
    let faults = &hca.card.faults;
    faults
        .interface_revision
        .unwrap_or(NEW_PORT_COMMANDS - u16::from(faults.old_firmware))
}

fn query_fw(hca: &mut Hca, cx: &mut Context, request: &mut Request) -> Result {
    let mut report = firmware_report(&hca.card, 0);
    half(0x0a).set(&mut report, interface_revision(hca));
    request.answer(cx, report, hca.card.faults.garbage_firmware)
}

fn query_dev_cap(hca: &mut Hca, cx: &mut Context, request: &mut Request) -> Result {
    let mut report = limits_report(&SPEC, MEMORY_WINDOWS, STATIC_RATES);
    let own = [
        // The logarithm of the longest message.
        (byte(0x38), 30),
        (bit(0x4c, 31), 1),
        (byte(0x4d), LOG_BLUEFLAME_REGISTER.into()),
        (byte(0x4e), (PAGE_SHIFT - LOG_BLUEFLAME_REGISTER).into()),
        (byte(0x4f), SPEC.uars.ilog2().into()),
        // The host may prepare a CQ.
        (bit(0x70, 23), hca.card.faults.new_firmware.into()),
        (half(0x80), RESPONDER_ENTRY),
        (half(0x84), AUXILIARY_ENTRY),
        (half(0x86), ALTERNATE_ENTRY),
        (half(0x8e), CMPT_ENTRY),
        (word(0x94), MEMORY_EXTENSIONS),
    ];
    fill(&mut report, &own);
    request.answer(cx, report, hca.card.faults.garbage_limits)
}

/// Sets the size of ICM pages, or reports the GUID of a port.
fn mod_stat_cfg(hca: &mut Hca, cx: &mut Context, request: &mut Request) -> Result {
    const QUERY: u8 = 2;
    if request.variant != QUERY {
        let log_pages = byte(3).get(&request.inbox::<4>(cx)?);
        require!(log_pages == 0, "the model has only ICM pages of 4 KiB");
        return Ok(());
    }
    let guid = cx
        .agent()
        .port(hca.check_port((request.modifier >> 8) as u8)?)
        .guid();
    request.outbox(
        cx,
        &compose::<REPORT_SIZE>(&[(word(0x14), guid >> 32), (word(0x1c), guid)]),
    )
}

/// The model keeps no diagnostic counters, but mlx4_ib will not load without this command.
fn diag_rprt(_: &mut Hca, cx: &mut Context, request: &mut Request) -> Result {
    request.outbox(cx, &[0; 0x200])
}

fn query_port(hca: &mut Hca, cx: &mut Context, request: &mut Request) -> Result {
    require!(
        interface_revision(hca) >= NEW_PORT_COMMANDS,
        BadOpcode,
        "interface revision 2 lacks this command"
    );
    hca.port(request)?;
    let report: [u8; REPORT_SIZE] = compose(&[
        // InfiniBand only, then the MTU, widths, GIDs, P_Keys, VLANs, MACs and VLs.
        (byte(0x00), 1),
        (byte(0x01), SPEC.mtu.into()),
        (byte(0x06), 0b11),
        (bits(0x04, 7, 4), SPEC.gids.ilog2().into()),
        (bits(0x04, 3, 0), SPEC.pkeys.ilog2().into()),
        (byte(0x0a), 0x77),
        (byte(0x0b), 8),
    ]);
    request.outbox(cx, &report)
}

fn init_port(hca: &mut Hca, cx: &mut Context, request: &mut Request) -> Result {
    if interface_revision(hca) < NEW_PORT_COMMANDS {
        let mailbox = request
            .inbox::<8>(cx)
            .map_err(|error| error.blame("interface revision 2 needs a mailbox"))?;
        let mtu = half(4).u16(&mailbox);
        require!(
            mtu.is_power_of_two() && (256..=4096).contains(&mtu),
            "an MTU of {mtu} bytes"
        );
    }
    hca.open_port(cx, request)
}

fn set_port(hca: &mut Hca, cx: &mut Context, request: &mut Request) -> Result {
    const CHANGES_MTU: Field = bit(0, 22);
    const CHANGES_LANES: Field = bit(0, 21);
    const MTU: Field = bits(0, 15, 12);
    const LANES: Field = bits(0, 7, 4);
    /// The port's buffers hold this many lanes at the largest MTU.
    const LANES_AT_LARGEST_MTU: u8 = 4;
    require!(
        request.variant == 0,
        BadOpcode,
        "the ports are InfiniBand only"
    );
    let (port, mailbox) = (hca.port(request)?, request.inbox::<12>(cx)?);
    if interface_revision(hca) < NEW_PORT_COMMANDS {
        hca.set_port(cx, port, bit(0, 30).is_set(&mailbox), word(8).u32(&mailbox));
        return Ok(());
    }
    if CHANGES_MTU.is_set(&mailbox) && CHANGES_LANES.is_set(&mailbox) {
        let (mtu, lanes) = (MTU.u8(&mailbox), LANES.u8(&mailbox));
        require!(
            (1..=SPEC.mtu).contains(&mtu) && lanes.is_power_of_two(),
            "MTU code {mtu} with {lanes} VLs"
        );
        if mtu == SPEC.mtu && lanes > LANES_AT_LARGEST_MTU {
            return Err(refusal!(ExceedsLimit, "{lanes} VLs do not fit at this MTU"));
        }
        cx.agent_mut()
            .port_mut(port)
            .set_limits(mtu, lanes.ilog2() as u8 + 1);
    }
    hca.set_port(cx, port, bit(0, 0).is_set(&mailbox), word(4).u32(&mailbox));
    Ok(())
}

fn conf_special_qp(hca: &mut Hca, _: &mut Context, request: &mut Request) -> Result {
    let base = request.modifier;
    require!(
        base % 8 == 0,
        "the block of special QPs is not aligned to 8"
    );
    hca.place_special_qps(0, base)?;
    hca.place_special_qps(1, if base == 0 { 0 } else { base + 2 })
}

fn modify_cq(hca: &mut Hca, cx: &mut Context, request: &mut Request) -> Result {
    match request.variant {
        0 => hca.resize_cq(cx, request),
        // Moderation only bounds the delay of an event, so the model may add none.
        1 => hca.card.cq(request.modifier).map(drop),
        variant => Err(violation!(
            BadOpcode,
            "there is no opcode modifier {variant}"
        )),
    }
}

fn set_node(_: &mut Hca, cx: &mut Context, request: &mut Request) -> Result {
    cx.agent_mut().description = request.inbox(cx)?;
    Ok(())
}
