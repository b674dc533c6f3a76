// SPDX-License-Identifier: GPL-2.0

//! Hermon's part of the control path.

use core::ops::RangeInclusive;

use kernel::{prelude::*, sync::Arc};
use mlx_hca::{
    command::{Command, Commands, Mailbox},
    counters::Counter,
    eq::{EqContext, EqSpec, Ownership},
    icm::{Plan, EXTRA_TABLES},
    limits::{is_entry_size, Features, Limits, PortLimits, PowerOfTwo},
    multicast::Membership,
    port::{PortParameters, PortSettings},
    refuse,
    region::{Mpt, Regions},
    Chip, Family, FirmwareInfo, Location,
};
use rdma::{
    ib::Port,
    layout,
    platform::{pci::Function, Layout},
};

use crate::{clock, eq, firewall, icm, port};

const MOD_STAT_CFG: Command<Mailbox<StaticConfig>, ()> = Command::new("MOD_STAT_CFG", 0x34);
const SET_NODE: Command<Mailbox<NodeSettings>, ()> = Command::new("SET_NODE", 0x5a);
/// The modifier of SET_NODE that changes the description.
const NODE_DESCRIPTION: u32 = 1;

const INTERFACE_REVISIONS: RangeInclusive<u16> = 2..=3;
const LOG_MULTICAST_ENTRY_SIZES: RangeInclusive<u32> = 6..=12;
pub(crate) const LARGE_ENTRY: usize = 64;

const VIRTUAL_FUNCTIONS: [u16; 2] = [0x1002, 0x1004];
/// The ids of ConnectX and ConnectX-2 start here. They can look at a cable, but do not say so.
const FIRST_EARLY_ID: u16 = 0x6340;

/// The last two came with the firmware that counts by port.
const COUNTERS: &[Counter] = &[
    ("rq_num_rnr", 0x68),
    ("sq_num_rnr", 0x6c),
    ("rq_num_dup", 0x130),
    ("sq_num_to", 0x134),
];

layout! {
    /// Hermon's own fields in the reply to QUERY_FW.
    struct HermonFirmware[0x100] {
        0x08 15:0 interface_revision: u16;
    }

    /// Hermon's own fields in the reply to QUERY_DEV_CAP.
    pub(crate) struct Capabilities[0x100] {
        0x24 11:0 system_eqs: u32;
        0x38 28:24 max_message_size: PowerOfTwo;
        0x40 30:30 has_large_cqes: bool;
        0x40 29:29 has_large_eqes: bool;
        0x40 27:27 reports_port_changes: bool;
        0x40 23:23 senses_cables: bool;
        0x40 10:10 steers_multicast: bool;
        0x40 9:9 steers_unicast: bool;
        0x44 12:12 has_independent_ports: bool;
        0x44 3:3 has_xrc: bool;
        0x4c 31:31 has_blueflame: bool;
        0x4c 20:16 blueflame_register_size: PowerOfTwo;
        0x64 15:12 reserved_xrc_domains: u32;
        0x64 4:0 xrc_domains: PowerOfTwo;
        0x78 29:29 reports_lane_changes: bool;
        0x80 31:16 responder_entry_size: usize;
        0x84 31:16 auxiliary_entry_size: usize;
        0x8c 15:0 control_mpt_entry_size: usize;
        0x90 31:16 mtt_entry_size: usize;
        0x9c 17:17 counts_by_port: bool;
        0x9c 7:7 reports_cables: bool;
        0xb0 0:0 has_firewall: bool;
    }

    struct StaticConfig[0x100] {
        0x00 8:8 changes_page_size: bool;
        /// In units of 4 KiB.
        0x00 7:0 log_page_size: u8;
    }

    struct NodeSettings[0x100] {
        0x00 description: [u8; 64];
    }

    /// Hermon's own fields in the entry of a region.
    struct HermonMpt[0x40] {
        0x0c 25:25 allows_remote_invalidate: bool;
        0x0c 24:24 allows_invalidate: bool;
        0x38 20:0 page_shift: u32;
    }
}

/// One Hermon card.
pub(crate) struct Hermon {
    function: Arc<Function>,
    /// Interface revision 2 has other port commands.
    has_old_ports: bool,
    capabilities: Capabilities,
    /// The register of the clock. It means nothing on a card that has none.
    pub(crate) clock: Location,
}

impl Hermon {
    /// What the firmware says that the card can do, beyond the shared limits.
    pub(crate) fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn can_sense(&self) -> bool {
        let own = &self.capabilities;
        let is_early = self.function.pci().device_id() >= FIRST_EARLY_ID;
        own.has_independent_ports() && (is_early || own.senses_cables())
    }
}

impl Chip for Hermon {
    type Variant = ();
    type Eq = eq::Doorbell;

    const FAMILY: Family = Family {
        name: "hermon",
        has_semaphores: true,
        has_toggle: true,
        telling_error_words: 1,
        event_ownership: Ownership::Alternating,
        membership: Membership::Counted,
        special_qp_commands: 1,
        has_vendor_smps: true,
        has_congestion_agent: true,
        needs_lane: true,
        checksum_flags: 0b001,
        qps: 1 << 18,
        srqs: 1 << 16,
        cqs: 1 << 16,
        eqs: eq::EQS,
        mpts: 1 << 19,
        rd_atomic: 16,
    };

