// SPDX-License-Identifier: GPL-2.0

//! The speed of a link, which PortInfo has outgrown twice.

use kernel::prelude::*;
use rdma::{ib::PortState, layout, platform::Layout};

use super::mad::{Attribute, PortInfo};

// The speed of a lane, as the verbs encode it. The first two are also PortInfo's codes.
const SDR: u16 = 1;
const QDR: u16 = 4;
const FDR10: u16 = 8;
const FDR: u16 = 16;
const EDR: u16 = 32;

const HAS_EXTENDED_SPEEDS: u32 = 1 << 14;

layout! {
    /// Mellanox's addition to PortInfo.
    struct ExtendedPortInfo[0x40] {
        0x0c 0:0 is_fdr10: bool;
    }
}

/// The active speed. FDR10 is no standard, and only the attribute from `extension` tells it from QDR.
pub(super) fn active(info: &PortInfo, extension: impl FnOnce() -> Option<Attribute>) -> u16 {
    // The firmware reports a wrong speed for a link that is down.
    if info.state() == PortState::Down as u32 {
        return SDR;
    }
    let is_extended = info.capabilities() & HAS_EXTENDED_SPEEDS != 0;
    match (is_extended, info.extended_speed(), info.speed()) {
        (true, 1, _) => FDR,
        (true, 2, _) => EDR,
        (_, _, QDR) => match extension() {
            Some(more) if more.cast::<ExtendedPortInfo>().is_fdr10() => FDR10,
            _ => QDR,
        },
        (_, _, speed) => speed,
    }
}

#[kunit_tests(mlx_hca_port_speed)]
mod tests {
    use super::*;

    #[test]
    fn faster_links_hide_behind_qdr() {
        let qdr = PortInfo::zeroed().with_state(4).with_speed(QDR);
        let fdr10 = || Some(ExtendedPortInfo::zeroed().with_is_fdr10(true).cast());
        let fdr = qdr.with_extended_speed(1);
        assert_eq!(active(&qdr, || None), QDR);
        assert_eq!(active(&qdr, fdr10), FDR10);
        assert_eq!(active(&fdr, || None), QDR);
        assert_eq!(active(&fdr.with_capabilities(1 << 14), fdr10), FDR);
        assert_eq!(active(&qdr.with_state(1), fdr10), SDR);
    }
}
