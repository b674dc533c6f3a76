// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The Ammasso AMSO1100, an iWARP adapter, as its driver in Linux 4.4 shows it.

mod faults;
mod firmware;
mod memory;
mod nic;
mod packed;
mod queues;
mod registers;
mod requests;
#[cfg(test)]
mod tests;
mod wire;

use crate::device::{Context, Device, Usage};
use crate::ethernet::{self, Mac};
use crate::lies::FLOOD_INTERVAL;
use crate::pci::{Bar, Description};
use faults::Faults;
use firmware::messages::{require, Failure};
use firmware::Firmware;
use memory::{Memory, Queue, ARMED, CONTROL_SIZE, HOST_INDEX, NOTIFICATION};
use nic::Nic;
use queues::Inbound;
use registers::Registers;
use std::fmt::Display;
use std::time::Duration;

const VENDOR_ID: u16 = 0x18b8;
const DEVICE_ID: u16 = 0xb001;
const ETHERNET_CLASS: u32 = 0x02_0000;
const REGISTER_BAR: u8 = 0;
const MEMORY_BAR: u8 = 4;
/// The model's timers.
const RUN: u64 = 0;
const FLOOD: u64 = 1;

struct Amso1100 {
    number: u8,
    registers: Registers,
    memory: Memory,
    nic: Nic,
    requests: Inbound,
    firmware: Option<Firmware>,
    faults: Faults,
    commands: u64,
}

/// Reports the violation in `outcome`, if there is one.
fn judge(cx: &Context, what: impl Display, outcome: Result<(), Failure>) {
    if let Err(Failure::Violation(why)) = outcome {
        cx.violation(format_args!("{what}: {why}"));
    }
}

/// Locally administered addresses: 0 for the host's use, and 1 for RDMA.
fn mac(adapter: u8, which: u8) -> Mac {
    [0x02, 0x18, 0xb8, 0x00, which, adapter.wrapping_add(1)]
}

/// An access to BAR4, by its offset in the part that holds all of it.
enum Place {
    Window(usize),
    Rings(usize),
}

fn place(bar: u8, offset: u64, length: usize) -> Option<Place> {
    let within = |start: u64, size: usize| {
        let offset = offset.checked_sub(start)? as usize;
        (bar == MEMORY_BAR && offset.checked_add(length)? <= size).then_some(offset)
    };
    within(memory::WINDOW, memory::SIZE)
        .map(Place::Window)
        .or(within(nic::RINGS, nic::SIZE).map(Place::Rings))
}

pub fn create(adapter: usize) -> Box<dyn Device> {
    Box::new(Amso1100::new(adapter))
}

impl Amso1100 {
    fn new(adapter: usize) -> Self {
        let number = adapter as u8;
        let mut memory = Memory::new(mac(number, 0), mac(number, 1));
        Self {
            number,
            registers: Registers::default(),
            requests: requests::empty_queue(&mut memory),
            memory,
            nic: Nic::default(),
            firmware: None,
            faults: Faults::default(),
            commands: 0,
        }
    }

    fn rdma_mac(&self) -> Mac {
        mac(self.number, 1)
    }

    fn restart(&mut self) {
        let lasting = std::mem::take(&mut self.faults.lasting);
        *self = Self {
            commands: self.commands,
            ..Self::new(self.number.into())
        };
        self.faults.lasting = lasting;
    }

    fn write_window(&mut self, offset: usize, data: &[u8]) -> Result<(), Failure> {
        let extent = |queue| match queue {
            Queue::Requests => Some((self.requests.depth, self.requests.size())),
            other => self.firmware.as_ref()?.extent(other),
        };
        let owner = Queue::at(offset).and_then(|queue| Some((queue, extent(queue)?)));
        let Some((queue, (depth, _))) =
            owner.filter(|(queue, (_, size))| offset + data.len() <= queue.control() + size)
        else {
            return require(false, "no queue is there");
        };
        self.memory.put(offset, data);
        let firmware = self.firmware.as_mut();
        match (offset - queue.control(), data.len(), queue) {
            (CONTROL_SIZE.., ..) | (NOTIFICATION, 1, Queue::Completions(_)) => Ok(()),
            (ARMED, 1, Queue::Completions(cq)) => {
                firmware.map_or(Ok(()), |firmware| firmware.note_arming(&self.memory, cq))
            }
            (HOST_INDEX, 2, _) => {
                require(
                    self.memory.host_index(queue) < depth,
                    "the index is beyond the queue",
                )?;
                firmware.map_or(Ok(()), |firmware| firmware.fetch(&self.memory, queue))
            }
            _ => require(
                false,
                "a control block takes only its index, and a CQ's two bytes, each by itself",
            ),
        }
    }