    fn admit(function: &Function) -> Result {
        if VIRTUAL_FUNCTIONS.contains(&function.pci().device_id()) {
            refuse!(
                function.device(),
                "this is a virtual function; use mlx4_core for it"
            );
        }
        Ok(())
    }

    fn locate(offset: u64, bar_field: u8) -> Location {
        // The field counts 64-bit BARs.
        let bar = 2 * u32::from(bar_field);
        Location { bar, offset }
    }

    fn new((): (), commands: &Arc<Commands>, firmware: &FirmwareInfo) -> Result<Self> {
        let revision = firmware.cast::<HermonFirmware>().interface_revision();
        if !INTERFACE_REVISIONS.contains(&revision) {
            refuse!(
                commands.device(),
                "firmware {} has command interface revision {}; revision 2 or 3 is needed",
                firmware.version(),
                revision
            );
        }
        Ok(Self {
            function: commands.card().function().clone(),
            has_old_ports: revision == 2,
            capabilities: Capabilities::zeroed(),
            clock: clock::locate(firmware),
        })
    }

    fn configure(&self, commands: &Commands) {
        let smallest_pages = StaticConfig::zeroed().with_changes_page_size(true);
        // If this fails, the limits show whether the page size is usable all the same.
        let _ = commands.run(MOD_STAT_CFG, 0, &smallest_pages);
    }

    fn refine_limits(&mut self, commands: &Commands, limits: &mut Limits) -> Result {
        let own: Capabilities = limits.reported.cast();
        let entry_sizes = [own.auxiliary_entry_size(), own.control_mpt_entry_size()];
        if !entry_sizes.into_iter().all(is_entry_size) || own.mtt_entry_size() != size_of::<u64>() {
            refuse!(
                commands.device(),
                "the firmware reports unusable limits for context sizes"
            );
        }
        let log_entry_size = crate::module_parameters::log_multicast_entry_size.value();
        if !LOG_MULTICAST_ENTRY_SIZES.contains(&log_entry_size) {
            refuse!(
                commands.device(),
                "log_multicast_entry_size must be from 6 to 12"
            );
        }
        self.capabilities = own;
        limits.multicast_entry_size = 1 << log_entry_size;
        limits.responder_entry_size = own.responder_entry_size();
        limits.max_message_size = own.max_message_size().0;
        let revision = self.function.pci().revision_id();
        limits.extensions = crate::extensions::read(&limits.reported, revision);
        let wants_large = crate::module_parameters::large_entries.value();
        if wants_large && own.has_large_cqes() {
            limits.cqe_size = LARGE_ENTRY;
        }
        if wants_large && own.has_large_eqes() {
            limits.eqe_size = LARGE_ENTRY;
        }
        limits.features = Features {
            reports_port_changes: own.reports_port_changes(),
            reports_lane_changes: own.reports_lane_changes(),
            reports_heat: true,
            reports_cables: own.reports_cables(),
            counts_by_port: own.counts_by_port(),
        };
        eq::refine_limits(&own, limits);
        match self.has_old_ports {
            true => Ok(()),
            false => port::query_limits(commands, limits, self.can_sense()),
        }
    }

    fn extra_tables(&self, limits: &Limits) -> [u64; EXTRA_TABLES] {
        icm::sizes(self.capabilities(), limits)
    }

    fn finish_plan(
        &mut self,
        limits: &Limits,
        bases: [u64; EXTRA_TABLES],
        plan: &mut Plan,
    ) -> Result {
        icm::finish(self.capabilities(), limits, bases, plan)
    }

    fn finish_start(&self, commands: &Commands, limits: &mut Limits) -> Result {
        let own = &self.capabilities;
        if own.system_eqs() != 0 {
            eq::query_share(commands, limits)?;
        }
        if own.has_firewall() {
            firewall::configure(commands)?;
        }
        Ok(())
    }

    fn finish_mpt(&self, mpt: Mpt, page_shift: u32) -> Mpt {
        mpt.cast::<HermonMpt>()
            .with_allows_invalidate(true)
            .with_allows_remote_invalidate(true)
            .with_page_shift(page_shift)
            .cast()
    }

    fn new_eq(&self, _regions: &Regions, spec: EqSpec) -> Result<(eq::Doorbell, EqContext)> {
        eq::Doorbell::new(&self.function, spec)
    }

    #[inline]
    fn ring_eq(eq: &eq::Doorbell, consumed: u32, arm: bool) {
        eq.ring(consumed, arm);
    }

    fn prepare_port(&self, commands: &Commands, port: Port, capabilities: u32) -> Result {
        port::prepare(commands, port, capabilities)
    }

    fn finish_port_parameters(
        &self,
        shared: PortParameters,
        limits: &PortLimits,
    ) -> Option<PortParameters> {
        self.has_old_ports
            .then(|| port::old_parameters(shared, limits))
    }

    fn finish_port_settings(&self, shared: PortSettings) -> PortSettings {
        match self.has_old_ports {
            true => port::old_settings(shared),
            false => shared,
        }
    }

    fn counters(&self) -> &'static [Counter] {
        match self.capabilities.counts_by_port() {
            true => COUNTERS,
            false => &COUNTERS[..2],
        }
    }

    fn describe_node(&self, commands: &Commands, description: &[u8; 64]) {
        // This only lets the firmware send a trap about the change. Old firmware cannot.
        let settings = NodeSettings::zeroed().with_description(*description);
        let _ = commands.run(SET_NODE, NODE_DESCRIPTION, &settings);
    }
}
