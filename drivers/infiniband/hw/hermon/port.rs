// SPDX-License-Identifier: GPL-2.0

//! Hermon's port commands.

use kernel::prelude::*;
use mlx_hca::{
    command::{Command, Commands, Mailbox, Status},
    limits::{Limits, PortLimits, PowerOfTwo},
    port::{PortParameters, PortSettings, SET_PORT},
    refuse,
};
use rdma::{ib::Port, layout, platform::Layout};

const QUERY_PORT: Command<(), Mailbox<PortReport>> = Command::new("QUERY_PORT", 0x43);
const SENSE_PORT: Command<(), u64> = Command::new("SENSE_PORT", 0x4d);

// What it can find at the other end of the cable.
const INFINIBAND: u64 = 1;
const ETHERNET: u64 = 2;

const MTU_4096: u8 = 5;

layout! {
    struct PortReport[0x100] {
        /// The port is set to follow its cable.
        0x00 28:28 is_automatic: bool;
        0x00 27:27 prefers_ethernet: bool;
        0x00 25:25 has_ethernet: bool;
        0x00 24:24 has_infiniband: bool;
        0x00 19:16 mtu: u8;
        0x04 11:8 widths: u8;
        0x04 7:4 gids: PowerOfTwo;
        0x04 3:0 pkeys: PowerOfTwo;
        0x08 3:0 vls: u8;
    }

    /// Hermon's own fields in the input of SET_PORT.
    struct LinkSettings[0x100] {
        0x00 22:22 changes_mtu: bool;
        0x00 21:21 changes_lanes: bool;
        0x00 15:12 mtu: u8;
        /// A plain count, unlike in PortInfo.
        0x00 7:4 lanes: u8;
    }

    /// The input of SET_PORT in interface revision 2.
    struct OldSettings[0x100] {
        0x00 30:30 clears_qkey_violations: bool;
        0x08 31:0 capabilities: u32;
    }

    /// Hermon's own field in the input of INIT_PORT, which only revision 2 has.
    struct OldParameters[0x100] {
        0x04 31:16 mtu_bytes: u32;
    }
}

impl PortReport {
    /// Why the port is not to be an InfiniBand port. `sense` looks at its cable, if the card can.
    fn objection(&self, sense: impl FnOnce() -> Option<u64>) -> Option<&'static str> {
        if !self.has_infiniband() {
            return Some("cannot do InfiniBand");
        }
        if !self.has_ethernet() || crate::module_parameters::always_infiniband.value() {
            return None;
        }
        match self.is_automatic().then(sense).flatten() {
            Some(INFINIBAND) => None,
            Some(ETHERNET) => Some("is cabled to Ethernet"),
            _ => self.prefers_ethernet().then_some("is set to Ethernet"),
        }
    }
}

/// Reads the limits of each port. A card with an Ethernet port is for a driver that has both kinds.
pub(crate) fn query_limits(commands: &Commands, limits: &mut Limits, can_sense: bool) -> Result {
    for (number, port) in (1..=limits.ports).zip(&mut limits.port) {
        let report = commands.run(QUERY_PORT, number.into(), &())?;
        let sense = || can_sense.then(|| commands.run(SENSE_PORT, number.into(), &()).ok())?;
        if let Some(why) = report.objection(sense) {
            refuse!(
                commands.device(),
                "port {} {}; use mlx4_core for this card",
                number,
                why
            );
        }
        *port = PortLimits {
            gids: report.gids().0 as u16,
            pkeys: report.pkeys().0 as u16,
            mtu: report.mtu(),
            widths: report.widths(),
            vls: report.vls(),
        };
    }
    Ok(())
}

/// Asks for the largest MTU, with as many virtual lanes as the port then has buffers for.
pub(crate) fn prepare(commands: &Commands, port: Port, capabilities: u32) -> Result {
    let settings = PortSettings::zeroed()
        .with_capabilities(capabilities)
        .cast::<LinkSettings>()
        .with_changes_mtu(true)
        .with_mtu(MTU_4096)
        .with_changes_lanes(true);
    let set = |command, lanes| {
        commands.run(
            command,
            port.number().into(),
            &settings.with_lanes(lanes).cast(),
        )
    };
    for lanes in [8, 4, 2] {
        match set(SET_PORT.tolerating(Status::EXCEEDS_LIMIT), lanes) {
            Err(ENOMEM) => {}
            result => return result,
        }
    }
    set(SET_PORT, 1)
}

pub(crate) fn old_parameters(shared: PortParameters, limits: &PortLimits) -> PortParameters {
    shared
        .cast::<OldParameters>()
        .with_mtu_bytes(128 << limits.mtu)
        .cast()
}

pub(crate) fn old_settings(shared: PortSettings) -> PortSettings {
    OldSettings::zeroed()
        .with_clears_qkey_violations(shared.clears_qkey_violations())
        .with_capabilities(shared.capabilities())
        .cast()
}

#[kunit_tests(hermon_port)]
mod tests {
    use super::*;

    #[test]
    fn the_cable_decides_only_for_an_automatic_port() {
        let both = PortReport::zeroed()
            .with_has_infiniband(true)
            .with_has_ethernet(true);
        let usable = |report: PortReport| {
            [0, INFINIBAND, ETHERNET].map(|cable| report.objection(|| Some(cable)).is_none())
        };
        let ethernet = both.with_prefers_ethernet(true);
        assert_eq!(usable(both), [true; 3]);
        assert_eq!(usable(ethernet), [false; 3]);
        assert_eq!(usable(both.with_is_automatic(true)), [true, true, false]);
        assert_eq!(
            usable(ethernet.with_is_automatic(true)),
            [false, true, false]
        );
    }

    #[test]
    fn revision_2_moves_the_settings() {
        let shared = PortSettings::zeroed()
            .with_clears_qkey_violations(true)
            .with_capabilities(0x0251_0868);
        assert!(shared.bytes()[..12] == [0, 0, 0, 1, 0x02, 0x51, 0x08, 0x68, 0, 0, 0, 0]);
        assert!(
            old_settings(shared).bytes()[..12]
                == [0x40, 0, 0, 0, 0, 0, 0, 0, 0x02, 0x51, 0x08, 0x68]
        );
    }
}
