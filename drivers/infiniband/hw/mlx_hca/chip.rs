// SPDX-License-Identifier: GPL-2.0

//! What differs between the control paths of the chips.

use kernel::{prelude::*, sync::Arc};
use rdma::{ib::Port, platform::pci::Function};

use crate::{
    card::Location,
    command::Commands,
    counters::Counter,
    eq::{EqContext, EqSpec, Ownership},
    firmware::FirmwareInfo,
    icm::{Plan, EXTRA_TABLES},
    limits::{Limits, PortLimits},
    multicast::Membership,
    port::{PortParameters, PortSettings},
    region::{Mpt, Regions},
};

/// The differences that are plain facts.
pub struct Family {
    /// The name, for the log and for `/proc/interrupts`.
    pub name: &'static str,
    /// Whether the card must be claimed before use, and its flash locked before a reset.
    pub has_semaphores: bool,
    /// Whether the command register has a toggle bit.
    pub has_toggle: bool,
    /// How many words at the start of the error buffer can show a fatal error.
    pub telling_error_words: usize,
    /// How an event queue shows which entries are new.
    pub event_ownership: Ownership,
    /// How a multicast entry shows its members.
    pub membership: Membership,
    /// How many CONF_SPECIAL_QP commands it takes to place QP0 and QP1.
    pub special_qp_commands: u8,
    /// Whether the firmware takes subnet management attributes in the vendor range.
    pub has_vendor_smps: bool,
    /// Whether it has a congestion control agent.
    pub has_congestion_agent: bool,
    /// Whether the headers of QP1 must name the virtual lane that their service level maps to.
    pub needs_lane: bool,
    /// The flags of INIT_HCA that switch IP checksums on.
    pub checksum_flags: u8,
    /// The number of QPs to make room for, if the card can have so many.
    pub qps: u32,
    /// The same for SRQs.
    pub srqs: u32,
    /// The same for CQs.
    pub cqs: u32,
    /// The most EQs that the driver can reach.
    pub eqs: u32,
    /// The number of memory regions to make room for.
    pub mpts: u32,
    /// The same for the reads and atomics that each QP can be answering.
    pub rd_atomic: u32,
}

/// The control path of one family of chips. The value holds what is particular to one card.
///
/// The methods are in the order in which a probe first calls them. One that fails logs why.
pub trait Chip: Send + Sync + Unpin + Sized + 'static {
    /// What the PCI device ID says about a card.
    type Variant: Copy;

    /// What an event queue needs to reach the card, and whatever else must live as long as it.
    type Eq: Send + Sync + 'static;

    /// The facts about the family.
    const FAMILY: Family;

    /// Turns down a function that the driver must not touch.
    fn admit(_function: &Function) -> Result {
        Ok(())
    }

    /// Finds a register from the address and the BAR field that QUERY_FW gives for it.
    fn locate(address: u64, bar_field: u8) -> Location;

    /// Prepares a card whose firmware is not running yet. It is dropped after the firmware stops.
    fn new(
        variant: Self::Variant,
        commands: &Arc<Commands>,
        firmware: &FirmwareInfo,
    ) -> Result<Self>;

    /// Configures the running firmware, before it is asked for its limits.
    fn configure(&self, _commands: &Commands) {}

    /// Corrects and completes `limits`.
    fn refine_limits(&mut self, commands: &Commands, limits: &mut Limits) -> Result;

    /// The sizes of the ICM tables that only this family has.
    fn extra_tables(&self, limits: &Limits) -> [u64; EXTRA_TABLES];

    /// Adds those tables, now placed at `bases`, and the family's own parameters to `plan`.
    fn finish_plan(
        &mut self,
        limits: &Limits,
        bases: [u64; EXTRA_TABLES],
        plan: &mut Plan,
    ) -> Result;

    /// Does what is left after INIT_HCA and before the first event queue, and may narrow `limits`.
    fn finish_start(&self, _commands: &Commands, _limits: &mut Limits) -> Result {
        Ok(())
    }

    /// Adds the family's own fields to the entry of a region. It may change the key.
    fn finish_mpt(&self, mpt: Mpt, page_shift: u32) -> Mpt;

    /// Prepares an event queue, and returns the context that hands it to the card.
    fn new_eq(&self, regions: &Regions, spec: EqSpec) -> Result<(Self::Eq, EqContext)>;

    /// Tells the card how many events have been consumed. With `arm`, asks for an interrupt.
    fn ring_eq(eq: &Self::Eq, consumed: u32, arm: bool);

    /// Sets a port up once, given the capability mask that it starts with.
    fn prepare_port(&self, _commands: &Commands, _port: Port, _capabilities: u32) -> Result {
        Ok(())
    }

    /// Completes the input of the command that opens a port, if it takes one.
    fn finish_port_parameters(
        &self,
        shared: PortParameters,
        limits: &PortLimits,
    ) -> Option<PortParameters>;

    /// Rearranges the input of the command that changes a port, if need be.
    fn finish_port_settings(&self, shared: PortSettings) -> PortSettings {
        shared
    }

    /// The counters that this card has beyond those of both families.
    fn counters(&self) -> &'static [Counter];

    /// Tells the firmware a new node description, if it can use that.
    fn describe_node(&self, _commands: &Commands, _description: &[u8; 64]) {}
}
