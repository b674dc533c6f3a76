// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The adapters and the fabric together, and the order in which things happen to them.

use crate::capture::{Capture, Medium};
use crate::device::{Context, Device, Tally, Usage};
use crate::dma::Dma;
use crate::ethernet::Segment;
use crate::fabric::{Fabric, News};
use crate::pci::Function;
use crate::timers::Timers;
use crate::violations::Violations;
use std::time::Duration;

pub struct Adapter {
    device: Box<dyn Device>,
    pub pci: Function,
    pub dma: Dma,
    pub violations: Violations,
    pub tally: Tally,
    timers: Timers<u64>,
    pub mmio_reads: u64,
    pub mmio_writes: u64,
}

impl Adapter {
    pub fn usage(&self) -> Usage {
        self.device.usage()
    }
}

pub struct World {
    pub adapters: Vec<Adapter>,
    pub fabric: Fabric,
    pub segment: Segment,
    capture: Option<Capture>,
    /// The adapter whose timer ran last, so that all get a turn.
    last_served: usize,
}

impl World {
    pub fn new(
        devices: Vec<Box<dyn Device>>,
        mut fabric: Fabric,
        capture: Option<Capture>,
    ) -> Self {
        let adapter = |(number, device): (usize, Box<dyn Device>)| {
            let violations = Violations::new(number);
            Adapter {
                pci: Function::new(&device.pci()),
                device,
                dma: Dma::new(violations.clone()),
                violations,
                tally: Tally::default(),
                timers: Timers::default(),
                mmio_reads: 0,
                mmio_writes: 0,
            }
        };
        fabric.tapped = capture.as_ref().map(|_| Vec::new());
        let mut segment = Segment::default();
        segment.tapped = fabric.tapped.clone();
        (0..devices.len())
            .filter(|&number| devices[number].has_ethernet())
            .for_each(|number| segment.attach(number));
        let adapters = devices.into_iter().enumerate().map(adapter).collect();
        let mut world = Self {
            adapters,
            fabric,
            segment,
            capture,
            last_served: 0,
        };
        (0..world.adapters.len()).for_each(|adapter| world.power_cycle(adapter));
        world
    }

    pub fn now(&self) -> Duration {
        self.fabric.now
    }

    pub fn set_time(&mut self, now: Duration) {
        self.fabric.now = now;
    }

    /// Calls into a model.
    pub fn call<T>(
        &mut self,
        number: usize,
        call: impl FnOnce(&mut dyn Device, &mut Context) -> T,
    ) -> T {
        let adapter = &mut self.adapters[number];
        let mut cx = Context {
            pci: &mut adapter.pci,
            dma: &adapter.dma,
            tally: &mut adapter.tally,
            now: self.fabric.now,
            violations: &adapter.violations,
            timers: &mut adapter.timers,
            adapter: number,
            segment: &mut self.segment,
            fabric: &mut self.fabric,
        };
        let result = call(adapter.device.as_mut(), &mut cx);
        adapter.follow_config();
        result
    }

    pub fn power_cycle(&mut self, number: usize) {
        let adapter = &mut self.adapters[number];
        adapter.timers = Timers::default();
        adapter.pci.config.clear();
        adapter.dma.forget_bus_master();
        adapter.pci.config.set_responding(true);
        adapter.follow_config();
        if let Some(node) = self.fabric.adapter_node(number) {
            self.fabric.reset_node(node);
        }
        self.call(number, |device, cx| {
            device.power_on(cx);
            cx.trust_again();
        });
    }

    pub fn bar_read(&mut self, number: usize, bar: u8, offset: u64, data: &mut [u8]) {
        self.adapters[number].mmio_reads += 1;
        data.fill(0);
        self.call(number, |device, cx| device.bar_read(cx, bar, offset, data));
    }

    pub fn bar_write(&mut self, number: usize, bar: u8, offset: u64, data: &[u8]) {
        self.adapters[number].mmio_writes += 1;
        self.call(number, |device, cx| device.bar_write(cx, bar, offset, data));
    }

    pub fn config_read(&mut self, number: usize, offset: usize, data: &mut [u8]) {
        self.call(number, |device, cx| {
            device.config_read(cx, offset, data.len());
            cx.pci.config.read(offset, data);
        });
    }

    pub fn config_write(&mut self, number: usize, offset: usize, data: &[u8]) {
        self.call(number, |device, cx| {
            device.config_write(cx, offset, data);
            cx.pci.config.write(offset, data);
        });
    }

    /// Does the next thing that is due, if there is one. Packets go before timers, so a slow host
    /// never makes a model time out on an answer that is already on its way.
    pub fn step(&mut self) -> bool {
        self.record();
        if self.fabric.has_events() {
            if let Some((number, port, news)) = self.fabric.step() {
                self.call(number, |device, cx| match news {
                    News::Packet(packet) => device.receive(cx, port, packet),
                    News::State(state) => device.port_state_changed(cx, port, state),
                });
            }
            return true;
        }
        if let Some((number, frame)) = self.segment.arrivals.pop_front() {
            self.call(number, |device, cx| device.receive_frame(cx, frame));
            return true;
        }
        self.fabric.do_chore() || self.run_timer()
    }

    fn run_timer(&mut self) -> bool {
        for _ in 0..self.adapters.len() {
            self.last_served = (self.last_served + 1) % self.adapters.len();
            if let Some(token) = self.adapters[self.last_served]
                .timers
                .pop_due(self.fabric.now)
            {
                self.call(self.last_served, |device, cx| device.timer(cx, token));
                return true;
            }
        }
        false
    }

    /// When [`World::step`] will next have something to do.
    pub fn next_deadline(&self) -> Option<Duration> {
        let timers = self
            .adapters
            .iter()
            .filter_map(|adapter| adapter.timers.next_deadline());
        let in_flight =
            (self.fabric.has_events() || !self.segment.arrivals.is_empty()).then_some(self.now());
        timers
            .chain(self.fabric.next_chore())
            .chain(in_flight)
            .min()
    }

    fn record(&mut self) {
        let Some(capture) = &mut self.capture else {
            return;
        };
        for (medium, tapped) in [
            (Medium::InfiniBand, &mut self.fabric.tapped),
            (Medium::Ethernet, &mut self.segment.tapped),
        ] {
            tapped
                .iter_mut()
                .flat_map(|packets| packets.drain(..))
                .for_each(|packet| capture.record(medium, &packet));
        }
    }

    pub fn finish_capture(&mut self) -> std::io::Result<()> {
        self.record();
        self.capture.take().map_or(Ok(()), Capture::finish)
    }
}

impl Adapter {
    /// Applies the bits of configuration space that gate DMA and INTx.
    fn follow_config(&mut self) {
        self.dma.set_bus_master(self.pci.config.bus_master());
        self.pci.update_intx();
    }
}