    /// Does all that the host or the wire has given the card to do.
    fn run(&mut self, cx: &mut Context) {
        cx.pci.config.set_responding(!self.faults.lasting.gone);
        if self.faults.lasting.lies.flood_left() > 0 && !cx.timer_is_set(FLOOD) {
            cx.set_timer(FLOOD, FLOOD_INTERVAL);
        }
        if !self.faults.is_idle() {
            self.nic.quiesce();
            while let Some(frame) = self.nic.transmit(cx) {
                self.registers.signal_network();
                self.send_frame(cx, frame);
            }
            self.firmware
                .iter_mut()
                .for_each(|firmware| firmware.tcp.now = cx.now);
            self.serve_requests(cx);
            self.run_firmware(cx);
        }
        cx.pci
            .set_intx(self.registers.interrupting() && !self.faults.lasting.gone);
    }

    fn run_firmware(&mut self, cx: &mut Context) {
        let Some(firmware) = &mut self.firmware else {
            return;
        };
        firmware.run(cx.dma, !self.faults.mpa1);
        firmware.corrupt_reports(cx, &mut self.faults.lasting.lies);
        firmware.deliver(cx.dma, &mut self.memory, &mut self.registers);
        match firmware.tcp.delay() {
            Some(delay) => cx.set_timer(RUN, delay.max(Duration::from_millis(1))),
            None => cx.cancel_timer(RUN),
        }
        self.send_frames(cx);
    }

    /// Sends the frames of the card's own stack, which also hears those that are meant for itself.
    fn send_frames(&mut self, cx: &mut Context) {
        for frame in self
            .firmware
            .as_mut()
            .map(|firmware| firmware.tcp.take_frames())
            .unwrap_or_default()
        {
            self.offer_to_stack(cx, &frame);
            if ethernet::destination(&frame) != self.rdma_mac() {
                self.send_frame(cx, frame);
            }
        }
    }

    fn send_frame(&self, cx: &mut Context, frame: Vec<u8>) {
        if !self.faults.unplugged && !frame.is_empty() {
            cx.send_frame(frame);
        }
    }

    fn offer_to_stack(&mut self, cx: &mut Context, frame: &[u8]) {
        if let Some(firmware) = self
            .firmware
            .as_mut()
            .filter(|firmware| firmware.tcp.wants(frame))
        {
            firmware.tcp.now = cx.now;
            firmware.receive(frame.to_vec());
            cx.set_timer(RUN, Duration::ZERO);
        }
    }
}

impl Device for Amso1100 {
    fn pci(&self) -> Description {
        let bar = |index, size| Bar {
            index,
            size,
            is_64_bit: true,
            prefetchable: index != REGISTER_BAR,
        };
        Description {
            vendor: VENDOR_ID,
            device: DEVICE_ID,
            revision: 1,
            class: ETHERNET_CLASS,
            bars: vec![
                bar(REGISTER_BAR, registers::SIZE),
                bar(2, 2 << 20),
                bar(MEMORY_BAR, 256 << 20),
            ],
            capabilities: Vec::new(),
        }
    }

    fn has_ethernet(&self) -> bool {
        true
    }

    fn power_on(&mut self, cx: &mut Context) {
        if self.faults.lasting.strict_shutdown && self.firmware.is_some() {
            cx.violation("the firmware still runs when the machine stops");
        }
        self.restart();
        self.run(cx);
    }

