// SPDX-License-Identifier: GPL-2.0

//! The filter with which the firmware of a "secure host" keeps subnet management from its driver.

use kernel::prelude::*;
use mlx_hca::command::{Command, Commands, Mailbox};
use rdma::{ib::Mad, layout};

const QUERY_RESTRICTIONS: Command<(), Mailbox<Filter>> = Command::new("MAD_DEMUX", 0x203).op_mod(2);
const CONFIGURE: Command<Mailbox<Filter>, ()> = Command::new("MAD_DEMUX", 0x203);

layout! {
    /// For each method, the attributes that the firmware handles without the driver.
    struct Filter[0x100] {
        0x10 31:0 sets: u32;
        0x20 31:0 responses: u32;
        0x40 31:0 traps: u32;
        0x70 31:0 repressions: u32;
    }
}

/// Lets the firmware handle what it insists on, and no more.
pub(crate) fn configure(commands: &Commands) -> Result {
    let class = Mad::CLASS_LID_ROUTED.into();
    let filter = commands.run(QUERY_RESTRICTIONS, class, &())?;
    commands.run(CONFIGURE, class, &filter)?;
    let masks = [
        filter.sets(),
        filter.responses(),
        filter.traps(),
        filter.repressions(),
    ];
    if !masks.contains(&0) {
        dev_notice!(
            commands.device(),
            "the card is in secure-host mode, so no subnet manager can run on it\n"
        );
    }
    Ok(())
}
