// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Firmware commands: the table of those that the chips share, and their mailboxes.

mod firmware;
mod mapping;
mod ports;
mod queries;
mod register;

pub use firmware::Firmware;
pub use queries::{firmware_report, limits_report, REPORT_SIZE};
pub use register::{Register, REGISTER_SIZE};

use super::chip::{Chip, PAGE_SIZE};
use super::error::{require, Result};
use super::Hca;
use crate::device::Context;
use std::cell::Cell;
use Stage::{Halted, Open, Running};

/// How far the firmware has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Stage {
    #[default]
    Halted,
    /// After RUN_FW.
    Running,
    /// After INIT_HCA.
    Open,
}

type Handler = fn(&mut Hca, &mut Context, &mut Request) -> Result;

pub struct Command {
    opcode: u16,
    name: &'static str,
    /// The earliest stage that accepts the command.
    stage: Stage,
    handler: Handler,
}

pub const fn command(opcode: u16, name: &'static str, stage: Stage, handler: Handler) -> Command {
    Command {
        opcode,
        name,
        stage,
        handler,
    }
}

#[rustfmt::skip]
const SHARED: &[Command] = &[
    command(0xfff, "MAP_FA", Halted, Hca::map_fa),
    command(0xffe, "UNMAP_FA", Halted, Hca::unmap_fa),
    command(0xff6, "RUN_FW", Halted, Hca::run_fw),
    command(0xffd, "SET_ICM_SIZE", Running, Hca::set_icm_size),
    command(0xffc, "MAP_ICM_AUX", Running, Hca::map_icm_aux),
    command(0xffb, "UNMAP_ICM_AUX", Running, Hca::unmap_icm_aux),
    command(0xffa, "MAP_ICM", Running, Hca::map_icm),
    command(0xff9, "UNMAP_ICM", Running, Hca::unmap_icm),
    command(0x06, "QUERY_ADAPTER", Running, Hca::query_adapter),
    command(0x07, "INIT_HCA", Running, Hca::init_hca),
    command(0x08, "CLOSE_HCA", Open, Hca::close_hca),
    command(0x0a, "CLOSE_PORT", Open, Hca::close_port),
    command(0x0d, "SW2HW_MPT", Open, Hca::sw2hw_mpt),
    command(0x0f, "HW2SW_MPT", Open, Hca::hw2sw_mpt),
    command(0x11, "WRITE_MTT", Open, Hca::write_mtt),
    command(0x2f, "SYNC_TPT", Open, Hca::sync_tpt),
    command(0x12, "MAP_EQ", Open, Hca::map_eq),
    command(0x13, "SW2HW_EQ", Open, Hca::sw2hw_eq),
    command(0x14, "HW2SW_EQ", Open, Hca::hw2sw_eq),
    command(0x15, "QUERY_EQ", Open, Hca::query_eq),
    command(0x16, "SW2HW_CQ", Open, Hca::sw2hw_cq),
    command(0x17, "HW2SW_CQ", Open, Hca::hw2sw_cq),
    command(0x18, "QUERY_CQ", Open, Hca::query_cq),
    command(0x35, "SW2HW_SRQ", Open, Hca::sw2hw_srq),
    command(0x36, "HW2SW_SRQ", Open, Hca::hw2sw_srq),
    command(0x37, "QUERY_SRQ", Open, Hca::query_srq),
    command(0x40, "ARM_SRQ", Open, Hca::arm_srq),
    command(0x19, "RST2INIT_QP", Open, Hca::rst2init),
    command(0x2d, "INIT2INIT_QP", Open, Hca::init2init),
    command(0x1a, "INIT2RTR_QP", Open, Hca::init2rtr),
    command(0x1b, "RTR2RTS_QP", Open, Hca::rtr2rts),
    command(0x1c, "RTS2RTS_QP", Open, Hca::rts2rts),
    command(0x1d, "SQERR2RTS_QP", Open, Hca::sqerr2rts),
    command(0x1f, "RTS2SQD_QP", Open, Hca::rts2sqd),
    command(0x38, "SQD2SQD_QP", Open, Hca::sqd2sqd),
    command(0x20, "SQD2RTS_QP", Open, Hca::sqd2rts),
    command(0x1e, "2ERR_QP", Open, Hca::any2err),
    command(0x21, "2RST_QP", Open, Hca::any2rst),
    command(0x22, "QUERY_QP", Open, Hca::query_qp),
    command(0x24, "MAD_IFC", Open, Hca::mad_ifc),
    command(0x25, "READ_MGM", Open, Hca::read_mgm),
    command(0x26, "WRITE_MGM", Open, Hca::write_mgm),
    command(0x27, "MGID_HASH", Open, Hca::mgid_hash),
    command(0x30, "DIAG_RPRT", Open, Hca::diag_rprt),
    command(0x31, "NOP", Running, |_, _, _| Ok(())),
];

fn find(chip: &dyn Chip, opcode: u16) -> Option<&'static Command> {
    chip.commands()
        .iter()
        .chain(SHARED)
        .find(|command| command.opcode == opcode)
}

/// Whether any chip has a command with this name.
pub fn exists(name: &str) -> bool {
    let mut all = [SHARED, super::hermon::COMMANDS, super::arbel::COMMANDS]
        .into_iter()
        .flatten();
    all.any(|command| command.name == name)
}

/// One use of a command.
pub struct Request {
    pub opcode: u16,
    /// The opcode modifier.
    pub variant: u8,
    /// The input modifier.
    pub modifier: u32,
    /// An immediate value, or the address of a mailbox.
    pub input: u64,
    /// The address of a mailbox, which an immediate result replaces.
    pub output: u64,
    token: u16,
    by_event: bool,
    /// The bytes written to the output mailbox.
    pub answered: Cell<usize>,
}

fn mailbox(address: u64) -> Result<u64> {
    require!(
        address != 0 && address % PAGE_SIZE == 0,
        "the mailbox address {address:#x} is null or not aligned to 4 KiB"
    );
    Ok(address)
}

impl Request {
    pub fn inbox<const N: usize>(&self, cx: &Context) -> Result<[u8; N]> {
        Ok(cx.dma.read_array(mailbox(self.input)?)?)
    }

    /// A mailbox with a header, and as many items as the input modifier says.
    pub fn inbox_list(&self, cx: &Context, header: usize, item: usize) -> Result<Vec<u8>> {
        let size = header + self.modifier as usize * item;
        require!(
            size as u64 <= PAGE_SIZE,
            "{} entries overflow the mailbox",
            self.modifier
        );
        let mut list = vec![0; size];
        cx.dma.read(mailbox(self.input)?, &mut list)?;
        Ok(list)
    }

    pub fn outbox(&self, cx: &Context, answer: &[u8]) -> Result {
        cx.dma.write(mailbox(self.output)?, answer)?;
        self.answered.set(answer.len());
        Ok(())
    }

    /// Returns the last state of an object, unless the opcode modifier declines it.
    pub fn return_context(&self, cx: &Context, context: &[u8]) -> Result {
        match self.variant & 1 {
            0 => self.outbox(cx, context),
            _ => Ok(()),
        }
    }
}
