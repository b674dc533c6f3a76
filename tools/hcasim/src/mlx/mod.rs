// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Mellanox adapters: Hermon and the later ConnectX cards, the mem-free Arbel, and Sinai.
//!
//! Commands, context memory, queues and the transport are written once. A [`chip::Chip`] supplies
//! the limits, layouts and doorbells that set one chip apart.

mod arbel;
mod checksum;
mod chip;
mod command;
mod counters;
mod cq;
mod doorbell;
mod eq;
mod error;
mod faults;
mod field;
mod hermon;
mod lying;
mod memory;
mod moderation;
mod multicast;
mod port_events;
mod power;
mod qp;
mod record;
mod registers;
mod reset;
mod segmentation;
mod srq;
mod timer;
pub mod virtual_function;

use crate::agent::{NodeSpec, PortState};
use crate::device::{Context, Device, Usage};
use crate::packet::Packet;
use crate::pci::Description;
use chip::Chip;
use std::collections::BTreeMap;
use timer::Timer;

pub fn hermon(_adapter: usize) -> Box<dyn Device> {
    Box::new(Hca::new(&hermon::HERMON))
}

pub fn connectx2(_adapter: usize) -> Box<dyn Device> {
    Box::new(Hca::new(&hermon::CONNECTX2))
}

pub fn connectx3(_adapter: usize) -> Box<dyn Device> {
    Box::new(Hca::new(&hermon::CONNECTX3))
}

pub fn connectx3_pro(_adapter: usize) -> Box<dyn Device> {
    Box::new(Hca::new(&hermon::CONNECTX3_PRO))
}

pub fn arbel(_adapter: usize) -> Box<dyn Device> {
    Box::new(Hca::new(&arbel::ARBEL))
}

pub fn sinai(_adapter: usize) -> Box<dyn Device> {
    Box::new(Hca::new(&arbel::SINAI))
}

/// What a QP uses while it works. All but the faults is lost in a reset.
struct Card {
    chip: &'static dyn Chip,
    faults: faults::Faults,
    memory: memory::Memory,
    records: record::Records,
    events: eq::Events,
    cqs: BTreeMap<u32, cq::Cq>,
    /// The CQ that was made last.
    newest_cq: Option<u32>,
    srqs: BTreeMap<u32, srq::Srq>,
    groups: multicast::Groups,
    counters: counters::Counters,
}

impl Card {
    fn new(chip: &'static dyn Chip, faults: faults::Faults) -> Self {
        Self {
            chip,
            faults,
            memory: Default::default(),
            records: Default::default(),
            events: Default::default(),
            cqs: BTreeMap::new(),
            newest_cq: None,
            srqs: BTreeMap::new(),
            groups: Default::default(),
            counters: Default::default(),
        }
    }
}

struct Hca {
    card: Card,
    qps: qp::Qps,
    firmware: command::Firmware,
    register: command::Register,
    doorbells: doorbell::Partial,
    board: reset::Board,
    commands: u64,
}

impl Hca {
    fn new(chip: &'static dyn Chip) -> Self {
        Self {
            card: Card::new(chip, Default::default()),
            qps: Default::default(),
            firmware: Default::default(),
            register: Default::default(),
            doorbells: Default::default(),
            board: Default::default(),
            commands: 0,
        }
    }

    /// Forgets all that a driver has set up.
    fn wipe(&mut self) {
        let faults = std::mem::take(&mut self.card.faults);
        let fresh = Self::new(self.card.chip);
        *self = Self {
            board: self.board,
            commands: self.commands,
            ..fresh
        };
        self.card.faults = faults;
    }

    /// How many objects of each kind the firmware owns.
    fn census(&self) -> [(&'static str, usize); 6] {
        [
            ("QPs", self.qps.count()),
            ("SRQs", self.card.srqs.len()),
            ("CQs", self.card.cqs.len()),
            ("EQs", self.card.events.count()),
            ("MPTs", self.card.memory.regions.count()),
            ("multicast groups", self.card.groups.count(self.card.chip)),
        ]
    }
}

impl Device for Hca {
    fn pci(&self) -> Description {
        self.card.chip.spec().pci()
    }

    fn infiniband(&self) -> Option<NodeSpec> {
        Some(self.card.chip.spec().node())
    }

    fn power_on(&mut self, cx: &mut Context) {
        self.lose_power(cx);
    }

    fn bar_read(&mut self, cx: &mut Context, bar: u8, offset: u64, data: &mut [u8]) {
        let result = self.read_register(cx, bar, offset, data);
        self.card
            .settle(cx, format_args!("read of BAR{bar}+{offset:#x}"), result);
    }

    fn bar_write(&mut self, cx: &mut Context, bar: u8, offset: u64, data: &[u8]) {
        let result = self.write_register(cx, bar, offset, data);
        self.card
            .settle(cx, format_args!("write to BAR{bar}+{offset:#x}"), result);
    }

    fn config_write(&mut self, cx: &mut Context, offset: usize, data: &[u8]) {
        let result = self.check_config_write(cx, offset, data);
        self.card.settle(
            cx,
            format_args!("write to configuration offset {offset:#x}"),
            result,
        );
    }

    fn timer(&mut self, cx: &mut Context, token: u64) {
        match Timer::from_token(token) {
            Timer::ResetBegins => self.begin_reset(cx),
            Timer::ResetEnds => self.end_reset(cx),
            Timer::Command => self.run_delayed_command(cx),
            Timer::CutOff => self.miss_reset(cx),
            Timer::Chatter => self.chatter(cx),
            Timer::Flood => self.flood(cx),
            Timer::Moderation(cq) => self.card.end_moderation(cx, cq),
            Timer::Work(qp) => self.with_qp(cx, qp, |engine| engine.run()),
            Timer::Retry(qp) => self.with_qp(cx, qp, |engine| engine.retry()),
        }
    }

    fn receive(&mut self, cx: &mut Context, port: u8, packet: Packet) {
        if !self.card.faults.is_absent() {
            self.deliver(cx, port, &packet, None);
        }
    }

    fn port_state_changed(&mut self, cx: &mut Context, port: u8, state: PortState) {
        // No event marks INIT or ARMED, or the loss of a link that the driver has closed.
        let active = state == PortState::Active;
        if active || state == PortState::Down && self.firmware.port_is_open(port) {
            self.card.raise(cx, eq::Event::Port { port, active });
        }
    }

    fn fault(&mut self, cx: &mut Context, name: &str, arguments: &[&str]) -> anyhow::Result<()> {
        match name {
            "back" => self.come_back(cx),
            "cq-error" | "cq-overrun" => {
                self.card
                    .inject_cq_error(cx, name == "cq-overrun", arguments)?
            }
            "event" => self.card.inject_event(cx, arguments)?,
            "left-running" => self.leave_running(cx)?,
            _ => self.card.faults.set(name, arguments)?,
        }
        self.update_presence(cx);
        self.resume_faults(cx);
        if self.card.faults.early_fetch {
            self.qps.wake_all(cx);
        }
        Ok(())
    }

    fn usage(&self) -> Usage {
        Usage {
            commands: self.commands,
            icm_bytes: self.card.memory.icm.bytes(),
            firmware_bytes: self.firmware.demanded_bytes(),
            live_objects: self.census().iter().map(|(_, count)| *count as u64).sum(),
            running: self.is_running(),
            armed: self.card.faults.is_armed(),
            flood_left: self.card.faults.lies.flood_left(),
        }
    }
}
