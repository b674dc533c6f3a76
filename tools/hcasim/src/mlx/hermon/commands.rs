// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Hermon's own commands.

use super::capabilities::{query_dev_cap, query_func, query_fw, query_hca};
use super::ports::{init_port, query_port, sense_port, set_port};
use crate::device::Context;
use crate::mlx::chip::Generation;
use crate::mlx::command::Stage::{Halted, Open, Running};
use crate::mlx::command::{command, Command, Request, REPORT_SIZE};
use crate::mlx::error::{require, violation, Result};
use crate::mlx::field::{byte, compose, word};
use crate::mlx::Hca;

pub const COMMANDS: &[Command] = &[
    command(0x03, "QUERY_DEV_CAP", Running, query_dev_cap),
    command(0x04, "QUERY_FW", Halted, query_fw),
    command(0x09, "INIT_PORT", Open, init_port),
    command(0x0b, "QUERY_HCA", Open, query_hca),
    command(0x0c, "SET_PORT", Open, set_port),
    command(0x23, "CONF_SPECIAL_QP", Open, conf_special_qp),
    command(0x2c, "MODIFY_CQ", Open, modify_cq),
    command(0x34, "MOD_STAT_CFG", Running, mod_stat_cfg),
    command(0x3a, "CONFIG_DEV", Open, keep_defaults),
    command(0x43, "QUERY_PORT", Running, query_port),
    command(0x4d, "SENSE_PORT", Running, sense_port),
    command(0x54, "QUERY_IF_STAT", Open, Hca::query_if_stat),
    command(0x56, "QUERY_FUNC", Running, query_func),
    command(0x5a, "SET_NODE", Open, set_node),
    command(0x203, "MAD_DEMUX", Open, keep_defaults),
];

/// A command whose settings are all off, and stay so. An opcode modifier makes it a query.
fn keep_defaults(hca: &mut Hca, cx: &mut Context, request: &mut Request) -> Result {
    hca.card.check_generation(Generation::ConnectX3)?;
    match request.variant {
        0 => request.inbox::<REPORT_SIZE>(cx).map(drop),
        _ => request.outbox(cx, &[0; REPORT_SIZE]),
    }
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
        1 => hca.moderate_cq(cx, request),
        variant => Err(violation!(
            BadOpcode,
            "there is no opcode modifier {variant}"
        )),
    }
}

fn set_node(_: &mut Hca, cx: &mut Context, request: &mut Request) -> Result {
    cx.set_description(request.inbox(cx)?);
    Ok(())
}
