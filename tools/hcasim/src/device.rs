// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a model of an adapter implements, and what it is given to work with.

use crate::agent::{Agent, NodeSpec, Origin, PortState};
use crate::dma::Dma;
use crate::ethernet::{Segment, Station};
use crate::fabric::{Fabric, NodeId};
use crate::mad::Mad;
use crate::packet::Packet;
use crate::pci::{Description, Function};
use crate::timers::Timers;
use crate::violations::Violations;
use anyhow::{bail, Context as _, Result};
use std::fmt::Display;
use std::time::Duration;

/// The figures of `simctl stats` that only the model knows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// Firmware commands since hcasim started.
    pub commands: u64,
    /// Context memory mapped now.
    pub icm_bytes: u64,
    /// Host memory that the firmware demanded for itself, and has now.
    pub firmware_bytes: u64,
    /// Objects that the firmware owns now.
    pub live_objects: u64,
    /// The firmware has host memory to work with.
    pub running: bool,
    /// A fault is waiting for the command that it will fail.
    pub armed: bool,
    /// The entries that floods have yet to write.
    pub flood_left: u64,
}

/// What a model counts for `simctl stats`, since hcasim started.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// WQEs that were copied to a BlueFlame page.
    pub blueflame: u64,
    /// WQEs that the card cut into TCP segments.
    pub lso: u64,
    /// Moves of a QP to its alternate path.
    pub migrations: u64,
    /// Entries and replies that a fault has spoilt or made up.
    pub corrupted: u64,
    /// Resets of the chip by its driver.
    pub resets: u64,
    /// Entries into D3hot.
    pub suspends: u64,
}

/// A model of an adapter. Calls never overlap. Each should return within about a millisecond,
/// and leave further work to a timer with no delay.
pub trait Device: Send {
    fn pci(&self) -> Description;

    /// The InfiniBand side of the adapter, if it has one.
    fn infiniband(&self) -> Option<NodeSpec> {
        None
    }

    /// Whether the adapter is on the Ethernet segment.
    fn has_ethernet(&self) -> bool {
        false
    }

    /// Power comes on: at the start, and when the machine resets or goes away. Configuration space
    /// is already cleared, the timers are cancelled and the ports are closed.
    fn power_on(&mut self, cx: &mut Context);

    /// `data` starts as zeros.
    fn bar_read(&mut self, cx: &mut Context, bar: u8, offset: u64, data: &mut [u8]);

    fn bar_write(&mut self, cx: &mut Context, bar: u8, offset: u64, data: &[u8]);

    /// Called before configuration space answers a read.
    fn config_read(&mut self, _cx: &mut Context, _offset: usize, _length: usize) {}

    /// Called before configuration space takes a write.
    fn config_write(&mut self, _cx: &mut Context, _offset: usize, _data: &[u8]) {}

    /// A timer set by [`Context::set_timer`] has run out.
    fn timer(&mut self, cx: &mut Context, token: u64);

    /// A packet for the port's LID, a multicast LID or the permissive LID has arrived, in a port
    /// state that admits it. P_Keys and Q_Keys are the model's to check.
    fn receive(&mut self, _cx: &mut Context, _port: u8, _packet: Packet) {}

    fn port_state_changed(&mut self, _cx: &mut Context, _port: u8, _state: PortState) {}

    /// An Ethernet frame has arrived, without its checksum.
    fn receive_frame(&mut self, _cx: &mut Context, _frame: Vec<u8>) {}

    /// `simctl fault N NAME ARGUMENT...`
    fn fault(&mut self, _cx: &mut Context, name: &str, _arguments: &[&str]) -> Result<()> {
        bail!("this model has no fault called {name:?}")
    }

    fn usage(&self) -> Usage;
}

