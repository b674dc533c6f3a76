// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Starting and stopping the firmware.

use super::mapping::first_page;
use super::{Request, Stage};
use crate::device::Context;
use crate::mlx::chip::PAGE_SIZE;
use crate::mlx::error::{require, Result};
use crate::mlx::memory::Memory;
use crate::mlx::{Card, Hca};
use std::collections::BTreeSet;

const INIT_HCA_SIZE: usize = 0x200;

#[derive(Default)]
pub struct Firmware {
    pub(super) stage: Stage,
    /// The pages given by MAP_FA.
    pub(super) area: u64,
    /// The bus address of one of them.
    pub sample_page: u64,
    /// The auxiliary pages that SET_ICM_SIZE asked for, and those given.
    pub(super) aux_needed: Option<u64>,
    pub(super) aux: u64,
    pub(super) open_ports: BTreeSet<u8>,
    /// The mailbox of INIT_HCA.
    pub parameters: Vec<u8>,
}

impl Firmware {
    /// The firmware area and the auxiliary pages.
    pub fn demanded_bytes(&self) -> u64 {
        (self.area + self.aux) * PAGE_SIZE
    }

    pub fn holds_memory(&self) -> bool {
        self.area > 0
    }

    pub fn has_started(&self) -> bool {
        self.stage > Stage::Halted
    }

    pub fn is_open(&self) -> bool {
        self.stage == Stage::Open
    }

    pub fn port_is_open(&self, port: u8) -> bool {
        self.open_ports.contains(&port)
    }

    pub(super) fn check_aux(&self) -> Result {
        require!(
            self.aux_needed.is_some_and(|needed| self.aux >= needed),
            BadSystemState,
            "this needs SET_ICM_SIZE first, and all the auxiliary pages that it asks for"
        );
        Ok(())
    }
}

impl Hca {
    /// Reports a mistake in teardown. The command succeeds all the same, because a driver takes a
    /// failure for a dead card.
    pub(in crate::mlx) fn untidy(&self, cx: &Context, what: std::fmt::Arguments) {
        if !self.board.upset {
            cx.violation(what);
        }
    }

    pub(super) fn map_fa(&mut self, cx: &mut Context, request: &mut Request) -> Result {
        require!(
            self.firmware.stage == Stage::Halted,
            BadSystemState,
            "the firmware is running"
        );
        self.firmware.area += self.take_pages(cx, request)?;
        self.firmware.sample_page = first_page(cx, request)?;
        Ok(())
    }

    pub(super) fn run_fw(&mut self, cx: &mut Context, _: &mut Request) -> Result {
        let (given, needed) = (self.firmware.area, self.card.chip.spec().firmware_pages);
        require!(
            self.firmware.stage == Stage::Halted,
            BadSystemState,
            "the firmware is running"
        );
        require!(
            given >= needed,
            BadSystemState,
            "MAP_FA gave {given} of the {needed} pages needed"
        );
        self.firmware.stage = Stage::Running;
        self.board.upset = false;
        cx.agent_mut().counter_set = self.card.port_counters();
        Ok(())
    }

    pub(super) fn unmap_fa(&mut self, cx: &mut Context, request: &mut Request) -> Result {
        if self.firmware.aux > 0 {
            self.untidy(cx, format_args!("UNMAP_FA comes before UNMAP_ICM_AUX"));
            self.unmap_icm_aux(cx, request)?;
        }
        self.firmware = Firmware::default();
        Ok(())
    }

    pub(super) fn set_icm_size(&mut self, _: &mut Context, request: &mut Request) -> Result {
        /// The firmware keeps a directory of the address space, at a page for this many bytes.
        const BYTES_PER_AUX_PAGE: u64 = 4096 * PAGE_SIZE;
        let (size, max) = (request.input, self.card.chip.spec().max_icm);
        require!(
            size <= max,
            ExceedsLimit,
            "{size:#x} bytes of ICM are more than the card's {max:#x}"
        );
        require!(
            self.firmware.aux == 0,
            BadSystemState,
            "the auxiliary pages are mapped already"
        );
        request.output = size.div_ceil(BYTES_PER_AUX_PAGE) + 1;
        self.firmware.aux_needed = Some(request.output);
        Ok(())
    }

    pub(super) fn map_icm_aux(&mut self, cx: &mut Context, request: &mut Request) -> Result {
        require!(
            self.firmware.aux_needed.is_some(),
            BadSystemState,
            "this needs SET_ICM_SIZE first"
        );
        self.firmware.aux += self.take_pages(cx, request)?;
        Ok(())
    }

    pub(super) fn unmap_icm_aux(&mut self, cx: &mut Context, request: &mut Request) -> Result {
        if self.firmware.is_open() {
            self.untidy(cx, format_args!("UNMAP_ICM_AUX comes before CLOSE_HCA"));
            self.close_hca(cx, request)?;
        }
        let icm = std::mem::take(&mut self.card.memory.icm);
        if let Some((first, _)) = icm.pages(0..u64::MAX).next() {
            let bytes = icm.bytes();
            self.untidy(
                cx,
                format_args!("UNMAP_ICM_AUX leaves {bytes} bytes of ICM mapped, from {first:#x}"),
            );
        }
        self.firmware.aux = 0;
        Ok(())
    }

    pub(super) fn init_hca(&mut self, cx: &mut Context, request: &mut Request) -> Result {
        require!(
            !self.firmware.is_open(),
            BadSystemState,
            "the HCA is open already"
        );
        self.firmware.check_aux()?;
        self.firmware.parameters = request.inbox::<INIT_HCA_SIZE>(cx)?.to_vec();
        let tables = self
            .card
            .chip
            .tables(&self.card, &self.firmware.parameters)?;
        tables.check(&self.card.memory.icm)?;
        self.card.memory.tables = tables;
        self.check_new_icm(cx, 0..u64::MAX)
            .inspect_err(|_| self.card.memory.tables = Default::default())?;
        self.firmware.stage = Stage::Open;
        Ok(())
    }

    pub(super) fn close_hca(&mut self, cx: &mut Context, _: &mut Request) -> Result {
        let left: Vec<_> = (self.census().into_iter())
            .filter(|&(kind, count)| count > 0 && !(self.card.faults.ipxe && kind == "MPTs"))
            .map(|(kind, count)| format!("{kind}: {count}"))
            .collect();
        if !left.is_empty() {
            self.untidy(
                cx,
                format_args!("CLOSE_HCA leaves objects behind ({})", left.join(", ")),
            );
        }
        for port in std::mem::take(&mut self.firmware.open_ports) {
            cx.set_port_open(port, false);
        }
        let icm = std::mem::take(&mut self.card.memory.icm);
        self.card = Card::new(self.card.chip, std::mem::take(&mut self.card.faults));
        self.card.memory = Memory {
            icm,
            ..Memory::default()
        };
        self.qps = Default::default();
        self.firmware.stage = Stage::Running;
        Ok(())
    }
}
