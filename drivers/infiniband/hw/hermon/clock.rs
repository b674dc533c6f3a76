// SPDX-License-Identifier: GPL-2.0

//! The clock that stamps completions, from ConnectX-3 on. Programs read it from a mapped page.

use mlx_hca::{
    command::{Command, Mailbox},
    Chip, FirmwareInfo, Hca, Location,
};
use rdma::{layout, platform::Layout, verbs::Clock};

use crate::chip::Hermon;

const QUERY_HCA: Command<(), Mailbox<Running>> = Command::new("QUERY_HCA", 0xb);
const STAMP_BITS: u32 = 48;

layout! {
    /// In the reply to QUERY_FW.
    struct Register[0x100] {
        0x50 63:0 offset: u64;
        0x58 31:30 bar: u8;
    }

    /// In the reply to QUERY_DEV_CAP.
    struct Offer[0x100] {
        0x3c 15:15 has_time_stamps: bool;
        /// The page of the register holds nothing that programs must not read.
        0xc0 23:23 may_be_mapped: bool;
    }

    /// The reply to QUERY_HCA.
    struct Running[0x100] {
        0x0c 31:16 megahertz: u32;
    }
}

/// Where the register is, if the card has a clock at all.
pub(crate) fn locate(firmware: &FirmwareInfo) -> Location {
    let register: Register = firmware.cast();
    Hermon::locate(register.offset(), register.bar())
}

fn offer(hca: &Hca<Hermon>) -> Offer {
    hca.limits().reported.cast()
}

/// Whether the card can stamp completions.
pub(crate) fn has_time_stamps(hca: &Hca<Hermon>) -> bool {
    offer(hca).has_time_stamps()
}

/// Where the register is, if programs may see it.
pub(crate) fn for_programs(hca: &Hca<Hermon>) -> Option<Location> {
    offer(hca).may_be_mapped().then_some(hca.chip().clock)
}

/// Asks the firmware how fast the clock runs now.
pub(crate) fn query(hca: &Hca<Hermon>) -> Option<Clock> {
    if !has_time_stamps(hca) {
        return None;
    }
    let megahertz = hca.commands().run(QUERY_HCA, 0, &()).ok()?.megahertz();
    (megahertz != 0).then_some(Clock {
        kilohertz: megahertz * 1000,
        mask: (1 << STAMP_BITS) - 1,
    })
}