/// An argument of a fault: decimal, or hexadecimal after `0x`.
pub(crate) fn number<T: TryFrom<u64>>(text: &str) -> Result<T> {
    let parsed = text
        .strip_prefix("0x")
        .map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16));
    parsed
        .ok()
        .and_then(|value| T::try_from(value).ok())
        .with_context(|| format!("{text:?} is not a number in range"))
}

/// A model's surroundings. Ports are numbered from 1.
pub struct Context<'a> {
    pub pci: &'a mut Function,
    pub dma: &'a Dma,
    pub tally: &'a mut Tally,
    /// The time since hcasim started.
    pub now: Duration,
    pub(crate) violations: &'a Violations,
    pub(crate) timers: &'a mut Timers<u64>,
    pub(crate) fabric: &'a mut Fabric,
    pub(crate) segment: &'a mut Segment,
    pub(crate) adapter: usize,
}

impl Context<'_> {
    /// Records something that a real card would not forgive.
    pub fn violation(&self, what: impl Display) {
        self.violations.report(what);
    }

    /// Counts a lie. Until [`Context::trust_again`], the driver cannot be blamed for what it does.
    pub fn note_lie(&mut self) {
        self.tally.corrupted += 1;
        self.violations.excuse(true);
    }

    pub fn has_lied(&self) -> bool {
        self.violations.is_excusing()
    }

    pub fn trust_again(&self) {
        self.violations.excuse(false);
    }

    /// Returns configuration space to its power-on state.
    pub fn clear_configuration(&mut self) {
        self.pci.config.clear();
        self.dma.forget_bus_master();
    }

    /// Calls [`Device::timer`] after `delay`, in place of any earlier call for the same `token`.
    /// Even with no delay, packets in flight are delivered first.
    pub fn set_timer(&mut self, token: u64, delay: Duration) {
        self.timers.set(token, self.now + delay);
    }

    pub fn cancel_timer(&mut self, token: u64) {
        self.timers.cancel(token);
    }

    pub fn timer_is_set(&self, token: u64) -> bool {
        self.timers.is_set(token)
    }

    pub fn send_frame(&mut self, frame: Vec<u8>) {
        self.segment.send(Station::Adapter(self.adapter), frame);
    }

    fn node(&self) -> NodeId {
        self.fabric
            .adapter_node(self.adapter)
            .expect("only a model with an InfiniBand side uses the fabric")
    }

    /// The adapter's GUIDs, description, and the state and tables of its ports.
    pub fn agent(&self) -> &Agent {
        self.fabric.agent(self.node())
    }

    pub fn agent_mut(&mut self) -> &mut Agent {
        self.fabric.agent_mut(self.node())
    }

    /// Lets the port's link train, or takes it down.
    pub fn set_port_open(&mut self, port: u8, open: bool) {
        self.fabric.set_port_open(self.node(), port, open);
    }

    /// Closes the ports and forgets all that a subnet manager has set, as a reset of the chip does.
    pub fn reset_ports(&mut self) {
        self.fabric.reset_node(self.node());
    }

    /// Changes PortInfo:CapabilityMask. The trap that announces it arrives from LID 0.
    pub fn set_capability_mask(&mut self, port: u8, mask: u32) {
        self.fabric.set_capability_mask(self.node(), port, mask);
    }

    /// Changes the node's description, which a trap announces likewise.
    pub fn set_description(&mut self, description: [u8; 64]) {
        self.fabric.set_description(self.node(), description);
    }

    /// Sends a packet, which is lost if the port's state forbids it. One for the port's own LID
    /// comes straight back; looping multicast back is the model's job.
    pub fn send(&mut self, port: u8, packet: Packet) {
        self.fabric.send(self.node(), port, packet);
    }

    /// Passes a MAD to the subnet or performance management agent. `None` means a bad packet. The
    /// answer to a directed-route SMP lacks the direction bit, which the driver sets.
    pub fn process_mad(&mut self, port: u8, request: &Mad, origin: Origin) -> Option<Mad> {
        self.fabric.process_mad(self.node(), port, request, origin)
    }
}