    fn bar_read(&mut self, cx: &mut Context, bar: u8, offset: u64, data: &mut [u8]) {
        if self.faults.lasting.gone {
            return data.fill(0xff);
        }
        let length = data.len();
        match place(bar, offset, length) {
            Some(Place::Rings(offset)) => data.copy_from_slice(&self.nic.rings[offset..][..length]),
            Some(Place::Window(offset)) => {
                data.copy_from_slice(&self.memory.bytes[offset..][..length]);
                if let (Some(Queue::Completions(cq)), Some(firmware)) =
                    (Queue::at(offset), &mut self.firmware)
                {
                    firmware.note_read_back(cq);
                }
            }
            None if (bar, length) == (REGISTER_BAR, 4) => {
                data.copy_from_slice(&self.registers.read(cx, offset).to_le_bytes())
            }
            None => cx.violation(format_args!(
                "read of {length} bytes at {offset:#x} in BAR{bar}"
            )),
        }
    }

    fn bar_write(&mut self, cx: &mut Context, bar: u8, offset: u64, data: &[u8]) {
        if self.faults.lasting.gone {
            return;
        }
        let outcome = match (place(bar, offset, data.len()), <[u8; 4]>::try_from(data)) {
            (Some(Place::Window(offset)), _) => {
                let outcome = self.write_window(offset, data);
                let fills_a_slot =
                    Queue::at(offset).is_some_and(|queue| offset >= queue.control() + CONTROL_SIZE);
                if fills_a_slot && outcome.is_ok() {
                    return;
                }
                outcome
            }
            (Some(Place::Rings(offset)), _) => {
                let is_safe = self.faults.silent || !self.nic.takes_back_a_buffer(offset, data);
                self.nic.write(offset, data);
                require(
                    is_safe,
                    "a ready receive descriptor may change only after reception is quiesced",
                )
            }
            (None, Ok(word)) if bar == REGISTER_BAR => {
                match (
                    self.registers.write(cx, offset, u32::from_le_bytes(word)),
                    &mut self.firmware,
                ) {
                    (Some(hint), Some(firmware)) => firmware.take_hint(hint),
                    (hint, _) => require(hint.is_none(), "a hint came before INIT"),
                }
            }
            (None, _) => require(false, "nothing there takes it"),
        };
        judge(
            cx,
            format_args!("write of {} bytes at {offset:#x} in BAR{bar}", data.len()),
            outcome,
        );
        self.run(cx);
    }

    fn timer(&mut self, cx: &mut Context, token: u64) {
        if let (FLOOD, Some(firmware), false) = (token, &mut self.firmware, self.faults.is_idle()) {
            firmware.flood(
                cx,
                &mut self.memory,
                &mut self.registers,
                &mut self.faults.lasting.lies,
            );
        }
        self.run(cx);
    }

    fn receive_frame(&mut self, cx: &mut Context, frame: Vec<u8>) {
        if self.faults.is_idle() || self.faults.unplugged {
            return;
        }
        self.offer_to_stack(cx, &frame);
        let destination = ethernet::destination(&frame);
        if (destination == mac(self.number, 0) || ethernet::is_group(destination))
            && self.nic.receive(cx, &frame)
        {
            self.memory
                .set_receive_position(self.nic.receive_position());
            self.registers.signal_network();
            cx.pci.set_intx(self.registers.interrupting());
        }
    }

    fn fault(&mut self, cx: &mut Context, name: &str, arguments: &[&str]) -> anyhow::Result<()> {
        self.inject(cx, name, arguments)?;
        self.run(cx);
        Ok(())
    }

    fn usage(&self) -> Usage {
        let live_objects = self.firmware.as_ref().map_or(0, Firmware::live_objects) as u64;
        Usage {
            commands: self.commands,
            icm_bytes: 0,
            firmware_bytes: 0,
            live_objects,
            running: self.firmware.is_some(),
            armed: self.faults.refusal.is_some() || self.faults.patch.is_some(),
            flood_left: self.faults.lasting.lies.flood_left(),
        }
    }
}
